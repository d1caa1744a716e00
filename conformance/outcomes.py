"""What is asked of an operator, and what comes of it. Nothing here loads PyTorch."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

OPERATORS = tuple(Path(__file__).with_name("operators.txt").read_text("utf-8").split())
LEAST_PASSING = 520
_NOT_IN_SUMMARY = ("torchferry cannot compile", "at ", "and at ", "If the model is in training")


class Verdict(IntEnum):
    """From best to worst. An operator gets the worst of its samples."""

    passed = 0
    untested = 1
    refused = 2
    wrong = 3
    crashed = 4


@dataclass(frozen=True)
class Settings:
    target: str = "host"
    dtype: str = "float32"
    samples: int = 5


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    reason: str = ""
    sample: str = ""
    """The arguments that the reason is about."""
    tried: int = 0
    passed: int = 0
    unvaried: int = 0
    """Samples that could be run only on the traced values."""

    @property
    def is_fault(self) -> bool:
        return self.verdict >= Verdict.wrong

    @property
    def summary(self) -> str:
        """The reason on one line, without the places, which name this machine's folders."""
        lines = (line.strip() for line in self.reason.splitlines())
        kept = [line for line in lines if not line.startswith(_NOT_IN_SUMMARY)]
        return " ".join(kept[-1:] if self.verdict == Verdict.crashed else kept)

    def __str__(self) -> str:
        lines = [f"{self.verdict.name:8} {self.name} ({self.passed} of {self.tried} samples)"]
        lines += [f"on {self.sample}"] * bool(self.sample) + self.reason.splitlines()
        return "\n    ".join(lines)
