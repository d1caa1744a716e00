"""Preprocessing against Pillow, byte for byte."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import torchferry
from torchferry.vision import Preprocess

STEPS = [
    Preprocess(40, (33, 28), resample="bicubic"),
    Preprocess((31, 50), resample="bilinear"),
    Preprocess(17, resample="lanczos", ignore_alpha=True),
]


def resize_all(pixels):
    return [step.resize(pixels) for step in STEPS]


@pytest.fixture(scope="module")
def lib():
    sizes = (Preprocess.sizes(),)
    return torchferry.compile(resize_all, (Preprocess.example(),), dynamic_shapes=sizes)


def assert_same_bytes(lib, pixels):
    for session in (lib.session(threads=3), lib.session(portable=True)):
        torch.testing.assert_close(session(pixels), resize_all(pixels), rtol=0, atol=0)


@pytest.mark.parametrize(
    "size",
    [(1, 1), (2, 3), (40, 40), (31, 50), (41, 97), (333, 80), (1, 4096), (4096, 3), (700, 999)],
)
@pytest.mark.parametrize("channels", [3, 4])
def test_noise_of_any_size(lib, size, channels):
    assert_same_bytes(lib, torch.randint(0, 256, (*size, channels), dtype=torch.uint8))


def test_a_photograph_is_resized_as_by_one_call_of_pillow(lib):
    cat = data.chelsea()  # 300 x 451, by Stefan van der Walt (CC0)
    resized = Image.fromarray(cat).resize((60, 40), Image.Resampling.BICUBIC)
    pixels = torch.from_numpy(cat)
    assert np.array_equal(lib(pixels)[0], np.asarray(resized)[3:36, 16:44])
    assert_same_bytes(lib, pixels.transpose(0, 1))
    assert_same_bytes(lib, torch.cat((pixels, torch.full_like(pixels[..., :1], 255)), 2))


def test_the_passes_come_in_pillows_order(lib):
    for height, width in itertools.product((20, 32, 33, 34, 41, 42, 90), (20, 51, 55, 79, 80)):
        pixels = torch.randint(0, 256, (height, width, 3), dtype=torch.uint8)
        resized = Image.fromarray(pixels.numpy()).resize((50, 31), Image.Resampling.BILINEAR)
        assert np.array_equal(lib(pixels)[1], resized), (height, width)


def test_every_level_is_laid_over_white_at_every_opacity():
    level, alpha = torch.meshgrid(torch.arange(256), torch.arange(256), indexing="ij")
    pixels = torch.stack((level, 255 - level, level // 2, alpha), 2).to(torch.uint8)
    step = Preprocess((256, 256), mean=(0.1, 0.2, 0.3), std=0.5)
    values = torchferry.compile(step, (pixels.flip(0),))(pixels)
    assert torch.equal(values, step(pixels))
    torch.testing.assert_close(values[0, :, 7, 0], torch.tensor([1.8, 1.6, 1.4]))


@pytest.mark.parametrize(
    ("shape", "name"), [((4097, 1, 3), "height"), ((5, 0, 3), "width"), ((5, 5, 2), "channels")]
)
def test_a_picture_outside_the_bounds_is_refused(lib, shape, name):
    with pytest.raises(torchferry.InputError, match=f"{name} must be from"):
        lib(torch.zeros(shape, dtype=torch.uint8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be a whole number"),
        ({"size": (1, 2, 3)}, "height, width"),
        ({"size": 8, "crop": (8, 9)}, "does not fit"),
        ({"size": 8, "resample": "cubic"}, "one of bilinear"),
        ({"size": 8, "mean": (1, 2)}, "mean must be"),
        ({"size": 8, "std": 0}, "std must not be 0"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(torchferry.UsageError, match=message):
        Preprocess(**options)


def test_floats_are_not_pixels():
    with pytest.raises(torchferry.UsageError, match=r"must be uint8 \[height, width, 3 or 4\]"):
        torchferry.compile(Preprocess(8), (torch.rand(3, 9, 9),))


def test_preprocessing_survives_a_pt2_file(tmp_path):
    step, path = Preprocess(16, 12, mean=0.5), tmp_path / "step.pt2"
    program = torch.export.export(step, (step.example(),), dynamic_shapes=(step.sizes(512),))
    torch.export.save(program, path)
    cat = torch.from_numpy(data.chelsea())
    assert torch.equal(torchferry.compile(path)(cat), step(cat))
