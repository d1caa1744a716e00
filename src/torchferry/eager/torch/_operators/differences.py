"""Finite differences, and integration by the trapezoidal rule."""

from __future__ import annotations

from typing import Any

from .._core import (
    Tensor,
    dtypes,
    floating,
    int_list,
    number,
    operator,
    require_real,
    wrap_dim,
    wrap_dims,
)
from .joining import cat
from .positions import along


def _part(input: Tensor, dim: int, start: int | None, end: int | None) -> Tensor:
    return input[along(dim, slice(start, end))]


@operator("diff", structural=True)
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    if not input._array.ndim or n < 0:
        raise RuntimeError("diff expects input to be at least one-dimensional, and n >= 0")
    dim = wrap_dim(dim, input._array.ndim)
    if not n:
        return input.clone()
    parts = [each for each in (prepend, input, append) if each is not None]
    if len(parts) > 1:
        input = cat(parts, dim)
    for _ in range(min(n, input.shape[dim])):
        later, earlier = _part(input, dim, 1, None), _part(input, dim, None, -1)
        input = later ^ earlier if input._dtype is dtypes.bool else later - earlier
    return input


def _slopes_by_step(y: Tensor, dim: int, step: Any, edge_order: int) -> list[Tensor]:
    """At the first point, the inner ones and the last."""
    inner = (_part(y, dim, 2, None) - _part(y, dim, None, -2)) / 2 / step
    a, b, c = (_part(y, dim, at, at + 1) for at in range(3))
    p, q, r = (_part(y, dim, at, at + 1 or None) for at in range(-3, 0))
    if edge_order == 1:
        return [(b - a) / step, inner, (r - q) / step]
    return [(-1.5 * a + 2 * b - 0.5 * c) / step, inner, (0.5 * p - 2 * q + 1.5 * r) / step]


def _slopes_by_coordinates(y: Tensor, dim: int, x: Tensor, edge_order: int) -> list[Tensor]:
    if x.shape != (y.shape[dim],):
        raise RuntimeError(f"torch.gradient expected a vector of {y.shape[dim]} coordinates")
    steps = diff(x).reshape(-1, *[1] * (y.ndim - dim - 1))

    def parabola(start: int | None, end: int | None) -> tuple[Tensor, ...]:
        """Three neighbouring points' values, and the two steps between them."""
        values = [_part(_part(y, dim, at, at - 2 or None), dim, start, end) for at in range(3)]
        return (*values, steps[:-1][start:end], steps[1:][start:end])

    a, b, c, g, h = parabola(None, None)
    inner = -h / (g * (g + h)) * a + (h - g) / (g * h) * b + g / (h * (g + h)) * c
    if edge_order == 1:
        first, last = (diff(_part(y, dim, *ends), 1, dim) for ends in ((0, 2), (-2, None)))
        return [first / steps[0], inner, last / steps[-1]]
    a, b, c, g, h = parabola(0, 1)
    first = -(2.0 * g + h) / (g * (g + h)) * a + (g + h) / (g * h) * b - g / (h * (g + h)) * c
    a, b, c, g, h = parabola(-1, None)
    last = h / (g * (g + h)) * a - (g + h) / (g * h) * b + (2.0 * h + g) / (h * (g + h)) * c
    return [first, inner, last]


@operator("torch.gradient", structural=True)
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    if input._dtype is dtypes.uint8:
        raise RuntimeError("torch.gradient does not support uint8 input.")
    if edge_order not in (1, 2):
        raise RuntimeError("torch.gradient only supports edge_order=1 and edge_order=2.")
    dims = None if dim is None else int_list((dim,))
    axes = () if dims == () else wrap_dims(dims, input._array.ndim)
    if not isinstance(spacing, (list, tuple)):
        spacing = [1 if spacing is None else number(spacing)] * len(axes)
    if len(spacing) != len(axes):
        raise RuntimeError(f"torch.gradient expected {len(axes)} spacings, but got {len(spacing)}")
    if any(input.shape[axis] <= edge_order for axis in axes):
        raise RuntimeError(
            "torch.gradient expected each dimension size to be at least edge_order+1"
        )
    slopes = []
    for axis, each in zip(axes, spacing, strict=True):
        method = _slopes_by_coordinates if isinstance(each, Tensor) else _slopes_by_step
        slopes.append(cat(method(input, axis, each, edge_order), axis))
    return tuple(slopes)


def _doubled_areas(y: Tensor, x: Tensor | None, dx: Any, dim: int) -> tuple[Tensor, int]:
    """Of each trapezoid, and the dimension that they lie along."""
    if y._dtype is dtypes.bool or (x is not None and x._dtype is dtypes.bool):
        raise RuntimeError("trapezoid: received a bool input, but bool is not supported")
    dim = wrap_dim(dim, y._array.ndim)
    heights = _part(y, dim, None, -1) + _part(y, dim, 1, None)
    if x is None:
        require_real("trapezoid", dx)
        return floating(heights) * (1 if dx is None else number(dx)), dim
    if dx is not None:
        raise TypeError("trapezoid takes either x or dx")
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError("trapezoid: There must be one `x` value for each sample point")
        x = x.reshape(len(x), *[1] * (y.ndim - dim - 1))
    return heights * diff(x[(None,) * (y.ndim - x.ndim)], 1, dim), dim


@operator("torch.trapezoid", "torch.trapz")
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    areas, dim = _doubled_areas(y, x, dx, dim)
    return areas.sum(dim) / 2


@operator("torch.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1
) -> Tensor:
    areas, dim = _doubled_areas(y, x, dx, dim)
    return areas.cumsum(dim) / 2
