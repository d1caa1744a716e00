"""Tensors, and reading Python's many kinds of array as one."""

from __future__ import annotations

import array
import ctypes
import math
import numbers
import operator
import sys
from collections.abc import Sequence
from typing import Any

from .abi import MAX_RANK
from .elements import DTYPES, LISTS, flatten, numbers_in, pack
from .missing import refuse_missing
from .protocols import Protocols

_BY_TYPESTR = {dtype.typestr: name for name, dtype in DTYPES.items()}
_TYPESTR_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_FORMAT_KINDS = {
    **dict.fromkeys("efdg", "float"),
    **dict.fromkeys("bhilqn", "int"),
    **dict.fromkeys("BHILQNc", "uint"),
}

# Where an argument's elements lie: address, dtype, shape, strides in bytes (None is row-major),
# and the object that keeps the address valid. A plain tuple, as one is made per input and call.
View = tuple[int, str, tuple[int, ...], "tuple[int, ...] | None", object]


class Tensor(Protocols):
    """A row-major array of numbers. `numpy.asarray` reads it without a copy."""

    __slots__ = ("_address", "_memory")
    _address: int
    _memory: bytearray

    def __init__(self, data: object, shape: Sequence[int], dtype: str) -> None:
        """Copy a list, a buffer of `dtype` or raw little-endian bytes, and give it a shape."""
        if not isinstance(dtype, str) or dtype not in DTYPES:
            raise ValueError(f"dtype: expected one of {', '.join(DTYPES)}, got {dtype!r}")
        try:
            shape = tuple(map(operator.index, shape))
        except TypeError:
            raise TypeError(f"shape: expected a sequence of integers, got {shape!r}") from None
        if len(shape) > MAX_RANK or not all(0 <= size < 2**63 for size in shape):
            raise ValueError(f"shape: expected up to {MAX_RANK} sizes, none negative, got {shape}")
        try:
            memory = _copy_elements(data, dtype)
        except ValueError as error:
            raise ValueError(f"data: {error}") from None
        count, size = math.prod(shape), DTYPES[dtype].size
        if len(memory) != count * size:
            raise ValueError(
                f"data: expected {count} elements ({count * size} bytes) for {dtype}{list(shape)}, "
                f"got {len(memory) / size:.15g} ({len(memory)} bytes)"
            )
        self._memory, self._shape, self._dtype = memory or bytearray(1), shape, dtype
        self._address = writable_address(self._memory)

    @property
    def data(self) -> memoryview[Any]:
        """The elements as a flat, typed and writable view. Half types show as their bits."""
        dtype = DTYPES[self._dtype]
        used: Any = memoryview(self._memory)[: math.prod(self._shape) * dtype.size]
        typed: memoryview[Any] = used.cast(dtype.format)
        return typed

    def tolist(self) -> Any:
        """The elements as nested lists, or as one number if the shape is ()."""
        rows: list[Any] = numbers_in(self.data, self._dtype)
        for axis in reversed(range(len(self._shape))):
            size, count = self._shape[axis], math.prod(self._shape[:axis])
            rows = [rows[row * size : (row + 1) * size] for row in range(count)]
        return rows[0]

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._dtype == "bfloat16":
            raise AttributeError("__array_interface__")
        return {
            "version": 3,
            "shape": self._shape,
            "typestr": DTYPES[self._dtype].typestr,
            "data": (self._address, False),
        }

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy asks only for bfloat16, and gets a copy in float32."""
        elements = numbers_in(self.data, self._dtype)
        return sys.modules["numpy"].array(elements, dtype or "float32").reshape(self._shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.data.tobytes(), self._shape, self._dtype)

    def __repr__(self) -> str:
        values = f" {self.tolist()}" if 0 < math.prod(self._shape) <= 16 else ""
        return f"<Tensor {self._dtype}{list(self._shape)}{values}>"


def adopt(memory: bytearray, address: int, shape: tuple[int, ...], dtype: str) -> Tensor:
    """Make a tensor that owns `memory`, which lies at `address`, with no copy and no checks."""
    tensor = Tensor.__new__(Tensor)
    tensor._memory, tensor._address, tensor._shape, tensor._dtype = memory, address, shape, dtype
    return tensor


def writable_address(memory: bytearray | memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def view_of(value: Any, dtype: str, shape: Sequence[int | str]) -> View:
    """Find the elements of an argument that is meant to have this dtype and shape.

    Lists and numbers are converted to `dtype`; arrays keep their own. A ValueError leaves it to
    the caller to name the argument.
    """
    if isinstance(value, Tensor):
        return value._address, value._dtype, value._shape, None, value
    if isinstance(value, (*LISTS, int, float)):
        return _view_of_numbers(value, dtype, shape)
    refuse_missing(value)
    interface = getattr(value, "__array_interface__", None)
    if isinstance(interface, dict):
        if not interface["shape"] and isinstance(value, numbers.Real):
            return _view_of_numbers(value, dtype, shape)
        if isinstance(interface.get("data"), (tuple, bytes)):
            return _view_of_interface(value, interface)
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _view_of_torch(value)
    return _view_of_buffer(_buffer(value, "an array, a buffer, a nested list or a number"))


def _view_of_interface(value: object, interface: dict[str, Any]) -> View:
    typestr, shape, data = interface["typestr"], tuple(interface["shape"]), interface["data"]
    dtype = _BY_TYPESTR.get(typestr) or _describe_typestr(typestr)
    if typestr == "<V2" and str(getattr(value, "dtype", "")) == "bfloat16":  # from ml_dtypes
        dtype = "bfloat16"
    strides = interface.get("strides")
    if isinstance(data, tuple):
        # A NumPy scalar's memory belongs to the interface, not to the value.
        return data[0], dtype, shape, strides and tuple(strides), (value, interface)
    # Pillow hands over a picture's pixels as bytes.
    if dtype in DTYPES and (strides or len(data) != math.prod(shape) * DTYPES[dtype].size):
        raise ValueError("expected the array interface's bytes to be its elements, in order")
    return _bytes_address(data), dtype, shape, None, data


def _describe_typestr(typestr: str) -> str:
    if typestr[1] not in _TYPESTR_KINDS:
        return f"elements of type {typestr!r}"
    order = "big-endian " if typestr[0] == ">" else ""
    return f"{order}{_TYPESTR_KINDS[typestr[1]]}{8 * int(typestr[2:])}"


def _view_of_torch(tensor: Any) -> View:
    if not tensor.is_cpu:
        raise ValueError(f"expected a tensor on the CPU, got one on {tensor.device}")
    if tensor.is_nested or str(tensor.layout) != "torch.strided":
        raise ValueError("expected a dense tensor, got a sparse or nested one")
    tensor = tensor.resolve_neg()
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and tensor.numel():
        raise ValueError(f"expected data, got a {type(tensor).__name__} with no memory of its own")
    size = tensor.element_size()
    strides = tuple([stride * size for stride in tensor.stride()])
    return address, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), strides, tensor


def _buffer(value: Any, wanted: str) -> memoryview:
    try:
        return memoryview(value)
    except TypeError:
        raise ValueError(f"expected {wanted}, got {type(value).__name__}") from None
    except (ValueError, BufferError) as error:
        raise ValueError(f"expected a buffer that can be read: {error}") from None


def _buffer_dtype(buffer: memoryview) -> str:
    code = buffer.format.lstrip("@=<>!")
    if code == "?":
        return "bool"
    if code not in _FORMAT_KINDS:
        return f"elements of format {buffer.format!r}"
    order = "big-endian " if buffer.format[0] in ">!" and buffer.itemsize > 1 else ""
    return f"{order}{_FORMAT_KINDS[code]}{8 * buffer.itemsize}"


def _view_of_buffer(buffer: memoryview) -> View:
    dtype, shape = _buffer_dtype(buffer), buffer.shape or ()
    contiguous = buffer.c_contiguous
    if contiguous and buffer.nbytes and not buffer.readonly:
        # Holding the view also stops another thread from resizing the buffer.
        return writable_address(buffer), dtype, shape, None, buffer
    # Of read-only objects, ctypes gives the address of `bytes` alone; the others are copied.
    whole: object = buffer.obj
    if not (contiguous and type(whole) is bytes and len(whole) == buffer.nbytes):
        whole = buffer.tobytes()
    return _bytes_address(whole), dtype, shape, None, whole


def _bytes_address(data: bytes) -> int:
    return ctypes.c_size_t.from_buffer(ctypes.c_char_p(data)).value


def _view_of_numbers(value: object, dtype: str, expected: Sequence[int | str]) -> View:
    elements, shape = flatten(value)
    if not elements:
        # An empty list cannot spell the sizes that follow its zero.
        shape += tuple(size if isinstance(size, int) else 0 for size in expected[len(shape) :])
    data = pack(elements, dtype)
    return _bytes_address(data), dtype, shape, None, data


def _copy_elements(data: Any, dtype: str) -> bytearray:
    if isinstance(data, (*LISTS, numbers.Real)):
        return bytearray(pack(flatten(data)[0], dtype))
    refuse_missing(data)
    buffer = data.data if isinstance(data, Tensor) else _buffer(data, "a buffer or a list")
    found = data.dtype if isinstance(data, Tensor) else _buffer_dtype(buffer)
    if found != dtype and (found != "uint8" or _is_typed(data) or _is_typed(buffer.obj)):
        raise ValueError(f"expected {dtype} or raw bytes, got {found}")
    memory = bytearray(buffer)
    if dtype == "bool" and memory.translate(None, b"\0\1"):
        raise ValueError("expected only the bytes 0 and 1 for bool")
    return memory


def _is_typed(owner: object) -> bool:
    """Whether the bytes that an object exports are its elements, rather than raw memory."""
    return isinstance(owner, array.array) or hasattr(owner, "dtype")
