"""Compiles an operator's samples, and compares with eager on their other values."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

import torchferry
from conformance.comparing import error_of, failure
from conformance.outcomes import Outcome, Settings, Verdict
from conformance.samples import OPINFOS, Sample, Tensors, choose
from torchferry import emulate, targets
from torchferry.halves import as_array, as_tensor


class _Trial(NamedTuple):
    verdict: Verdict
    reason: str = ""


def _answers(library: torchferry.Library, inputs: Tensors, target: str) -> Iterator[Any]:
    if target == "host":
        for portable in (False, True):
            with library.session(portable=portable) as session:
                yield session(inputs)
        return
    (chosen,) = targets.resolve(target)
    call = emulate.Call("forward", [as_array(x) for x in inputs])
    result = emulate.runner(chosen).run(library.build(chosen), library.name, [call])
    yield [as_tensor(output) for output in result.outputs[0]]


def _compare(samples: Sequence[Sample], target: str) -> None:
    def together(inputs: Tensors) -> list[Any]:
        rest = iter(inputs)
        return [s.function(list(itertools.islice(rest, len(s.traced)))) for s in samples]

    traced = [x for sample in samples for x in sample.traced]
    library = torchferry.compile(together, (traced,), name="sample")
    for got in _answers(library, [x for sample in samples for x in sample.other], target):
        error_of(got, [sample.expected for sample in samples])


def _trial(samples: Sequence[Sample], target: str) -> _Trial:
    try:
        _compare(samples, target)
    except Exception as error:
        return _Trial(*failure(error))
    return _Trial(Verdict.passed)


def check(name: str, settings: Settings) -> Outcome:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if name not in OPINFOS:
        return Outcome(name, Verdict.crashed, f"op_db of torch {torch.__version__} has no {name}")
    try:
        samples = choose(name, getattr(torch, settings.dtype), settings.samples)
    except Exception as error:
        return Outcome(name, *failure(error))
    if not samples:
        return Outcome(name, Verdict.untested, f"eager runs no dense {settings.dtype} sample")

    # One library for all is several times cheaper. Only a failure needs them told apart.
    joint = _trial(samples, settings.target)
    trials = [joint] * len(samples)
    if joint.verdict != Verdict.passed and len(samples) > 1:
        trials = [_trial([sample], settings.target) for sample in samples]
    pairs = zip(trials, (sample.text for sample in samples), strict=True)
    worst, text = max(pairs, key=lambda pair: pair[0].verdict)
    if joint.verdict > max(worst.verdict, Verdict.refused):
        worst, text = joint, "all samples in one library"
    return Outcome(
        name,
        worst.verdict,
        worst.reason,
        text if worst.reason else "",
        tried=len(samples),
        passed=sum(trial.verdict == Verdict.passed for trial in trials),
        unvaried=sum(not sample.is_varied for sample in samples),
    )
