"""What op_db leaves out: the top level's windows, and the options of stft and istft."""

import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, seeded


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
def test_windows(name):
    def windows():
        window = getattr(torch, f"{name}_window")
        return [
            window(length, periodic, dtype=dtype)
            for length in (0, 1, 2, 9, 64)
            for periodic in (True, False)
            for dtype in (None, torch.float64)
        ]

    assert_same(windows)


def test_windows_with_parameters():
    assert_same(lambda: (torch.hamming_window(9, True, 0.3, 0.6), torch.kaiser_window(9, False, 3)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hop_length": 5, "normalized": True},
        {"center": False, "onesided": False},
        {"win_length": 11},
    ],
    ids=str,
)
def test_a_spectrogram_and_back(options):
    def results():
        signal = seeded(2, 90, dtype="float64", requires_grad=True)
        window = torch.hamming_window(options.get("win_length", 16), dtype=torch.float64)
        inputs = signal, window.requires_grad_()
        spectra = torch.stft(signal, 16, window=window, return_complex=True, **options)
        back = torch.istft(spectra * spectra.abs(), 16, window=window, length=80, **options)
        gradients = torch.autograd.grad(back.square().sum(), inputs)
        return spectra, back, [each.contiguous() for each in gradients]

    assert_same(results)


def test_frames_aligned_to_the_window():
    options = {"win_length": 4, "center": False, "align_to_window": True, "return_complex": True}
    assert_same(lambda: torch.stft(seeded(30), 8, 3, window=torch.hann_window(4), **options))


def test_windows_that_leave_a_gap_are_refused():
    spectra = torch.ones(5, 4, dtype=torch.complex64)
    assert_same_error(lambda: torch.istft(spectra, 8, 8, window=torch.hann_window(8)))
