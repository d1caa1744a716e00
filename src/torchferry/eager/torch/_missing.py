"""Names that load on first use, and names that PyTorch has and this build lacks."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

from . import _upstream


class MissingAttributeError(NotImplementedError, AttributeError):
    pass


class MissingModuleError(NotImplementedError, ModuleNotFoundError):
    pass


def refusal(name: str) -> str:
    return f"{name} is not implemented in torchferry's build of torch"


class Missing(type):
    """It can be imported, compared, subclassed and named in `isinstance`; a use of it raises."""

    _missing_name: str

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(refusal(cls._missing_name))

    __bool__ = __iter__ = __call__

    def __getattr__(cls, name: str) -> Missing:
        if name.startswith("__"):
            raise AttributeError(name)
        if name.startswith("_"):
            raise MissingAttributeError(refusal(f"{cls._missing_name}.{name}"))
        return missing(f"{cls._missing_name}.{name}")

    def __setattr__(cls, name: str, value: object) -> None:
        if "_missing_name" in vars(cls) and not name.startswith("__"):
            raise NotImplementedError(refusal(f"{cls._missing_name}.{name}"))
        super().__setattr__(name, value)

    def __getitem__(cls, parameters: object) -> Missing:
        return cls

    def __repr__(cls) -> str:
        return f"<not implemented: {cls._missing_name}>"


@functools.cache
def missing(name: str) -> Missing:
    module, _, own_name = name.rpartition(".")
    return Missing(own_name, (), {"_missing_name": name, "__module__": module})


def fallback(module: str, lazy: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A module's `__getattr__`. `lazy` says, by name, which other module defines it."""
    lacking: dict[str, Missing] = {}

    def __getattr__(name: str) -> Any:
        if name in lacking:
            return lacking[name]
        full_name = f"{module}.{name}"
        if lazy and name in lazy:
            value = getattr(importlib.import_module(lazy[name]), name)
            setattr(sys.modules[module], name, value)
            return value
        if _is_shipped(module, name):
            return importlib.import_module(full_name)
        is_upstream = _lists(_upstream.ATTRIBUTES, module, name) or (
            module in _upstream.SUBMODULES and _lists(_upstream.SUBMODULES, module, name)
        )
        if is_upstream and not name.startswith("__"):
            return lacking.setdefault(name, missing(full_name))
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return __getattr__


def _lists(table: Mapping[str, str], module: str, name: str) -> bool:
    """Of a module that is not in the table, any name may be PyTorch's."""
    return module not in table or f" {name} " in table[module]


def _is_shipped(module: str, name: str) -> bool:
    if not name.isidentifier() or (name.startswith("__") and name != "__future__"):
        return False
    full_name, path = f"{module}.{name}", vars(sys.modules[module]).get("__path__")
    if path is None:
        return False
    # A frozen app has finders of its own.
    others = (finder for finder in sys.meta_path if finder not in (_FINDER, PathFinder))
    finders: tuple[Any, ...] = (
        (PathFinder, *others) if getattr(sys, "frozen", False) else (PathFinder,)
    )
    return full_name in _stand_ins() or any(each.find_spec(full_name, path) for each in finders)


def _stand_ins() -> Mapping[str, Mapping[str, object]]:
    return importlib.import_module("torch._stand_ins").MODULES


class _Finder:
    """Last on `sys.meta_path`, so it is asked only for modules that have no file."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        parent, _, own_name = name.rpartition(".")
        if name in _stand_ins() or _lists(_upstream.SUBMODULES, parent, own_name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        if spec.name not in _stand_ins():
            raise MissingModuleError(refusal(spec.name)) from None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_stand_ins()[module.__name__], __getattr__=fallback(module.__name__))
        # This is how torch.nn, which is PyTorch's own file, comes to refuse what it lacks.
        parent = module.__name__.rpartition(".")[0]
        vars(sys.modules[parent]).setdefault("__getattr__", fallback(parent))


_FINDER = _Finder()
sys.meta_path.append(_FINDER)


def complete_tensor(cls: type) -> None:
    """Give Tensor a refusal for each member that it lacks; `__getattr__` would slow them all."""
    present = set(dir(cls))
    for name in _upstream.TENSOR_METHODS.split():
        if name not in present:
            setattr(cls, name, _refusing(name, NotImplementedError))
    for name in _upstream.TENSOR_PROPERTIES.split():
        if name not in present:
            refuse = _refusing(name, MissingAttributeError)
            setattr(cls, name, property(refuse, refuse))


def _refusing(name: str, error: type[Exception]) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise error(refusal(f"torch.Tensor.{name}"))

    refuse.__name__ = name
    return refuse
