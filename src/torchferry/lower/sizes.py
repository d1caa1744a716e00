"""From export's SymPy expressions over dynamic sizes to the IR's."""

import functools
import operator
import re
from collections.abc import Callable, Mapping

import sympy

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Symbol, maximum, minimum, product
from torchferry.ir.scalar import Const, Expr, apply, position, where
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


class Sizes:
    def __init__(self, symbols: Mapping[sympy.Symbol, Symbol]) -> None:
        self.symbols = symbols

    def index(self, expr: sympy.Basic | int) -> Index:
        if isinstance(expr, int) or expr.is_Integer:
            return Index.of(int(expr))
        if expr.is_Symbol:
            if expr not in self.symbols:
                raise Refusal("a size or number depends on the data")
            return Index.of(self.symbols[expr])
        kind = type(expr).__name__
        if kind in _ROUNDINGS:
            raise Refusal(f"the size {self.text(expr)} is computed in floats; use * and //")
        parts = [self.index(part) for part in expr.args]
        match kind, parts:
            case "Add", _:
                return sum(parts, Index.of(0))
            case "Mul", _:
                return product(parts)
            case "Max" | "Min", _:
                return functools.reduce(maximum if kind == "Max" else minimum, parts)
            case "Pow" | "PowByNatural", [base, power] if (power.constant or -1) > 0:
                return product([base] * power.most)
            case "FloorDiv" | "CleanDiv", [top, bottom] if bottom.least >= 0:
                return top // bottom
            case "Mod" | "PythonMod", [top, bottom] if bottom.least >= 0:
                return top % bottom
            case "Identity", [only]:
                return only
        raise Refusal(f"the size expression {self.text(expr)} is not supported")

    def number(self, expr: sympy.Basic) -> Expr:
        """As a float64."""
        kind = type(expr).__name__
        if expr.is_Number:
            return Const(float(expr), DType.float64)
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
        names = {str(old): new.name for old, new in self.symbols.items()}
        text = f"{expr.lhs} {expr.rel_op} {expr.rhs}" if expr.is_Relational else str(expr)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
