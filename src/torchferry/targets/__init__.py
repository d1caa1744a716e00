"""The platforms that torchferry builds for, one row each."""

import difflib
import platform
import sys
from collections.abc import Iterable
from dataclasses import replace

from torchferry.errors import UsageError
from torchferry.targets.libc import (
    ARM64_CALLS,
    ARMV7_CALLS,
    GLIBC_X86_64,
    UCRT,
    X86_64_CALLS,
    bionic,
    glibc,
    libsystem,
)
from torchferry.targets.systems import (
    ANDROID,
    ARM64,
    ARMV7,
    IOS,
    IOS_SIMULATOR,
    LINUX,
    MACOS,
    WINDOWS,
    X86_64,
)
from torchferry.targets.target import Target

__all__ = ["TARGETS", "Target", "host", "linux_for", "resolve"]

_ROWS = (
    Target(
        name="ios-arm64",
        system=IOS,
        architecture=ARM64,
        libc=libsystem("bzero"),
        triple="arm64-apple-ios12.0",
        cpu="apple-a7",
        minimum_os=(12, 0),
        page_size=16384,
        wheel_tag="ios_13_0_arm64_iphoneos",
        python_machine="arm64",
        runner="macho-loader",
        qemu_cpu="cortex-a53",
        floor="iOS 12",
        evidence="run under emulation (qemu, our Mach-O loader)",
    ),
    Target(
        name="ios-sim-arm64",
        system=IOS_SIMULATOR,
        architecture=ARM64,
        libc=libsystem("bzero"),
        triple="arm64-apple-ios14.0-simulator",
        cpu="apple-a7",
        minimum_os=(14, 0),
        page_size=16384,
        wheel_tag="ios_13_0_arm64_iphonesimulator",
        python_machine="arm64",
        runner="macho-loader",
        qemu_cpu="cortex-a53",
        floor="iOS 14 simulator",
        evidence="run under emulation (qemu, our Mach-O loader)",
    ),
    Target(
        name="ios-sim-x86_64",
        system=IOS_SIMULATOR,
        architecture=X86_64,
        libc=libsystem("__bzero"),
        triple="x86_64-apple-ios12.0-simulator",
        cpu="core2",
        minimum_os=(12, 0),
        page_size=4096,
        wheel_tag="ios_13_0_x86_64_iphonesimulator",
        python_machine="x86_64",
        runner="macho-loader",
        qemu_cpu="max",
        floor="iOS 12 simulator",
        evidence="run under emulation (our Mach-O loader)",
    ),
    Target(
        name="android-arm64",
        system=ANDROID,
        architecture=ARM64,
        libc=bionic(ARM64_CALLS),
        triple="aarch64-linux-android24",
        cpu="generic",
        minimum_os=(24,),
        page_size=16384,
        wheel_tag="android_24_arm64_v8a",
        python_machine="aarch64",
        runner="bionic",
        qemu_cpu="cortex-a53",
        floor="API 24, 16 KB pages",
        evidence="run under emulation (qemu, glibc in place of bionic)",
    ),
    Target(
        name="android-x86_64",
        system=ANDROID,
        architecture=X86_64,
        libc=bionic(X86_64_CALLS),
        triple="x86_64-linux-android24",
        cpu="x86-64",
        minimum_os=(24,),
        page_size=16384,
        wheel_tag="android_24_x86_64",
        python_machine="x86_64",
        runner="bionic",
        qemu_cpu="max",
        floor="API 24, 16 KB pages",
        evidence="run under emulation (glibc in place of bionic)",
    ),
    Target(
        name="android-armv7",
        system=ANDROID,
        architecture=ARMV7,
        libc=bionic(ARMV7_CALLS),
        triple="thumbv7a-linux-androideabi24",
        cpu="generic",
        minimum_os=(24,),
        page_size=16384,
        wheel_tag="android_24_armeabi_v7a",
        python_machine="armv7l",
        runner="bionic",
        qemu_cpu="cortex-a9",
        floor="API 24, NEON",
        evidence="run under emulation (qemu, glibc in place of bionic)",
    ),
    Target(
        name="macos-arm64",
        system=MACOS,
        architecture=ARM64,
        libc=libsystem("bzero"),
        triple="arm64-apple-macos11.0",
        cpu="apple-m1",
        minimum_os=(11, 0),
        page_size=16384,
        wheel_tag="macosx_11_0_arm64",
        python_machine="arm64",
        runner="macho-loader",
        qemu_cpu="max",
        floor="macOS 11",
        evidence="run under emulation (qemu, our Mach-O loader)",
    ),
    Target(
        name="macos-x86_64",
        system=MACOS,
        architecture=X86_64,
        libc=libsystem("__bzero"),
        triple="x86_64-apple-macos10.15",
        cpu="core2",
        minimum_os=(10, 15),
        page_size=4096,
        wheel_tag="macosx_10_15_x86_64",
        python_machine="x86_64",
        runner="macho-loader",
        qemu_cpu="max",
        floor="macOS 10.15",
        evidence="run under emulation (our Mach-O loader)",
    ),
    Target(
        name="linux-x86_64",
        system=LINUX,
        architecture=X86_64,
        libc=GLIBC_X86_64,
        triple="x86_64-linux-gnu",
        cpu="x86-64",
        minimum_os=(2, 17),
        page_size=4096,
        wheel_tag="manylinux2014_x86_64",
        python_machine="x86_64",
        runner="glibc",
        qemu_cpu="max",
        floor="manylinux2014 (glibc 2.17)",
        evidence="run natively",
    ),
    Target(
        name="linux-arm64",
        system=LINUX,
        architecture=ARM64,
        libc=glibc(ARM64_CALLS, "GLIBC_2.17"),
        triple="aarch64-linux-gnu",
        cpu="generic",
        minimum_os=(2, 17),
        page_size=65536,
        wheel_tag="manylinux2014_aarch64",
        python_machine="aarch64",
        runner="glibc",
        qemu_cpu="cortex-a53",
        floor="manylinux2014 (glibc 2.17)",
        evidence="run under emulation (qemu)",
    ),
    Target(
        name="windows-x86_64",
        system=WINDOWS,
        architecture=X86_64,
        libc=UCRT,
        triple="x86_64-windows-gnu",
        cpu="x86-64",
        minimum_os=(10, 0),
        page_size=4096,
        wheel_tag="win_amd64",
        python_machine="AMD64",
        runner="wine",
        qemu_cpu="max",
        floor="Windows 10",
        evidence="run under emulation (wine)",
    ),
    Target(
        name="windows-arm64",
        system=WINDOWS,
        architecture=ARM64,
        libc=UCRT,
        triple="aarch64-windows-gnu",
        cpu="generic",
        minimum_os=(10, 0),
        page_size=4096,
        wheel_tag="win_arm64",
        python_machine="ARM64",
        runner="pe-loader",
        qemu_cpu="cortex-a53",
        floor="Windows 10",
        evidence="run under emulation (qemu, our PE loader)",
    ),
)
TARGETS = {target.name: target for target in _ROWS}
_LINUX_ON_ARMV7 = replace(
    TARGETS["linux-arm64"],
    name="linux-armv7",
    architecture=ARMV7,
    libc=glibc(ARMV7_CALLS, "GLIBC_2.4"),
    triple="armv7a-linux-gnueabi",
)
"""No target, only what runs the libraries for 32-bit Android."""


