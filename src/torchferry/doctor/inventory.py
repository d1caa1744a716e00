"""A package with what has been read from it: all that a rule may look at."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from torchferry import targets
from torchferry.doctor import bundles
from torchferry.doctor.binaries import Binaries
from torchferry.doctor.package import Package, Unreadable
from torchferry.doctor.platforms import Platform, built_for
from torchferry.doctor.wheels import Wheel, read_wheel
from torchferry.formats.android_manifest import Manifest, read_manifest
from torchferry.formats.image import Malformed

_LOADS_BY_HAND = re.compile(rb"CDLL|LoadLibrary|add_dll_directory|dlopen|load_library")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user asks the doctor to look for."""

    targets: tuple[str, ...] = ()
    """Names of targets or groups. None means those that the package is made for."""
    minimum_os: tuple[int, ...] | None = None
    """The oldest system that the app supports: a version, an API level or a glibc."""
    symbols: tuple[str, ...] = ()
    """What the app looks up at run time."""
    libraries: tuple[str, ...] = ()
    """What the app opens by name at run time."""
    whole_tree: bool = False
    libtorch: str | None = None
    """The release, such as "1.13", that is to load the TorchScript files."""


@dataclass
class Inventory:
    package: Package
    options: Options
    faults: list[Unreadable] = field(default_factory=list)
    """Of files without which the audit goes on."""

    @cached_property
    def binaries(self) -> Binaries:
        return Binaries(self.package)

    @cached_property
    def bundles(self) -> bundles.Bundles:
        return bundles.Bundles(self.package)

    @cached_property
    def wheel(self) -> Wheel | None:
        return read_wheel(self.package) if self.package.kind == "wheel" else None

    @cached_property
    def manifest(self) -> Manifest:
        member = self.package.members.get("AndroidManifest.xml")
        try:
            return read_manifest(self.package.read(member)) if member else Manifest()
        except Malformed as error:
            label = self.package.label("AndroidManifest.xml")
            self.faults.append(Unreadable(label, f"is truncated or damaged: {error}"))
            return Manifest()

    @cached_property
    def loading_code(self) -> bytes:
        """The Python files, near a package's top, that open libraries or say where they are."""
        near = (
            m for p, m in self.package.members.items() if p.endswith(".py") and p.count("/") < 3
        )
        sources = (self.package.head(member, 2**18) for member in near)
        return b"\n".join(filter(_LOADS_BY_HAND.search, sources))

    def is_in_app(self, path: str) -> bool:
        """An app is whole: nothing will be added to it."""
        return self.package.kind == "apk" or bundles.enclosing(path, *bundles.APPS) is not None

    @cached_property
    def declared(self) -> list[Platform]:
        """The platforms that the package says it is for."""
        if self.wheel:
            return sorted(self.wheel.tag.platforms) if self.wheel.tag else []
        if self.package.kind == "ipa":
            return [Platform("ios", "arm64")]
        if self.package.kind in ("apk", "aar") or self.package.name.endswith(".xcframework"):
            return self._of_slices()
        if self.package.name.endswith(".app"):
            program = self.binaries.members.get(self.bundles.executable(self.package.name), [])
            return sorted(built_for(binary.facts) for binary in program)
        return []

    @cached_property
    def apparent(self) -> list[Platform]:
        """Failing a declaration, those that its binaries are built for."""
        loose = [
            built_for(binary.facts)
            for path, found in self.binaries.members.items()
            if self.bundles.slice_of(path) is None
            for binary in found
        ]
        return self.declared or sorted({*loose, *self._of_slices()})

    @cached_property
    def asked(self) -> list[Platform]:
        """Of a group of targets, the package need serve only some."""
        found = []
        for name in self.options.targets:
            group = platforms_named(name)
            found += [each for each in group if each in self.apparent] or group[:1]
        return list(dict.fromkeys(found))

    @cached_property
    def platforms(self) -> list[Platform]:
        """Those to examine it for. pip installs a wheel nowhere but on its own."""
        if self.wheel and self.declared:
            return [each for each in self.asked if each in self.declared] or self.declared
        return self.asked or self.apparent

    def _of_slices(self) -> list[Platform]:
        return sorted({each for platforms in self.bundles.slices.values() for each in platforms})


def platforms_named(name: str) -> list[Platform]:
    return [Platform.of(target) for target in targets.resolve(name)]
