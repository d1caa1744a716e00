"""Sums, products, quotients and powers of elements, and Python's operators for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import (
    Number,
    Operand,
    Tensor,
    as_tensors,
    cast,
    check_writable,
    conjugate,
    dtypes,
    floating,
    in_place_form,
    number,
    operator,
    promoted,
    record,
    record_write,
    require_floating,
    require_real,
    require_tensor,
    result_type,
    unchanged,
    wrap,
    zeroed,
)
from .._core.python_operators import python_operator
from ._bulk import LARGE, combine, fused

_DIRECT = (dtypes.float32, dtypes.float64)


def _times(grad: Tensor, factor: Any) -> Tensor:
    return mul(grad, conjugate(factor))


def _over(grad: Tensor, divisor: Any) -> Tensor:
    return div(grad, conjugate(divisor))


def _negated(grad: Tensor) -> Tensor:
    return neg(grad)


def _scaled(other: Operand, alpha: Number, common: dtypes.dtype) -> Operand:
    alpha = number(alpha)
    if dtypes.of_number(alpha)._category > max(common._category, dtypes.INTEGER):
        raise RuntimeError(f"For {common} tensors, argument alpha must not be {alpha}")
    if common is dtypes.bool:
        alpha = bool(alpha)
    return mul(cast(other, common), alpha) if isinstance(other, Tensor) else number(other) * alpha


@operator("add")
def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    if type(alpha) is not int or alpha != 1:
        if (result := fused("add_scaled", alpha, input, other)) is not None:
            return result
        common = result_type(input, other)
        return cast(add(input, _scaled(other, alpha, common)), common)
    a, b = promoted(input, other)
    total = combine(np.add, a, b) if type(a) is np.ndarray and a.size >= LARGE else np.add(a, b)
    return record(wrap(total), "Add", (input, unchanged), (other, unchanged))


@operator("sub", "subtract")
def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    if type(alpha) is not int or alpha != 1:
        common = result_type(input, other)
        return cast(sub(input, _scaled(other, alpha, common)), common)
    if dtypes.bool in (getattr(input, "_dtype", None), getattr(other, "_dtype", None)):
        raise RuntimeError(
            "Subtraction, the `-` operator, with a bool tensor is not supported. If you are trying "
            "to invert a mask, use the `~` or `logical_not()` operator instead."
        )
    a, b = promoted(input, other)
    is_large = type(a) is np.ndarray and a.size >= LARGE
    result = wrap(combine(np.subtract, a, b) if is_large else np.subtract(a, b))
    return record(result, "Sub", (input, unchanged), (other, _negated))


@operator("torch.rsub")
def rsub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    require_tensor("rsub", input)
    return sub(other, input, alpha=alpha)


@operator("mul", "multiply")
def mul(input: Operand, other: Operand) -> Tensor:
    a, b = promoted(input, other)
    is_large = type(a) is np.ndarray and a.size >= LARGE
    result = wrap(combine(np.multiply, a, b) if is_large else np.multiply(a, b))
    return record(result, "Mul", (input, _times, other), (other, _times, input))


def _by_divisor(grad: Tensor, dividend: Any, divisor: Tensor) -> Tensor:
    return neg(grad) * conjugate(dividend / divisor / divisor)


@operator("div", "divide", "true_divide")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is not None:
        return _rounded_quotient(input, other, rounding_mode)
    a, b = promoted(input, other, True)
    is_large = type(a) is np.ndarray and a.size >= LARGE
    result = wrap(combine(np.divide, a, b) if is_large else np.divide(a, b))
    return record(result, "Div", (input, _over, other), (other, _by_divisor, input, other))


def _divisible(name: str, input: Operand, other: Operand) -> tuple[Any, Any]:
    require_real(name, input, other)
    a, b = promoted(input, other)
    kind = np.result_type(a, b).kind
    if kind == "b":
        raise NotImplementedError(f"\"{name}\" not implemented for 'Bool'")
    if kind != "f" and np.size(a) and not np.all(b):
        raise RuntimeError("ZeroDivisionError")
    return a, b


def _rounded_quotient(input: Operand, other: Operand, mode: str) -> Tensor:
    if mode not in ("floor", "trunc"):
        raise RuntimeError(
            f"div expected rounding_mode to be one of None, 'trunc', or 'floor' but found {mode!r}"
        )
    a, b = _divisible("div", input, other)
    if mode == "floor":
        quotient = np.floor_divide(a, b)
    elif np.result_type(a, b).kind == "f":
        quotient = np.trunc(np.divide(a, b))
    else:
        quotient = np.floor_divide(a - np.fmod(a, b), b)
    return record(wrap(quotient), "Div", (input, zeroed), (other, zeroed))


@operator("floor_divide", inplace=True)
def floor_divide(input: Operand, other: Operand) -> Tensor:
    return _rounded_quotient(input, other, "floor")


def _remainder(name: str, function: np.ufunc, mode: str) -> Callable[..., Tensor]:
    def by_divisor(grad: Tensor, dividend: Operand, divisor: Tensor) -> Tensor:
        return -grad * _rounded_quotient(dividend, divisor, mode)

    def remainder(input: Operand, other: Operand) -> Tensor:
        require_tensor(name, input, other if name == "remainder" else None)
        result = wrap(function(*_divisible(name, input, other)))
        return record(result, name.title(), (input, unchanged), (other, by_divisor, input, other))

    return operator(name, inplace=True)(remainder)


remainder = _remainder("remainder", np.remainder, "floor")
fmod = _remainder("fmod", np.fmod, "trunc")


@operator("neg", "negative", "Tensor.__neg__", inplace=True)
def neg(input: Tensor) -> Tensor:
    return record(wrap(np.negative(input._array)), "Neg", (input, _negated))


@operator("positive", "Tensor.__pos__", structural=True)
def positive(input: Tensor) -> Tensor:
    if input._dtype is dtypes.bool:
        raise RuntimeError("The `+` operator, on a bool tensor is not supported.")
    return input


@operator("reciprocal", inplace=True)
def reciprocal(input: Tensor) -> Tensor:
    result = wrap(np.divide(1, floating(input)._array))
    return record(result, "Reciprocal", (input, lambda g, y: -g * conjugate(y * y), result))


_POWERS: dict[Any, Callable[[Any], Any]] = {
    1: np.positive,
    2: np.square,
    3: lambda x: np.square(x) * x,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / np.square(x),
}


def _by_base(grad: Tensor, base: Tensor, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor):
        exponent = cast(exponent, grad._dtype)
        slope = grad * conjugate(exponent * pow(base, exponent - 1))
        return slope.masked_fill(exponent == 0, 0)
    if exponent == 0:
        return zeroed(grad)
    return grad * conjugate(exponent * (base if exponent == 2 else pow(base, exponent - 1)))


def _by_exponent(grad: Tensor, base: Any, exponent: Tensor, result: Tensor) -> Tensor:
    base = cast(as_tensors(base, result)[0], result._dtype)
    is_flat = (base == 0) & (exponent.real >= 0)
    return grad * conjugate(result * base.log()).masked_fill(is_flat, 0)


@operator("pow", inplace=True)
def pow(input: Operand, exponent: Operand) -> Tensor:
    if not isinstance(exponent, Tensor):
        require_tensor("pow", input)
        exponent = number(exponent)
    a, b = promoted(input, exponent)
    kind = (a if isinstance(a, np.ndarray) else b).dtype.kind
    if kind in "fc":
        quick = None if isinstance(exponent, Tensor) else _POWERS.get(exponent)
        result = wrap(quick(a) if quick else np.power(a, b))
    elif kind == "b":
        result = wrap(a | ~b)
    elif isinstance(exponent, Tensor):
        inverse = np.where(abs(a) == 1, np.power(a, b & 1), 0)
        result = wrap(np.where(b < 0, inverse, np.power(a, np.maximum(b, 0))))
    elif number(exponent) < 0:
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    else:
        result = wrap(np.power(a, b))
    by_exponent = (exponent, _by_exponent, input, exponent, result)
    return record(result, "Pow", (input, _by_base, input, exponent), by_exponent)


@operator("square", inplace=True)
def square(input: Tensor) -> Tensor:
    return pow(input, 2)


@operator("float_power", structural=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    wide = dtypes.complex128 if result_type(input, exponent).is_complex else dtypes.float64
    return pow(*(cast(it, wide) if isinstance(it, Tensor) else it for it in (input, exponent)))


@operator("Tensor.float_power_", structural=True)
def float_power_(input: Tensor, exponent: Operand) -> Tensor:
    wide = dtypes.complex128 if result_type(input, exponent).is_complex else dtypes.float64
    if input._dtype is not wide:
        raise RuntimeError(f"the base given to float_power_ must be {wide}, not {input._dtype}")
    return input.pow_(cast(exponent, wide) if isinstance(exponent, Tensor) else exponent)


@operator("addcmul")
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    if (result := fused("addcmul", value, input, tensor1, tensor2)) is not None:
        return result
    input, tensor1, tensor2 = as_tensors(input, tensor1, tensor2)
    value = number(value) if input._dtype._category >= dtypes.FLOATING else int(number(value))
    return input + (tensor1 if value == 1 else tensor1 * value) * tensor2


@operator("addcdiv")
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    if (result := fused("addcdiv", value, input, tensor1, tensor2)) is not None:
        return result
    if result_type(tensor1, tensor2)._category < dtypes.FLOATING:
        raise RuntimeError("Integer division with addcdiv is no longer supported")
    input, tensor1, tensor2 = as_tensors(input, tensor1, tensor2)
    return input + (tensor1 if value == 1 else tensor1 * number(value)) / tensor2


@operator("lerp")
def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    if (result := fused("lerp", weight, input, end)) is not None:
        return result
    require_floating("lerp", input, or_complex=True)
    for other in (end, weight) if getattr(weight, "ndim", 0) else (end,):
        if other._dtype is not input._dtype:
            raise RuntimeError(f"expected dtype {input._dtype} but got dtype {other._dtype}")
    a, b = input._array, end._array
    # From the nearer end, so that a weight of 0 or 1 is exact.
    if isinstance(weight, Tensor):
        w = dtypes.converted(weight._array, input._dtype)
        mixed = np.where(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))
    else:
        weight = number(weight)
        mixed = a + weight * (b - a) if abs(weight) < 0.5 else b - (b - a) * (1 - weight)
    return record(
        wrap(mixed),
        "Lerp",
        (input, lambda grad, w: _times(grad, 1 - w), weight),
        (end, _times, weight),
        (weight, lambda grad, a, b: _times(grad, b - a), input, end),
    )


def _accumulating(function: Callable[..., Tensor]) -> None:
    name, general = function.__name__, in_place_form(function)

    @operator(f"Tensor.{name}_", structural=True)
    def in_place(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
        result = fused(name, value, input, tensor1, tensor2, in_place=True)
        return general(input, tensor1, tensor2, value=value) if result is None else result


_accumulating(addcmul)
_accumulating(addcdiv)


@operator("Tensor.lerp_", structural=True)
def lerp_(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    result = fused("lerp", weight, input, end, in_place=True)
    return in_place_form(lerp)(input, end, weight) if result is None else result


def _in_place(
    function: Callable[..., Tensor], ufunc: np.ufunc, names: str, by_other: Any = None
) -> Callable[..., Tensor]:
    """With no temporary, where the operands already have the target's type. `by_other` is given
    if no derivative needs the old value."""
    general, label = in_place_form(function), function.__name__.title()
    scaled = f"{function.__name__}_scaled"

    def in_place(input: Tensor, other: Any, **options: Any) -> Tensor:
        if options and by_other is not None and options.keys() == {"alpha"}:
            result = fused(scaled, options["alpha"], input, other, in_place=True)
            return general(input, other, **options) if result is None else result
        is_tensor = isinstance(other, Tensor)
        is_alike = other._dtype is input._dtype if is_tensor else type(other) in (float, int)
        if options or not is_alike or input._dtype not in _DIRECT:
            return general(input, other, **options)
        is_tracked = check_writable(input, other)
        if is_tracked and by_other is None:
            return general(input, other)
        a, b = input._array, other._array if is_tensor else other
        if a.size >= LARGE:
            combine(ufunc, a, b, a)
        else:
            ufunc(a, b, a)
        if is_tracked:
            return record_write(input, label, (input, unchanged), (other, by_other))
        input._counter[0] += 1
        return input

    return operator(*(f"Tensor.{name}_" for name in names.split()), structural=True)(in_place)


python_operator("add", add, _in_place(add, np.add, "add", unchanged))
python_operator("sub", sub, _in_place(sub, np.subtract, "sub subtract", _negated))
python_operator("mul", mul, _in_place(mul, np.multiply, "mul multiply"))
python_operator("truediv div", div, _in_place(div, np.divide, "div divide true_divide"))
python_operator("floordiv", floor_divide, in_place_form(floor_divide))
python_operator("mod", remainder, in_place_form(remainder))
python_operator("pow", pow, in_place_form(pow))
