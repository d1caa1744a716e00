"""How one operator fared."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

LEAST_PASSING = 400
SAMPLES = 60


class Verdict(enum.Enum):
    passed = "pass"
    refused = "refused"
    wrong = "WRONG"
    untested = "untested"
    """PyTorch has no sample of it in this dtype."""


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    """The first of each aspect."""
    gaps: Mapping[str, str] = field(default_factory=dict)
    """Aspects beyond result and gradient that refuse, and those that differ harmlessly."""
    samples: int = 0
    trace: str = ""
