"""Expressions for one element of a tensor. Type promotion is settled before they are built."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from torchferry import runtime
from torchferry.ir.dtype import FLOATS, HALVES, DType
from torchferry.ir.index import Atom, Index, Replace, flatten
from torchferry.ir.value import Value
from torchferry.runtime.modules import CFunction, CModule

Number = bool | int | float
Op = str | CFunction
"""An operation that every library has, by name, or a function of some C module."""
COMPARISONS = ("eq", "ne", "lt", "le")


class Expr:
    """Equal keys mean equal expressions."""

    key: str
    dtype: DType
    operands: tuple[Expr, ...] = ()
    indices: tuple[Index, ...] = ()
    module: CModule | None = None
    """The C that this part calls, beyond the runtime."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def rebuilt(self, operands: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return self

    @cached_property
    def parts(self) -> tuple[Expr, ...]:
        """Every expression in this one, itself and those inside indices included, once each."""
        looked_up = (
            atom.source
            for index in self.indices
            for atom in index.atoms
            if isinstance(atom, Lookup)
        )
        inner = (part for operand in (*self.operands, *looked_up) for part in operand.parts)
        return (*dict.fromkeys(inner), self)

    @property
    def loads(self) -> list[Load]:
        return [part for part in self.parts if isinstance(part, Load)]

    @property
    def atoms(self) -> list[Atom]:
        return [atom for part in self.parts for index in part.indices for atom in index.atoms]

    def transformed(
        self, visit: Callable[[Expr], Expr] = lambda expr: expr, replace: Replace = lambda _: None
    ) -> Expr:
        """Rebuild from the leaves up, swapping atoms by `replace` and then each part by `visit`."""
        done: dict[Expr, Expr] = {}

        def swap(atom: Atom) -> Index | None:
            if isinstance(atom, Lookup):
                return lookup(rebuild(atom.source), atom.extent)
            return replace(atom)

        def rebuild(expr: Expr) -> Expr:
            if expr not in done:
                operands = [rebuild(operand) for operand in expr.operands]
                indices = [index.replaced(swap) for index in expr.indices]
                done[expr] = visit(expr.rebuilt(operands, indices))
            return done[expr]

        return rebuild(self)

    def to(self, dtype: DType) -> Expr:
        if dtype == self.dtype:
            return self
        if isinstance(self, Const):
            return Const(self.number, dtype)
        return Apply("cast", [self], dtype)

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Number) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Number) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Number) -> Expr:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Number) -> Expr:
        return apply("div", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __and__(self, other: Expr) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Expr) -> Expr:
        return apply("or", self, other)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("le", other, self)


Operand = Expr | Number


class Const(Expr):
    def __init__(self, number: Number, dtype: DType) -> None:
        with np.errstate(all="ignore"):  # integers wrap and floats overflow, as in PyTorch
            self.number: Number = np.array(number).astype(dtype.numpy).item()
        self.dtype = dtype
        self.key = f"{self.number!r}:{dtype.name}"


TRUE, FALSE = Const(True, DType.bool), Const(False, DType.bool)


