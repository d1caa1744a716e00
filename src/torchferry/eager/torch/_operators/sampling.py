"""Tensors filled from a continuous distribution: rand, randn and their kin."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import (
    Array,
    DType,
    Tensor,
    as_dtype,
    broadcast_shapes,
    check_placement,
    check_writable,
    dtypes,
    number,
    operator,
    record,
    record_write,
    require_floating,
    wrap,
    zeroed,
)
from .._core.dtypes import converted
from .._generator import Generator, fill
from .creation import array_like, created, shape_of

_NORMAL_BLOCK = 16
_LARGEST = {
    kind: dtypes.finfo(kind).max for kind in (*dtypes.HALVES, dtypes.float32, dtypes.float64)
}


def redrawn(input: Tensor, name: str, is_tracked: bool) -> Tensor:
    """Call after drawing over a tensor, with what `check_writable` said."""
    if is_tracked:
        return record_write(input, name, (input, zeroed))
    input._counter[0] += 1
    return input


def blank(size: tuple[int, ...], dtype: Any, out: Tensor | None, default: DType | None) -> Tensor:
    """What a factory fills: a new tensor, or else `out`, whose type decides what is drawn."""
    if out is None:
        return wrap(np.empty(size, as_dtype(dtype, default)._numpy))
    if as_dtype(dtype, out._dtype) is not out._dtype:
        raise RuntimeError(f"dtype {dtype} does not match dtype of out parameter ({out._dtype})")
    is_tracked = check_writable(out)
    return redrawn(out if out._array.shape == size else out.resize_(size), "Random", is_tracked)


def finished(result: Tensor, requires_grad: bool) -> Tensor:
    if requires_grad:
        result.requires_grad_()
    return result


def _real_parts(name: str, tensor: Tensor) -> Array:
    if tensor._dtype.is_complex:
        return tensor._array[..., None].view(tensor._dtype.to_real()._numpy)
    require_floating(name, tensor)
    return tensor._array


def _fill_uniform(tensor: Tensor, low: float, high: float, generator: Generator | None) -> None:
    array, kind = _real_parts("check_uniform_bounds", tensor), tensor._dtype
    largest = _LARGEST[kind.to_real() if kind.is_complex else kind]
    if not (-largest <= low <= high <= largest and high - low <= largest):
        if low > high:
            raise RuntimeError(
                f"uniform_ expects to return a [from, to) range, but found "
                f"from={low:g} > to={high:g}"
            )
        raise RuntimeError(f"uniform_: from={low:g}, to={high:g} is out of bounds for {kind}")
    fill(array, "draw_uniform", generator, low, high)
    if kind in dtypes.HALVES:  # rounding may have reached the upper bound
        array[array == converted(np.array(high), kind)] = converted(np.array(low), kind)


def _fill_normal(tensor: Tensor, mean: float, std: float, generator: Generator | None) -> None:
    if not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std:g}")
    array = _real_parts("normal_kernel_cpu", tensor)
    if tensor._dtype.is_complex:
        std /= math.sqrt(2)
    if array.size < _NORMAL_BLOCK or not array.flags.c_contiguous:
        fill(array, "draw_normal", generator, mean, std)
    elif tensor._dtype in dtypes.HALVES and array.size % _NORMAL_BLOCK:
        # For these, PyTorch draws a last, partial block only once.
        flat = array.reshape(-1)
        for part in (flat[: -(array.size % _NORMAL_BLOCK)], flat[-_NORMAL_BLOCK:]):
            fill(part, "draw_normal_blocks", generator, mean, std)
    else:
        fill(array, "draw_normal_blocks", generator, mean, std)


def keyword_from(name: str, given: Any, named: dict[str, Any]) -> Any:
    """The argument that PyTorch names `from`, which Python cannot."""
    given = named.pop("from", given)
    if named:
        raise TypeError(f"{name}() got an unexpected keyword argument {next(iter(named))!r}")
    return given


@operator("Tensor.uniform_", structural=True)
def uniform_(
    input: Tensor,
    from_: float = 0,
    to: float = 1,
    *,
    generator: Generator | None = None,
    **named: Any,
) -> Tensor:
    is_tracked = check_writable(input)
    _fill_uniform(input, number(keyword_from("uniform_", from_, named)), number(to), generator)
    return redrawn(input, "Uniform", is_tracked)


@operator("Tensor.normal_", structural=True)
def normal_(
    input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    is_tracked = check_writable(input)
    _fill_normal(input, number(mean), number(std), generator)
    return redrawn(input, "Normal", is_tracked)


def _overwrite(
    input: Tensor, name: str, sampler: str, generator: Generator | None, *parameters: float
) -> Tensor:
    require_floating(sampler.removeprefix("draw_"), input)
    is_tracked = check_writable(input)
    fill(input._array, sampler, generator, *parameters)
    return redrawn(input, name, is_tracked)


def _positive(function: str, name: str, value: Any) -> Any:
    value = number(value)
    if not value > 0:
        raise RuntimeError(f"{function} expects {name} > 0.0, but found {name}={value:g}")
    return value


def _require_continuous(name: str, input: Tensor) -> None:
    if not input._dtype.is_floating_point:
        raise RuntimeError(
            f"{name} distribution is a continuous probability distribution. dtype must be a "
            f"floating point but you specified {dtypes.SCALAR_NAMES[input._dtype]}"
        )


@operator("Tensor.log_normal_", structural=True)
def log_normal_(
    input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    std = _positive("log_normal_", "std", std)
    return _overwrite(input, "LogNormal", "draw_log_normal", generator, number(mean), std)


@operator("Tensor.exponential_", structural=True)
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    rate = _positive("exponential_", "lambda", lambd)
    _require_continuous("Exponential", input)
    return _overwrite(input, "Exponential", "draw_exponential", generator, rate)


@operator("Tensor.cauchy_", structural=True)
def cauchy_(
    input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    scale = _positive("cauchy_", "sigma", sigma)
    _require_continuous("Cauchy", input)
    return _overwrite(input, "Cauchy", "draw_cauchy", generator, number(median), scale)


def _register_factories(name: str, filler: Any) -> None:
    @operator(f"torch.{name}", structural=True)
    def factory(
        *sizes: Any,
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
        result = blank(shape_of(sizes, size), dtype, out, None)
        filler(result, 0, 1, generator)
        return finished(result, requires_grad)

    @operator(f"torch.{name}_like", structural=True)
    def like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: Any = None,
        memory_format: Any = None,
        **options: Any,
    ) -> Tensor:
        result = created(array_like(input, dtype, None, memory_format), **options)
        filler(result, 0, 1, generator)
        return result


_register_factories("rand", _fill_uniform)
_register_factories("randn", _fill_normal)


@operator("torch.normal", structural=True)
def normal(
    mean: Any,
    std: Any = 1.0,
    size: Any = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    if size is not None:
        check_placement(device, layout, pin_memory)
        result = blank(shape_of((), size), dtype, out, None)
        _fill_normal(result, number(mean), number(std), generator)
        return finished(result, requires_grad)
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if not tensors or dtype or layout or device or requires_grad or pin_memory:
        raise TypeError("normal() takes either tensors, or two numbers with a size and options")
    shape = broadcast_shapes(*[each._array.shape for each in tensors])
    result = blank(shape, None, out, tensors[0]._dtype)
    if isinstance(std, Tensor):
        if std._dtype.is_complex:
            raise RuntimeError("normal expects standard deviation to be non-complex")
        scales = _computable(std)
        if np.count_nonzero(scales >= 0) < scales.size:
            raise RuntimeError("normal expects all elements of std >= 0.0")
        _fill_normal(result, 0, 1, generator)
        result._array[...] = converted(_computable(result) * scales, result._dtype)
    else:
        _fill_normal(result, 0, number(std), generator)
    shift = _computable(mean) if isinstance(mean, Tensor) else number(mean)
    result._array[...] = converted(_computable(result) + shift, result._dtype)
    return record(result, "Normal", (mean, zeroed), (std, zeroed))


def _computable(tensor: Tensor) -> Array:
    is_half = tensor._dtype in dtypes.HALVES
    return converted(tensor._array, dtypes.float32) if is_half else tensor._array
