"""Naming targets."""

import platform
import sys

import pytest
from packaging import tags

from torchferry.errors import UsageError
from torchferry.targets import TARGETS, host, resolve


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
