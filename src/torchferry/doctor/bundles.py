"""Apple's bundles in a package, and the folders that are set aside for one platform."""

import plistlib
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from torchferry.doctor.package import BUNDLE_SUFFIXES, Package, Unreadable
from torchferry.doctor.platforms import Platform, arch_named
from torchferry.targets import TARGETS

APPS = (".app", ".appex")
PRIVACY_FILE = "PrivacyInfo.xcprivacy"
_ABI = re.compile(r"arm64-v8a|armeabi(-v7a)?|x86(_64)?|mips(64)?|riscv64")
_MOST_VERSIONS = 8
_VARIANTS = {"simulator": "-sim", "maccatalyst": "-catalyst"}


def enclosing(path: str, *suffixes: str) -> str | None:
    """The innermost folder around `path` whose name ends in one of these."""
    end = max((at + len(s) for s in suffixes if (at := path.rfind(f"{s}/")) >= 0), default=0)
    return path[:end] or None


class Bundles:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._plists: dict[str, dict[str, Any]] = {}
        self.faults: list[Unreadable] = []
        paths = (p for p in (*package.members, *package.links) if not p.startswith("__MACOSX/"))
        found = {enclosing(path, suffix) for path in paths for suffix in BUNDLE_SUFFIXES}
        self._all = sorted(filter(None, found))
        self.slice_libraries: dict[str, str] = {}
        """The library or framework that an XCFramework lists for each of its slices."""
        self.slices: dict[str, frozenset[Platform]] = {
            **dict(self._named_folders()),
            **{k: v for each in self.named(".xcframework") for k, v in self._listed_slices(each)},
        }
        """The platforms that each such folder is for."""

    def named(self, *suffixes: str) -> list[str]:
        return [bundle for bundle in self._all if bundle.endswith(suffixes)]

    @cached_property
    def privacy_manifests(self) -> dict[str | None, list[str]]:
        """By framework or app. CocoaPods and SwiftPM put them in resource bundles within."""
        found: dict[str | None, list[str]] = {}
        for path in self._package.members:
            if path.endswith(f"/{PRIVACY_FILE}"):
                found.setdefault(enclosing(path, ".framework", *APPS), []).append(path)
        return found

    @cached_property
    def _versions(self) -> dict[str, list[str]]:
        """The folders Versions/* of each framework. A wheel has lost the links to them."""
        found: dict[str, dict[str, None]] = {}
        for path in self._package.members:
            if match := re.match(r"(.*\.framework)/(Versions/[^/]+)/", path):
                found.setdefault(match[1], {})[match[2]] = None
        return {bundle: list(versions)[:_MOST_VERSIONS] for bundle, versions in found.items()}

    def slice_of(self, path: str) -> str | None:
        parts = path.split("/")[:-1] if self.slices else []
        folders = ("/".join(parts[:count]) for count in range(len(parts), 0, -1))
        return next((folder for folder in folders if folder in self.slices), None)

    def resource(self, bundle: str, name: str) -> dict[str, Any] | None:
        """A property list of the bundle's, in the layout of iOS or of macOS."""
        versioned = (f"{version}/Resources" for version in self._versions.get(bundle, ()))
        for folder in (".", "Contents", "Resources", *versioned):
            if member := self._package.find(f"{bundle}/{folder}/{name}"):
                return self.plist(member.path)
        return None

    def info(self, bundle: str) -> dict[str, Any]:
        return self.resource(bundle, "Info.plist") or {}

    def executable(self, bundle: str) -> str:
        """Where the bundle's binary is, or should be."""
        name = self.info(bundle).get("CFBundleExecutable")
        name = name if isinstance(name, str) else posixpath.basename(bundle).rpartition(".")[0]
        folders = (".", "Contents/MacOS", *self._versions.get(bundle, ()))
        found = (self._package.find(f"{bundle}/{folder}/{name}") for folder in folders)
        return next((member.path for member in found if member), f"{bundle}/{name}")

    def plist(self, path: str) -> dict[str, Any]:
        """Empty, with a fault, if it cannot be read."""
        if path not in self._plists:
            self._plists[path] = {}
            try:
                self._plists[path] = self._parse(path)
            except Unreadable as fault:
                self.faults.append(fault)
        return self._plists[path]

    def _parse(self, path: str) -> dict[str, Any]:
        member = self._package.find(path)
        content = self._package.read(member) if member else b""
        # The OpenStep format, which Apple still reads and plistlib does not.
        if content.lstrip().startswith((b"{", b"//", b"/*")):
            return {}
        try:
            return dict(plistlib.loads(content.lstrip()).items())
        except Exception as error:  # plistlib lets almost every kind through
            raise Unreadable(self._package.label(path), "is not a property list") from error

    def _named_folders(self) -> Iterator[tuple[str, frozenset[Platform]]]:
        """Android's lib/ABI, and the folders of torchferry's Flutter packages."""
        is_android = self._package.kind in ("apk", "aar")
        for folder in sorted({posixpath.dirname(path) for path in self._package.members}):
            parent, name = posixpath.split(folder)
            # Elsewhere, lib/x86_64 may as well be for a desktop.
            holders = ("jni", "jniLibs", *["lib"] * (is_android or "-v" in name))
            if _ABI.fullmatch(name) and posixpath.basename(parent) in holders:
                is_retired = name.startswith("mips") or name == "armeabi"
                yield folder, frozenset([Platform("android", arch_named(name))] * (not is_retired))
            elif name in TARGETS and posixpath.basename(parent) == "native":
                yield folder, frozenset([Platform.of(TARGETS[name])])

    def _listed_slices(self, xcframework: str) -> Iterator[tuple[str, frozenset[Platform]]]:
        for entry in dictionaries(self.info(xcframework).get("AvailableLibraries")):
            variant = _VARIANTS.get(text(entry.get("SupportedPlatformVariant")), "")
            system = text(entry.get("SupportedPlatform")).replace("xros", "visionos") + variant
            arches = entry.get("SupportedArchitectures")
            arches = map(text, arches) if isinstance(arches, list) else ()
            platforms = frozenset(Platform(system, arch_named(arch)) for arch in arches)
            folder = f"{xcframework}/{text(entry.get('LibraryIdentifier'))}"
            if library := text(entry.get("LibraryPath")):
                self.slice_libraries[folder] = posixpath.normpath(f"{folder}/{library}")
            yield folder, platforms


def dictionaries(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text(value: object) -> str:
    return value if isinstance(value, str) else ""
