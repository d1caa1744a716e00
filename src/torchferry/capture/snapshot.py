"""Sees what running a model changes in it, and undoes that."""

import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

import torch

from torchferry.capture.private import write_count

MOST_NESTED_OBJECTS = 6
MOST_PARAMETER_BYTES = 64 * 2**20
"""Past this, a parameter's contents are saved only if it is known to be written."""
_REGISTRIES = ("_modules", "_parameters", "_buffers")
_ABSENT = object()

Table = dict[Any, Any] | list[Any] | deque[Any] | set[Any]


def _entries(table: Table | tuple[Any, ...]) -> dict[Any, Any]:
    if isinstance(table, set):
        return {id(item): item for item in table}
    return dict(table) if isinstance(table, dict) else dict(enumerate(table))


def _refill(table: Table, entries: dict[Any, Any]) -> None:
    table.clear()
    if isinstance(table, list | deque):
        table.extend(entries.values())
    elif isinstance(table, set):
        table.update(entries.values())
    else:
        table.update(entries)


def _is_same(old: Any, new: Any) -> bool:
    is_plain = isinstance(old, int | float | str) and type(old) is type(new)
    return old is new or (is_plain and old == new)


def _is_users_object(item: Any) -> bool:
    """Loggers, locks, graphs and the like hold nothing of the model's."""
    package = type(item).__module__.partition(".")[0]
    is_library = package == "torch" or package in sys.stdlib_module_names
    has_fields = type(getattr(item, "__dict__", None)) is dict
    return isinstance(item, types.SimpleNamespace) or (has_fields and not is_library)


def _joined(path: str, key: Any) -> str:
    return path if key in _REGISTRIES else f"{path}.{key}".lstrip(".")


class Snapshot:
    """As a context manager, it puts everything back on leaving."""

    def __init__(self, module: torch.nn.Module, written: Iterable[torch.Tensor] = ()) -> None:
        self._tables: list[tuple[str, Table, dict[Any, Any]]] = []
        self._tensors: list[tuple[str, torch.Tensor, torch.Tensor, int]] = []
        self._seen: set[int] = set()
        self._visit("", module, MOST_NESTED_OBJECTS)
        self._buffers = {id(part._buffers) for part in module.modules()}
        tensors = [tensor for _, tensor, _, _ in self._tensors if not tensor.is_meta]
        if sum(p.nbytes for p in tensors if type(p) is torch.nn.Parameter) > MOST_PARAMETER_BYTES:
            tensors = [tensor for tensor in tensors if type(tensor) is not torch.nn.Parameter]
        self._contents = [(tensor, tensor.detach().clone()) for tensor in (*tensors, *written)]

    def _visit(self, path: str, item: Any, objects_left: int) -> None:
        if id(item) in self._seen or isinstance(item, int | float | str):
            return
        self._seen.add(id(item))
        if type(item) in (torch.Tensor, torch.nn.Parameter):
            if item.layout == torch.strided and not item.is_inference():
                self._tensors.append((path, item, item.data, write_count(item)))
        elif isinstance(item, dict | list | deque | set | tuple):
            entries = _entries(item)
            if not isinstance(item, tuple):
                self._tables.append((path, item, entries))
            for key, inner in entries.items():
                self._visit(_joined(path, key), inner, objects_left)
        elif isinstance(item, torch.nn.Module):
            self._visit(path, vars(item), objects_left)
        elif objects_left and _is_users_object(item):
            self._visit(path, vars(item), objects_left - 1)

    def changes(self, state: Iterable[torch.Tensor] = ()) -> Iterator[tuple[str, Any]]:
        """Each path that has changed, with its new value. Buffers and `state` do not count."""
        for path, table, old in self._tables:
            new = _entries(table)
            for key in () if id(table) in self._buffers else old | new:
                if not _is_same(old.get(key, _ABSENT), new.get(key, _ABSENT)):
                    yield _joined(path, key), new.get(key)
        expected = set(map(id, state))
        for path, tensor, data, writes in self._tensors:
            is_written = write_count(tensor) != writes or tensor.data_ptr() != data.data_ptr()
            if is_written and id(tensor) not in expected:
                yield path, tensor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        for _, table, old in self._tables:
            new = _entries(table)
            if list(old) != list(new) or any(old[key] is not new[key] for key in old):
                _refill(table, old)
        with torch.no_grad():
            for _, tensor, data, _ in self._tensors:
                if tensor.data_ptr() != data.data_ptr():
                    tensor.data = data
            # By contents, since a write through `.data` is not counted.
            for tensor, contents in self._contents:
                if not ((tensor == contents) | (tensor.isnan() & contents.isnan())).all():
                    tensor.copy_(contents)
