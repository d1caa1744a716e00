"""The format before PyTorch 1.6, which pickled tensors still use: five pickles, then the bytes."""

from __future__ import annotations

import pickle
import struct
from typing import IO, Any

import numpy as np

from .._missing import refusal
from ..storage import TypedStorage
from ._storages import Loading, Pickled, Reference, contents, damaged, read_into

_MAGIC, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_SYSTEM = {
    "protocol_version": _VERSION,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}
_COUNT = struct.Struct("<q")


def write(pickled: Pickled, file: IO[bytes]) -> None:
    for header in _MAGIC, _VERSION, _SYSTEM:
        file.write(pickle.dumps(header, pickled.protocol))
    file.write(pickled.data)
    file.write(pickle.dumps(list(pickled.storages), pickled.protocol))
    for storage in pickled.storages.values():
        file.write(_COUNT.pack(storage.size()))
        file.write(contents(storage))


def read(file: IO[bytes], loading: Loading) -> Any:
    start = file.tell()
    room = file.seek(0, 2) - start
    file.seek(start)
    head = file.read(32)
    if _MAGIC.to_bytes(10, "little") not in head and str(_MAGIC).encode() not in head:
        raise pickle.UnpicklingError(f"this is not a PyTorch checkpoint: it starts with {head!r}")
    file.seek(start)
    unread: dict[str, TypedStorage] = {}

    def resolve(saved: Any) -> Any:
        nonlocal room
        match saved:
            case ("module", cls, *_):
                return cls
        reference = Reference.parse(saved)
        if reference.key not in unread:
            room -= reference.nbytes
            if room < 0:
                raise damaged("its storages are larger than the file")
            memory = np.zeros(reference.nbytes, np.uint8)
            unread[reference.key] = loading.storage(memory, reference)
        storage = TypedStorage(wrap_storage=unread[reference.key].untyped(), dtype=reference.dtype)
        match saved[5:]:
            case ((_, int(offset), int(size)),) if offset >= 0 and size >= 0:
                storage = storage[offset : offset + size]
        storage._is_read = False
        return storage

    _, version, system = (loading.unpickle(file, resolve) for _ in range(3))
    if version != _VERSION or not isinstance(system, dict):
        raise damaged(f"it claims the format {version}")
    if not system.get("little_endian", True):
        raise NotImplementedError(refusal("torch.load of a big-endian checkpoint"))
    result = loading.unpickle(file, resolve)
    keys = loading.unpickle(file, resolve)
    if not isinstance(keys, list) or sorted(map(str, keys)) != sorted(unread):
        raise damaged("it does not hold the storages that it refers to")
    for key in keys:
        storage = unread[str(key)]
        if file.read(_COUNT.size) != _COUNT.pack(storage.size()):
            raise damaged(f"storage {key} is missing, or of the wrong size")
        read_into(storage._bytes, file)
    return result
