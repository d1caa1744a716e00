"""The two ways into the backward pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core import Tensor, checked_scalar, wrap
from .._core.engine import run_backward
from .._core.graph import Leaf, Node, node_of
from .._operators.joining import stack


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _roots(outputs: Any, grads: Any) -> list[tuple[Node, Tensor]]:
    outputs = _listed(outputs)
    grads = [None] * len(outputs) if grads is None else _listed(grads)
    if len(grads) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors and {len(grads)} gradients")
    roots = []
    for at, (output, grad) in enumerate(zip(outputs, grads, strict=True)):
        node = node_of(output)
        if node is None:
            raise RuntimeError(
                f"element {at} of tensors does not require grad and does not have a grad_fn"
            )
        if grad is None:
            if output._array.size != 1 or output._dtype.is_complex:
                raise RuntimeError("grad can be implicitly created only for scalar outputs")
            grad = wrap(np.reshape(checked_scalar(1, output._dtype), output._array.shape))
        elif not isinstance(grad, Tensor):
            raise TypeError(f"gradients can be Tensors or None, but got {type(grad).__name__}")
        elif (grad.shape, grad._dtype.is_complex) != (output.shape, output._dtype.is_complex):
            raise RuntimeError(
                f"Mismatch in shape: grad_output[{at}] is {grad._dtype} {grad.shape} and "
                f"output[{at}] is {output._dtype} {output.shape}."
            )
        roots.append((node, grad))
    return roots


def _nodes(inputs: Sequence[Tensor]) -> list[Node]:
    if not inputs:
        raise RuntimeError("`inputs` argument cannot be empty.")
    nodes = [node for node in map(node_of, inputs) if node is not None]
    if len(nodes) < len(inputs):
        raise RuntimeError("One of the differentiated Tensors does not require grad")
    return nodes


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Any = None,
    inputs: Any = None,
) -> None:
    """Adds the gradient of `tensors` to the `.grad` of each leaf, or of each of `inputs`."""
    wanted = None
    if inputs is not None:
        inputs = _listed(inputs.values() if isinstance(inputs, Mapping) else inputs)
        wanted = set(_nodes(inputs))
        for each in inputs:
            if type(each._node) is not Leaf:
                each.retain_grad()
    run_backward(
        _roots(tensors, grad_variables if grad_tensors is None else grad_tensors),
        wanted,
        accumulate=True,
        retain_graph=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
    )


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradient of `outputs` for each of `inputs`."""
    if materialize_grads and allow_unused is False:
        raise ValueError("Expected allow_unused to be True or not passed with materialize_grads")
    if isinstance(inputs, Mapping):
        options = retain_graph, create_graph, True, allow_unused, is_grads_batched
        grads = grad(outputs, list(inputs.values()), grad_outputs, *options, materialize_grads)
        return dict(zip(inputs, grads, strict=True))
    inputs = _listed(inputs)
    if is_grads_batched:
        options = True, create_graph, True, allow_unused, False
        rows = [
            grad(outputs, inputs, row, *options, materialize_grads)
            for row in zip(*_listed(grad_outputs), strict=True)
        ]
        return tuple(None if it[0] is None else stack(it) for it in zip(*rows, strict=True))
    roots = _roots(outputs, grad_outputs)
    nodes = _nodes(inputs)
    found = run_backward(
        roots,
        set(nodes),
        accumulate=False,
        retain_graph=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
    )
    results = [found.get(node) for node in nodes]
    for at, each in enumerate(inputs):
        if results[at] is None and materialize_grads:
            results[at] = each.new_zeros(each.shape, requires_grad=create_graph)
        elif results[at] is None and not allow_unused:
            raise RuntimeError(
                f"The differentiated Tensor at index {at} appears to not have been used in the "
                "graph. Set allow_unused=True if this is the desired behavior."
            )
    return tuple(results)
