"""torchvision, repacked for eager torch."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models

from torchferry.cli.app import run_command

pytestmark = pytest.mark.newest_torch

CLASSIFY = """
import sys, torch
from PIL import Image
from torchvision import models
from torchvision.transforms import v2

name, image = sys.argv[1], Image.open("image.png")
weights = models.get_model_weights(name).DEFAULT
model = models.get_model(name)
model.load_state_dict(weights.get_state_dict())
steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Resize(72), v2.CenterCrop(64)]
by_v2 = v2.Compose([*steps, v2.Normalize([0.5] * 3, [0.2] * 3)])(image)
with torch.inference_mode():
    scores = [model.eval()(x[None]) for x in (weights.transforms()(image), by_v2)]
torch.save({"scores": scores, "version": str(torch.__version__)}, sys.argv[2])
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eager")
    assert run_command(["eager", "--with", "torchvision", "--out", str(folder)]) == 0
    for wheel in list(folder.glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder / "site")
    return folder / "site"


def run(code, *arguments, folder, site=None):
    environment = {**os.environ, "TORCH_HOME": str(folder), "PYTHONPATH": str(site or "")}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_a_stock_model_classifies_an_image_from_the_cached_checkpoint(name, site, tmp_path):
    torch.manual_seed(0)
    model = models.get_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model(torch.randn(4, 3, 64, 64))  # so that the scores depend on the image
    cached = (
        tmp_path / "hub/checkpoints" / models.get_model_weights(name).DEFAULT.url.split("/")[-1]
    )
    cached.parent.mkdir(parents=True)
    torch.save(model.state_dict(), cached)
    pixels = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "image.png")

    for file, path in ("ours.pt", site), ("real.pt", None):
        done = run(CLASSIFY, name, file, folder=tmp_path, site=path)
        assert done.returncode == 0, done.stderr
    ours, real = torch.load(tmp_path / "ours.pt"), torch.load(tmp_path / "real.pt")
    assert "torchferry" in ours["version"] and "torchferry" not in real["version"]
    torch.testing.assert_close(ours["scores"], real["scores"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)", "torchvision.nms"),
        ("io.decode_png(torch.ones(1, dtype=torch.uint8))", "decode_png"),
    ],
)
def test_what_needs_the_extension_refuses_by_name(call, name, site, tmp_path):
    done = run(f"import torch, torchvision; torchvision.{call}", folder=tmp_path, site=site)
    last = done.stderr.splitlines()[-1]
    assert last.startswith("NotImplementedError") and name in last
