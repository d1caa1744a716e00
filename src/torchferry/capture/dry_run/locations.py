"""The kinds of place where Python keeps a value, each able to say how it changed and to undo it."""

import array
import contextlib
import functools
import pickle
import random
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

ABSENT = object()
_UNSAID = ("_modules", "_parameters", "_buffers", "_held", "_function")
Container = dict[Any, Any] | list[Any] | deque[Any] | set[Any]
GENERATORS = (
    random.Random,
    np.random.RandomState,
    np.random.Generator,
    np.random.BitGenerator,
    torch.Generator,
)
_CACHED_FUNCTION = type(functools.cache(len))


@dataclass(frozen=True, eq=False)
class Change:
    """What was written in place is both `old` and `new`."""

    path: str
    old: Any
    new: Any
    undo: Callable[[], None]


class Place(Protocol):
    def changes(self) -> Iterator[Change]: ...


def joined(path: str, key: Any) -> str:
    name = key if isinstance(key, str | int | tuple) else type(key).__name__
    return path if name in _UNSAID else f"{path}.{name}".lstrip(".")


def as_written(path: str) -> str:
    """Without the modules that capture wraps around the user's."""
    return re.sub(r"^(\d\.)?(called\.\d+\.|model\.)*", "", path)


def entries(container: Container | tuple[Any, ...]) -> dict[Any, Any]:
    if isinstance(container, set):
        return {id(item): item for item in container}
    if isinstance(container, dict):  # a subclass's own `items` may load what it maps
        return dict((OrderedDict if isinstance(container, OrderedDict) else dict).items(container))
    return dict(enumerate(container))


def _is_same(old: Any, new: Any) -> bool:
    is_plain = isinstance(old, int | float | str) and type(old) is type(new)
    return old is new or (is_plain and old == new)


class Table:
    """A container, or the attributes of an object."""

    def __init__(self, path: str, container: Container, is_ordered: bool = True) -> None:
        self._path, self._container, self.old = path, container, entries(container)
        self._is_ordered = is_ordered

    def changes(self) -> Iterator[Change]:
        now, is_keyed = entries(self._container), isinstance(self._container, dict)
        if now.keys() != self.old.keys() and not is_keyed:
            yield Change(self._path, self._container, self._container, self._refill)
            return
        kept = [key for key in self.old if key in now]
        if is_keyed and self._is_ordered and kept != [key for key in now if key in self.old]:
            yield Change(self._path, self._container, self._container, self._refill)
        for number, key in enumerate(self.old | now):
            old, new = self.old.get(key, ABSENT), now.get(key, ABSENT)
            if not _is_same(old, new):
                undo = self._refill if new is ABSENT else functools.partial(self._put, key, old)
                name = number if "_hooks" in self._path else key  # a hook's key is never reused
                yield Change(joined(self._path, name), old, new, undo)

    def _put(self, key: Any, old: Any) -> None:
        container: Any = self._container
        if old is not ABSENT:
            container[key] = old
        elif key in container:
            del container[key]

    def _refill(self) -> None:
        self._container.clear()
        if isinstance(self._container, list | deque):
            self._container.extend(self.old.values())
        elif isinstance(self._container, set):
            self._container.update(self.old.values())
        else:
            for key, old in self.old.items():
                self._container[key] = old


class Variable:
    """One name in a module's globals, a class, a closure or an object with slots."""

    def __init__(self, path: str, holder: Any, name: str) -> None:
        self._path, self._holder, self._name = path, holder, name
        self.old = self._value()

    def _value(self) -> Any:
        if isinstance(self._holder, dict | type):
            table = self._holder if isinstance(self._holder, dict) else vars(self._holder)
            return table.get(self._name, ABSENT)
        with contextlib.suppress(AttributeError, ValueError):  # an empty slot or cell
            return object.__getattribute__(self._holder, self._name)
        return ABSENT

    def changes(self) -> Iterator[Change]:
        if not _is_same(self.old, new := self._value()):
            yield Change(self._path, self.old, new, self._undo)

    def _undo(self) -> None:
        kind: Any = type if isinstance(self._holder, type) else object
        put, delete = kind.__setattr__, kind.__delattr__
        if isinstance(self._holder, dict):
            put, delete = dict.__setitem__, dict.__delitem__
        if self.old is ABSENT:
            delete(self._holder, self._name)
        else:
            put(self._holder, self._name, self.old)


