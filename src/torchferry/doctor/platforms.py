"""Platforms as wheels, folders and binaries name them: torchferry's targets, and others."""

import re
from dataclasses import dataclass

from torchferry.formats.facts import ElfFacts, LibraryFacts, MachOFacts
from torchferry.targets import Target
from torchferry.targets.systems import ANDROID, IOS, IOS_SIMULATOR, LINUX, MACOS, WINDOWS

Version = tuple[int, ...]
_SYSTEMS = {each.name: each for each in (ANDROID, IOS, IOS_SIMULATOR, LINUX, MACOS, WINDOWS)}
"""The targets' systems whose loaders the rules know."""
_APPLE = {
    **{each.apple.number: name for name, each in _SYSTEMS.items() if each.apple},
    3: "tvos",
    4: "watchos",
    6: "ios-catalyst",
    11: "visionos",
    8: "tvos-sim",
    9: "watchos-sim",
    12: "visionos-sim",
}
_TITLES = {
    "macos": "macOS",
    "ios": "iOS devices",
    "ios-sim": "the iOS simulator",
    "ios-catalyst": "Mac Catalyst",
    "android": "Android",
    "windows": "Windows",
    "linux": "Linux with glibc",
    "linux-musl": "Linux with musl",
}
_USUAL_SYSTEMS = {"elf": "linux", "macho": "macos", "pe": "windows"}
_FIRST_VERSIONS = {"macos-arm64": (11, 0), "ios-sim-arm64": (14, 0), "android-arm64": (21,)}
_ARCHES = {
    "aarch64": "arm64",
    "arm64_v8a": "arm64",
    "amd64": "x86_64",
    "ppc64le": "ppc64",
    "armv7l": "armv7",
    "armv6l": "armv7",
    "armeabi_v7a": "armv7",
    "i686": "x86",
    "i386": "x86",
    "universal2": "arm64 x86_64",
    "intel": "x86_64",
    "universal": "x86_64",
}
_TAG_ALIASES = {
    "manylinux1_": "manylinux_2_5_",
    "manylinux2010_": "manylinux_2_12_",
    "manylinux2014_": "manylinux_2_17_",
    "win32": "win_x86",
}
_TAG_SYSTEMS = {
    "macosx": "macos",
    "manylinux": "linux",
    "musllinux": "linux-musl",
    "win": "windows",
}


@dataclass(frozen=True, order=True)
class Platform:
    system: str
    """An operating system, with any variant whose code does not mix with it: "ios-sim"."""
    arch: str

    @classmethod
    def of(cls, target: Target) -> "Platform":
        return cls(target.look_up("doctor's rules", _SYSTEMS, target.system.name).name, target.arch)

    @property
    def name(self) -> str:
        return f"{self.system}-{self.arch}"

    @property
    def os(self) -> str:
        return self.system.partition("-")[0]

    @property
    def format(self) -> str:
        """Only Apple's files name other systems than those of the targets."""
        return _SYSTEMS[self.os].format.name if self.os in _SYSTEMS else "macho"

    @property
    def title(self) -> str:
        return _TITLES.get(self.system, self.system)

    @property
    def first_version(self) -> Version:
        """No older system exists, so a binary that needs this one loses nobody."""
        return _FIRST_VERSIONS.get(self.name, ())

    def version_text(self, version: Version) -> str:
        word = {"android": "API level", "linux": "glibc", "macos": "macOS", "ios": "iOS"}
        return f"{word.get(self.os, self.os)} {'.'.join(map(str, version))}"

    def has_system_of(self, facts: LibraryFacts) -> bool:
        return facts.format == self.format and _system(facts) in (None, self.system)

    def runs(self, facts: LibraryFacts) -> bool:
        return facts.arch == self.arch and self.has_system_of(facts)


def built_for(facts: LibraryFacts) -> Platform:
    return Platform(_system(facts) or _USUAL_SYSTEMS[facts.format], facts.arch)


def _system(facts: LibraryFacts) -> str | None:
    """None if nothing in the file ties it to one of its format's systems."""
    if isinstance(facts, MachOFacts):
        number = facts.platform
        return None if number is None else _APPLE.get(number, f"apple{number}")
    if not isinstance(facts, ElfFacts):
        return _USUAL_SYSTEMS[facts.format]
    if any(name.startswith(("libc.musl-", "ld-musl-")) for name in facts.dependencies):
        return "linux-musl"
    if {"libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2"} & set(facts.dependencies):
        return "linux"
    is_android = (
        facts.android_api is not None
        or ("libc.so", "LIBC") in facts.needed_versions
        or {"liblog.so", "libandroid.so", "libdl.so"} & set(facts.dependencies)
    )
    return "android" if is_android else None


def arch_named(name: str) -> str:
    return _ARCHES.get(name.replace("-", "_"), name)


def of_wheel_tag(tag: str) -> dict[Platform, Version | None]:
    """With the oldest system that the tag promises. Empty for "any", and for an unknown tag."""
    for old, new in _TAG_ALIASES.items():
        tag = tag.replace(old, new)
    match = re.fullmatch(
        r"(macosx|manylinux|musllinux|linux|win|ios|android)((?:_[0-9]{1,4}){0,2})_(\w+?)"
        r"(_iphoneos|_iphonesimulator)?",
        tag,
    )
    if not match:
        return {}
    kind, numbers, arches, sdk = match.groups()
    system = _TAG_SYSTEMS.get(kind, kind) + "-sim" * (sdk == "_iphonesimulator")
    version = tuple(map(int, numbers.split("_")[1:])) or None
    return {Platform(system, arch): version for arch in arch_named(arches).split()}


def parse_version(text: object) -> Version | None:
    match = re.fullmatch(r"[0-9]{1,5}(\.[0-9]{1,5}){0,2}", text) if isinstance(text, str) else None
    return tuple(map(int, match[0].split("."))) if match else None


def is_newer(version: Version, than: Version) -> bool:
    """12.0 is not newer than 12."""
    return (*version, 0, 0, 0)[:3] > (*than, 0, 0, 0)[:3]
