"""The models that the wheel tests compile, and ways to install and run their wheels."""

import json
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tests.support import needs
from torchferry.targets import TARGETS

AWKWARD_TEXT = 'a "b" \'c\' """ \\n ``` {{ x }} é 猫\nRequires-Dist: evil\n\n# title\r\0 \ud800\\'
LABELS = ("plain", 'quote " and ```', "two\nlines", "猫 é 🐈", "back\\slash")


class Toolbox(torch.nn.Module):
    """One method for each kind of signature."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(4, 3)
        self.table = torch.nn.Embedding(10, 4)
        self.register_buffer("total", torch.ones(3))

    def forward(self, x, offset):
        scores = self.linear(x) - offset
        # `index` is also a method of tuple.
        return {"scores": scores, "index": scores.argmax(1)}

    def twice(self, image):
        return image * 2

    def lookup(self, ids):
        return self.table(ids)

    def accumulate(self, step):
        self.total.add_(step)
        return self.total * 1

    def every_type(self, f32, f64, i8, i16, i32, i64, u8, flag):
        return f32 + 1, f64 + 1, i8 + 1, i16 + 1, i32 + 1, i64 + 1, u8 + 1, ~flag

    def extremes(self, scalar, empty):
        return scalar * 3, empty + scalar


def perceptron(width: int = 64, classes: int = 5) -> torch.nn.Module:
    torch.manual_seed(1)
    layers = torch.nn.Linear(4, width), torch.nn.ReLU(), torch.nn.Linear(width, classes)
    return torch.nn.Sequential(*layers).eval()


def assert_matches(found: Any, eager: torch.Tensor) -> None:
    actual, expected = np.asarray(found), eager.detach().numpy()
    assert actual.shape == expected.shape
    tolerance = 1e-4 * np.abs(expected).max() if eager.is_floating_point() else 0
    assert np.abs(actual - expected).max() <= tolerance


def unpack(wheel: Path, folder: Path) -> Path:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def interpreter(version: str) -> Path:
    return needs.fetched(f"python{version}/bin/python")


def emulated_python(tool: str, android: str, folder: Path) -> Path:
    """Debian's, beside the stand-ins for the C library of that Android target."""
    target, root = TARGETS[android], needs.fetched(f"{tool}/usr/bin/python").parents[2]
    runner = needs.runner_or_skip(target, target.qemu_cpu)
    runner.build_driver(folder)
    qemu = runner.launcher[0], "-L", root, "-E", f"LD_LIBRARY_PATH={folder}"
    command = shlex.join(map(str, (*qemu, "-cpu", target.qemu_cpu, root / "usr/bin/python")))
    (folder / "python").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "python").chmod(0o755)
    return folder / "python"


def run(*command: object, timeout: float = 120, **options: Any) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip_install(python: Path | str, *arguments: object) -> None:
    run(python, "-m", "pip", "--isolated", "install", "--no-index", "--no-compile", *arguments)


def run_script(
    script: str, request: object, python: Path | str = sys.executable, **options: Any
) -> Any:
    """Run a file of scripts/ with nothing but the standard library, with JSON in and out."""
    path = Path(__file__).parent / "scripts" / script
    flags = "-I", "-S", "-B", "-W", "error", "-X", "dev"
    return json.loads(run(python, *flags, path, input=json.dumps(request), **options))
