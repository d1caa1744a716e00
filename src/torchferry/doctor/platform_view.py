"""A package as one platform sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torchferry.doctor import bundles
from torchferry.doctor.binaries import Binary
from torchferry.doctor.inventory import Inventory
from torchferry.doctor.loading import Link, Load, Loader
from torchferry.doctor.platforms import Platform, Version, parse_version
from torchferry.formats.facts import MachOFacts


@dataclass(frozen=True)
class MinimumOs:
    """The oldest system that something promises to run on."""

    version: Version
    source: str
    is_of_tag: bool = False


@dataclass
class PlatformView:
    inventory: Inventory
    platform: Platform

    @cached_property
    def files(self) -> dict[str, list[Binary]]:
        """The native files, but for those that are set aside for other platforms."""
        found = self.inventory.binaries.members
        return {path: binaries for path, binaries in found.items() if self.includes(path)}

    def includes(self, path: str) -> bool:
        inventory = self.inventory
        if inventory.package.kind == "ipa" and not path.startswith("Payload/"):
            return False
        if ".app/Watch/" in path or ".dSYM/" in path:
            return False
        folder = inventory.bundles.slice_of(path)
        return folder is None or self.platform in inventory.bundles.slices[folder]

    @cached_property
    def compatible(self) -> list[Binary]:
        return [b for found in self.files.values() for b in found if self.platform.runs(b.facts)]

    @cached_property
    def loads(self) -> list[Load]:
        return list(Loader(self.inventory, self.platform, self.compatible).loads())

    @cached_property
    def binaries(self) -> list[Binary]:
        """Those that fit, with whatever they load from around the package."""
        return list(dict.fromkeys(binary for load in self.loads for binary in load.links))

    def links(self) -> Iterator[tuple[Load, Binary, Link]]:
        for load in self.loads:
            for binary, links in load.links.items():
                for link in links:
                    yield load, binary, link

    def is_incidental(self, binary: Binary) -> bool:
        """A program that comes with a library, such as a test, does not keep it from loading."""
        inventory = self.inventory
        is_main = inventory.package.kind == "file" or inventory.is_in_app(binary.path)
        return binary.facts.is_program and not is_main and self._has_library

    @cached_property
    def _has_library(self) -> bool:
        return any(not binary.facts.is_program for binary in self.compatible)

    @cached_property
    def is_unsigned(self) -> bool:
        return not any(
            isinstance(b.facts, MachOFacts) and b.facts.signature for b in self.compatible
        )

    def minimum_os(self, path: str) -> MinimumOs | None:
        inventory = self.inventory
        if inventory.options.minimum_os:
            return MinimumOs(inventory.options.minimum_os, "--min-os")
        if app := bundles.enclosing(path, *bundles.APPS):
            version = self.declared_minimum_os(app)
            return MinimumOs(version, "the app's Info.plist") if version else None
        if self.platform.os == "android" and inventory.manifest.minimum_api:
            return MinimumOs((inventory.manifest.minimum_api,), "the manifest")
        tag = inventory.wheel and inventory.wheel.tag
        version = tag.platforms.get(self.platform) if tag else None
        return MinimumOs(version, "the wheel's tag", is_of_tag=True) if version else None

    def declared_minimum_os(self, bundle: str) -> Version | None:
        key = "LSMinimumSystemVersion" if self.platform.os == "macos" else "MinimumOSVersion"
        return parse_version(self.inventory.bundles.info(bundle).get(key))
