"""Draws of events, counts, categories and shares, mostly with a parameter for each element."""

from __future__ import annotations

from operator import index as as_int
from typing import Any

import numpy as np

from .._core import (
    Array,
    BadValue,
    Tensor,
    assign,
    broadcast,
    broadcast_shapes,
    check_writable,
    dtypes,
    number,
    operator,
    record,
    record_write,
    require_floating,
    require_real,
    wrap,
    zeroed,
)
from .._core.dtypes import SCALAR_NAMES, converted
from .._generator import Generator, draw, fill, memory_order
from .._native import call
from .sampling import blank, redrawn
from .special import mapped, not_differentiable

_INVALID_WEIGHTS = {
    1: "probability tensor contains either `inf`, `nan` or element < 0",
    2: "invalid multinomial distribution (sum of probabilities <= 0)",
}


def _drawn(sampler: str, generator: Generator | None, *parameters: Array) -> tuple[Array, int]:
    """A draw for each element of the parameters, and what the sampler says of them."""
    out = np.empty(parameters[0].shape, parameters[0].dtype)
    entry = f"{sampler}_float{8 * out.itemsize}"
    return out, draw(entry, generator, out, *map(np.ascontiguousarray, parameters))


def _events(chances: Array, generator: Generator | None) -> Array:
    events, is_invalid = _drawn("draw_bernoulli", generator, chances)
    if is_invalid:
        raise RuntimeError("Expected p_in >= 0 && p_in <= 1 to be true, but got false.")
    return events


