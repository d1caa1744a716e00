"""Runs every rule on a package, and on the packages in it."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from torchferry.doctor import rules, tree  # noqa: F401
from torchferry.doctor.checks import CHECKS
from torchferry.doctor.findings import Finding, Report, Rule
from torchferry.doctor.inventory import Inventory, Options, platforms_named
from torchferry.doctor.package import OverLimit, Package, Unreadable, open_package
from torchferry.doctor.platform_view import PlatformView
from torchferry.doctor.platforms import Platform
from torchferry.doctor.wheels import Tag

_DAMAGED = Rule("damaged-file", "A malformed file, or a Git LFS pointer.")
_OVER_LIMIT = Rule("over-limit", "A file past a size limit.")


def audit(paths: Sequence[Path], options: Options) -> Report:
    """Raises UsageError if a path cannot be opened. Any fault in its content is a finding."""
    shares = _with_options([path.as_posix() for path in paths], options)
    return _report([(open_package(Path(path), len(paths) > 1), own) for path, own in shares])


def audit_package(opening: AbstractContextManager[Package], options: Options) -> Report:
    return _report([(opening, options)])


def _report(openings: Sequence[tuple[AbstractContextManager[Package], Options]]) -> Report:
    report = Report(data={"targets": [], "dependencies": []})
    for opening, options in openings:
        _audit(opening, options, report)
    report.findings = list(dict.fromkeys(report.findings))
    report.data["targets"] = list(dict.fromkeys(report.data["targets"]))
    return report


def _audit(opening: AbstractContextManager[Package], options: Options, report: Report) -> None:
    with _noting_faults(report), opening as package:
        inventory = Inventory(package, options)
        binaries = inventory.binaries
        views = [PlatformView(inventory, platform) for platform in inventory.platforms]
        for check in CHECKS:
            with _noting_faults(report):
                report.findings.extend(check(inventory, views))
        report.findings += map(
            _finding, binaries.faults + inventory.bundles.faults + inventory.faults
        )
        for view in views if binaries.members or not package.inner_packages else ():
            report.data["targets"].append(view.platform.name)
            report.data["dependencies"] += tree.rows(view)
            report.lines += tree.lines(view, options.whole_tree)
        for path, own in _with_options([each.path for each in package.inner_packages], options):
            _audit(package.nested(package.members[path]), own, report)


def _with_options(paths: list[str], options: Options) -> Iterator[tuple[str, Options]]:
    """A wheel need not serve a target that another wheel of its project serves."""

    def project(path: str) -> str:
        folder, name = posixpath.split(path)
        return posixpath.join(folder, name.partition("-")[0])

    def platforms(path: str) -> set[Platform]:
        tag = Tag.of_file(posixpath.basename(path))
        return set(tag.platforms if tag else ())

    served: dict[str, set[Platform]] = defaultdict(set)
    for path in paths:
        served[project(path)] |= platforms(path)
    for path in paths:
        own, all_served = platforms(path), served[project(path)]
        targets = tuple(
            name
            for name in options.targets
            if own & set(platforms_named(name))
            or not (own and all_served & set(platforms_named(name)))
        )
        if targets or not options.targets:
            yield path, replace(options, targets=targets)


@contextmanager
def _noting_faults(report: Report) -> Iterator[None]:
    try:
        yield
    except Unreadable as fault:
        report.findings.append(_finding(fault))


def _finding(fault: Unreadable) -> Finding:
    if isinstance(fault, OverLimit):
        rule, fix = _OVER_LIMIT, "If you trust it, unpack it and examine its parts."
    else:
        rule, fix = _DAMAGED, "Download or build it again."
    return rule.finding("error", fault.file, f"It {fault}.", fix)
