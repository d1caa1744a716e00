"""torch.fft, over NumPy's transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import (
    Array,
    Dims,
    Tensor,
    as_dtype,
    cast,
    check_placement,
    dtypes,
    floating,
    number,
    operator,
    record,
    wrap,
    wrap_dim,
)

Axes = tuple[int, ...]


def _applied(
    kind: str, array: Array, axes: Axes, scale: float, lengths: Sequence[int] | None = None
) -> Tensor:
    """One of NumPy's transforms. As in PyTorch, its axes become the innermost in memory."""
    lengths = lengths or [array.shape[axis] for axis in axes]
    points = math.prod(lengths)
    # NumPy widens to doubles unless it divides by the points, which a power of two undoes exactly.
    divides = scale != 1 or points.bit_count() == 1
    norm = "backward" if divides == kind.startswith("i") else "forward"
    others = [axis for axis in range(array.ndim) if axis not in axes]
    order = [*sorted(others, key=lambda axis: -array.strides[axis]), *axes]
    signal = np.ascontiguousarray(array.transpose(order))
    if len(axes) == 1:
        result = getattr(np.fft, kind)(signal, lengths[0], -1, norm)
    else:
        result = getattr(np.fft, f"{kind}n")(signal, lengths, range(-len(axes), 0), norm)
    if divides and scale != 1 / points:
        result *= scale * points
    return wrap(result.transpose([order.index(axis) for axis in range(array.ndim)]))


def resized(input: Tensor, axis: int, length: int, before: int = 0) -> Tensor:
    """Cut or padded with zeros to this length, of which `before` zeros come first."""
    shape = list(input._array.shape)
    own, shape[axis] = shape[axis], length
    if length <= own:
        return input if length == own else input.narrow(axis, 0, length)
    padded = np.zeros(shape, input._array.dtype)
    padded.swapaxes(0, axis)[before : before + own] = input._array.swapaxes(0, axis)
    return record(wrap(padded), "ConstantPadNd", (input, lambda it: it.narrow(axis, before, own)))


def _complex_to_complex(input: Tensor, axes: Axes, scale: float, is_inverse: bool) -> Tensor:
    array = input._array
    by_stride = tuple(sorted(axes, key=lambda axis: -array.strides[axis]))
    result = _applied("ifft" if is_inverse else "fft", array, by_stride, scale)
    return record(
        result, "FftC2C", (input, lambda it: _complex_to_complex(it, axes, scale, not is_inverse))
    )


def _real_to_complex(input: Tensor, axes: Axes, scale: float) -> Tensor:
    last = axes[-1]
    length = input._array.shape[last]

    def derivative(grad: Tensor) -> Any:
        return _complex_to_complex(resized(grad, last, length), axes, scale, True).real

    return record(_applied("rfft", input._array, axes, scale), "FftR2C", (input, derivative))


