"""The operator table: what `torch`, `Tensor` and the other namespaces are filled from.

It gives every operator `out=`, NumPy's names for arguments, `__torch_function__`, half precision,
an in-place form, and PyTorch's kinds of error.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from . import modes
from .aliasing import adopt, assign, check_writable
from .arguments import broadcast_shapes, cast, result_type
from .dtypes import HALVES, SCALAR_NAMES, can_cast, converted, float32
from .graph import is_tracking
from .modes import quiet, thread
from .old_signatures import from_old_order
from .overriding import call_overriders, overriders
from .tensor import Tensor

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

NAMESPACES: dict[str, dict[str, Any]] = {
    name: {} for name in ("torch", "Tensor", "nn", "linalg", "fft", "special")
}
DEFINITIONS: dict[Function, tuple[Function, bool]] = {}
"""For each public function, the one behind it and whether that is structural."""
_GETTERS: dict[Function, str] = {}
_RENAMED = {"axis": "dim", "keepdims": "keepdim", "x2": "other"}
_RENAMED |= dict.fromkeys(("a", "x", "x1"), "input")
_UNUSUAL = frozenset(("out", *_RENAMED))
_TYPED_BY_OUT = frozenset(
    (
        *("arange", "empty", "eye", "full", "linspace", "logspace", "ones", "zeros"),
        *("rand", "randint", "randn", "randperm"),
        *("cumprod", "cumsum", "mean", "nansum", "prod", "sum"),
    )
)
_METHODS = {
    **{name: name for name in ("add", "sub", "mul", "pow", "matmul", "neg", "abs")},
    **{name: name for name in ("ne", "lt", "le", "gt", "ge")},
    **{f"i{name}": f"{name}_" for name in ("add", "sub", "mul", "pow")},
    **{f"r{name}": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "truediv": "div",
    "mod": "remainder",
    "pos": "positive",
    "radd": "add",
    "rmul": "mul",
    "itruediv": "div_",
    "imod": "remainder_",
    "ifloordiv": "floor_divide_",
}
"""The Python operators that PyTorch dispatches as the methods which they stand for."""


def operator(*names: str, inplace: bool = False, structural: bool = False) -> Callable[[_F], _F]:
    """Registers a function under each name: "exp" for both torch.exp and Tensor.exp, or one such
    as "torch.cat", "Tensor.view", "linalg.det" or "nn.gelu".

    `inplace` derives NAME_. A `structural` operator takes half tensors as they are; any other
    gets them as float32, and has its results rounded.
    """

    def register(function: _F) -> _F:
        first = None
        for name in names or (function.__name__,):
            space, _, short = name.rpartition(".")
            for where in [space] if space else ["torch", "Tensor"]:
                public = _publish(where, short, function, structural)
                first = first or public
                if inplace and where in ("torch", "Tensor", "nn") and not short.startswith("__"):
                    _publish(where, f"{short}_", in_place_form(public), True)
        return first  # type: ignore[return-value]

    return register


def tensor_property(name: str, *, structural: bool = True) -> Callable[[_F], _F]:
    """As `operator`, for an attribute such as `T`."""

    def register(function: _F) -> _F:
        public = _public("Tensor", name, function, structural)
        setattr(Tensor, name, property(public))
        _GETTERS[public] = name
        return public  # type: ignore[return-value]

    return register


def _publish(where: str, name: str, function: Function, structural: bool) -> Function:
    public = NAMESPACES[where][name] = _public(where, name, function, structural)
    if where == "Tensor":
        setattr(Tensor, name, public)
    return public


def _public(where: str, name: str, function: Function, structural: bool) -> Function:
    def public(*args: Any, **kwargs: Any) -> Any:
        try:
            if modes.careful:
                return _dispatch(public, function, structural, args, kwargs)
            if not kwargs:
                return quiet().run(function, *args)
            if _UNUSUAL.isdisjoint(kwargs) and kwargs.get("dtype") not in HALVES:
                return quiet().run(function, *args, **kwargs)
            return _dispatch(public, function, structural, args, kwargs)
        except (AttributeError, TypeError, ValueError) as error:
            if reordered := not kwargs and from_old_order(where, name, args):
                return public(*reordered[0], **reordered[1])
            # Only now is it worth looking for an overrider that is no tensor.
            found = overriders((*args, *kwargs.values()))
            if found and not modes.careful and thread.overrides:
                modes.careful = True
                return _override(public, found, args, kwargs)
            raise _as_pytorch_would(name, error) from None

    DEFINITIONS[public] = function, structural
    public.__name__ = name
    public.__qualname__ = f"Tensor.{name}" if where == "Tensor" else name
    public.__module__ = {"Tensor": "torch", "torch": "torch", "nn": "torch._C._nn"}.get(
        where, f"torch.{where}"
    )
    return public


def _as_pytorch_would(name: str, error: Exception) -> BaseException:
    changed: BaseException = error
    if isinstance(error, AttributeError):
        if error.name and hasattr(Tensor, error.name) and not isinstance(error.obj, Tensor):
            changed = TypeError(f"{name}(): expected a Tensor, not {type(error.obj).__name__}")
    elif isinstance(error, np.exceptions.AxisError):
        changed = IndexError(f"Dimension out of range: {error}")
    elif type(error) is ValueError or (type(error) is TypeError and "ufunc" in str(error)):
        changed = RuntimeError(f"{name}: {error}")
        if "could not be broadcast together" in str(error):
            listed = re.findall(r"\(([\d,]*)\)", str(error))
            try:
                broadcast_shapes(*([int(n) for n in each.split(",") if n] for each in listed))
            except RuntimeError as mismatch:
                changed = mismatch
    return changed.with_traceback(error.__traceback__)


def _override(public: Function, found: list[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Overriders are shown the function that PyTorch would show them."""
    if public in _GETTERS:
        return call_overriders(vars(Tensor)[_GETTERS[public]].__get__, found, args, kwargs)
    is_symbol = public.__name__.startswith("__")
    method = _METHODS.get(public.__name__.strip("_")) if is_symbol else None
    shown = NAMESPACES["Tensor"][method] if method else public
    return call_overriders(shown, found, args, kwargs, may_decline=is_symbol)


