"""Batch, layer and group norm."""

from collections.abc import Sequence

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.index import Shape, Size, product
from torchferry.ir.nodes import LayerNorm
from torchferry.ir.scalar import Expr, apply, load
from torchferry.ir.value import Value, View
from torchferry.lower.builder import Builder
from torchferry.lower.operators.reductions import AxisReducer
from torchferry.lower.operators.views import reshape
from torchferry.lower.table import Refusal, lowers


def _affine(element: Expr, weight: Value | None, bias: Value | None, at: Shape) -> Expr:
    if weight is not None:
        element *= load(weight, at).to(element.dtype)
    return element if bias is None else element + load(bias, at).to(element.dtype)


def _normalized(b: Builder, x: Value, dims: Sequence[int], epsilon: float) -> list[Value]:
    """The normalized value, the mean, and the reciprocal of the standard deviation."""
    along = AxisReducer(b, x, dims)
    mean = along.mean(x.dtype)
    rstd = along.then(along.variance(mean, 0), lambda var: 1 / apply("sqrt", var + epsilon))
    normalized = b.map(x.shape, lambda at: (load(x, at) - along.at(mean, at)) * along.at(rstd, at))
    return [normalized, mean, rstd]


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    epsilon: float,
) -> list[Value]:
    channels = x.shape[1:2]
    weight, bias = weight or b.full(channels, 1, x.dtype), bias or b.full(channels, 0, x.dtype)
    known = [data for v in (weight, bias, mean, variance) if (data := b.known(v)) is not None]
    if len(known) == 4:
        # One multiplication and one addition, which a convolution before it can absorb.
        gain, offset, centre, var = (data.astype(np.float64) for data in known)
        with np.errstate(all="ignore"):
            gain = gain / np.sqrt(var + epsilon)
            scale, shift = (
                b.constant(data.astype(x.dtype.numpy)) for data in (gain, offset - centre * gain)
            )
        result = b.map(x.shape, lambda at: _affine(load(x, at), scale, shift, at[1:2]))
    else:

        def element(at: Shape) -> Expr:
            deviation = apply("sqrt", load(variance, at[1:2]) + epsilon)
            return _affine((load(x, at) - load(mean, at[1:2])) / deviation, weight, bias, at[1:2])

        result = b.map(x.shape, element)
    return [result, *(b.full(unused.shape, 0, unused.dtype) for unused in b.results[1:])]


@lowers("_native_batch_norm_legit.no_stats")
def instance_norm(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    uses_batch_statistics: bool,
    _momentum: float,
    epsilon: float,
) -> list[Value]:
    if not uses_batch_statistics:
        raise Refusal("it has no running statistics")
    normalized, *statistics = _normalized(b, x, [0, *range(2, x.rank)], epsilon)
    result = b.map(x.shape, lambda at: _affine(load(normalized, at), weight, bias, at[1:2]))
    return [result, *(reshape(b, part, x.shape[1:2]) for part in statistics)]


@lowers("_native_batch_norm_legit_functional")
def batch_norm_and_update(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    """The last two results are the running statistics after the call."""
    if not is_training:
        results = batch_norm(b, x, weight, bias, mean, variance, momentum, epsilon)
        return [*results[:3], mean, variance]
    results = instance_norm(b, x, weight, bias, True, momentum, epsilon)
    along = AxisReducer(b, x, [0, *range(2, x.rank)])
    b.require_positive(along.count)
    unbiased = reshape(b, along.variance(reshape(b, results[1], along.shape), 1), x.shape[1:2])

    def updated(old: Value, new: Value) -> Value:
        return b.map(
            old.shape,
            lambda at: load(new, at).to(old.dtype) * momentum + load(old, at) * (1 - momentum),
        )

    return [*results, updated(mean, results[1]), updated(variance, unbiased)]


@lowers("_batch_norm_with_update_functional")
def batch_norm_with_reserve(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    results = batch_norm_and_update(b, x, weight, bias, mean, variance, True, momentum, epsilon)
    return [*results[:3], b.full([0], 0, DType.uint8), *results[3:]]


@lowers("native_layer_norm")
def layer_norm(
    b: Builder,
    x: Value,
    shape: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
) -> list[Value]:
    split = x.rank - len(shape)
    normalized, *statistics = _normalized(b, x, range(split, x.rank), epsilon)
    if x.dtype != DType.float32:
        result = b.map(x.shape, lambda at: _affine(load(normalized, at), weight, bias, at[split:]))
        return [result, *statistics]
    width = product(x.shape[split:])
    rows = reshape(b, x, (product(x.shape[:split]), width))
    node = LayerNorm(
        output=b.value(x.dtype, rows.shape),
        input=View.of(rows),
        weight=View.of(reshape(b, weight, [width]) if weight else b.full([width], 1, x.dtype)),
        bias=View.of(reshape(b, bias, [width]) if bias else b.full([width], 0, x.dtype)),
        epsilon=epsilon,
    )
    return [reshape(b, b.add(node), x.shape), *statistics]


@lowers("native_group_norm")
def group_norm(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    _images: Size,
    _channels: Size,
    _pixels: Size,
    groups: int,
    epsilon: float,
) -> list[Value]:
    grouped = reshape(b, x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    normalized, *statistics = _normalized(b, grouped, range(2, grouped.rank), epsilon)
    ungrouped = reshape(b, normalized, x.shape)
    result = b.map(x.shape, lambda at: _affine(load(ungrouped, at), weight, bias, at[1:2]))
    return [result, *(reshape(b, part, (x.shape[0], groups)) for part in statistics)]
