"""Quantizes a model but for the layers at fault, or refuses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from torchferry.artifact.artifact import Artifact
from torchferry.artifact.options import Progress
from torchferry.aten import AtenMethod
from torchferry.bindings.python.fallback import warn_caller
from torchferry.check.quant_error import QuantError
from torchferry.check.quantization.evaluator import QuantEvaluator, worst
from torchferry.check.quantization.layer_errors import LayerQuantError, measure_layers

_MOST_NAMED = 8


def _described(layer: LayerQuantError) -> str:
    cause = "it would overflow" if math.isinf(layer.error) else f"own error {layer.suspicion:.1%}"
    return f"{layer.name} ({cause})"


def quantized(
    evaluator: QuantEvaluator, build: Callable[[Sequence[AtenMethod]], Artifact], say: Progress
) -> tuple[Artifact, list[QuantError]]:
    """Most models take one build, and none takes more than its format has thresholds."""
    say("Measuring each layer's quantization error")
    layers = [
        one
        for one in measure_layers(evaluator.methods, evaluator.samples, evaluator.format)
        if one.error
    ]
    tried: list[list[LayerQuantError]] = []
    for threshold in evaluator.limits.layers:
        kept = [
            one
            for one in layers
            if (one.suspicion if tried else one.error) > threshold
            or one.name in evaluator.deciding_layers
        ]
        if kept in tried:
            continue
        tried.append(kept)
        evaluator.kept_in_float = list(map(_described, kept))
        say(
            f"Quantizing to {evaluator.quantize}"
            + f", but for {len(kept)} of the layers" * bool(kept)
        )
        calls = frozenset(call for layer in kept for call in layer.calls)
        artifact = build([replace(one, kept_in_float=calls) for one in evaluator.methods.values()])
        outputs = artifact.answers(sample.call for sample in evaluator.samples)
        errors = worst(evaluator.errors(evaluator.samples, outputs))
        if not any(one.fault for one in errors):
            break

    names = evaluator.kept_in_float
    listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
    cause = f"That is with these in float32: {listed}." if names else "No one layer is at fault."
    advice = f"{cause} Give realistic samples, or compile with less or no quantization."
    evaluator.refuse_faults(errors, "on the examples and samples", advice)
    if names:
        warn_caller(
            f"quantizing to {evaluator.quantize} would spoil {len(names)} of {len(layers)} layers, "
            f"so these stay in float32: {listed}",
            UserWarning,
        )
    for one in errors:
        say(f"Quantizing cost {one}")
    return artifact, errors
