"""A convolution and its two gradients, each as a contraction over a padded image's windows."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._native import call
from .contraction import PRECISIONS, Array, Contraction, Dimension, Shape

# The depthwise kernel has a channel in each lane of its vectors.
_LEAST_DEPTHWISE_CHANNELS = 4


class Convolution(NamedTuple):
    """The shapes of a batched convolution that is not transposed."""

    input_shape: Shape
    weight_shape: Shape
    output_shape: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    is_channels_last: bool
    """Of its results."""

    def output(self, input: Array, weight: Array, bias: Array | None) -> Array:
        out = self._new(self.output_shape, input.dtype)
        if not (input.size and weight.size):
            out[...] = 0 if bias is None else self._by_channel(bias)
        elif self._is_depthwise(out.dtype):
            self._depthwise(input, weight, bias, out, is_transposed=False)
        else:
            padded = self._padded(input)
            step = 0 if bias is None else bias.strides[0]
            plan = _plan(
                self, "output", out.dtype, padded.strides, weight.strides, out.strides, step
            )
            plan(weight, padded, out, bias)
        return out

    def input_gradient(self, output: Array, weight: Array, bias: Array | None) -> Array:
        """Which is also the transposed convolution, hence the bias."""
        dtype = output.dtype
        if output.size and weight.size and self._is_depthwise(dtype):
            out = self._new(self.input_shape, dtype)
            if out.size:
                self._depthwise(output, weight, bias, out, is_transposed=True)
            return out
        out = padded = self._new(self._padded_shape(), dtype)
        if not (output.size and self._tiles_exactly()):
            padded.fill(0)
        if output.size and weight.size:
            plan = _plan(self, "input", dtype, padded.strides, weight.strides, output.strides, 0)
            plan(weight, output, padded)
        if any(self.padding):
            out = self._new(self.input_shape, dtype)
            out[...] = padded[self._interior()]
        if bias is not None:
            out += self._by_channel(bias)
        return out

    def weight_gradient(self, input: Array, output: Array) -> Array:
        dtype = input.dtype
        if not (input.size and output.size):
            return np.zeros(self.weight_shape, dtype)
        if self._is_depthwise(dtype):
            out = np.empty(self.weight_shape, dtype)
            geometry = _depthwise_geometry(
                self, False, dtype.itemsize, input.strides, output.strides
            )
            call(f"depthwise_weights_{PRECISIONS[dtype]}", input, output, out, geometry)
            return out
        out, padded = self._new(self.weight_shape, dtype), self._padded(input)
        plan = _plan(self, "weight", dtype, padded.strides, out.strides, output.strides, 0)
        plan(output, padded, out)
        return out

    def _is_depthwise(self, dtype: np.dtype[Any]) -> bool:
        return (
            self.groups >= _LEAST_DEPTHWISE_CHANNELS
            and self.weight_shape[:2] == (self.groups, 1)
            and len(self.stride) <= 2
            and dtype in PRECISIONS
        )

    def _depthwise(
        self, source: Array, weight: Array, bias: Array | None, target: Array, is_transposed: bool
    ) -> None:
        strides = source.strides, target.strides
        geometry = _depthwise_geometry(self, is_transposed, source.itemsize, *strides)
        weight = np.ascontiguousarray(weight)
        bias = None if bias is None else np.ascontiguousarray(bias)
        call(f"depthwise_{PRECISIONS[source.dtype]}", source, weight, bias, target, geometry)

    def _tiles_exactly(self) -> bool:
        """Whether each place of the padded input is in just one window."""
        kernel = self.weight_shape[2:]
        covered = tuple(n * taps for n, taps in zip(self.output_shape[2:], kernel, strict=True))
        is_dense = all(1 in pair for pair in zip(kernel, self.dilation, strict=True))
        return is_dense and kernel == self.stride and covered == self._padded_shape()[2:]

    def _new(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        if not self.is_channels_last:
            return np.empty(shape, dtype)
        last = len(shape) - 1
        return np.empty((shape[0], *shape[2:], shape[1]), dtype).transpose(0, last, *range(1, last))

    def _by_channel(self, bias: Array) -> Array:
        return bias.reshape(len(bias), *(1 for _ in self.stride))

    def _padded_shape(self) -> Shape:
        sides = zip(self.input_shape[2:], self.padding, strict=True)
        return (*self.input_shape[:2], *(size + 2 * padding for size, padding in sides))

    def _interior(self) -> tuple[Any, ...]:
        return (..., *(slice(padding, -padding or None) for padding in self.padding))

    def _padded(self, input: Array) -> Array:
        if not any(self.padding):
            return input
        padded = self._new(self._padded_shape(), input.dtype)
        padded.fill(0)
        padded[self._interior()] = input
        return padded


class _Role(NamedTuple):
    """A dimension of a convolution, with its stride in each of the arrays."""

    extent: int
    input: int = 0
    weight: int = 0
    output: int = 0
    bias: int = 0


@functools.lru_cache(maxsize=1024)
def _plan(
    shapes: Convolution,
    result: str,
    dtype: np.dtype[Any],
    input: Shape,
    weight: Shape,
    output: Shape,
    bias: int,
) -> Contraction:
    """For computing the array named by `result`, given each one's strides."""
    filters, channels = shapes.weight_shape[0] // shapes.groups, shapes.weight_shape[1]
    per_group = (channels * input[1], filters * weight[0], filters * output[1], filters * bias)
    groups = [_Role(shapes.groups, *per_group)]
    features = [_Role(filters, 0, weight[0], output[1], bias)]
    taps = [_Role(channels, input[1], weight[1])]
    pixels = [_Role(shapes.output_shape[0], input[0], 0, output[0])]
    for at, (stride, dilation) in enumerate(zip(shapes.stride, shapes.dilation, strict=True), 2):
        taps.append(_Role(shapes.weight_shape[at], input[at] * dilation, weight[at]))
        pixels.append(_Role(shapes.output_shape[at], input[at] * stride, 0, output[at]))

    disjoint = None
    if result == "input" and not shapes._tiles_exactly():
        disjoint = math.prod(shapes.weight_shape[2:]), math.prod(shapes.output_shape[2:])
    else:
        taps.sort(key=lambda role: -role.weight)
    left, right, rows, columns, depth = {
        "output": ("weight", "input", features, pixels, taps),
        "input": ("weight", "output", taps, pixels, features),
        "weight": ("output", "input", features, taps, pixels),
    }[result]

    def axis(roles: list[_Role]) -> list[Dimension]:
        fields = ("extent", left, right, result, "bias")
        return [Dimension(*(getattr(role, field) for field in fields)) for role in roles]

    return Contraction(
        dtype,
        batch=axis(groups),
        rows=axis(rows),
        columns=axis(columns),
        depth=axis(depth),
        disjoint=disjoint,
    )


@functools.lru_cache(maxsize=256)
def _depthwise_geometry(
    shapes: Convolution, is_transposed: bool, itemsize: int, source: Shape, target: Shape
) -> Array:
    """The `geometry` of depthwise.c, in which a signal is an image of one line."""
    is_signal = len(shapes.stride) == 1
    words = [*shapes.input_shape[:2], *[1, 1, 1, 1, 1, 1, 0] * is_signal]
    sides = (shape[2:] for shape in (shapes.input_shape, shapes.output_shape, shapes.weight_shape))
    for inputs, outputs, taps, stride, dilation, padding in zip(
        *sides, shapes.stride, shapes.dilation, shapes.padding, strict=True
    ):
        if is_transposed:
            words += outputs, inputs, taps, 1, stride, -dilation, -padding
        else:
            words += inputs, outputs, taps, stride, 1, dilation, padding
    for strides in source, target:
        words += [stride // itemsize for stride in (*strides[:2], *[0] * is_signal, *strides[2:])]
    return np.array(words, np.int64)
