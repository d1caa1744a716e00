"""The wheel files: tags, metadata, stubs, and how they are written."""

import base64
import csv
import dataclasses
import hashlib
import os
import runpy
import shutil
import sys
import zipfile
from importlib.metadata import distributions

import pytest
from markdown_it import MarkdownIt
from packaging.metadata import Metadata
from packaging.utils import parse_wheel_filename

from tests.support import ROOT, binaries
from tests.support.wheels import interpreter, pip_install, run, unpack
from torchferry import targets
from torchferry.errors import BuildError, UsageError
from torchferry.formats import read_library
from torchferry.packages import Bundle, check_request, write_package

PHONES = targets.resolve(["ios", "android"])


@pytest.fixture(scope="module")
def phone_wheels(filed_library, tmp_path_factory):
    paths = filed_library.package("wheel", ["ios", "android"], tmp_path_factory.mktemp("dist"))
    return dict(zip(PHONES, paths, strict=True))


@pytest.fixture
def bundle(filed_library):
    return Bundle(
        "filed",
        filed_library.signature,
        filed_library.weights_file,
        lambda target: filed_library.build(target.name),
    )


def write(bundle, out, version="1.0"):
    return write_package("wheel", bundle, [targets.host()], out, version)[0]


def members(wheel) -> dict[str, bytes]:
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_record_is_right(wheel):
    files = members(wheel)
    (record,) = (name for name in files if name.endswith(".dist-info/RECORD"))
    expected = [[record, "", ""]]
    for name in files.keys() - {record}:
        digest = base64.urlsafe_b64encode(hashlib.sha256(files[name]).digest()).decode()
        expected.append([name, f"sha256={digest.rstrip('=')}", str(len(files[name]))])
    assert sorted(csv.reader(files[record].decode().splitlines())) == sorted(expected)


@pytest.mark.parametrize(
    ("platform", "target"),
    [
        ("ios_13_0_arm64_iphoneos", "ios-arm64"),
        ("ios_13_0_arm64_iphonesimulator", "ios-sim-arm64"),
        ("ios_17_0_x86_64_iphonesimulator", "ios-sim-x86_64"),
        ("android_24_arm64_v8a", "android-arm64"),
        ("android_33_x86_64", "android-x86_64"),
    ],
)
def test_pip_picks_each_phones_wheel(phone_wheels, filed_library, tmp_path, platform, target):
    folder = phone_wheels[PHONES[0]].parent
    options = "--platform", platform, "--only-binary=:all:", "--find-links", folder
    pip_install(interpreter("3.14"), *options, "--target", tmp_path, "filed")
    # Packagers for iOS pass over a library that does not end in ".so".
    (library,) = tmp_path.glob("filed/lib*.so")
    assert library.read_bytes() == filed_library.build(target).read_bytes()


def test_only_the_library_differs_between_phones(phone_wheels):
    first, *others = map(members, phone_wheels.values())
    assert "filed/weights.bin" in first
    for other in others:
        assert other.keys() == first.keys()
        differing = {name.rpartition("/")[2] for name in first if first[name] != other[name]}
        assert differing == {"libfiled_torchferry.so", "WHEEL", "RECORD"}


@pytest.mark.parametrize("target", targets.TARGETS.values(), ids=targets.TARGETS)
def test_the_tag_and_the_library_fit_the_target(bundle, tmp_path, target):
    sample = tmp_path / "sample"
    sample.write_bytes(binaries.library(target.name, "sample"))
    relabelled = dataclasses.replace(bundle, library=lambda _: sample)
    (wheel,) = write_package("wheel", relabelled, [target], tmp_path, "1.0")
    files, tag = members(wheel), f"py3-none-{target.wheel_tag}"
    assert wheel.name == f"filed-1.0-{tag}.whl"
    assert f"Tag: {tag}\n" in files["filed-1.0.dist-info/WHEEL"].decode()
    (library,) = (name for name in files if files[name] == sample.read_bytes())
    assert library.endswith(".dll" if target.os == "windows" else ".so")
    assert f'"{library.removeprefix("filed/")}"' in files["filed/__init__.py"].decode()


