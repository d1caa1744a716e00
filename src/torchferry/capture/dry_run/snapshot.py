"""Sees what running a model changes, and undoes that.

It watches all that the model holds, and the globals, classes and closures that the user's code
names as it runs. One object leads to another only through an attribute that this code names, so a
model that refers to its application does not bring the whole process with it.
"""

import contextlib
import functools
import inspect
import io
import random
import sys
import threading
import traceback
import types
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch

from torchferry.capture.compat.dispatch import real_tensors
from torchferry.capture.dry_run import locations
from torchferry.capture.dry_run.locations import (
    ABSENT,
    Change,
    Elements,
    Place,
    Table,
    Variable,
    joined,
)
from torchferry.capture.user_code import (
    Footprint,
    Site,
    is_users,
    is_users_class,
    is_users_scope,
    names_in,
)

MOST_PARAMETER_BYTES = 64 * 2**20
"""Past this, a parameter's contents are saved only if it is known to be written."""
_PLAIN = (int, float, complex, str, bytes, type(None))
_CONTAINERS = (dict, list, deque, set, tuple)
_PACKAGES_OF_RECORDS = ("types", "argparse", "collections", "queue", "pyro", "transformers")
_WRAPPED = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
}
_GLOBAL_GENERATORS = {
    "random": ("Python's global generator", random.random.__self__),  # type: ignore[attr-defined]
    "numpy.random": ("NumPy's global generator", np.random.mtrand._rand),
}
_SEEDING = {
    function.__code__
    for function in (
        random.Random.seed,
        random.SystemRandom.random,
        random.SystemRandom.getrandbits,
    )
}


def is_record(item: Any) -> bool:
    """Whether its attributes may be a model's. Loggers, locks, graphs and the like have none."""
    kind = type(item)
    is_known = str(kind.__module__).partition(".")[0] in _PACKAGES_OF_RECORDS
    return is_known or is_users_class(kind) or isinstance(item, torch.nn.Module | threading.local)


def slots_of(item: Any) -> list[str]:
    kind = type(item)
    names = (name for base in kind.__mro__[:-1] for name in vars(base) if "__slots__" in vars(base))
    return [
        name for name in names if isinstance(getattr(kind, name, None), types.MemberDescriptorType)
    ]


