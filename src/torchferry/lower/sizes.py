"""From export's SymPy expressions over dynamic sizes to the IR's."""

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import sympy
import torch

from torchferry.aten import SYMBOLIC
from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, maximum, minimum, product
from torchferry.ir.scalar import Const, Expr, apply, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder
from torchferry.lower.table import Refusal

_RELATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "==": functools.partial(apply, "eq"),
    "!=": functools.partial(apply, "ne"),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ROUNDINGS = {
    "FloorToInt": "floor",
    "floor": "floor",
    "CeilToInt": "ceil",
    "ceiling": "ceil",
    "TruncToInt": "trunc",
    "TruncToFloat": "trunc",
    "RoundToInt": "rint",
}
_FLOAT_OPS = {
    "Add": "add",
    "Mul": "mul",
    "Max": "max",
    "Min": "min",
    "Pow": "pow",
    "FloatPow": "pow",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
}
MOST_NUMBER = 2**31
"""The bound on an integer read from data, where the model states none."""


def most_length(example: object) -> int | None:
    """The bound that tracing found for a vector's length."""
    if not isinstance(example, torch.Tensor) or example.dim() != 1:
        return None
    length: Any = example.shape[0]
    if isinstance(length, torch.SymInt):
        length = length.node.shape_env.bound_sympy(length.node.expr).upper
    return int(length) if length < MOST_NUMBER else None


