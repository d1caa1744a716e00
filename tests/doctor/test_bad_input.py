"""Damaged, foreign and oversized files."""

import io
import os
import random
import struct
import tempfile
from contextlib import nullcontext

import pytest

from tests.support.binaries import (
    HOMEBREW_OPENMP,
    IMPORTS,
    SAMPLES,
    compiled_manifest,
    findings,
    folder_of,
    framework,
    library,
    linked,
    only,
    universal,
    verdicts,
    wheel_of,
    zip_of,
)
from torchferry.doctor import Options, audit, binaries, loading, package, repair
from torchferry.doctor.audit import audit_package
from torchferry.doctor.package import Member, Package
from torchferry.errors import UsageError
from torchferry.formats import archives
from torchferry.formats.read import read_binaries

ROUNDS = int(os.environ.get("TORCHFERRY_FUZZ_ROUNDS", "300"))


def mutations(content):
    """Of the bytes that are not padding, and with values that break a careless reader."""
    draw = random.Random(0)
    places = [at for at in range(len(content)) if any(content[max(at - 3, 0) : at + 1])]
    for _ in range(ROUNDS):
        changed = bytearray(content)
        for at in draw.choices(places, k=draw.choice((1, 1, 2, 8))):
            value = draw.choice(
                (b"\0", b"\xff", b"\0" * 4, b"\xff" * 4, b"\x80", draw.randbytes(1))
            )
            changed[at : at + len(value)] = value
        yield bytes(changed[: draw.choice(places)] if draw.random() < 0.1 else changed)


def rules_broken(kind, files):
    members = {path: Member.of(path, content) for path, content in files.items()}
    report = audit_package(nullcontext(Package("a", kind, members)), Options(minimum_os=(24,)))
    return {finding.rule for finding in report.findings}


@pytest.mark.parametrize("sample", [*SAMPLES, "fat"])
def test_a_library_that_is_cut_short_or_fuzzed_is_a_finding(sample):
    if sample == "fat":
        image = universal(library("macos-arm64", "sample"), library("macos-x86_64", "sample"))
    else:
        image = linked(*SAMPLES[sample])
    for size in (*range(70), *range(70, len(image), len(image) // 30), len(image) - 1):
        assert "damaged-file" in rules_broken("folder", {"a.so": image[:size]}), size
    outcomes = {"damaged-file" in rules_broken("folder", {"a.so": m}) for m in mutations(image)}
    assert outcomes == {False, True}


@pytest.mark.parametrize("sample", ["manifest", "plist", "assets"])
def test_a_fuzzed_description_is_a_finding(sample):
    assets = b'{"native-assets": {"ios_arm64": {"a": ["absolute", "kit.framework/kit"]}}}'
    path, content = {
        "manifest": ("AndroidManifest.xml", compiled_manifest()),
        "plist": list(framework("kit", b"", MinimumOSVersion="12.0").items())[1],
        "assets": ("flutter_assets/NativeAssetsManifest.json", assets),
    }[sample]
    files = framework("kit", library("ios-arm64", "sample"))
    files["lib/arm64-v8a/liba.so"] = library("android-arm64", "sample")
    kind = "apk" if sample == "manifest" else "folder"
    found = (rules_broken(kind, {**files, path: each}) for each in mutations(content))
    assert {"damaged-file" in rules for rules in found} == {False, True}


def test_a_fuzzed_wheel_is_a_finding(tmp_path):
    wheel = wheel_of(
        tmp_path, "manylinux2014_x86_64", {"pkg/a.so": library("linux-x86_64", "sample")}
    )
    outcomes = set()
    for content in mutations(wheel.read_bytes()):
        wheel.write_bytes(content)
        outcomes.update(verdicts(wheel) or ["clean"])
    assert {"clean", "error damaged-file", "error over-limit"} <= outcomes


def test_a_fuzzed_library_is_repaired_soundly_or_not_at_all(tmp_path):
    copy, path = library("macos-arm64", HOMEBREW_OPENMP, IMPORTS), tmp_path / "a.dylib"
    outcomes = set()
    for content in mutations(linked(*SAMPLES["opcodes"])):
        folder_of(tmp_path, {"libomp.dylib": copy, path.name: content})
        rules = {finding.rule for finding in repair([path], Options()).findings}
        if "fixed" in rules:
            assert HOMEBREW_OPENMP not in read_binaries(path.read_bytes())[0].dependencies
            (tmp_path / "a.dylib.orig").unlink()
        else:
            assert path.read_bytes() == content
        outcomes.add("fixed" in rules)
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html>", "an HTML or XML page"),
    ],
)
def test_what_a_failed_download_leaves_is_named(content, words, tmp_path):
    for name in ("liba.so.1", "model.ptl"):
        assert words in only(folder_of(tmp_path, {name: content}) / name)
    assert "error damaged-file a.whl" in only(folder_of(tmp_path, {"a.whl": content}) / "a.whl")


