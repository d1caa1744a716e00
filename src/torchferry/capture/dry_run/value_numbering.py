"""Value numbering for eager runs: tensors get the same number if the same operators made them from
the same sources. Equal numbers mean equal results for any values of the inputs."""

import ctypes
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.distributions import Distribution, Transform

from torchferry.capture.compat.dispatch import written_arguments
from torchferry.capture.dry_run import locations
from torchferry.capture.dry_run.snapshot import is_record, slots_of

_MOST_NESTING = 32
aten = torch.ops.aten
_OVERWRITING = {aten.copy_.default, aten.fill_.Scalar, aten.fill_.Tensor, aten.zero_.default}


class _Origin(NamedTuple):
    number: int
    varies: bool
    """An input, the state or a random draw went into it."""


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
    return tensor.untyped_storage() if is_plain and tensor.layout == torch.strided else None


def _is_whole(tensor: torch.Tensor) -> bool:
    storage = _storage(tensor)
    return storage is not None and tensor.is_contiguous() and tensor.nbytes == storage.nbytes()


def _leaves(arguments: Iterable[Any]) -> list[Any]:
    """An operator's lists do not nest, and pytree would take most of a dry run's time."""
    return [x for one in arguments for x in (one if isinstance(one, list | tuple) else (one,))]


def _tensors(arguments: Iterable[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in _leaves(arguments) if isinstance(leaf, torch.Tensor)]


class ValueNumbering:
    """Numbers belong to storages, so that a write shows in every view."""

    def __init__(
        self, parameters: Iterable[torch.Tensor], before_write: Callable[[torch.Tensor], None]
    ) -> None:
        self._origins = weakref.WeakKeyDictionary[torch.UntypedStorage, _Origin]()
        self._before_write, self._call = before_write, ""
        for storage in map(_storage, parameters):
            if storage is not None:
                self._origins[storage] = _Origin(storage.data_ptr(), False)

    def begin(self, call: str, sources: Iterable[torch.Tensor]) -> None:
        """The sources, and the draws that follow, are unlike those of any other call."""
        self._call = call
        for index, storage in enumerate(map(_storage, sources)):
            if storage is not None:
                self._origins[storage] = _Origin(hash((call, index)), True)

    def varies(self, tensor: torch.Tensor) -> bool:
        return self._origin(tensor).varies

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """For `InterceptingOperators`."""
        leaves, written = (
            _leaves((*args, *kwargs.values())),
            written_arguments(operator, args, kwargs),
        )
        if operator in _OVERWRITING and _is_whole(args[0]):  # what it held no longer matters
            leaves[0] = args[0].dtype, args[0].shape
        draws = torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())
        draws &= not any(isinstance(one, torch.nn.Parameter) for one in written)  # a lazy layer
        described = [self._view(x) if isinstance(x, torch.Tensor) else repr(x) for x in leaves]
        number = hash((operator, self._call * draws, *kwargs, *described))
        varies = draws or any(self.varies(x) for x in leaves if isinstance(x, torch.Tensor))
        written = _tensors(written)
        for tensor in written:
            self._before_write(tensor)
        result = operator(*args, **kwargs)
        stores = map(_storage, _tensors(result if isinstance(result, tuple) else [result]))
        made = [one for one in stores if one is not None and one not in self._origins]
        for index, storage in enumerate(dict.fromkeys([*map(_storage, written), *made])):
            if storage is not None:
                self._origins[storage] = _Origin(hash((number, index)), varies)
        return result

    def described(self, item: Any, within: tuple[int, ...] = ()) -> Hashable:
        """Equal for two Python values if later code could not tell them apart."""
        if id(item) in within or len(within) > _MOST_NESTING:
            return None
        if isinstance(item, torch.Tensor):
            return self._view(item)
        if locations.has_contents(item):
            return locations.contents(item)
        if isinstance(item, int | float | complex | str | bytes | np.generic | range | slice):
            return repr(item)
        if isinstance(item, set | frozenset):
            return frozenset(self.described(one, (*within, id(item))) for one in item)
        parts = _parts(item).items()
        inner = tuple(self.described(x, (*within, id(item))) for pair in parts for x in pair)
        return (type(item), inner) if inner or not isinstance(item, Iterator) else object()

    def _view(self, tensor: torch.Tensor) -> Hashable:
        if _storage(tensor) is None:
            return None
        layout = tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return self._origin(tensor).number, layout

    def _origin(self, tensor: torch.Tensor) -> _Origin:
        """A tensor that no operator here has made is a constant, and known by its bytes."""
        storage = _storage(tensor)
        if storage is None or tensor.device.type != "cpu":
            return _Origin(0, True)
        if storage not in self._origins:
            memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
            self._origins[storage] = _Origin(zlib.crc32(memory), False)
        return self._origins[storage]


def _parts(item: Any) -> dict[Any, Any]:
    if isinstance(item, dict | list | deque | tuple):
        return locations.entries(item)
    if closure := getattr(item, "__closure__", None):
        return {
            n: locations.Variable("", one, "cell_contents").old for n, one in enumerate(closure)
        }
    if not (is_record(item) or isinstance(item, Distribution | Transform)):
        return {}
    slots = {name: getattr(item, name, None) for name in slots_of(item)}
    return slots | dict(getattr(item, "__dict__", {}))
