"""The autograd graph, and how operators add to it.

A node stands for one tensor's gradient, and has an edge to the node of each input that needs one.
An operator with several outputs is a `Joint`, to which a `Port` for each output leads.
"""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .dtypes import FLOATING, dtype
from .modes import thread
from .strides import Geometry, restrided
from .tensor import Tensor, detached, wrap

Derivative = tuple[Any, ...]
"""An input; a function from the result's gradient and the saved values to the input's; and those
values. The input may be None or a number. Saving the result itself makes no reference cycle."""

MADE_WITHOUT_GRAD = "was created in no_grad mode"
ONE_OF_SEVERAL = "is the output of a function that returns multiple views"
FROM_FUNCTION = "was created inside a custom Function, or is an input that it returned"

Watch = tuple[Tensor, int, tuple[int, ...]]
"""A saved tensor, its version, and its shape, which setting `data` changes with no new version."""

_Results = TypeVar("_Results", bound="Tensor | Sequence[Any]")
_new, _next_order = object.__new__, itertools.count().__next__


class Hooks:
    def __init__(self) -> None:
        self.on_gradient: OrderedDict[int, Callable[..., Any]] = OrderedDict()
        self.before: OrderedDict[int, Callable[..., Any]] = OrderedDict()
        self.after: OrderedDict[int, Callable[..., Any]] = OrderedDict()
        self.on_accumulated: OrderedDict[int, Callable[..., Any]] = OrderedDict()
        self.retained: weakref.ref[Tensor] | None = None


def add_hook(hooks: OrderedDict[int, Callable[..., Any]], hook: Callable[..., Any]) -> Any:
    from torch.utils.hooks import RemovableHandle

    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


class Node:
    __slots__ = (
        "__weakref__",
        "dtype",
        "edges",
        "hooks",
        "label",
        "order",
        "output",
        "shape",
        "watched",
    )
    label: str
    order: int
    """Rises with time, so a node's is above those of all the nodes that it leads to."""
    shape: tuple[int, ...]
    dtype: dtype
    edges: list[tuple[Node, Any, tuple[Any, ...]]]
    """Each has the input's node, the derivative, and what that needs."""
    watched: list[Watch] | None
    """None if nothing is saved, and FREED after backward."""
    output: Tensor | None
    """Stands for the result among what is saved."""
    hooks: Hooks | None

    def __init__(self, label: str, tensor: Tensor | None) -> None:
        self.label = label
        self.order = _next_order()
        self.edges = []
        self.watched = self.output = self.hooks = None
        if tensor is not None:
            self.shape, self.dtype = tensor._array.shape, tensor._dtype

    def own_hooks(self) -> Hooks:
        if self.hooks is None:
            self.hooks = Hooks()
        return self.hooks


FREED: list[Watch] = []


class Leaf(Node):
    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__("AccumulateGrad", tensor)
        self.tensor = weakref.ref(tensor)


class Port(Node):
    """Its one edge holds the output's position in place of a derivative."""

    __slots__ = ()


class Joint(Node):
    """Its edges hold each input's position in place of a derivative."""

    __slots__ = ("backward", "context", "input_count", "ports", "saved")
    backward: Callable[..., Sequence[Tensor | None]]
    """Takes the list of the outputs' gradients, which inputs need one, and the saved values."""
    saved: Sequence[Any]
    ports: list[tuple[weakref.ref[Node] | None, Tensor | None]]
    """For each output, its node, and what stands for it among the saved values."""
    input_count: int
    context: Any
    """What an autograd.Function shows as its `grad_fn`."""


def watch(tensor: Tensor) -> Watch:
    return tensor, tensor._counter[0], tensor._array.shape


def node_of(tensor: Tensor) -> Node | None:
    view = tensor._view
    if view is not None and view[1] != tensor._counter[0]:
        _follow_base(tensor, view[0], view[2])
    return tensor._node


def _follow_base(view: Tensor, base: Tensor, restriction: str | None) -> None:
    """The memory was written, so the view's history is now its part of the base's."""
    if base._node is not None and view._dtype._category >= FLOATING:
        if restriction is None:
            node = Node("AsStrided", view)
            geometries = Geometry.of(view._array, base._array), Geometry.of(base._array)
            node.edges = [(base._node, lambda grad: scattered(grad, *geometries), ())]
            replace_node(view, node)
        elif restriction is not MADE_WITHOUT_GRAD:
            raise RuntimeError(
                "A view's base, or another view of its base, has been modified inplace. "
                f"This view {restriction}, which forbids that. Clone it first."
            )
    view._view = (base, view._counter[0], restriction)


