"""Sees what running a model changes in it, and undoes that."""

import types
from collections.abc import Iterable, Iterator
from typing import Any, Self

import torch

from torchferry.capture.private import write_count

_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, torch.Tensor)
_REGISTRIES = ("_modules", "_parameters", "_buffers")
_ABSENT = object()

Table = dict[Any, Any] | list[Any]


def _entries(table: Table) -> dict[Any, Any]:
    return dict(table) if isinstance(table, dict) else dict(enumerate(table))


def _is_same(old: Any, new: Any) -> bool:
    is_plain = isinstance(old, int | float | str) and type(old) is type(new)
    return old is new or (is_plain and old == new)


class Snapshot:
    """As a context manager, it puts everything back on leaving.

    Of the parameters, only those in `written` have their contents saved: they can be huge.
    """

    def __init__(self, module: torch.nn.Module, written: Iterable[torch.Tensor] = ()) -> None:
        self._tables: list[tuple[str, Table, dict[Any, Any]]] = []
        self._tensors: list[tuple[str, torch.Tensor, torch.Tensor, int]] = []
        self._seen: set[int] = set()
        self._visit("", module, enters_objects=True)
        others = (t for _, t, _, _ in self._tensors if not isinstance(t, torch.nn.Parameter))
        self._contents = [(tensor, tensor.detach().clone()) for tensor in (*others, *written)]
        self._buffers = {id(part._buffers) for part in module.modules()}

    def _visit(self, path: str, item: Any, enters_objects: bool) -> None:
        """Enters an object that a module holds, such as a cache, but not the objects within."""
        if id(item) in self._seen:
            return
        self._seen.add(id(item))
        if type(item) in (torch.Tensor, torch.nn.Parameter):
            if item.layout == torch.strided and not item.is_inference():
                self._tensors.append((path, item, item.data, write_count(item)))
        elif isinstance(item, dict | list | tuple):
            entries = _entries(list(item) if isinstance(item, tuple) else item)
            if not isinstance(item, tuple):
                self._tables.append((path, item, entries))
            for key, inner in entries.items():
                self._visit(_joined(path, key), inner, enters_objects)
        elif isinstance(item, torch.nn.Module):
            self._visit(path, vars(item), enters_objects)
        elif (
            enters_objects
            and not isinstance(item, _OPAQUE)
            and type(getattr(item, "__dict__", 0)) is dict
        ):
            self._visit(path, vars(item), enters_objects=False)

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
                table.clear()
                if isinstance(table, dict):
                    table.update(old)
                else:
                    table.extend(old.values())
        with torch.no_grad():
            for _, tensor, data, _ in self._tensors:
                if tensor.data_ptr() != data.data_ptr():
                    tensor.data = data
            written = {id(t) for _, t, _, writes in self._tensors if write_count(t) != writes}
            for tensor, contents in self._contents:
                if id(tensor) in written or (not tensor.is_meta and not tensor.equal(contents)):
                    tensor.copy_(contents)


def _joined(path: str, key: Any) -> str:
    return path if key in _REGISTRIES else f"{path}.{key}".lstrip(".")
