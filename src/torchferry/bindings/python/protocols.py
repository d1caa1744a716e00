"""Python's number and sequence protocols, for `Tensor`."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from .elements import LISTS, flatten, numbers_in, pack
from .indexing import Shape, broadcast, common_shape, select

_T = TypeVar("_T", bound="Protocols")
_Operator = Callable[[Any, Any], Any]
_FLOATS = ("float16", "bfloat16", "float32", "float64")


class _Operand(NamedTuple):
    elements: list[Any]
    shape: Shape
    dtype: str | None
    """None for Python's own numbers, which take the type of the tensor beside them."""


def _operand(value: Any) -> _Operand | None:
    if hasattr(value, "__array_ufunc__"):  # NumPy and pandas do the work themselves, and faster
        return None
    is_array = hasattr(value, "tolist")
    plain = value.tolist() if is_array else value
    if not isinstance(plain, (*LISTS, numbers.Real)):
        return None
    elements, shape = flatten(plain)
    elements = [each.tolist() if hasattr(each, "tolist") else each for each in elements]
    if not all(isinstance(each, numbers.Real) for each in elements):
        return None
    dtype = str(value.dtype).removeprefix("torch.") if hasattr(value, "dtype") else None
    return _Operand(elements, tuple(getattr(value, "shape", shape)), dtype)


def _rounded(operand: _Operand, dtype: str) -> _Operand:
    """So that a float32 0.1 equals 0.1, as in PyTorch."""

    def nearest(number: float) -> Any:
        try:
            return numbers_in(pack([number], dtype), dtype)[0]
        except ValueError:  # it is beyond every finite number of the type
            return number

    if operand.dtype or dtype not in _FLOATS:
        return operand
    return operand._replace(elements=list(map(nearest, operand.elements)))


def _applied(function: _Operator, a: _Operand, b: _Operand) -> tuple[list[Any], Shape]:
    shape = common_shape(a.shape, b.shape)
    columns = (broadcast(each.elements, each.shape, shape) for each in (a, b))
    return list(map(function, *columns)), shape


def _result_dtype(a: _Operand, b: _Operand, results: list[Any]) -> str:
    floats = {each.dtype for each in (a, b) if each.dtype in _FLOATS}
    if len(floats) == 1:
        return str(floats.pop())
    if floats:
        return "float64" if "float64" in floats else "float32"
    if all(isinstance(result, int) for result in results):
        return "int64"  # so that a sum of bytes does not wrap, and booleans can be counted
    return "float64" if {a.dtype, b.dtype} & {"int32", "int64"} else "float32"


def _comparison(function: _Operator) -> Callable[[_T, object], _T]:
    def method(self: _T, other: object) -> _T:
        theirs = _operand(other)
        if theirs is None:
            return NotImplemented  # type: ignore[no-any-return]
        results, shape = _applied(function, self._operand(), _rounded(theirs, self.dtype))
        return type(self)(results, shape, "bool")

    return method


def _arithmetic(function: _Operator, *, reflected: bool = False) -> Callable[[_T, object], _T]:
    def method(self: _T, other: object) -> _T:
        ours, theirs = self._operand(), _operand(other)
        if theirs is None:
            return NotImplemented  # type: ignore[no-any-return]
        if self.dtype == "float32":
            theirs = _rounded(theirs, self.dtype)
        results, shape = _applied(function, *((theirs, ours) if reflected else (ours, theirs)))
        is_logical = function in (operator.and_, operator.or_, operator.xor)
        if is_logical and self.dtype == "bool" and all(type(x) is bool for x in results):
            return type(self)(results, shape, "bool")
        return type(self)(results, shape, _result_dtype(ours, theirs, results))

    return method