@operator("Tensor.bernoulli_", structural=True)
def bernoulli_(input: Tensor, p: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
    require_real("bernoulli_", input)
    is_tracked, array = check_writable(input, p), input._array
    if not isinstance(p, Tensor):
        if not 0 <= number(p) <= 1:
            raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={p:g}")
        fill(array, "draw_mask", generator, number(p), 1)
        return redrawn(input, "Bernoulli", is_tracked)
    require_floating("bernoulli_tensor_cpu_p_", p)
    chances = p._array if p._dtype is dtypes.float64 else converted(p._array, dtypes.float32)
    order = memory_order(array)
    events = _events(broadcast(chances, array.shape).transpose(order), generator)
    array.transpose(order)[...] = converted(events, input._dtype)
    return record_write(input, "Bernoulli", (input, zeroed), (p, zeroed))


@operator("bernoulli")
def bernoulli(input: Tensor, p: Any = None, *, generator: Generator | None = None) -> Tensor:
    if p is not None:
        result = wrap(np.empty(input._array.shape, input._array.dtype))
        return bernoulli_(result, number(p), generator=generator)
    require_floating("bernoulli_tensor_cpu_p_", input)
    return record(wrap(_events(input._array, generator)), "Bernoulli", (input, zeroed))


@operator("Tensor.geometric_", structural=True)
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    if not 0 < number(p) < 1:
        raise RuntimeError(f"geometric_ expects p to be in (0, 1), but got p={number(p):g}")
    if input._dtype is dtypes.bool or input._dtype.is_complex:
        raise NotImplementedError(f'"geometric" not implemented for {SCALAR_NAMES[input._dtype]!r}')
    is_tracked = check_writable(input)
    fill(input._array, "draw_geometric", generator, number(p), drawn_as=dtypes.float64)
    return redrawn(input, "Geometric", is_tracked)


@operator("torch.poisson")
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    require_floating("poisson_cpu", input)
    counts, is_invalid = _drawn("draw_poisson", generator, input._array)
    if is_invalid:
        raise RuntimeError("invalid Poisson rate, expected rate to be non-negative")
    return record(wrap(counts), "Poisson", (input, zeroed))


def _require_alike(name: str, first: Tensor, *others: Tensor) -> None:
    require_floating(name, first)
    for other in others:
        if other._dtype is not first._dtype:
            found, expected = SCALAR_NAMES[other._dtype], SCALAR_NAMES[first._dtype]
            raise RuntimeError(f"Found dtype {found} but expected {expected}")


@operator("torch.binomial")
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    for name, tensor in (("count", count), ("prob", prob)):
        if not tensor._dtype.is_floating_point:
            found = SCALAR_NAMES[tensor._dtype]
            raise BadValue(f"binomial only supports floating-point dtypes for {name}, got: {found}")
    _require_alike("binomial_cpu", count, prob)
    shape = broadcast_shapes(count._array.shape, prob._array.shape)
    parameters = broadcast(count._array, shape), broadcast(prob._array, shape)
    result = wrap(_drawn("draw_binomial", generator, *parameters)[0])
    derivative = not_differentiable("binomial")
    return record(result, "Binomial", (count, derivative), (prob, derivative))


@operator("torch._standard_gamma")
def standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    require_floating("gamma_cpu", input)
    result = wrap(_drawn("draw_gamma", generator, input._array)[0])
    return record(result, "StandardGamma", (input, _through_gamma, input, result))


def _through_gamma(grad: Tensor, shapes: Tensor, draws: Tensor) -> Tensor:
    return grad * standard_gamma_grad(shapes, draws)


@operator("torch._standard_gamma_grad")
def standard_gamma_grad(input: Tensor, output: Tensor) -> Tensor:
    _require_alike("_standard_gamma_grad_cpu", input, output)
    result = mapped("gamma_velocity", input._array, output._array)
    derivative = not_differentiable("_standard_gamma_grad")
    return record(result, "StandardGammaGrad", (input, derivative), (output, derivative))


@operator("torch._sample_dirichlet")
def sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    require_floating("dirichlet", input)
    shapes = np.ascontiguousarray(input._array)  # which has an axis at least
    out = np.empty(input._array.shape, shapes.dtype)
    draw(f"draw_dirichlet_{input._dtype._name}", generator, out, shapes, shapes.shape[-1])
    return record(wrap(out), "SampleDirichlet", (input, not_differentiable("_sample_dirichlet")))


@operator("torch._dirichlet_grad")
def dirichlet_grad(x: Tensor, alpha: Tensor, total: Tensor) -> Tensor:
    _require_alike("_dirichlet_grad_cpu", x, alpha, total)
    result = mapped("beta_velocity", x._array, alpha._array, total._array)
    derivative = not_differentiable("_dirichlet_grad")
    return record(result, "DirichletGrad", *[(each, derivative) for each in (x, alpha, total)])


@operator("multinomial")
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    if out is not None and out._dtype is not dtypes.int64:
        raise RuntimeError(f"multinomial expects Long tensor out, got: {SCALAR_NAMES[out._dtype]}")
    chosen = _categories(input, as_int(num_samples), replacement, generator)
    return chosen if out is None else assign(blank(chosen._array.shape, None, out, None), chosen)


def _categories(
    input: Tensor, count: int, replacement: bool, generator: Generator | None
) -> Tensor:
    array = input._array
    if not 1 <= array.ndim <= 2:
        raise RuntimeError("prob_dist must be 1 or 2 dim")
    if not input._dtype.is_floating_point:
        found = SCALAR_NAMES[input._dtype]
        raise RuntimeError(
            f"multinomial only supports floating-point dtypes for input, got: {found}"
        )
    if count <= 0:
        raise RuntimeError("cannot sample n_sample <= 0 samples")
    rows, width = len(array) if array.ndim == 2 else 1, array.shape[-1]
    if count > width and not replacement:
        raise RuntimeError(
            "cannot sample n_sample > prob_dist.size(-1) samples without replacement"
        )
    if width > 2**24:
        raise RuntimeError("number of categories cannot exceed 2^24")
    weights, precision = np.ascontiguousarray(array), input._dtype._name
    if fault := call(f"check_weights_{precision}", weights, rows, width):
        raise RuntimeError(_INVALID_WEIGHTS[fault])
    if replacement and count > 1:
        chosen = np.empty((*array.shape[:-1], count), np.int64)
        draw(f"draw_categories_{precision}", generator, chosen, weights, width, count)
        return wrap(chosen)
    # Each category waits an exponential time at its own rate, and the first to arrive are chosen.
    speeds = np.empty_like(weights if 0 in array.strides else array)
    fill(speeds, "draw_exponential", generator, 1)
    np.divide(array, speeds, out=speeds)
    if count == 1:
        return wrap(speeds.argmax(-1, keepdims=True).astype(np.int64, copy=False))
    first: Tensor = wrap(speeds).topk(count)[1]
    return first
