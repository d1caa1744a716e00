"""Installed outside the checkout, with no compiler on PATH, torchferry does its main job."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, needs
from torchferry import targets

pytestmark = pytest.mark.slow

FACTORY = """
import torch

def make():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.ReLU())
    model[0].weight.data = torch.tensor([[1.0, 2.0], [-3.0, 1.0]])
    return model, (torch.randn(4, 2),)
"""
USE_THE_WHEEL = """
import importlib.util, net
assert not any(map(importlib.util.find_spec, ["torch", "numpy", "torchferry"]))
print(net.load()([[1, 1], [0, 2], [3, 0], [-1, 0]]).tolist())
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_in_new_environment(folder, requirement):
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    return python


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a commit of the working tree would hold, so that an ignored file is missed."""
    needs.tool("git")
    needs.package_index("hatchling")
    copy = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    shutil.copytree(ROOT / "src", copy / "src")
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "Copy"), ("clean", "-xdf")):
        run("git", *command, cwd=copy, env=env)
    return copy


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A home folder with no cache in it at first."""
    return tmp_path_factory.mktemp("home")


def built_wheel(repository, folder):
    # With no option, this builds the source archive, and the wheel from that.
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("origin", [built_wheel, git_url])
def test_an_installed_copy_builds_a_wheel_that_runs(origin, repository, home, tmp_path):
    python = install_in_new_environment(tmp_path / "tool", origin(repository, tmp_path / "built"))
    # Borrow torch and the rest. A folder added like this has its own .pth files ignored, the one
    # that points at the checkout among them.
    (site,) = (tmp_path / "tool").glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    (tmp_path / "net.py").write_text(FACTORY)
    alone = {"cwd": tmp_path, "env": {"PATH": str(python.parent), "HOME": str(home)}}
    where = "import sys, torchferry; print(*torchferry.__path__, *sys.path, sep='\\n')"
    package, *search_path = map(Path, run(python, "-c", where, **alone).splitlines())
    assert package == site / "torchferry"
    assert ROOT / "src" not in search_path

    options = ("--target", "ios-arm64", "--target", "host")
    table = run("torchferry", "build", "net.py:make", *options, **alone)
    assert "matches PyTorch natively" in table
    assert (tmp_path / "dist" / "net-1.0-py3-none-ios_13_0_arm64_iphoneos.whl").is_file()

    wheel = tmp_path / "dist" / f"net-1.0-py3-none-{targets.host().wheel_tag}.whl"
    app = install_in_new_environment(tmp_path / "app", wheel)
    answer = json.loads(run(app, "-I", "-c", USE_THE_WHEEL))
    assert answer == [[3, 0], [4, 2], [3, 0], [0, 3]]
