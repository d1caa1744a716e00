"""Moving an image's elements between its channels and its positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, Tensor, int_list, operator, record, wrap


class _Blocks(NamedTuple):
    """How a kernel slides over an image. Each field has the height's, then the width's."""

    size: tuple[int, ...]
    kernel: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]
    stride: tuple[int, ...]

    @staticmethod
    def checked(*fields: Any) -> _Blocks:
        given = [int_list((x,)) if isinstance(x, (tuple, list)) else (x, x) for x in fields]
        blocks = _Blocks(*given)
        if any(len(pair) != 2 for pair in blocks):
            raise RuntimeError(f"It is expected that sizes come in pairs, but got {given}")
        if min(blocks.kernel + blocks.dilation + blocks.stride) <= 0:
            raise RuntimeError("kernel size, dilation and stride should be greater than zero")
        if min(blocks.padding + blocks.size) < 0:
            raise RuntimeError("padding and output size should be non-negative")
        if min(blocks.counts) < 1:
            raise RuntimeError(f"no sliding block fits the spatial size {blocks.size}")
        return blocks

    @property
    def counts(self) -> list[int]:
        return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in zip(*self, strict=True)]

    def canvas(self, like: Array, leading: Sequence[int]) -> tuple[Array, Array]:
        """A padded image of zeros, as its middle and as [..., kernel's y, x, block's y, x]."""
        (height, width), (top, left) = self.size, self.padding
        padded = np.zeros((*leading, height + 2 * top, width + 2 * left), like.dtype)
        *outer, down, right = padded.strides
        steps = [n for y, x in (self.dilation, self.stride) for n in (y * down, x * right)]
        shape = (*leading, *self.kernel, *self.counts)
        windows = np.lib.stride_tricks.as_strided(padded, shape, (*outer, *steps))
        return padded[..., top : top + height, left : left + width], windows


def _unfolded(input: Tensor, blocks: _Blocks) -> Tensor:
    *batch, channels = leading = input._array.shape[:-2]
    middle, windows = blocks.canvas(input._array, leading)
    middle[...] = input._array
    height, width, rows, columns = windows.shape[-4:]
    result = windows.copy().reshape(*batch, channels * height * width, rows * columns)
    return record(wrap(result), "Im2Col", (input, lambda grad: _folded(grad, blocks)))


def _folded(input: Tensor, blocks: _Blocks) -> Tensor:
    *batch, length, _ = input._array.shape
    height, width = blocks.kernel
    middle, windows = blocks.canvas(input._array, (*batch, length // (height * width)))
    columns = input._array.reshape(windows.shape)
    if height * width > blocks.counts[0] * blocks.counts[1]:  # loop over the fewer
        windows, columns = (np.moveaxis(x, (-2, -1), (-4, -3)) for x in (windows, columns))
    for y, x in np.ndindex(windows.shape[-4:-2]):
        windows[..., y, x, :, :] += columns[..., y, x, :, :]
    result = wrap(np.ascontiguousarray(middle))
    return record(result, "Col2Im", (input, lambda grad: _unfolded(grad, blocks)))


def _check_rank(input: Tensor, rank: int) -> None:
    shape = input._array.shape
    if len(shape) not in (rank, rank + 1) or 0 in shape[-rank:]:
        raise RuntimeError(
            f"Expected {rank}D or {rank + 1}D (batch mode) tensor with possibly 0 batch size and "
            f"other non-zero dimensions for input, but got: {list(shape)}"
        )


@operator("nn.im2col")
def im2col(input: Tensor, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    _check_rank(input, 3)
    size = input._array.shape[-2:]
    return _unfolded(input, _Blocks.checked(size, kernel_size, dilation, padding, stride))


@operator("nn.col2im")
def col2im(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> Tensor:
    _check_rank(input, 2)
    blocks = _Blocks.checked(output_size, kernel_size, dilation, padding, stride)
    (length, count), (rows, columns) = input._array.shape[-2:], blocks.counts
    if length % (blocks.kernel[0] * blocks.kernel[1]) or count != rows * columns:
        raise RuntimeError(
            f"Expected a multiple of the kernel's size {blocks.kernel} by {rows} * {columns} "
            f"sliding blocks, but got input of size {list(input.shape)}"
        )
    return _folded(input, blocks)


def _image_shape(name: str, input: Tensor, factor: int) -> tuple[int, ...]:
    if input._array.ndim < 3:
        raise RuntimeError(f"{name} expects input to have at least 3 dimensions")
    if factor <= 0:
        raise RuntimeError(f"{name} expects a positive factor, but got {factor}")
    return input._array.shape


def _regrouped(array: Array, split: Sequence[int], order: Sequence[int]) -> Array:
    """A copy, with its last three axes split into five and those reordered."""
    grouped = array.reshape(*array.shape[:-3], *split)
    return np.moveaxis(grouped, [n - 5 for n in order], range(-5, 0)).copy()


@operator("torch.pixel_shuffle", structural=True)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    n = upscale_factor
    *batch, channels, height, width = _image_shape("pixel_shuffle", input, n)
    if channels % (n * n):
        raise RuntimeError(f"pixel_shuffle expects channels divisible by {n * n}, not {channels}")
    channels //= n * n
    moved = _regrouped(input._array, (channels, n, n, height, width), (0, 3, 1, 4, 2))
    result = wrap(moved.reshape(*batch, channels, height * n, width * n))
    return record(result, "PixelShuffle", (input, lambda grad: pixel_unshuffle(grad, n)))


@operator("torch.pixel_unshuffle", structural=True)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    n = downscale_factor
    *batch, channels, height, width = _image_shape("pixel_unshuffle", input, n)
    if height % n or width % n:
        raise RuntimeError(f"pixel_unshuffle expects height and width to be divisible by {n}")
    moved = _regrouped(input._array, (channels, height // n, n, width // n, n), (0, 2, 4, 1, 3))
    result = wrap(moved.reshape(*batch, channels * n * n, height // n, width // n))
    return record(result, "PixelUnshuffle", (input, lambda grad: pixel_shuffle(grad, n)))


@operator("torch.channel_shuffle", "torch.native_channel_shuffle", structural=True)
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    shape = batch, channels, *rest = _image_shape("channel_shuffle", input, groups)
    if channels % groups:
        raise RuntimeError(f"Number of channels must be divisible by groups, not {channels}")
    members = channels // groups
    moved = input._array.reshape(batch, groups, members, *rest).swapaxes(1, 2).copy()
    result = wrap(moved.reshape(shape))
    return record(
        result, "ChannelShuffle", (input, lambda grad: channel_shuffle(grad, members or 1))
    )
