"""The C that writes a session's state as a safetensors file, and reads it back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchferry.runtime.extension import Argument, Extension, Procedure, sources_in

_FILE = Argument("checkpoint", "uint8", ["n"])
SAVE = Procedure("state.save", [], [_FILE])
RESTORE = Procedure("state.restore", [_FILE], [])


def extension(table: str, facts: Mapping[str, Any]) -> Extension:
    """`table` is C that defines `tf_the_checkpoint`."""
    sources = sources_in(Path(__file__).with_name("c")) | {"model_checkpoint.c": table}
    return Extension([SAVE, RESTORE], sources, facts)
