"""Traces one method with torch.export, and labels the parts of the graph."""

import contextlib
import inspect
import io
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from torchferry.aten import AtenMethod
from torchferry.capture import private
from torchferry.capture.dynamic import dynamic_sizes
from torchferry.capture.guards import parse_guard
from torchferry.capture.private import pytree
from torchferry.capture.structure import Slot, Structure, leaf_names, unique_names
from torchferry.capture.traceable import PREFIX, Traceable, left_as_found
from torchferry.errors import Error, UnsupportedError, UsageError

KEPT_WHOLE = (torch.ops.aten.linear.default, torch.ops.aten.scaled_dot_product_attention.default)
_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_LINES_OF_CAUSE = 8


@dataclass(frozen=True)
class Method:
    """Example arguments for one method, and its dynamic sizes as torch.export takes them."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    dynamic_shapes: Any = None


@dataclass(frozen=True)
class Captured:
    aten: AtenMethod
    structure: Structure
    examples: list[torch.Tensor]
    eager: torch.nn.Module
    written: list[torch.Tensor]
    """The tensors of `eager` that a call changes."""


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn a failure inside PyTorch into a few lines that end at the user's own."""
    try:
        with (
            private.tracing(),
            warnings.catch_warnings(),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore", FutureWarning)
            yield
    except Error:
        raise
    except Exception as error:
        lines = [line for line in str(error).splitlines() if line.strip()][:_LINES_OF_CAUSE]
        frames = list(filter(private.is_users_frame, traceback.extract_tb(error.__traceback__)))
        frames = [frame for frame in frames if not frame.filename.endswith("contextlib.py")]
        if type(error).__name__ == "GuardOnDataDependentSymNode":
            lines = ["its Python control flow depends on a tensor's value; use torch.where"]
        lines += [f"at {frame.filename}:{frame.lineno}: {frame.line}" for frame in frames[-1:]]
        cause = "\n  ".join(lines)
        raise UnsupportedError(f"torch.export cannot trace {name}:\n  {cause}") from error


def _own_copy(leaf: Any) -> Any:
    """Export would take one tensor passed twice for one input, and specialise on odd strides."""
    if isinstance(leaf, np.ndarray):
        leaf = torch.from_numpy(leaf.copy())
    if not isinstance(leaf, torch.Tensor):
        return leaf
    if leaf.device.type != "cpu" or leaf.layout != torch.strided:
        raise UsageError("example inputs must be dense tensors on the CPU")
    return leaf.detach().clone(memory_format=torch.contiguous_format)


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    table = torch.export.default_decompositions()
    for operator in KEPT_WHOLE:
        table.pop(operator, None)
    decomposed: ExportedProgram = program.run_decompositions(table)
    return decomposed


def _results(program: ExportedProgram) -> tuple[dict[str, fx.Node], dict[str, fx.Node], list[Any]]:
    """The outputs by name, the updates by path, and the leaves of the returned structure."""
    (returned,) = program.graph.output_node().args
    assert isinstance(returned, tuple | list)
    updates, leaves = {}, []
    for spec, result in zip(program.graph_signature.output_specs, returned, strict=True):
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            raise UnsupportedError(
                f"the model writes to its input {spec.target}, and a library only reads its "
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
        Slot(next(numbers), not isinstance(leaf.meta.get("val"), torch.Tensor))
        if isinstance(leaf, fx.Node)
        else leaf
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


def _label(
    name: str,
    traced: ExportedProgram,
    eager: torch.nn.Module,
    call: Method,
    requests: dict[int, Any],
    saved_guards: list[str],
) -> Captured:
    """`requests` holds the entries of dynamic_shapes by the id of their example tensor."""
    with _explained(name):
        program = _decomposed(traced)
    nodes, stored = _placeholders(program)
    outputs, updates, result_leaves = _results(program)

    signature, kwargs = inspect.signature(eager.forward), call.kwargs or {}
    leaves = pytree.tree_leaves((call.args, kwargs))
    by_example = {id(leaf): node for leaf, node in zip(leaves, nodes, strict=True)}
    arguments = dict(signature.bind(*call.args, **kwargs).arguments)
    pairs = zip(leaf_names(arguments), pytree.tree_leaves(arguments), strict=True)
    tensors = [(wish, leaf) for wish, leaf in pairs if isinstance(leaf, torch.Tensor)]
    names = unique_names((wish for wish, _ in tensors), "input")
    examples = [leaf for _, leaf in tensors]
    inputs = {name: by_example[id(leaf)] for name, leaf in zip(names, examples, strict=True)}
    slots = {id(leaf): Slot(index) for index, leaf in enumerate(examples)}
    template = pytree.tree_map_only(torch.Tensor, lambda leaf: slots[id(leaf)], arguments)
    structure = Structure(signature, template, names, program.call_spec.out_spec, result_leaves)

    stand_ins = {name: node.meta["val"] for name, node in inputs.items()}
    asked = {name: requests.get(id(leaf)) for name, leaf in zip(names, examples, strict=True)}
    sizes = dynamic_sizes(stand_ins, asked, program.range_constraints)
    bound = structure.call_with(list(stand_ins.values()))
    scope = {
        "args": bound.args,
        "kwargs": bound.kwargs,
        "flat_args": [n.meta.get("val") for n in nodes],
    }
    scope |= bound.kwargs | bound.arguments
    guards = private.traced_guards(program) + [parse_guard(text, scope) for text in saved_guards]
    relevant = [
        g for g in dict.fromkeys(guards) if g.free_symbols and g.free_symbols <= sizes.keys()
    ]

    aten = AtenMethod(name, program.graph, inputs, outputs, stored, updates, sizes, tuple(relevant))
    written = [tensor for path, tensor in stored.values() if path in updates]
    return Captured(aten, structure, examples, eager, written)


def _capture_program(name: str, program: ExportedProgram, call: Method) -> Captured:
    if call.dynamic_shapes is not None:
        raise UsageError("an exported program has its dynamic sizes already; drop dynamic_shapes")
    with _explained(name):
        eager = program.module()
    try:
        leaves = program.call_spec.in_spec.flatten_up_to((call.args, call.kwargs or {}))
    except ValueError as error:
        raise UsageError(
            f"the example arguments do not fit the exported program: {error}"
        ) from None
    args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    return _label(name, program, eager, Method(args, kwargs), {}, private.guard_sources(program))


def _capture_callable(name: str, eager: Traceable, call: Method) -> Captured:
    args, kwargs, dynamic_shapes = call.args, call.kwargs or {}, call.dynamic_shapes
    try:
        inspect.signature(eager.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(f"the example arguments do not fit {name}: {error}") from None
    requests: dict[int, Any] = {}
    with _explained(name), torch.no_grad(), left_as_found(eager, []):
        program = torch.export.export(
            eager, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False
        )
        if dynamic_shapes:
            private.for_each_shape_request(
                eager,
                args,
                kwargs,
                dynamic_shapes,
                lambda leaf, it: requests.update({id(leaf): it}),
            )
    return _label(name, program, eager, call, requests, [])


def capture(model: Any, name: str, attribute: str | None, call: Method) -> Captured:
    """Trace the model itself, or its method `attribute`, as the library's method `name`."""
    eager = None if isinstance(model, ExportedProgram) else Traceable(model, attribute)
    dynamic_shapes = call.dynamic_shapes
    if eager is not None and hasattr(dynamic_shapes, "dynamic_shapes"):
        # A ShapesCollection knows tensors by identity, so ask it before they are copied.
        with _explained(name):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(eager, call.args, call.kwargs)
    args, kwargs = pytree.tree_map(_own_copy, (call.args, call.kwargs or {}))
    call = Method(args, kwargs, dynamic_shapes)
    if eager is not None:
        return _capture_callable(name, eager, call)
    if attribute is not None:
        raise UsageError("methods: an exported program has only the method that was exported")
    return _capture_program(name, model, call)
