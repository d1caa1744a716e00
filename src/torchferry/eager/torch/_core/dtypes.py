"""Element types, and PyTorch's rules for promoting them."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._missing import Missing
from . import modes

Array = NDArray[Any]
BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)


class dtype:
    __module__ = "torch"

    def __init__(self, name: str, category: int, stored_as: Any = None) -> None:
        self._name = name
        self._category = category
        self._numpy: np.dtype[Any] = np.dtype(stored_as or name)
        self.itemsize = self._numpy.itemsize
        self.is_floating_point = category == FLOATING
        self.is_complex = category == COMPLEX
        self.is_signed = self._numpy.kind not in "bu"

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name

    def to_real(self) -> dtype:
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        if self._category < FLOATING:
            raise RuntimeError(f"{self} has no complex counterpart")
        if self is float16:
            raise NotImplementedError("torch.complex32")
        return complex128 if self in (float64, complex128) else complex64


bool = dtype("bool", BOOLEAN)
uint8, uint16, uint32, uint64 = (dtype(f"uint{bits}", INTEGER) for bits in (8, 16, 32, 64))
int8, int16, int32, int64 = (dtype(f"int{bits}", INTEGER) for bits in (8, 16, 32, 64))
float16, float32, float64 = (dtype(f"float{bits}", FLOATING) for bits in (16, 32, 64))
# NumPy can move such records but not compute with them, so none is ever read as another type.
bfloat16 = dtype("bfloat16", FLOATING, [("bfloat16", "u2")])
complex64, complex128 = (dtype(f"complex{bits}", COMPLEX) for bits in (64, 128))

HALVES = (float16, bfloat16)
ALL = [each for each in list(globals().values()) if isinstance(each, dtype)]
NAMED = {each._name: each for each in ALL} | {
    "short": int16,
    "int": int32,
    "long": int64,
    "half": float16,
    "float": float32,
    "double": float64,
    "cfloat": complex64,
    "cdouble": complex128,
}
_SCALAR_NAMES = "Bool Byte UInt16 UInt32 UInt64 Char Short Int Long Half Float Double BFloat16"
SCALAR_NAMES = dict(zip(ALL, f"{_SCALAR_NAMES} ComplexFloat ComplexDouble".split(), strict=True))
"""As in torch.FloatTensor, and in PyTorch's messages."""


class _ByNumpy(dict["np.dtype[Any]", dtype]):
    def __missing__(self, key: np.dtype[Any]) -> dtype:
        for half in HALVES:
            if key == half._numpy:
                modes.careful = True
                return self.setdefault(key, half)
        raise TypeError(
            f"can't convert np.ndarray of type {key}. The only supported types are: "
            + ", ".join(each._name for each in ALL if each is not bfloat16)
        )


BY_NUMPY = _ByNumpy({each._numpy: each for each in ALL if each not in HALVES})
default = float32


def get_default_dtype() -> dtype:
    return default


def set_default_dtype(d: dtype) -> None:
    global default
    if not isinstance(d, dtype) or not d.is_floating_point:
        raise TypeError("only floating-point types are supported as the default type")
    if d in HALVES:
        raise NotImplementedError(f"torch.set_default_dtype({d})")
    default = d


def as_dtype(given: Any, otherwise: dtype | None = None) -> dtype:
    """A `dtype=` argument, which may be one of Python's number types."""
    if given is None:
        return otherwise or default
    if isinstance(given, dtype):
        return given
    found = {builtins.bool: bool, int: int64, float: float64, complex: complex128}.get(given)
    if isinstance(given, Missing):
        given()  # refuses by its name
    if found is None:
        raise TypeError(f"argument 'dtype' must be torch.dtype, not {type(given).__name__}")
    return found


def of_number(number: Any) -> dtype:
    if isinstance(number, float):
        return default
    if isinstance(number, int):
        return bool if isinstance(number, builtins.bool) else int64
    if isinstance(number, complex):
        return default.to_complex()
    raise TypeError(f"expected a Tensor or a number, not {type(number).__name__}")


@functools.cache
def promote_types(type1: dtype, type2: dtype) -> dtype:
    low, high = sorted((type1, type2), key=lambda it: (it._category, it.itemsize))
    if low is high:
        return low
    if high._category <= INTEGER and {low, high} & {uint16, uint32, uint64}:
        raise RuntimeError(f"Promotion of {type1} and {type2} is not supported")
    if {low, high} == {uint8, int8}:
        return int16
    if {low, high} == set(HALVES):
        return float32
    return complex128 if high.is_complex and low is float64 else high


def outranking(first: dtype | None, second: dtype | None) -> dtype | None:
    """Promotion where `second`, of a scalar, counts only if it is of a higher category."""
    if first is None or second is None:
        return first or second
    if second._category <= first._category:
        return first
    return first.to_complex() if first.is_floating_point else second


def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    return from_._category <= to._category


def converted(array: Array, to: dtype) -> Array:
    """The elements as another type; the array itself if they already are."""
    if array.dtype == to._numpy:
        return array
    if 0 in array.strides:
        array = array.copy()  # NumPy would take an expanded axis for the innermost
    if array.dtype.kind == "V":
        array = np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    elif array.dtype.kind == "c" and to._category in (INTEGER, FLOATING):
        array = array.real
    if to is bfloat16:
        single = array.astype(np.float32)
        bits = single.view(np.uint32)
        nearest_even = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        return np.where(np.isnan(single), 0x7FC0, nearest_even).astype(np.uint16).view(to._numpy)
    if array.dtype.kind == "f" and to is uint8:
        array = array.astype(np.int64)  # so that a negative number wraps on every processor
    return array.astype(to._numpy)


class finfo:
    __module__ = "torch"

    def __init__(self, type: Any = None) -> None:
        self.__dict__ = _float_limits(as_dtype(type).to_real())

    def __eq__(self, other: object) -> builtins.bool:
        return isinstance(other, finfo) and vars(self) == vars(other)

    def __repr__(self) -> str:
        shown = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        limits = "".join(f"{name}={getattr(self, name):g}, " for name in shown)
        return f"finfo({limits}dtype={self.dtype})"

    bits: int
    eps: float
    min: float
    max: float
    tiny: float
    dtype: str


@functools.cache
def _float_limits(type: dtype) -> dict[str, Any]:
    if not type.is_floating_point:
        raise TypeError("torch.finfo() requires a floating point input type. Use torch.iinfo")
    fraction = {float16: 10, bfloat16: 7, float32: 23, float64: 52}[type]
    top = 2 ** (type.itemsize * 8 - fraction - 2) - 1
    eps, tiny = 2.0**-fraction, 2.0 ** (1 - top)
    return {
        "bits": type.itemsize * 8,
        "eps": eps,
        "max": (2 - eps) * 2.0**top,
        "min": (eps - 2) * 2.0**top,
        "tiny": tiny,
        "smallest_normal": tiny,
        "resolution": 10.0 ** -int(fraction * math.log10(2)),
        "dtype": type._name,
    }


class iinfo:
    __module__ = "torch"

    def __init__(self, type: Any) -> None:
        type = as_dtype(type)
        if type._category != INTEGER:
            raise TypeError("torch.iinfo() requires an integer input type. Use torch.finfo")
        limits = np.iinfo(type._numpy)
        self.bits, self.min, self.max, self.dtype = limits.bits, limits.min, limits.max, type._name

    def __eq__(self, other: object) -> builtins.bool:
        return isinstance(other, iinfo) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"
