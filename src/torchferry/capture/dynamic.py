"""Names and bounds for a traced method's dynamic sizes."""

from collections.abc import Mapping
from typing import Any

import sympy
import torch

from torchferry.aten import DynamicSize
from torchferry.capture.private import is_request_for_dynamic, size_expression
from torchferry.capture.structure import unique_names
from torchferry.errors import UnsupportedError

MOST_SIZE = 2**31


def _requested_dims(request: Any) -> dict[int, Any]:
    dims = request if isinstance(request, dict) else dict(enumerate(request or ()))
    return {axis: dim for axis, dim in dims.items() if is_request_for_dynamic(dim)}


def dynamic_sizes(
    inputs: Mapping[str, torch.Tensor],
    requests: Mapping[str, Any],
    ranges: Mapping[sympy.Expr, Any],
) -> dict[sympy.Symbol, DynamicSize]:
    """`inputs` are the traced stand-ins, and `requests` their entries in dynamic_shapes."""
    wishes: dict[sympy.Symbol, str] = {}
    for name, example in inputs.items():
        dims = {
            axis % example.dim(): dim for axis, dim in _requested_dims(requests.get(name)).items()
        }
        for axis, size in enumerate(map(size_expression, example.shape)):
            where = f"dimension {axis} of {name}"
            if size.is_Integer:
                if axis in dims:
                    raise UnsupportedError(
                        f"{where} was asked to be dynamic, but tracing fixed it at {size}; the "
                        "example must be 2 or larger there, and the model must accept other sizes"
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
                    'planned ahead: use torch.export.Dim("n", max=...)'
                )
            dim = dims.get(axis)
            wishes.setdefault(symbol, getattr(getattr(dim, "root", dim), "__name__", "n"))
    return {
        symbol: DynamicSize(name, int(ranges[symbol].lower), int(ranges[symbol].upper))
        for symbol, name in zip(wishes, unique_names(wishes.values(), "n"), strict=True)
    }
