"""Convolution. In float32 and one or two dimensions it runs channels-last, on the tuned kernels."""

from collections.abc import Sequence

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, Size, as_shape, clamped, product
from torchferry.ir.nodes import Product, Window
from torchferry.ir.scalar import TRUE, Const, Expr, apply, load, position, where
from torchferry.ir.value import Value, View
from torchferry.lower.builder import Builder, fixed, with_item
from torchferry.lower.operators.matmul import batched
from torchferry.lower.operators.views import inside, padded_element, permute, reshape
from torchferry.lower.table import lowers

VECTOR_CHANNELS = 16
"""With fewer channels than this, one tap is too little work for a microkernel."""
_ZERO = Const(0, DType.float32)


def per_axis(sizes: Sequence[Size], count: int) -> Shape:
    return as_shape(sizes) * (count if len(sizes) == 1 else 1)


def _absorb_padding(b: Builder, x: Value, padding: Sequence[int]) -> tuple[Value, list[int]]:
    """An explicit pad with zeros is free as part of the convolution's own."""
    if x in b.zero_padded:
        original, before = b.zero_padded[x]
        extra = fixed(before[2:])
        if extra is not None and original.shape[:2] == x.shape[:2]:
            return original, [own + more for own, more in zip(padding, extra, strict=True)]
    return x, list(padding)


def _with_merged_taps(
    b: Builder, pixels: Value, window: Window, shape: Shape
) -> tuple[Value, Window]:
    """Pad the image, so that each line of taps is one contiguous run of elements."""
    reach = [
        (shape[1 + axis] - 1) * window.step[axis]
        + (window.taps[axis] - 1) * window.dilation[axis]
        + 1
        for axis in (0, 1)
    ]
    top, left = window.padding
    padded = b.map(
        (shape[0], *reach, pixels.shape[3]),
        lambda at: padded_element(pixels, (at[0], at[1] - top, at[2] - left, at[3]), _ZERO),
    )
    return padded, Window((window.taps[0], 1), window.step, window.dilation, (0, 0))


def _widened(b: Builder, x: Value) -> Value:
    """With zeros after the last axis, up to the width that a microkernel needs."""
    if x.data is not None:
        widths = [(0, 0)] * (x.rank - 1) + [(0, VECTOR_CHANNELS - x.data.shape[-1])]
        return b.constant(np.pad(x.data, widths))
    return b.map((*x.shape[:-1], VECTOR_CHANNELS), lambda at: padded_element(x, at, _ZERO))


