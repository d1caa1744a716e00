"""A tensor's side of autograd: `requires_grad`, `grad`, `data`, hooks and `backward`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .._core import Tensor, dtypes, operator, tensor_property
from .._core.grad_fn import grad_fn_of, output_number
from .._core.graph import Leaf, Node, add_hook, node_of
from .._core.tensor import detached
from ..autograd.gradients import backward


def _is_leaf(self: Tensor) -> bool:
    node = node_of(self)
    return node is None or type(node) is Leaf


def _requires_grad(self: Tensor) -> bool:
    return (self._node if self._view is None else node_of(self)) is not None


def _become_leaf(tensor: Tensor) -> None:
    """It keeps its hooks, and its node too if graphs that lead there still fit it."""
    old = getattr(tensor, "_leaf", None)
    if old is None or (old.shape, old.dtype) != (tensor._array.shape, tensor._dtype):
        tensor._leaf = Leaf(tensor)
        tensor._leaf.hooks = old and old.hooks
        tensor._gradient = getattr(tensor, "_gradient", None)
    tensor._node = tensor._leaf


def _set_requires_grad(self: Tensor, requires_grad: bool) -> None:
    if not isinstance(requires_grad, bool):
        raise RuntimeError("requires_grad must be a bool")
    if not _is_leaf(self):
        if not requires_grad:
            raise RuntimeError(
                "you can only change requires_grad flags of leaf variables. If you want to use a "
                "computed variable in a subgraph that doesn't require differentiation use "
                "var_no_grad = var.detach()."
            )
    elif not requires_grad:
        self._node = None
    elif self._dtype._category < dtypes.FLOATING:
        raise RuntimeError("only Tensors of floating point and complex dtype can require gradients")
    else:
        _become_leaf(self)


@operator("Tensor.requires_grad_", structural=True)
def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    _set_requires_grad(input, requires_grad)
    return input


def _grad(self: Tensor) -> Tensor | None:
    return getattr(self, "_gradient", None)


def _set_grad(self: Tensor, grad: Tensor | None = None) -> None:
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"assigned grad expected to be a Tensor or None: {type(grad).__name__}")
        if grad is self or (grad._dtype, grad.shape) != (self._dtype, self.shape):
            raise RuntimeError(
                f"attempting to assign a gradient of {grad._dtype} {list(grad.shape)} to a tensor "
                f"of {self._dtype} {list(self.shape)}. They must match, and be different tensors."
            )
    self._gradient = grad


def _grad_fn(self: Tensor) -> Any:
    node = node_of(self)
    return None if node is None or type(node) is Leaf else grad_fn_of(node)


@tensor_property("data")
def _data(self: Tensor) -> Tensor:
    result = detached(self)
    result._counter = [0]
    return result


def _set_data(self: Tensor, data: Tensor) -> None:
    if not isinstance(data, Tensor):
        raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
    node = node_of(self)
    if node is not None and data._dtype._category < dtypes.FLOATING:
        raise RuntimeError(
            "data set to a tensor that requires gradients must be floating point or complex dtype"
        )
    self._array, self._dtype, self._view = data._array, data._dtype, None
    if type(node) is Leaf:
        _become_leaf(self)


@operator("detach", structural=True)
def detach(input: Tensor) -> Tensor:
    return detached(input)


@operator("detach_", structural=True)
def detach_(input: Tensor) -> Tensor:
    if input._view is not None:
        raise RuntimeError("Can't detach views in-place. Use detach() instead.")
    input._node = None
    return input


def _node_for(tensor: Tensor, purpose: str) -> Node:
    node = node_of(tensor)
    if node is None:
        raise RuntimeError(f"cannot {purpose} a tensor that doesn't require gradient")
    return node


@operator("Tensor.retain_grad", structural=True)
def retain_grad(input: Tensor) -> None:
    node = _node_for(input, "retain_grad on")
    if type(node) is not Leaf:
        node.own_hooks().retained = weakref.ref(input)


def _retains_grad(self: Tensor) -> bool:
    node = node_of(self)
    return node is not None and node.hooks is not None and node.hooks.retained is not None


def _register_hook(self: Tensor, hook: Callable[..., Any]) -> Any:
    return add_hook(_node_for(self, "register a hook on").own_hooks().on_gradient, hook)


def _register_post_accumulate_grad_hook(self: Tensor, hook: Callable[..., Any]) -> Any:
    node = _node_for(self, "register a hook on")
    if type(node) is not Leaf:
        raise RuntimeError("post accumulate grad hooks cannot be registered on non-leaf tensors")
    return add_hook(node.own_hooks().on_accumulated, hook)


def _backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


for _name, _member in {
    "requires_grad": property(_requires_grad, _set_requires_grad),
    "is_leaf": property(_is_leaf),
    "grad": property(_grad, _set_grad, _set_grad),
    "_grad": property(_grad, _set_grad, _set_grad),
    "grad_fn": property(_grad_fn),
    "data": property(_data, _set_data),
    "retains_grad": property(_retains_grad),
    "output_nr": property(lambda self: output_number(node_of(self))),
    "_version": property(lambda self: self._counter[0]),
    "_base": property(lambda self: self._view and self._view[0]),
    "_is_view": lambda self: self._view is not None,
    "register_hook": _register_hook,
    "register_post_accumulate_grad_hook": _register_post_accumulate_grad_hook,
    "backward": _backward,
}.items():
    if callable(_member):
        _member.__name__ = _name  # type: ignore[attr-defined]
    setattr(Tensor, _name, _member)
