"""What depends on a numerical rank: the rank, the pseudoinverse, and least squares."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._core import (
    Array,
    Tensor,
    broadcast_shapes,
    cast,
    dtypes,
    operator,
    record,
    require_real,
    return_type,
    wrap,
)
from .checks import check_infos, check_matrices, check_same_type, has_vectors
from .parts import widened
from .spectral import eigh, eigvalsh, svd, svdvals

_Lstsq = return_type("linalg_lstsq", "solution", "residuals", "rank", "singular_values")
_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")

Tolerance = Tensor | float | None


def _are_significant(
    name: str, A: Tensor, values: Array, atol: Tolerance, rtol: Tolerance
) -> Array:
    """Which of A's singular values or eigenvalues count."""
    require_real(name, atol, rtol)
    absolute, relative = (
        np.asarray(widened(each)._array if isinstance(each, Tensor) else each or 0.0)[..., None]
        for each in (atol, rtol)
    )
    if rtol is None:
        relative = np.where(absolute > 0, 0, dtypes.finfo(A._dtype).eps * max(A.shape[-2:]))
    sizes = abs(values)
    largest = sizes.max(-1, keepdims=True, initial=0)
    return np.asarray(sizes > np.maximum(absolute, relative * largest))


@operator("linalg.matrix_rank", structural=True)
def matrix_rank(
    input: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    name = "torch.linalg.matrix_rank"
    check_matrices(name, input)
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError(f"{name}() takes either tol, or atol and rtol")
        atol, rtol = tol, 0.0
    values = (eigvalsh if hermitian else svdvals)(input.detach())
    return wrap(_are_significant(name, input, values._array, atol, rtol).sum(-1, np.int64))


def _pseudoinverse(A: Tensor, U: Tensor, values: Tensor, V: Tensor, are_kept: Array) -> Tensor:
    is_open = np.isnan(values._array)
    reciprocals = wrap(np.where(are_kept | is_open, 1 / values._array, 0))
    X = V * reciprocals.unsqueeze(-2) @ U.mH
    return record(X, "LinalgPinv", (A, _pinv_backward, A, X))


def _pinv_backward(grad: Tensor, A: Tensor, X: Tensor) -> Tensor:
    """At constant rank, and with no square of the longer side."""
    if A.shape[-2] < A.shape[-1]:
        return _pinv_backward(grad.mH, A.mH, X.mH).mH
    inner = grad @ X.mH
    columns, rows = grad.mH @ (X @ X.mH), X.mH @ inner.mH
    return (columns - A @ (X @ columns)) + (rows - rows @ (X @ A)) - X.mH @ inner


@operator("linalg.pinv", structural=True)
def pinv(
    input: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    name = "torch.linalg.pinv"
    check_matrices(name, input)
    if rcond is not None:
        if atol is not None or rtol is not None:
            raise TypeError(f"{name}() takes either rcond, or atol and rtol")
        rtol = rcond
    wide = widened(input)
    if hermitian:
        values, V = eigh(wide.detach())
        U = V
    else:
        U, values, Vh = svd(wide.detach(), False)
        V = Vh.mH
    are_kept = _are_significant(name, input, values._array, atol, rtol)
    return cast(_pseudoinverse(wide, U, values, V, are_kept), input._dtype)


@operator("pinverse", structural=True)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return pinv(input, rcond)


@operator("linalg.lstsq", structural=True)
def lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Any:
    """Every driver solves by the singular values. They differ in what else they return."""
    name, driver = "torch.linalg.lstsq", "gelsy" if driver is None else driver.lower()
    is_vector = has_vectors(input, b)
    B = b.unsqueeze(-1) if is_vector else b
    _check_lstsq(name, input, b, B, driver)
    batch = broadcast_shapes(input.shape[:-2], B.shape[:-2])
    rows, columns = input.shape[-2:]
    A, B = widened(input), widened(B)
    U, S, Vh = svd(A.detach(), False)
    if rcond is not None and rcond < 0:
        rcond = dtypes.finfo(input._dtype).eps / 2
    are_kept = _are_significant(name, input, S._array, None, 0.0 if driver == "gels" else rcond)
    ranks = are_kept.sum(-1, np.int64)
    if driver == "gels":
        infos = np.asarray((ranks > 0) & (ranks < min(rows, columns)))
        reason = "The least squares solution could not be computed because the input matrix "
        check_infos(name, infos, f"{reason}does not have full rank.")
    X = _pseudoinverse(A, U, S, Vh.mH, are_kept) @ B
    real = input._dtype.to_real()
    residuals, values = cast(X.flatten()[:0].real.clone(), real), wrap(np.empty(0, real._numpy))
    if rows > columns and driver != "gelsy" and (driver == "gels" or (ranks == columns).all()):
        errors = A @ X - B
        residuals = cast((errors * errors.conj()).real.sum(-2), real)
    if driver in ("gelsd", "gelss"):
        values = wrap(np.broadcast_to(S._array, (*batch, S.shape[-1])).astype(real._numpy, "C"))
    rank = np.empty(0, np.int64) if driver == "gels" else np.broadcast_to(ranks, batch).copy()
    return _Lstsq(cast(X.squeeze(-1) if is_vector else X, b._dtype), residuals, wrap(rank), values)


def _check_lstsq(name: str, A: Tensor, given: Tensor, B: Tensor, driver: str) -> None:
    check_matrices(name, A)
    check_same_type(name, A, B)
    if B.dim() < 2 or not 0 <= A.dim() - given.dim() <= 1:
        raise RuntimeError(
            f"{name}: input.dim() must be greater or equal to other.dim() and "
            "(input.dim() - other.dim()) <= 1, and other must have at least 1 dimension"
        )
    if A.shape[-2] != B.shape[-2]:
        raise RuntimeError(f"{name}: input.size(-2) should match other.size(-2)")
    if driver not in _DRIVERS:
        raise RuntimeError(f"{name}: parameter `driver` should be one of ({', '.join(_DRIVERS)})")
