"""Operators that make tensors, and assertions."""

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Index
from torchferry.ir.scalar import Expr, position
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, element_of, scalar
from torchferry.lower.table import lowers


@lowers("full", "full_like")
def full(b: Builder, _like: object, fill: Scalar, *_placement: object) -> Value:
    return b.map(b.shape, lambda _: scalar(fill, b.dtype))


@lowers("scalar_tensor")
def scalar_tensor(b: Builder, fill: Scalar, *_placement: object) -> Value:
    return full(b, None, fill)


@lowers("empty.memory_format", "empty_strided", "empty_permuted")
def empty(b: Builder, *_shape_and_placement: object) -> Value:
    return full(b, None, 0)


@lowers("arange.start_step")
def arange(b: Builder, start: Scalar, _end: Scalar, step: Scalar, *_placement: object) -> Value:
    if isinstance(start, int | Index) and isinstance(step, int | Index):
        return b.map(b.shape, lambda at: position(at[0] * step + start).to(b.dtype))
    wide = DType.float64 if b.dtype in FLOATS else DType.int64
    first, stride = scalar(start, wide), scalar(step, wide)
    return b.map(b.shape, lambda at: (position(at[0]).to(wide) * stride + first).to(b.dtype))


@lowers("_assert_tensor_metadata", "sym_constrain_range_for_size")
def settled_by_tracing(b: Builder, *_facts: object) -> None:
    """Types and layouts are fixed in the graph, and sizes are never negative."""


@lowers("_assert_scalar")
def assert_sizes(b: Builder, holds: Expr | bool, message: str) -> None:
    b.require(
        scalar(holds, DType.bool), message.removeprefix("Runtime assertion failed for expression ")
    )


@lowers("_assert_async.msg", "_assert_async")
def assert_data(b: Builder, holds: Value, message: str = "an assertion failed") -> None:
    b.check(holds.shape, element_of(holds).to(DType.bool), message)
