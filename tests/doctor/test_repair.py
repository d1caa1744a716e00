"""--fix, and the gate before torchferry's own packages."""

import hashlib
import json
import os
import shutil
import struct
import zipfile

import lief
import pytest

from tests.support.binaries import (
    HOMEBREW_OPENMP,
    findings,
    folder_of,
    framework,
    ipa_of,
    library,
    record_row,
    universal,
    verdicts,
    wheel_of,
)
from torchferry.cli.app import run_command
from torchferry.doctor import Options, repair
from torchferry.errors import BuildError, UsageError
from torchferry.packages.folder import write_folder


def torch_and_openmp(target="macos-arm64", flags=""):
    openmp = library(target, HOMEBREW_OPENMP, "omp_get_max_threads")
    name = "@rpath/libtorch_cpu.dylib"
    return library(target, name, "add", "omp_get_max_threads", (openmp,), flags), openmp


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_sound(image, needs, is_signed=True):
    """By lief's reading, and by hashes that are computed here."""
    slices = lief.MachO.parse(image)
    binary = slices.at(0)
    assert lief.MachO.check_layout(binary) == (True, "")
    assert [each.name for each in binary.libraries] == ["@rpath/libtorch_cpu.dylib", needs]
    assert binary.has_code_signature == is_signed
    if is_signed:
        end = binary.code_signature.data_offset
        pages = [image[at : min(at + 4096, end)] for at in range(0, end, 4096)]
        assert image.endswith(b"".join(hashlib.sha256(page).digest() for page in pages))


@pytest.mark.parametrize("flags", ["", "-fixup_chains"])
def test_a_reference_is_repointed_and_the_original_kept(flags, tmp_path, capsys):
    torch, openmp = torch_and_openmp(flags=flags)
    folder_of(tmp_path, {"libtorch_cpu.dylib": torch, "libomp.dylib": openmp})
    (tmp_path / "libtorch_cpu.dylib").chmod(0o751)
    (tmp_path / "libtorch_cpu.dylib.orig").write_bytes(b"the user's")
    command = ["doctor", str(tmp_path), "--target", "macos-arm64", "--json", "--fix"]
    assert run_command(command) == 0
    assert [each["rule"] for each in json.loads(capsys.readouterr().out)["findings"]] == ["fixed"]
    after = contents(tmp_path)
    assert_sound(after["libtorch_cpu.dylib"], "@loader_path/libomp.dylib")
    assert (tmp_path / "libtorch_cpu.dylib").stat().st_mode & 0o777 == 0o751
    assert after["libtorch_cpu.dylib.1.orig"] == torch
    assert after["libtorch_cpu.dylib.orig"] == b"the user's"
    assert len(after) == 4
    assert run_command(command) == 0
    assert contents(tmp_path) == after


def test_a_universal_wheel_gets_a_new_record(tmp_path):
    torch, openmp = map(universal, torch_and_openmp(), torch_and_openmp("macos-x86_64"))
    name = "pkg/é b/libtorch_cpu.dylib"
    wheel = wheel_of(
        tmp_path, "macosx_11_0_universal2", {name: torch, "pkg/.libs/libomp.dylib": openmp}
    )
    before = wheel.read_bytes()
    assert verdicts(wheel) == ["error absolute-dependency"]
    repair([wheel], Options())
    assert not findings(wheel)
    assert contents(tmp_path).keys() == {wheel.name, f"{wheel.name}.orig"}
    assert contents(tmp_path)[f"{wheel.name}.orig"] == before
    with zipfile.ZipFile(wheel) as archive:
        *files, (record_name, record) = ((n, archive.read(n)) for n in archive.namelist())
    assert record.decode() == "".join(record_row(*file) for file in files) + f"{record_name},,\n"
    fat = dict(files)[name]
    for cpu, _, start, size, _ in struct.iter_unpack(">5I", fat[8:48]):
        is_arm = cpu == 0x100000C
        assert_sound(fat[start : start + size], "@loader_path/../.libs/libomp.dylib", is_arm)


