"""Runs recorded calls on our torch, and judges the answers."""

import pickle
from pathlib import Path

from conformance.eager.comparing import difference
from conformance.eager.facts import Case, Raised, Recording
from conformance.eager.observing import observe
from conformance.eager.outcomes import Outcome, Verdict

_ESSENTIAL = ("result", "gradient")
_ROUNDING = dict.fromkeys(("float32", "complex64"), (1e-4, 1e-4))
"""A second derivative or a random sample that misses by less is listed as a gap. The first rounds
at many steps, and the second has no answer in double precision to judge its rounding by."""


def _is_harmless(case: Case, aspect: str, ours: object) -> bool:
    """Another type of error, an `out=` that PyTorch declines to fill, or rounding."""
    expected = case.expected[aspect]
    if isinstance(expected, Raised):
        return isinstance(ours, Raised) or aspect == "bad out="
    may_round = case.is_random or aspect == "second derivative"
    return may_round and difference(ours, expected, more=_ROUNDING) is None


def _exact(case: Case, aspect: str) -> object:
    """An in-place form that fails in double precision takes the plain form's answer."""
    exact, plain = case.exact.get(aspect), case.exact.get("result")
    if isinstance(exact, Raised) and aspect.endswith("_") and isinstance(plain, dict):
        return {"result": plain["result"], "inputs afterwards": [plain["result"]]}
    return exact


def replay(name: str, path: Path) -> Outcome:
    recording: Recording = pickle.loads(path.read_bytes())
    wrong: dict[str, str] = {}
    refused: dict[str, str] = {}
    gaps: dict[str, str] = {}
    trace = ""
    for case in recording.cases:
        for aspect, expected in case.expected.items():
            if isinstance(expected, Raised) and "not resizable" in expected.message:
                continue  # reading a tensor through NumPy did that
            ours = observe(case.call, aspect)
            found = difference(ours, expected, _exact(case, aspect), recording.tolerances)
            if found is None:
                continue
            if isinstance(ours, Raised) and ours.is_refusal:
                notes = refused if aspect in _ESSENTIAL else gaps
                notes.setdefault(aspect, f"{aspect}: {ours.message.splitlines()[0]}")
            else:
                is_gap = _is_harmless(case, aspect, ours)
                (gaps if is_gap else wrong).setdefault(aspect, f"{aspect}, {case.text}: {found}")
                if isinstance(ours, Raised) and not is_gap:
                    trace = trace or ours.trace
            if aspect in _ESSENTIAL:
                break  # the other aspects would only say the same
    samples = sum("result" in case.expected for case in recording.cases)
    verdict = Verdict.passed if samples else Verdict.untested
    verdict = Verdict.wrong if wrong else Verdict.refused if refused else verdict
    reasons = tuple((wrong or refused).values())
    return Outcome(name, verdict, reasons, {} if refused else gaps, samples, trace)
