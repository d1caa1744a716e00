"""The files of the two XCFrameworks: one of dynamic frameworks, one of static archives."""

from collections.abc import Callable, Sequence
from pathlib import Path

from torchferry.packages.bundle import Bundle
from torchferry.packages.folder import Content, Files, Symlink
from torchferry.packages.linking import linking_of
from torchferry.packages.render import Templates
from torchferry.packages.xcframework import plists
from torchferry.packages.xcframework.layout import Names, Slice, within
from torchferry.targets import Target
from torchferry.toolchain import build_apple_archive, macho_edit, macho_fat

_TEMPLATES = Templates(__package__)


def dynamic(bundle: Bundle, slices: Sequence[Slice], version: str, scratch: Path) -> Files:
    files: dict[str, Content] = {}
    entries = []
    for part in slices:
        framework, binary = _framework_paths(Names(bundle.name), part)
        own = _framework(bundle, part, version, scratch)
        files |= within(f"{part.identifier}/{framework}", own)
        entries.append(plists.library_entry(part, framework, binary))
    return {**files, "Info.plist": plists.xcframework_info(entries)}


def static(bundle: Bundle, slices: Sequence[Slice], scratch: Path) -> Files:
    names = Names(bundle.name)

    def build(target: Target, out: Path) -> None:
        build_apple_archive(bundle.name, bundle.sources, target, out, bundle.embedded_weights)

    archive = f"lib{names.static}.a"
    module_map = _TEMPLATES.render(
        "module.modulemap", names=names, is_framework=False, linking=linking_of(bundle)
    )
    # Xcode pours the headers of all static libraries into one folder, so ours have their own.
    headers = within(names.module, {**_headers(bundle), "module.modulemap": module_map})
    files: dict[str, Content] = {}
    for part in slices:
        binary = _fat(part, build, scratch / f"{part.identifier}.a")
        files |= within(part.identifier, {archive: binary, **within("Headers", headers)})
    entries = [plists.library_entry(p, archive, archive, HeadersPath="Headers") for p in slices]
    return {**files, "Info.plist": plists.xcframework_info(entries)}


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
        **within("Headers", _headers(bundle)),
        "Modules/module.modulemap": module_map,
    }
    resources = {
        "Info.plist": plists.framework_info(names, part, version),
        plists.PRIVACY_FILE: plists.privacy_manifest(),
    }
    if not part.platform.version_folder:
        return {**code, **resources}
    linked = (names.module, "Headers", "Modules", "Resources")
    return {
        **within("Versions/A", {**code, **within("Resources", resources)}),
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
    macho_fat.combine(thin, out)
    return out
