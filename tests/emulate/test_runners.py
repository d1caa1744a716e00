"""Choosing how to run a target, and what is said when it cannot be run."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.needs import runner_or_skip
from tests.support.platforms import ONE_PER_FORMAT, build_probe
from torchferry.emulate import Call, qemu, runner, runners
from torchferry.errors import BuildError, EmulatorError, InputError, UsageError
from torchferry.formats import read_library
from torchferry.targets import TARGETS

IOS = TARGETS["ios-arm64"]


@pytest.fixture
def pretend_host(monkeypatch):
    return lambda name: monkeypatch.setattr(runners, "host", lambda: TARGETS[name])


@pytest.mark.parametrize(
    ("target", "cpu", "package"),
    [
        ("ios-arm64", None, "qemu-user"),
        ("linux-x86_64", "Nehalem", "qemu-user"),
        ("windows-x86_64", None, "wine"),
    ],
)
def test_a_missing_emulator_is_named(target, cpu, package, pretend_host, monkeypatch, tmp_path):
    pretend_host("linux-x86_64")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EmulatorError, match=f"apt-get install {package}"):
        runner(TARGETS[target], cpu)


def test_a_missing_c_library_is_named(pretend_host, monkeypatch):
    pretend_host("linux-x86_64")
    monkeypatch.setattr(qemu, "_libc_root", lambda arch: None)
    with pytest.raises(EmulatorError, match=r"apt-get install .*libc6-arm64-cross"):
        runner(IOS)


@pytest.mark.parametrize("target", ["ios-arm64", "linux-x86_64"])
def test_an_unknown_cpu_is_refused(target):
    runner_or_skip(TARGETS[target], "max")
    with pytest.raises(UsageError, match="no CPU named 'z80'"):
        runner(TARGETS[target], "z80")


@pytest.mark.parametrize("name", ["macos-arm64", "macos-x86_64", "windows-arm64"])
def test_other_hosts_run_only_their_own_target(name, pretend_host, tmp_path):
    pretend_host(name)
    own = runner(TARGETS[name])
    assert (own.how, own.launcher) == ("natively", ())
    driver = read_library(own.build_driver(tmp_path))
    assert {"dlopen", "LoadLibraryW"} & set(driver.imports)
    with pytest.raises(EmulatorError, match="on a Linux machine"):
        runner(IOS)


def test_the_default_arm_cpu_has_no_dot_products(tmp_path):
    source = """
        __attribute__((constructor, target("dotprod"))) static void early(void) {
            __asm__ volatile("sdot v0.4s, v1.16b, v2.16b" ::: "v0");
        }"""
    target = TARGETS["android-arm64"]
    library = build_probe(target.name, tmp_path, early=source)
    assert runner_or_skip(target, "cortex-a76").run(library, "probe", []).outputs == []
    with pytest.raises(BuildError, match=r"crashed, run under qemu \(cortex-a53\).*Illegal"):
        runner_or_skip(target).run(library, "probe", [])


@pytest.mark.parametrize("target", [*ONE_PER_FORMAT, "windows-arm64"])
def test_a_library_of_another_name_does_not_load(target, tmp_path):
    with pytest.raises(BuildError, match="cannot be loaded"):
        runner_or_skip(TARGETS[target]).run(build_probe(target, tmp_path), "other", [])


def test_a_library_for_another_target_is_refused(tmp_path):
    with pytest.raises(UsageError, match="elf for arm64: not ios-arm64"):
        runner_or_skip(IOS).run(build_probe("linux-arm64", tmp_path), "probe", [])


def test_an_emulator_that_fails_is_not_blamed_on_the_library(tmp_path):
    broken = replace(runner_or_skip(IOS), launcher=("/bin/sh", "-c", "echo no luck >&2; exit 3"))
    with pytest.raises(EmulatorError, match="exit status 3: no luck"):
        broken.run(build_probe(IOS.name, tmp_path), "probe", [])


def test_an_input_of_a_type_that_the_abi_lacks_is_refused(tmp_path):
    calls = [Call("deep", [np.zeros(1, np.uint16)])]
    with pytest.raises(InputError, match="input 0 of deep is uint16"):
        runner_or_skip(IOS).run(build_probe(IOS.name, tmp_path), "probe", calls)
