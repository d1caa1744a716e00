"""Whole numbers drawn uniformly: random_, randint and randperm."""

from __future__ import annotations

import functools
import math
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import DType, Tensor, check_placement, check_writable, dtypes, operator
from .._core.dtypes import converted
from .._generator import Generator, draw, memory_order
from .creation import array_like, created, shape_of
from .sampling import blank, finished, keyword_from, redrawn

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_WIDE_SPAN = 2**28  # from here on, the remainder of one word would be too biased


@functools.cache
def _digits(kind: DType) -> int:
    return 1 - int(math.log2(dtypes.finfo(kind).eps))


@functools.cache
def _limits(kind: DType) -> tuple[float, float]:
    if kind.is_complex:
        raise RuntimeError("random_ handles only integral, floating-point and boolean types")
    if kind is dtypes.bool:
        return 0, 1
    limits = dtypes.finfo(kind) if kind.is_floating_point else dtypes.iinfo(kind)
    return limits.min, min(limits.max, _HIGHEST)


def _largest_exact(kind: DType) -> int:
    return 2 ** _digits(kind) if kind.is_floating_point else int(_limits(kind)[1])


def _inward(bound: int, step: int, kind: DType) -> int:
    """Moves a bound by whole floats, if the number a `step` inside it would round outside."""
    inside = bound + step
    if abs(inside) <= 2 ** _digits(kind):
        return bound
    rounded = float(converted(converted(np.array(float(inside)), kind), dtypes.float64))
    if math.isinf(rounded) or (rounded >= bound if step > 0 else rounded < bound):
        return bound
    return int(rounded) + (step << abs(inside).bit_length() - _digits(kind))


def _fill(tensor: Tensor, low: int, span: int, is_wide: bool, generator: Generator | None) -> None:
    array = tensor._array
    if not array.flags.c_contiguous:
        array = array.transpose(memory_order(array))
    is_direct = tensor._dtype is dtypes.int64 and array.flags.c_contiguous
    drawn = array if is_direct else np.empty(array.shape, np.int64)
    draw("draw_integers", generator, drawn, low, span, is_wide)
    if not is_direct:
        array[...] = converted(drawn, tensor._dtype)


def _fill_range(tensor: Tensor, low: int, high: int | None, generator: Generator | None) -> None:
    kind = tensor._dtype
    least, most = _limits(kind)
    if not (_LOWEST <= low <= _HIGHEST and _LOWEST <= (high or 0) <= _HIGHEST):
        raise RuntimeError("Overflow when unpacking long")
    if high is None and low == _LOWEST:
        if kind is not dtypes.int64 and least > _LOWEST:
            raise RuntimeError(f"random_: from is out of bounds for {kind}")
        return _fill(tensor, 0, 0, True, generator)
    if high is None:
        high = _largest_exact(kind) + 1
    elif kind.is_floating_point and low < high:
        high = _inward(high, -1, kind)
    if kind.is_floating_point:
        low = _inward(low, 1, kind)
    if low >= high:
        raise RuntimeError(
            f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}"
        )
    if low < least or high - 1 > most:
        raise RuntimeError(f"{'from' if low < least else 'to - 1'} is out of bounds for {kind}")
    return _fill(tensor, low, high - low, high - low >= _WIDE_SPAN, generator)


@operator("Tensor.random_", structural=True)
def random_(
    input: Tensor, *bounds: int | None, generator: Generator | None = None, **named: Any
) -> Tensor:
    if "to" in named:
        bounds = (*bounds, named.pop("to"))
    low = keyword_from("random_", None, named)
    if low is not None:
        bounds = (low, *(bounds or (None,)))
    if len(bounds) > 2:
        raise TypeError("random_() takes at most the bounds 'from' and 'to'")
    is_tracked = check_writable(input)
    if bounds:
        start, end = (0, *bounds)[-2:]
        _fill_range(input, as_int(start), None if end is None else as_int(end), generator)  # type: ignore[arg-type]
    else:
        kind = input._dtype
        _fill(input, 0, _largest_exact(kind) + 1, kind.itemsize == 8, generator)
    return redrawn(input, "Random", is_tracked)


def _in_order(function: str, given: tuple[Any, ...], **named: Any) -> list[Any]:
    """All the named arguments. The first is `low`, which may be left out, and is then 0."""
    missing = [name for name, value in named.items() if value is None]
    if missing[:1] == ["low"] and len(given) == len(missing) - 1:
        given = (0, *given)
    if len(given) != len(missing):
        raise TypeError(f"{function}() takes the arguments {', '.join(named)}; low is optional")
    return list((named | dict(zip(missing, given, strict=True))).values())


@operator("torch.randint", structural=True)
def randint(
    *given: Any,
    low: int | None = None,
    high: int | None = None,
    size: Any = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    check_placement(device, layout, pin_memory)
    start, end, size = _in_order("randint", given, low=low, high=high, size=size)
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"randint(): 'size' must be tuple of ints, not {type(size).__name__}")
    result = blank(shape_of((), size), dtype, out, dtypes.int64)
    _fill_range(result, as_int(start), as_int(end), generator)
    return finished(result, requires_grad)


@operator("torch.randint_like", structural=True)
def randint_like(
    input: Tensor,
    *given: Any,
    low: int | None = None,
    high: Any = None,
    generator: Generator | None = None,
    dtype: Any = None,
    memory_format: Any = None,
    **options: Any,
) -> Tensor:
    start, end = _in_order("randint_like", given, low=low, high=high)
    result = created(array_like(input, dtype, None, memory_format), **options)
    end = int(end) if isinstance(end, Tensor) else as_int(end)
    _fill_range(result, as_int(start), end, generator)
    return result


@operator("torch.randperm", structural=True)
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    check_placement(device, layout, pin_memory)
    n = as_int(n)
    result = blank(shape_of((n,)), dtype, out, dtypes.int64)
    kind = result._dtype
    if kind is dtypes.bool or kind.is_complex:
        raise NotImplementedError(f'"randperm" not implemented for {dtypes.SCALAR_NAMES[kind]!r}')
    if kind is not dtypes.bfloat16 and n > (most := _largest_exact(kind) + 1):
        raise RuntimeError(f"n cannot be greater than {most} for {dtypes.SCALAR_NAMES[kind]} type.")
    is_direct = kind is dtypes.int64 and result._array.flags.c_contiguous
    drawn = result._array if is_direct else np.empty(n, np.int64)
    draw("draw_permutation", generator, drawn)
    if not is_direct:
        result._array[...] = converted(drawn, kind)
    return finished(result, requires_grad)
