"""Turns a small function into a rule that is run on every package.

Its docstring is the rule's summary in the manual.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

from torchferry.doctor.binaries import Binary
from torchferry.doctor.findings import Finding, Rule, Severity
from torchferry.doctor.inventory import Inventory
from torchferry.doctor.platform_view import PlatformView
from torchferry.formats.facts import LibraryFacts


@dataclass(frozen=True)
class Problem:
    severity: Severity
    message: str
    fix: str
    path: str | None = None
    """The member at fault, if it is not what the rule was given."""


CHECKS: list[Callable[[Inventory, Sequence[PlatformView]], Iterator[Finding]]] = []
Facts = TypeVar("Facts", bound=LibraryFacts)
PackageCheck = Callable[[Inventory], Iterable[Problem]]
PlatformCheck = Callable[[PlatformView], Iterable[Problem]]
LibraryCheck = Callable[[Facts, Binary, PlatformView], Iterable[Problem]]


def package_rule(name: str) -> Callable[[PackageCheck], None]:
    """The function is called once for a package. A lone file is a package of one member."""
    return lambda check: _register(name, check, lambda inventory, _: check(inventory))


def platform_rule(name: str) -> Callable[[PlatformCheck], None]:
    """The function is called for each platform that the package is examined for."""
    return lambda check: _register(name, check, lambda _, views: chain(*map(check, views)))


def library_rule(name: str, kind: type[Facts]) -> Callable[[LibraryCheck[Facts]], None]:
    """The function is called for each binary of that kind that a platform would load."""

    def problems(check: LibraryCheck[Facts], views: Sequence[PlatformView]) -> Iterator[Problem]:
        for view in views:
            for binary in view.binaries:
                facts = binary.facts
                for found in check(facts, binary, view) if isinstance(facts, kind) else ():
                    if found.severity == "error" and view.is_incidental(binary):
                        found = replace(found, severity="warning")
                    yield replace(found, path=binary.path)

    return lambda check: _register(name, check, lambda _, views: problems(check, views))


def error_if(is_fatal: object) -> Severity:
    return "error" if is_fatal else "warning"


def listed(names: Iterable[str], most: int = 4) -> str:
    ordered = sorted(set(names))
    rest = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + rest


def _register(
    name: str,
    function: object,
    check: Callable[[Inventory, Sequence[PlatformView]], Iterable[Problem]],
) -> None:
    rule = Rule(name, function.__doc__ or "")

    def run(inventory: Inventory, views: Sequence[PlatformView]) -> Iterator[Finding]:
        package = inventory.package
        for found in check(inventory, views):
            file = package.own_label if found.path is None else package.label(found.path)
            yield rule.finding(found.severity, file, found.message, found.fix)

    CHECKS.append(run)
