"""Every private PyTorch API that capture relies on, so that a new release breaks only this file."""

import contextlib
import functools
import logging
import operator
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import sympy
import torch
from torch import _decomp, _meta_registrations, fx
from torch._library import simple_registry
from torch._library.fake_impl import FakeImplCtx
from torch.export import dynamic_shapes as _dynamic_shapes
from torch.export.exported_program import _get_shape_env
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
)
from torch.utils._sympy import functions as size_functions
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = ["pytree", "size_functions"]

_OUR_FOLDERS = tuple(f"{Path(file).parent}" for file in (torch.__file__, Path(__file__).parents[1]))
_RANDOM_WORDS = re.compile(
    "rand|normal|uniform|bernoulli|native_dropout|exponential|cauchy|geometric|nomial|poisson|"
    "gamma|dirichlet|rrelu"
)
_SHAPE_RULES = torch.library.Library("aten", "IMPL")


def _broadcast_result(*operands: Any) -> torch.Tensor:
    tensors = [one for one in operands if isinstance(one, torch.Tensor)]
    return tensors[0].new_empty(torch.broadcast_shapes(*(one.shape for one in tensors)))


# PyTorch has no rule for the shapes of these, and so could not trace them.
for _name in ("binomial", "_sample_dirichlet", "_standard_gamma_grad", "_dirichlet_grad"):
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{_name}", "Meta"):
        _SHAPE_RULES.impl(_name, _broadcast_result, "Meta")


def is_users_frame(frame: traceback.FrameSummary) -> bool:
    folders = (Path(frame.filename).is_relative_to(folder) for folder in _OUR_FOLDERS)
    is_generated = frame.filename.startswith("<") and not frame.line and frame.filename != "<stdin>"
    return not (is_generated or frame.filename == contextlib.__file__ or any(folders))


def arose_in_an_operator(error: Exception) -> bool:
    """Rather than in the Python that calls operators."""
    frames = traceback.extract_tb(error.__traceback__)
    folders = {part for frame in frames for part in Path(frame.filename).parts}
    if folders & {"_refs", "_decomp", "_meta_registrations.py"}:
        return True
    is_asked_by_python = any(frame.name in ("__bool__", "__index__", "__int__") for frame in frames)
    return "Size-like symbols: u" in str(error) and not is_asked_by_python


def _users_frames(_tracer: object, stack: traceback.StackSummary) -> traceback.StackSummary:
    names = [frame.name for frame in stack]
    inside = stack[names.index("_traced_call") :] if "_traced_call" in names else []
    return traceback.StackSummary.from_list([f for f in inside if is_users_frame(f)][-1:])


def _empty_spectrum(
    like: torch.Tensor, signal: torch.Tensor, sizes: list[int], dims: list[int], *, forward: bool
) -> torch.Tensor:
    """An FFT's result, laid out as in eager. PyTorch finds that layout by a reshape, with guards
    that export cannot prove: it would reject an STFT of one signal of dynamic length."""
    strides: tuple[Any, ...] = signal.stride()
    steps = [step if isinstance(step, int) else step.node.hint or 0 for step in strides]
    batch = sorted(set(range(signal.dim())) - set(dims), key=lambda dim: (-steps[dim], dim))
    return torch.empty_permuted(sizes, [*batch, *dims], dtype=like.dtype, device=like.device)


@contextlib.contextmanager
def _matrix_checks_as_assertions() -> Iterator[None]:
    """Export threads a token through them, which it cannot pass into a branch or a loop."""
    kept = fx.node._side_effectful_functions | {torch.ops.aten._linalg_check_errors.default}
    effect = simple_registry.singleton.find("aten::_linalg_check_errors").effect
    with (
        mock.patch.object(effect, "_effect", None),
        mock.patch.object(fx.node, "_side_effectful_functions", kept),
    ):
        yield


@functools.cache
def _random_operators() -> set[Any]:
    names = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    overloads = (
        operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten)
        for space, _, name in names
        if space == "aten" and _RANDOM_WORDS.search(name)
    )
    return {one for one in overloads if torch.Tag.nondeterministic_seeded in one.tags}


@contextlib.contextmanager
def _unused_draws_kept() -> Iterator[None]:
    """In eager they move the generator on, and so decide what is drawn after them."""
    kept = fx.node._side_effectful_functions | _random_operators()
    with mock.patch.object(fx.node, "_side_effectful_functions", kept):
        yield