def has_contents(item: Any) -> bool:
    """Whether it changes in place with no attribute or entry to show for it."""
    if isinstance(item, np.ndarray):
        return item.flags.writeable and not item.dtype.hasobject and not isinstance(item, np.memmap)
    is_known = isinstance(item, (*GENERATORS, bytearray, array.array))
    return is_known and not isinstance(item, random.SystemRandom)


def contents(item: Any) -> bytes:
    if isinstance(item, np.random.Generator):
        return contents(item.bit_generator)
    if isinstance(item, np.random.BitGenerator):
        return pickle.dumps(item.state)
    if isinstance(item, np.random.RandomState):
        return pickle.dumps(item.get_state(legacy=False))
    if isinstance(item, random.Random):
        return pickle.dumps(item.getstate())
    return np.asarray(item.get_state() if isinstance(item, torch.Generator) else item).tobytes()


def _put_contents(item: Any, saved: bytes) -> None:
    if isinstance(item, np.random.Generator):
        _put_contents(item.bit_generator, saved)
    elif isinstance(item, np.random.BitGenerator):
        item.state = pickle.loads(saved)
    elif isinstance(item, np.random.RandomState):
        item.set_state(pickle.loads(saved))
    elif isinstance(item, random.Random):
        item.setstate(pickle.loads(saved))
    elif isinstance(item, torch.Generator):
        item.set_state(torch.frombuffer(bytearray(saved), dtype=torch.uint8))
    elif isinstance(item, np.ndarray):
        item[...] = np.frombuffer(saved, item.dtype).reshape(item.shape)
    else:
        item[:] = array.array(item.typecode, saved) if isinstance(item, array.array) else saved


class Contents:
    """Of an array or a random generator."""

    def __init__(self, path: str, item: Any) -> None:
        self._path, self._item, self._old = path, item, contents(item)

    def changes(self) -> Iterator[Change]:
        if contents(self._item) != self._old:
            undo = functools.partial(_put_contents, self._item, self._old)
            yield Change(self._path, self._item, self._item, undo)


def is_empty_cache(item: Any) -> bool:
    return isinstance(item, _CACHED_FUNCTION) and not item.cache_info().currsize


class EmptyCache:
    """Of `functools.cache`, which shows only how full it is."""

    def __init__(self, path: str, function: Any) -> None:
        self._path, self._function = path, function

    def changes(self) -> Iterator[Change]:
        if not is_empty_cache(self._function):
            yield Change(self._path, self._function, self._function, self._function.cache_clear)


class Elements:
    """Of a tensor. A write through `.data` is not counted, so they are compared with a copy."""

    def __init__(self, path: str, tensor: torch.Tensor) -> None:
        self._path, self.tensor, self._data = path, tensor, tensor.data
        self._copy: torch.Tensor | None = None
        self.is_written = False
        """Perhaps with the values that it had."""

    def save(self) -> None:
        if self._copy is None:
            self._copy = self._data.clone()

    def _differs(self) -> bool:
        now, then = self._data, self._copy
        if then is None or torch.equal(now, then):
            return False
        return not ((now == then) | (now.isnan() & then.isnan())).all()

    def changes(self) -> Iterator[Change]:
        if self.is_written or not self._is_in_place() or self._differs():
            yield Change(self._path, self.tensor, self.tensor, self._undo)

    def _is_in_place(self) -> bool:
        return self.tensor.is_set_to(self._data) or not (self._data.numel() or self.tensor.numel())

    def _undo(self) -> None:
        self.is_written = False
        if not self._is_in_place():
            self.tensor.data = self._data
        if self._copy is not None and self._differs():
            self._data.copy_(self._copy)
