"""What both formats share: a pickle that refers to storages, whose bytes lie outside it."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from .._core import Array, DType, check_placement, dtypes
from .._core.placement import device
from ..storage import CLASSES, TypedStorage, UntypedStorage, is_storage

CHUNK = 1 << 20
_DTYPES = {UntypedStorage: dtypes.uint8} | {cls: dtype for dtype, cls in CLASSES.items()}


def damaged(why: str) -> RuntimeError:
    return RuntimeError(f"the checkpoint is truncated or damaged: {why}")


class Pickled:
    def __init__(self, obj: object, module: Any, protocol: int, *, legacy: bool) -> None:
        self.protocol = protocol
        self.storages: dict[str, Any] = {}
        self._keys: dict[tuple[int, int], str] = {}
        self._view_metadata = (None,) * legacy
        file = io.BytesIO()
        pickler = type("Pickler", (module.Pickler,), {"persistent_id": self._reference})
        pickler(file, protocol=protocol).dump(obj)
        self.data = file.getvalue()
        # The pickler's class is garbage only to the cycle collector, and must not hold the tensors.
        del pickler.persistent_id  # type: ignore[attr-defined]

    def _reference(self, obj: Any) -> tuple[Any, ...] | None:
        if not is_storage(obj):
            return None
        key = str(len(self.storages))
        if obj.nbytes():
            key = self._keys.setdefault(obj._identity(), key)
        if self.storages.setdefault(key, obj)._element is not obj._element:
            raise RuntimeError(
                "Cannot save multiple tensors that view the same data as different types"
            )
        cls = CLASSES[obj.dtype] if isinstance(obj, TypedStorage) else UntypedStorage
        return ("storage", cls, key, "cpu", obj.size(), *self._view_metadata)


def contents(storage: Any) -> memoryview:
    return memoryview(storage._bytes[: storage.size() * storage.element_size()])


@dataclass(frozen=True)
class Reference:
    dtype: DType
    key: str
    location: str
    nbytes: int

    @staticmethod
    def parse(saved: Any) -> Reference:
        match saved:
            case ("storage", type() as cls, str(key), str(location), int(size), *_) if size >= 0:
                if name := getattr(cls, "_missing_name", None):
                    raise NotImplementedError(f"torch.load of a {name}")
                if cls in _DTYPES:
                    return Reference(_DTYPES[cls], key, location, size * _DTYPES[cls].itemsize)
        raise damaged("a reference to a storage is malformed")


@dataclass(frozen=True)
class Loading:
    unpickler: Any
    options: dict[str, Any]
    map_location: Any

    def unpickle(self, file: IO[bytes], resolve: Callable[[Any], Any]) -> Any:
        cls = type("Unpickler", (self.unpickler,), {"persistent_load": staticmethod(resolve)})
        try:
            return cls(file, **self.options).load()
        except EOFError:
            raise damaged("its pickle ends early") from None
        finally:
            del cls.persistent_load  # type: ignore[attr-defined]

    def storage(self, memory: Array, reference: Reference) -> TypedStorage:
        """On the device that `map_location` chooses, which has to be the CPU."""
        storage, location = UntypedStorage._over(memory), reference.location
        if callable(self.map_location):
            if (moved := self.map_location(storage, location)) is not None:
                storage, location = moved, "cpu"
        elif isinstance(self.map_location, dict):
            location = self.map_location.get(location, location)
        elif self.map_location is not None:
            check_placement(self.map_location)
            location = "cpu"
        if device(location).type != "cpu":
            raise RuntimeError(
                f"Attempting to deserialize object on the device {location}, but this build of "
                "torch has only the CPU. Use torch.load with map_location='cpu'."
            )
        return TypedStorage(wrap_storage=storage, dtype=reference.dtype)


def read_into(memory: Array, file: IO[bytes]) -> None:
    """In pieces, so that a large storage is never in memory twice."""
    view, done = memory.data, 0
    while done < len(view):
        piece = file.read(min(CHUNK, len(view) - done))
        if not piece:
            raise damaged("a storage ends early")
        view[done : done + len(piece)] = piece
        done += len(piece)