def linux_for(target: Target) -> Target:
    """The Linux on which a library for `target` is run, or emulated."""
    rows = (_LINUX_ON_ARMV7, *reversed(TARGETS.values()))
    by_arch = {row.arch: row for row in rows if row.system == LINUX}
    return target.look_up("Linux to run on", by_arch, target.arch)


def host() -> Target:
    """The target that this machine runs natively."""
    machine = platform.machine()
    for target in TARGETS.values():
        is_system = target.system.python_names[1] == sys.platform and not target.system.is_mobile
        if is_system and machine.lower() in (target.arch, target.python_machine.lower()):
            return target
    raise UsageError(
        f"this machine ({sys.platform}, {machine}) is not a target: "
        "torchferry runs on Linux, macOS and Windows, on x86-64 or arm64"
    )


def resolve(names: str | Iterable[str]) -> list[Target]:
    """The targets meant by target names, group names, "host" and "all", each once, in order."""
    asked = [names] if isinstance(names, str) else list(names or ())
    if not asked:
        raise UsageError(f"no target was given; choose from {', '.join(_choices())}")
    return list(dict.fromkeys(target for name in asked for target in _expand(name)))


def _choices() -> list[str]:
    return ["host", "all", *dict.fromkeys(target.os for target in TARGETS.values()), *TARGETS]


def _expand(name: str) -> list[Target]:
    if name == "host":
        return [host()]
    found = [target for target in TARGETS.values() if name in ("all", target.name, target.os)]
    if found:
        return found
    close = difflib.get_close_matches(str(name).lower(), _choices(), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise UsageError(f"unknown target {name!r}.{hint} Choose from {', '.join(_choices())}")
