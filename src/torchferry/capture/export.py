"""Traces one method with torch.export, and decomposes it."""

import contextlib
import functools
import inspect
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from torchferry.capture import limits, retrace
from torchferry.capture.assignments import as_buffers, with_assignments_written
from torchferry.capture.captured import Call, Captured, from_program
from torchferry.capture.compat import Phase, patched, pytree
from torchferry.capture.compat.modules import has_lazy_layer
from torchferry.capture.compat.symbolic import (
    arose_in_an_operator,
    guard_sources,
    is_data_dependence,
    shape_requests,
)
from torchferry.capture.decompositions import Decompositions, decomposed
from torchferry.capture.dry_run import hidden_state
from torchferry.capture.dry_run.eager_path import Watch, traced_as_in_eager
from torchferry.capture.dry_run.runner import DryRun
from torchferry.capture.dry_run.size_checks import without_rejected_sizes
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.capture.dynamic_shapes import check_example
from torchferry.capture.user_code import Footprint, blamed_line, line_text
from torchferry.capture.workarounds import with_workarounds
from torchferry.capture.wrapper import Traceable
from torchferry.errors import UnsupportedError, UsageError, reraised
from torchferry.halves import as_tensor

_LINES_OF_CAUSE = 8
_UNKNOWN_SIZE = (
    "an operator has to know more about a size that comes from data; "
    "say what holds, as in torch._check(y.shape[0] > 0)"
)


@dataclass(frozen=True)
class Method:
    """Example arguments for one method, and its dynamic sizes as torch.export takes them."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    dynamic_shapes: Any = None


def _cause(error: Exception) -> str:
    """A failure inside PyTorch, as a few lines that end at the user's own."""
    text = str(error).partition("The error above occurred")[0] or type(error).__name__
    lines = [line for line in text.splitlines() if line.strip()][:_LINES_OF_CAUSE]
    if is_data_dependence(error):
        lines = ["its Python control flow depends on a tensor; use torch.where or torch.cond"]
        if arose_in_an_operator(error):
            lines = [_UNKNOWN_SIZE]
    if "satisfy the generated guard" in text and "%" in text:
        lines.append("Dim.DYNAMIC(min=..., max=...) needs no proof: each call is checked instead")
    if "expected compiled_fn to be GraphModule" in text:
        lines = ["export cannot write to a buffer that has two names, as in a module used twice"]
    return "\n  ".join(lines) + line_text(blamed_line(error))


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Around any tracer. Export would log half a graph when it fails."""
    logger = logging.getLogger("torch")
    with patched(Phase.TRACING), contextlib.ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        yield


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Inside, a failure to trace becomes a short refusal."""
    refusal = reraised(UnsupportedError, f"torch.export cannot trace {name}:\n  ", _cause)
    with refusal, tracing(), warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "The tensor attribute")  # see hidden_state
        yield


def own_copy(leaf: Any) -> Any:
    """Export would take one tensor passed twice for one input, and specialise on odd strides."""
    if isinstance(leaf, np.ndarray):
        leaf = as_tensor(leaf.copy())
    if not isinstance(leaf, torch.Tensor):
        return leaf
    if leaf.device.type != "cpu" or leaf.layout != torch.strided:
        raise UsageError("example inputs must be dense tensors on the CPU")
    return leaf.detach().clone(memory_format=torch.contiguous_format)


def _as_exported(program: ExportedProgram, eager: torch.nn.Module, call: Method) -> Call:
    """The arguments, by position or by keyword just as the program was exported."""
    spec = program.call_spec.in_spec
    positional, keywords = pytree.tree_unflatten([None] * spec.num_leaves, spec)
    try:
        given = inspect.signature(eager.forward).bind(*call.args, **call.kwargs or {}).arguments
        values = list(given.values())
        kwargs = dict(zip(keywords, values[len(positional) :], strict=True))
        leaves = spec.flatten_up_to((tuple(values[: len(positional)]), kwargs))
    except (TypeError, ValueError) as error:
        raise UsageError(f"the examples do not fit the exported program: {error}") from None
    arranged: Call = pytree.tree_unflatten(leaves, spec)
    return arranged


def _capture_program(
    name: str, program: ExportedProgram, call: Method, decompositions: Decompositions
) -> Captured:
    if call.dynamic_shapes is not None:
        with explained(name):
            args, kwargs = _as_exported(program, program.module(), call)
            module = retrace.for_retracing(program, (args, kwargs), call.dynamic_shapes)
        narrowed = Method(args, kwargs, call.dynamic_shapes)
        return _capture_callables({name: (Traceable(module), narrowed)}, decompositions, False)[0]
    limits.check_size(program.graph_module)
    with explained(name):
        eager, simplified = program.module(), decomposed(program, decompositions)
    arguments = _as_exported(program, eager, call)
    return from_program(name, simplified, eager, arguments, {}, guard_sources(program))


