"""Every private PyTorch API that capture relies on, so that a new release breaks only this file."""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import fx
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.export import dynamic_shapes as _dynamic_shapes
from torch.export.exported_program import _get_shape_env
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
)
from torch.utils._sympy import functions as size_functions
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = ["pytree", "size_functions"]


def arose_in_an_operator(error: Exception) -> bool:
    """Rather than in the Python that calls operators."""
    frames = traceback.extract_tb(error.__traceback__)
    folders = {part for frame in frames for part in Path(frame.filename).parts}
    if folders & {"_refs", "_decomp", "_meta_registrations.py"}:
        return True
    is_asked_by_python = any(frame.name in ("__bool__", "__index__", "__int__") for frame in frames)
    return "Size-like symbols: u" in str(error) and not is_asked_by_python


@contextlib.contextmanager
def without_dynamo() -> Iterator[None]:
    """For eager runs under the modes below. Dynamo would skip every function that it met there,
    and remember to, which breaks the user's next torch.cond."""
    with torch.compiler.set_stance("force_eager"):
        yield


class InterceptingAten(TorchDispatchMode):
    """Inside, `run(operator, args, kwargs)` stands in for every ATen operator."""

    def __init__(self, run: Callable[[Any, Any, Any], Any]) -> None:
        TorchDispatchMode.__init__(self)
        self._run = run

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(func, args, kwargs or {})


class InterceptingOperators(InterceptingAten):
    """For branches and loops too, and for the operators inside them."""

    supports_higher_order_operators = True

    def _intercepted(self, function: Callable[..., Any], *args: Any) -> Any:
        with InterceptingOperators(self._run):
            return function(*args)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            args = [functools.partial(self._intercepted, x) if callable(x) else x for x in args]
        return self._run(func, args, kwargs or {})


class RewritingArguments(InterceptingAten):
    """Inside, every operator gets its (args, kwargs) through a function."""

    supports_higher_order_operators = True

    def __init__(self, rewrite: Callable[[Any], Any]) -> None:
        def run(func: Any, args: Any, kwargs: Any) -> Any:
            args, kwargs = rewrite((args, kwargs))
            return func(*args, **kwargs)

        super().__init__(run)


def is_rewriting_arguments() -> bool:
    return isinstance(_get_current_dispatch_mode(), RewritingArguments)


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


@contextlib.contextmanager
def real_tensors() -> Iterator[None]:
    """Steps out of tracing."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def depends_on_data(condition: torch.SymBool) -> bool:
    return bool(fx.experimental.symbolic_shapes.free_unbacked_symbols(condition))


@functools.cache
def _written_places(operator: Any) -> list[tuple[int, str]]:
    declared = operator._schema.arguments if isinstance(operator, torch._ops.OpOverload) else ()
    return [(at, x.name) for at, x in enumerate(declared) if x.alias_info and x.alias_info.is_write]


def written_arguments(operator: Any, args: Any, kwargs: Mapping[str, Any]) -> list[Any]:
    places = _written_places(operator)
    return [args[at] if at < len(args) else kwargs.get(name) for at, name in places]


def schema_of(operator: Any) -> torch.FunctionSchema:
    schema: torch.FunctionSchema = operator._schema
    return schema


def makes_new_tensors(operator: Any) -> bool:
    is_plain = isinstance(operator, torch._ops.OpOverload) and "view" not in str(operator)
    return is_plain and not any(one.alias_info for one in operator._schema.returns)


def write_count(tensor: torch.Tensor) -> int:
    return tensor._version


def is_stand_in(item: object) -> bool:
    """For a tensor, while tracing."""
    return type(item).__name__ in ("FakeTensor", "FunctionalTensor")


def is_traced(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FunctionalTensor)


def is_data_dependence(error: BaseException) -> bool:
    return isinstance(error, GuardOnDataDependentSymNode)


def arose_in_dynamo(error: BaseException) -> bool:
    """Which traces the branches of torch.cond and the body of a loop."""
    frames = traceback.extract_tb(error.__traceback__)
    return any("_dynamo" in Path(frame.filename).parts for frame in frames[-1:])


def has_kernel(qualified_name: str) -> bool:
    return torch._C._dispatch_has_kernel(qualified_name)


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
