"""The whole compiler, on one page."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from torchferry.api.library import Library
from torchferry.artifact import backend_choice, describe, options
from torchferry.artifact.artifact import Progress, Settings, Translation, optimized, silence
from torchferry.artifact.session import seeded
from torchferry.aten import AtenMethod
from torchferry.capture.captured import Captured
from torchferry.capture.compat import torch_lock
from torchferry.capture.export import Method, capture
from torchferry.check import eager as oracle
from torchferry.check import user_samples
from torchferry.check.eval_mode import check_eval_mode
from torchferry.check.labels import as_labels, check_count
from torchferry.check.precision import check_widening
from torchferry.check.probes import example_sizes
from torchferry.check.quantization import fitting
from torchferry.check.quantization.judging import Judge
from torchferry.errors import UsageError
from torchferry.importers import load
from torchferry.lower import DECOMPOSITIONS

_Library = TypeVar("_Library", bound=Library)
_WIDENED = (
    "the model does arithmetic in half precision; the library does it in float32, and is checked "
    "against eager doing the same"
)


def _capture_all(model: Any, main: Method | None, named: Mapping[str, Method]) -> list[Captured]:
    if main is None and not named:
        raise UsageError("give example inputs, as in torchferry.compile(model, (x,))")
    if main is not None and "forward" in named:
        raise UsageError("forward has example inputs twice: in args and in methods")
    calls = {"forward": main, **named} if main else named
    return capture(model, calls, DECOMPOSITIONS)


def _main_call(source: load.Source, args: Any, kwargs: Any, dynamic_shapes: Any) -> Method | None:
    if args is None and kwargs is None:
        args, kwargs = source.args, source.kwargs
    if args is None and kwargs is None:
        return None
    args = () if args is None else options.as_arguments(args)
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
    backend_library: backend_choice.LibraryPath = None,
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
    lets a model file run code. `backend` is "cpu", "reference", "accelerate", "xnnpack" or "metal";
    `backend_library` is the path of this machine's XNNPACK. `samples` lists realistic calls, or
    files of inputs, that the build is also checked on and that quantizing is judged on.
    """
    say = progress or silence
    if name is not None:
        options.check_name("the model name", name)
    options.check_choice("quantize", quantize, (None, "int8", "int8-blocks", "int4", "f16"))
    library_path = backend_choice.check(backend, backend_library)
    options.check_choice("weights", weights, (None, "embedded", "file"))
    options.check_buffer_limit(max_buffer_bytes)
    named = options.named_methods(methods)
    given_samples = user_samples.read(samples)
    source = load.load(model, trust)
    named = options.named_methods(source.methods) if methods is None else named
    name = name or source.name
    given_labels = [] if labels is None else as_labels(labels)
    description = source.description if description is None else str(description)

    say("Tracing the model")
    captured = _capture_all(source.model, _main_call(source, args, kwargs, dynamic_shapes), named)

    check_count(given_labels, [method.aten for method in captured])
    for method in captured:
        check_eval_mode(method)
        if method.aten.widens_halves:
            check_widening(method)
    if any(method.aten.widens_halves for method in captured):
        warnings.warn(_WIDENED, stacklevel=2)

    settings = Settings(
        name,
        description,
        source.labels if labels is None else given_labels,
        weights,
        quantize,
        max_buffer_bytes=max_buffer_bytes,
        backend=backend,
        backend_library=library_path,
    )
    return assemble(Library, captured, settings, progress, given_samples)


def assemble(
    kind: type[_Library],
    captured: Sequence[Captured],
    settings: Settings,
    progress: Progress | None,
    samples: user_samples.Given | None = None,
) -> _Library:
    """From traced methods to a checked library. The first method is the default."""
    say, quantize, limit = progress or silence, settings.quantize, settings.max_buffer_bytes
    say("Lowering and fusing operators")
    program = optimized([method.aten for method in captured], None, limit, settings.backend)
    shapes = {method.aten.name: [x.shape for x in method.examples] for method in captured}
    settings = replace(settings, quantize=None, example_shapes=shapes)
    translation = Translation(program, settings, say)

    say("Running eager PyTorch")
    eager = oracle.Oracle(captured, settings, say)
    sample_flops = sum(
        describe.flops(graph, example_sizes(method, graph))
        for method, graph in zip(captured, program.methods, strict=True)
    )
    library = kind(translation, eager, sample_flops, progress)
    with seeded(library.session()) as session:
        say("Checking against eager")
        eager.check(session, program.methods)
    answers = user_samples.checked(library, eager, samples or {})

    def build(methods: Sequence[AtenMethod], judge: Judge) -> _Library:
        program = optimized(methods, quantize, limit, settings.backend)
        translation = Translation(program, replace(settings, quantize=quantize), say)
        return kind(translation, eager, sample_flops, progress, judge)

    if quantize:
        methods = {method.aten.name: method.aten for method in captured}
        judge = Judge(methods, user_samples.to_judge(eager, answers), quantize)
        library = fitting.quantized(judge, build, say)
    backend_choice.announce(settings.backend, library._translation.facts.values())
    return library