def test_ordinary_files_that_look_like_libraries_raise_no_alarm(tmp_path):
    gpu = bytearray(library("linux-x86_64", "sample"))
    struct.pack_into("<H", gpu, 18, 190)
    files = {
        "liba.so": library("linux-x86_64", "sample"),
        "__MACOSX/._liba.so": b"\0\5\x16\7",
        "libscript.so": b"/* GNU ld script */ GROUP ( liba.so )",
        "libassets.so": b"PK\3\4",
        "kernels.so": bytes(gpu),
        "Main.class": b"\xca\xfe\xba\xbe\0\0\0\x34",
        "countries.txt": b"MZ Mozambique",
    }
    assert not findings(folder_of(tmp_path, files), "linux-x86_64")


def test_what_is_of_another_kind_is_wrong_usage(tmp_path):
    (tmp_path / "notes.txt").write_text("some words")
    with pytest.raises(UsageError, match="The doctor reads wheels"):
        audit([tmp_path / "notes.txt"], Options())
    os.mkfifo(tmp_path / "liba.so")  # which would block whoever opened it
    with pytest.raises(UsageError, match="neither a file nor a folder"):
        audit([tmp_path / "liba.so"], Options())
    assert not findings(tmp_path)


def test_nothing_is_written_outside_the_scratch_folder(tmp_path, monkeypatch):
    scratch = tmp_path / "deep/scratch"
    scratch.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(package, "_IN_MEMORY_BYTES", 0)
    names = ("../../a.so", f"{tmp_path}/b.so", "..\\..\\c.so")
    archive = zip_of(tmp_path / "a.zip", dict.fromkeys(names, library("linux-x86_64", "sample")))
    assert [finding.rule for finding in findings(archive)] == ["unsafe-path"] * 3
    assert len(audit([archive], Options()).lines) == 4  # all were read
    assert set(tmp_path.rglob("*")) == {archive, scratch, scratch.parent}


@pytest.mark.parametrize(("actual", "declared"), [(2**26, 2**21), (2**21, 2**22)])
def test_an_entry_of_another_size_than_it_says_is_not_unpacked(tmp_path, actual, declared):
    path = zip_of(tmp_path / "a.zip", {"a.so": bytes(actual)})
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, declared)
    path.write_bytes(content)
    size = 0
    with package.open_package(path) as opened, pytest.raises(package.Unreadable):
        for block in opened.blocks(opened.members["a.so"]):
            size += len(block)
    assert size <= min(actual, declared)


def nested(content, name, depth):
    for _ in range(depth):
        content, name = zip_of(io.BytesIO(), {name: content}).getvalue(), "inner.zip"
    return content


def test_archives_nest_to_a_limit_and_share_one_allowance(tmp_path, monkeypatch):
    path = tmp_path / "a.zip"
    path.write_bytes(nested(b"", "liba.so", package.MOST_NESTING))
    assert "damaged-file inner.zip!/inner.zip!/liba.so" in only(path)
    path.write_bytes(nested(b"", "liba.so", package.MOST_NESTING + 1))
    assert "nested past the limit of 3" in only(path)
    monkeypatch.setattr(archives, "FREE_EXPANSION_BYTES", 1_500_000)
    zip_of(path, dict.fromkeys(["a.zip", "b.zip"], nested(bytes(10**6), "zeros", 1)))
    assert "error over-limit b.zip" in only(path)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (archives, "MOST_ENTRIES"),
        (archives, "MOST_BYTES"),
        (package, "MOST_TEXT_BYTES"),
        (package, "MOST_PATH_LENGTH"),
        (binaries, "MOST_BINARIES"),
        (loading, "MOST_STEPS"),
    ],
)
def test_each_limit_holds(module, limit, tmp_path, monkeypatch):
    files = {
        "a.so": linked(*SAMPLES["elf64"]),
        "libb.so": library("linux-x86_64", "libb.so", IMPORTS),
    }
    wheel = wheel_of(tmp_path, "linux_x86_64", files)
    assert not findings(wheel)
    monkeypatch.setattr(module, limit, 1)
    assert "error over-limit" in only(wheel)
