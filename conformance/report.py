"""Judges a full run, and words its page."""

from collections.abc import Sequence

from conformance import pages
from conformance.outcomes import LEAST_PASSING, Outcome, Settings, Verdict


def is_success(outcomes: Sequence[Outcome], is_full: bool) -> bool:
    passed = sum(outcome.verdict == Verdict.passed for outcome in outcomes)
    return not any(o.is_fault for o in outcomes) and (not is_full or passed >= LEAST_PASSING)


def page(outcomes: Sequence[Outcome]) -> str:
    ordered = sorted(outcomes, key=lambda outcome: outcome.name.lower())
    groups = {v.name: [o for o in ordered if o.verdict == v] for v in Verdict}
    return pages.render(
        "conformance.md",
        groups=groups,
        settings=Settings(),
        least=LEAST_PASSING,
        total=len(outcomes),
        tried=sum(outcome.tried for outcome in outcomes),
        unvaried=sum(outcome.unvaried for outcome in outcomes),
    )
