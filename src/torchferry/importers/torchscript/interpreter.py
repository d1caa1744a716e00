"""Executes a TorchScript graph in Python, on the stand-in tensors of torch.export."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from torchferry.capture.compat.symbolic import depends_on_data
from torchferry.errors import UnsupportedError
from torchferry.importers.torchscript import control_flow, operators, text
from torchferry.importers.torchscript.aliases import Aliases
from torchferry.importers.torchscript.program import Block, Instance, Node, Stored
from torchferry.importers.torchscript.values import (
    Boxed,
    ScriptObject,
    as_tensor,
    mapped,
    named_tuple,
    settled,
)

MOST_UNROLLED = 10_000
_TYPES: dict[str, Any] = {
    "Tensor": (torch.Tensor, Boxed),
    "int": (int, torch.SymInt),
    "float": (float, torch.SymFloat),
    "bool": (bool, torch.SymBool),
    "str": str,
    "NoneType": type(None),
}
_NUMBERS = {torch.int64: "int", torch.float64: "float", torch.bool: "bool"}
_WRITES_IN_REGION = "within a branch or loop that depends on a tensor or a dynamic size"


class ScriptRaised(Exception):
    """The script ran into a `raise` or a failed `assert` of its own."""


class Interpreter:
    """For one call, or for one region of it. `stored` finds a tensor by name; `assign` replaces
    it, and a region has none."""

    def __init__(
        self,
        stored: Callable[[str], torch.Tensor],
        aliases: Aliases,
        assign: Callable[[str, torch.Tensor], None] | None = None,
    ) -> None:
        self._stored, self._aliases, self._assign = stored, aliases, assign
        self._values: dict[int, Any] = {}
        # Copies of what lives on elsewhere, by id. A change to one would be lost.
        self._borrowed: dict[int, tuple[object, str]] = {}

    def run(self, block: Block, args: Sequence[Any]) -> list[Any]:
        values = self._values
        values.update(zip(block.inputs, args, strict=True))
        for node in block.nodes:
            results = self._execute(node, [settled(values[number]) for number in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        return [settled(values[number]) for number in block.outputs]

    def _execute(self, node: Node, args: list[Any]) -> Sequence[Any]:
        match node.kind:
            case "prim::Constant":
                return [self._with_tensors(node.detail)]
            case "prim::GetAttr" if isinstance(args[0], ScriptObject):
                return [args[0][node.detail]]
            case "prim::GetAttr":
                value = self._with_tensors(args[0].attributes[node.detail])
                return [self._borrow(value, f"that is its attribute {node.detail}")]
            case "prim::SetAttr":
                self._set_attribute(args[0], node.detail, args[1])
                return []
            case "prim::CreateObject":
                return [ScriptObject()]
            case "prim::TupleConstruct":
                return [named_tuple(node.detail)(*args) if node.detail else tuple(args)]
            case "prim::TupleUnpack" | "prim::ListUnpack":
                return list(args[0])
            case "prim::isinstance":
                return [_is_instance(args[0], *node.detail)]
            case "prim::RaiseException":
                raise ScriptRaised(args[0])
            case "prim::If":
                return self._branch(node, args[0])
            case "prim::Loop":
                return self._loop(node, args[0], args[1], args[2:])
        for position in node.writes:
            self._require_own(args[position])
        self._aliases.check_read(args)
        result = text.checked_result(node.kind, args, operators.apply(node, args))
        self._aliases.note_write(operators.written(node, args))
        return [result] if len(node.outputs) == 1 else result if node.outputs else []

    def _with_tensors(self, plain: Any) -> Any:
        def live(leaf: Any) -> Any:
            if isinstance(leaf, Stored):
                return self._stored(leaf.name)
            return replace(leaf) if isinstance(leaf, Boxed) else leaf

        return mapped(plain, live)

    def _borrow(self, value: Any, why: str) -> Any:
        if isinstance(value, list | dict | Boxed):
            self._borrowed[id(value)] = value, why
        if isinstance(value, list | dict | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                self._borrow(item, why)
        return value

    def _require_own(self, value: object) -> None:
        if id(value) in self._borrowed:
            why = self._borrowed[id(value)][1]
            raise UnsupportedError(f"the script changes a list, dictionary or object {why}")

    def _set_attribute(self, owner: Instance | ScriptObject, name: str, value: Any) -> None:
        if isinstance(owner, ScriptObject):
            self._require_own(owner)
            owner[name] = value
            return
        old = owner.attributes[name]
        if not isinstance(old, Stored) or not isinstance(value, torch.Tensor):
            raise UnsupportedError(
                f"the script assigns to its attribute {name}, but only tensors carry over from "
                "call to call"
            )
        if self._assign is None:
            raise UnsupportedError(f"the script assigns to {name} {_WRITES_IN_REGION}")
        self._aliases.check_read(value)
        self._assign(old.name, value)

    def _branch(self, node: Node, test: Any) -> Sequence[Any]:
        if_true, if_false = node.blocks
        if isinstance(test, torch.SymBool) and depends_on_data(test):
            test = as_tensor(test)
        if not isinstance(test, torch.Tensor):
            return self.run(if_true if test else if_false, [])
        for failing, other, holds in ((if_true, if_false, ~test), (if_false, if_true, test)):
            if any(inner.kind == "prim::RaiseException" for inner in failing.nodes):
                control_flow.require(holds)
                return self.run(other, [])
        return control_flow.branch(test, *self._regions(node), self._aliases)

    def _loop(self, node: Node, trips: Any, goes_on: Any, carried: list[Any]) -> Sequence[Any]:
        (body,) = node.blocks
        for index in range(MOST_UNROLLED + 1):
            if not (isinstance(trips, int) and isinstance(goes_on, bool)):
                self._aliases.check_read(carried)
                state = [index, trips, goes_on, *carried]
                return control_flow.loop(state, *self._regions(node), self._aliases)
            if index >= trips or not goes_on:
                return carried
            goes_on, *carried = self.run(body, [index, *carried])
        raise UnsupportedError(f"a loop of the script runs more than {MOST_UNROLLED:,} times")

    def _regions(self, node: Node) -> tuple[Any, list[control_flow.Region]]:
        """What the node's blocks read from outside, and the blocks as functions of that."""
        inner = [part for block in node.blocks for part in block.walk()]
        blocks = [*node.blocks, *(block for part in inner for block in part.blocks)]
        defined = {n for part in inner for n in part.outputs}
        defined |= {n for block in blocks for n in block.inputs}
        used = [n for part in inner for n in part.inputs]
        used += [n for block in blocks for n in block.outputs]
        outer = {n: self._values[n] for n in used if n not in defined}
        tensors = {name: self._stored(name) for name in _stored_names(inner, outer)}
        self._aliases.check_read([outer, tensors])

        def as_region(block: Block) -> control_flow.Region:
            def region(outside: Any, args: Sequence[Any], aliases: Aliases) -> list[Any]:
                own = Interpreter(outside[1].__getitem__, aliases)
                own._values.update(own._borrow(outside[0], _WRITES_IN_REGION))
                return own.run(block, own._borrow(list(args), _WRITES_IN_REGION))

            return region

        return (outer, tensors), list(map(as_region, node.blocks))