class Position(Expr):
    """An index, as a number to compute with."""

    dtype = DType.int64

    def __init__(self, index: Index) -> None:
        self.indices = (index,)
        self.key = f"position({index.key})"

    def rebuilt(self, operands: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return position(indices[0])


class Load(Expr):
    """One element of a value. It is always in bounds, so both sides of a `where` may be read."""

    def __init__(self, value: Value, indices: Sequence[Index]) -> None:
        self.value, self.indices, self.dtype = value, tuple(indices), value.dtype
        self.key = f"{value.name}[{', '.join(index.key for index in indices)}]"

    @cached_property
    def address(self) -> Index:
        """A single index counts elements from the start, whatever the value's rank."""
        if len(self.indices) == 1:
            return self.indices[0]
        return flatten(self.indices, self.value.shape)

    def rebuilt(self, operands: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return load(self.value, indices)


class Partial(Expr):
    """In an epilogue, the element that the tuned kernel has just computed."""

    dtype = DType.float32

    def __init__(self, key: str = "partial") -> None:
        self.key = key


class Apply(Expr):
    def __init__(self, op: Op, operands: Sequence[Expr], dtype: DType) -> None:
        self._op, self.operands, self.dtype = op, tuple(operands), dtype
        self.op, self.module = (op, None) if isinstance(op, str) else (op.name, op.module)
        if op == "cast" and (dtype in HALVES or operands[0].dtype in HALVES):
            self.module = runtime.HALVES
        name = dtype.name if op == "cast" else self.op
        self.key = f"{name}({', '.join(operand.key for operand in operands)})"

    def rebuilt(self, operands: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        if self.op == "cast":
            return operands[0].to(self.dtype)
        return where(*operands) if self.op == "where" else apply(self._op, *operands)


class Call(Apply):
    """A pure C function, whose operands and result may differ in type."""

    def rebuilt(self, operands: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return Call(self._op, operands, self.dtype)


class Lookup(Atom):
    """An index read from data, and clamped so that a bad one cannot read out of bounds."""

    extent: Index

    def __init__(self, source: Expr, extent: Index) -> None:
        self.source, self.extent = source, extent
        self.key = f"lookup({source.key}, {extent.key})"
        self.bounds = (0, max(extent.most - 1, 0))

    def inner_atoms(self) -> Iterator[Atom]:
        yield from self.source.atoms


def position(index: Index | int) -> Expr:
    index = Index.of(index)
    return Position(index) if index.constant is None else Const(index.constant, DType.int64)


def as_index(expr: Expr) -> Index | None:
    if isinstance(expr, Const) and expr.dtype == DType.int64:
        return Index.of(int(expr.number))
    return expr.indices[0] if isinstance(expr, Position) else None


def index_of(expr: Expr) -> Index:
    """Undoes `position`."""
    index = as_index(expr)
    assert index is not None, expr
    return index


def lookup(source: Expr, extent: Index) -> Index:
    source = source.to(DType.int64)
    index = as_index(source)
    if index is not None and index.is_within(extent):
        return index
    return Index.of(Lookup(source, extent))


def load(value: Value, indices: Sequence[Index]) -> Expr:
    if value.data is not None and value.data.size == 1:
        return Const(value.data.item(), value.dtype)
    return Load(value, indices)


def _alike(operands: Sequence[Operand]) -> list[Expr]:
    (dtype,) = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    return [x if isinstance(x, Expr) else Const(x, dtype) for x in operands]


def _compare_indices(op: str, left: Index, right: Index) -> Expr | None:
    is_less, is_greater = (left + 1).is_at_most(right), (right + 1).is_at_most(left)
    is_equal, is_unequal = left == right, is_less or is_greater
    holds, fails = {
        "lt": (is_less, right.is_at_most(left)),
        "le": (left.is_at_most(right), is_greater),
        "eq": (is_equal, is_unequal),
        "ne": (is_unequal, is_equal),
    }[op]
    return TRUE if holds else FALSE if fails else None


def _simplified(op: str, left: Expr, right: Expr) -> Expr | None:
    first, second = as_index(left), as_index(right)
    if op in COMPARISONS and first is not None and second is not None:
        return _compare_indices(op, first, second)
    if left.dtype == DType.bool and op in ("and", "or"):
        neutral = TRUE if op == "and" else FALSE
        for one, other in ((left, right), (right, left)):
            if isinstance(one, Const):
                return other if one == neutral else one
    if isinstance(right, Const):
        if op in ("mul", "div") and right.number == 1:
            return left
        if op == "add" and right.number == 0 and left.dtype not in FLOATS:
            return left
    return None


def apply(op: Op, *operands: Operand) -> Expr:
    """The operands share one type, which plain numbers take on."""
    exprs = _alike(operands)
    if op == "not" and exprs[0] in (TRUE, FALSE):
        return FALSE if exprs[0] == TRUE else TRUE
    simpler = _simplified(op, *exprs) if isinstance(op, str) and len(exprs) == 2 else None
    return simpler or Apply(op, exprs, DType.bool if op in COMPARISONS else exprs[0].dtype)


def where(test: Expr, if_true: Operand, if_false: Operand) -> Expr:
    chosen, other = _alike((if_true, if_false))
    if isinstance(test, Const):
        return chosen if test.number else other
    return Apply("where", (test, chosen, other), chosen.dtype)


def in_range(index: Index, extent: Index) -> Expr:
    return (position(index) >= 0) & (position(index) < position(extent))
