"""Convolution. In float32 it runs channels-last, on the tuned kernels.

A tap is one position within the convolution's kernel.
"""

from collections.abc import Sequence

import numpy as np
import torch

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, Size, as_shape, clamped, product
from torchferry.ir.nodes import Matmul, Window
from torchferry.ir.scalar import TRUE, Const, Expr, apply, load, position, where
from torchferry.ir.value import Value, View
from torchferry.lower.builder import Builder, fixed, with_item
from torchferry.lower.operators.matmul import batched
from torchferry.lower.operators.views import inside, padded_element, permute, reshape
from torchferry.lower.table import decomposes, lowers

Sizes = Sequence[Size]

VECTOR_CHANNELS = 16
"""With fewer channels than this, one tap is too little work for a microkernel."""
_ZERO = Const(0, DType.float32)


def per_axis(sizes: Sizes, count: int) -> Shape:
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
        (shape[1 + axis] - 1) * window.stride[axis]
        + (window.kernel_size[axis] - 1) * window.dilation[axis]
        + 1
        for axis in (0, 1)
    ]
    top, left = window.padding
    padded = b.map(
        (shape[0], *reach, pixels.shape[3]),
        lambda at: padded_element(pixels, (at[0], at[1] - top, at[2] - left, at[3]), _ZERO),
    )
    return padded, Window((window.kernel_size[0], 1), window.stride, window.dilation, (0, 0))