def _stored_names(nodes: Sequence[Node], outer: dict[int, Any]) -> list[str]:
    """The stored tensors that `nodes` read."""
    known = dict(outer)
    leaves: list[Any] = []
    for node in nodes:
        if node.kind == "prim::Constant":
            found = node.detail
        elif node.kind == "prim::GetAttr" and isinstance(known.get(node.inputs[0]), Instance):
            found = known[node.inputs[0]].attributes[node.detail]
        else:
            continue
        known[node.outputs[0]] = found
        mapped(found, leaves.append)
    return [leaf.name for leaf in leaves if isinstance(leaf, Stored)]


def _is_instance(value: Any, kinds: str, declared: str) -> bool:
    """`kinds` is as TorchScript prints them: "Tensor, int[]". `declared` is the value's type."""
    if kinds.endswith("[]") and "," not in kinds:
        is_list = isinstance(value, list)
        return is_list and all(_is_instance(item, kinds[:-2], declared) for item in value)
    names = kinds.split(", ")
    if not all(name in _TYPES for name in names):
        raise UnsupportedError(f"TorchScript's test for the type {kinds} is not supported")
    is_like_number = isinstance(value, torch.Tensor) and not value.dim() and value.dtype in _NUMBERS
    if is_like_number and re.search(r"\b(int|float|bool|number|Any)\b", declared):
        if re.search(r"\b(Tensor|Any)\b", declared):
            raise UnsupportedError(
                f"the script tests the type of a {declared}, but a number from data cannot be "
                "told from a tensor with no dimensions"
            )
        return _NUMBERS[value.dtype] in names
    if isinstance(value, bool):
        return "bool" in names
    return any(isinstance(value, _TYPES[name]) for name in names)
