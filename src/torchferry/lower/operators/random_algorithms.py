"""Random operators that reject, sort or search, and the gradients of reparameterised draws."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.index import Shape, Size, axes_of
from torchferry.ir.scalar import Call, Expr, apply, load, position
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder
from torchferry.lower.operators.random_formulas import WIDE, Stream, expect, generator_among
from torchferry.lower.operators.reductions import softmax
from torchferry.lower.operators.sorting import COMPARISON_COST, Rows
from torchferry.lower.operators.views import at_least_1d, reshape
from torchferry.lower.routines import DISTRIBUTIONS, PATHWISE
from torchferry.lower.table import lowers


def _sample(b: Builder, name: str, generator: object, *parameters: Value) -> Value:
    stream, function = Stream(b, generator), DISTRIBUTIONS.function(name)
    at = axes_of(b.shape)
    operands = (b.operand(x, at, WIDE) for x in parameters)
    return b.map(b.shape, lambda _: stream.call(function, WIDE, at, *operands))


def _above_zero(b: Builder, element: Callable[[Shape], Expr], most: float = math.inf) -> Value:
    """Like eager, it keeps a draw off the ends of its support."""
    least = float(np.finfo(b.dtype.name).tiny)
    return b.map(
        b.shape, lambda at: apply("min", apply("max", element(at).to(b.dtype), least), most)
    )


@lowers("poisson")
def poisson(b: Builder, rates: Value, generator: object) -> Value:
    expect(b, rates, lambda x: x >= 0, "rates of 0 or more")
    return b.converted(_sample(b, "tf_draw_poisson", generator, rates), b.dtype)


@lowers("binomial")
def binomial(b: Builder, trials: Value, probs: Value, generator: object) -> Value:
    return b.converted(_sample(b, "tf_draw_binomial", generator, trials, probs), b.dtype)


@lowers("_standard_gamma")
def gamma(b: Builder, alpha: Value, generator: object) -> Value:
    logarithms = _sample(b, "tf_draw_log_gamma", generator, alpha)
    return _above_zero(b, lambda at: apply("exp", load(logarithms, at)))


@lowers("_sample_dirichlet")
def dirichlet(b: Builder, alpha: Value, generator: object) -> Value:
    logarithms = at_least_1d(b, _sample(b, "tf_draw_log_gamma", generator, alpha))
    normalized = reshape(b, softmax(b, logarithms, -1), b.shape)
    return _above_zero(b, lambda at: load(normalized, at), 1 - float(np.finfo(b.dtype.name).epsneg))


def _implicit_gradient(name: str, b: Builder, *arguments: Value) -> Value:
    operands = [b.operand(x, axes_of(b.shape), WIDE) for x in arguments]
    return b.map(b.shape, lambda _: Call(PATHWISE.function(name), operands, WIDE).to(b.dtype))


lowers("_standard_gamma_grad")(partial(_implicit_gradient, "tf_gamma_velocity"))
lowers("_dirichlet_grad")(partial(_implicit_gradient, "tf_beta_velocity"))


@lowers("randperm", "randperm.generator")
def randperm(b: Builder, _length: Size, *options: object) -> Value:
    keys = b.map(b.shape, Stream(b, generator_among(options)).unit)
    return b.converted(reshape(b, Rows(b, keys, 0).order(), b.shape), b.dtype)


def _with_replacement(b: Builder, rows: Rows, count: Size, generator: object) -> Value:
    stream = Stream(b, generator, (rows.count,))
    keys = b.map(stream.shape, lambda at: stream.call("tf_random_bits", DType.int64, at))
    return b.routine(
        DISTRIBUTIONS.function("tf_draw_categories"),
        [keys, rows.matrix],
        [(DType.int64, (rows.count, count)), (WIDE, rows.matrix.shape)],
        [rows.length, count],
        rows.length + count * COMPARISON_COST,
    )[0]


def _without_replacement(b: Builder, rows: Rows, count: Size, generator: object) -> Value:
    """The first to arrive, when each category waits for an exponential time at its own rate."""
    b.require_at_most(count, rows.length)
    stream = Stream(b, generator, rows.matrix.shape)
    speeds = b.map(stream.shape, lambda at: load(rows.matrix, at) / stream.exponential(at))
    return Rows(b, speeds, 1).order(count, descends=True)


@lowers("multinomial")
def multinomial(
    b: Builder, weights: Value, count: Size, replaces: bool, generator: object
) -> Value:
    b.require(position(count) > 0, "to draw 1 sample or more")
    expect(b, weights, lambda x: (x >= 0) & (x < math.inf), "finite probabilities of 0 or more")
    rows = Rows(b, b.converted(weights, WIDE), -1)
    totals = b.reduce("sum", [rows.count], [rows.length], lambda at, k: load(rows.matrix, at + k))
    expect(b, totals, lambda x: (x > 0) & (x < math.inf), "probabilities with a finite sum above 0")
    draw = _with_replacement if replaces else _without_replacement
    return reshape(b, draw(b, rows, count, generator), b.shape)
