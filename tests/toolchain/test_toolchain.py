"""Builds: reproducible, sealed from the environment, and safe with any state of the cache."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.platforms import AWKWARD_NAME, ONE_PER_FORMAT, build_probe
from torchferry.doctor import check_library
from torchferry.errors import BuildError
from torchferry.formats import read_library
from torchferry.targets import TARGETS
from torchferry.toolchain import build_library, zig
from torchferry.toolchain import cache as objects

LINUX = TARGETS["linux-x86_64"]
EXPORT = """
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
"""
SOURCES = {
    "main.c": f'#include "outer.h"\n{EXPORT} int tiny_api(void) {{ return VALUE; }}\n',
    "other.c": "int unused(void) { return 0; }\n",
    "outer.h": '  # include "inner.h"\n',
    "inner.h": "#define VALUE 1\n",
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHFERRY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The C files that reach the compiler."""
    units, run = [], zig.run

    def spy(*arguments, folder):
        units.extend(argument for argument in arguments if argument.endswith(".c"))
        run(*arguments, folder=folder)

    monkeypatch.setattr(zig, "run", spy)
    return units


def build(out, sources=SOURCES, target=LINUX, weights=None):
    build_library("tiny", sources, target, out, weights)
    return out.read_bytes()


def entries(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file())


@pytest.mark.parametrize("target", TARGETS)
def test_the_bytes_depend_on_no_folder_cache_or_variable(target, tmp_path, monkeypatch):
    first = build_probe(target, tmp_path / "first").read_bytes()

    elsewhere = tmp_path / AWKWARD_NAME
    elsewhere.mkdir()
    for trap in ("stdint.h", "libc.so", "libm.so"):
        (elsewhere / trap).write_text("#error the environment reached the build\n")
    for variable in ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "SDKROOT", "ZIG_LIB_DIR", "PATH"):
        monkeypatch.setenv(variable, str(elsewhere))
    monkeypatch.setenv("CFLAGS", "-O0")
    monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", "+-O0")
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    monkeypatch.setenv("TORCHFERRY_CACHE", str(elsewhere / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(elsewhere))
    monkeypatch.chdir(elsewhere)
    assert build_probe(target, Path(AWKWARD_NAME)).read_bytes() == first


def test_only_units_that_include_a_changed_header_are_compiled_again(tmp_path, compiled):
    first = build(tmp_path / "a")
    assert sorted(compiled) == ["main.c", "other.c"]
    compiled.clear()
    assert build(tmp_path / "b") == first
    assert compiled == []
    assert build(tmp_path / "c", SOURCES | {"inner.h": "#define VALUE 2\n"}) != first
    assert compiled == ["main.c"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[: len(own) // 2],
        lambda own, other: own[:-99] + bytes([own[-99] ^ 1]) + own[-98:],
        lambda own, other: other,
    ],
    ids=["emptied", "truncated", "one bit", "swapped"],
)
def test_a_damaged_entry_is_made_again(damage, tmp_path, cache):
    first = build(tmp_path / "a")
    sound = [entry.read_bytes() for entry in entries(cache)]
    for index, entry in enumerate(entries(cache)):
        entry.write_bytes(damage(sound[index], sound[index - 1]))
    assert build(tmp_path / "b") == first
    assert [entry.read_bytes() for entry in entries(cache)] == sound


def test_the_cache_keeps_what_was_used_last_within_its_limit(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(objects, "LIMIT_BYTES", 20 * 8192)
    monkeypatch.setattr(zig, "version", lambda: "")
    foreign = cache / "objects" / "ab" / ("c" * 38)
    foreign.parent.mkdir(parents=True)
    foreign.write_bytes(b"mine")
    made = []

    def ask(number, asker=0):
        file, content = tmp_path / f"out{asker}", bytes([number]) * 8000
        objects.provide(file, number, lambda: (made.append(number), file.write_bytes(content)))
        assert file.read_bytes() == content

    def size():
        return sum(entry.stat().st_size for entry in entries(cache))

    for number in range(1, 60):
        ask(number)
        for entry in entries(cache):  # a clock may be too coarse to tell these uses apart
            os.utime(entry, (entry.stat().st_mtime - 10,) * 2)
        ask(0)
        assert size() <= objects.LIMIT_BYTES
    ask(58), ask(1)
    assert made == [1, 0, *range(2, 60), 1]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda asker: [ask(number, asker) for number in range(80)], range(4)))
    assert objects.LIMIT_BYTES / 2 < size() <= objects.LIMIT_BYTES
    assert foreign.read_bytes() == b"mine"


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, cache):
    cache.write_text("a file where the folder should be")
    build(tmp_path / "libtiny_torchferry.so")
    check_library(tmp_path / "libtiny_torchferry.so", "tiny", LINUX)


