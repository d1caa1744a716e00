"""Prints the doctor's reports, for people or as JSON."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from torchferry import terminal
from torchferry.doctor.findings import SEVERITIES, Finding, Report

JSON_VERSION = 1


def show(reports: Sequence[Report], as_json: bool) -> None:
    findings = [finding for report in reports for finding in report.findings]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    data = {key: value for report in reports for key, value in report.data.items()}
    if as_json:
        whole = {"version": JSON_VERSION, "findings": list(map(asdict, findings)), **data}
        terminal.say(json.dumps(whole, indent=2))
        return
    paragraphs = [*(report.lines for report in reports), *map(_lines, findings)]
    for lines in filter(None, paragraphs):
        terminal.say("".join(f"{terminal.one_line(line)}\n" for line in lines))
    terminal.say(_verdict(findings, data.get("targets", ())))


def _lines(finding: Finding) -> list[str]:
    return [
        f"{finding.severity}: {finding.file} [{finding.rule}]",
        f"  {finding.message}",
        *([f"  Fix: {finding.fix}"] if finding.fix else []),
    ]


def _verdict(findings: Sequence[Finding], targets: Sequence[str]) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [f"{counts[s]} {s}{'s' * (counts[s] > 1)}" for s in SEVERITIES if counts[s]]
    verdict = ", ".join(["no known blockers"] * (not counts["error"]) + parts)
    return f"{', '.join(targets)}: {verdict}" if targets else verdict
