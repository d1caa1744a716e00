"""Evaluates a format's dequantizing expression with NumPy."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from torchferry.ir.index import Atom, Axis, Extreme, Index, Quotient, as_shape, axes_of
from torchferry.ir.scalar import Apply, Const, Expr, Load, Lookup, Position
from torchferry.quant.format import Numbers, Place, WeightFormat

_OPERATIONS: Mapping[str, Callable[..., Numbers]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "tf_shift_left": np.left_shift,
    "tf_shift_right": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "where": np.where,
    "cast": np.asarray,
}


def _evaluated(body: Expr, shape: tuple[int, ...]) -> Numbers:
    """At every point of `shape`. It reads only constants."""
    axes = np.indices(shape, sparse=True)

    def of_atom(atom: Atom) -> Numbers:
        if isinstance(atom, Axis):
            return axes[atom.position]
        if isinstance(atom, Lookup):
            return of_expr(atom.source).clip(*atom.bounds)
        assert isinstance(atom, Quotient | Extreme), atom.key
        operation = _OPERATIONS[atom.kind] if isinstance(atom, Extreme) else np.floor_divide
        return operation(*map(of_index, atom.parts))

    def of_index(index: Index) -> Numbers:
        terms = (np.asarray(math.prod(map(of_atom, atoms), start=n)) for atoms, n in index.terms)
        return np.asarray(sum(sorted(terms, key=np.shape)))

    @functools.cache
    def of_expr(expr: Expr) -> Numbers:
        if isinstance(expr, Const):
            return np.array(expr.number, expr.dtype.numpy)
        if isinstance(expr, Position):
            return of_index(expr.indices[0])
        if isinstance(expr, Load) and expr.value.data is not None:
            return np.asarray(expr.value.data.take(of_index(expr.address)))
        assert isinstance(expr, Apply), expr
        return _OPERATIONS[expr.op](*map(of_expr, expr.operands)).astype(expr.dtype.numpy)

    result = np.broadcast_to(of_expr(body), shape).copy()
    of_expr.cache_clear()  # the functions refer to one another, and would keep the arrays alive
    return result


def round_trip(format: WeightFormat, weights: Numbers) -> Numbers | None:
    """[group, tap, depth, column], quantized and dequantized. None if a weight does not fit."""
    if not (stored := format.stored("weights", weights)):
        return None
    place = Place(*axes_of(as_shape(weights.shape)))
    return _evaluated(format.dequantize(stored, place), weights.shape)
