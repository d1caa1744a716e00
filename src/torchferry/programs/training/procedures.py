"""The C that writes a session's state as a safetensors file, and reads it back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchferry.runtime.extension import Extension
from torchferry.runtime.modules import c_files
from torchferry.runtime.schema import Interface, Procedure, tensor

_DOC = """\
In a library from `compile_training`. Training itself takes ordinary methods: `forward`; `step`,
from the tensors of the inputs and then the targets to `loss`; `set_learning_rate`, with
`float64[]` for one group and otherwise `float64[groups]`; and `steps_taken`. A failed step, a
negative or non-finite rate and a refused checkpoint give `TF_BAD_VALUE` and change nothing.

The description's `training` holds `optimizer`, `groups` (their number), `parameters` (the trained
names) and `checkpoint`, with `version` and `bytes`. The library touches no file. To save
atomically, resolve links, write a new file in the same folder, flush it and rename it.
"""
_FILE = tensor("checkpoint", "A safetensors file", "uint8", "n")
SAVE = Procedure("state.save", [], [_FILE], "Gives all that training has changed.")
RESTORE = Procedure("state.restore", [_FILE], [], "Resumes from a checkpoint.")
INTERFACE = Interface("training", [SAVE, RESTORE], _DOC)
MODULE = INTERFACE.c_module(c_files(Path(__file__).with_name("c")))


def extension(table: str, facts: Mapping[str, Any]) -> Extension:
    """`table` is C that defines `tf_the_checkpoint`."""
    module = MODULE.plus({"model_checkpoint.c": table})
    return Extension(INTERFACE, INTERFACE.procedures, module, facts)