def _dispatch(
    public: Function, function: Function, structural: bool, args: Any, kwargs: dict[str, Any]
) -> Any:
    found = overriders((*args, *kwargs.values()) if kwargs else args)
    if found and thread.overrides:
        return _override(public, found, args, kwargs)
    out = None
    if kwargs and not _UNUSUAL.isdisjoint(kwargs):
        code = function.__code__
        own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        kwargs = {key if key in own else _RENAMED.get(key, key): v for key, v in kwargs.items()}
        out = None if "out" in own else kwargs.pop("out", None)
        if isinstance(out, Tensor) and public.__name__ in _TYPED_BY_OUT:
            kwargs["dtype"] = kwargs.get("dtype") or out._dtype
    if out is not None and is_tracking(*_tensors_in((out, *args, *kwargs.values()))):
        raise RuntimeError(
            f"{public.__name__}(): functions with out=... arguments don't support automatic "
            "differentiation, but one of the arguments requires grad."
        )
    if not structural and (kwargs.get("dtype") in HALVES or _has_halves(args, kwargs)):
        result = quiet().run(_in_float32, function, args, kwargs)
    else:
        result = quiet().run(function, *args, **kwargs)
    return result if out is None else quiet().run(_write_out, result, out)


def _tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors_in(value)


def _has_halves(args: Any, kwargs: Any = None) -> bool:
    for value in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(value, Tensor):
            if value._dtype in HALVES:
                return True
        elif (
            value is HALVES[0]
            or value is HALVES[1]
            or (isinstance(value, (list, tuple)) and _has_halves(value))
        ):
            return True
    return False


def _mapped(value: Any, change: Function) -> Any:
    if type(value) in (list, tuple) or hasattr(value, "_make"):
        return getattr(value, "_make", type(value))([_mapped(item, change) for item in value])
    return change(value)


def _in_float32(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    everything = (*args, *kwargs.values())
    asked = next((each for each in everything if type(each) is type(float32)), None)
    floats = [each for each in _tensors_in(everything) if each._dtype.is_floating_point]
    rounded_to = asked or result_type(*floats)
    wide = {id(each): (each, cast(each, float32)) for each in floats if each._dtype in HALVES}
    originals = {id(copy): original for original, copy in wide.values()}

    def widened(value: Any) -> Any:
        if value is HALVES[0] or value is HALVES[1]:
            return float32
        return wide[id(value)][1] if id(value) in wide else value

    def rounded(value: Any) -> Any:
        if id(value) in originals and asked is None:
            return originals[id(value)]
        is_wide = isinstance(value, Tensor) and value._dtype is float32
        return cast(value, rounded_to) if is_wide and rounded_to in HALVES else value

    named = {key: _mapped(value, widened) for key, value in kwargs.items()}
    result = function(*_mapped(args, widened), **named)
    for original, copy in wide.values():
        if copy._counter[0]:
            assign(original, copy)
    return _mapped(result, rounded)


def _check_cast(result: Tensor, target: Tensor) -> None:
    if not can_cast(result._dtype, target._dtype):
        raise RuntimeError(
            f"result type {SCALAR_NAMES[result._dtype]} can't be cast to the desired output type "
            f"{SCALAR_NAMES[target._dtype]}"
        )


def _write_out(result: Any, out: Any) -> Any:
    if not isinstance(out, Tensor):
        written = [_write_out(*pair) for pair in zip(result, out, strict=True)]
        return getattr(result, "_make", tuple)(written)
    _check_cast(result, out)
    if out._array.shape != result._array.shape:
        out.resize_(result._array.shape)
    return assign(out, result)


def in_place_form(function: Function) -> Function:
    """Computes the result apart, and writes it over the first argument."""

    def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        is_tracked = check_writable(input, *args, *kwargs.values())
        # The derivative may need the value that is about to be overwritten.
        result = function(input.clone() if is_tracked else input, *args, **kwargs)
        if result._array.shape != input._array.shape:
            raise RuntimeError(
                f"output with shape {list(input.shape)} doesn't match "
                f"the broadcast shape {list(result.shape)}"
            )
        _check_cast(result, input)
        if is_tracked and (result._node is None or result._dtype is not input._dtype):
            return assign(input, result)
        input._array[...] = converted(result._array, input._dtype)
        return adopt(input, result._node if is_tracked else None)

    return in_place
