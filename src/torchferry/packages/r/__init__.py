"""R source packages, which R's own compiler builds wherever they are installed."""

import hashlib
import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchferry.bindings.r import BINDING
from torchferry.bindings.r.syntax import RESERVED_WORDS
from torchferry.errors import UsageError
from torchferry.packages.bundle import Bundle
from torchferry.packages.c_sources import REQUIRED_FLAGS, SPEED_FLAGS, WEIGHTS_APART
from torchferry.packages.folder import write_folder
from torchferry.packages.linking import linking_of
from torchferry.packages.render import Templates
from torchferry.packages.tarball import check_replaceable, write_tarball
from torchferry.targets import Target

_TEMPLATES = Templates(__package__)
# Debugging information for the unrolled kernels would be most of the library and of its build.
_FLAGS = (*SPEED_FLAGS, *REQUIRED_FLAGS, "-g0", f"-D{WEIGHTS_APART}")
_WEIGHTS_HEADER_BYTES = 64  # They hold a hash of the rest.

_PACKAGES_OF_R = """
    base boot class cluster codetools compiler datasets foreign graphics grdevices grid kernsmooth
    lattice mass matrix methods mgcv nlme nnet parallel rpart spatial splines stats stats4 survival
    tcltk tools translations utils
"""


def check(name: str, version: str, targets: Sequence[Target]) -> None:
    """The source serves every target, so any will do."""
    if fault := _name_fault(name):
        raise UsageError(f"an R package cannot be named {name!r}: {fault}; choose another name")
    if not isinstance(version, str) or not re.fullmatch(r"[0-9]{1,9}([.-][0-9]{1,9})+", version):
        raise UsageError(
            f"{version!r} is not a valid version for R; give two or more numbers, "
            "such as '1.0' or '2.1-3'"
        )


def write(bundle: Bundle, targets: Sequence[Target], out: Path, version: str) -> list[Path]:
    package = bundle.name.replace("_", ".")
    files = {f"{package}/{name}": it for name, it in _files(bundle, package, version).items()}
    tarball = out / f"{package}_{version}.tar.gz"
    check_replaceable(tarball)
    # One level down, since R CMD check objects to the hidden list of files that were written.
    folder = write_folder(out / f"{bundle.name}-r", files) / package
    return [folder, write_tarball(tarball, files)]


def _name_fault(name: str) -> str | None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*[A-Za-z0-9]", name, re.ASCII):
        return (
            "a name is two or more ASCII letters, digits and underscores, which become dots; "
            "it starts with a letter and does not end with an underscore"
        )
    if name.lower() in _PACKAGES_OF_R.split():
        return "R comes with a package of that name"
    if name in RESERVED_WORDS:
        return "it is a reserved word in R"
    if re.fullmatch(r"(aux|con|nul|prn|com\d|lpt\d)(_.*)?", name.lower()):
        return "Windows allows no folder of that name"
    return None


def _files(bundle: Bundle, package: str, version: str) -> dict[str, str | Path]:
    weights = bundle.weights_file or bundle.embedded_weights
    assert weights is not None
    values = {"package": package, "model": bundle.description}

    def code(build_hash: str) -> dict[str, str]:
        class_name = f"{bundle.name}_torchferry"
        made = BINDING.code(
            bundle.interfaces, **values, class_name=class_name, build_hash=build_hash
        )
        return {name: text for name, text in made.files.items() if text}

    texts = {f"src/{name}": text for name, text in bundle.sources.items()}
    texts |= code(_build_hash(texts | code(""), weights))
    texts["LICENSE"] = _TEMPLATES.read("LICENSE")
    texts["DESCRIPTION"] = _TEMPLATES.render(
        "DESCRIPTION", **values, version=version, day=_packaging_day()
    )
    units = sorted(name.removesuffix(".c") for name in bundle.sources if name.endswith(".c"))
    for name, is_windows in ("src/Makevars", False), ("src/Makevars.win", True):
        texts[name] = _TEMPLATES.render(
            "src/Makevars",
            flags=_FLAGS,
            units=units,
            is_windows=is_windows,
            linking=linking_of(bundle),
        )
    return {**texts, "inst/extdata/weights.bin": weights}


def _packaging_day() -> str:
    """R CMD check wants a Packaged field, and citation() wants a date in it."""
    fixed = os.environ.get("SOURCE_DATE_EPOCH", "")
    seconds = int(fixed) if re.fullmatch("[0-9]{1,10}", fixed) else None
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def _build_hash(texts: Mapping[str, str], weights: Path) -> str:
    """Tells a saved model, or a library that R has loaded, from those of another build."""
    with weights.open("rb") as file:
        header = file.read(_WEIGHTS_HEADER_BYTES)
    return hashlib.sha256(header + json.dumps(texts, sort_keys=True).encode()).hexdigest()
