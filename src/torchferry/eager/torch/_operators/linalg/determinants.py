"""Determinants and their logarithms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import Tensor, conjugate, operator, record, record_jointly, return_type, wrap
from ..._kernels import elimination
from ..._kernels.elimination import LU
from .checks import check_square
from .parts import with_diagonal
from .solving import inverted
from .spectral import svd

_LinalgSlogdet = return_type("linalg_slogdet", "sign", "logabsdet")
_Slogdet = return_type("slogdet", "sign", "logabsdet")


def _scaled(matrices: Tensor, factors: Tensor) -> Tensor:
    return matrices * factors[..., None, None]


@operator("linalg.det", structural=True)
def det(A: Tensor) -> Tensor:
    check_square("linalg.det", A)
    factored = elimination.lu(A._array)
    result = wrap(factored.diagonal().prod(-1) + 0)  # which turns -0 into 0
    return record(result, "LinalgDet", (A, _det_backward, A, factored, result))


def _det_backward(grad: Tensor, A: Tensor, factored: LU, result: Tensor) -> Tensor:
    if A._array.shape[-1] == 1:
        return grad[..., None, None]
    if not factored.infos.any():
        return _scaled(inverted(A, factored).mH, grad * conjugate(result))
    is_singular = wrap(factored.infos != 0)
    regular = A[~is_singular]
    cofactors = A.new_zeros(A.shape)
    cofactors[is_singular] = _singular_cofactors(A[is_singular])
    inverses = inverted(regular, elimination.lu(regular._array))
    cofactors[~is_singular] = _scaled(inverses.mT, result[~is_singular])
    return _scaled(conjugate(cofactors), grad)


def _singular_cofactors(A: Tensor) -> Tensor:
    U, S, Vh = svd(A)
    products_of_others = with_diagonal(S.unsqueeze(-2), S.new_ones(1)).prod(-1)
    return _scaled(conjugate(U * products_of_others.unsqueeze(-2) @ Vh), det(U) * det(Vh))


@operator("det", structural=True)
def _old_det(input: Tensor) -> Tensor:
    return det(input)


@operator("linalg.slogdet", structural=True)
def slogdet(A: Tensor) -> Any:
    check_square("linalg.slogdet", A)
    factored = elimination.lu(A._array)
    diagonal = factored.diagonal()
    signs = np.sign(diagonal).prod(-1) + 0
    sign = wrap(signs if A._dtype.is_complex else np.where(signs == signs, signs, 0))
    results = _LinalgSlogdet(sign, wrap(np.log(abs(diagonal)).sum(-1)))
    return record_jointly(results, "LinalgSlogdet", (A,), _slogdet_backward, A, factored, sign)


def _slogdet_backward(
    grads: Sequence[Tensor | None], needs: Sequence[bool], A: Tensor, factored: LU, sign: Tensor
) -> tuple[Tensor | None]:
    grad_sign, grad = grads
    if grad_sign is not None and sign._dtype.is_complex:
        turn = (grad_sign.conj() * sign).imag * -1j
        grad = turn if grad is None else grad + turn
    return (None if grad is None else _scaled(inverted(A, factored).mH, grad),)


@operator("slogdet", structural=True)
def _old_slogdet(input: Tensor) -> Any:
    return _Slogdet(*slogdet(input))


@operator("logdet", structural=True)
def logdet(input: Tensor) -> Tensor:
    check_square("logdet", input)
    sign, magnitude = slogdet(input)
    result: Tensor = (
        sign.log() + magnitude
        if input._dtype.is_complex
        else magnitude.masked_fill(wrap(sign._array < 0), math.nan)
    )
    return result
