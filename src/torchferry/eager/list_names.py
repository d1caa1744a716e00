"""A script: `list_names.py FILE MODULE...` writes, as JSON, the names that real PyTorch has,
and the one table of its C++ that the package needs."""

import importlib
import inspect
import json
import pkgutil
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

_SOBOL_DIMENSIONS = 1111
"""Of PyTorch's 21201, which would take 3 MB."""


def _names(owner: object) -> list[str]:
    return sorted(name for name in dir(owner) if not name.startswith("__"))


def _list(wanted: list[str]) -> dict[str, dict[str, list[str]]]:
    modules: dict[str, Any] = {}
    for name in wanted:
        try:
            modules[name] = importlib.import_module(name)
        except ImportError:  # one of our own
            continue
    modules |= {
        name: module
        for name, module in sys.modules.items()
        if re.fullmatch(r"torch\.(backends\.)?[a-z]\w*", name) and inspect.ismodule(module)
        if name not in ("torch.ops", "torch.classes", "torch.torch")
    }
    modules |= {"torch._C._nn": torch._C._nn, "torch._VF": torch._C._VariableFunctions}
    tensor = {name: inspect.getattr_static(torch.Tensor, name) for name in _names(torch.Tensor)}
    return {
        "attributes": {name: _names(module) for name, module in sorted(modules.items())},
        "submodules": {
            name: sorted(each.name for each in pkgutil.iter_modules(module.__path__))
            for name, module in sorted(modules.items())
            if hasattr(module, "__path__")
        },
        "tensor": {
            "methods": [
                name for name, value in tensor.items() if not inspect.isdatadescriptor(value)
            ],
            "properties": [
                name for name, value in tensor.items() if inspect.isdatadescriptor(value)
            ],
        },
    }


def _sobol_directions() -> list[str]:
    state = torch.quasirandom.SobolEngine(_SOBOL_DIMENSIONS).sobolstate
    return ["".join(f"{number:08x}" for number in row) for row in state.tolist()]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    facts = {**_list(sys.argv[2:]), "sobol_directions": _sobol_directions()}
    Path(sys.argv[1]).write_text(json.dumps(facts), "utf-8")
