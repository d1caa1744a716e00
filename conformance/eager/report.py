"""Judges a full run, and words its page."""

import collections
import re
from collections.abc import Mapping, Sequence

from conformance import pages
from conformance.eager.comparing import ROUNDING_FACTOR
from conformance.eager.measuring import HEADLINE
from conformance.eager.outcomes import LEAST_PASSING, SAMPLES, Outcome, Verdict

PAGE = pages.DOCS / "reference" / "eager-operators.md"
_GROUPS = ("nn.functional.", "linalg.", "fft.", "special.", "masked.", "signal.windows.", "")


def counts(outcomes: Sequence[Outcome]) -> dict[str, int]:
    found = collections.Counter(outcome.verdict for outcome in outcomes)
    return {verdict.name: found[verdict] for verdict in Verdict}


def listed_passes() -> int:
    """What the page says of the headline operators in float32."""
    return int(re.findall(r"^\| float32 \| (\d+) \|", PAGE.read_text("utf-8"), re.MULTILINE)[0])


def _by_namespace(outcomes: Sequence[Outcome]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {prefix: [] for prefix in _GROUPS}
    for name in sorted((outcome.name for outcome in outcomes), key=str.lower):
        prefix = next(prefix for prefix in _GROUPS if name.startswith(prefix))
        groups[prefix].append(name.removeprefix(prefix))
    return {f"torch.{prefix}".rstrip("."): groups[prefix] for prefix in sorted(groups)}


def page(by_dtype: Mapping[str, Sequence[Outcome]]) -> str:
    """`by_dtype` has the headline operators in each dtype."""
    single = sorted(by_dtype["float32"], key=lambda outcome: outcome.name.lower())
    passed = [outcome for outcome in single if outcome.verdict == Verdict.passed]
    passing = {outcome.name for outcome in passed}
    refused = {
        dtype: [o.name for o in outcomes if o.verdict == Verdict.refused and o.name in passing]
        for dtype, outcomes in by_dtype.items()
    }
    return pages.render(
        "eager-operators.md",
        counts={dtype: counts(outcomes) for dtype, outcomes in by_dtype.items()},
        covered=_by_namespace(passed),
        failed=[outcome for outcome in single if outcome.reasons],
        gaps=[outcome for outcome in passed if outcome.gaps],
        refused={dtype: sorted(names) for dtype, names in refused.items() if names},
        tried=sum(outcome.samples for outcome in single),
        total=len(HEADLINE),
        least=LEAST_PASSING,
        samples=SAMPLES,
        factor=ROUNDING_FACTOR,
    )
