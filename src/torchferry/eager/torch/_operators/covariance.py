"""Covariances and correlations, with a row for each variable."""

from __future__ import annotations

import warnings

from .._core import Tensor, cast, dtypes, floating, operator, result_type
from .complex_numbers import from_parts
from .linalg.checks import type_name
from .linalg.parts import widened


def _check_weights(name: str, weights: Tensor, count: int, category: int) -> None:
    if weights._array.ndim > 1:
        raise RuntimeError(
            f"cov(): expected {name} to have one or fewer dimensions but got {name} with "
            f"{weights.dim()} dimensions"
        )
    if weights._dtype._category != category:
        kind = "integral" if category == dtypes.INTEGER else "floating point"
        raise RuntimeError(
            f"cov(): expected {name} to have {kind} dtype but got {name} with "
            f"{type_name(weights)} dtype"
        )
    if weights.numel() != count:
        raise RuntimeError(
            f"cov(): expected {name} to have the same numel as there are observations in the "
            f"input but got {weights.numel()} != {count}"
        )
    if not (weights._array >= 0).all():
        raise RuntimeError(f"cov(): {name} cannot be negative")


@operator("cov")
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    if input._array.ndim > 2:
        raise RuntimeError(
            "cov(): expected input to have two or fewer dimensions but got an input with "
            f"{input.dim()} dimensions"
        )
    if input._dtype is dtypes.bool:
        raise RuntimeError("cov(): bool dtype is not supported for input")
    x = floating(input if input.dim() == 2 else input.reshape(1, input.numel()))
    kind = x._dtype if aweights is None else result_type(x, aweights)
    if aweights is not None:
        x = widened(x)  # the degrees of freedom are then a difference, which may cancel
    count, real = x.shape[1], x._dtype.to_real()
    weights = x.new_ones(count, dtype=real)
    given = ("fweights", fweights, dtypes.INTEGER), ("aweights", aweights, dtypes.FLOATING)
    for name, factors, category in given:
        if factors is not None:
            _check_weights(name, factors, count, category)
            weights = weights * cast(factors, real)
    total = weights.sum()
    if count and not total:
        raise RuntimeError("cov(): weights sum to zero, can't be normalized")
    freedom = total - correction
    if aweights is not None and correction:
        freedom = total - correction * (weights * cast(aweights, real)).sum() / total
    if freedom <= 0:
        message = "cov(): degrees of freedom is <= 0. Correction should be strictly less than "
        warnings.warn(f"{message}the number of observations.", stacklevel=3)
        freedom = freedom.new_zeros(())
    centered = x - (x * weights).sum(1, True) / total
    return cast((centered @ (centered * weights).mH / freedom).squeeze(), kind)


@operator("corrcoef")
def corrcoef(input: Tensor) -> Tensor:
    covariances = cov(input)
    if not covariances.dim():
        return covariances / covariances
    deviations = covariances.diagonal().real.sqrt()
    result = covariances / deviations.unsqueeze(-1) / deviations
    if result._dtype.is_complex:
        return from_parts(result.real.clamp(-1, 1), result.imag.clamp(-1, 1))
    return result.clamp(-1, 1)
