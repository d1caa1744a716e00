"""Operators that move elements without computing."""

from collections.abc import Iterable, Iterator, Sequence

import torch

from torchferry.ir.index import (
    Index,
    Shape,
    Size,
    as_shape,
    axes_of,
    clamped,
    flatten,
    maximum,
    minimum,
    product,
    unflatten,
)
from torchferry.ir.nodes import Piece
from torchferry.ir.scalar import TRUE, Expr, Number, apply, in_range, load, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, axis_of, element_of, fixed, scalar, with_item
from torchferry.lower.routines import BITS
from torchferry.lower.table import Refusal, decomposes, lowers


def _matching_runs(left: Shape, right: Shape) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes of equal size into the shortest runs of axes that are of equal size."""
    ends = {product(right[:end]): end for end in range(len(right) + 1)}
    start = other_start = 0
    for end in range(1, len(left)):
        size = product(left[:end])
        if size != 0 and ends.get(size, -1) >= other_start:
            yield slice(start, end), slice(other_start, ends[size])
            start, other_start = end, ends[size]
    yield slice(start, None), slice(other_start, None)


def reshape(b: Builder, x: Value, sizes: Iterable[Size]) -> Value:
    shape = as_shape(sizes)
    if shape == x.shape:
        return x
    if x.data is not None and (numbers := fixed(shape)) is not None:
        return b.constant(x.data.reshape(numbers))
    b.require_equal(x.count, product(shape))

    def element(at: Shape) -> Expr:
        source: list[Index] = []
        for old, new in _matching_runs(x.shape, shape):
            source += unflatten(flatten(at[new], shape[new]), x.shape[old])
        return load(x, source)

    return b.map(shape, element)


def at_least_1d(b: Builder, x: Value) -> Value:
    return reshape(b, x, x.shape or [1])


def flat(b: Builder, x: Value) -> Value:
    return reshape(b, x, [x.count])


def never_empty(b: Builder, vector: Value, fill: Number) -> Value:
    """With one element in place of none, so that a clamped index can always be read."""
    if vector.count.least > 0:
        return vector
    spare = filling(as_shape([1]), scalar(fill, vector.dtype))
    return b.assemble([spare, whole(vector)], vector.dtype, [maximum(vector.count, 1)])


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    aligned = (as_shape([1] * (rank - len(shape))) + shape for shape in shapes)
    return tuple(next((n for n in ns if n != 1), ns[0]) for ns in zip(*aligned, strict=True))


def broadcast_to(b: Builder, x: Value, sizes: Iterable[Size]) -> Value:
    shape = as_shape(sizes)
    return x if shape == x.shape else b.map(shape, lambda at: b.broadcast(x, at, shape))


@lowers("permute", "permute_copy")
def permute(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    order = [axis_of(x, dim) for dim in dims]
    if x.data is not None:
        return b.constant(x.data.transpose(order))
    return b.map(
        (x.shape[axis] for axis in order),
        lambda at: load(x, [at[order.index(axis)] for axis in range(x.rank)]),
    )


def move_axis(b: Builder, x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return permute(b, x, order)


@lowers("view", "view_copy", "_unsafe_view", "_reshape_copy", "unsqueeze")
def view(b: Builder, x: Value, _shape: object) -> Value:
    return reshape(b, x, b.shape)


@lowers("squeeze.dims", "squeeze.dim")
def squeeze(b: Builder, x: Value, dims: Sequence[int] | int) -> Value:
    for dim in [dims] if isinstance(dims, int) else dims:
        if x.rank and x.shape[dim].constant is None:
            extent = x.shape[dim]  # at 1, eager would drop the axis
            b.require(apply("ne", position(extent), 1), f"{extent} to be other than 1")
    return reshape(b, x, b.shape)


@lowers("alias", "clone", "detach", "detach_copy", "lift_fresh_copy", "prims::copy_strided")
def same(b: Builder, x: Value, _layout: object = None) -> Value:
    return x


@lowers("expand")
def expand(b: Builder, x: Value, _shape: object, _implicit: bool) -> Value:
    return broadcast_to(b, x, b.shape)


def _from_end(place: Size, extent: Index) -> Index:
    place = Index.of(place)
    if place.least >= 0:
        return place
    if place.most < 0:
        return place + extent
    # A sign that depends on a size, as in x[:n - 1]: the quotient is -1 below zero, else 0.
    return place - extent * (place // (max(place.most, -place.least) + 1))


def _slice_start(
    b: Builder, extent: Index, start: Size | None, end: Size | None, step: Size, length: Index
) -> Index:
    """Where a slice begins. Requires it to be as long as tracing found."""
    first = minimum(maximum(_from_end(start or 0, extent), 0), extent)
    last = extent if end is None else maximum(minimum(_from_end(end, extent), extent), first)
    b.require_equal((last - first + step - 1) // step, length)
    return first


@lowers("slice.Tensor", "slice_copy.Tensor")
def slice_(
    b: Builder, x: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    axis = axis_of(x, dim)
    first = _slice_start(b, x.shape[axis], start, end, step, b.shape[axis])
    return b.map(b.shape, lambda at: load(x, with_item(at, axis, first + at[axis] * step)))


def _selected(b: Builder, extent: Index, index: Size) -> Index:
    place = _from_end(index, extent)
    if place.depends_on_data:
        message = "expected an index from -\2 to below \2, got \1"
        b.check((), in_range(place, extent), message, position(index), position(extent))
    else:
        b.require(in_range(place, extent), f"a size ({extent}) that holds index {index}")
    return place


@lowers("select.int", "select_copy.int")
def select(b: Builder, x: Value, dim: int, index: Size) -> Value:
    axis = axis_of(x, dim)
    place = _selected(b, x.shape[axis], index)
    return b.map(b.shape, lambda at: load(x, (*at[:axis], place, *at[axis:])))


@lowers("split_with_sizes", "split_with_sizes_copy")
def split(b: Builder, x: Value, lengths: Sequence[Size], dim: int) -> list[Value]:
    axis = axis_of(x, dim)

    def part(start: Index, length: Size) -> Value:
        shape = with_item(x.shape, axis, length)
        return b.map(shape, lambda at: load(x, with_item(at, axis, at[axis] + start)))

    parts, start = [], Index.of(0)
    for length in lengths:
        parts.append(part(start, length))
        start += length
    b.require_equal(start, x.shape[axis])
    return parts


@decomposes("narrow_copy")
def narrow_copy(x: torch.Tensor, dim: int, start: int, length: int) -> torch.Tensor:
    return x.narrow(dim, start, length).clone(memory_format=torch.contiguous_format)


@decomposes("split_copy.Tensor")
def split_copy(x: torch.Tensor, length: int, dim: int = 0) -> list[torch.Tensor]:
    return [
        part.clone(memory_format=torch.contiguous_format) for part in torch.split(x, length, dim)
    ]


@decomposes("unbind_copy.int")
def unbind_copy(x: torch.Tensor, dim: int = 0) -> list[torch.Tensor]:
    return [part.clone(memory_format=torch.contiguous_format) for part in x.unbind(dim)]


@lowers("view.dtype", "view_copy.dtype")
def reinterpret(b: Builder, x: Value, _dtype: object) -> Value:
    size = x.count * x.dtype.bytes
    b.require_equal(size, product(b.shape) * b.dtype.bytes)
    results = [(b.dtype, (1, product(b.shape)))]
    row = reshape(b, x, (1, x.count))
    (copy,) = b.routine(BITS.function("tf_copy_bytes"), [row], results, [size], size)
    return reshape(b, copy, b.shape)


@lowers("flip")
def flip(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    axes = {axis_of(x, dim) for dim in dims}
    return b.map(
        x.shape,
        lambda at: load(x, [x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(at)]),
    )


@lowers("repeat")
def repeat(b: Builder, x: Value, _repeats: object) -> Value:
    added = len(b.shape) - x.rank
    return b.map(
        b.shape, lambda at: load(x, [i % n for i, n in zip(at[added:], x.shape, strict=True)])
    )


@lowers("unfold", "unfold_copy")
def unfold(b: Builder, x: Value, dim: int, size: Size, step: Size) -> Value:
    if not x.rank:
        return broadcast_to(b, x, b.shape)
    axis = axis_of(x, dim)
    b.require_at_most(size, x.shape[axis])
    return b.map(b.shape, lambda at: load(x, with_item(at[:-1], axis, at[axis] * step + at[-1])))


def _on_diagonal(b: Builder, x: Value, offset: int, dims: Sequence[int], shape: Shape) -> Shape:
    """The position in `x` of each element of a diagonal of that shape."""
    starts = {axis_of(x, dims[0]): max(-offset, 0), axis_of(x, dims[1]): max(offset, 0)}
    room = [x.shape[axis] - start for axis, start in starts.items()]
    others = [extent for axis, extent in enumerate(x.shape) if axis not in starts]
    b.require_shape((*others, maximum(minimum(*room), 0)), shape)
    at = axes_of(shape)
    rest = iter(at)
    return tuple(at[-1] + starts[a] if a in starts else next(rest) for a in range(x.rank))


@lowers("diagonal", "diagonal_copy")
def diagonal(b: Builder, x: Value, offset: int, *dims: int) -> Value:
    return b.map(b.shape, lambda _: load(x, _on_diagonal(b, x, offset, dims, b.shape)))


@lowers("diagonal_scatter")
def diagonal_scatter(b: Builder, x: Value, source: Value, offset: int, *dims: int) -> Value:
    return _overwritten(b, x, _on_diagonal(b, x, offset, dims, source.shape), source)


def inside(at: Sequence[Index], shape: Shape) -> Expr:
    holds: Expr = TRUE
    for index, extent in zip(at, shape, strict=True):
        holds &= in_range(index, extent)
    return holds


def padded_element(x: Value, at: Sequence[Index], fill: Expr) -> Expr:
    """x[at], or `fill` where `at` lies outside it."""
    return where(inside(at, x.shape), load(x, list(map(clamped, at, x.shape))), fill)


def whole(x: Value) -> Piece:
    return filling(x.shape, element_of(x))


def filling(shape: Shape, fill: Expr) -> Piece:
    return Piece(shape, axes_of(shape), fill)


def _overwritten(b: Builder, x: Value, place: Shape, source: Value) -> Value:
    return b.assemble([whole(x), Piece(source.shape, place, element_of(source).to(x.dtype))])


@lowers("cat")
def cat(b: Builder, parts: Sequence[Value], dim: int) -> Value:
    axis = dim % len(b.shape)
    pieces, start = [], Index.of(0)
    for part in parts:
        if part.count != 0:
            at, shape = axes_of(part.shape), with_item(b.shape, axis, part.shape[axis])
            body = b.broadcast(part, at, shape).to(b.dtype)
            pieces.append(Piece(part.shape, with_item(at, axis, at[axis] + start), body))
            start += part.shape[axis]
    return b.assemble(pieces)


@lowers("slice_scatter")
def slice_scatter(
    b: Builder, x: Value, source: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    axis, at = axis_of(x, dim), axes_of(source.shape)
    if source.rank != x.rank:
        raise Refusal("the source must have the slice's shape")
    for other in set(range(x.rank)) - {axis}:
        b.require_equal(source.shape[other], x.shape[other])
    first = _slice_start(b, x.shape[axis], start, end, step, source.shape[axis])
    return _overwritten(b, x, with_item(at, axis, first + at[axis] * step), source)


@lowers("select_scatter")
def select_scatter(b: Builder, x: Value, source: Value, dim: int, index: Size) -> Value:
    axis, at = axis_of(x, dim), axes_of(source.shape)
    b.require_shape(source.shape, x.shape[:axis] + x.shape[axis + 1 :])
    return _overwritten(b, x, (*at[:axis], _selected(b, x.shape[axis], index), *at[axis:]), source)
