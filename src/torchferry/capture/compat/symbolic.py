"""The private PyTorch APIs behind symbolic sizes, their guards and the errors about them."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import dynamic_shapes as _dynamic_shapes
from torch.export.exported_program import _get_shape_env
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._sympy import functions as size_functions
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = ["size_functions"]


def arose_in_an_operator(error: Exception) -> bool:
    """Rather than in the Python that calls operators."""
    frames = traceback.extract_tb(error.__traceback__)
    folders = {part for frame in frames for part in Path(frame.filename).parts}
    if folders & {"_refs", "_decomp", "_meta_registrations.py"}:
        return True
    is_asked_by_python = any(frame.name in ("__bool__", "__index__", "__int__") for frame in frames)
    return "Size-like symbols: u" in str(error) and not is_asked_by_python


def guards_in(environment: ShapeEnv | None) -> list[sympy.Basic]:
    """The conditions on sizes that steered tracing."""
    return [environment.replace(guard.expr) for guard in environment.guards] if environment else []


def traced_guards(program: torch.export.ExportedProgram) -> list[sympy.Basic]:
    """A program read from a file has none."""
    return guards_in(_get_shape_env(program.graph_module))


def guard_sources(program: torch.export.ExportedProgram) -> list[str]:
    """The same conditions as Python source, which a file does keep."""
    return list(program._guards_code)


def always_holds(guard: sympy.Basic, bounds: Mapping[sympy.Symbol, tuple[int, int]]) -> bool:
    ranges = {symbol: ValueRanges(*ends) for symbol, ends in bounds.items()}
    return bool(bound_sympy(guard, ranges).lower == sympy.true)


def depends_on_data(condition: torch.SymBool) -> bool:
    return bool(fx.experimental.symbolic_shapes.free_unbacked_symbols(condition))


def is_data_dependence(error: BaseException) -> bool:
    return isinstance(error, GuardOnDataDependentSymNode)


def arose_in_dynamo(error: BaseException) -> bool:
    """Which traces the branches of torch.cond and the body of a loop."""
    frames = traceback.extract_tb(error.__traceback__)
    return any("_dynamo" in Path(frame.filename).parts for frame in frames[-1:])


def size_expression(size: torch.SymInt | int) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def shape_requests(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> list[tuple[Any, Any]]:
    """Each argument with its entry in `dynamic_shapes`, paired as export does."""
    combined: Any = _dynamic_shapes._combine_args(function, args, kwargs)
    if isinstance(dynamic_shapes, tuple | list):
        combined = type(dynamic_shapes)(combined.values())
    pairs: list[tuple[Any, Any]] = []
    _dynamic_shapes._tree_map_with_path(
        lambda _path, leaf, request: pairs.append((leaf, request)),
        combined,
        dynamic_shapes,
        tree_name="inputs",
    )
    return pairs


def requested_dims(request: Any) -> dict[int, Any]:
    """By axis, those that one entry of `dynamic_shapes` asks to be dynamic."""
    dims = request if isinstance(request, dict) else dict(enumerate(request or ()))
    return {axis: dim for axis, dim in dims.items() if _is_dynamic(dim)}


def _is_dynamic(dim: object) -> bool:
    if isinstance(dim, _dynamic_shapes._DimHint):
        return dim.type != _dynamic_shapes._DimHintType.STATIC
    return isinstance(dim, torch.export.Dim) and not isinstance(dim, _dynamic_shapes._StaticDim)
