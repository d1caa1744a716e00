"""What the doctor says: findings, the named rules that they come from, and the report."""

from dataclasses import dataclass, field
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    file: str
    message: str
    fix: str


RULES: dict[str, "Rule"] = {}
"""Of the modules imported so far."""


@dataclass(frozen=True)
class Rule:
    """Scripts match on the name, so it never changes. The manual lists the summaries."""

    name: str
    summary: str

    def __post_init__(self) -> None:
        if self.name in RULES:
            raise ValueError(f"two rules are named {self.name}")
        RULES[self.name] = self

    def finding(self, severity: Severity, file: str, message: str, fix: str) -> Finding:
        return Finding(self.name, severity, file, message, fix)


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """Printed before the findings, such as a tree or a table."""
    data: dict[str, Any] = field(default_factory=dict)
    """The same for programs: further keys of the JSON."""

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]