def test_a_wheel_that_breaks_a_rule_of_the_doctors_is_not_written(bundle, tmp_path):
    sample = tmp_path / "sample"
    sample.write_bytes(binaries.library("android-arm64", "liba.so", flags="-z max-page-size=4096"))
    broken = dataclasses.replace(bundle, library=lambda _: sample)
    with pytest.raises(BuildError, match="page-alignment"):
        write_package("wheel", broken, targets.resolve("android-arm64"), tmp_path / "out", "1.0")
    assert not list((tmp_path / "out").iterdir())


def test_the_library_calls_itself_by_the_name_of_its_file(filed_wheel, tmp_path):
    (library,) = unpack(filed_wheel, tmp_path).glob("filed/*.so")
    assert read_library(library).own_name == library.name


def test_pyinstallers_hook_lists_what_is_not_imported(filed_wheel, filed, tmp_path):
    (installed,) = distributions(path=[str(unpack(filed_wheel, tmp_path))])
    (entry,) = installed.entry_points.select(group="pyinstaller40", name="hook-dirs")
    (folder,) = entry.load()()
    hook, package = runpy.run_path(f"{folder}/hook-filed.py"), filed.__path__[0]
    assert hook["binaries"] == [(f"{package}/libfiled_torchferry.so", "filed")]
    assert hook["datas"] == [(f"{package}/weights.bin", "filed")]


def test_record_lists_every_file(filed_wheel):
    assert_record_is_right(filed_wheel)


def test_weights_are_stored_unchanged(filed_wheel, filed_library):
    assert filed_library.weights_file.read_bytes() in filed_wheel.read_bytes()


def test_metadata_is_valid_and_the_users_text_stays_text(filed_wheel):
    files = members(filed_wheel)
    metadata = Metadata.from_email(files["filed-1.0.dist-info/METADATA"], validate=True)
    assert (metadata.name, str(metadata.requires_python)) == ("filed", ">=3.9")
    assert not metadata.requires_dist
    assert metadata.description == files["filed/README.md"].decode()
    tokens = MarkdownIt().parse(metadata.description)
    code = "".join(token.content for token in tokens if token.type == "fence")
    prose = "".join(token.content for token in tokens if token.type != "fence")
    for text in ("``` {{ x }} é 猫\nRequires-Dist: evil", "# title", "two\nlines", "猫 é 🐈"):
        assert text in code
        assert text not in prose
    assert "Signature" in prose


def test_the_readme_gives_the_signature(toolbox_wheel):
    readme = members(toolbox_wheel)["toolbox/README.md"].decode()
    assert "forward(x: float32[n, 4], offset: float32[3])\n    -> scores: float32[n, 3]" in readme
    assert "1 <= n <= 100" in readme
    assert "lookup(ids: int64[2, 3])" in readme


def test_mypy_accepts_right_calls_and_finds_wrong_ones(toolbox_wheel, filed_wheel, tmp_path):
    unpack(filed_wheel, unpack(toolbox_wheel, tmp_path))
    assert (tmp_path / "toolbox/py.typed").exists()
    # Under --strict, an ignore comment that silences nothing is an error.
    (tmp_path / "app.py").write_text(
        "import filed, toolbox\n"
        "from typing import assert_type\n"
        "class TorchTensor:\n"
        "    def data_ptr(self) -> int: return 0\n"
        "toolbox.load().twice(TorchTensor()).softmax(-1)\n"
        "with toolbox.load(threads=2) as model:\n"
        "    outputs = model([[1, 2, 3, 4]], offset=toolbox.Tensor(bytes(12), [3], 'float32'))\n"
        "    assert_type(outputs.index, toolbox.Tensor)\n"
        "    assert_type(outputs['scores'].shape, tuple[int, ...])\n"
        "    assert_type(model.lookup(ids=[1]), toolbox.Tensor)\n"
        "    assert_type(filed.load(weights='w').labels, tuple[str, ...])\n"
        "    best = (outputs.scores[0] * 2 > 0.5)[int(outputs.index)]\n"
        "    assert_type([1 - row for row in best if row == 1], list[toolbox.Tensor])\n"
        "    model([1])  # type: ignore[call-overload]\n"
        "    model.decode([1])  # type: ignore[attr-defined]\n"
        "    outputs.logits  # type: ignore[attr-defined]\n"
    )
    run(sys.executable, "-m", "mypy", "--strict", "app.py", "toolbox", "filed", cwd=tmp_path)


