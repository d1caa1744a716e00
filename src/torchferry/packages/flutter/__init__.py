"""A Dart package for Flutter, whose build hook hands the app its target's library."""

import re
from collections.abc import Sequence
from pathlib import Path

from torchferry.bindings.dart import BINDING
from torchferry.bindings.dart.syntax import KEYWORDS
from torchferry.errors import UsageError
from torchferry.packages.bundle import Bundle
from torchferry.packages.folder import write_folder
from torchferry.packages.render import Templates
from torchferry.targets import TARGETS, Target

_TEMPLATES = Templates(__package__)
_RENDERED_FILES = ("README.md", "pubspec.yaml", "hook/build.dart")

_PACKAGES_OF_FLUTTER = """
    async boolean_selector characters clock collection cupertino_icons fake_async ffi flutter
    flutter_driver flutter_lints flutter_localizations flutter_test flutter_web_plugins
    integration_test leak_tracker lints matcher material_color_utilities meta path sky_engine
    source_span stack_trace stream_channel string_scanner term_glyph test test_api vector_math
    vm_service
"""
_TAKEN_NAMES = {
    **dict.fromkeys(KEYWORDS, "Dart reserves that word"),
    **dict.fromkeys(_PACKAGES_OF_FLUTTER.split(), "Flutter apps use a package of that name"),
    **dict.fromkeys(
        ("aux", "con", "nul", "prn", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))),
        "Windows allows no file of that name",
    ),
}
_NUMBER, _WORDS = r"(?:0|[1-9][0-9]{0,8})", r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"({_NUMBER}(?:\.{_NUMBER}){{0,2}})((?:-{_WORDS})?(?:\+{_WORDS})?)")


def check(name: str, version: str, targets: Sequence[Target]) -> None:
    if fault := _name_fault(name):
        raise UsageError(f"a Dart package cannot be named {name!r}: {fault}; choose another name")
    _semantic_version(version)


def _distinct_targets() -> list[Target]:
    """Flutter asks by system and processor, and gets the first row that has both."""
    first: dict[tuple[str, str], Target] = {}
    for target in TARGETS.values():
        first.setdefault((target.system.name, target.arch), target)
    return list(first.values())


def write(bundle: Bundle, targets: Sequence[Target], out: Path, version: str) -> list[Path]:
    code = BINDING.code(bundle.interfaces, name=bundle.name, model=bundle.description)
    values = {
        "name": bundle.name,
        "version": _semantic_version(version),
        "model": bundle.description,
        "targets": [target.name for target in targets],
        "all_targets": _distinct_targets(),
        "sections": code.sections,
        "has_weights_file": bundle.weights_file is not None,
    }
    files: dict[str, str | Path] = {
        **{f"lib/{path}": text for path, text in code.files.items()},
        **{file: _TEMPLATES.render(file, **values) for file in _RENDERED_FILES},
        "analysis_options.yaml": _TEMPLATES.read("analysis_options.yaml"),
        "example/example.dart": code.example,
    }
    files[f"lib/{bundle.name}.dart"] = files.pop("lib/library.dart")
    for target in targets:
        library = target.library_file(bundle.name)
        files[f"native/{target.name}/{library}"] = bundle.library(target)
    if bundle.weights_file:
        files["weights.bin"] = bundle.weights_file
    return [write_folder(out / f"{bundle.name}_flutter", files)]


def _name_fault(name: str) -> str | None:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        return "a name is a lower-case ASCII letter, then more of them, digits or underscores"
    return _TAKEN_NAMES.get(name)


def _semantic_version(version: str) -> str:
    """pub wants three numbers, so 1.0 becomes 1.0.0."""
    match = _VERSION.fullmatch(version) if isinstance(version, str) else None
    if not match:
        raise UsageError(
            f"{version!r} is not a valid version for a Dart package; "
            "give text such as '1.0' or '2.1.0-rc.1'"
        )
    numbers, suffix = match.groups()
    return numbers + ".0" * (2 - numbers.count(".")) + suffix
