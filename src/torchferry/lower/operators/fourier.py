"""Fourier transforms, computed in float64. Within this module, a last axis of 2 holds the parts."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchferry.ir.index import Index, Shape, Size, as_shape, axes_of, clamped, minimum, product
from torchferry.ir.scalar import Const, Expr, apply, in_range, load, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, scalar, with_item
from torchferry.lower.complex import Complex, from_interleaved, interleaved, lowers_complex
from torchferry.lower.matrices import WIDE, for_each
from torchferry.lower.operators.views import move_axis, padded_element
from torchferry.lower.routines import FOURIER
from torchferry.lower.table import Refusal, decomposes

_UNSCALED, _BY_ROOT, _BY_LENGTH = range(3)
_LEAST_ENVELOPE = 1e-11
"""Below this sum of squared windows, PyTorch's istft refuses to divide."""


def _has_only_small_factors(length: Index) -> bool:
    return length.constant is not None and pow(2 * 3 * 5, 64, max(length.constant, 1)) == 0


def _plan(b: Builder, length: Index) -> tuple[Value, Shape]:
    """And the shape of the working memory. fourier.h states both sizes."""
    b.require_positive(length)
    planned, working = (1, 1) if _has_only_small_factors(length) else (13, 8)
    results = [(WIDE, (1, length * planned, 2))]
    (plan,) = b.routine(FOURIER.function("tf_fourier_plan"), [], results, [length], length * 20)
    return plan, as_shape((length * working, 2))


def _cost(length: Index) -> Index:
    return length * 5 * length.most.bit_length()


def _fft(b: Builder, z: Complex, axes: Sequence[int], is_forward: bool) -> Complex:
    if not is_forward:  # exchanging the parts, before and after, reverses a transform
        result = _fft(b, Complex(z.imag, z.real), axes, is_forward=True)
        return Complex(result.imag, result.real)
    for axis in axes:
        length, last = z.shape[axis], len(z.shape) - 1
        plan, work = _plan(b, length)
        inputs = [(move_axis(b, interleaved(b, z), axis, last), 2)]
        results = [(WIDE, (length, 2)), (WIDE, work)]
        spectrum, _ = for_each(
            b, FOURIER.function("tf_fourier"), inputs, results, [length], _cost(length), [plan]
        )
        z = from_interleaved(b, move_axis(b, spectrum, last, axis))
    return z


def _half_spectrum(b: Builder, x: Value, axis: int) -> Complex:
    length, last = x.shape[axis], x.rank - 1
    half, shape = length // 2, with_item(x.shape, axis, length // 2 + 1)
    if length % 2 != 0:  # or not known to be even
        zeros = b.map(x.shape, lambda _: Const(0, x.dtype))
        whole = _fft(b, Complex(x, zeros), [axis], is_forward=True)

        def imaginary(at: Shape) -> Expr:
            return where(_is_own_mirror(at[axis], length), 0, load(whole.imag, at))

        return Complex(b.map(shape, lambda at: load(whole.real, at)), b.map(shape, imaginary))
    (plan, work), count = _plan(b, half), half // 2 + 1
    (roots,) = b.routine(
        FOURIER.function("tf_roots_of_unity"), [], [(WIDE, (1, count, 2))], [count, length], half
    )
    inputs = [(move_axis(b, x, axis, last), 1)]
    results = [(WIDE, (half + 1, 2)), (WIDE, work)]
    spectrum, _ = for_each(
        b, FOURIER.function("tf_real_fourier"), inputs, results, [half], _cost(half), [plan, roots]
    )
    return from_interleaved(b, move_axis(b, spectrum, last, axis))


def _is_own_mirror(frequency: Index, length: Index) -> Expr:
    """A real signal's spectrum is real there."""
    is_nyquist = apply("eq", position(frequency * 2), position(length))
    return apply("eq", position(frequency), 0) | is_nyquist