def _pad_channels(b: Builder, x: Value) -> Value:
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
    taps = window.kernel_size[0] * window.kernel_size[1]
    is_depthwise = depth == 1 and columns == groups and groups > 1
    if is_depthwise:
        weights = reshape(b, permute(b, weight, (1, 2, 3, 0)), (1, taps, columns))
        if groups < VECTOR_CHANNELS:
            pixels, weights = _pad_channels(b, pixels), _pad_channels(b, weights)
            bias = bias and _pad_channels(b, bias)
            shape = with_item(shape, 3, VECTOR_CHANNELS)
    else:
        grouped = reshape(b, weight, (groups, columns // groups, depth, taps))
        weights = reshape(
            b, permute(b, grouped, (0, 3, 2, 1)), (groups, depth * taps, columns // groups)
        )
    merges_taps = (
        groups == 1
        and depth.most < VECTOR_CHANNELS
        and window.kernel_size[1] > 1
        and window.dilation[1] == 1
    )
    if merges_taps:
        depth *= window.kernel_size[1]
        pixels, window = _with_merged_taps(b, pixels, window, shape)
    node = Matmul(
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


def pixel_under(window: Shape, tap: Shape, geometry: Sequence[Shape]) -> Shape:
    """The pixel that a window's tap reads. `geometry` is the strides, padding and dilations."""
    parts = zip(window, tap, *geometry, strict=True)
    return tuple(out * stride - pad + t * dilation for out, t, stride, pad, dilation in parts)


def _window_over(
    pixel: Shape, tap: Shape, geometry: Sequence[Shape], windows: Shape
) -> tuple[Shape, Expr]:
    """The window whose tap reads a pixel, and whether there is one."""
    exists: Expr = TRUE
    found = []
    for own, t, stride, pad, dilation in zip(pixel, tap, *geometry, strict=True):
        spread = own + pad - t * dilation
        exists &= apply("eq", position(spread % stride), 0)
        found.append(spread // stride)
    return tuple(map(clamped, found, windows)), exists & inside(found, windows)


def _with_depth_in_channels(
    b: Builder, x: Value, weight: Value, geometry: Sequence[Shape], groups: int
) -> tuple[Value, Value]:
    """A volume as a batch of images: for each slice of the result, the slices that it reads."""
    columns, depth, slices = weight.shape[:3]
    deep = [sizes[:1] for sizes in geometry]

    def element(at: Shape) -> Expr:
        image, out, y, across, group, tap, channel = at
        (source,) = pixel_under((out,), (tap,), deep)
        return padded_element(x, (image, group * depth + channel, source, y, across), _ZERO)

    stacked = b.map((x.shape[0], b.shape[2], *x.shape[3:], groups, slices, depth), element)
    images = reshape(b, stacked, (x.shape[0] * b.shape[2], *x.shape[3:], x.shape[1] * slices))
    weight = permute(b, weight, (0, 2, 1, 3, 4))
    weight = reshape(b, weight, (columns, slices * depth, *weight.shape[3:]))
    return permute(b, images, (0, 3, 1, 2)), weight


def _transposed(
    b: Builder, x: Value, weight: Value, geometry: Sequence[Shape], groups: int
) -> Value:
    """A product gives what each input pixel adds under each tap; outputs then collect theirs."""
    spatial, kernel, columns = x.shape[2:], weight.shape[2:], weight.shape[1]
    depth, pixels = x.shape[1] // groups, (x.shape[0], *spatial)
    rows = reshape(b, permute(b, x, (0, *range(2, x.rank), 1)), (product(pixels), groups, depth))
    matrices = permute(b, weight, (0, *range(2, x.rank), 1))
    matrices = reshape(b, matrices, (groups, depth, product(kernel) * columns))
    shares = batched(b, permute(b, rows, (1, 0, 2)), matrices)
    shares = reshape(b, shares, (groups, *pixels, *kernel, columns))

    def term(at: Shape, tap: Shape) -> Expr:
        source, counts = _window_over(at[2:], tap, geometry, spatial)
        return where(
            counts, load(shares, (at[1] // columns, at[0], *source, *tap, at[1] % columns)), 0
        )

    return b.reduce("sum", b.shape, kernel, term)


def _by_definition(
    b: Builder, x: Value, weight: Value, geometry: Sequence[Shape], groups: int
) -> Value:
    depth, columns = x.shape[1] // groups, b.shape[1] // groups

    def term(at: Shape, along: Shape) -> Expr:
        source = pixel_under(at[2:], along[1:], geometry)
        place = (at[0], at[1] // columns * depth + along[0], *source)
        return padded_element(x, place, Const(0, x.dtype)) * load(weight, (at[1], *along))

    return b.reduce("sum", b.shape, (depth, *weight.shape[2:]), term)


@lowers("convolution")
def convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    _output_padding: object,
    groups: int,
) -> Value:
    axes = x.rank - 2
    geometry = [per_axis(sizes, axes) for sizes in (stride, padding, dilation)]
    b.require_positive(*x.shape[2:], *b.shape[2:])
    known = [part for sizes in (weight.shape[2:], *geometry) if (part := fixed(sizes)) is not None]
    is_thin_volume = axes == 3 and weight.shape[0] == groups  # one column fills no tile
    if x.dtype != DType.float32 or is_transposed or is_thin_volume or len(known) < 4:
        total = (_transposed if is_transposed else _by_definition)(b, x, weight, geometry, groups)
        if bias is None:
            return total
        return b.map(b.shape, lambda at: load(total, at) + load(bias, at[1:2]))

    kernel, strides, pads, dilations = known
    if axes == 3:
        x, weight = _with_depth_in_channels(b, x, weight, geometry, groups)
    else:
        x, pads = _absorb_padding(b, x, pads)

    def pair(sizes: Sequence[int], absent: int) -> tuple[int, int]:
        return sizes[-2] if axes > 1 else absent, sizes[-1]

    def planar(shape: Shape) -> Shape:
        return shape if axes > 1 else (*shape[:2], Index.of(1), shape[2])

    window = Window(pair(kernel, 1), pair(strides, 1), pair(dilations, 1), pair(pads, 0))
    x, weight = reshape(b, x, planar(x.shape)), reshape(b, weight, planar(weight.shape))
    result = _tuned(b, x, weight, bias, window, groups, planar(b.shape)[-2:])
    if axes == 3:
        return b.map(b.shape, lambda at: load(result, (at[0] * b.shape[2] + at[2], at[1], *at[3:])))
    return reshape(b, result, b.shape)


@decomposes("convolution_backward")
def convolution_gradients(
    gradient: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    _bias_shape: object,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    _output_padding: object,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[torch.Tensor | None, ...]:
    axes = x.dim() - 2
    stride, padding, dilation = (
        list(sizes) * (axes // len(sizes)) for sizes in (stride, padding, dilation)
    )

    def cut(result: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        return result[:, :, *(slice(extent) for extent in like.shape[2:])]

    def of_input() -> torch.Tensor:
        # The last pixels may lie under no window; the output padding makes room for them.
        room = [0 if is_transposed else step - 1 for step in stride]
        options = stride, padding, dilation, not is_transposed, room, groups
        return cut(torch.convolution(gradient, weight, None, *options), x)

    def of_weight() -> torch.Tensor:
        # The sum runs over the batch, which therefore takes the place of the channels.
        wide, narrow = (gradient, x) if is_transposed else (x, gradient)
        images = wide.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        options = dilation, padding, stride, False, [0] * axes, groups
        result = torch.convolution(images, narrow.transpose(0, 1), None, *options)
        return cut(result.transpose(0, 1), weight)

    def of_bias() -> torch.Tensor:
        return gradient.sum([0, *range(2, x.dim())])

    parts = zip((of_input, of_weight, of_bias), wanted, strict=True)
    return tuple(part().contiguous() if is_wanted else None for part, is_wanted in parts)


def _patches(
    b: Builder, image: Shape, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> tuple[Shape, Shape, list[Shape]]:
    """For `unfold` and `fold`: the kernel size, the windows along each axis, and the geometry."""
    geometry = [per_axis(sizes, 2) for sizes in (stride, padding, dilation)]
    parts = zip(image[-2:], per_axis(kernel, 2), *geometry, strict=True)
    windows = tuple((n + 2 * pad - gap * (t - 1) - 1) // step + 1 for n, t, step, pad, gap in parts)
    b.require_positive(*image[-2:], *windows)
    return per_axis(kernel, 2), windows, geometry


@lowers("im2col", keeps_whole=True)
def unfold(b: Builder, x: Value, *options: Sizes) -> Value:
    kernel, windows, geometry = _patches(b, x.shape, *options)

    def element(at: Shape) -> Expr:
        source = pixel_under(at[-2:], at[-4:-2], geometry)
        return padded_element(x, (*at[:-4], *source), Const(0, x.dtype))

    return reshape(b, b.map((*x.shape[:-2], *kernel, *windows), element), b.shape)


@lowers("col2im", keeps_whole=True)
def fold(b: Builder, x: Value, _size: object, *options: Sizes) -> Value:
    kernel, windows, geometry = _patches(b, b.shape, *options)
    patches = reshape(b, x, (*b.shape[:-2], *kernel, *windows))

    def term(at: Shape, tap: Shape) -> Expr:
        source, counts = _window_over(at[-2:], tap, geometry, windows)
        return where(counts, load(patches, (*at[:-2], *tap, *source)), 0)

    return b.reduce("sum", b.shape, kernel, term)
