"""Powers and exponentials of matrices."""

from __future__ import annotations

import math
from operator import index as as_int

import numpy as np

from ..._core import Tensor, cast, operator, record, wrap
from .checks import check_square, check_square_shape
from .parts import identity, widened
from .solving import inv

_TAYLOR_GROUP, _TAYLOR_TERMS = 4, 20
"""Up to a norm of 1, the terms after these are below double precision, in the derivatives too."""


@operator("matrix_power", "linalg.matrix_power")
def matrix_power(input: Tensor, n: int) -> Tensor:
    check_square_shape("linalg.matrix_power", input)
    n = as_int(n)
    if n == 0:
        ones = identity(input, input.shape[-1]).expand(input.shape).contiguous()
        return record(ones, "Copy", (input, lambda grad: grad.new_zeros(grad.shape)))
    if n == 1:
        return input.clone().contiguous()
    result = base = inv(input) if n < 0 else input
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result
        if digit == "1":
            result = result @ base
    return result


def _taylor_exp(A: Tensor) -> Tensor:
    """Horner's rule on groups of terms, which needs few products."""
    powers = [identity(A, A.shape[-1]), A]
    while len(powers) <= _TAYLOR_GROUP:
        powers.append(powers[-1] @ A)
    step = powers.pop()

    def group(first: int) -> Tensor:
        terms = [power / float(math.factorial(at)) for at, power in enumerate(powers, first)]
        return sum(terms[1:], terms[0])

    result = group(_TAYLOR_TERMS - _TAYLOR_GROUP)
    for first in reversed(range(0, _TAYLOR_TERMS - _TAYLOR_GROUP, _TAYLOR_GROUP)):
        result = result @ step + group(first)
    return result


@operator("matrix_exp", "linalg.matrix_exp", structural=True)
def matrix_exp(input: Tensor) -> Tensor:
    check_square("linalg.matrix_exp", input)
    if input.shape[-1] <= 1:
        return input.exp()
    A = widened(input)
    norms = abs(A._array).sum(-2, keepdims=True).max(-1, keepdims=True)
    is_finite = np.isfinite(norms)
    squarings = np.where(is_finite, np.frexp(norms)[1].clip(0), 0)
    result = _taylor_exp(A * wrap(np.where(is_finite, 0.5**squarings, np.nan)))
    for done in range(squarings.max(initial=0)):
        is_due = squarings > done
        if is_due.all():
            result = result @ result
        else:
            result = result @ result.where(wrap(is_due), identity(A, A.shape[-1]))
    return cast(result, input._dtype).contiguous()
