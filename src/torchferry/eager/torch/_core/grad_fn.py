"""Nodes as users see them, in `Tensor.grad_fn`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from .graph import Joint, Leaf, Node, Port, add_hook

_SHOWN: weakref.WeakValueDictionary[int, GradFn] = weakref.WeakValueDictionary()
_WHOLE_NAMES = {
    "AccumulateGrad": "AccumulateGrad",
    "CopySlices": "CopySlices",
    "Copy": "CopyBackwards",
}


def name_of(node: Node) -> str:
    if "Backward" in node.label:
        return node.label
    return _WHOLE_NAMES.get(node.label, f"{node.label}Backward0")


def output_number(node: Node | None) -> int:
    return node.edges[0][1] if type(node) is Port else 0


class GradFn:
    _node: Node

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[GradFn, int], ...]:
        """Only those of the inputs that require a gradient."""
        return tuple((grad_fn_of(edge[0]), output_number(edge[0])) for edge in self._node.edges)

    @property
    def variable(self) -> Any:
        node = self._node
        if not isinstance(node, Leaf):
            raise AttributeError(f"{self.name()!r} object has no attribute 'variable'")
        return node.tensor()

    def register_hook(self, hook: Callable[..., Any]) -> Any:
        return add_hook(self._node.own_hooks().after, hook)

    def register_prehook(self, hook: Callable[..., Any]) -> Any:
        return add_hook(self._node.own_hooks().before, hook)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


@functools.cache
def _class_named(name: str) -> type[GradFn]:
    return type(name, (GradFn,), {})


def grad_fn_of(node: Node) -> GradFn:
    if type(node) is Port:
        node = node.edges[0][0]
    if isinstance(node, Joint) and node.context is not None:
        return node.context
    shown = _SHOWN.get(id(node))
    if shown is None:
        shown = _SHOWN[id(node)] = _class_named(name_of(node))()
        shown._node = node
    return shown
