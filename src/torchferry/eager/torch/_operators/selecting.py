"""Choosing between elements: where, masked_fill, clamp, maximum and minimum."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import (
    Array,
    Operand,
    Tensor,
    array_as,
    as_tensors,
    broadcast_shapes,
    checked_scalar,
    dtypes,
    number,
    operator,
    promoted,
    record,
    require_real,
    result_type,
    wrap,
)
from ._bulk import LONG, clamped


def masked(tensor: Tensor, keep: Array) -> Tensor:
    """Zero wherever `keep` is false, even if the tensor is NaN there."""
    kept = np.where(keep, tensor._array, np.zeros((), tensor._array.dtype))
    return record(wrap(kept), "Where", (tensor, masked, keep))


def _where_true(grad: Tensor, mask: Tensor) -> Tensor:
    return masked(grad, mask._array)


def _where_false(grad: Tensor, mask: Tensor) -> Tensor:
    return masked(grad, np.logical_not(mask._array))


@operator("torch.where", structural=True)
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if condition._dtype is not dtypes.bool and condition._dtype is not dtypes.uint8:
        raise RuntimeError(f"where expected condition to be a boolean tensor: {condition._dtype}")
    common = result_type(input, other)
    a, b = (
        array_as(it, common) if isinstance(it, Tensor) else checked_scalar(it, common)
        for it in (input, other)
    )
    result = wrap(np.where(condition._array, a, b))
    return record(
        result, "Where", (input, _where_true, condition), (other, _where_false, condition)
    )


@operator("Tensor.where", structural=True)
def where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return where(condition, input, other)


@operator("masked_fill", inplace=True, structural=True)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if mask._dtype is not dtypes.bool:
        raise RuntimeError(f"masked_fill only supports boolean masks, but got {mask._dtype}")
    if isinstance(value, Tensor) and value._array.ndim:
        raise RuntimeError("masked_fill only supports a 0-dimensional value tensor")
    filled = np.where(mask._array, checked_scalar(value, input._dtype), input._array)
    result = wrap(np.asarray(filled, order="C"))
    return record(result, "MaskedFill", (input, _where_false, mask), (value, _where_true, mask))


def _within(grad: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
    inside: Any = True
    if low is not None:
        inside = np.greater_equal(*promoted(x, low))
    if high is not None:
        inside = inside & np.less_equal(*promoted(x, high))
    return masked(grad, inside)


def _at_low(grad: Tensor, x: Tensor, low: Tensor, high: Any) -> Tensor:
    return masked(grad, ((x < low) if high is None else (x < low) & (low < high))._array)


def _at_high(grad: Tensor, x: Tensor, low: Any, high: Tensor) -> Tensor:
    return masked(grad, ((x > high) if low is None else (x > high) | (high < low))._array)


@operator("clamp", "clip", inplace=True)
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    bounds = [bound for bound in (min, max) if bound is not None]
    if not bounds:
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    common = input._dtype
    if not common.is_floating_point or any(type(bound) not in (float, int) for bound in bounds):
        require_real("clamp", input, *bounds)
        common = result_type(input, *bounds)
    array = array_as(input, common)
    bounding: Any = (min, np.maximum), (max, np.minimum)
    if array.size >= LONG and (found := clamped(array, min, max)) is not None:
        array, bounding = found, ()
    for bound, function in bounding:
        if isinstance(bound, Tensor):
            array = function(array, array_as(bound, common))
        elif bound is not None:
            is_float = common.is_floating_point
            array = function(array, number(bound) if is_float else checked_scalar(bound, common))
    saved = input, min, max
    derivatives = (input, _within, *saved), (min, _at_low, *saved), (max, _at_high, *saved)
    return record(wrap(array), "ClampBackward1", *derivatives)


@operator("clamp_min", inplace=True)
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min, None)


@operator("clamp_max", inplace=True)
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, None, max)


def _extremum(function: np.ufunc, loses: np.ufunc) -> None:
    name = function.__name__

    def shared(grad: Tensor, own: Tensor, other: Tensor) -> Tensor:
        halved = (grad / 2).where(own == other, grad)
        return masked(halved, ~loses(own._array, other._array))

    def if_first(grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return masked(grad, _first_wins(a._array, b._array))

    def if_second(grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return masked(grad, ~_first_wins(a._array, b._array))

    def _first_wins(a: Array, b: Array) -> Array:
        return np.isnan(b) | ~(loses(a, b) | np.isnan(a))

    def extremum(input: Tensor, other: Tensor) -> Tensor:
        require_real(name, input, other)
        broadcast_shapes(input._array.shape, other._array.shape)
        a, b = as_tensors(input, other)
        result = wrap(function(a._array, b._array))
        if name.startswith("f"):
            return record(result, name.title(), (a, if_first, a, b), (b, if_second, a, b))
        return record(result, name.title(), (a, shared, a, b), (b, shared, b, a))

    operator(name)(extremum)


_extremum(np.maximum, np.less)
_extremum(np.minimum, np.greater)
_extremum(np.fmax, np.less)
_extremum(np.fmin, np.greater)
