"""The one native library of eager torch. Each C file beside this one is a family of entries.

c/entry.h says how to write one.
"""

from dataclasses import replace
from pathlib import Path

from torchferry.bindings.python import places
from torchferry.eager.native import dispatch
from torchferry.eager.native.families import Entry, Family
from torchferry.kernels import DRIVERS
from torchferry.lower import routines
from torchferry.runtime import CPU_DISPATCH, OS, RUNTIME
from torchferry.runtime.modules import CModule, c_files, collect
from torchferry.targets import Target
from torchferry.targets.target import Imports, framework, library_stem
from torchferry.toolchain import build_library

NAME = "torch_kernels"
_FOLDER = Path(__file__).parent
_FAMILIES = sorted(_FOLDER.glob("*.c"))
MODULE = CModule(
    NAME,
    [*c_files(_FOLDER / "c"), *c_files(_FOLDER)],
    needs=[
        *(DRIVERS, CPU_DISPATCH, OS),
        *(routines.BESSEL, routines.ELIMINATION, routines.GAMMA, routines.GAUSSIAN),
        *(routines.PATHWISE, routines.POLYNOMIALS),
    ],
)


def families() -> list[Family]:
    return [Family(path.stem, path.read_text("utf-8")) for path in _FAMILIES]


def entries() -> list[Entry]:
    """In the order of their numbers, which start at 1 and are the same on every target."""
    return [entry for family in families() for entry in family.entries()]


def sources() -> dict[str, str]:
    # A family is compiled through its units, once for each precision and instruction set.
    shared = replace(MODULE, written=[path for path in MODULE.written if path not in _FAMILIES])
    units = {name: text for family in families() for name, text in family.units().items()}
    found = collect(shared.plus(units | dispatch.units(entries())))
    # The rest of the runtime runs a compiled program, and here there is none.
    unused = {path.name for path in RUNTIME.written if path.suffix == ".c"} - {"pool.c"}
    return {name: text for name, text in found.items() if name not in unused}


def library_file(target: Target) -> str:
    """Its name in the package, where torch/_native.py looks for it."""
    return target.system.format.wheel_library_file.format(library_stem(NAME))


def python_files() -> dict[str, str]:
    """What torch/_native.py shares with compiled packages, by file name in the package."""
    return {"_places.py": Path(places.__file__).read_text("utf-8")}


def imports(target: Target) -> Imports:
    """What it calls beyond the C library."""
    if target.system.apple is None:
        return {}
    return {framework(target, "Accelerate"): ("cblas_sgemm", "cblas_dgemm")}


def build(target: Target, out: Path) -> None:
    build_library(NAME, sources(), target, out, extra_imports=imports(target))
