"""The R package's files: its tarball, its Makevars, and the names and versions that R takes."""

import os
import tarfile

import pytest
import torch

import torchferry
from tests.support import needs
from tests.support.wheels import perceptron, run
from torchferry.errors import UsageError
from torchferry.packages import check_request


@pytest.fixture(scope="module")
def library():
    return torchferry.compile(perceptron(), (torch.randn(2, 4),), name="plain", weights="file")


def test_the_tarball_is_the_folder_and_is_reproducible(library, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000000000")
    folder, tarball = library.package("r", out=tmp_path / "a")
    again = library.package("r", targets=["windows", "macos"], out=tmp_path / "b")[1]
    assert (tarball.name, tarball.read_bytes()) == ("plain_1.0.tar.gz", again.read_bytes())
    with tarfile.open(tarball) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    assert b"Packaged: 2001-09-09;" in members["plain/DESCRIPTION"]
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    assert members == {it.relative_to(folder.parent).as_posix(): it.read_bytes() for it in files}


@pytest.mark.parametrize("makevars", ["Makevars", "Makevars.win"])
def test_an_update_that_changes_only_headers_keeps_no_object(library, tmp_path, makevars):
    """As when git brings a new build into a folder that R has installed from."""
    needs.tool("make")
    sources = library.package("r", out=tmp_path)[0] / "src"
    objects = [path.with_suffix(".o").name for path in sources.glob("*.c")]
    for name in objects:
        (sources / name).touch()
    for path in sources.iterdir():
        os.utime(path, (2, 2) if path.suffix == ".o" else (1, 1))

    def compiled():
        settings = f"OBJECTS={' '.join(objects)}", f"SHLIB={' '.join(objects)}"
        commands = run("make", "-n", "-f", makevars, *settings, cwd=sources)
        return set(commands.split()) & set(objects)

    assert not compiled()
    (sources / "r_package.h").touch()
    assert compiled() == set(objects)


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_on_windows_only_gcc_has_its_vector_moves_mended(library, tmp_path, compiler):
    needs.tool("make"), needs.tool(compiler)
    folder, _ = library.package("r", out=tmp_path)
    settings = f"CC={compiler}", "ALL_CFLAGS=-O2", "SHLIB=model_avx2.o"
    flags = run("make", "-n", "-f", "Makevars.win", *settings, cwd=folder / "src").split()
    assert flags.index("-O2") < flags.index("-O3")
    assert ("-Wa,-muse-unaligned-vector-move" in flags) == (compiler == "gcc")


@pytest.mark.parametrize("name", ["m", "net_", "1st", "é", "stats", "MASS", "function", "con_v"])
def test_names_that_r_cannot_take_are_refused(name):
    with pytest.raises(UsageError, match="an R package cannot be named"):
        check_request("r", name, "1.0")


@pytest.mark.parametrize("version", ["1", "1.0rc1", "1..0", "1.0\n", "1.99999999999", 1.0])
def test_versions_that_r_cannot_take_are_refused(version):
    with pytest.raises(UsageError, match="not a valid version for R"):
        check_request("r", "resnet_50", version)
