"""The zip format: a pickle, and a member for each storage."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from .._core import Array
from .._missing import refusal
from ..storage import TypedStorage
from ._storages import CHUNK, Loading, Pickled, Reference, contents, damaged, read_into

_ALIGNMENT = 64
_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the name and of the extra fields."""
_PADDING_HEADER, _ZIP64_FIELD = 4, 20


class _Stream:
    """With no `seek`, zipfile counts from the checkpoint's start, and any file will do."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def write(self, data: Any) -> int:
        self._file.write(data)
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()


def write(pickled: Pickled, file: IO[bytes]) -> None:
    members = {
        "data.pkl": memoryview(pickled.data),
        "byteorder": memoryview(b"little"),
        **{f"data/{key}": contents(storage) for key, storage in pickled.storages.items()},
        "version": memoryview(b"3\n"),
    }
    stream: Any = _Stream(file)
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            info, is_large = zipfile.ZipInfo(f"archive/{name}"), len(data) >= 1 << 30
            header = _LOCAL_HEADER.size + len(info.filename) + _PADDING_HEADER
            padding = -(stream.tell() + header + _ZIP64_FIELD * is_large) % _ALIGNMENT
            info.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=is_large) as member:
                for start in range(0, len(data), CHUNK):
                    member.write(data[start : start + CHUNK])


def read(file: IO[bytes], loading: Loading, *, mmap: bool) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            return _Reader(archive, file, loading, mmap).load()
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise damaged(str(error) or "it ends early") from None


class _Reader:
    def __init__(
        self, archive: zipfile.ZipFile, file: IO[bytes], loading: Loading, mmap: bool
    ) -> None:
        self._archive, self._file, self._loading = archive, file, loading
        self._members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        self._mapped = np.asarray(np.memmap(file, np.uint8, "c")) if mmap else None
        self._storages: dict[str, TypedStorage] = {}
        for info in self._members.values():
            if info.header_offset < 0:
                raise damaged("its start is missing")
            if not info.CRC:  # PyTorch can be told to leave checksums out
                del info.CRC

    def load(self) -> Any:
        if "constants.pkl" in self._members:
            raise NotImplementedError(
                refusal("Loading TorchScript") + "; `torchferry build` compiles such a file"
            )
        if "data.pkl" not in self._members:
            raise RuntimeError("this zip file is not a PyTorch checkpoint: it has no data.pkl")
        if "byteorder" in self._members and self._text("byteorder") != b"little":
            raise NotImplementedError(refusal("torch.load of a big-endian checkpoint"))
        return self._loading.unpickle(io.BytesIO(self._text("data.pkl")), self._resolve)

    def _text(self, name: str) -> bytes:
        return self._archive.read(self._members[name])

    def _resolve(self, saved: Any) -> TypedStorage:
        reference = Reference.parse(saved)
        if reference.key not in self._storages:
            storage = self._loading.storage(self._memory(reference), reference)
            self._storages[reference.key] = storage
        # Empty tensors of different dtypes may share a key.
        untyped = self._storages[reference.key].untyped()
        return TypedStorage(wrap_storage=untyped, dtype=reference.dtype)

    def _memory(self, reference: Reference) -> Array:
        info = self._members.get(f"data/{reference.key}")
        if info is None or not 0 <= info.file_size - reference.nbytes < reference.dtype.itemsize:
            raise damaged(f"storage {reference.key} is missing, or of the wrong size")
        with self._archive.open(info) as member:
            if self._mapped is not None and info.compress_type == zipfile.ZIP_STORED:
                lengths = _LOCAL_HEADER.unpack_from(self._mapped.data, info.header_offset)
                start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
                if not start % _ALIGNMENT and start + reference.nbytes <= self._mapped.size:
                    # Through a memoryview, so that the whole file is not taken for the storage.
                    part = self._mapped.data[start : start + reference.nbytes]
                    return np.frombuffer(part, np.uint8)
            memory = np.empty(reference.nbytes, np.uint8)
            read_into(memory, member)
        return memory
