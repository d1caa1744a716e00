"""The whole compiler, on one page. Every `compile_*` traces, and then hands `build` a recipe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic

from torchferry.api.library import Library, SessionT
from torchferry.artifact import backend_choice
from torchferry.artifact.artifact import Artifact, optimized
from torchferry.artifact.options import Options
from torchferry.aten import AtenMethod
from torchferry.bindings.python.native import NativeSession
from torchferry.capture.captured import Captured
from torchferry.capture.structure import Structure
from torchferry.check.checker import Checker
from torchferry.check.quant_error import QuantError
from torchferry.check.quantization import mixed_precision
from torchferry.ir.value import Array
from torchferry.runtime.extension import Extension


@dataclass(frozen=True, kw_only=True)
class Recipe(Generic[SessionT]):
    """All that one kind of program does not share with the others."""

    methods: Sequence[Captured]
    """The first is the default."""
    checker: Checker
    session: Callable[[NativeSession, Mapping[str, Structure]], SessionT]
    extensions: Sequence[Extension] = ()
    """Procedures in C, which call the methods."""
    state: Mapping[str, Array] | None = None
    """All that a session holds at first, if that is more than the methods update."""
    builds_in_float_first: bool = True
    """Before it is quantized, a program is checked in float32, unless it is too large for that."""


def build(recipe: Recipe[SessionT], options: Options) -> Library[SessionT]:
    checker, methods = recipe.checker, [method.aten for method in recipe.methods]

    def compiled(
        methods: Sequence[AtenMethod], options: Options, weight_format: str | None = None
    ) -> Artifact:
        options.say("Lowering and fusing operators")
        program = optimized(methods, options, weight_format)
        program = replace(program, initial_state=recipe.state or program.initial_state)
        artifact = Artifact(program, options, recipe.methods, recipe.extensions)
        if weight_format is None:
            checker.check(artifact, program.methods)
        return artifact

    if options.quantize is None:
        artifact, errors = compiled(methods, options), list[QuantError]()
    else:
        if recipe.builds_in_float_first:
            compiled(methods, replace(options, quantize=None))
        evaluator = checker.evaluator = checker.new_evaluator(options.quantize)
        artifact, errors = mixed_precision.quantized(
            evaluator, lambda methods: compiled(methods, options, evaluator.format), options.say
        )
    checker.check_procedures(artifact)
    backend_choice.announce(options.backend, artifact.facts.values())
    return Library(artifact, checker, recipe.session, errors)
