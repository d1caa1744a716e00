"""Rules about what an app looks for by name once it runs, which no header records."""

import json
import posixpath
import re
from collections.abc import Iterator

from torchferry.doctor import bundles, search, system_libraries
from torchferry.doctor.checks import Problem, error_if, listed, platform_rule
from torchferry.doctor.package import Member, Unreadable
from torchferry.doctor.platform_view import PlatformView

_NATIVE_ASSETS = "flutter_assets/NativeAssetsManifest.json"
_DART_ARCHES = {"armv7": "arm", "x86_64": "x64", "x86": "ia32"}
# In Dart's compiled code a string is followed by the next one's length, which is no ASCII letter.
_DART_CODE = {
    "/App.framework/App": re.compile(rb"\.framework/([\w+-]{1,100})"),
    "/libapp.so": re.compile(rb"(lib[\w+-]{1,100}\.so)(?![\w.])"),
}
_KEEP = {
    "macho": 'Mark it __attribute__((visibility("default"), used)), in extern "C". If it is '
    "linked statically, set Strip Style to Non-Global Symbols; a dynamic framework is safer.",
    "elf": 'Mark it __attribute__((visibility("default"))), in extern "C", and list it in any '
    "version script.",
    "pe": 'Mark it __declspec(dllexport), in extern "C".',
}


def _is_container(view: PlatformView) -> bool:
    return bool(view.inventory.package.inner_packages) and not view.files


@platform_rule("missing-library")
def missing_library(view: PlatformView) -> Iterator[Problem]:
    """A `--library` or a Flutter native asset that the loader cannot find."""
    package = view.inventory.package
    if _is_container(view):
        return
    for name in view.inventory.options.libraries:
        yield from _opened(view, name, "The app opens", None, is_certain=True)
    for path, member in package.members.items():
        if path.endswith(_NATIVE_ASSETS) and view.includes(path):
            for name in _native_assets(view, member):
                yield from _opened(view, name, "It lists", path, is_certain=True)
    for binary in view.compatible:
        for name in _named_in_dart(view, binary.path):
            yield from _opened(view, name, "Its Dart code names", binary.path, is_certain=False)


def _opened(
    view: PlatformView, name: str, who: str, path: str | None, is_certain: bool
) -> Iterator[Problem]:
    def is_meant(other: str) -> bool:
        other, wanted = (re.sub(r"/Versions/[^/]+/", "/", each) for each in (other, name))
        wanted = re.sub(r"^((@\w+|\.\.?)/)+", "", wanted)
        if view.platform.os == "windows":
            other, wanted = other.lower(), wanted.lower()
        return f"/{other}".endswith((f"/{wanted}", f"/{wanted}/{posixpath.splitext(wanted)[0]}"))

    paths = [binary.path for binary in view.compatible]
    meant = list(filter(is_meant, paths))
    is_found = any(_is_searched(view, each, name) for each in meant)
    if is_found or system_libraries.is_system_library(name, view.platform):
        return
    severity = error_if(is_certain)
    if meant:
        folder = "jniLibs/ABI" if view.platform.os == "android" else "the app's Frameworks folder"
        message = f"{who} {name}, which lies at {meant[0]}, where the loader does not look."
        yield Problem(severity, message, f"Put it in {folder}.", path)
        return
    stem = search.file_name(name).removeprefix("lib").partition(".")[0].lower()
    if alike := [each for each in paths if stem in search.file_name(each).lower()]:
        fix = f"Open it by the name that it has: {listed(alike)}."
    elif view.platform.format == "macho":
        fix = (
            "Embed it as a dynamic framework (use_frameworks! in the Podfile, or a build hook's "
            "code asset). If it is linked statically, use DynamicLibrary.process()."
        )
    else:
        fix = f"Build it for {view.platform.name}, and have the app's build package it."
    message = f"{who} {name}, and the package has no such library for {view.platform.name}."
    yield Problem(severity, message, fix, path)


def _is_searched(view: PlatformView, path: str, name: str) -> bool:
    """Whether opening `name` reaches the library. Outside an app, its place is not yet settled."""
    inventory = view.inventory
    if inventory.package.kind in ("apk", "aar"):
        return "/" in name or inventory.bundles.slice_of(path) is not None
    folder = posixpath.basename(posixpath.dirname(bundles.enclosing(path, ".framework") or path))
    if not inventory.is_in_app(path) or folder.endswith(("Frameworks", "MacOS", *bundles.APPS)):
        return True
    ways = (name, *(way for binary in view.compatible for way in binary.facts.search_paths))
    return any(folder in way.split("/") for way in ways)


def _native_assets(view: PlatformView, member: Member) -> list[str]:
    """The libraries that Flutter's manifest says are bundled for the platform."""
    package, platform = view.inventory.package, view.platform
    key = f"{platform.os}_{_DART_ARCHES.get(platform.arch, platform.arch)}"
    try:
        assets = json.loads(package.read(member)).get("native-assets", {}).get(key, {})
        return [str(entry[1]) for entry in assets.values() if entry[0] in ("absolute", "relative")]
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise Unreadable(package.label(member.path), "is not a list of native assets") from error


def _named_in_dart(view: PlatformView, path: str) -> list[str]:
    package = view.inventory.package
    shallow = "/" + path.replace("/Versions/A/", "/")
    pattern = next((each for end, each in _DART_CODE.items() if shallow.endswith(end)), None)
    if pattern is None:
        return []
    names = set()
    with package.mapped(package.members[path]) as code:
        for at, found in [(match.start(), match[1]) for match in pattern.finditer(code)][:1000]:
            before = code[max(at - len(found) - 1, 0) : at]
            if view.platform.format == "elf":
                names.add(found.decode())
            # A framework's binary has its name. The system's are opened by an absolute path.
            elif before[1:] == found and before[:1] != b"/":
                names.add(f"{found.decode()}.framework/{found.decode()}")
    return sorted(names)


@platform_rule("missing-export")
def missing_export(view: PlatformView) -> Iterator[Problem]:
    """A `--symbol` that is stripped, hidden or has a C++ name."""
    for symbol in () if _is_container(view) else view.inventory.options.symbols:
        if any(symbol in binary.exports for binary in view.binaries):
            continue
        message = f"Nothing for {view.platform.name} exports {symbol}."
        mangled = f"Z{len(symbol)}{symbol}"
        starts = (mangled, f"_{mangled}", f"?{symbol}@")
        exports = [(name, binary) for binary in view.binaries for name in binary.exports]
        if found := next(((n, b) for n, b in exports if n.startswith(starts)), None):
            message += f" It has the C++ name {found[0]}."
            yield Problem("error", message, 'Declare it in extern "C".', found[1].path)
        elif symbol.startswith("_") and any(name == symbol[1:] for name, _ in exports):
            yield Problem("error", message, f"Look up {symbol[1:]}, with no underscore before it.")
        elif not view.files and view.inventory.binaries.static_archives:
            message += " It may be in a static archive, which the doctor does not read."
            yield Problem("warning", message, "Examine the app that links the archive.")
        else:
            message += " It was stripped or hidden, or never linked in."
            yield Problem("error", message, _KEEP[view.platform.format])
