"""A module, a function or a model file, whose methods are called as they are."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torchferry.api.library import Library
from torchferry.api.pipeline import Recipe, build
from torchferry.artifact.backend_choice import LibraryPath
from torchferry.artifact.options import Options, Progress, as_arguments, check_name
from torchferry.artifact.session import Session
from torchferry.bindings.python.fallback import warn_caller
from torchferry.capture.captured import Captured
from torchferry.capture.compat import torch_lock
from torchferry.capture.export import Method, capture
from torchferry.check import user_samples
from torchferry.check.eager import EagerChecker
from torchferry.check.eval_mode import check_eval_mode
from torchferry.check.labels import as_labels, check_count
from torchferry.check.precision import check_widening
from torchferry.errors import UsageError
from torchferry.importers.load import Source, load
from torchferry.lower import DECOMPOSITIONS

_WIDENED = (
    "the model does arithmetic in half precision; the library does it in float32, and is checked "
    "against eager doing the same"
)


# Attributes of libraries and sessions, here and in generated packages.
_ATTRIBUTES = """
    backend backend_notice benchmark build close describe estimate_verify_seconds example_inputs
    explain isa labels load losses name package reset run run_flat session signature sources threads
    use_backend verify weights_file
"""
_RESERVED = frozenset(_ATTRIBUTES.split())


def _named_methods(methods: Mapping[str, Any] | None) -> dict[str, Method]:
    if not isinstance(methods, Mapping | None):
        raise UsageError('methods must map names to example arguments, as in {"encode": (x,)}')
    named = {}
    for name, call in (methods or {}).items():
        check_name("the method name", name)
        if name in _RESERVED:
            raise UsageError(f"a method cannot be called {name!r}: libraries use that name")
        call = call if isinstance(call, Method) else Method(call)
        named[name] = Method(as_arguments(call.args), call.kwargs, call.dynamic_shapes)
    return named


def _capture_all(model: Any, main: Method | None, named: Mapping[str, Method]) -> list[Captured]:
    if main is None and not named:
        raise UsageError("give example inputs, as in torchferry.compile(model, (x,))")
    if main is not None and "forward" in named:
        raise UsageError("forward has example inputs twice: in args and in methods")
    calls = {"forward": main, **named} if main else named
    return capture(model, calls, DECOMPOSITIONS)


def _main_call(source: Source, args: Any, kwargs: Any, dynamic_shapes: Any) -> Method | None:
    if args is None and kwargs is None:
        args, kwargs = source.args, source.kwargs
    if args is None and kwargs is None:
        return None
    args = () if args is None else as_arguments(args)
    shapes, count = source.dynamic_shapes, len(source.args or ())
    if isinstance(shapes, tuple) and not source.kwargs and len(args) < count:
        shapes, count = shapes[: len(args)], len(args)  # the optional inputs are left out
    if (
        dynamic_shapes is None
        and len(args) == count
        and set(kwargs or ()) == set(source.kwargs or ())
    ):
        dynamic_shapes = shapes
    return Method(args, kwargs, dynamic_shapes)


@torch_lock()
def compile(
    model: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    name: str | None = None,
    dynamic_shapes: Any = None,
    quantize: str | None = None,
    backend: str = "cpu",
    *,
    backend_library: LibraryPath = None,
    methods: Mapping[str, Any] | None = None,
    samples: Any = None,
    weights: str | None = None,
    max_buffer_bytes: int | None = None,
    labels: Iterable[str] | None = None,
    description: str | None = None,
    trust: bool = False,
    progress: Progress | None = None,
) -> Library:
    """Compile a model to native code, and check it against eager on the example inputs.

    `model` is a module, a function, an ExportedProgram, a .pt2 or TorchScript file,
    "file.py:factory" or "hf:ID". `dynamic_shapes` is as in torch.export, with upper bounds.
    `methods` maps further methods of the module to their example arguments, or to a `Method`; it
    replaces those that an "hf:" model brings. `weights` is "embedded" or "file"; by default, up to
    256 MB are embedded. `max_buffer_bytes` bounds each mapping and allocation. `trust`
    lets a model file run code. `backend` is one that `torchferry targets` lists, and
    `backend_library` the library that it loads on this machine. `samples` lists realistic calls, or
    files of inputs, that the build is also checked on and that quantizing is judged on.
    """
    options = Options(
        name="model" if name is None else name,
        labels=() if labels is None else as_labels(labels),
        quantize=quantize,
        weights=weights,
        max_buffer_bytes=max_buffer_bytes,
        backend=backend,
        backend_library=backend_library,
        progress=progress,
    )
    named, given_samples = _named_methods(methods), user_samples.read(samples)
    source = load(model, trust)
    named = _named_methods(source.methods) if methods is None else named

    options.say("Tracing the model")
    captured = _capture_all(source.model, _main_call(source, args, kwargs, dynamic_shapes), named)
    check_count(options.labels, [method.aten for method in captured])
    for method in captured:
        check_eval_mode(method)
        if method.aten.widens_halves:
            check_widening(method)
    if any(method.aten.widens_halves for method in captured):
        warn_caller(_WIDENED, UserWarning)

    options = replace(
        options,
        name=name or source.name,
        description=source.description if description is None else description,
        labels=source.labels if labels is None else options.labels,
    )
    checker = EagerChecker(captured, given_samples)
    return build(Recipe(methods=captured, checker=checker, session=Session), options)
