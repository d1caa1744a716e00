"""The operators that address memory by strides, whose meaning rests on how PyTorch lays it out.

A library never learns the layout of its caller's tensors, and most operators pass theirs on. So
these are compiled only over memory whose layout the program itself settles.
"""

import operator
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import fx

from torchferry.ir.index import Index, Shape, as_shape, axes_of, product
from torchferry.ir.nodes import Piece
from torchferry.ir.scalar import load, position
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, element_of
from torchferry.lower.operators.views import flat, permute, whole
from torchferry.lower.sizes import Sizes
from torchferry.lower.table import Refusal

OPERATORS = [f"aten.as_strided{ending}.default" for ending in ("", "_copy", "_scatter")]
_ALWAYS_ROW_MAJOR = ("mm", "bmm", "addmm", "linear", "embedding", "index_select", "repeat")


def is_unchanged(view: fx.Node) -> bool:
    """Whether as_strided restates only the strides of axes of length 1, as pooling a channels-last
    tensor does."""

    def layout(node: fx.Node) -> list[str]:
        example = node.meta["val"]
        steps = [
            s if str(n) != "1" else 0 for n, s in zip(example.shape, example.stride(), strict=True)
        ]
        return list(map(str, (*example.shape, *steps, example.storage_offset())))

    return layout(view) == layout(view.all_input_nodes[0])


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False)


def _settles_layout(node: fx.Node) -> bool:
    example = node.meta.get("val")
    if not isinstance(example, torch.Tensor | list | tuple):
        return True
    if node.op == "placeholder" or _is_view(node):
        return False
    if isinstance(example, torch.Tensor) and sum(str(n) != "1" for n in example.shape) <= 1:
        return True
    is_asked = node.kwargs.get("memory_format") in (torch.contiguous_format, torch.channels_last)
    return is_asked or str(node.target).split(".")[1:2] in ([name] for name in _ALWAYS_ROW_MAJOR)


def owner_of(view: fx.Node, constants: Container[fx.Node]) -> fx.Node:
    """The tensor whose memory `view` looks at."""
    owner = view
    while _is_view(owner):
        owner = owner.all_input_nodes[0]
    pending, seen = [owner], {owner}
    while pending:
        node = pending.pop()
        if node in constants or _settles_layout(node):
            continue
        if node.op == "placeholder":
            raise Refusal(
                "its result depends on how the caller's tensor lies in memory; "
                "apply it to x.clone(memory_format=torch.contiguous_format)"
            )
        pending += (part for part in node.all_input_nodes if part not in seen)
        seen.update(node.all_input_nodes)
    if view.meta["val"].is_complex():
        raise Refusal("it is not supported on complex tensors")
    if owner.meta["val"].dtype != view.meta["val"].dtype:
        raise Refusal("it reads memory of another type")
    return owner


class Memory:
    """A tensor's elements, in the order in which PyTorch stores them."""

    def __init__(self, b: Builder, sizes: Sizes, owner: Value, example: torch.Tensor) -> None:
        self.b, self.sizes = b, sizes
        strides, offset = self.layout(example)
        order = [axis for axis, extent in enumerate(owner.shape) if extent == 1]
        while len(order) < owner.rank:
            step = product(owner.shape[axis] for axis in order)
            found = [a for a in range(owner.rank) if a not in order and strides[a] == step]
            if not found:
                raise Refusal("the tensor under it is not dense")
            order.append(found[0])
        if offset != 0:
            raise Refusal("the tensor under it is not dense")
        self.elements = flat(b, permute(b, owner, order[::-1]))

    def layout(self, example: torch.Tensor) -> tuple[Shape, Index]:
        strides = as_shape(map(self.sizes.scalar, example.stride()))
        return strides, Index.of(self.sizes.scalar(example.storage_offset()))

    def address(self, shape: Shape, strides: Sequence[Any], offset: Any) -> Index:
        first = last = address = Index.of(offset)
        is_inside = position(first) >= 0
        for counter, extent, stride in zip(axes_of(shape), shape, strides, strict=True):
            address, last = address + counter * stride, last + (extent - 1) * stride
            is_inside &= position(stride) >= 0
        is_inside &= position(last) < position(self.elements.count)
        self.b.require(is_inside | (position(product(shape)) < 1), "a view within its tensor")
        return address

    def read(self, shape: Shape, strides: Sequence[Any], offset: Any) -> Value:
        address = self.address(shape, strides, offset)
        return self.b.map(shape, lambda _: load(self.elements, [address]))

    def write(self, source: Value, strides: Sequence[Any], offset: Any) -> None:
        old, address = self.elements, self.address(source.shape, strides, offset)
        body = element_of(source).to(old.dtype)
        pieces = whole(old), Piece(source.shape, (address,), body, may_repeat=True)
        self.elements = self.b.assemble(pieces, old.dtype, old.shape)


def lower_strided(memory: Memory, example: torch.Tensor, arguments: Sequence[Any]) -> Value:
    """Takes the arguments of as_strided or of as_strided_scatter, and the example of the first."""
    x, *sources, shape, strides, offset = arguments
    own_strides, own_offset = memory.layout(example)
    offset = own_offset if offset is None else offset
    if not sources:
        return memory.read(as_shape(shape), strides, offset)
    memory.b.require_shape(sources[0].shape, shape)
    memory.write(sources[0], strides, offset)
    return memory.read(x.shape, own_strides, own_offset)
