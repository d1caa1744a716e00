"""Scalar and index expressions as Metal statements. msl/*.metal have what they call."""

import math

import numpy as np

from torchferry.backends.gpu.shader import MOST_INDEX, Declined
from torchferry.codegen.expressions import Writer
from torchferry.codegen.literals import c_number, c_type
from torchferry.ir.dtype import FLOATS, HALVES, DType
from torchferry.ir.index import Atom, Axis, Extreme, Index, Quotient, Symbol
from torchferry.ir.scalar import COMPARISONS, Apply, Call, Const, Expr, Load, Lookup, Position

NO_DOUBLES = "Metal has no float64"

_OPERATORS = {"add", "sub", "mul", "div", "neg", "max", "min", "where", *COMPARISONS}
_INTEGER_OPERATORS = {"and", "or", "xor", "not", "abs", "floor_div", "trunc_div", "fmod", "pow"}
_INTEGER_FUNCTIONS = {"tf_shift_left", "tf_shift_right"}
_WRAPPING = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "0 - {0}"}
_UNSIGNED = {DType.int32: "uint", DType.int64: "ulong"}
_OWN = "add sub mul div neg abs copysign eq ne lt le floor ceil sqrt exp log log2 log10 pow fmod"
_LINEAR_AT_ZERO = {
    **{
        name: f"precise::{name}"
        for name in ("sin", "tan", "asin", "atan", "sinh", "asinh", "atanh")
    },
    **{name: f"tf_{name}" for name in ("expm1", "log1p", "tanh")},
}
_FLOAT_FUNCTIONS = {
    "max": "tf_maximum",
    "min": "tf_minimum",
    **{name: name for name in ("trunc", "rint")},
    **{name: f"precise::{name}" for name in ("cos", "acos", "cosh", "acosh")},
    **{name: f"tf_{name}" for name in (*_OWN.split(), "erf", "atan2")},
}
_KEEP_WHOLE = {"cast", "add", "sub", "mul", "max", "min"}


class Local(Expr):
    """A variable of a template."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.key, self.dtype = name, dtype


def metal_type(dtype: DType) -> str:
    if dtype == DType.float64:
        raise Declined(NO_DOUBLES)
    return c_type(dtype)


def literal(number: Const) -> str:
    """Of just its type, since Metal's functions are overloaded."""
    type_name = metal_type(number.dtype)
    if number.dtype == DType.float32:
        if 0 < abs(number.number) < 2.0**-126:
            return f"as_type<float>({np.float32(number.number).view(np.uint32)}u)"
        return c_number(number.number, number.dtype)
    if number.number == -(2**63):
        return "TF_LEAST_LONG"
    return f"{type_name}({c_number(number.number, number.dtype)})"


def _fits_int(index: Index) -> bool:
    """Whether every product and partial sum on the way does."""
    reaches = (
        abs(factor) * math.prod(max(*map(abs, atom.bounds), 1) for atom in monomial)
        for monomial, factor in index.terms
    )
    return sum(reaches) <= MOST_INDEX


def _is_whole_size(expr: Expr) -> bool:
    if isinstance(expr, Const):
        return float(expr.number).is_integer() and abs(expr.number) < 2**24
    if isinstance(expr, Position):
        return all(atom.extent is None for atom in expr.atoms)
    is_whole = isinstance(expr, Apply) and expr.op in _KEEP_WHOLE
    return is_whole and all(map(_is_whole_size, expr.operands))


def _needs_no_float64(expr: Expr) -> bool:
    """Whether it is one operation on whole sizes, as the divisor of a variance is.

    A longer chain could differ in its last bit, which a `floor` would make another pixel of.
    """
    is_one = isinstance(expr, Apply) and expr.op in {*_KEEP_WHOLE, "div", "sqrt"}
    return is_one and all(map(_is_whole_size, expr.operands))


def in_float32(expr: Expr) -> Expr:
    """The same arithmetic, with float32 in place of float64."""
    if not isinstance(expr, Apply) or expr.dtype not in FLOATS:
        return expr.to(DType.float32)
    if expr.op == "cast":
        return in_float32(expr.operands[0])
    operands = [in_float32(one) if one.dtype in FLOATS else one for one in expr.operands]
    return Apply(expr.op, operands, DType.float32)


class MetalWriter(Writer):
    """Indices are 32 bits wide wherever their bounds allow, since GPUs are slow at 64."""

    def index(self, index: Index) -> str:
        if _fits_int(index):
            return super().index(index)
        return index.text(lambda atom: f"long({self._atom(atom)})")

    def expr(self, expr: Expr) -> str:
        if expr.dtype == DType.float64:
            raise Declined(NO_DOUBLES)
        if isinstance(expr, Local):
            return expr.key
        return literal(expr) if isinstance(expr, Const) else super().expr(expr)

    def _computed(self, expr: Expr) -> str:
        if isinstance(expr, Position | Load):
            return super()._computed(expr)
        assert isinstance(expr, Apply), expr
        if isinstance(expr, Call):
            raise Declined("random numbers are drawn on the CPU")
        op, last = expr.op, expr.operands[-1]
        if op == "cast":
            return self._cast(expr)
        if last.dtype in _UNSIGNED and op in _WRAPPING:
            unsigned = (f"{_UNSIGNED[last.dtype]}({self.expr(one)})" for one in expr.operands)
            return f"{c_type(last.dtype)}({_WRAPPING[op].format(*unsigned)})"
        if last.dtype in FLOATS and op in _LINEAR_AT_ZERO:
            x = self.expr(last)
            return f"tf_is_faint({x}) ? {x} : {_LINEAR_AT_ZERO[op]}({x})"
        if last.dtype in FLOATS and op in _FLOAT_FUNCTIONS:
            return f"{_FLOAT_FUNCTIONS[op]}({', '.join(map(self.expr, expr.operands))})"
        is_integer = last.dtype not in FLOATS and op in _INTEGER_OPERATORS | _INTEGER_FUNCTIONS
        if op in _OPERATORS or is_integer:
            return super()._computed(expr)
        raise Declined(f"there is no shader for {op.removeprefix('tf_').replace('_', ' ')}")

    def _cast(self, expr: Apply) -> str:
        (source,) = expr.operands
        is_rounded = (source.dtype, expr.dtype) == (DType.float64, DType.float32)
        if is_rounded and _needs_no_float64(source):
            return self.expr(in_float32(source))
        if (source.dtype, expr.dtype) == (DType.float32, DType.bool):
            return f"tf_ne({self.expr(source)}, 0.0f)"
        if expr.dtype == DType.float32 and source.dtype not in HALVES:
            return f"float({self.expr(source)})"
        return super()._computed(expr)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Axis):
            return super()._atom(atom)
        if atom not in self._names:
            type_name = "int" if _fits_int(Index.of(atom)) else "long"
            self._names[atom] = self._define(type_name, self._computed_atom(atom))
        return self._names[atom]

    def _computed_atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol | Lookup) or not all(map(_fits_int, atom.parts)):
            if isinstance(atom, Quotient):
                return f"tf_floor_div({', '.join(map(self.index, atom.parts))})"
            return super()._computed_atom(atom)
        left, right = map(self.index, atom.parts)
        if isinstance(atom, Extreme):
            return f"{atom.kind}({left}, {right})"
        if atom.parts[0].least >= 0 and atom.parts[1].least > 0:
            return f"int(uint({left}) / uint({right}))"
        return f"tf_floor_div_int({left}, {right})"
