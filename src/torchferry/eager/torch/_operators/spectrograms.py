"""The short-time Fourier transform, and its inverse."""

from __future__ import annotations

import warnings
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import Tensor, dtypes, operator, record, wrap
from .complex_numbers import view_as_real
from .fourier import fft, ifft, irfft, resized, rfft


def _require(name: str, holds: Any, expected: str) -> None:
    if not holds:
        raise RuntimeError(f"{name}: expected {expected}")


def _framing(
    name: str, like: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The hop, the window's own length, and the window in the middle of a frame."""
    hop = n_fft // 4 if hop is None else as_int(hop)
    length = n_fft if length is None else as_int(length)
    _require(name, hop > 0, f"hop_length > 0, but got hop_length={hop}")
    _require(name, 0 < length <= n_fft, f"0 < win_length <= n_fft, but got win_length={length}")
    if window is None:
        warnings.warn(
            f"A window was not provided, so {name} applies a rectangular one. Pass "
            "window=torch.ones(n_fft) to say so, or one such as torch.hann_window.",
            stacklevel=4,
        )
        window = like.new_ones(length, dtype=like._dtype.to_real())
    _require(
        name,
        window.shape == (length,),
        f"a 1D window tensor of size equal to win_length={length}, but got {list(window.shape)}",
    )
    return hop, length, resized(window, 0, n_fft, (n_fft - length) // 2)


@operator("stft", structural=True)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    if center and align_to_window is not None:
        raise RuntimeError("stft align_to_window should only be set when center = false")
    is_complex = input._dtype.is_complex or (window is not None and window._dtype.is_complex)
    if return_complex is None and not is_complex:
        raise RuntimeError("stft requires the return_complex parameter be given for real inputs")
    _require("stft", input._dtype._category >= dtypes.FLOATING, "floating point or complex values")
    _require("stft", input.dim() in (1, 2), "a 1D or 2D tensor")
    n_fft = as_int(n_fft)
    if center:
        from torch.nn.functional import pad

        padded: Any = pad(input.unsqueeze(0), [n_fft // 2] * 2, pad_mode)
        input = padded.squeeze(0)
    samples = input.size(-1)
    _require("stft", 0 < n_fft <= samples, f"0 < n_fft < {samples}, but got n_fft={n_fft}")
    hop, length, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    if align_to_window:
        input = resized(input, input.dim() - 1, samples + n_fft - length, (n_fft - length) // 2)
    if onesided and is_complex:
        raise RuntimeError("Cannot have onesided output if window or input is complex")
    transform = rfft if (not is_complex if onesided is None else onesided) else fft
    frames = input.unfold(-1, n_fft, hop) * window
    result = transform(frames, norm="ortho" if normalized else None).transpose(-1, -2)
    if return_complex is None or return_complex:
        return result
    return view_as_real(result)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    array = frames._array
    *batch, count, width = array.shape
    reach = -(-width // hop)
    sums = np.zeros((*batch, count + reach - 1, hop), array.dtype)
    for step in range(reach):
        part = array[..., step * hop : (step + 1) * hop]
        sums[..., step : step + count, : part.shape[-1]] += part
    signal = sums.reshape(*batch, -1)[..., : width + hop * (count - 1)]
    return record(wrap(signal), "UnfoldBackward", (frames, lambda it: it.unfold(-1, width, hop)))


@operator("istft", structural=True)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    if not input._dtype.is_complex:
        raise RuntimeError(
            "istft requires a complex-valued input tensor matching the output from stft with "
            "return_complex=True."
        )
    _require("istft", input.dim() in (2, 3) and input.numel(), "a 2D or 3D tensor with elements")
    n_fft = as_int(n_fft)
    bins, count = input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    needed = n_fft // 2 + 1 if onesided else n_fft
    _require("istft", bins == needed, f"{needed} frequencies, but got {bins}")
    hop, win_length, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    _require("istft", hop <= win_length, "0 < hop_length <= win_length")
    if return_complex and onesided:
        raise RuntimeError("Cannot have onesided output if window or input is complex")
    if window._dtype.is_complex and not return_complex:
        raise RuntimeError("Complex windows are incompatible with return_complex=False")

    transform = ifft if return_complex else irfft
    frames = transform(input.transpose(-1, -2), n_fft, norm="ortho" if normalized else None)
    start = n_fft // 2 if center else 0
    whole = n_fft + hop * (count - 1)
    length = whole - 2 * start if length is None else as_int(length)
    _require("istft", length > 0, "a signal with at least one sample")
    signal = _overlap_add(frames * window, hop)[..., start : start + length]
    envelope = _overlap_add((window * window).expand(count, n_fft), hop)[start : start + length]
    if np.abs(envelope._array).min() < 1e-11:
        raise RuntimeError("istft: the windows leave a sample uncovered (window overlap add min)")
    if start + length > whole:
        warnings.warn(
            "The length of signal is shorter than the length parameter. Result is being padded "
            "with zeros in the tail.",
            stacklevel=3,
        )
    return resized(signal / envelope, signal.dim() - 1, length)