def test_builds_at_once_share_a_cache_and_an_output(tmp_path, monkeypatch):
    with ThreadPoolExecutor(6) as pool:
        results = set(pool.map(build, [tmp_path / "same"] * 6))
    monkeypatch.setenv("TORCHFERRY_CACHE", str(tmp_path / "fresh"))
    assert results == {build(tmp_path / "alone")}


@pytest.mark.parametrize("step", ["main.c.o", "libtiny_torchferry.so"])
def test_an_interrupted_build_leaves_nothing_behind(step, tmp_path, monkeypatch):
    def interrupted(*arguments, folder, run=zig.run):
        if ("-o", step) in pairwise(arguments):
            (folder / step).write_bytes(b"half")
            raise KeyboardInterrupt
        run(*arguments, folder=folder)

    out = tmp_path / "out"
    out.mkdir()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(zig, "run", interrupted)
        patch.setattr(tempfile, "tempdir", str(out))
        build(out / "libtiny_torchferry.so")
    assert list(out.iterdir()) == []
    build(out / "libtiny_torchferry.so")
    check_library(out / "libtiny_torchferry.so", "tiny", LINUX)


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_call_to_an_unlisted_function_does_not_link(target, tmp_path):
    source = f"int fstat(int, void *);{EXPORT} int tiny_api(void) {{ return fstat(0, 0); }}"
    with pytest.raises(BuildError, match=r"undefined symbol: _?fstat"):
        build(tmp_path / "out", {"main.c": source}, TARGETS[target])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_library_without_its_function_does_not_link(target, tmp_path):
    with pytest.raises(BuildError, match="tiny_api"):
        build(tmp_path / "out", {"other.c": SOURCES["other.c"]}, TARGETS[target])


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_unused_code_is_left_out(target, tmp_path):
    build(tmp_path / "without", {**SOURCES, "other.c": ""}, TARGETS[target])
    build(tmp_path / "with", SOURCES, TARGETS[target])
    sizes = {read_library(tmp_path / name).machine_code_bytes for name in ("with", "without")}
    assert len(sizes) == 1
    assert 0 < sizes.pop() < 100


@pytest.mark.parametrize("length", [123, 124, 200])
def test_a_long_name_survives_in_the_export_trie(length, tmp_path):
    name, target = "n" * (length - len("__api")), TARGETS["macos-arm64"]
    build_library(name, {"main.c": f"{EXPORT} void {name}_api(void) {{}}"}, target, tmp_path / "a")
    check_library(tmp_path / "a", name, target)


def test_libraries_that_differ_only_in_weights_have_different_uuids(tmp_path):
    source = f"""extern char tf_embedded_weights[];
        {EXPORT} void *tiny_api(void) {{ return tf_embedded_weights; }}"""
    uuids = set()
    for content in (b"", b"a", b"b"):
        (tmp_path / "weights").write_bytes(content)
        build(tmp_path / "out", {"main.c": source}, TARGETS["ios-arm64"], tmp_path / "weights")
        uuids.add(read_library(tmp_path / "out").uuid)
    assert len(uuids) == 3


def test_the_compilers_complaint_is_passed_on(tmp_path):
    with pytest.raises(BuildError, match=r"main\.c:1.*error"):
        build(tmp_path / "out", {"main.c": "not C"})


def test_missing_weights_are_named(tmp_path):
    with pytest.raises(BuildError, match="absent"):
        build(tmp_path / "out", weights=tmp_path / "absent")
