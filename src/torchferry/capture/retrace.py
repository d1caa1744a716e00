"""Narrows the dynamic sizes of an exported program, which often have no upper bound."""

import copy
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from torchferry.capture.captured import Call
from torchferry.capture.compat import pytree
from torchferry.capture.compat.symbolic import requested_dims, shape_requests, size_expression
from torchferry.errors import UsageError


def has_unbounded_input(program: ExportedProgram) -> bool:
    sizes = (size for x in _inputs(program) if isinstance(x, torch.Tensor) for size in x.shape)
    return any(_range(program, size)[1] is None for size in sizes)


def for_retracing(program: ExportedProgram, call: Call, dynamic_shapes: Any) -> torch.nn.Module:
    """The program as a module that asserts its own conditions on sizes, so that tracing it again
    can only narrow them. `call` is arranged as the program was exported."""
    program = copy.copy(program)
    program.example_inputs = call  # without any, the module would assert nothing
    module = program.module()
    traced = dict(zip(map(id, pytree.tree_leaves(call)), _inputs(program), strict=True))
    for example, request in shape_requests(module, *call, dynamic_shapes):
        for axis, dim in requested_dims(request).items():
            _check_within(dim, axis, *_range(program, traced[id(example)].shape[axis]))
    return module


def _inputs(program: ExportedProgram) -> list[Any]:
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(program.graph_signature.input_specs, nodes, strict=True)
    return [node.meta.get("val") for spec, node in pairs if spec.kind == InputKind.USER_INPUT]


def _range(program: ExportedProgram, size: Any) -> tuple[int, int | None]:
    expression = size_expression(size)
    if expression.is_Integer:
        return int(expression), int(expression)
    known = program.range_constraints.get(expression)
    if known is None:
        return 0, None
    return int(known.lower), int(known.upper) if known.upper.is_Integer else None


def _check_within(dim: Any, axis: int, least: int, most: int | None) -> None:
    if least == most:
        raise UsageError(
            f"dimension {axis} was exported with the fixed size {least}; "
            "to make it vary, export the model again"
        )
    # Export records a lower bound of 2 for sizes that may also be 0 or 1.
    is_below = least > 2 and dim.min is not None and dim.min < least
    if is_below or (most is not None and dim.max is not None and dim.max > most):
        allowed = f"from {least} " + ("up" if most is None else f"to {most}")
        raise UsageError(
            f"dimension {axis} was exported for sizes {allowed}; its bounds can only be narrowed"
        )