def _whole_spectrum(b: Builder, half: Complex, axis: int, length: Index) -> Complex:
    """That of a real signal: each missing bin is the conjugate of its mirror image."""
    b.require_at_most(length // 2 + 1, half.shape[axis])
    shape = with_item(half.shape, axis, length)
    at = axes_of(shape)
    source = with_item(at, axis, minimum(at[axis], length - at[axis]))
    imag = load(half.imag, source)
    imag = where(position(at[axis] * 2) > position(length), -imag, imag)
    return Complex(
        b.map(shape, lambda _: load(half.real, source)),
        b.map(shape, lambda _: where(_is_own_mirror(at[axis], length), 0, imag)),
    )


def _scaled(b: Builder, x: Value, scaling: int, count: Size) -> Value:
    """And in the result's type."""
    number = scalar(count, WIDE)
    divisor = {_UNSCALED: Const(1, WIDE), _BY_ROOT: apply("sqrt", number), _BY_LENGTH: number}
    return b.map(x.shape, lambda at: (load(x, at).to(WIDE) / divisor[scaling]).to(b.dtype))


def _axes(b: Builder, dims: Sequence[int]) -> tuple[list[int], Index]:
    axes = [dim % len(b.shape) for dim in dims]
    return axes, product(b.shape[axis] for axis in axes)


@lowers_complex("_fft_c2c")
def complex_to_complex(
    b: Builder, z: Complex, dims: Sequence[int], scaling: int, is_forward: bool
) -> Complex:
    axes, count = _axes(b, dims)
    return _fft(b, z, axes, is_forward).each(lambda x: _scaled(b, x, scaling, count))


@lowers_complex("_fft_r2c")
def real_to_complex(
    b: Builder, x: Value, dims: Sequence[int], scaling: int, is_one_sided: bool
) -> Complex:
    axes, _ = _axes(b, dims)
    z, count = _half_spectrum(b, x, axes[-1]), product(x.shape[axis] for axis in axes)
    if not is_one_sided:
        z = _whole_spectrum(b, z, axes[-1], x.shape[axes[-1]])
    return _fft(b, z, axes[:-1], True).each(lambda part: _scaled(b, part, scaling, count))


@lowers_complex("_fft_c2r")
def complex_to_real(
    b: Builder, z: Complex, dims: Sequence[int], scaling: int, length: Size
) -> Value:
    axes, count = _axes(b, dims)
    whole = _whole_spectrum(b, _fft(b, z, axes[:-1], False), axes[-1], Index.of(length))
    return _scaled(b, _fft(b, whole, axes[-1:], False).real, scaling, count)


# PyTorch's decomposition takes several operators for each sample of the window, and drops a check.
torch.library.define(
    "torchferry::istft",
    "(Tensor z, int size, int hop, int width, Tensor? window, bool is_centred, bool is_normalized,"
    " SymInt length, bool gives_complex) -> Tensor",
)


@torch.library.register_fake("torchferry::istft")  # type: ignore[untyped-decorator]
def _empty_signal(z: torch.Tensor, *arguments: Any) -> torch.Tensor:
    *_, length, gives_complex = arguments
    dtype = z.dtype if gives_complex else z.dtype.to_real()
    return z.new_empty((*z.shape[:-2], length), dtype=dtype)


@torch.library.impl("torchferry::istft", "cpu")
def _eager_signal(z: torch.Tensor, *arguments: Any) -> torch.Tensor:
    *options, length, gives_complex = arguments
    return torch.istft(z, *options, length=length, return_complex=gives_complex).contiguous()  # type: ignore[misc]


@decomposes("istft")
def istft_in_full(
    z: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    """With its defaults filled in. Eager has the last word on whether the arguments are valid."""
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    if not (z.is_complex() and z.dim() >= 2 and 0 < hop <= width <= n_fft):
        raise ValueError("istft needs complex frames, and 0 < hop_length <= win_length <= n_fft")
    if length is None:
        length = (z.shape[-1] - 1) * hop + (n_fft % 2 if center else n_fft)
    options = center, normalized, length, return_complex
    return torch.ops.torchferry.istft(z, n_fft, hop, width, window, *options)


@lowers_complex("torchferry::istft")
def istft(
    b: Builder,
    z: Complex,
    size: int,
    hop: int,
    width: int,
    window: Value | Complex | None,
    is_centred: bool,
    is_normalized: bool,
    _length: Size,
    gives_complex: bool,
) -> Value | Complex:
    if isinstance(window, Complex):
        raise Refusal("a complex window is not supported")
    weights = b.converted(window, WIDE) if window else b.full([width], 1, WIDE)
    axis, frames, start = len(z.shape) - 2, z.shape[-1], size // 2 * is_centred
    b.require_equal(weights.shape[0], width)
    b.require_positive(frames)
    spectra = z if gives_complex else _whole_spectrum(b, z, axis, Index.of(size))
    b.require_equal(spectra.shape[axis], size)
    pieces = _fft(b, spectra, [axis], is_forward=False)

    def overlapped(shape: Shape, term: Callable[[Shape, Expr], Expr]) -> Value:
        """For each sample, a sum over the frames that cover it."""

        def element(at: Shape, back: Shape) -> Expr:
            time = at[-1] + start
            frame, offset = time // hop - back[0], time % hop + back[0] * hop
            weight = padded_element(weights, [offset - (size - width) // 2], Const(0, WIDE))
            place = (*at[:-1], clamped(offset, Index.of(size)), clamped(frame, frames))
            covers = in_range(frame, frames) & (position(offset) < size)
            return where(covers, term(place, weight), 0)

        return b.reduce("sum", shape, [-(-size // hop)], element)

    def is_padding(at: Shape) -> Expr:
        return position(at[-1] + start) >= position((frames - 1) * hop + size)

    envelope = overlapped(b.shape[-1:], lambda _, weight: weight * weight)
    at = axes_of(envelope.shape)
    holds = is_padding(at) | ~(load(envelope, at) < _LEAST_ENVELOPE)
    b.check(envelope.shape, holds, "the windows add up to zero at sample \1", position(at[0]))

    def signal(part: Value) -> Value:
        total = overlapped(b.shape, lambda place, weight: load(part, place) * weight)
        even = b.map(
            b.shape, lambda at: where(is_padding(at), 0, load(total, at) / load(envelope, at[-1:]))
        )
        return _scaled(b, even, _BY_ROOT if is_normalized else _BY_LENGTH, size)

    return pieces.each(signal) if gives_complex else signal(pieces.real)
