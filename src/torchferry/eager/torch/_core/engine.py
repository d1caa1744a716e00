"""The backward pass."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .dtypes import SCALAR_NAMES
from .grad_fn import name_of
from .graph import FREED, Hooks, Joint, Leaf, Node, Port, Watch, record
from .modes import thread
from .strides import kept_order
from .tensor import Tensor, detached, wrap

_ORDER = attrgetter("order")
_LEAST_STOLEN = 16384
"""A gradient of fewer elements is quicker to copy than to prove unshared."""
_ACCUMULATING = threading.RLock()
"""Threads may add to the same `.grad`."""


def run_backward(
    roots: Sequence[tuple[Node, Tensor]],
    wanted: Collection[Node] | None,
    *,
    accumulate: bool,
    retain_graph: bool,
    create_graph: bool,
) -> dict[Node, Tensor]:
    """Computes the gradients of `wanted`, or of every leaf, and adds each to its `.grad` or
    returns them."""
    before = thread.records, thread.overrides
    thread.records, thread.overrides = create_graph, False
    try:
        with np.errstate(all="ignore"):
            return _Pass(wanted, accumulate, retain_graph, create_graph).run(roots)
    finally:
        thread.records, thread.overrides = before


def reachable(roots: Iterable[Node]) -> list[Node]:
    """Each after all that it leads to."""
    seen = set(roots)
    found = list(seen)
    for node in found:
        for edge in node.edges:
            if edge[0] not in seen:
                seen.add(edge[0])
                found.append(edge[0])
    found.sort(key=_ORDER)
    return found


class _Pass:
    def __init__(
        self, wanted: Collection[Node] | None, accumulate: bool, retain: bool, create: bool
    ) -> None:
        self.wanted = wanted
        self.accumulates, self.retains, self.creates = accumulate, retain, create
        self.pending: dict[Node, Any] = {}
        """A Joint's is a list, with a place for each output."""
        self.needed: set[Node] | None = None

    def run(self, roots: Sequence[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        nodes, wanted, pending = reachable(node for node, _ in roots), self.wanted, self.pending
        if wanted is not None:
            self.needed = needed = set(wanted)
            for node in nodes:
                for edge in node.edges:
                    if edge[0] in needed:
                        needed.add(node)
                        break
            nodes = [node for node in nodes if node in needed]
        for node, grad in roots:
            self._send(node, grad, node)
        found = {}
        for node in reversed(nodes):
            if node not in pending:
                continue
            if node.hooks is not None and type(node) is not Joint:
                self._run_gradient_hooks(node, node.hooks)
            if wanted is not None and node in wanted:
                if not self.accumulates:
                    found[node] = pending[node]
                    if type(node) is Leaf:
                        continue
                if node.edges and not any(edge[0] in needed for edge in node.edges):
                    continue
            _STEPS[type(node)](self, node)
        return found

    def _run_gradient_hooks(self, node: Node, hooks: Hooks) -> None:
        grad = self.pending[node]
        for hook in list(hooks.on_gradient.values()):
            changed = hook(grad)
            if changed is not None:
                if not isinstance(changed, Tensor):
                    raise TypeError(
                        f"expected Tensor, but hook returned {type(changed).__name__!r}"
                    )
                if changed.shape != grad.shape or changed._dtype is not grad._dtype:
                    raise RuntimeError("a hook has changed the size or the type of the gradient")
                grad = changed
        self.pending[node] = grad
        tensor = hooks.retained() if hooks.retained else None
        if tensor is not None and self.accumulates:
            old = getattr(tensor, "_gradient", None)
            tensor._gradient = grad.clone() if old is None else old + grad

    def _send(self, node: Node, grad: Tensor, sender: Node) -> None:
        if grad._array.shape != node.shape or grad._dtype is not node.dtype:
            grad = _fitted(grad, node, sender)
        pending = self.pending
        pending[node] = pending[node] + grad if node in pending else grad

    def _step(self, node: Node) -> None:
        grad = self.pending.pop(node)
        hooks, needed, watched = node.hooks, self.needed, node.watched
        if hooks is not None:
            (grad,) = _through(hooks.before, (grad,))
        if watched is not None:
            _check_saved(node, watched)
        edges = node.edges
        if self.creates and node.output is not None:
            stand_ins = [(node, node.output)]
            edges = [(to, how, _with_history(saved, stand_ins)) for to, how, saved in edges]
        if hooks is None and not thread.detects_anomalies:
            for parent, derivative, saved in edges:
                if needed is None or parent in needed:
                    self._send(parent, derivative(grad, *saved), node)
        else:
            grads = [
                derivative(grad, *saved) if needed is None or parent in needed else None
                for parent, derivative, saved in edges
            ]
            self._send_watched(node, list(enumerate(edges)), grads, (grad,))
        if watched is not None and not self.retains:
            node.watched, node.output = FREED, None
            node.edges = [(edge[0], None, ()) for edge in edges]

    def _send_watched(self, node: Node, edges: Any, grads: Sequence[Any], received: Any) -> None:
        """`edges` pairs each with the position of its gradient."""
        if node.hooks is not None:
            grads = _through(node.hooks.after, tuple(grads), tuple(received))
        for at, (parent, _, _) in edges:
            grad = grads[at]
            if grad is None or (self.needed is not None and parent not in self.needed):
                continue
            if thread.detects_anomalies and grad.isnan().any():
                raise RuntimeError(
                    f"Function '{name_of(node)}' returned nan values in its {at}th output."
                )
            self._send(parent, grad, node)

    def _step_port(self, port: Port) -> None:
        joint: Any
        joint, at, _ = port.edges[0]
        if joint not in self.pending:
            self.pending[joint] = [None] * len(joint.ports)
        self.pending[joint][at] = self.pending.pop(port)

    def _step_joint(self, joint: Joint) -> None:
        grads = self.pending.pop(joint)
        if joint.hooks is not None:
            grads = list(_through(joint.hooks.before, tuple(grads)))
        if joint.watched is not None and joint.context is None:
            _check_saved(joint, joint.watched)
        needs = [False] * joint.input_count
        for parent, at, _ in joint.edges:
            needs[at] = self.needed is None or parent in self.needed
        saved = () if joint.context is not None else saved_values(joint)
        results = joint.backward(grads, needs, *saved)
        self._send_watched(joint, [(edge[1], edge) for edge in joint.edges], results, grads)
        if joint.watched is not None and not self.retains:
            joint.watched, joint.saved = FREED, ()
            joint.ports = [(port, None) for port, _ in joint.ports]

    def _step_leaf(self, leaf: Leaf) -> None:
        held, tensor, hooks = [self.pending.pop(leaf)], leaf.tensor(), leaf.hooks
        if tensor is None or tensor._node is not leaf:
            return
        if hooks is not None:
            held = list(_through(hooks.before, tuple(held)))
        with _ACCUMULATING:
            old = tensor._gradient
            if old is None:
                is_free = held[0]._array.size >= _LEAST_STOLEN and _references(held) in _UNSHARED
                tensor._gradient = _laid_out_like(tensor, held[0], is_free)
            elif self.creates:
                tensor._gradient = old + held[0]
            else:
                old.add_(held[0])
        if hooks is not None:
            for hook in list(hooks.on_accumulated.values()):
                if hook(tensor) is not None:
                    raise RuntimeError("Tensor post accumulate grad hooks should return None.")
            _through(hooks.after, (), tuple(held))


_STEPS: dict[type, Any] = {
    Node: _Pass._step,
    Port: _Pass._step_port,
    Joint: _Pass._step_joint,
    Leaf: _Pass._step_leaf,
}


def _through(hooks: dict[int, Any], grads: tuple[Any, ...], *more: Any) -> tuple[Any, ...]:
    for hook in list(hooks.values()):
        changed = hook(grads, *more)
        if changed is not None:
            if len(changed) != len(grads):
                raise RuntimeError(
                    f"a hook returned {len(changed)} gradients, but {len(grads)} were expected"
                )
            grads = tuple(changed)
    return grads


def _fitted(grad: Tensor, node: Node, sender: Node) -> Tensor:
    """Undoes the broadcasting and the promotion of an input."""
    if grad._array.shape != node.shape:
        try:
            grad = grad.sum_to_size(node.shape)
        except RuntimeError:
            raise RuntimeError(
                f"Function {name_of(sender)} returned an invalid gradient - got "
                f"{list(grad.shape)} but expected shape compatible with {list(node.shape)}"
            ) from None
    if grad._dtype is node.dtype:
        return grad
    return (grad if node.dtype.is_complex else grad.real).to(node.dtype)


def _check_saved(node: Node, watched: list[Watch]) -> None:
    if watched is FREED:
        raise RuntimeError(
            "Trying to backward through the graph a second time (or directly access saved tensors "
            "after they have already been freed). Specify retain_graph=True the first time."
        )
    for tensor, version, shape in watched:
        if tensor._counter[0] != version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: [torch.{SCALAR_NAMES[tensor._dtype]}Tensor "
                f"{list(tensor.shape)}], which {name_of(node)} saved, is at version "
                f"{tensor._counter[0]}; expected version {version} instead."
            )
        # Native derivatives trust the sizes. A custom Function goes through checked operators.
        if tensor._array.shape != shape and getattr(node, "context", None) is None:
            raise RuntimeError(
                f"{name_of(node)} saved a tensor of size {list(shape)}, whose data has since been "
                f"replaced by data of size {list(tensor.shape)}"
            )


def _with_history(saved: Sequence[Any], stand_ins: list[tuple[Node, Tensor]]) -> tuple[Any, ...]:
    """Puts in place of each saved output a tensor that leads to its node again."""
    outputs = {}
    for node, stand_in in stand_ins:
        outputs[id(stand_in)] = output = detached(stand_in)
        output._node = node
    return tuple(outputs.get(id(item), item) for item in saved)


def saved_values(joint: Joint) -> Sequence[Any]:
    if joint.context is not None and joint.watched is not None:
        _check_saved(joint, joint.watched)
    if not thread.records:
        return joint.saved
    stand_ins = []
    for at, (reference, stand_in) in enumerate(joint.ports):
        if reference is not None and stand_in is not None:
            port = reference()
            if port is None:
                port = Port(joint.label, stand_in)
                port.edges = [(joint, at, ())]
                joint.ports[at] = (weakref.ref(port), stand_in)
            stand_ins.append((port, stand_in))
    return _with_history(joint.saved, stand_ins)


def _references(held: list[Tensor]) -> tuple[int, ...]:
    """To a gradient, its array and the array that this views. The counts vary with the Python."""
    base = held[0]._array.base
    counts = sys.getrefcount(held[0]), sys.getrefcount(held[0]._array)
    if base is None:
        return counts
    is_numpys = type(base) is np.ndarray and base.flags.owndata
    return *counts, sys.getrefcount(base) if is_numpys else 0


_UNSHARED = _references([wrap(np.empty(1))]), _references([wrap(np.empty(1)[:])])


def _laid_out_like(tensor: Tensor, grad: Tensor, may_keep: bool) -> Tensor:
    """A `.grad` has memory of its own, and the tensor's strides if those are dense."""
    array = tensor._array
    is_alike = grad._array.strides == array.strides and array.flags.c_contiguous
    if may_keep and is_alike and grad._array.flags.writeable:
        return grad
    copy = np.empty_like(array, order=kept_order(array))
    copy[...] = grad._array
    return record(wrap(copy), "Clone", (grad, lambda it: it))
