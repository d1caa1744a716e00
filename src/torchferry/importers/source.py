"""A model together with what its origin says about calling and naming it."""

import keyword
import re
import sys
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_LONGEST_NAME = 48


@dataclass(frozen=True)
class Source:
    """`model` is a module, a function or an ExportedProgram; `name` is only a suggestion."""

    model: Any
    args: tuple[Any, ...] | None = None
    kwargs: dict[str, Any] | None = None
    dynamic_shapes: Any = None
    name: str = "model"
    labels: tuple[str, ...] = ()
    description: str = ""
    methods: Mapping[str, Any] | None = None
    """The model's further methods, as `compile` takes them."""


def suggest_name(text: str) -> str:
    """Make a name that C and Python both accept: "ResNet-50" becomes "resnet_50"."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "_", plain.lower()).strip("_")[:_LONGEST_NAME].rstrip("_")
    if not name:
        return "model"
    if name[0].isdigit():
        return f"model_{name}"
    if keyword.iskeyword(name) or name in sys.stdlib_module_names:
        return f"{name}_model"
    return name