def _is_watchable(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    is_usual = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_usual and is_dense and not tensor.is_meta and not tensor.is_inference()


class Snapshot:
    """As a context manager, it puts everything back on leaving."""

    def __init__(
        self,
        module: torch.nn.Module,
        written: Iterable[torch.Tensor] = (),
        footprint: Footprint | None = None,
    ) -> None:
        self._footprint = {} if footprint is None else footprint
        self._places: list[Place] = []
        self._elements: dict[int, list[Elements]] = defaultdict(list)
        """By the address of their storage."""
        self._seen: dict[object, Any] = {}
        self._used: set[str | types.CodeType] = set()
        self._waiting: dict[str | types.CodeType, list[tuple[str, Any]]] = defaultdict(list)
        """What to visit once the user's code names this attribute, or runs this function."""
        self._namespaces: list[tuple[str, Any]] = []
        self._iterators: list[str] = []
        self.unseeded: Site | None = None
        """Where the code drew from the system's entropy, as a generator with no seed does."""
        self._queue: deque[tuple[str, Any]] = deque([("", module)])
        self.saves_parameters = sum(p.nbytes for p in _parameters(module)) <= MOST_PARAMETER_BYTES
        self._walk()
        for code, scope in self._footprint.items():
            self._include(code, scope)
        for tensor in written:
            self._visit("", tensor)
            for elements in self._sharing(tensor):
                elements.save()

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Inside, whatever code the user runs joins the footprint, and is watched from then on."""

        def on_call(frame: types.FrameType, _event: str, _argument: Any) -> None:
            if id(frame.f_code) in settled:
                return
            if not (is_users(frame) or _may_seed(frame.f_code)):
                settled[id(frame.f_code)] = frame.f_code
            if _may_seed(frame.f_code) and (site := _asking_for_entropy(frame)):
                self.unseeded = site
            is_new = frame.f_code not in self._footprint and is_users(frame)
            if is_new and _import_depth(frame) == depth:
                self._footprint[frame.f_code] = frame.f_globals
                with real_tensors():
                    self._include(frame.f_code, frame.f_globals)

        settled: dict[int, types.CodeType] = {}  # hashing code is slow
        before, depth = sys.gettrace(), _import_depth(sys._getframe())
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    def before_write(self, tensor: torch.Tensor) -> None:
        for elements in self._sharing(tensor):
            elements.save()
            elements.is_written = True

    def changes(self) -> list[Change]:
        return [change for place in self._places for change in place.changes()]

    def iterators(self) -> list[str]:
        """Those that the code names. Where they stand can be neither seen nor put back."""
        return [path for path in self._iterators if _last_name(path) in self._used]

    def restore(self) -> None:
        for change in self.changes():
            change.undo()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.restore()

    def _sharing(self, tensor: torch.Tensor) -> list[Elements]:
        is_stored = _is_watchable(tensor) and tensor.numel()
        return self._elements.get(tensor.untyped_storage().data_ptr(), []) if is_stored else []

    def _include(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        names = names_in(code)
        for name in names.variables:
            self._watch_variable(name, scope, name)
        self._queue.extend((name, sys.modules.get(name)) for name in names.imports)
        keys: list[str | types.CodeType] = [code, *names.attributes, *code.co_freevars]
        for key in keys:
            if key not in self._used:
                self._used.add(key)
                self._queue.extend(self._waiting.pop(key, ()))
                for path, holder in self._namespaces if isinstance(key, str) else ():
                    self._watch_variable(joined(path, key), holder, str(key))
        self._walk()

    def _walk(self) -> None:
        while self._queue:
            self._visit(*self._queue.popleft())

    def _follow(self, key: str | types.CodeType, path: str, item: Any) -> None:
        (self._queue if key in self._used else self._waiting[key]).append((path, item))

    def _watch_variable(self, path: str, holder: Any, name: str) -> None:
        if (id(holder), name) not in self._seen:
            self._seen[id(holder), name] = holder
            variable = Variable(path, holder, name)
            self._places.append(variable)
            self._queue.append((path, variable.old))

    def _visit(self, path: str, item: Any) -> None:
        if type(item) in _PLAIN or item is ABSENT or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, torch.Tensor):
            self._visit_tensor(path, item)
        elif locations.has_contents(item):
            names = (name for name, one in _GLOBAL_GENERATORS.values() if one is item)
            self._places.append(locations.Contents(next(names, path), item))
        elif isinstance(item, types.ModuleType):
            self._visit_python_module(item)
        elif isinstance(item, type):
            self._visit_class(item)
        elif isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif type(item) in _WRAPPED:
            parts = (getattr(item, name) for name in _WRAPPED[type(item)])
            self._queue.extend((path, part) for part in parts)
        elif locations.is_empty_cache(item):
            self._places.append(locations.EmptyCache(f"the cache of {item.__name__}", item))
        elif isinstance(item, _CONTAINERS) or is_record(item):
            self._visit_object(path, item)
        elif isinstance(item, Iterator) and not isinstance(item, io.IOBase):
            self._iterators.append(path)
        elif inspect.isroutine(item):  # as Cython compiles NumPy's
            self._queue.append((path, getattr(item, "__self__", None)))

    def _visit_tensor(self, path: str, tensor: torch.Tensor) -> None:
        if _is_watchable(tensor):
            elements = Elements(path, tensor)
            self._places += [elements, Table(path, vars(tensor), is_ordered=False)]
            self._elements[tensor.untyped_storage().data_ptr()].append(elements)
            if self.saves_parameters or type(tensor) is not torch.nn.Parameter:
                elements.save()

    def _visit_object(self, path: str, item: Any) -> None:
        if isinstance(item, _CONTAINERS):
            if not isinstance(item, tuple):
                self._places.append(Table(path, item))
            inner = locations.entries(item).items()
            self._queue.extend((joined(path, k), x) for k, x in inner if type(x) not in _PLAIN)
        if not is_record(item):
            return
        self._queue.append((path, type(item)))
        for name in slots_of(item):
            self._watch_variable(joined(path, name), item, name)
        attributes = getattr(item, "__dict__", None)
        if not isinstance(attributes, dict) or attributes is item:
            return
        self._places.append(Table(path, attributes, is_ordered=False))
        is_open = isinstance(item, torch.nn.Module) or not is_users_class(type(item))
        for name, value in attributes.items():
            if is_open or not is_record(value) or callable(value):
                self._queue.append((joined(path, name), value))
            else:
                self._follow(name, joined(path, name), value)

    def _visit_python_module(self, module: types.ModuleType) -> None:
        name = vars(module).get("__name__", "")
        if name in _GLOBAL_GENERATORS:
            self._queue.append(_GLOBAL_GENERATORS[name])
        elif name == "numpy":
            self._follow("random", name, np.random)
        elif is_users_scope(vars(module)):
            self._open_namespace(name, vars(module))

    def _visit_class(self, kind: type) -> None:
        if is_users_class(kind):
            self._open_namespace(kind.__name__, kind)
            self._queue.extend((base.__name__, base) for base in kind.__bases__)
            self._queue.extend((n, x) for n, x in vars(kind).items() if hasattr(type(x), "__get__"))

    def _open_namespace(self, path: str, holder: Any) -> None:
        self._namespaces.append((path, holder))
        for name in sorted(key for key in self._used if isinstance(key, str)):
            self._watch_variable(joined(path, name), holder, name)

    def _visit_function(self, function: types.FunctionType) -> None:
        code, name = function.__code__, function.__name__
        if not is_users_scope(function.__globals__):
            self._queue.append((name, vars(function).get("__wrapped__")))
        elif code not in self._used:
            del self._seen[id(function)]
            self._follow(code, name, function)
        else:
            for variable, holder in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._watch_variable(variable, holder, "cell_contents")
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            self._queue.extend((f"a default argument of {name}", one) for one in defaults)
            self._queue.append((name, vars(function)))


def _may_seed(code: types.CodeType) -> bool:
    return code in _SEEDING or "urandom" in code.co_names


def _asking_for_entropy(frame: types.FrameType) -> Site | None:
    if frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is not None:
        return None
    while frame.f_back and frame.f_globals.get("__name__") in ("random", "secrets"):
        frame = frame.f_back
    # NumPy's RandomState asks even when it is given a seed.
    is_asking = is_users(frame) and "RandomState" not in frame.f_code.co_names
    return Site(frame.f_code, frame.f_lasti, frame.f_lineno) if is_asking else None


def _last_name(path: str) -> str:
    return next(filter(str.isidentifier, reversed(path.split("."))), "")


def _parameters(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    return filter(_is_watchable, module.parameters())


def _import_depth(frame: types.FrameType | None) -> int:
    """What runs while a module is imported is not the model's doing, and must not be undone."""
    return sum(one.f_code.co_name == "_find_and_load" for one, _ in traceback.walk_stack(frame))