def test_what_cannot_be_mended_is_left_alone(tmp_path):
    torch, openmp = torch_and_openmp(flags="-headerpad 0")
    far = folder_of(
        tmp_path / "far", {"libtorch_cpu.dylib": torch, f"{'x' * 200}/libomp.dylib": openmp}
    )
    empty = library("macos-arm64", "libomp.dylib")
    other = folder_of(tmp_path / "other", {"libtorch_cpu.dylib": torch, "libomp.dylib": empty})
    before = contents(tmp_path)
    (note,) = repair([far], Options()).findings
    assert (note.rule, note.message) == ("not-fixed", "Its header has no room for the longer name.")
    assert not repair([other], Options()).findings
    assert contents(tmp_path) == before
    with pytest.raises(UsageError, match="unpack"):
        repair([ipa_of(tmp_path, {})], Options())


def test_a_library_that_the_change_would_damage_is_left_alone(tmp_path):
    torch, openmp = torch_and_openmp()
    image, binary = bytearray(torch), lief.parse(torch)
    start, size = binary.dyld_info.export_info
    moved = len(image)  # to behind the signature, which is cut off
    image += torch[start : start + size]
    struct.pack_into("<I", image, binary.dyld_info.command_offset + 40, moved)
    before = contents(folder_of(tmp_path, {"a.dylib": bytes(image), "libomp.dylib": openmp}))
    assert [note.rule for note in repair([tmp_path], Options()).findings] == ["not-fixed"]
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("module", "step"), [(shutil, "copymode"), (shutil, "copy2"), (os, "replace")]
)
def test_an_interrupted_repair_changes_nothing(module, step, tmp_path, monkeypatch):
    torch, openmp = torch_and_openmp()
    folder_of(tmp_path, {"a.dylib": torch, "b.dylib": torch, "libomp.dylib": openmp})
    before = contents(tmp_path)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(module, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        repair([tmp_path], Options())
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("files", "rule"),
    [
        (lambda sample: {"native/ios-arm64/liba.dylib": sample}, "wrong-platform"),
        (lambda sample: framework("kit", sample, CFBundleExecutable="other"), "bundle-layout"),
    ],
)
def test_a_folder_that_breaks_a_rule_is_not_written(files, rule, tmp_path):
    with pytest.raises(BuildError, match=rule):
        write_folder(tmp_path / "out", files(library("macos-arm64", "sample")))
    assert not list(tmp_path.iterdir())


def test_the_wheels_in_a_folder_are_repaired_and_keep_every_entry(tmp_path):
    torch, openmp = torch_and_openmp()
    files = {"pkg/empty/": b"", "pkg/libtorch_cpu.dylib": torch, "pkg/libomp.dylib": openmp}
    wheel = wheel_of(tmp_path, "macosx_11_0_arm64", files)
    with zipfile.ZipFile(wheel, "a") as archive:
        names, archive.comment = archive.namelist(), b"nightly"
    assert run_command(["doctor", str(tmp_path), "--fix"]) == 0
    with zipfile.ZipFile(wheel) as archive:
        assert (archive.namelist(), archive.comment, archive.testzip()) == (names, b"nightly", None)


def test_nothing_is_repaired_if_one_path_is_refused(tmp_path):
    torch, openmp = torch_and_openmp()
    folder = folder_of(tmp_path / "lib", {"a.dylib": torch, "libomp.dylib": openmp})
    app = ipa_of(tmp_path, {})
    before = contents(tmp_path)
    assert run_command(["doctor", str(folder), str(app), "--fix"]) == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("folder", "original"),
    [
        ("Kit.framework/Versions/A", "Kit.framework.Kit.orig"),
        ("A.app/Contents/Frameworks/Kit.framework", "A.app.Kit.orig"),
        ("Payload/A.app", "Payload.Kit.orig"),
        ("R.framework/Resources/library/a/lib", "R.framework/Resources/library/a/lib/Kit.orig"),
    ],
)
def test_no_original_is_left_in_a_bundle(folder, original, tmp_path):
    torch, openmp = torch_and_openmp()
    before = contents(
        folder_of(tmp_path, {f"{folder}/Kit": torch, f"{folder}/libomp.dylib": openmp})
    )
    repair([tmp_path / folder / "Kit"], Options())
    after = contents(tmp_path)
    assert (after.keys() - before.keys(), after[original]) == ({original}, torch)


def test_an_app_is_never_pointed_at_a_copy_outside_it(tmp_path):
    torch, openmp = torch_and_openmp()
    before = contents(folder_of(tmp_path, {"A.app/a.dylib": torch, "deps/libomp.dylib": openmp}))
    assert run_command(["doctor", str(tmp_path), "--fix"]) == 1
    assert contents(tmp_path) == before