def _tuned(
    b: Builder, x: Value, weight: Value, bias: Value | None, window: Window, groups: int, out: Shape
) -> Value:
    columns, depth = weight.shape[:2]
    pixels, shape = permute(b, x, (0, 2, 3, 1)), (x.shape[0], *out, columns)
    taps = window.taps[0] * window.taps[1]
    is_depthwise = depth == 1 and columns == groups and groups > 1
    if is_depthwise:
        weights = reshape(b, permute(b, weight, (1, 2, 3, 0)), (1, taps, columns))
        if groups < VECTOR_CHANNELS:
            pixels, weights, bias = (
                _widened(b, pixels),
                _widened(b, weights),
                bias and _widened(b, bias),
            )
            shape = with_item(shape, 3, VECTOR_CHANNELS)
    else:
        grouped = reshape(b, weight, (groups, columns // groups, depth, taps))
        weights = reshape(
            b, permute(b, grouped, (0, 3, 2, 1)), (groups, depth * taps, columns // groups)
        )
    merges_taps = (
        groups == 1
        and depth.most < VECTOR_CHANNELS
        and window.taps[1] > 1
        and window.dilation[1] == 1
    )
    if merges_taps:
        depth *= window.taps[1]
        pixels, window = _with_merged_taps(b, pixels, window, shape)
    node = Product(
        output=b.value(x.dtype, shape),
        input=View.of(pixels, must_be_dense=merges_taps),
        weights=View.of(weights, must_be_dense=is_depthwise),
        bias=View.of(bias) if bias else None,
        shape=shape,
        depth=depth,
        window=window,
        is_depthwise=is_depthwise,
    )
    result = b.add(node)
    return b.map((x.shape[0], columns, *out), lambda at: load(result, (at[0], *at[2:], at[1])))


def _transposed(
    b: Builder, x: Value, weight: Value, geometry: Sequence[Shape], groups: int
) -> Value:
    """A product gives what each input pixel adds under each tap; outputs then collect theirs."""
    spatial, taps, columns = x.shape[2:], weight.shape[2:], weight.shape[1]
    depth, pixels = x.shape[1] // groups, (x.shape[0], *spatial)
    rows = reshape(b, permute(b, x, (0, *range(2, x.rank), 1)), (product(pixels), groups, depth))
    matrices = permute(b, weight, (0, *range(2, x.rank), 1))
    matrices = reshape(b, matrices, (groups, depth, product(taps) * columns))
    shares = batched(b, permute(b, rows, (1, 0, 2)), matrices)
    shares = reshape(b, shares, (groups, *pixels, *taps, columns))

    def term(at: Shape, along: Shape) -> Expr:
        counts: Expr = TRUE
        source = []
        for out, tap, step, pad, dilation in zip(at[2:], along, *geometry, strict=True):
            spread = out + pad - tap * dilation
            counts &= apply("eq", position(spread % step), 0)
            source.append(spread // step)
        place = (at[1] // columns, at[0], *map(clamped, source, spatial), *along, at[1] % columns)
        return where(counts & inside(source, spatial), load(shares, place), 0)

    return b.reduce("sum", b.shape, taps, term)


def _by_definition(
    b: Builder, x: Value, weight: Value, geometry: Sequence[Shape], groups: int
) -> Value:
    depth, columns = x.shape[1] // groups, b.shape[1] // groups

    def term(at: Shape, along: Shape) -> Expr:
        parts = zip(at[2:], along[1:], *geometry, strict=True)
        source = (out * step - pad + tap * dilation for out, tap, step, pad, dilation in parts)
        place = (at[0], at[1] // columns * depth + along[0], *source)
        return padded_element(x, place, Const(0, x.dtype)) * load(weight, (at[1], *along))

    return b.reduce("sum", b.shape, (depth, *weight.shape[2:]), term)


@lowers("convolution")
def convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    is_transposed: bool,
    _output_padding: object,
    groups: int,
) -> Value:
    axes = x.rank - 2
    geometry = [per_axis(sizes, axes) for sizes in (stride, padding, dilation)]
    for extent in (*x.shape[2:], *b.shape[2:]):
        b.require_at_most(1, extent)
    known = [part for sizes in (weight.shape[2:], *geometry) if (part := fixed(sizes)) is not None]
    if x.dtype != DType.float32 or is_transposed or axes > 2 or len(known) < 4:
        total = (_transposed if is_transposed else _by_definition)(b, x, weight, geometry, groups)
        if bias is None:
            return total
        return b.map(b.shape, lambda at: load(total, at) + load(bias, at[1:2]))

    taps, steps, pads, dilations = known
    x, pads = _absorb_padding(b, x, pads)

    def pair(sizes: Sequence[int], absent: int) -> tuple[int, int]:
        return sizes[0] if axes == 2 else absent, sizes[-1]

    def planar(shape: Shape) -> Shape:
        return shape if axes == 2 else (*shape[:2], Index.of(1), shape[2])

    window = Window(pair(taps, 1), pair(steps, 1), pair(dilations, 1), pair(pads, 0))
    x, weight = reshape(b, x, planar(x.shape)), reshape(b, weight, planar(weight.shape))
    return reshape(b, _tuned(b, x, weight, bias, window, groups, planar(b.shape)[2:]), b.shape)
