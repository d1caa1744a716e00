"""The runtime, the kernels and generated code, built by gcc under each sanitizer."""

import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support import needs
from tests.support.oracle import assert_matches

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
FLAGS = "-std=gnu11 -O1 -g -Wall -Wextra -Werror -fno-sanitize-recover=all -fwrapv -pthread"


class Exercised(nn.Module):
    """Every kind of kernel, at sizes that leave partial tiles."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 41, 3, padding=1)
        self.depthwise = nn.Conv2d(41, 41, 3, padding=1, groups=41)
        self.mix = nn.Conv2d(41, 41, 3, padding=1)
        self.chained = nn.Sequential(
            nn.Conv2d(41, 19, 1),
            nn.SiLU(),
            nn.Conv2d(19, 19, 5, padding=2, groups=19),
            nn.Conv2d(19, 48, 1),
            nn.Conv2d(48, 48, 3, padding=1),
            nn.Conv2d(48, 48, 3, padding=2, dilation=2, groups=48),
            nn.Conv2d(48, 41, 1),
        )
        self.table = nn.Embedding(30, 41)
        self.wide = nn.Linear(41, 401)
        self.narrow = nn.Linear(401, 40)
        self.register_buffer("total", torch.ones(40))

    def forward(self, image, ids):
        x = self.chained(self.stem(image).relu())
        x = F.max_pool2d(F.silu(self.mix(self.depthwise(x)) + x), 3, 2, 1)
        tokens = F.layer_norm(self.table(ids), (41,))
        context = torch.cat([x.flatten(2).transpose(1, 2), tokens], 1)
        tokens = F.scaled_dot_product_attention(tokens, context, context, is_causal=True)
        out = self.narrow(F.gelu(self.wide(tokens))).softmax(-1).cumsum(1)
        self.total += out.mean((0, 1))
        return out * self.total


def compiled(quantize):
    model = Exercised()
    example = torch.randn(1, 3, 21, 21), torch.randint(0, 30, (1, 9))
    dims = None, {1: torch.export.Dim("n", min=1, max=70)}
    lib = torchferry.compile(model, example, None, "exercised", dims, quantize, weights="file")
    image = (torch.arange(3 * 21 * 21) % 17 / 8 - 1).view(1, 3, 21, 21)
    reference = lib.session() if quantize else model
    with torch.no_grad():
        return lib, reference(image, (torch.arange(70) * 7 % 30).flip(0)[None])


@pytest.mark.parametrize(
    ("sanitizers", "quantize"),
    [("address,undefined", None), ("thread", None), ("address,undefined", "int8")],
)
def test_under_sanitizers(sanitizers, quantize, tmp_path):
    launcher = needs.sanitized(sanitizers)
    lib, expected = compiled(quantize)
    for kernel in ["int8_matmul"] if quantize else ["winograd", "chain"]:
        assert f"tf_run_{kernel}(" in lib.sources["model_kernels.h"]
    for name, text in lib.sources.items():
        (tmp_path / name).write_text(text)
    units = [*tmp_path.glob("*.c"), HERE / "exercise.c", HERE / "exact_memory.c"]
    wraps = "-Wl,--wrap=tf_os_allocate,--wrap=tf_os_release"
    command = ["gcc", *FLAGS.split(), f"-fsanitize={sanitizers}", "-I.", *units, wraps, "-lm"]
    subprocess.run([*command, "-o", "exercise"], cwd=tmp_path, check=True)
    command = [*launcher, tmp_path / "exercise", lib.weights_file]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    got = torch.tensor([float(line) for line in result.stdout.split()])
    assert_matches(got.view(expected.shape), expected)
