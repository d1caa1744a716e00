"""Turns a small function into a rule that is run on every package.

Its docstring is the rule's summary in the manual.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import wraps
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


def package_rule(name: str) -> Callable[[PackageCheck], PackageCheck]:
    """The function is called once for a package. A lone file is a package of one member."""

    def register(check: PackageCheck) -> PackageCheck:
        _register(name, check, lambda inventory, _: check(inventory))
        return check

    return register


def platform_rule(name: str) -> Callable[[PlatformCheck], PlatformCheck]:
    """The function is called for each platform that the package is examined for."""

    def register(check: PlatformCheck) -> PlatformCheck:
        _register(name, check, lambda _, views: (found for view in views for found in check(view)))
        return check

    return register


def library_rule(
    name: str, kind: type[Facts]
) -> Callable[[LibraryCheck[Facts]], LibraryCheck[Facts]]:
    """The function is called for each binary of that kind that a platform would load."""

    def register(check: LibraryCheck[Facts]) -> LibraryCheck[Facts]:
        @platform_rule(name)
        @wraps(check)
        def each_binary(view: PlatformView) -> Iterator[Problem]:
            for binary in view.binaries:
                facts = binary.facts
                for found in check(facts, binary, view) if isinstance(facts, kind) else ():
                    yield replace(as_warning(found, view.is_incidental(binary)), path=binary.path)

        return check

    return register


def as_warning(problem: Problem, applies: bool = True) -> Problem:
    is_error = problem.severity == "error"
    return replace(problem, severity="warning") if applies and is_error else problem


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
