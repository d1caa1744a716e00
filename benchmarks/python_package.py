"""A wheel's Python files, without the copy of the library and the weights that a wheel holds."""

from pathlib import Path
from typing import Any


def write_package(lib: Any, library: Path, site: Path) -> None:
    """The package loads `library`, and its `load` has to be given `weights`."""
    from torchferry.bindings.python import package

    files = {"library_file": library.as_posix(), "weights_file": "weights.bin"}
    code = package(lib._artifact.interfaces, model=lib.signature, name=lib.name, **files)
    for name, text in code.files.items():
        path = site / lib.name / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
