"""Bunch and Kaufman's factors of symmetric matrices. As in PyTorch, they have no derivatives."""

from __future__ import annotations

from typing import Any

from ..._core import Tensor, dtypes, operator, record, require_real, return_type, wrap
from ..._kernels import elimination
from .checks import check_infos, check_square, check_system
from .parts import no_derivative

_LdlFactor = return_type("linalg_ldl_factor", "LD", "pivots")
_LdlFactorEx = return_type("linalg_ldl_factor_ex", "LD", "pivots", "info")


@operator("linalg.ldl_factor_ex", structural=True)
def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Any:
    check_square("torch.linalg.ldl_factor_ex", input)
    require_real("linalg.ldl_factor", input)
    factors, pivots, infos = elimination.ldl(input._array)
    if check_errors:
        check_infos("torch.linalg.ldl_factor", infos, "D[{0},{0}] is zero.")
    LD = record(wrap(factors), "NotImplemented", (input, no_derivative, "linalg_ldl_factor_ex"))
    return _LdlFactorEx(LD, wrap(pivots), wrap(infos))


@operator("linalg.ldl_factor", structural=True)
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> Any:
    return _LdlFactor(*ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2])


@operator("linalg.ldl_solve", structural=True)
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    name = "torch.linalg.ldl_solve"
    check_system(name, LD, B)
    require_real("linalg.ldl_solve", LD)
    if pivots._dtype._category != dtypes.INTEGER or pivots.shape != LD.shape[:-1]:
        raise RuntimeError(
            f"{name}: Expected pivots to be integers of shape {list(LD.shape[:-1])}, "
            f"but got {pivots.dtype} of shape {list(pivots.shape)}"
        )
    solution = elimination.ldl_solve(LD._array, pivots._array, B._array)
    if solution is None:
        raise RuntimeError(
            f"{name}: The pivots are invalid. Did you properly pass the result of ldl_factor?"
        )
    derivatives = ((each, no_derivative, "linalg_ldl_solve") for each in (LD, B))
    return record(wrap(solution), "NotImplemented", *derivatives)
