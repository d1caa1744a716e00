"""Reverse-mode transforms, over ordinary autograd.

Each call differentiates for variables of its own, so that nested calls never confuse theirs.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils import _pytree as pytree

from .._core import Tensor
from .._core.engine import reachable
from .._core.graph import Leaf, Node, node_of
from .._operators.joining import stack
from ..autograd import enable_grad, gradients
from ..autograd.grad_mode import is_grad_enabled

_Function = Callable[..., Any]
_Argnums = int | tuple[int, ...]

_SPENT: weakref.WeakSet[Node] = weakref.WeakSet()
"""The leaves that transforms made for functions which have returned."""


def _are_watched(tensors: Sequence[Any]) -> list[bool]:
    """For each, whether the caller or an outer transform may want its gradient."""
    if not is_grad_enabled():
        return [False] * len(tensors)
    nodes = [node_of(each) if isinstance(each, Tensor) else None for each in tensors]
    watched = set()
    for node in reachable(filter(None, nodes)):
        if node not in _SPENT if type(node) is Leaf else any(e[0] in watched for e in node.edges):
            watched.add(node)
    return [node in watched for node in nodes]


def _released(tree: Any) -> Any:
    """Without the histories that only the transform had a use for."""
    leaves, spec = pytree.tree_flatten(tree)
    kept = [
        each.detach() if isinstance(each, Tensor) and not is_watched else each
        for each, is_watched in zip(leaves, _are_watched(leaves), strict=True)
    ]
    return pytree.tree_unflatten(kept, spec)


def _tensors_of(tree: Any, what: str) -> tuple[list[Any], Any]:
    leaves, spec = pytree.tree_flatten(tree)
    if not leaves or not all(isinstance(each, Tensor) for each in leaves):
        raise RuntimeError(f"Expected {what} to be a Tensor, or a container of Tensors")
    if not all(each.is_floating_point() or each.is_complex() for each in leaves):
        raise RuntimeError(f"Expected {what} to be floating-point or complex")
    return leaves, spec


class _Trace:
    """A call of a function, whose outputs can be pulled back to its inputs."""

    def __init__(self, func: _Function, primals: Any, has_aux: bool) -> None:
        given, self.input_spec = _tensors_of(primals, "what is differentiated for")
        with enable_grad():
            self.inputs = [
                x.clone() if x.requires_grad else x.detach().requires_grad_() for x in given
            ]
            # The function may write over what it is given.
            copies = [each.clone() for each in self.inputs]
            result = func(pytree.tree_unflatten(copies, self.input_spec))
        _SPENT.update(each._node for each in self.inputs if each.is_leaf)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError("with has_aux=True, the function must return (output, aux)")
        self.aux: Any
        self.result, self.aux = result if has_aux else (result, None)
        self.outputs, self.output_spec = _tensors_of(self.result, "the function's output")

    def pull_back(self, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Any]:
        pairs = [pair for pair in zip(outputs, cotangents, strict=True) if pair[0].requires_grad]
        live, given = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        creates = any(_are_watched([*live, *given]))
        found = gradients.grad(live, self.inputs, given, True, creates, allow_unused=True)
        pairs = list(zip(self.inputs, found, strict=True))
        return [each.new_zeros(each.shape) if grad is None else grad for each, grad in pairs]

    def as_inputs(self, tensors: Sequence[Tensor]) -> Any:
        return pytree.tree_unflatten(tensors, self.input_spec)


def _traced(func: _Function, args: Any, kwargs: Any, argnums: _Argnums, has_aux: bool) -> _Trace:
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(isinstance(at, int) and -len(args) <= at < len(args) for at in numbers):
        raise RuntimeError(f"Got argnums={argnums}, but {len(args)} positional inputs")
    places = [at % len(args) for at in numbers]
    if not places or len(set(places)) < len(places):
        raise RuntimeError(f"argnums must be non-empty and unique, got {argnums}")

    def call(chosen: Any) -> Any:
        replaced = dict(zip(places, chosen if numbers is argnums else [chosen], strict=True))
        return func(*(replaced.get(at, each) for at, each in enumerate(args)), **kwargs)

    chosen = tuple(args[at] for at in places)
    return _Trace(call, chosen if numbers is argnums else chosen[0], has_aux)


def vjp(func: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    trace = _Trace(lambda args: func(*args), primals, has_aux)

    def pull_back(cotangents: Any) -> Any:
        leaves, spec = pytree.tree_flatten(cotangents)
        if spec != trace.output_spec:
            raise RuntimeError("Expected the cotangents to have the structure of the outputs")
        return _released(trace.as_inputs(trace.pull_back(trace.outputs, leaves)))

    result, aux = _released((trace.result, trace.aux))
    return (result, pull_back, aux) if has_aux else (result, pull_back)


def grad_and_value(func: _Function, argnums: _Argnums = 0, has_aux: bool = False) -> _Function:
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        trace = _traced(func, args, kwargs, argnums, has_aux)
        value = trace.result
        if not isinstance(value, Tensor) or value.ndim:
            raise RuntimeError("Expected f(*args) to return a scalar Tensor. Try vjp or jacrev.")
        grads = trace.as_inputs(trace.pull_back([value], [value.new_ones(())]))
        return _released((grads, (value, trace.aux) if has_aux else value))

    return differentiated


def grad(func: _Function, argnums: _Argnums = 0, has_aux: bool = False) -> _Function:
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        grads, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return differentiated


def _jacobians(trace: _Trace, output: Tensor) -> Any:
    rows = []
    for at in range(output.numel()):
        cotangent = output.new_zeros(output.shape)
        cotangent.view(-1)[at] = 1
        rows.append(trace.pull_back([output], [cotangent]))
    jacobians = []
    for at, each in enumerate(trace.inputs):
        flat = stack([row[at] for row in rows]) if rows else each.new_empty(0)
        jacobians.append(flat.reshape((*output.shape, *each.shape)))
    return trace.as_inputs(jacobians)


def jacrev(
    func: _Function, argnums: _Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> _Function:
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError("jacrev: `chunk_size` should be greater than 0.")

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        trace = _traced(func, args, kwargs, argnums, has_aux)
        if any(each.is_complex() for each in (*trace.inputs, *trace.outputs)):
            raise RuntimeError("jacrev: Expected all inputs and outputs to be real")
        jacobians = [_jacobians(trace, output) for output in trace.outputs]
        result = pytree.tree_unflatten(jacobians, trace.output_spec)
        return _released((result, trace.aux) if has_aux else result)

    return differentiated


def hessian(func: _Function, argnums: _Argnums = 0) -> _Function:
    return jacrev(jacrev(func, argnums), argnums)
