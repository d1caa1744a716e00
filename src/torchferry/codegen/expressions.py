"""Scalar and index expressions as C statements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from torchferry.codegen.literals import c_number, c_type
from torchferry.ir.dtype import FLOATS, HALVES, DType
from torchferry.ir.index import Atom, Axis, Extreme, Index, Quotient, Symbol
from torchferry.ir.scalar import FALSE, TRUE, Apply, Const, Expr, Load, Lookup, Partial, Position
from torchferry.ir.value import Value

# `&` and `|` rather than `&&` and `||`: a branch would stop a loop from being vectorised.
_ANY_TYPE = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "where": "{0} ? {1} : {2}",
}
_INTEGER = {
    "not": "~{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "max": "{0} > {1} ? {0} : {1}",
    "min": "{0} < {1} ? {0} : {1}",
    "floor_div": "tf_floor_div({0}, {1})",
    "trunc_div": "tf_trunc_div({0}, {1})",
    "fmod": "tf_trunc_mod({0}, {1})",
    "pow": "tf_integer_power({0}, {1})",
}
_BOOL = {"not": "!{0}", "add": "{0} | {1}"}
_FLOAT = {
    "max": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "min": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
}
_FLOAT_AND_CONSTANT = {"max": "{0} < {1} ? {1} : {0}", "min": "{0} > {1} ? {1} : {0}"}
_BUILTINS = {"abs": "fabs"} | {
    name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
}
_VECTOR_FUNCTIONS = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos")
_WIDE_VECTOR_FUNCTIONS = ("exp", "log", "log1p")


def operation(op: str, dtype: DType, operands: Sequence[str]) -> str:
    """C for an operation on operands of `dtype`, each a name or a literal."""
    tables = (
        [_FLOAT] if dtype in FLOATS else [_BOOL, _INTEGER] if dtype == DType.bool else [_INTEGER]
    )
    for table in (*tables, _ANY_TYPE):
        if op in table:
            return table[op].format(*operands)
    is_single = dtype == DType.float32
    if op in _BUILTINS:
        op = f"__builtin_{_BUILTINS[op]}{'f' * is_single}"
    elif op in (_VECTOR_FUNCTIONS if is_single else _WIDE_VECTOR_FUNCTIONS):
        op = f"tf_{op}{'f' * is_single}"
    return f"{op}({', '.join(operands)})"


def _cast(operand: str, source: DType, target: DType) -> str:
    if source in HALVES:
        return f"tf_from_{source.name}({operand})"
    if target in HALVES:
        return f"tf_to_{target.name}({operand})"
    if target == DType.bool:
        return f"{operand} != 0"
    if source in FLOATS and target not in FLOATS:
        return f"tf_to_{'int64' if target in (DType.int64, DType.uint8) else 'int32'}({operand})"
    return operand


def _range(expr: Expr) -> tuple[int, int]:
    if isinstance(expr, Const):
        return int(expr.number), int(expr.number)
    limits = np.iinfo("uint8" if expr.dtype == DType.bool else expr.dtype.name)
    return limits.min, limits.max


def _never_above(left: Expr, right: Expr) -> bool:
    return left == right or _range(left)[1] <= _range(right)[0]


def _folded_comparison(expr: Apply) -> Expr | None:
    """A constant or an operand that `expr` always equals, if there is one.

    C compilers warn of integer comparisons whose outcome the operands' types settle.
    """
    left, right = expr.operands[0], expr.operands[-1]
    if left.dtype in (*FLOATS, *HALVES):
        return None
    match expr.op:
        case "eq" | "ne" if left == right:
            return TRUE if expr.op == "eq" else FALSE
        case "le" if _never_above(left, right):
            return TRUE
        case "lt" if _never_above(right, left):
            return FALSE
        case "max" | "min" if _never_above(left, right):
            return right if expr.op == "max" else left
        case "max" | "min" if _never_above(right, left):
            return left if expr.op == "max" else right
        case "abs" if _range(left)[0] >= 0:
            return left
    return None


class Writer:
    """The lines of one C function. Each expression is computed once per block, into a constant."""

    def __init__(self, symbols: Sequence[Symbol], operands: dict[Value, int] | None = None) -> None:
        self.lines: list[str] = []
        self.operands = {} if operands is None else operands
        """Numbered in order of use, so that like nodes give the same text."""
        self.used: dict[Value, None] = {}
        self._symbols = {symbol.name: number for number, symbol in enumerate(symbols)}
        self._names: dict[Expr | Atom, str] = {}
        self._count = 0

    def line(self, text: str) -> None:
        self.lines.append(text)

    @contextmanager
    def block(self, opening: str = "") -> Iterator[None]:
        outer = dict(self._names)
        self.line(f"{opening} {{".lstrip())
        yield
        self.line("}")
        self._names = outer

    def operand(self, value: Value) -> int:
        return self.operands.setdefault(value, len(self.operands))

    def pointer(self, value: Value) -> str:
        self.used[value] = None
        return f"p{self.operand(value)}"

    def index(self, index: Index) -> str:
        return index.text(self._atom)

    def expr(self, expr: Expr) -> str:
        if isinstance(expr, Const):
            return c_number(expr.number, expr.dtype)
        if isinstance(expr, Partial):
            return "partial"
        if expr not in self._names:
            self._names[expr] = self._define(c_type(expr.dtype), self._computed(expr))
        return self._names[expr]

    def _define(self, type_name: str, text: str) -> str:
        self._count += 1
        self.line(f"const {type_name} v{self._count} = {text};")
        return f"v{self._count}"

    def _computed(self, expr: Expr) -> str:
        if isinstance(expr, Position):
            return self.index(expr.indices[0])
        if isinstance(expr, Load):
            element = f"{self.pointer(expr.value)}[{self.index(expr.address)}]"
            return f"{element} != 0" if expr.dtype == DType.bool else element
        assert isinstance(expr, Apply), expr
        if (result := _folded_comparison(expr)) is not None:
            return self.expr(result)
        operands, last = [self.expr(operand) for operand in expr.operands], expr.operands[-1]
        if expr.op == "cast":
            return _cast(operands[0], last.dtype, expr.dtype)
        if expr.op in _FLOAT_AND_CONSTANT and isinstance(last, Const) and operands[1] != "TF_NAN":
            return _FLOAT_AND_CONSTANT[expr.op].format(*operands)
        if last.dtype == DType.int64 and all(isinstance(x, Const) for x in expr.operands):
            operands[-1] = f"(int64_t){operands[-1]}"  # C would compute with plain ints
        return operation(expr.op, last.dtype, operands)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Axis):
            return f"i{atom.position}"
        if atom not in self._names:
            self._names[atom] = self._define("int64_t", self._computed_atom(atom))
        return self._names[atom]

    def _computed_atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return f"sizes[{self._symbols[atom.name]}]"
        if isinstance(atom, Lookup):
            last = self.index(atom.extent - 1)
            return f"tf_max(tf_min({self.expr(atom.source)}, {last}), 0)"
        left, right = map(self.index, atom.parts)
        if isinstance(atom, Extreme):
            return f"tf_{atom.kind}({left}, {right})"
        assert isinstance(atom, Quotient), atom.key
        if atom.parts[0].least >= 0 and atom.parts[1].least > 0:
            return f"(int64_t)((uint64_t)({left}) / (uint64_t)({right}))"
        return f"tf_floor_div({left}, {right})"
