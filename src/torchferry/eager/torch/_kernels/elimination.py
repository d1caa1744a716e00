"""Cholesky's, LU and LDL factors, and substitution, for batches of matrices.

A large matrix is halved until the library can take its blocks, which it does in double precision,
so most of the work is in matmuls. A complex one is halved down to single rows or columns.
An info is 0, or the number from 1 of the first pivot that failed.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._native import call
from .contraction import Array, Shape, matmul

_BLOCK, _BLOCK_FOR_A_VECTOR = 64, 192
_NOISE = {"f": 2.0**-48, "d": 0.0}
"""What cancellation leaves of single precision's numbers, if below this, is the rounding of double
precision, and counts as zero."""


def adjoint(matrices: Array) -> Array:
    return matrices.mT.conj() if matrices.dtype.kind == "c" else matrices.mT


def _widest_block(matrices: Array) -> int:
    if matrices.dtype.kind == "c":
        return 1
    return _BLOCK_FOR_A_VECTOR if matrices.shape[-1] == 1 else _BLOCK


def _first_failure(first: Array, second: Array, offset: int) -> Array:
    return np.where((first == 0) & (second != 0), second + offset, first)


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """The lower factors and the infos, from the lower triangles."""
    shape, kind = matrices.shape, matrices.dtype
    if shape[-1] > _widest_block(matrices):
        half = shape[-1] // 2
        top, first = cholesky(matrices[..., :half, :half])
        side = substitute(top, adjoint(matrices[..., half:, :half]), upper=False)
        bottom, second = cholesky(matrices[..., half:, half:] - matmul(adjoint(side), side))
        factors = np.zeros(shape, kind)
        factors[..., :half, :half], factors[..., half:, half:] = top, bottom
        factors[..., half:, :half] = adjoint(side)
        return factors, _first_failure(first, second, half)
    factors, infos = matrices.real.astype(np.float64, "C"), np.empty(shape[:-2], np.int32)
    call("cholesky", factors, infos, infos.size, shape[-1], _NOISE.get(kind.char, 0.0))
    return factors.astype(kind, copy=False), infos


def _batch_choices(own: Shape, batch: Shape) -> Array:
    return np.broadcast_to(np.arange(math.prod(own), dtype=np.int64).reshape(own), batch).copy()


def substitute(triangles: Array, targets: Array, upper: bool, unit: bool = False) -> Array:
    """Solves triangles @ result = targets. The batches broadcast."""
    size, columns = targets.shape[-2:]
    own, batch = triangles.shape[:-2], targets.shape[:-2]
    if own != batch:
        batch = np.broadcast_shapes(own, batch)
        targets = np.broadcast_to(targets, (*batch, size, columns))
    if size > _widest_block(targets):
        first, second = slice(size // 2), slice(size // 2, None)
        if upper:
            first, second = second, first
        result = np.empty(targets.shape, targets.dtype)
        known = substitute(triangles[..., first, first], targets[..., first, :], upper, unit)
        rest = targets[..., second, :] - matmul(triangles[..., second, first], known)
        result[..., first, :] = known
        result[..., second, :] = substitute(triangles[..., second, second], rest, upper, unit)
        return result
    if targets.dtype.kind == "c":
        return targets.copy() if unit or not size else np.divide(targets, triangles, order="C")
    result = targets.astype(np.float64, "C")
    choices = None if own == batch else _batch_choices(own, batch)
    wide = triangles.astype(np.float64, "C")
    call("substitute", wide, choices, result, math.prod(batch), size, columns, upper, unit)
    return result.astype(targets.dtype, copy=False)


def row_order(pivots: Array, rows: int) -> tuple[Array, Array]:
    """After the swaps, row i is the original's sources[i], whose row i is at places[i]."""
    *batch, swaps = pivots.shape
    sources, places = np.empty((*batch, rows), np.int64), np.empty((*batch, rows), np.int64)
    call("row_order", pivots.astype(np.int32, "C"), sources, places, math.prod(batch), swaps, rows)
    return sources, places


def take_rows(matrices: Array, order: Array) -> Array:
    """The batches broadcast."""
    if order.ndim == 1:
        return matrices.take(order, -2)
    batch = np.broadcast_shapes(matrices.shape[:-2], order.shape[:-1])
    grids: tuple[Array, ...] = np.indices(batch, sparse=True)
    places = (grid[..., None] for grid in grids)
    return np.broadcast_to(matrices, batch + matrices.shape[-2:])[(*places, order)]


