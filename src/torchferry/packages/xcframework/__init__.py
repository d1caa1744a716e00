"""A Swift package and a pod in one folder, around a dynamic and a static XCFramework."""

import plistlib
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchferry.errors import BuildError, UsageError
from torchferry.packages.bundle import Bundle
from torchferry.packages.folder import Content, Files, Symlink, write_folder
from torchferry.packages.linking import linking_of
from torchferry.packages.render import Templates
from torchferry.targets import Target
from torchferry.targets.target import ApplePlatform, library_stem
from torchferry.toolchain import build_apple_archive, macho_edit

_TEMPLATES = Templates(__package__)
_PRIVACY_FILE = "PrivacyInfo.xcprivacy"


@dataclass(frozen=True)
class Names:
    model: str

    @property
    def module(self) -> str:
        """Also the framework. A bare "vision" would hide Apple's, on a disk that ignores case."""
        return library_stem(self.model)

    @property
    def static(self) -> str:
        return f"{self.module}_static"

    @property
    def entry(self) -> str:
        return f"{self.model}_api"

    @property
    def weights_file(self) -> str:
        return f"{self.model}.weights"

    @property
    def bundle_identifier(self) -> str:
        """The App Store takes no underscore in one."""
        return f"torchferry.model.{self.model.replace('_', '-')}"


@dataclass(frozen=True)
class Slice:
    """One of Xcode's platforms, with its architectures."""

    targets: tuple[Target, ...]

    @property
    def os(self) -> str:
        return self.targets[0].os

    @property
    def platform(self) -> ApplePlatform:
        return self.targets[0].apple

    @property
    def architectures(self) -> list[str]:
        return [target.arch for target in self.targets]

    @property
    def identifier(self) -> str:
        variant = "-simulator" * self.platform.is_simulator
        return f"{self.os}-{'_'.join(self.architectures)}{variant}"


def check(name: str, version: str, targets: Sequence[Target]) -> None:
    if name == "tf":
        raise UsageError(
            "an XCFramework cannot be named 'tf': its header has a type called tf_api; "
            "choose another name"
        )
    is_dotted = isinstance(version, str) and re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", version)
    if not is_dotted or not version.strip("0."):
        raise UsageError(
            f"{version!r} is not a version that Apple's bundles take; "
            "give up to three numbers, not all zero, as in '1.0' or '0.2.1'"
        )
    if foreign := [target.name for target in targets if not target.system.apple]:
        raise UsageError(
            f"an XCFramework is for iOS and macOS, not {', '.join(foreign)}; "
            "choose among the ios and macos targets"
        )


def write(bundle: Bundle, targets: Sequence[Target], out: Path, version: str) -> list[Path]:
    names, slices = Names(bundle.name), _slices_of(targets)
    folder = out / f"{bundle.name}-xcframework"
    dynamic, static = f"{names.module}.xcframework", f"{names.static}.xcframework"
    try:
        with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
            files = {
                **_within(dynamic, _dynamic_xcframework(bundle, slices, version, Path(scratch))),
                **_within(static, _static_xcframework(bundle, slices, Path(scratch))),
                **_package_files(bundle, targets, version),
            }
            write_folder(folder, files)
    except OSError as error:
        raise BuildError(f"cannot build {folder}: {error}") from error
    return [folder, folder / dynamic, folder / static]


def _package_files(bundle: Bundle, targets: Sequence[Target], version: str) -> Files:
    names = Names(bundle.name)
    systems = {part.os: part.platform for part in _slices_of(targets)}

    def filled(template: str) -> str:
        return _TEMPLATES.render(
            template,
            names=names,
            model=bundle.description,
            version=version,
            platforms=systems.values(),
            linking=linking_of(bundle),
            has_weights_file=bundle.weights_file is not None,
        )

    files: dict[str, Content] = {
        "README.md": filled("README.md"),
        "Package.swift": filled("Package.swift"),
        f"{names.module}.podspec": filled("podspec"),
        "Anchor/anchor.c": filled("anchor.c"),
        "Anchor/include/anchor.h": filled("anchor.h"),
        f"Anchor/{_PRIVACY_FILE}": _privacy_manifest(),
    }
    if bundle.weights_file:
        files[f"Weights/{names.weights_file}"] = bundle.weights_file
        files["Weights/Weights.swift"] = filled("Weights.swift")
    return files


def _dynamic_xcframework(
    bundle: Bundle, slices: Sequence[Slice], version: str, scratch: Path
) -> Files:
    files: dict[str, Content] = {}
    entries = []
    for part in slices:
        framework, binary = _framework_paths(Names(bundle.name), part)
        own = _framework(bundle, part, version, scratch)
        files |= _within(f"{part.identifier}/{framework}", own)
        entries.append(_library_entry(part, framework, binary))
    return {**files, "Info.plist": _xcframework_info(entries)}