class Protocols:
    """Operators work on each element and broadcast. All that wants one number needs one element."""

    __slots__ = ("_dtype", "_shape")
    _dtype: str
    _shape: Shape

    def __init__(self, data: object, shape: Shape, dtype: str) -> None:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def data(self) -> memoryview[Any]:
        raise NotImplementedError

    def _operand(self) -> _Operand:
        return _Operand(numbers_in(self.data, self._dtype), self._shape, self._dtype)

    def _only(self, use: str, error: type[Exception] = TypeError, advice: str = "") -> Any:
        if math.prod(self._shape) != 1:
            raise error(f"{use}: expected one element, got the shape {list(self._shape)}{advice}")
        return numbers_in(self.data, self._dtype)[0]

    def item(self) -> Any:
        """The only element, as a number."""
        return self._only("item", ValueError)

    def any(self) -> bool:
        return any(numbers_in(self.data, self._dtype))

    def all(self) -> bool:
        return all(numbers_in(self.data, self._dtype))

    def __bool__(self) -> bool:
        return bool(self._only("truth", ValueError, "; use .any(), .all() or len()"))

    def __int__(self) -> int:
        return int(self._only("int"))

    def __float__(self) -> float:
        return float(self._only("float"))

    def __index__(self) -> int:
        # NumPy would take a mask of one element for the position 0 or 1.
        if self._dtype in _FLOATS or (self._dtype == "bool" and self._shape):
            raise TypeError(f"index: expected an integer, got {self._dtype}{list(self._shape)}")
        return int(self._only("index"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._only("round"), digits)

    def __trunc__(self) -> int:
        return int(self._only("trunc"))

    def __floor__(self) -> int:
        return int(math.floor(self._only("floor")))  # noqa: RUF046

    def __ceil__(self) -> int:
        return int(math.ceil(self._only("ceil")))  # noqa: RUF046

    def __hash__(self) -> int:
        return hash(self._only("hash"))  # equal to a number, it has to find that in a set

    def __format__(self, spec: str) -> str:
        return format(self._only("format"), spec) if spec or not self._shape else str(self)

    def __bytes__(self) -> bytes:
        return self.data.tobytes()  # or an integer would be taken for a count of zeros

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a tensor of the shape () is one number, and has no length")
        return self._shape[0]

    def __iter__(self: _T) -> Iterator[_T]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self: _T, key: object) -> _T:
        """A copy of those elements."""
        data, (shape, starts, run) = self.data, select(self._shape, key)
        picked = b"".join([data[start : start + run].tobytes() for start in starts])
        return type(self)(picked, shape, self._dtype)

    def __contains__(self, value: object) -> bool:
        """Whether an element equals a number, or a whole row equals a list or an array."""
        wanted = _operand(value.tolist() if hasattr(value, "tolist") else value)
        if wanted is None or wanted.shape != self._shape[len(self._shape) - len(wanted.shape) :]:
            return False
        row, elements = _rounded(wanted, self._dtype).elements, self._operand().elements
        starts = range(0, len(elements), len(row) or 1)
        return any(elements[start : start + len(row)] == row for start in starts)

    def __pos__(self: _T) -> _T:
        return self[...]

    def __neg__(self: _T) -> _T:
        return self * -1

    def __abs__(self: _T) -> _T:
        dtype = self._dtype if self._dtype in _FLOATS else "int64"
        return type(self)(list(map(abs, self._operand().elements)), self._shape, dtype)

    def __invert__(self: _T) -> _T:
        ones = {"bool": True, "uint8": 255}.get(self._dtype, -1)
        return type(self)([x ^ ones for x in self._operand().elements], self._shape, self._dtype)

    def __divmod__(self: _T, other: object) -> tuple[_T, _T]:
        return self // other, self % other

    def __rdivmod__(self: _T, other: object) -> tuple[_T, _T]:
        return other // self, other % self

    __eq__ = _comparison(operator.eq)  # type: ignore[assignment]
    __ne__ = _comparison(operator.ne)  # type: ignore[assignment]
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __add__ = _arithmetic(operator.add)
    __radd__ = _arithmetic(operator.add, reflected=True)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(operator.sub, reflected=True)
    __mul__ = _arithmetic(operator.mul)
    __rmul__ = _arithmetic(operator.mul, reflected=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, reflected=True)
    __mod__ = _arithmetic(operator.mod)
    __rmod__ = _arithmetic(operator.mod, reflected=True)
    __pow__ = _arithmetic(operator.pow)
    __rpow__ = _arithmetic(operator.pow, reflected=True)
    __and__ = _arithmetic(operator.and_)
    __rand__ = _arithmetic(operator.and_, reflected=True)
    __or__ = _arithmetic(operator.or_)
    __ror__ = _arithmetic(operator.or_, reflected=True)
    __xor__ = _arithmetic(operator.xor)
    __rxor__ = _arithmetic(operator.xor, reflected=True)
    __lshift__ = _arithmetic(operator.lshift)
    __rlshift__ = _arithmetic(operator.lshift, reflected=True)
    __rshift__ = _arithmetic(operator.rshift)
    __rrshift__ = _arithmetic(operator.rshift, reflected=True)
