"""Views and in-place writes, and what they mean for autograd."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .dtypes import FLOATING, Array, converted
from .graph import (
    MADE_WITHOUT_GRAD,
    Derivative,
    Leaf,
    Node,
    is_tracking,
    node_of,
    record,
    replace_node,
    restride,
    watch,
)
from .modes import thread
from .strides import Geometry, repeats_elements
from .tensor import Tensor, detached, wrap


def view_of(source: Tensor, array: Array, restriction: str | None = None) -> Tensor:
    """A tensor over part of the source's memory, as yet without history."""
    result = wrap(array)
    result._counter = counter = source._counter
    view = source._view
    if not thread.records:
        restriction = MADE_WITHOUT_GRAD
    if view is None:
        result._view = (source, counter[0], restriction)
    else:
        result._view = (view[0], counter[0], restriction or view[2])
    return result


def view(source: Tensor, array: Array, name: str, derivative: Callable[[Tensor], Tensor]) -> Tensor:
    result = view_of(source, array)
    if source._node is None and source._view is None:
        return result
    return record(result, name, (source, derivative))


def unchanged(grad: Tensor) -> Tensor:
    return grad


def zeroed(grad: Tensor) -> Tensor:
    return grad.new_zeros(grad._array.shape)


def as_subclass(source: Tensor, cls: type[Tensor]) -> Tensor:
    alias = view(source, source._array, "Alias", unchanged)
    result = detached(alias, cls)
    result._node, result._view = alias._node, alias._view
    return result


def check_writable(target: Tensor, *sources: Any, may_overlap: bool = False) -> bool:
    """Call before an in-place write. Returns whether autograd must record it."""
    if not may_overlap and 0 in target._array.strides and repeats_elements(target._array):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )
    if thread.written is not None:
        thread.written.append(target._counter)
    if not thread.records or target._dtype._category < FLOATING:
        return False
    node, view = node_of(target), target._view
    is_tracked = node is not None or (view is not None and view[0]._node is not None)
    for source in sources:
        if is_tracked:
            break
        is_tracked = isinstance(source, Tensor) and node_of(source) is not None
    if not is_tracked:
        return False
    if view is not None and view[2] is not None:
        raise RuntimeError(
            f"A view is being modified inplace. This view {view[2]}, which forbids that. "
            "Clone it, or use an out-of-place operation."
        )
    if view is not None and node is not None and type(view[0]._node) in (Leaf, type(None)):
        raise RuntimeError(
            "a view of a leaf Variable that requires grad is being used in an in-place operation."
        )
    if type(node) is Leaf or (view is not None and type(view[0]._node) is Leaf):
        raise RuntimeError(
            "a leaf Variable that requires grad is being used in an in-place operation."
        )
    return True


def record_write(target: Tensor, name: str, *derivatives: Derivative) -> Tensor:
    """Call after an in-place write. As `record`, where `target` is the old value as an input and
    the new one if it is saved. Returns the target."""
    if not is_tracking(*[derivative[0] for derivative in derivatives]):
        target._counter[0] += 1
        return target
    new = detached(target)
    renamed = ((*d[:2], *(new if x is target else x for x in d[2:])) for d in derivatives)
    return adopt(target, record(new, name, *renamed)._node)


def adopt(target: Tensor, node: Node | None) -> Tensor:
    """Notes that the target was overwritten with the value that `node` stands for."""
    target._counter[0] += 1
    if node is None:
        return target
    output = node.output
    if output is not None and node.watched:
        output._array, output._counter = target._array, target._counter
        node.watched = [watch(output) if each[0] is output else each for each in node.watched]
    if target._view is None:
        replace_node(target, node)
        return target
    base = target._view[0]
    whole, part = Geometry.of(base._array), Geometry.of(target._array, base._array)
    patched = Node("CopySlices", base)
    if base._node is not None:
        patched.edges.append((base._node, lambda grad: _cleared(grad, whole, part), ()))
    patched.edges.append((node, lambda grad: restride(grad, whole, part), ()))
    replace_node(base, patched)
    return target


def _cleared(grad: Tensor, whole: Geometry, part: Geometry) -> Tensor:
    start = min(part.offset, 0)
    buffer = np.empty(max(whole.end, part.end) - start, np.uint8)
    result = whole.over(buffer, start)
    result[...] = grad._array
    part.over(buffer, start)[...] = np.zeros((), part.dtype)
    return record(wrap(result), "CopySlices", (grad, lambda it: _cleared(it, whole, part)))


def assign(target: Tensor, value: Tensor, name: str = "Copy") -> Tensor:
    """Writes a value over the target, broadcast and cast, with its history."""
    is_tracked = check_writable(target, value)
    array = converted(value._array, target._dtype)
    if array.ndim > target._array.ndim:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match "
            f"the broadcast shape {list(array.shape)}"
        )
    target._array[...] = array
    if is_tracked:
        return record_write(target, name, (target, zeroed), (value, unchanged))
    target._counter[0] += 1
    return target
