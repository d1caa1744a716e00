"""What a target's row holds.

No field has a default, so a new row must say all that the toolchain, the doctor, the runners and
the packages ask of it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from torchferry.errors import UsageError

Imports = Mapping[str, tuple[str, ...]]
"""C functions, by the system library that holds them."""
_Row = TypeVar("_Row")


@dataclass(frozen=True, kw_only=True)
class ObjectFormat:
    name: str
    """The key of its linker in `toolchain` and of its checks in `doctor`."""
    library_file: str
    wheel_library_file: str
    flags: tuple[str, ...]
    symbol_prefix: str
    hide_directive: str
    weights_section: str
    weights_alignment: int
    """As a power of two."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    name: str
    flags: tuple[str, ...]
    """For clang. "{cpu}" stands for the target's."""
    gnu_triple: str
    """Of glibc on it. The first word is also what qemu and zig call the architecture."""
    dynamic_linker: str
    debian_name: str

    @property
    def gnu_name(self) -> str:
        return self.gnu_triple.partition("-")[0]


@dataclass(frozen=True, kw_only=True)
class ApplePlatform:
    number: int
    """In a Mach-O header."""
    sdk: str
    sdk_version: tuple[int, int]
    swift_name: str
    pod_name: str
    deployment_target: str
    """The binaries load on older systems, but Xcode 27 builds no package that declares less."""
    minimum_os_key: str
    """In an Info.plist."""
    version_folder: str
    """Where a framework keeps its binary."""
    is_simulator: bool
    is_device: bool
    """Whether the App Store encrypts the code, which the app's build signs."""


@dataclass(frozen=True, kw_only=True)
class System:
    name: str
    """The group, then any variant whose code does not mix with it: "ios-sim"."""
    format: ObjectFormat
    is_mobile: bool
    """Nothing is compiled there: torchferry does not run, and only wheels are installed."""
    python_names: tuple[str, str, str]
    """os.name, sys.platform and platform.system()."""
    apple: ApplePlatform | None


@dataclass(frozen=True, kw_only=True)
class Libc:
    """What a library may call. The linker's stubs are made from it, and so is the allow-list."""

    imports: Imports = field(hash=False)
    loader_imports: Imports = field(hash=False)
    """What it also takes to find and load another library at run time."""
    version: str | None
    """Of its symbols, if the format has versions."""
    newer_symbols: Mapping[str, str] = field(hash=False)

    def symbol_version(self, function: str) -> str | None:
        return self.newer_symbols.get(function, self.version)


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    system: System
    architecture: Architecture
    libc: Libc
    triple: str
    """What clang calls the target."""
    cpu: str
    """The oldest processor that must run the code, as clang calls it."""
    minimum_os: tuple[int, ...]
    """The oldest system: its version, its API level on Android, its glibc on Linux."""
    page_size: int
    """The largest page that the system may use, and so the alignment of segments."""
    wheel_tag: str
    python_machine: str
    """What platform.machine() says there."""
    runner: str
    """How Linux runs it: a key of `emulate.runners.RUNNERS`."""
    qemu_cpu: str
    """On Arm, one with no optional feature, unless every machine of the target is newer."""
    floor: str
    evidence: str
    """How the test suite runs this target on x86-64 Linux."""

    @property
    def os(self) -> str:
        """Also the name of its group of targets."""
        return self.system.name.partition("-")[0]

    @property
    def arch(self) -> str:
        return self.architecture.name

    @property
    def format(self) -> str:
        return self.system.format.name

    @property
    def apple(self) -> ApplePlatform:
        if self.system.apple is None:
            raise UsageError(f"{self.name} is not one of Apple's platforms")
        return self.system.apple

    @property
    def simulator(self) -> bool:
        return self.system.apple is not None and self.apple.is_simulator

    def library_file(self, name: str) -> str:
        return self.system.format.library_file.format(library_stem(name))

    def look_up(self, what: str, table: Mapping[str, _Row], key: str) -> _Row:
        """A stage's row for the target's format, system or architecture, or else a refusal."""
        if key not in table:
            raise UsageError(f"torchferry has no {what} for {key}, which {self.name} needs")
        return table[key]


def library_stem(name: str) -> str:
    """An app keeps all its libraries in one folder, where "libm.so" or "liblog.so" is taken."""
    return f"{name}_torchferry"


def system_imports_with(target: Target, added: Imports | None) -> dict[str, tuple[str, ...]]:
    imports = dict(target.libc.imports)
    for library, functions in (added or {}).items():
        imports[library] = (*imports.get(library, ()), *functions)
    return imports


def framework(target: Target, name: str) -> str:
    return f"/System/Library/Frameworks/{name}.framework/{target.apple.version_folder}{name}"
