"""The C ABI for Python. Wheels hold these modules, and torchferry's own sessions use them.

Those that ship keep to the standard library of Python 3.9, and import each other relatively. A
part, KEY.py, defines the `Model` that a package's `load` returns, and lists in `__all__` what else
the package exports.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchferry.bindings.binding import Binding, Code
from torchferry.bindings.python import mirror
from torchferry.runtime.schema import Interface

if TYPE_CHECKING:
    from torchferry.bindings.python.procedures import Schema

_CORE = """
    abi elements errors fallback handles indexing locate missing model native places procedures
    protocols schema tensor torch_tensors
"""
BINDING = Binding(
    Path(__file__).parent, {"ctypes": mirror.source, "literal": repr}, core=_CORE.split()
)


def schema_of(interfaces: Sequence[Interface]) -> "Schema":
    """For torchferry's own sessions: what a wheel imports from its generated module."""
    module: dict[str, Any] = {"__name__": f"{__name__}.schema", "__package__": __name__}
    exec(BINDING.render("schema.py", interfaces), module)
    schema: Schema = module["SCHEMA"]
    return schema


def package(interfaces: Sequence[Interface], **values: object) -> Code:
    """An importable package. `values` are its `name`, `library_file` and `weights_file`, and
    `model`, the library's description."""
    code = BINDING.code(interfaces, **values)
    exports = {key: import_module(f"{__name__}.{key}").__all__ for key in BINDING.parts(interfaces)}
    files = {"py.typed": "", "_runtime/__init__.py": ""}
    for name in ("__init__.py", "__init__.pyi"):
        files[name] = BINDING.render(f"package/{name}", interfaces, exports=exports, **values)
    return replace(code, files=files | {f"_runtime/{x}": text for x, text in code.files.items()})
