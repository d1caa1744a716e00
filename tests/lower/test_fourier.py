"""Fourier transforms, and the complex tensors that they give."""

import math

import pytest
import torch
from torch import fft, nn
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_runs_like, compile_and_compare
from torchferry.lower.table import LOWERINGS

pytestmark = pytest.mark.slow


def test_power_spectra():
    def model(x):
        frames = torch.stft(x, 128, window=torch.hann_window(128), return_complex=True)
        return fft.rfft(x).abs() ** 2, frames.real**2 + frames.imag**2

    compile_and_compare(model, lambda: (torch.randn(4, 512),))


class LogMel(nn.Module):
    def __init__(self, bands=40):
        super().__init__()
        edges = 700 * (torch.logspace(0, math.log10(1 + 8000 / 700), bands + 2) - 1)
        low, middle, high = edges.unfold(0, 3, 1).T[..., None]
        hertz = torch.linspace(0, 8000, 201)
        slopes = torch.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
        self.register_buffer("filters", slopes.relu())
        self.register_buffer("window", torch.hann_window(400))

    def forward(self, audio):
        frames = torch.stft(audio, 400, 160, window=self.window, return_complex=True)
        level = (self.filters @ frames[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return torch.maximum(level, level.max() - 8)


@pytest.mark.newest_torch
def test_log_mel_of_any_duration():
    model = LogMel()
    shapes = ({0: Dim("batch", min=1, max=4), 1: Dim("samples", min=480, max=16000)},)
    lib = torchferry.compile(model, (torch.randn(2, 1600),), dynamic_shapes=shapes)
    for shape in [(1, 480), (3, 1777), (4, 16000)]:
        assert_runs_like(lib, model, torch.randn(shape))


def test_filtering_a_fixed_batch_of_any_length():
    window = torch.hann_window(16)

    def model(x):
        frames = torch.stft(x, 16, 4, window=window, return_complex=True)
        gated = torch.istft(frames * frames.abs().sigmoid(), 16, 4, window=window)
        return gated, fft.irfft(fft.rfft(x) * 1j, x.shape[1])

    shapes = ({1: Dim("samples", min=32, max=100)},)
    lib = torchferry.compile(model, (torch.randn(2, 64),), dynamic_shapes=shapes)
    for samples in (32, 37, 100):
        assert_runs_like(lib, model, torch.randn(2, samples))


def test_every_length():
    def model(pairs):
        z = torch.view_as_complex(pairs)
        return fft.fft(z), fft.ifft(z, norm="ortho"), fft.fft(z.real)

    shapes = ({0: Dim("length", min=1, max=5000)},)
    lib = torchferry.compile(model, (torch.randn(6, 2).double(),), dynamic_shapes=shapes)
    for length in [*range(1, 140), 400, 512, 961, 1009, 2049, 4999]:
        pairs = torch.randn(length, 2).double()
        torch.testing.assert_close(lib(pairs), model(pairs), rtol=0, atol=1e-11)


def test_real_signals_norms_and_axes():
    def model(x):
        z = torch.complex(x, x.flip(0))
        return {
            "rfft": [fft.rfft(x, n) for n in (1, 2, 4, 6, 15, 74, 77, 400)],
            "irfft": [fft.irfft(z, n, 1, "forward") for n in (1, 2, 7, 74)],
            "several": [fft.rfftn(x, norm="ortho"), fft.irfftn(z, (4, 5), (2, 0)), fft.ifft2(x)],
            "hermitian": [fft.hfft2(z), fft.ihfft(x, dim=0), fft.fftshift(fft.fft(x, dim=1))],
        }

    lib = torchferry.compile(model, (torch.randn(3, 4, 10).double(),))
    x = torch.randn(3, 4, 10).double()
    torch.testing.assert_close(lib(x), model(x), rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("ignore:A window was not provided", "ignore:The length of signal")
@pytest.mark.newest_torch
def test_istft_of_any_number_of_frames():
    def model(pairs, window):
        z = torch.view_as_complex(pairs)
        return (
            torch.istft(z, 16, 5, 14, window),
            torch.istft(z[0], 9, 4, center=False, normalized=True, return_complex=True),
            torch.istft(z, 17),
            torch.istft(z, 9, 3, onesided=False, length=20),
        )

    shapes = ({0: Dim("batch", min=1, max=4), 2: Dim("frames", min=3, max=50)}, None)
    window = torch.hann_window(14)
    lib = torchferry.compile(model, (torch.randn(2, 9, 6, 2), window), dynamic_shapes=shapes)
    for batch, frames in [(1, 3), (4, 50)]:
        assert_runs_like(lib, model, torch.randn(batch, 9, frames, 2), window)
    with pytest.raises(torchferry.InputError, match="windows add up to zero"):
        lib(torch.randn(2, 9, 6, 2), window * (window > 0.9))


def test_complex_arithmetic_and_views():
    turns = torch.polar(torch.ones(4), torch.arange(4.0))

    def model(x, y):
        z, w = torch.view_as_complex(x), torch.polar(y.abs(), y)
        return {
            "parts": [z.conj().imag, z.abs(), z.angle(), z.sgn(), z.conj(), z.to(torch.cdouble)],
            "arithmetic": [z * turns, z / w, torch.sub(y, z, alpha=2j), 1 / z + 1j, -z * y],
            "functions": [(1j * y).exp(), z.log(), z.sqrt(), z**2, z**0.3, z**w, 2**z],
            "tests": [z == z.real, z != 1j, z.isnan(), (z * (y > 0)).bool()],
            "views": [
                torch.cat([z, y[None]]).T,
                nn.functional.pad(z, (1, 2), value=3),
                *z.split(2),
            ],
            "picks": [torch.where(y > 0, z, 2), z[:, [3, 0]], z[z.real > 0], torch.ones_like(z)],
            "sums": [z.sum(), z.mean(0), z.cumsum(1), z @ z.mH, torch.linalg.norm(z)],
        }

    compile_and_compare(model, lambda: (torch.randn(3, 4, 2), torch.randn(4)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_magnitudes_do_not_overflow(dtype):
    def model(x):
        z = torch.view_as_complex(x)
        return z.abs(), z.angle(), z[:3].sqrt(), z[:2] / z[:2].conj()

    large, small = torch.finfo(dtype).max / 8, torch.finfo(dtype).tiny * 8
    rows = [[large, large], [small, -small], [0, 0], [-math.inf, math.nan], [-1, -0.0]]
    x = torch.tensor(rows, dtype=dtype)
    got = torchferry.compile(model, (torch.randn_like(x),))(x)
    torch.testing.assert_close(got[:3], model(x)[:3], rtol=1e-6, atol=0, equal_nan=True)
    torch.testing.assert_close(got[3], torch.tensor([1j, -1j], dtype=dtype.to_complex()))


def test_a_complex_output_has_a_last_axis_of_two_in_the_library():
    x = torch.randn(8)
    lib = torchferry.compile(lambda x: fft.rfft(x), (x,))
    (output,) = lib.signature["methods"][0]["outputs"]
    assert (output["dtype"], output["shape"]) == ("float32", [5, 2])
    (pairs,) = lib.session().run_flat("forward", [x])
    torch.testing.assert_close(torch.from_numpy(pairs), torch.view_as_real(fft.rfft(x)))


def test_what_is_refused():
    with pytest.raises(torchferry.UnsupportedError) as caught:
        torchferry.compile(
            lambda z, x: (z.abs(), fft.fft(x).tan()), (torch.ones(2) * 1j, torch.ones(2))
        )
    assert "input z: it is complex; hold it as torch.view_as_real(z)" in str(caught.value)
    assert "aten.tan: it is not supported on complex tensors" in str(caught.value)


def test_a_wrong_operator_is_found_past_complex_tensors_and_checked_factors(monkeypatch):
    def model(x):
        z = torch.stft(x, 4, 2, window=torch.ones(4), return_complex=True).conj()
        y = torch.istft(z, 4, 2, window=torch.ones(4))
        return torch.linalg.cholesky((y * y + 1).diag()).sin()

    monkeypatch.setitem(LOWERINGS, "aten.sin.default", LOWERINGS["aten.cos.default"])
    with pytest.raises(torchferry.MismatchError, match=r"first wrong operator is aten\.sin"):
        torchferry.compile(model, (torch.randn(8),))