@contextlib.contextmanager
def _linear_in_parameters() -> Iterator[None]:
    """For each parameter, export would list all the others again, and match a regular expression
    against each sibling of its module. That doubles the time for 8,000 parameters."""
    program, trace, unflatten = (
        import_module(f"torch.export.{name}")
        for name in ("exported_program", "_trace", "unflatten")
    )
    name, is_call_name = "_populate_param_buffer_metadata_to_new_gm", unflatten._is_call_name
    populate = getattr(program, name)

    def populate_once(metadata: Any, module: Any, signature: Any) -> None:
        tables = SimpleNamespace(
            inputs_to_parameters=signature.inputs_to_parameters,
            inputs_to_buffers=signature.inputs_to_buffers,
        )
        populate(metadata, module, tables)

    def is_call_of(call: str, base: str) -> bool:
        return call.startswith(base) and bool(is_call_name(call, base))

    with (
        mock.patch.object(program, name, populate_once),
        mock.patch.object(trace, name, populate_once),
        mock.patch.object(unflatten, "_is_call_name", is_call_of),
    ):
        yield


def _copies_into_state_kept() -> contextlib.AbstractContextManager[Any]:
    """Export would put `x` in place of `buffer.copy_(x)`, though that may broadcast or convert."""
    program = import_module("torch.export.exported_program")
    return mock.patch.object(program, "_remove_unnecessary_copy_op_pass", lambda *both: both)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Record the user's innermost line, where export keeps only those in a `forward`, and keep
    export from printing half a graph when it fails."""
    logger = logging.getLogger("torch")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with (
            mock.patch.object(fx.proxy.TracerBase, "_filter_traceback_frames", _users_frames),
            # torchvision's NMS calls the former, and would promise two survivors or more.
            mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size),
            mock.patch.object(_meta_registrations, "_exec_fft", _empty_spectrum),
            _matrix_checks_as_assertions(),
            _unused_draws_kept(),
            _linear_in_parameters(),
            _copies_into_state_kept(),
        ):
            yield
    finally:
        logger.setLevel(level)


@contextlib.contextmanager
def sequences_defined_by(definitions: Mapping[str, Any]) -> Iterator[None]:
    """To find a recurrent layer's shapes, export would unroll it and so fix its length. Its own
    istft, which serves the same end, rejects odd windows and some dynamic frame counts."""
    with contextlib.ExitStack() as stack:
        for name in (
            "lstm.input",
            "gru.input",
            "rnn_tanh.input",
            "rnn_relu.input",
            "istft.default",
        ):
            overload = operator.attrgetter(name)(torch.ops.aten)
            kernel = {torch.DispatchKey.CompositeImplicitAutograd: definitions[str(overload)]}
            stack.callback(overload._dispatch_cache.clear)
            stack.enter_context(mock.patch.dict(overload.py_kernels, kernel))
            overload._dispatch_cache.clear()
            if overload in _decomp.decomposition_table:  # which gives the shapes within a branch
                own = {overload: definitions[str(overload)]}
                stack.enter_context(mock.patch.dict(_decomp.decomposition_table, own))
        yield


@contextlib.contextmanager
def without_dynamo() -> Iterator[None]:
    """For eager runs under the two modes below. Dynamo would skip every function that it met there,
    and remember to, which breaks the user's next torch.cond."""
    with torch.compiler.set_stance("force_eager"):
        yield


class RewritingArguments(TorchDispatchMode):
    """Inside, every operator gets its (args, kwargs) through a function."""

    supports_higher_order_operators = True

    def __init__(self, rewrite: Callable[[Any], Any]) -> None:
        TorchDispatchMode.__init__(self)
        self._rewrite = rewrite

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = self._rewrite((args, kwargs or {}))
        return func(*args, **kwargs)


class InterceptingOperators(TorchDispatchMode):
    """Inside, `run(operator, args, kwargs)` stands in for every operator, in branches and loops
    too."""

    supports_higher_order_operators = True

    def __init__(self, run: Callable[[Any, Any, Any], Any]) -> None:
        TorchDispatchMode.__init__(self)
        self._run = run

    def _intercepted(self, function: Callable[..., Any], *args: Any) -> Any:
        with InterceptingOperators(self._run):
            return function(*args)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            args = [functools.partial(self._intercepted, x) if callable(x) else x for x in args]
        return self._run(func, args, kwargs or {})


