"""A Dart package for Flutter, whose build hook hands the app its target's library."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchferry.errors import UsageError
from torchferry.packages.bundle import Bundle
from torchferry.packages.folder import write_folder
from torchferry.packages.render import Templates
from torchferry.targets import Target

_TEMPLATES = Templates(__package__)
_SOURCES = """
    abi backend call cancelling exceptions halves memory method model session tensor timing watching
    weights
"""
_FIXED_FILES = ("analysis_options.yaml", "hook/build.dart")
_RENDERED_FILES = ("README.md", "pubspec.yaml", "lib/src/name.dart")
# What a kind of library adds, by its key in the description: sources, and their public names.
_KINDS = {
    "pyro": {
        "arguments": "",
        "cancelling": "CancelToken, CancelledException",
        "data": "",
        "diagnosis": "",
        "fits": "Fit, Guide, NutsFit, NutsStart, SviFit, SviStart",
        "prediction": "Prediction",
        "pyro": "Inference",
        "summary": "FitSummary, SiteSummary",
        "watching": "OnProgress",
    },
    "training": {"arguments": "", "files": "", "training": "Training"},
    "llm": {
        "arguments": "",
        "generation": "FinishReason, Generation",
        "language": "Language, Message, Role",
    },
}
_SEEDING = {"arguments": "", "seeding": "Seeding"}

_KEYWORDS = """
    abstract as assert await break case catch class const continue covariant default deferred do
    dynamic else enum export extends extension external factory false final finally for get if
    implements import in inout interface is late library mixin native new null of on operator out
    part patch required rethrow return set source static super switch sync this throw true try
    typedef var void while with yield
"""
_PACKAGES_OF_FLUTTER = """
    async boolean_selector characters clock collection cupertino_icons fake_async ffi flutter
    flutter_driver flutter_lints flutter_localizations flutter_test flutter_web_plugins
    integration_test leak_tracker lints matcher material_color_utilities meta path sky_engine
    source_span stack_trace stream_channel string_scanner term_glyph test test_api vector_math
    vm_service
"""
_TAKEN_NAMES = {
    **dict.fromkeys(_KEYWORDS.split(), "Dart reserves that word"),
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


def write(bundle: Bundle, targets: Sequence[Target], out: Path, version: str) -> list[Path]:
    kind = next((key for key in _KINDS if key in bundle.description), "plain")
    procedures = {entry["name"] for entry in bundle.description["procedures"]}
    is_seeded = "random.seed" in procedures and kind != "pyro"  # whose calls each take a seed
    added = {**_KINDS.get(kind, {}), **(_SEEDING if is_seeded else {})}
    fixed = (*_FIXED_FILES, *(f"lib/src/{source}.dart" for source in (*_SOURCES.split(), *added)))
    values = {
        "name": bundle.name,
        "version": _semantic_version(version),
        "model": bundle.description,
        "targets": [target.name for target in targets],
        "kind": kind,
        "is_seeded": is_seeded,
        "exports": {source: names for source, names in added.items() if names},
        "example_inputs": _example_inputs,
        "literal": _literal,
        "has_weights_file": bundle.weights_file is not None,
    }
    files: dict[str, str | Path] = {
        **{file: _TEMPLATES.read(file) for file in fixed},
        **{file: _TEMPLATES.render(file, **values) for file in _RENDERED_FILES},
        f"lib/{bundle.name}.dart": _TEMPLATES.render("lib/library.dart", **values),
        "example/example.dart": _TEMPLATES.render(f"example/{kind}.dart", **values),
    }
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


def _literal(text: str) -> str:
    """Dart reads JSON's strings, except that a dollar sign begins an expression."""
    return json.dumps(text).replace("$", "\\$")


def _example_inputs(method: Mapping[str, Any]) -> list[str]:
    """Dart for a tensor of each input's type and example shape."""
    return [
        f"Tensor.{entry['dtype']}(List.filled({math.prod(shape)}, "
        f"{'true' if entry['dtype'] == 'bool' else 1}), {list(shape)})"
        for entry, shape in zip(method["inputs"], method["example_shapes"], strict=True)
    ]
