"""The architectures by name, and the measurement of one."""

from dataclasses import dataclass

import torch

import torchferry
from conformance.comparing import error_of, failure
from conformance.models import recurrent, speech, text, vision, zoos
from conformance.outcomes import Outcome, Verdict

IN_CI = {
    entry.name: entry
    for family in (vision, text, speech, recurrent)
    for entry in family.ARCHITECTURES
}
CATALOGUE = IN_CI | {entry.name: entry for entry in zoos.ARCHITECTURES}


@dataclass(frozen=True)
class Measured(Outcome):
    error: float = 0.0
    parameters: int = 0
    inputs: str = ""


@torch.no_grad()
def measure(name: str) -> Outcome:
    """With trained weights, if the architecture has a checkpoint."""
    try:
        model, calls = CATALOGUE[name].build(is_trained=True)
        library = torchferry.compile(model, (), calls.traced, dynamic_shapes=calls.dynamic_shapes)
        errors = [error_of(library(**inputs), model(**inputs)) for inputs in calls.others]
    except Exception as error:
        return Outcome(name, *failure(error))
    return Measured(
        name,
        Verdict.passed,
        tried=len(errors),
        passed=len(errors),
        error=max(errors),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        inputs=calls.text,
    )
