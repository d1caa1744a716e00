"""The Tensor class. The operator table attaches nearly all of its methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

from numpy import asarray, ndarray

from . import modes
from .dtypes import BY_NUMPY, Array
from .dtypes import dtype as DType
from .placement import CPU, strided
from .size import Size

if TYPE_CHECKING:
    from .graph import Node

_new, _new_size = object.__new__, tuple.__new__


class Tensor:
    __module__ = "torch"
    __slots__ = (
        *("_array", "_dtype", "_counter", "_node", "_view"),
        *("_gradient", "_leaf"),  # unset until they are needed
        *("__dict__", "__weakref__"),
    )
    _array: Array
    _dtype: DType
    _counter: list[int]
    """The version, shared with views: how often the memory was written."""
    _node: Node | None
    """Where its gradient goes. A view's may be stale, so read it with `node_of`."""
    _view: tuple[Tensor, int, str | None] | None
    """The base, the version that `_node` is good for, and why it must not be written, if so."""
    _gradient: Tensor | None
    _leaf: Node

    __array_priority__ = 1000
    device = CPU
    layout = strided
    is_cpu = True
    is_cuda = is_mps = is_xpu = is_xla = is_mtia = is_ipu = is_maia = is_vulkan = False
    is_meta = is_sparse = is_sparse_csr = is_mkldnn = is_quantized = is_nested = False

    dtype: Any = property(attrgetter("_dtype"))
    ndim: Any = property(attrgetter("_array.ndim"))
    itemsize: Any = property(attrgetter("_array.itemsize"))
    nbytes: Any = property(attrgetter("_array.nbytes"))

    @property
    def shape(self) -> Size:
        return _new_size(Size, self._array.shape)

    def dim(self) -> int:
        return self._array.ndim

    ndimension = dim

    def numel(self) -> int:
        return self._array.size

    nelement = numel

    def __len__(self) -> int:
        if not self._array.ndim:
            raise TypeError("len() of a 0-d tensor")
        return len(self._array)

    def __hash__(self) -> int:
        return id(self)

    if TYPE_CHECKING:
        __torch_function__: ClassVar[Any]
        _Binary = Callable[["Tensor", Any], "Tensor"]
        __add__: ClassVar[_Binary]
        __radd__: ClassVar[_Binary]
        __sub__: ClassVar[_Binary]
        __rsub__: ClassVar[_Binary]
        __mul__: ClassVar[_Binary]
        __rmul__: ClassVar[_Binary]
        __truediv__: ClassVar[_Binary]
        __rtruediv__: ClassVar[_Binary]
        __floordiv__: ClassVar[_Binary]
        __mod__: ClassVar[_Binary]
        __pow__: ClassVar[_Binary]
        __rpow__: ClassVar[_Binary]
        __matmul__: ClassVar[_Binary]
        __and__: ClassVar[_Binary]
        __or__: ClassVar[_Binary]
        __xor__: ClassVar[_Binary]
        __lt__: ClassVar[_Binary]
        __le__: ClassVar[_Binary]
        __gt__: ClassVar[_Binary]
        __ge__: ClassVar[_Binary]
        __getitem__: ClassVar[_Binary]

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
        def __neg__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def __abs__(self) -> Tensor: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


def wrap(array: Any) -> Tensor:
    """A tensor with no history over this array, or over one of NumPy's scalars."""
    tensor = _new(Tensor)
    tensor._array = array = array if type(array) is ndarray else asarray(array)
    tensor._dtype = BY_NUMPY[array.dtype]
    tensor._counter = [0]
    tensor._node = tensor._view = None
    return tensor


def detached(source: Tensor, cls: type[Tensor] = Tensor) -> Tensor:
    """The same memory and version, without the history."""
    tensor = _new(cls)
    tensor._array = source._array
    tensor._dtype = source._dtype
    tensor._counter = source._counter
    tensor._node = tensor._view = None
    if cls is not Tensor and cls.__torch_function__ is not disabled_torch_function:
        modes.careful = True
    return tensor


def disabled_torch_function(
    function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """As a class's `__torch_function__`, it makes operators treat it as a plain tensor."""
    before, modes.thread.overrides = modes.thread.overrides, False
    try:
        return function(*args, **(kwargs or {}))
    finally:
        modes.thread.overrides = before
