"""Naming targets, and adding one."""

import platform
import sys
import zipfile
from dataclasses import replace

import pytest
import torch
from packaging import tags

import torchferry
from tests.support.needs import runner_or_skip
from torchferry import doctor, emulate, packages, toolchain
from torchferry.emulate import runners
from torchferry.errors import UsageError
from torchferry.formats import read_library
from torchferry.targets import TARGETS, host, resolve
from torchferry.targets.systems import ELF, LINUX


def names(asked):
    return [target.name for target in resolve(asked)]


def test_groups_expand_in_order_and_without_repeats():
    assert names(["android-x86_64", "ios", "android", "ios-arm64"]) == [
        *("android-x86_64", "ios-arm64", "ios-sim-arm64", "ios-sim-x86_64", "android-arm64"),
        "android-armv7",
    ]
    assert names("all") == list(TARGETS)


def test_this_python_accepts_the_hosts_wheels():
    (target,) = resolve("host")
    assert target.wheel_tag in set(tags.platform_tags())


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("andriod", "Did you mean 'android'"),
        ("iOS", "Did you mean 'ios'"),
        ("", "unknown target ''"),
        ([], "no target was given"),
    ],
)
def test_a_wrong_name_is_explained(asked, message):
    with pytest.raises(UsageError, match=message):
        resolve(asked)


@pytest.mark.parametrize(
    ("system", "machine", "name"),
    [
        ("darwin", "arm64", "macos-arm64"),
        ("win32", "AMD64", "windows-x86_64"),
        ("linux", "aarch64", "linux-arm64"),
    ],
)
def test_other_hosts_are_recognized(monkeypatch, system, machine, name):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert host().name == name


def test_an_unknown_host_is_named(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(UsageError, match="riscv64"):
        host()


@pytest.mark.parametrize("name", ["c", "m", "log"])
def test_a_model_cannot_take_the_name_of_an_android_library(name):
    assert TARGETS["android-arm64"].library_file(name) == f"lib{name}_torchferry.so"


def test_a_target_of_a_known_format_is_one_row(monkeypatch, tmp_path):
    row = replace(
        TARGETS["android-x86_64"],
        name="chromebook",
        triple="x86_64-linux-android29",
        cpu="x86-64-v2",
        minimum_os=(29,),
        page_size=65536,
        wheel_tag="android_29_x86_64",
    )
    monkeypatch.setitem(TARGETS, row.name, row)
    runner_or_skip(row)
    assert row in resolve("android")
    library = torchferry.compile(torch.nn.Linear(3, 2), (torch.randn(1, 3),), name="net")
    facts = read_library(library.build(row.name))
    assert (facts.android_api, facts.alignment) == (29, 65536)
    assert "glibc in place of bionic" in str(library.verify(row.name))
    (wheel,) = library.package("wheel", row.name, tmp_path)
    assert wheel.name == "net-1.0-py3-none-android_29_x86_64.whl"
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read("net/libnet_torchferry.so") == library.build(row.name).read_bytes()
    (package,) = library.package("flutter", "host", tmp_path / "flutter")
    hook = (package / "hook" / "build.dart").read_text("utf-8")
    assert hook.count("('android', 'x64')") == 1  # Dart refuses a constant map with a key twice
    assert "oldestAndroidApi = 29" not in hook


_WEB = replace(
    TARGETS["linux-x86_64"],
    name="web",
    system=replace(LINUX, name="browser", format=replace(ELF, name="wasm")),
    runner="node",
)
_RISCV = replace(
    TARGETS["android-arm64"],
    name="android-riscv64",
    architecture=replace(TARGETS["android-arm64"].architecture, name="riscv64"),
)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda path: toolchain.build_library("net", {}, _WEB, path), "no linker for wasm"),
        (lambda path: doctor.check_library(path, "net", _WEB), "no library checks for wasm"),
        (lambda path: doctor.check_wheel(path, "a.whl", _WEB), "no doctor's rules for browser"),
        (lambda _: emulate.runner(_WEB), "no runner for node, which web needs"),
        (lambda _: emulate.runner(_RISCV), "no Linux to run on for riscv64"),
        (lambda _: packages.check_request("xcframework", "net", "1", [_WEB]), "macOS, not web"),
    ],
)
def test_a_stage_refuses_a_target_that_it_does_not_know(stage, message, monkeypatch, tmp_path):
    monkeypatch.setitem(TARGETS, _WEB.name, _WEB)
    monkeypatch.setattr(runners, "host", lambda: TARGETS["linux-x86_64"])
    zipfile.ZipFile(tmp_path / "file", "w").close()
    with pytest.raises(UsageError, match=message):
        stage(tmp_path / "file")
