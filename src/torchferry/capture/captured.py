"""A traced method: its graph's inputs, outputs, weights, state and sizes, and its eager twin."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from torchferry.aten import AtenMethod
from torchferry.capture.compat import pytree
from torchferry.capture.compat.symbolic import traced_guards
from torchferry.capture.dynamic_shapes import dynamic_sizes
from torchferry.capture.guards import binding_guards, parse_guard
from torchferry.capture.structure import (
    Slot,
    Structure,
    leaf_names,
    named_tensors,
    unique_names,
    with_slots,
)
from torchferry.capture.user_code import Footprint
from torchferry.capture.wrapper import PREFIX
from torchferry.errors import UnsupportedError
from torchferry.halves import computes_in_half

_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Captured:
    aten: AtenMethod
    structure: Structure
    examples: list[torch.Tensor]
    eager: torch.nn.Module
    written: list[torch.Tensor]
    """The tensors of `eager` that a call changes."""
    footprint: Footprint = field(default_factory=dict)
    shortcuts: Sequence[Sequence[torch.Tensor]] = ()
    """Inputs on which eager takes another path than on the examples."""
    caches: Sequence[str] = ()
    """What else a call changes. At the examples' sizes, no later call depends on it."""


def _slot(index: int, traced: object) -> Slot:
    if isinstance(traced, torch.Tensor):
        return Slot(index, is_complex=traced.is_complex())
    return Slot(index, is_number=True)


def _results(program: ExportedProgram) -> tuple[dict[str, fx.Node], dict[str, fx.Node], list[Any]]:
    """The outputs by name, the updates by path, and the leaves of the returned structure."""
    (returned,) = program.graph.output_node().args
    assert isinstance(returned, tuple | list)
    updates, leaves = {}, []
    for spec, result in zip(program.graph_signature.output_specs, returned, strict=True):
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            raise UnsupportedError(
                f"the model writes to an input ({spec.target}), and a library only reads its "
                "inputs; clone it first, or turn off inplace=True in the first layer"
            )
        if spec.kind in _UPDATES:
            assert isinstance(result, fx.Node)
            updates[str(spec.target).removeprefix(PREFIX)] = result
        elif spec.kind == OutputKind.USER_OUTPUT:
            leaves.append(result)
    wishes = leaf_names(pytree.tree_unflatten([0] * len(leaves), program.call_spec.out_spec))
    nodes = [
        (wish, leaf) for wish, leaf in zip(wishes, leaves, strict=True) if isinstance(leaf, fx.Node)
    ]
    names = unique_names((wish for wish, _ in nodes), "output")
    numbers = iter(range(len(nodes)))
    slots = [
        _slot(next(numbers), leaf.meta.get("val")) if isinstance(leaf, fx.Node) else leaf
        for leaf in leaves
    ]
    return {name: node for name, (_, node) in zip(names, nodes, strict=True)}, updates, slots


def _placeholders(
    program: ExportedProgram,
) -> tuple[list[fx.Node], dict[fx.Node, tuple[str, torch.Tensor]]]:
    """The user's arguments, tensors or not, and the stored tensors."""
    nodes = program.graph.find_nodes(op="placeholder")
    tensors: dict[str, Any] = {**program.state_dict, **program.constants}
    arguments, stored = [], {}
    for spec, node in zip(program.graph_signature.input_specs, nodes, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            if isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool):
                raise UnsupportedError(f"{node.name} is a dynamic number; pass it as a tensor")
            arguments.append(node)
        elif spec.kind in _STORED:
            path = str(spec.target)
            stored[node] = path.removeprefix(PREFIX), tensors[path]
    return arguments, stored


def from_program(
    name: str,
    program: ExportedProgram,
    eager: torch.nn.Module,
    call: Call,
    requests: Mapping[int, Any],
    saved_guards: Sequence[str],
) -> Captured:
    """`requests` holds the entries of dynamic_shapes by the id of their example tensor."""
    nodes, stored = _placeholders(program)
    outputs, updates, result_leaves = _results(program)

    signature = inspect.signature(eager.forward)
    arguments = dict(signature.bind(*call[0], **call[1]).arguments)
    examples = named_tensors(arguments)
    by_name, as_called = with_slots((arguments, call), examples.values())
    structure = Structure(
        signature, by_name, as_called, list(examples), program.call_spec.out_spec, result_leaves
    )

    by_example = dict(zip(map(id, pytree.tree_leaves(call)), nodes, strict=True))
    inputs = {name: by_example[id(leaf)] for name, leaf in examples.items()}
    stand_ins = {name: node.meta["val"] for name, node in inputs.items()}
    asked = {name: requests.get(id(leaf)) for name, leaf in examples.items()}
    sizes = dynamic_sizes(stand_ins, asked, program.range_constraints)

    args, kwargs = structure.call_with(list(stand_ins.values()))
    scope = {"args": args, "kwargs": kwargs, "flat_args": [n.meta.get("val") for n in nodes]}
    scope |= kwargs | signature.bind(*args, **kwargs).arguments
    guards = traced_guards(program) + [parse_guard(text, scope) for text in saved_guards]

    binding, widens = binding_guards(guards, sizes), computes_in_half(program.graph_module)
    aten = AtenMethod(name, program.graph, inputs, outputs, stored, updates, sizes, binding, widens)
    written = [tensor for path, tensor in stored.values() if path in updates]
    return Captured(aten, structure, list(examples.values()), eager, written)