@contextlib.contextmanager
def recurrent_layers_take_any_type() -> Iterator[None]:
    """They compare their input's type with their weights' in Python, before any operator runs."""
    check = torch.nn.RNNBase.check_input

    def check_shape(layer: torch.nn.RNNBase, x: torch.Tensor, batch_sizes: Any) -> None:
        with real_tensors():
            check(layer, x.to(next(layer.parameters()).dtype), batch_sizes)

    with mock.patch.object(torch.nn.RNNBase, "check_input", check_shape):
        yield


def is_rewriting_arguments() -> bool:
    return isinstance(_get_current_dispatch_mode(), RewritingArguments)


def traced_guards(program: torch.export.ExportedProgram) -> list[sympy.Basic]:
    """The conditions on sizes that steered tracing. A program read from a file has none."""
    environment = _get_shape_env(program.graph_module)
    return [environment.replace(guard.expr) for guard in environment.guards] if environment else []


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


def makes_new_tensors(operator: Any) -> bool:
    is_plain = isinstance(operator, torch._ops.OpOverload) and "view" not in str(operator)
    return is_plain and not any(one.alias_info for one in operator._schema.returns)


def write_count(tensor: torch.Tensor) -> int:
    return tensor._version


def is_stand_in(item: object) -> bool:
    """For a tensor, while tracing."""
    return type(item).__name__ in ("FakeTensor", "FunctionalTensor")


def is_data_dependence(error: BaseException) -> bool:
    return isinstance(error, GuardOnDataDependentSymNode)


@contextlib.contextmanager
def noting_data_dependence(errors: list[Exception]) -> Iterator[None]:
    """Collects each error with which tracing says that it lacks a value, whoever catches it."""
    plain = GuardOnDataDependentSymNode.__init__

    def note(error: GuardOnDataDependentSymNode, *args: Any) -> None:
        plain(error, *args)
        errors.append(error)

    with mock.patch.object(GuardOnDataDependentSymNode, "__init__", note):
        yield


@contextlib.contextmanager
def compiling_flags_as(flag: int) -> Iterator[None]:
    """Inside, `is_compiling()` and `is_exporting()` return this in place of True."""
    with contextlib.ExitStack() as stack:
        for name in ("_is_compiling_flag", "_is_exporting_flag"):
            if getattr(torch.compiler, name):
                stack.enter_context(mock.patch.object(torch.compiler, name, flag))
        yield


def arose_in_dynamo(error: BaseException) -> bool:
    """Which traces the branches of torch.cond and the body of a loop."""
    frames = traceback.extract_tb(error.__traceback__)
    return any("_dynamo" in Path(frame.filename).parts for frame in frames[-1:])


def run_script_graph(graph: Any, *args: Any) -> Any:
    """A script function refuses to be called during export, but its graph runs."""
    core: Any = torch._C
    return core._jit_interpret_graph(graph, args)


def set_attention(config: Any, implementation: str) -> None:
    """transformers' own setter would pass over a model that it thinks cannot switch."""
    config._attn_implementation = implementation


def has_kernel(qualified_name: str) -> bool:
    return torch._C._dispatch_has_kernel(qualified_name)


def size_expression(size: torch.SymInt | int) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def for_each_shape_request(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    visit: Callable[[Any, Any], None],
) -> None:
    """Call visit(argument, its entry in dynamic_shapes), pairing them as export does."""
    combined: Any = _dynamic_shapes._combine_args(function, args, kwargs)
    if isinstance(dynamic_shapes, tuple | list):
        combined = type(dynamic_shapes)(combined.values())
    _dynamic_shapes._tree_map_with_path(
        lambda _path, leaf, request: visit(leaf, request),
        combined,
        dynamic_shapes,
        tree_name="inputs",
    )


def is_request_for_dynamic(dim: object) -> bool:
    if isinstance(dim, _dynamic_shapes._DimHint):
        return dim.type != _dynamic_shapes._DimHintType.STATIC
    return isinstance(dim, torch.export.Dim) and not isinstance(dim, _dynamic_shapes._StaticDim)