class LU(NamedTuple):
    factors: Array
    """U, and below it L without its diagonal of ones."""
    pivots: Array
    infos: Array

    def solve(self, targets: Array, is_adjoint: bool = False) -> Array:
        sources, places = row_order(self.pivots, targets.shape[-2])
        if not is_adjoint:
            halfway = substitute(self.factors, take_rows(targets, sources), False, True)
            return substitute(self.factors, halfway, True)
        factors = adjoint(self.factors)
        halfway = substitute(factors, targets, False)
        return take_rows(substitute(factors, halfway, True, True), places)

    def diagonal(self) -> Array:
        """U's, negated at each swap, so that the product is the determinant."""
        diagonal = self.factors.diagonal(0, -2, -1)
        return np.where(self.pivots == np.arange(1, diagonal.shape[-1] + 1), diagonal, -diagonal)


def lu(matrices: Array) -> LU:
    *batch, rows, columns = matrices.shape
    kind, steps = matrices.dtype, min(rows, columns)
    if steps > _widest_block(matrices):
        return _lu_by_halves(matrices, steps // 2)
    if kind.kind == "c" and steps:
        return _lu_of_one_step(matrices)
    factors = matrices.real.astype(np.float64, "C")
    pivots, infos = np.empty((*batch, steps), np.int32), np.empty(batch, np.int32)
    call("lu_factor", factors, pivots, infos, infos.size, rows, columns, _NOISE.get(kind.char, 0.0))
    return LU(factors.astype(kind, copy=False), pivots, infos)


def _lu_by_halves(matrices: Array, half: int) -> LU:
    rows = matrices.shape[-2]
    left = lu(matrices[..., :half])
    corner, side = left.factors[..., :half, :], left.factors[..., half:, :]
    right = take_rows(matrices[..., half:], row_order(left.pivots, rows)[0])
    top = substitute(corner, right[..., :half, :], upper=False, unit=True)
    rest = lu(right[..., half:, :] - matmul(side, top))
    side = take_rows(side, row_order(rest.pivots, rows - half)[0])
    factors = np.empty(matrices.shape, matrices.dtype)
    factors[..., :half, :half], factors[..., :half, half:] = corner, top
    factors[..., half:, :half], factors[..., half:, half:] = side, rest.factors
    pivots = np.concatenate([left.pivots, rest.pivots + half], -1)
    return LU(factors, pivots, _first_failure(left.infos, rest.infos, half))


def _lu_of_one_step(matrices: Array) -> LU:
    column = matrices[..., 0]
    sizes = abs(column.real) + abs(column.imag)  # LAPACK's measure, so that the pivots are the same
    pivots = (sizes.argmax(-1, keepdims=True) + 1).astype(np.int32)
    factors = take_rows(matrices, row_order(pivots, column.shape[-1])[0])
    head = factors[..., :1, 0]
    factors[..., 1:, 0] /= np.where(head == 0, 1, head)
    return LU(factors, pivots, np.asarray(head[..., 0] == 0, np.int32))


def ldl(matrices: Array) -> tuple[Array, Array, Array]:
    """The factors, pivots and infos of real matrices."""
    shape, factors = matrices.shape, matrices.astype(np.float64, "C")
    pivots, infos = np.empty(shape[:-1], np.int32), np.empty(shape[:-2], np.int32)
    call("ldl_factor", factors, pivots, infos, infos.size, shape[-1])
    return factors.astype(matrices.dtype, copy=False), pivots, infos


def ldl_solve(factors: Array, pivots: Array, targets: Array) -> Array | None:
    """None if no factorization has such pivots. The batches broadcast."""
    batch = np.broadcast_shapes(factors.shape[:-2], targets.shape[:-2])
    size, columns = targets.shape[-2:]
    factors = np.broadcast_to(factors, (*batch, size, size)).astype(np.float64, "C")
    pivots = np.broadcast_to(pivots, (*batch, size)).astype(np.int64, "C")
    result = np.broadcast_to(targets, (*batch, size, columns)).astype(np.float64, "C")
    is_solved = call("ldl_solve", factors, pivots, result, math.prod(batch), size, columns)
    return result.astype(targets.dtype, copy=False) if is_solved else None
