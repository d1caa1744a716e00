"""The library's random numbers, in NumPy: what eager is given in place of its own.

The rejection samplers here leave out the shortcuts that the C takes, and so check them too.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Bits = NDArray[np.uint64]
Reals = NDArray[np.float64]

# As in lower/routines/distributions.c.
ATTEMPTS, SMALL_SHAPE, SMALL_MEAN = 100, 1.31, 10.37


def bits(key: Any, place: Any) -> Bits:
    """SplitMix64."""
    golden, first, second = map(
        np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
    )
    mixed = np.asarray(key, np.uint64) + np.asarray(place + 1, np.uint64) * golden
    mixed = (mixed ^ mixed >> np.uint64(30)) * first
    mixed = (mixed ^ mixed >> np.uint64(27)) * second
    return np.asarray(mixed ^ mixed >> np.uint64(31))


def unit(key: Any, place: Any) -> Reals:
    return np.asarray(((bits(key, place) >> np.uint64(12)).astype(np.float64) + 0.5) / 2.0**52)


def normal(key: Any, place: Any, dtype: Any = np.float64) -> Reals:
    """From this place and the next."""
    radius = np.sqrt(-2 * np.log(unit(key, place).astype(dtype).astype(np.float64)))
    return np.asarray(radius * np.sin(math.pi * (unit(key, place + 1) - 0.5)))


def _first_accepted(attempt: Callable[[int], tuple[Any, Any]], needed: Any, fallback: Any) -> Any:
    """`attempt` gives a candidate for each element, and whether it is accepted."""
    result = fallback
    for number in range(ATTEMPTS):
        if not np.any(needed):
            break
        candidate, is_accepted = attempt(number)
        result, needed = np.where(needed & is_accepted, candidate, result), needed & ~is_accepted
    return result


def between(streams: Bits, low: int, high: int) -> NDArray[np.int64]:
    span = np.uint64(high - low)

    def attempt(number: int) -> tuple[Any, Any]:
        drawn = bits(streams, number)
        return drawn % span, drawn // span < np.uint64(min(2**64 // int(span), 2**64 - 1))

    above = _first_accepted(attempt, np.ones(streams.shape, bool), streams)
    return np.asarray(above.astype(np.int64) + np.int64(low))


def log_gamma(streams: Bits, shape: Reals) -> Reals:
    is_usual, is_small = (shape > 0) & (shape < math.inf), shape < SMALL_SHAPE
    centre = shape + is_small - 1 / 3

    def attempt(number: int) -> tuple[Any, Any]:
        z, uniform = normal(streams, 3 * number + 1), unit(streams, 3 * number + 3)
        growth = 3 * np.log1p(z / (3 * np.sqrt(centre)))
        return growth, np.log(uniform) < z * z / 2 + centre * (growth - np.expm1(growth))

    scaling = np.where(is_small, np.log(unit(streams, 0)) / shape, 0)
    drawn = np.log(centre) + _first_accepted(attempt, is_usual, 0) + scaling
    return np.where(is_usual, drawn, np.log(shape))


def _log_poisson(k: Any, rate: Any) -> Any:
    direct = k * np.log(rate) - rate - torch.lgamma(torch.tensor(k + 1)).numpy()
    gap = (rate - k) / k
    stirling = k * (np.log1p(gap) - gap) - np.log(2 * math.pi * k) / 2 - 1 / (12 * k)
    return np.where(k < 1e4, direct, stirling)


def _by_inversion(streams: Bits, needed: Any, mass: Any, ratio: Callable[[int], Any]) -> Any:
    """`mass` is the probability of 0, and `ratio(k)` that of k + 1 over that of k."""
    uniform, below, drawn = unit(streams, 0), mass, np.zeros(streams.shape)
    for k in range(100):
        needed = needed & (uniform > below)
        if not np.any(needed):
            break
        mass = mass * ratio(k)
        below, drawn = below + mass, drawn + needed
    return drawn


def _by_rejection(
    streams: Bits, needed: Any, a: Any, b: Any, centre: Any, log_height: Callable[[Any], Any]
) -> Any:
    def attempt(number: int) -> tuple[Any, Any]:
        u, uniform = unit(streams, 2 * number) - 0.5, unit(streams, 2 * number + 1)
        margin = 0.5 - np.abs(u)
        k = np.floor((2 * a / margin + b) * u + centre)
        return k, (k >= 0) & (np.log(uniform / (a / margin**2 + b)) <= log_height(k))

    return _first_accepted(attempt, needed, np.floor(centre))


def poisson(streams: Bits, rate: Reals) -> Reals:
    is_small, b = rate < SMALL_MEAN, 0.931 + 2.53 * np.sqrt(rate)
    small = _by_inversion(streams, is_small, np.exp(-rate), lambda k: rate / (k + 1))
    large = _by_rejection(
        streams,
        ~is_small & np.isfinite(rate),
        0.02483 * b - 0.059,
        b,
        rate + 0.43,
        lambda k: _log_poisson(k, rate) - np.log(1.1239 + 1.1328 / (b - 3.4)),
    )
    return np.asarray(np.where(is_small, small, large))


def binomial(streams: Bits, trials: Reals, prob: Reals) -> Reals:
    n, p = np.floor(trials), np.minimum(prob, 1 - prob)
    mean, std = n * p, np.sqrt(n * p * (1 - p))
    is_usual, is_small = np.isfinite(mean) & (std > 0), mean < SMALL_MEAN
    b = 1.15 + 2.53 * std

    def log_mass(k: Any) -> Any:
        return _log_poisson(k, mean) + _log_poisson(n - k, n - mean)

    def ratio(k: int) -> Any:
        return (n - k) / (k + 1) * p / (1 - p)

    top = log_mass(np.floor(mean + p)) + np.log((2.83 + 5.1 / b) * std)
    small = _by_inversion(streams, is_usual & is_small, np.exp(n * np.log1p(-p)), ratio)
    a = 0.0248 * b + 0.01 * p - 0.0873
    large = _by_rejection(
        streams, is_usual & ~is_small, a, b, mean + 0.5, lambda k: log_mass(k) - top
    )
    rarer = np.where(is_small, small, large)
    drawn: Reals = np.select(
        [(trials <= 0) | (prob <= 0), prob >= 1, ~np.isfinite(mean), prob > 0.5],
        [0, trials, trials + prob, n - rarer],
        rarer,
    )
    return drawn


def _tail(x: Reals, is_upper: Any, score_and_log_ratio: Callable[[Any], tuple[Any, Any]]) -> Any:
    """The integral of lower/routines/pathwise.c, on one fixed grid that spans every scale."""
    total, step = np.zeros(x.shape), 0.125
    for distance in np.exp(np.arange(-60, 40, step)):
        s = np.where(is_upper, distance, -distance)
        score, log_ratio = score_and_log_ratio(s)
        if not np.any(log_ratio > -50):
            break
        total = total + np.where(log_ratio > -50, score * np.exp(log_ratio) * s, 0)
    return np.where(x == 0, 0, x * total * step)


def _digamma(x: Reals, order: int = 0) -> Any:
    return torch.polygamma(order, torch.tensor(x)).numpy()


def gamma_velocity(shape: Reals, x: Reals) -> Reals:
    score = np.log(x) - _digamma(shape)
    velocity = _tail(x, x > shape + 1, lambda s: (score + s, shape * s - x * np.expm1(s)))
    return np.where((shape > 0) & (x >= 0) & np.isfinite(shape + x), velocity, math.nan)


def beta_velocity(x: Reals, shape: Reals, total: Reals) -> Reals:
    other, mean_log = total - shape, _digamma(shape) - _digamma(total)
    log_x, log_rest = np.log(x), np.log1p(-x)

    def integrand(s: Any) -> tuple[Any, Any]:
        rise, fall = -np.logaddexp(log_x, log_rest - s), np.logaddexp(log_rest, log_x + s)
        return log_x - mean_log + rise, shape * rise - other * fall

    velocity = _tail(x, x > (shape + 1) / (total + 2), integrand)
    velocity = np.where(other == 0, (x == 1) * _digamma(shape, 1), velocity)
    is_valid = (shape > 0) & (other >= 0) & np.isfinite(total) & (x >= 0) & (x <= 1)
    return np.where(is_valid, velocity, math.nan)
