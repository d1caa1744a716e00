"""From `dynamic_shapes` to stand-ins with symbolic sizes, and from those to bounds and guards."""

from collections.abc import Iterable, Mapping
from typing import Any

import sympy
import torch

from torchferry.aten import DynamicSize
from torchferry.capture.compat.make_fx import Size, Symbols, ValueRanges, example_of
from torchferry.capture.compat.symbolic import requested_dims, size_expression
from torchferry.capture.dynamic_shapes import MOST_SIZE, dynamic_sizes
from torchferry.errors import UsageError


def _dims(example: torch.Tensor, name: str, request: Any) -> dict[int, Any]:
    if not isinstance(request, dict | list | tuple | None):
        raise UsageError(f"dynamic_shapes: {name} needs a dict or a tuple of Dims, not {request!r}")
    dims = request if isinstance(request, dict) else dict(enumerate(request or ()))
    for axis in dims:
        if not (isinstance(axis, int) and -example.dim() <= axis < example.dim()):
            raise UsageError(f"dynamic_shapes: {name} has no dimension {axis!r}")
    return {axis % example.dim(): dim for axis, dim in requested_dims(dims).items()}


def solved(extents: Iterable[tuple[sympy.Expr, int]]) -> dict[sympy.Symbol, sympy.Expr]:
    """From sizes of the form a * n + b, and what each is, to each n. SymPy would not find 0."""
    values = {}
    for form, extent in extents:
        for symbol in form.free_symbols:
            values[symbol] = (extent - form.xreplace({symbol: 0})) // form.coeff(symbol)
    return values


class Sizes:
    """The dynamic sizes of one trace."""

    def __init__(self, examples: Mapping[str, torch.Tensor], requests: Mapping[str, Any]) -> None:
        self.symbols = Symbols()
        self._requests = requests
        self._roots: dict[object, tuple[torch.SymInt, int, int]] = {}
        self._asked: list[tuple[str, Size]] = []
        self.stand_ins = {name: self._stand_in(name, x) for name, x in examples.items()}

    @property
    def roots(self) -> list[torch.SymInt]:
        return [size for size, _, _ in self._roots.values()]

    def _stand_in(self, name: str, example: torch.Tensor) -> torch.Tensor:
        shape: list[Size] = list(example.shape)
        for axis, dim in _dims(example, name, self._requests.get(name)).items():
            where = f"dimension {axis} of {name}"
            shape[axis] = self._size(where, example.shape[axis], dim)
            self._asked.append((where, shape[axis]))
        return self.symbols.tensor(shape, example.dtype)

    def _size(self, where: str, example: int, dim: Any) -> Size:
        root = getattr(dim, "root", dim)
        derive = getattr(dim, "fn", lambda size: size)
        key = getattr(root, "__name__", where)
        if key not in self._roots:
            least = int(root.min or 0)
            most = MOST_SIZE + 1 if root.max is None else int(min(root.max, MOST_SIZE + 1))
            traced = (example - derive(0)) // (derive(1) - derive(0))
            if not max(least, 2) <= traced <= most:
                raise UsageError(
                    f"{where} is {example} in the example, which must be within its Dim's bounds, "
                    "and 2 or larger; the library will still take smaller ones"
                )
            self._roots[key] = self.symbols.new(traced), least, most
        size: Size = derive(self._roots[key][0])
        if example_of(size) != example:
            raise UsageError(
                f"{where} is {example} in the example, but its Dim makes it {example_of(size)}"
            )
        return size

    def fixed(self) -> str | None:
        """A size that was asked to be dynamic, and no longer is."""
        # A float that is made of a size leaves its symbol, and only an equation to fix it.
        pinned = [one.free_symbols for one in self.symbols.float_equations()]
        for where, size in self._asked:
            if size_expression(size).is_Integer or size_expression(size).free_symbols in pinned:
                return where
        return None

    def bounds(self) -> dict[sympy.Symbol, DynamicSize]:
        """Sizes that tracing found equal have become one, within the bounds of all."""
        ranges: dict[sympy.Expr, Any] = {}
        for size, least, most in self._roots.values():
            symbol, own = size_expression(size), ValueRanges(least, most)
            ranges[symbol] = ranges.get(symbol, own) & own
        return dynamic_sizes(self.stand_ins, self._requests, ranges)

    def guards(self) -> list[sympy.Basic]:
        """With the bounds of a size that tracing found to be a function of another."""
        ends = [
            end
            for size, least, most in self._roots.values()
            if not (expression := size_expression(size)).is_Symbol
            for end in (expression >= least, expression <= most)
        ]
        return self.symbols.guards() + ends
