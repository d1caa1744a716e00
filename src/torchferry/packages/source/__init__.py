"""C source with a CMake project, which is also a Python project, and its sdist."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from torchferry.codegen.literals import c_string, c_type
from torchferry.errors import UsageError
from torchferry.ir.dtype import DType
from torchferry.packages import c_sources
from torchferry.packages.bundle import Bundle
from torchferry.packages.folder import write_folder
from torchferry.packages.linking import linking_of
from torchferry.packages.render import Templates
from torchferry.packages.tarball import check_replaceable, write_tarball
from torchferry.packages.wheel import python_package
from torchferry.targets import Target, resolve
from torchferry.targets.target import library_stem

_TEMPLATES = Templates(__package__)
_RENDERED_FILES = (
    "CMakeLists.txt",
    "README.md",
    "example/main.c",
    "pyproject.toml",
    "python/install.cmake",
    "python/test_installed.py",
    "recipe/meta.yaml",
)


def check(name: str, version: str, targets: Sequence[Target]) -> None:
    fault = "torchferry.h already declares tf_api" if name == "tf" else None
    if fault := fault or python_package.name_fault(name):
        raise UsageError(f"a source package cannot be named {name!r}: {fault}; choose another name")
    python_package.normal_version(version)


def write(bundle: Bundle, targets: Sequence[Target], out: Path, version: str) -> list[Path]:
    version = python_package.normal_version(version)
    files = {**_project_files(bundle, version), **_python_files(bundle)}
    readme = str(files["python/package/README.md"])
    metadata = python_package.metadata(bundle.name, version, readme, format_version="2.2")
    stem = f"{python_package.archive_name(bundle.name)}-{version}"
    sdist = out / f"{stem}.tar.gz"
    check_replaceable(sdist)
    folder = write_folder(out / f"{bundle.name}-source", files)
    members = {f"{stem}/{name}": it for name, it in {"PKG-INFO": metadata, **files}.items()}
    return [folder, write_tarball(sdist, members)]


def _project_files(bundle: Bundle, version: str) -> dict[str, str | Path]:
    weights = bundle.weights_file or bundle.embedded_weights
    assert weights
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    values = {
        "name": bundle.name,
        "version": version,
        "model": bundle.description,
        "archive_name": python_package.archive_name(bundle.name),
        "library": library_stem(bundle.name),
        "hook_finder": python_package.hook_finder(bundle.name),
        "flags": (*c_sources.SPEED_FLAGS, *c_sources.REQUIRED_FLAGS),
        "linking": linking_of(bundle),
        "embeds": bundle.weights_file is None,
        "weights": f"{bundle.name}.weights",
        "weights_digest": digest,
        "weights_symbol": c_sources.own_name(bundle, "tf_embedded_weights"),
        "packaged_weights": python_package.WEIGHTS_FILE,
        "c_string": c_string,
        "c_type": lambda dtype: c_type(DType[dtype]),
    }
    sources = c_sources.isolated_sources(bundle)
    for name, text in sources.items():
        if "__asm__" in text:  # gcc hands the file's path to the assembler with its quotes raw
            sources[name] = f'#line 2 "{name}"\n{text}'
    if values["embeds"]:
        sources["embedded_weights.c"] = _TEMPLATES.render("embedded_weights.c", **values)
    values["units"] = sorted(name for name in sources if name.endswith(".c"))
    return {
        **{file: _TEMPLATES.render(file, **values) for file in _RENDERED_FILES},
        f"include/{bundle.name}_api.h": _TEMPLATES.render("api.h", **values),
        "include/torchferry.h": bundle.sources["torchferry.h"],
        **{f"src/{name}": text for name, text in sources.items()},
        str(values["weights"]): weights,
    }


def _python_files(bundle: Bundle) -> dict[str, str]:
    """CMake installs the package, with the __init__.py that names the library it has built."""
    files = {}
    for library in sorted({python_package.library_file(bundle.name, t) for t in resolve("all")}):
        package = python_package.text_files(bundle, library)
        files[f"python/init_{library.rpartition('.')[2]}.py"] = package.pop("__init__.py")
        files |= {f"python/package/{name}": text for name, text in package.items()}
    return files
