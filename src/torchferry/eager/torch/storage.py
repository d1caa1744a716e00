"""Storages: the memory under a tensor and its views, which is what checkpoints hold."""

from __future__ import annotations

import io
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._core import Array, DType, Tensor, check_placement, dtypes, strides, wrap
from ._core.placement import CPU
from ._missing import fallback, refusal


class _Storage:
    _bytes: Array
    _element: DType = dtypes.uint8
    _is_read = True
    """The legacy format has a storage's bytes after the tensors that use them."""
    device = CPU
    is_cuda = False

    @classmethod
    def _over(cls, memory: Array) -> Any:
        storage = object.__new__(cls)
        storage._bytes = memory
        return storage

    def _like(self, memory: Array) -> Any:
        storage = self._over(memory)
        storage._element = self._element
        return storage

    def _elements(self) -> Tensor:
        return wrap(self._bytes[: self.size() * self.element_size()].view(self._element._numpy))

    def _identity(self) -> tuple[int, int]:
        """It holds only while this object lives."""
        return strides.address(self._bytes), self._bytes.size

    def data_ptr(self) -> int:
        return strides.address(self._bytes) if self._bytes.size else 0

    def nbytes(self) -> int:
        return self._bytes.size

    def element_size(self) -> int:
        return self._element.itemsize

    def size(self) -> int:
        return self._bytes.size // self._element.itemsize

    __len__ = size

    def untyped(self) -> UntypedStorage:
        return UntypedStorage._over(self._bytes)

    def tolist(self) -> list[Any]:
        return self._elements().tolist()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._elements()._array, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self._elements()[operator.index(index)].item()
        if index.step not in (None, 1):
            raise RuntimeError("Trying to slice a storage with a step other than 1")
        return self._like(self._elements()._array[index].view(np.uint8))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._elements()[index] = value

    def fill_(self, value: Any) -> Any:
        self._elements().fill_(value)
        return self

    def clone(self) -> Any:
        return self._like(self._bytes.copy())

    __copy__ = clone

    def cpu(self) -> Any:
        return self

    def is_shared(self) -> bool:
        return False

    is_pinned = is_shared

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        key = ("torch", self._identity())
        if key not in memo:
            memo[key] = self._bytes.copy(), self._bytes
        return self._like(memo[key][0])

    def __reduce__(self) -> tuple[Any, ...]:
        from .serialization import save

        file = io.BytesIO()
        save(self, file, _use_new_zipfile_serialization=False)
        return _load_from_bytes, (file.getvalue(),)

    def __getattr__(self, name: str) -> Any:
        if name in ("byteswap", "copy_", "cuda", "pin_memory", "resize_", "share_memory_", "to"):
            raise NotImplementedError(refusal(f"torch.{type(self).__name__}.{name}"))
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"[torch.storage.{type(self).__name__}(device=cpu) of size {self.size()}]"


class UntypedStorage(_Storage):
    def __init__(self, size: int | Sequence[int] = 0, *, device: object = None) -> None:
        check_placement(device)
        is_size = isinstance(size, int)
        self._bytes = np.zeros(size, np.uint8) if is_size else np.array(size, np.uint8).ravel()

    @staticmethod
    def from_file(filename: str, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        if nbytes > os.path.getsize(filename):
            raise RuntimeError(f"file <{filename}> is smaller than the {nbytes} bytes asked for")
        if not nbytes:
            return UntypedStorage()
        mapped = np.memmap(filename, np.uint8, "r+" if shared else "c", shape=(nbytes,))
        return UntypedStorage._over(np.asarray(mapped))


class TypedStorage(_Storage):
    def __init__(
        self,
        size: int | Sequence[Any] = 0,
        *,
        wrap_storage: UntypedStorage | None = None,
        dtype: DType | None = None,
        device: object = None,
        _internal: bool = False,
    ) -> None:
        check_placement(device)
        self._element = dtypes.as_dtype(dtype, vars(type(self)).get("_element"))
        if wrap_storage is not None:
            self._bytes = wrap_storage._bytes
        elif isinstance(size, int):
            self._bytes = np.zeros(size * self._element.itemsize, np.uint8)
        else:
            self._bytes = dtypes.converted(np.ravel(size), self._element).copy().view(np.uint8)

    @property
    def dtype(self) -> DType:
        return self._element

    def _new_shared(self, size: int, *, device: object = None) -> TypedStorage:
        """A loader's worker collates into this. It is in this process, so all memory is shared."""
        return TypedStorage(size, dtype=self._element, device=device)

    _untyped_storage = property(_Storage.untyped)


CLASSES: dict[DType, type[TypedStorage]] = {
    dtype: type(f"{name}Storage", (TypedStorage,), {"_element": dtype, "__module__": "torch"})
    for dtype, name in dtypes.SCALAR_NAMES.items()
    if not name.startswith("UInt")
}
"""Such as torch.FloatStorage, by which a checkpoint names a dtype. The newer dtypes have none."""


def is_storage(obj: object, /) -> bool:
    return isinstance(obj, _Storage)


def array_over(storage: Any, dtype: DType, offset: Any, size: Any, stride: Any) -> Array:
    """All in elements. The numbers may come from a damaged file, so each one is checked."""
    if not isinstance(storage, _Storage) or not isinstance(dtype, DType):
        raise RuntimeError("a tensor needs a storage and a dtype")
    offset, *numbers = map(operator.index, (offset, *size, *stride))
    size, stride = numbers[: len(size)], numbers[len(size) :]
    described = f"size {size}, stride {stride} and offset {offset}"
    if len(size) != len(stride) or min([offset, *numbers]) < 0:
        raise RuntimeError(f"no tensor has {described}")
    last = offset + sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    if 0 not in size and (last + 1) * dtype.itemsize > storage.nbytes():
        raise RuntimeError(
            f"a tensor of {described} is out of bounds for a storage of {storage.nbytes()} bytes"
        )
    try:
        if 0 in size:
            return np.empty(size, dtype._numpy)
        steps = [step * dtype.itemsize for step in stride]
        return np.ndarray(size, dtype._numpy, storage._bytes, offset * dtype.itemsize, steps)
    except (ValueError, OverflowError):
        raise RuntimeError(f"no tensor has {described}") from None


def _load_from_bytes(b: bytes) -> Any:
    from .serialization import load

    return load(io.BytesIO(b), weights_only=False)


__getattr__ = fallback(__name__)
