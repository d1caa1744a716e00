"""Rewrites an exported program in the operators that lowering knows."""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.export import ExportedProgram

from torchferry.capture.compat import Phase, patched

Decompositions = Mapping[str, Callable[..., Any] | None]
"""What differs from PyTorch's own, by operator name. None keeps an operator whole."""


def overridden(table: Any, decompositions: Decompositions) -> Any:
    """Changes one of PyTorch's tables of decompositions, and returns it."""
    for name, definition in decompositions.items():
        with suppress(AttributeError):  # it belongs to a package that is not loaded
            overload = operator.attrgetter(name)(torch.ops)
            if definition is not None:
                table[overload] = definition
            elif overload in table:
                table.pop(overload)
    return table


def decomposed(program: ExportedProgram, decompositions: Decompositions) -> ExportedProgram:
    table = overridden(torch.export.default_decompositions(), decompositions)
    with patched(Phase.DECOMPOSING, decompositions):
        result: ExportedProgram = program.run_decompositions(table)
    return result