def _complex_to_real(input: Tensor, axes: Axes, scale: float, lengths: Sequence[int]) -> Tensor:
    def derivative(grad: Tensor) -> Tensor:
        # Each frequency but 0 and Nyquist's also stands for its mirror image.
        counts = np.ones(lengths[-1] // 2 + 1, grad._array.dtype)
        counts[1 : (lengths[-1] + 1) // 2] = 2
        trailing = (1,) * (grad.dim() - 1 - axes[-1])
        return _real_to_complex(grad, axes, scale) * wrap(counts.reshape(-1, *trailing))

    result = _applied("irfft", input._array, axes, scale, lengths)
    return record(result, "FftC2R", (input, derivative))


def _scale(norm: str | None, points: int, is_inverse: bool) -> float:
    if norm == "ortho":
        return 1 / math.sqrt(points)
    if norm not in (None, "backward", "forward"):
        raise RuntimeError(f'Invalid normalization mode: "{norm}"')
    return 1 / points if is_inverse != (norm == "forward") else 1


def _listed(given: Any) -> list[int]:
    return [as_int(each) for each in (given if isinstance(given, (tuple, list)) else [given])]


def _axes(rank: int, dim: Dims, lengths: Sequence[Any] | None) -> Axes:
    if dim is None:
        if lengths is not None and len(lengths) > rank:
            raise RuntimeError(
                f"Got shape with {len(lengths)} values but input tensor only has {rank} dimensions."
            )
        return tuple(range(0 if lengths is None else rank - len(lengths), rank))
    dims = _listed(dim)
    if dims and not rank:
        raise IndexError(f"Dimension specified as {dims[0]} but tensor has no dimensions")
    axes = tuple([wrap_dim(each, rank) for each in dims])
    if len(set(axes)) < len(axes):
        raise RuntimeError("FFT dims must be unique")
    if lengths is not None and len(lengths) != len(axes):
        raise RuntimeError("When given, dim and shape arguments must have the same length")
    return axes


def _transform(
    name: str, input: Tensor, asked: Sequence[int | None] | None, dim: Dims, norm: str | None
) -> Tensor:
    """`name` is that of the transform in one dimension. A length of None is the input's own."""
    is_inverse = name.startswith("i")
    from_real, to_real = name in ("rfft", "ihfft"), name in ("irfft", "hfft")
    if input._dtype in dtypes.HALVES:
        raise RuntimeError(f"Unsupported dtype {dtypes.SCALAR_NAMES[input._dtype]}")
    if from_real and input._dtype.is_complex:
        found = dtypes.SCALAR_NAMES[input._dtype]
        raise RuntimeError(f"{name} expects a real input tensor, but got {found}")
    shape = input._array.shape
    axes = _axes(len(shape), dim, asked)
    if not axes and (from_real or to_real):
        raise RuntimeError(f"{name}n must transform at least one axis")

    asked = asked or [None] * len(axes)
    lengths = [shape[axis] if n is None else n for axis, n in zip(axes, asked, strict=True)]
    if to_real and asked[-1] is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths, default=1) < 1:
        raise RuntimeError(f"Invalid number of data points ({min(lengths)}) specified")
    scale = _scale(norm, math.prod(lengths), is_inverse)

    signal = floating(input)
    for axis, length in zip(axes, lengths, strict=True):
        signal = resized(signal, axis, length // 2 + 1 if to_real and axis == axes[-1] else length)
    if from_real:
        spectrum = _real_to_complex(signal, axes, scale)
        return spectrum.conj() if is_inverse else spectrum
    signal = cast(signal, signal._dtype.to_complex())
    if to_real:
        return _complex_to_real(signal if is_inverse else signal.conj(), axes, scale, lengths)
    return _complex_to_complex(signal, axes, scale, is_inverse) if axes else signal.clone()


def _register(name: str) -> Any:
    @operator(f"fft.{name}n", structural=True)
    def any_rank(input: Tensor, s: Any = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        lengths = None if s is None else [None if n == -1 else n for n in _listed(s)]
        return _transform(name, input, lengths, dim, norm)

    @operator(f"fft.{name}2", structural=True)
    def rank_two(
        input: Tensor, s: Any = None, dim: Dims = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return any_rank(input, s, dim, norm)

    @operator(f"fft.{name}", structural=True)
    def rank_one(
        input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None
    ) -> Tensor:
        return _transform(name, input, [None if n is None else as_int(n)], as_int(dim), norm)

    return rank_one


fft, ifft, rfft, irfft, hfft, ihfft = map(
    _register, ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
)


def _register_frequencies(name: str, cycles: Callable[[int], Array]) -> None:
    @operator(f"fft.{name}")
    def frequencies(
        n: int,
        d: float = 1.0,
        *,
        dtype: Any = None,
        layout: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        check_placement(device, layout, pin_memory)
        kind, n = as_dtype(dtype), as_int(n)
        if kind._category < dtypes.FLOATING:
            raise RuntimeError(f"{name} requires a floating point or complex dtype")
        if n < 0:
            raise RuntimeError(f"Trying to create tensor with negative dimension {n}: [{n}]")
        result = wrap((cycles(n) / (n * number(d))).astype(kind._numpy))
        return result.requires_grad_() if requires_grad else result


_register_frequencies("fftfreq", lambda n: np.roll(np.arange(n) - n // 2, -(n // 2)))
_register_frequencies("rfftfreq", lambda n: np.arange(n // 2 + 1))


def _shifted(input: Tensor, dim: Dims, sign: int) -> Any:
    shape = input._array.shape
    dims = list(range(len(shape))) if dim is None else _listed(dim)
    return input.roll([sign * (input.size(each) // 2) for each in dims], dims)


@operator("fft.fftshift", structural=True)
def fftshift(input: Tensor, dim: Dims = None) -> Any:
    return _shifted(input, dim, 1)


@operator("fft.ifftshift", structural=True)
def ifftshift(input: Tensor, dim: Dims = None) -> Any:
    return _shifted(input, dim, -1)
