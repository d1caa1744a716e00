"""`torchferry eager`, and the wheels that it writes."""

import email
import os
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.specifiers import SpecifierSet

from torchferry import eager
from torchferry.cli.app import run_command
from torchferry.eager import upstream
from torchferry.errors import UsageError


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    assert run_command(["eager", "--out", str(out)]) == 0
    (path,) = out.iterdir()
    return path


def member(wheel, ending):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(ending))
        return archive.read(name)


@pytest.mark.newest_torch
def test_the_metadata_says_whose_build_it_is(wheel):
    fields = email.message_from_bytes(member(wheel, "/METADATA"))
    assert fields["Name"] == "torch" and fields["Version"] in SpecifierSet(">=2.0")
    assert fields["Version"].endswith(f"+torchferry.{metadata.version('torchferry')}")
    assert fields.get_all("Requires-Dist") == ["numpy>=2", "typing-extensions>=4.10"]
    assert fields["Requires-Python"] == metadata.metadata("torch")["Requires-Python"]
    assert "This is not PyTorch" in fields.get_payload()
    assert b"Facebook" in member(wheel, "licenses/LICENSE")


def test_upstreams_files_are_unchanged(wheel):
    copied = upstream.find("torch").files(upstream.COPIED_FROM_TORCH)
    assert copied["nn/modules/module.py"] == Path(torch.nn.modules.module.__file__)
    with zipfile.ZipFile(wheel) as archive:
        assert not [
            n for n, path in copied.items() if archive.read(f"torch/{n}") != path.read_bytes()
        ]


def test_a_wheel_is_reproducible_and_an_edited_one_is_kept(wheel, tmp_path):
    (again,) = eager.write_wheels("host", tmp_path)
    assert again.read_bytes() == wheel.read_bytes()
    with zipfile.ZipFile(again) as archive:
        assert again.stat().st_size < sum(each.file_size for each in archive.infolist()) / 2
    eager.write_wheels("host", tmp_path)
    with zipfile.ZipFile(again, "a") as archive:
        archive.writestr("torch/mine.py", "")
    with pytest.raises(UsageError, match="would lose"):
        eager.write_wheels("host", tmp_path)


def test_bad_requests_write_nothing(tmp_path, capsys):
    for arguments in ["--target", "amiga"], ["--with", "transformers"]:
        assert run_command(["eager", *arguments, "--out", str(tmp_path / "dist")]) == 2
        assert arguments[1] in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_pip_installs_it_for_a_package_that_requires_torch(wheel, tmp_path):
    for name, requirement in (
        ("needs_torch", "torch>=2.0"),
        ("numpy", ""),
        ("typing_extensions", ""),
    ):
        with zipfile.ZipFile(tmp_path / f"{name}-99-py3-none-any.whl", "w") as archive:
            requires = f"Requires-Dist: {requirement}\n" * bool(requirement)
            files = {
                "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 99\n{requires}",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "RECORD": "",
            }
            for file, text in files.items():
                archive.writestr(f"{name}-99.dist-info/{file}", text)
    sources = "--no-index", "--find-links", wheel.parent, "--find-links", tmp_path
    install = "install", "--no-compile", "--target", tmp_path / "site", *sources, "needs_torch"
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    code = "import torch; print(torch.__version__, (torch.ones(40, 40) @ torch.ones(40, 40)).sum())"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert "+torchferry." in printed and printed.endswith(" tensor(64000.)\n")


@pytest.mark.slow
def test_the_ios_wheel_is_under_five_megabytes(tmp_path):
    (path,) = eager.write_wheels("ios-arm64", tmp_path)
    assert path.stat().st_size < 5_000_000