def _dry_run(name: str, eager: Traceable, call: Method, footprint: Footprint) -> DryRun:
    try:
        inspect.signature(eager.forward).bind(*call.args, **call.kwargs or {})
    except TypeError as error:
        raise UsageError(f"the examples do not fit {name}: {error}") from None
    if has_lazy_layer(eager):
        raise UsageError("the model has a lazy layer; call the model once before compiling")
    leaves, spec = pytree.tree_flatten((call.args, call.kwargs or {}))

    def run(tensors: list[torch.Tensor]) -> Any:
        given = iter(tensors)
        filled = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(filled, spec)
        return eager(*args, **kwargs)

    try:
        return DryRun(eager, run, [x for x in leaves if isinstance(x, torch.Tensor)], footprint)
    except UnsupportedError:
        raise
    except Exception as error:
        cause = _cause(error)
        raise UsageError(f"the model fails in eager on the examples:\n  {cause}") from error


def exported(
    name: str,
    eager: Traceable,
    call: Method,
    dry_run: DryRun,
    decompositions: Decompositions,
    attributes: Sequence[hidden_state.Attribute] = (),
    title: str | None = None,
) -> Captured:
    """The `attributes` are plain tensors that become state. A refusal calls the method `title`."""
    args, kwargs, dynamic_shapes = call.args, call.kwargs or {}, call.dynamic_shapes
    with explained(title := title or name):
        pairs = shape_requests(eager, args, kwargs, dynamic_shapes) if dynamic_shapes else []
        for example, request in pairs:
            check_example(example, request)
    requests = {id(example): request for example, request in pairs}

    def export(watch: Watch) -> Captured:
        snapshot = Snapshot(eager, footprint=dry_run.footprint)
        with explained(title), torch.no_grad(), snapshot, as_buffers(attributes):
            eager.run = functools.partial(with_assignments_written, eager, watch)
            with patched(Phase.DECOMPOSING, decompositions), with_workarounds():
                program = torch.export.export(
                    eager, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False
                )
        with explained(title):
            simplified = decomposed(program, decompositions)
        return from_program(name, simplified, eager, (args, kwargs), requests, [])

    state = [*hidden_state.registered(eager), *(getattr(*one) for one in attributes)]
    return traced_as_in_eager(dry_run, export, state)


def _capture_callables(
    calls: Mapping[str, tuple[Traceable, Method]], decompositions: Decompositions, adds_state: bool
) -> list[Captured]:
    footprint: Footprint = {}
    dry_runs = [_dry_run(name, *call, footprint) for name, call in calls.items()]
    hidden = hidden_state.HiddenState(dry_runs)
    attributes = hidden.attributes_to_keep() if adds_state else []
    methods = []
    for (name, call), run in zip(calls.items(), dry_runs, strict=True):
        method = exported(name, *call, run, decompositions, attributes)
        method = replace(method, footprint=footprint, shortcuts=run.shortcuts)
        methods.append(without_rejected_sizes(method))
    state = [tensor for method in methods for tensor in method.written]
    hidden.refuse_all_but(state)
    hidden_state.refuse_views_of_state([method.aten for method in methods])
    return [
        replace(method, caches=hidden_state.changed_paths(run, state))
        for method, run in zip(methods, dry_runs, strict=True)
    ]


def _with_own_examples(name: str, eager: Traceable | None, call: Method) -> Method:
    dynamic_shapes = call.dynamic_shapes
    if eager is not None and hasattr(dynamic_shapes, "dynamic_shapes"):
        # A ShapesCollection knows tensors by identity, so ask it before they are copied.
        with explained(name):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(eager, call.args, call.kwargs)
    args, kwargs = pytree.tree_map(own_copy, (call.args, call.kwargs or {}))
    return Method(args, kwargs, dynamic_shapes)


def capture(
    model: Any, calls: Mapping[str, Method], decompositions: Decompositions, adds_state: bool = True
) -> list[Captured]:
    """Trace the named methods; "forward" is the model itself. With `adds_state`, a plain tensor
    attribute that they have to remember becomes state, as a buffer does."""
    if isinstance(model, ExportedProgram):
        if list(calls) != ["forward"]:
            raise UsageError("methods: an exported program has only the method that was exported")
        call = _with_own_examples("forward", None, calls["forward"])
        return [_capture_program("forward", model, call, decompositions)]
    modules = {name: Traceable(model, None if name == "forward" else name) for name in calls}
    own = {name: (one, _with_own_examples(name, one, calls[name])) for name, one in modules.items()}
    return _capture_callables(own, decompositions, adds_state)
