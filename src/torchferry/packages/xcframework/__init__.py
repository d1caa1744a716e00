"""A Swift package and a pod in one folder, around a dynamic and a static XCFramework."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchferry.errors import BuildError, UsageError
from torchferry.packages.bundle import Bundle
from torchferry.packages.folder import Content, Files, write_folder
from torchferry.packages.linking import linking_of
from torchferry.packages.render import Templates
from torchferry.packages.xcframework import forms, plists
from torchferry.packages.xcframework.layout import Names, slices_of, within
from torchferry.targets import Target

_TEMPLATES = Templates(__package__)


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
    names, slices = Names(bundle.name), slices_of(targets)
    folder = out / f"{bundle.name}-xcframework"
    dynamic, static = f"{names.module}.xcframework", f"{names.static}.xcframework"
    try:
        with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
            files = {
                **within(dynamic, forms.dynamic(bundle, slices, version, Path(scratch))),
                **within(static, forms.static(bundle, slices, Path(scratch))),
                **_package_files(bundle, targets, version),
            }
            write_folder(folder, files)
    except OSError as error:
        raise BuildError(f"cannot build {folder}: {error}") from error
    return [folder, folder / dynamic, folder / static]


def _package_files(bundle: Bundle, targets: Sequence[Target], version: str) -> Files:
    names = Names(bundle.name)
    systems = {part.os: part.platform for part in slices_of(targets)}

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
        f"Anchor/{plists.PRIVACY_FILE}": plists.privacy_manifest(),
    }
    if bundle.weights_file:
        files[f"Weights/{names.weights_file}"] = bundle.weights_file
        files["Weights/Weights.swift"] = filled("Weights.swift")
    return files