def _static_xcframework(bundle: Bundle, slices: Sequence[Slice], scratch: Path) -> Files:
    names = Names(bundle.name)

    def build(target: Target, out: Path) -> None:
        build_apple_archive(bundle.name, bundle.sources, target, out, bundle.embedded_weights)

    archive = f"lib{names.static}.a"
    module_map = _TEMPLATES.render(
        "module.modulemap", names=names, is_framework=False, linking=linking_of(bundle)
    )
    # Xcode pours the headers of all static libraries into one folder, so ours have their own.
    headers = _within(names.module, {**_headers(bundle), "module.modulemap": module_map})
    files: dict[str, Content] = {}
    for part in slices:
        binary = _fat(part, build, scratch / f"{part.identifier}.a")
        files |= _within(part.identifier, {archive: binary, **_within("Headers", headers)})
    entries = [_library_entry(p, archive, archive, HeadersPath="Headers") for p in slices]
    return {**files, "Info.plist": _xcframework_info(entries)}


def _framework_paths(names: Names, part: Slice) -> tuple[str, str]:
    """The framework and its binary."""
    framework = f"{names.module}.framework"
    return framework, f"{framework}/{part.platform.version_folder}{names.module}"


def _framework(bundle: Bundle, part: Slice, version: str, scratch: Path) -> Files:
    names = Names(bundle.name)
    _, binary_path = _framework_paths(names, part)

    def build(target: Target, out: Path) -> None:
        image = bytearray(bundle.library(target).read_bytes())
        macho_edit.set_install_name(image, target, f"@rpath/{binary_path}", names.bundle_identifier)
        out.write_bytes(image)

    binary = _fat(part, build, scratch / f"{part.identifier}.dylib")
    binary.chmod(0o755)
    module_map = _TEMPLATES.render("module.modulemap", names=names, is_framework=True)
    code = {
        names.module: binary,
        **_within("Headers", _headers(bundle)),
        "Modules/module.modulemap": module_map,
    }
    resources = {
        "Info.plist": _framework_info(names, part, version),
        _PRIVACY_FILE: _privacy_manifest(),
    }
    if not part.platform.version_folder:
        return {**code, **resources}
    linked = (names.module, "Headers", "Modules", "Resources")
    return {
        **_within("Versions/A", {**code, **_within("Resources", resources)}),
        "Versions/Current": Symlink("A"),
        **{name: Symlink(f"Versions/Current/{name}") for name in linked},
    }


def _headers(bundle: Bundle) -> Files:
    names = Names(bundle.name)
    return {
        f"{names.module}.h": _TEMPLATES.render("umbrella.h", names=names),
        "torchferry.h": bundle.sources["torchferry.h"],
    }


def _fat(part: Slice, build: Callable[[Target, Path], None], out: Path) -> Path:
    thin = {target: out.with_stem(f"thin-{target.arch}") for target in part.targets}
    for target, path in thin.items():
        build(target, path)
    macho_edit.write_fat(thin, out)
    return out


def _library_entry(part: Slice, library: str, binary: str, **more: str) -> dict[str, object]:
    """How an XCFramework lists a slice. The paths start in the slice's folder."""
    return {
        "LibraryIdentifier": part.identifier,
        "LibraryPath": library,
        "BinaryPath": binary,
        "SupportedArchitectures": part.architectures,
        "SupportedPlatform": part.os,
        **({"SupportedPlatformVariant": "simulator"} if part.platform.is_simulator else {}),
        **more,
    }


def _xcframework_info(libraries: Sequence[Mapping[str, object]]) -> bytes:
    return plistlib.dumps(
        {
            "AvailableLibraries": list(libraries),
            "CFBundlePackageType": "XFWK",
            "XCFrameworkFormatVersion": "1.0",
        }
    )


def _framework_info(names: Names, part: Slice, version: str) -> bytes:
    oldest = min(target.minimum_os for target in part.targets)
    return plistlib.dumps(
        {
            "CFBundleDevelopmentRegion": "en",
            "CFBundleExecutable": names.module,
            "CFBundleIdentifier": names.bundle_identifier,
            "CFBundleInfoDictionaryVersion": "6.0",
            "CFBundleName": names.module,
            "CFBundlePackageType": "FMWK",
            "CFBundleShortVersionString": version,
            "CFBundleSupportedPlatforms": [part.platform.sdk],
            "CFBundleVersion": version,
            part.platform.minimum_os_key: ".".join(map(str, oldest)),
        }
    )


def _privacy_manifest() -> bytes:
    """Empty, because the allow-list of imports holds nothing that Apple wants a reason for."""
    return plistlib.dumps(
        {
            "NSPrivacyAccessedAPITypes": [],
            "NSPrivacyCollectedDataTypes": [],
            "NSPrivacyTracking": False,
            "NSPrivacyTrackingDomains": [],
        }
    )


def _slices_of(targets: Sequence[Target]) -> list[Slice]:
    platforms: dict[ApplePlatform, list[Target]] = {}
    for target in sorted(targets, key=lambda target: target.name):
        platforms.setdefault(target.apple, []).append(target)
    return [Slice(tuple(own)) for own in platforms.values()]


def _within(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": content for name, content in files.items()}