def replace_node(tensor: Tensor, node: Node | None) -> None:
    """Hooks stay with the old value, but `retain_grad` follows the tensor."""
    old = tensor._node
    if node is not None and old is not None and old.hooks is not None:
        node.own_hooks().retained, old.hooks.retained = old.hooks.retained, None
    tensor._node = node


def restride(tensor: Tensor, source: Geometry, target: Geometry) -> Tensor:
    """Adds the tensor into zeroed memory at `source`, and reads `target` from there."""
    result = wrap(restrided(tensor._array, source, target))
    return record(result, "AsStrided", (tensor, lambda grad: restride(grad, target, source)))


def scattered(grad: Tensor, view: Geometry, base: Geometry) -> Tensor:
    """The base's gradient from a view's. Elements that share memory share its gradient."""
    result = restride(grad, view, base)
    return result / restride(result.new_ones(base.shape), base, base) if base.overlaps else result


def is_tracking(*tensors: Any) -> bool:
    """Whether autograd would record an operator on these, which need not all be tensors."""
    for tensor in tensors:
        if isinstance(tensor, Tensor) and (tensor._node is not None or tensor._view is not None):
            if not thread.records:
                return False
            if node_of(tensor) is not None:
                return True
    return False


def record(result: Tensor, name: str, *derivatives: Derivative) -> Tensor:
    """Gives a new tensor its history, if any input has one. Returns the tensor."""
    node = None
    for derivative in derivatives:
        source = derivative[0]
        if not isinstance(source, Tensor) or (source._node is None and source._view is None):
            continue
        if node is None and not thread.records:
            return result
        parent = source._node if source._view is None else node_of(source)
        if parent is None:
            continue
        if node is None:
            if result._dtype._category < FLOATING:
                return result
            result._node = node = _new(Node)  # as Node(name, result), without the call
            node.label = name
            node.shape = result._array.shape
            node.dtype = result._dtype
            node.edges = []
            node.watched = node.output = node.hooks = None
        saved = derivative[2:]
        if saved:
            watched = node.watched
            if watched is None:
                watched = node.watched = []
            for item in saved:
                if item is result:
                    saved = _with_stand_in(node, result, saved)
                elif isinstance(item, Tensor):
                    watched.append((item, item._counter[0], item._array.shape))
        node.edges.append((parent, derivative[1], saved))
    if node is not None:
        node.order = _next_order()  # last, since a view's node may have been made meanwhile
    return result


def _with_stand_in(node: Node, result: Tensor, saved: tuple[Any, ...]) -> tuple[Any, ...]:
    output = node.output
    if output is None:
        node.output = output = detached(result)
        node.watched.append(watch(output))  # type: ignore[union-attr]
    return (output,) if len(saved) == 1 else tuple([output if x is result else x for x in saved])


def record_jointly(
    results: _Results,
    name: str,
    inputs: Sequence[Any],
    backward: Callable[..., Sequence[Tensor | None]],
    *saved: Any,
) -> _Results:
    """As `record`, with one function for all the inputs. Returns `results`.

    That is a tensor or a sequence of them, and backward(grad, needs, *saved) gets a gradient or a
    list of them to match, with None for an unused output. `needs` has a flag for each input.
    It returns a gradient, or None, for each input.
    """
    if is_tracking(*inputs):
        if isinstance(results, Tensor):
            join([results], name, inputs, lambda grads, *rest: backward(grads[0], *rest), saved)
        else:
            join(results, name, inputs, backward, saved)
    return results


def join(
    results: Sequence[Any],
    name: str,
    inputs: Sequence[Any],
    backward: Callable[..., Sequence[Tensor | None]],
    saved: Sequence[Any],
) -> Joint:
    parents = [node_of(each) if isinstance(each, Tensor) else None for each in inputs]
    joint = Joint(name, None)
    joint.edges = [(parent, at, ()) for at, parent in enumerate(parents) if parent is not None]
    joint.backward, joint.input_count, joint.context, joint.ports = backward, len(inputs), None, []
    for at, result in enumerate(results):
        if isinstance(result, Tensor) and result._dtype._category >= FLOATING:
            result._node = port = Port(name, result)
            port.edges = [(joint, at, ())]
            stand_in = None
            if saved and any(item is result for item in saved):
                stand_in = detached(result)
                saved = [stand_in if item is result else item for item in saved]
            joint.ports.append((weakref.ref(port), stand_in))
        else:
            joint.ports.append((None, None))
    joint.saved = saved
    if saved:
        joint.watched = [watch(item) for item in saved if isinstance(item, Tensor)]
    return joint