class Sizes:
    def __init__(self, symbols: Mapping[sympy.Symbol, Index]) -> None:
        self.symbols = dict(symbols)
        self.floats: dict[sympy.Symbol, Expr] = {}

    @contextmanager
    def local(self) -> Iterator[None]:
        """What a region reads from data is known only there: the region may not run. Tracing
        reuses the symbol wherever the same tensor is read, so elsewhere it is read again."""
        outer = dict(self.symbols), dict(self.floats)
        try:
            yield
        finally:
            self.symbols, self.floats = outer

    def scalar(self, number: Any) -> Any:
        """A traced Python number as a Scalar."""
        if not isinstance(number, SYMBOLIC):
            return number
        convert = {torch.SymInt: self.index, torch.SymFloat: self.number, torch.SymBool: self.truth}
        return convert[type(number)](number.node.expr)

    def learn(self, traced: torch.SymInt | int, own: Index) -> Index:
        """A size that tracing could not know is, from here on, the one that lowering made."""
        if isinstance(traced, torch.SymInt) and traced.node.expr.is_Symbol:
            self.symbols.setdefault(traced.node.expr, own)
        return Index.of(self.scalar(traced))

    def read(self, b: Builder, traced: Any, source: Value) -> None:
        """Binds the number that `source.item()` gave while tracing."""
        element, expr = b.only_element(source), traced.node.expr
        new = expr.free_symbols - self.symbols.keys()
        if isinstance(traced, torch.SymFloat):
            self.floats[expr] = element.to(DType.float64)
        elif isinstance(traced, torch.SymBool):  # traced as Eq(symbol, 1)
            self.symbols.update((symbol, b.size_from_data(element, 0, 1)) for symbol in new)
        elif expr in new:
            span = traced.node.shape_env.bound_sympy(expr)
            least, most = max(span.lower, -MOST_NUMBER), min(span.upper, MOST_NUMBER)
            self.symbols[expr] = b.size_from_data(element, int(least), int(most))
        else:
            holds = apply("eq", element.to(DType.int64), position(self.index(expr)))
            b.require(holds, f"the number {self.text(expr)}")

    def index(self, expr: sympy.Basic | int) -> Index:
        if isinstance(expr, int) or expr.is_Integer:
            return Index.of(int(expr))
        if expr.is_Symbol:
            if expr not in self.symbols:
                raise Refusal("its size depends on the data; bound the number with torch._check")
            return Index.of(self.symbols[expr])
        if isinstance(expr, sympy.Piecewise):
            return self._flag(expr)
        kind = type(expr).__name__
        if kind in _ROUNDINGS:
            return self._rounded(_ROUNDINGS[kind], expr.args[0])
        parts: list[Index] = [self.index(part) for part in expr.args]
        match kind, parts:
            case "Add", _:
                return sum(parts, Index.of(0))
            case "Mul", _:
                return product(parts)
            case "Max" | "Min", _:
                return Index.of(functools.reduce(maximum if kind == "Max" else minimum, parts))
            case "Pow" | "PowByNatural", [base, power] if (power.constant or -1) > 0:
                return product([base] * power.most)
            case "FloorDiv" | "CleanDiv", [top, bottom] if bottom.least >= 0:
                return top // bottom
            case "Mod" | "PythonMod", [top, bottom] if bottom.least >= 0:
                return top % bottom
            case "Identity", [only]:
                return Index.of(only)
        raise Refusal(f"the size expression {self.text(expr)} is not supported")

    def _flag(self, expr: sympy.Piecewise) -> Index:
        """A bool read from data, which tracing writes as (1 if symbol == 1 else 0)."""
        for symbol in expr.free_symbols:
            is_flag = expr == sympy.Piecewise((1, sympy.Eq(symbol, 1)), (0, True))
            if is_flag and self.index(symbol).bounds == (0, 1):
                return self.index(symbol)
        raise Refusal(f"the size expression {self.text(expr)} is not supported")

    def _rounded(self, rounding: str, expr: sympy.Basic) -> Index:
        """A size such as int(n * 0.5) or ceil(n / 3), where floats and integers round alike."""
        kind, factor, top = type(expr).__name__, Fraction(1), None
        if kind == "IntTrueDiv" and expr.args[1].is_Integer and expr.args[1] > 0:
            factor, top = Fraction(1, int(expr.args[1])), self.index(expr.args[0])
        elif [kind, *(type(part).__name__ for part in expr.args)] == ["Mul", "Float", "ToFloat"]:
            factor, top = Fraction(float(expr.args[0])), self.index(expr.args[1].args[0])
        is_exact = 0 < factor.numerator < 2**20 and rounding != "rint"
        if top is None or top.least < 0 or not is_exact:
            raise Refusal(f"the size {self.text(expr)} is computed in floats; use * and //")
        extra = factor.denominator - 1 if rounding == "ceil" else 0
        return (top * factor.numerator + extra) // factor.denominator

    def number(self, expr: sympy.Basic) -> Expr:
        """As a float64."""
        kind = type(expr).__name__
        if expr.is_Number:
            return Const(float(expr), DType.float64)
        if expr in self.floats:
            return self.floats[expr]
        if kind == "ToFloat":
            return self.number(expr.args[0])
        if kind in _ROUNDINGS or kind == "OpaqueUnaryFn_sqrt":
            return apply(_ROUNDINGS.get(kind, "sqrt"), self.number(expr.args[0]))
        if kind in _FLOAT_OPS:
            combine = functools.partial(apply, _FLOAT_OPS[kind])
            return functools.reduce(combine, map(self.number, expr.args))
        if kind == "Piecewise":
            (value, test), *rest = expr.args
            if not rest:
                return self.number(value)
            return where(self.truth(test), self.number(value), self.number(sympy.Piecewise(*rest)))
        return position(self.index(expr)).to(DType.float64)

    def truth(self, expr: sympy.Basic | bool) -> Expr:
        if isinstance(expr, bool) or expr in (sympy.true, sympy.false):
            return Const(bool(expr), DType.bool)
        if isinstance(expr, sympy.And | sympy.Or):
            combine = operator.and_ if isinstance(expr, sympy.And) else operator.or_
            return functools.reduce(combine, map(self.truth, expr.args))
        if isinstance(expr, sympy.Not):
            return ~self.truth(expr.args[0])
        if not expr.is_Relational:
            raise Refusal(f"the condition {self.text(expr)} is not supported")
        if all(side.is_integer for side in expr.args):
            return _RELATIONS[expr.rel_op](*(position(self.index(side)) for side in expr.args))
        return _RELATIONS[expr.rel_op](*map(self.number, expr.args))

    def text(self, expr: sympy.Basic) -> str:
        """The expression in the user's names for the sizes."""
        names = {str(old): str(new) for old, new in self.symbols.items()}
        text = f"{expr.lhs} {expr.rel_op} {expr.rhs}" if expr.is_Relational else str(expr)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
