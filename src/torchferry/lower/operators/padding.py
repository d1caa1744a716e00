"""Padding. The circular mode is PyTorch's own composition of slices."""

from collections.abc import Callable, Sequence

from torchferry.ir.index import Index, Shape, Size, as_shape, axes_of, clamped, maximum, minimum
from torchferry.ir.nodes import Piece
from torchferry.ir.scalar import load
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, scalar
from torchferry.lower.operators.views import filling, padded_element
from torchferry.lower.table import lowers


def _per_axis(x: Value, amounts: Sequence[Size]) -> Shape:
    """PyTorch lists amounts from the last axis backwards."""
    return as_shape([*amounts, *[0] * (x.rank - len(amounts))][::-1])


@lowers("constant_pad_nd")
def pad(b: Builder, x: Value, amounts: Sequence[Size], fill: Scalar) -> Value:
    before = _per_axis(x, amounts[::2])
    filler = scalar(fill, x.dtype)
    only_adds = all(Index.of(amount).least >= 0 for amount in amounts)
    if x.count == 0:
        return b.map(b.shape, lambda _: filler)
    if only_adds and x.count.least <= 0:  # there may be no element to clamp to
        at = axes_of(x.shape)
        moved = Piece(x.shape, tuple(i + n for i, n in zip(at, before, strict=True)), load(x, at))
        result = b.assemble([filling(b.shape, filler), moved])
    else:
        for extent, padded in zip(x.shape, b.shape, strict=True):
            if extent != padded:
                b.require_positive(extent)
        result = b.map(
            b.shape,
            lambda at: padded_element(x, [i - n for i, n in zip(at, before, strict=True)], filler),
        )
    if fill == 0 and only_adds:
        b.zero_padded[result] = x, before
    return result


def _extended(
    b: Builder, x: Value, amounts: Sequence[Size], source: Callable[[Index, Index], Index]
) -> Value:
    before, split = _per_axis(x, amounts[::2]), x.rank - len(amounts) // 2
    b.require_positive(*x.shape[split:])

    def place(at: Shape) -> Shape:
        moved = (index - amount for index, amount in zip(at[split:], before[split:], strict=True))
        return (*at[:split], *map(source, moved, x.shape[split:]))

    return b.map(b.shape, lambda at: load(x, place(at)))


@lowers("replication_pad1d", "replication_pad2d", "replication_pad3d", keeps_whole=True)
def replicate(b: Builder, x: Value, amounts: Sequence[Size]) -> Value:
    return _extended(b, x, amounts, clamped)


@lowers("reflection_pad1d", "reflection_pad2d", "reflection_pad3d", keeps_whole=True)
def reflect(b: Builder, x: Value, amounts: Sequence[Size]) -> Value:
    for number, amount in enumerate(amounts):
        b.require_at_most(amount + 1, x.shape[-1 - number // 2])

    def mirrored(index: Index, extent: Index) -> Index:
        return clamped(minimum(maximum(index, -index), 2 * (extent - 1) - index), extent)

    return _extended(b, x, amounts, mirrored)