def test_the_bytes_depend_on_no_path_date_or_permission(bundle, filed_wheel, tmp_path, monkeypatch):
    library = shutil.copy(bundle.library(targets.host()), tmp_path / "library")
    weights = shutil.copy(bundle.weights_file, tmp_path / "data")
    for path in (library, weights):
        path.chmod(0o600)
        os.utime(path, (1e9, 1e9))
    monkeypatch.setattr("time.time", lambda: 2e9)
    moved = dataclasses.replace(bundle, library=lambda _: library, weights_file=weights)
    assert write(moved, tmp_path / "out").read_bytes() == filed_wheel.read_bytes()


def test_another_process_builds_the_same_bytes_from_the_model(filed_wheel, tmp_path):
    script = (
        "import torch, torchferry\n"
        "from tests.support.wheels import AWKWARD_TEXT, LABELS, perceptron\n"
        "torchferry.compile(perceptron(), (torch.ones(2, 4),), name='filed', weights='file',\n"
        "    labels=LABELS, description=AWKWARD_TEXT).package('wheel')\n"
    )
    settings = {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "1", "TZ": "Asia/Tokyo"}
    run(sys.executable, "-c", script, cwd=tmp_path, env={**os.environ, **settings})
    assert (tmp_path / "dist" / filed_wheel.name).read_bytes() == filed_wheel.read_bytes()


def test_members_past_the_32_bit_limit_get_zip64_headers(bundle, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1000)
        wheel = write(bundle, tmp_path)
    assert b"PK\x06\x06" in wheel.read_bytes()[-200:]
    assert_record_is_right(wheel)


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, BuildError)]
)
def test_an_interrupted_write_leaves_the_folder_as_it_was(
    bundle, tmp_path, monkeypatch, failure, raised
):
    earlier = write(bundle, tmp_path)
    content, open_member = earlier.read_bytes(), zipfile.ZipFile.open

    def fail_at_the_weights(archive, member, *args):
        if member.filename.endswith("weights.bin"):
            raise failure
        return open_member(archive, member, *args)

    monkeypatch.setattr(zipfile.ZipFile, "open", fail_at_the_weights)
    for version in ("1.0", "2.0"):
        with pytest.raises(raised):
            write(bundle, tmp_path, version)
    assert list(tmp_path.iterdir()) == [earlier]
    assert earlier.read_bytes() == content


def test_the_name_and_version_are_normalised(bundle, tmp_path):
    wheel = write(dataclasses.replace(bundle, name="My__Net"), tmp_path, " v1.02-RC-1 ")
    assert wheel.name.startswith("my_net-1.2rc1-py3-none-")
    assert parse_wheel_filename(wheel.name)[0] == "my-net"
    assert {name.partition("/")[0] for name in members(wheel)} == {
        "My__Net",
        "my_net-1.2rc1.dist-info",
    }


@pytest.mark.parametrize(
    "name",
    [
        *("", "my-net", "1net", "_net", "net_", "réseau", "net\n", "../net", "class", "n" * 101),
        *("json", "JSON", "parser", "compression", "torch", "opt", "java", "aux"),
    ],
)
def test_a_name_that_cannot_be_a_package_is_refused(name):
    with pytest.raises(UsageError, match="a wheel cannot be named"):
        check_request("wheel", name, "1.0")


@pytest.mark.parametrize(
    ("kind", "version", "cause"),
    [
        ("egg", "1.0", "unknown package kind 'egg'; choose from wheel"),
        ("wheel", "latest", "'latest' is not a valid version"),
        ("wheel", "1.0\nName: other", "not a valid version"),
        ("wheel", 1.0, "not a valid version"),
    ],
)
def test_a_bad_request_is_refused_before_any_build(bundle, tmp_path, kind, version, cause):
    unbuildable = dataclasses.replace(bundle, library=lambda _: pytest.fail("built a library"))
    with pytest.raises(UsageError, match=cause):
        write_package(kind, unbuildable, PHONES, tmp_path / "out", version)
    assert not any(tmp_path.iterdir())


def test_a_file_is_no_output_folder(bundle, tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(UsageError, match="output folder"):
        write(bundle, tmp_path / "out")
