"""Names and bounds for a traced method's dynamic sizes."""

import warnings
from collections.abc import Mapping
from typing import Any

import sympy
import torch

from torchferry.aten import DynamicSize
from torchferry.capture.compat.symbolic import requested_dims, size_expression
from torchferry.capture.structure import unique_names
from torchferry.errors import UnsupportedError, UsageError

MOST_SIZE = 2**31


def check_example(example: Any, request: Any) -> None:
    """Export would fix a size whose example is 0 or 1, and blame the model."""
    if not isinstance(example, torch.Tensor):
        return
    for axis in requested_dims(request):
        if example.shape[axis] < 2:
            raise UsageError(
                f"dimension {axis} of the example of shape {list(example.shape)} is to be dynamic, "
                "so it must be 2 or larger there; the library will still take smaller ones"
            )


def _warn_if_narrowed(where: str, dim: Any, least: int, most: int) -> None:
    """With Dim.AUTO and Dim.DYNAMIC, export quietly keeps only the sizes that trace alike."""
    asked = (getattr(dim, "min", None) or least, getattr(dim, "max", None) or most)
    if not isinstance(dim, torch.export.Dim) and (least > asked[0] or most < asked[1]):
        message = f"tracing narrowed {where} to the range from {least} to {most}"
        warnings.warn(message, stacklevel=2)


def dynamic_sizes(
    inputs: Mapping[str, torch.Tensor],
    requests: Mapping[str, Any],
    ranges: Mapping[sympy.Expr, Any],
) -> dict[sympy.Symbol, DynamicSize]:
    """`inputs` are the traced stand-ins, and `requests` their entries in dynamic_shapes."""
    wishes: dict[sympy.Symbol, str] = {}
    for name, example in inputs.items():
        dims = {
            axis % example.dim(): dim for axis, dim in requested_dims(requests.get(name)).items()
        }
        for axis, size in enumerate(map(size_expression, example.shape)):
            where = f"dimension {axis} of {name}"
            if size.is_Integer:
                if axis in dims:
                    raise UnsupportedError(
                        f"{where} was asked to be dynamic, but tracing fixed it at {size}: "
                        "the model accepts no other size there"
                    )
                continue
            symbol, *others = size.free_symbols
            polynomial = None if others else size.as_poly(symbol)
            if not polynomial or polynomial.degree() != 1 or not polynomial.LC().is_Integer:
                raise UnsupportedError(f"{where} is {size}; it must be of the form a * n + b")
            upper = ranges[symbol].upper if symbol in ranges else sympy.oo
            if not upper.is_Integer or upper > MOST_SIZE:
                raise UnsupportedError(
                    f"{where} needs an upper bound of at most {MOST_SIZE}, since memory is "
                    'planned ahead: export with torch.export.Dim("n", max=...)'
                )
            dim = dims.get(axis)
            if size == symbol:
                _warn_if_narrowed(where, dim, int(ranges[symbol].lower), int(upper))
            wishes.setdefault(symbol, getattr(getattr(dim, "root", dim), "__name__", "n"))
    return {
        symbol: DynamicSize(name, int(ranges[symbol].lower), int(ranges[symbol].upper))
        for symbol, name in zip(wishes, unique_names(wishes.values(), "n"), strict=True)
    }
