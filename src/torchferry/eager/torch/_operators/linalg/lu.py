"""LU factors with partial pivoting."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._core import Array, Tensor, dtypes, operator, record, return_type, wrap
from ..._kernels import elimination
from ..joining import cat
from .checks import check_infos, check_matrices, check_rank, check_system
from .parts import identity
from .triangular import divided_left, divided_right

_LuFactor = return_type("linalg_lu_factor", "LU", "pivots")
_LuFactorEx = return_type("linalg_lu_factor_ex", "LU", "pivots", "info")
_LuWithInfo = return_type("_lu_with_info", "LU", "pivots", "info")
_LinalgLu = return_type("linalg_lu", "P", "L", "U")
_LuUnpack = return_type("lu_unpack", "P", "L", "U")
_ZERO_PIVOT = (
    "U[{0},{0}] is zero and using it on lu_solve would result in a division by zero. If you still "
    "want to perform the factorization, consider calling linalg.lu(A, pivot) or "
    "linalg.lu_factor_ex(A, pivot)"
)


def _reordered(matrices: Tensor, order: Array, reverse: Array) -> Tensor:
    result = wrap(elimination.take_rows(matrices._array, order))
    return record(result, "Gather", (matrices, _reordered, reverse, order))


def _triangles(LU: Tensor) -> tuple[Tensor, Tensor]:
    rows, steps = LU.shape[-2], min(LU.shape[-2:])
    return LU[..., :steps].tril(-1) + identity(LU, rows, steps), LU[..., :steps, :].triu()


@operator("linalg.lu_factor_ex", structural=True)
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    check_matrices("torch.lu_factor", A)
    if not pivot:
        raise NotImplementedError(
            "linalg.lu_factor: LU without pivoting is not implemented on the CPU"
        )
    factors, pivots, infos = elimination.lu(A._array)
    if check_errors:
        check_infos("torch.linalg.lu_factor_ex", infos, _ZERO_PIVOT, RuntimeError)
    LU, swaps = wrap(factors), wrap(pivots)
    record(LU, "LinalgLuFactorEx", (A, _factor_backward, LU, swaps))
    return _LuFactorEx(LU, swaps, wrap(infos))


def _factor_backward(grad: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    """What lies beside or below the leading square comes from a triangular system."""
    rows, columns = LU.shape[-2:]
    steps = min(rows, columns)
    L, U = _triangles(LU[..., :steps, :steps])
    corner = grad[..., :steps, :steps]
    lower, upper = L.mH @ corner.tril(-1), corner.triu() @ U.mH
    if columns > steps:
        lower = lower - grad[..., steps:] @ LU[..., steps:].mH
    elif rows > steps:
        upper = upper - LU[..., steps:, :].mH @ grad[..., steps:, :]
    inner = lower.tril(-1) + upper.triu()
    if rows > steps:
        inner = cat([divided_left(L.mH, inner, True, unit=True), grad[..., steps:, :]], -2)
        result = divided_right(inner, U.mH, upper=False)
    else:
        inner = cat([divided_right(inner, U.mH, upper=False), grad[..., steps:]], -1)
        result = divided_left(L.mH, inner, True, unit=True)
    sources, places = elimination.row_order(pivots._array, rows)
    return _reordered(result, places, sources)


@operator("linalg.lu_factor", structural=True)
def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    LU, pivots, infos = lu_factor_ex(A, pivot=pivot)
    check_infos("torch.linalg.lu_factor", infos._array, _ZERO_PIVOT, RuntimeError)
    return _LuFactor(LU, pivots)


@operator("Tensor.lu", structural=True)
def _lu_method(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    return tuple(lu_factor_ex(A, pivot=pivot))[: 3 if get_infos else 2]


@operator("torch.lu", structural=True)
def _old_lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    results = _lu_method(A, pivot, get_infos)
    return _LuWithInfo(*results) if get_infos else results


@operator("linalg.lu", structural=True)
def lu(A: Tensor, *, pivot: bool = True) -> Any:
    return _LinalgLu(*lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2]))


def _row_order(name: str, LU: Tensor, pivots: Tensor) -> tuple[Array, Array]:
    swaps, (*batch, rows, columns) = pivots._array, LU._array.shape
    if pivots._dtype is not dtypes.int32:
        raise RuntimeError(f"{name}: pivots should be a Tensor of scalar type torch.int32")
    if swaps.shape != (*batch, min(rows, columns)):
        raise RuntimeError(
            f"{name}: Expected pivots of shape {[*batch, min(rows, columns)]}, "
            f"but got {list(swaps.shape)}"
        )
    if ((swaps < 1) | (swaps > rows)).any():
        raise RuntimeError(
            f"{name}: pivots must be between 1 and LU.size(-2) inclusive. "
            "Did you properly pass the result of lu_factor?"
        )
    return elimination.row_order(swaps, rows)


@operator("torch.lu_unpack")
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    check_rank("torch.lu_unpack", LU_data, "LU_data")
    P, L, U = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        _, places = _row_order("torch.lu_unpack", LU_data, LU_pivots)
        P = wrap(np.eye(places.shape[-1], dtype=P._array.dtype)[places])
    if unpack_data:
        L, U = _triangles(LU_data)
    return _LuUnpack(P, L, U)


@operator("linalg.lu_solve", structural=True)
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    check_system("linalg.lu_solve", LU, B, left)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH.contiguous()
    sources, places = _row_order("linalg.lu_solve", LU, pivots)
    if adjoint:
        halfway = divided_left(LU.mH, B, upper=False)
        return _reordered(divided_left(LU.mH, halfway, upper=True, unit=True), places, sources)
    halfway = divided_left(LU, _reordered(B, sources, places), upper=False, unit=True)
    return divided_left(LU, halfway, upper=True)


@operator("lu_solve", structural=True)
def _old_lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return lu_solve(LU_data, LU_pivots, input)
