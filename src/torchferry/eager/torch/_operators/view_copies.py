"""Views without aliasing: a copy of a view, and a copy of a tensor with a view replaced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import Tensor, operator, wrap_dim
from .._core.placement import contiguous_format
from .._core.strides import Geometry, memory
from .._core.table import NAMESPACES
from .positions import along


def _copy_form(name: str, view: Callable[..., Any]) -> None:
    def copied(*args: Any, **kwargs: Any) -> Any:
        viewed = view(*args, **kwargs)
        if isinstance(viewed, Tensor):
            return viewed.clone(memory_format=contiguous_format)
        return tuple(each.clone(memory_format=contiguous_format) for each in viewed)

    operator(f"{name}_copy" if name == "narrow" else f"torch.{name}_copy", structural=True)(copied)


def _late(name: str) -> Callable[..., Any]:
    """The view operator, which may be registered after this module."""
    space = NAMESPACES["Tensor" if name in ("expand", "unfold", "view") else "torch"]
    return lambda *args, **kwargs: space[name](*args, **kwargs)


def _sliced(
    input: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    if step <= 0:
        raise RuntimeError("slice step must be positive")
    return input[along(wrap_dim(dim, input._array.ndim), slice(start, end, step))]


_VIEWS = """as_strided detach diagonal expand narrow permute select split split_with_sizes squeeze
t transpose unbind unfold unsqueeze view view_as_complex view_as_real"""
for _name in _VIEWS.split():
    _copy_form(_name, _late(_name))
_copy_form("alias", lambda input: input)
_copy_form("slice", _sliced)


def _replaced(input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    result = input.clone()
    _overwrite(view(result), src)
    return result


def _overwrite(part: Tensor, src: Tensor) -> None:
    if part._array.shape != src._array.shape:
        raise RuntimeError(
            "expected src to have a size equal to the slice of self. "
            f"src size = {list(src.shape)}, slice size = {list(part.shape)}"
        )
    part.copy_(src)


@operator("select_scatter", structural=True)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _replaced(input, src, lambda it: it.select(dim, index))


@operator("slice_scatter", structural=True)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return _replaced(input, src, lambda it: _sliced(it, dim, start, end, step))


@operator("diagonal_scatter", structural=True)
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    return _replaced(input, src, lambda it: it.diagonal(offset, dim1, dim2))


@operator("as_strided_scatter", structural=True)
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Any, stride: Any, storage_offset: int | None = None
) -> Tensor:
    if Geometry.of(input._array).overlaps:
        input = input.clone()
    # The strides and the offset refer to the whole storage, so all of that is copied.
    length, start = memory(input._array)[0].size // input.itemsize, input.storage_offset()
    storage = input.as_strided((length,), (1,), 0).clone()
    offset = start if storage_offset is None else storage_offset
    _overwrite(storage.as_strided(size, stride, offset), src)
    return storage.as_strided(input.shape, input.stride(), start)
