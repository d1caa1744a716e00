"""`doctor --package` and `-r`: a table for each project, and what will not install."""

import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchferry import targets
from torchferry.doctor.checks import error_if, listed
from torchferry.doctor.findings import Finding, Report, Rule
from torchferry.doctor.index import candidates, placeholders, requirements, settings, table
from torchferry.doctor.index.candidates import File, Python
from torchferry.doctor.index.client import Client, IndexFault, label
from torchferry.doctor.index.table import Cell
from torchferry.doctor.inventory import Options
from torchferry.errors import UsageError

MOST_PROJECTS = 1000
_USUAL_MINORS = range(9, 15)
_LAST_MINOR = 30
_NO_WHEEL = Rule("no-wheel", "A requirement with no wheel for the target.")
_PLACEHOLDER = Rule("placeholder-release", "A tiny pure wheel that holds no real code.")
_YANKED = Rule("yanked-release", "A pin to a yanked wheel.")
_NEWER_SOURCE = Rule("newer-source", "A later source release, which pip would build instead.")
_UNKNOWN = Rule("unknown-project", "A name that no index has.")
_INDEX_ERROR = Rule("index-error", "An index that fails or times out.")
_SKIPPED = Rule("requirement-skipped", "A requirement that names a path or an address.")


def survey(
    names: Sequence[str], files: Sequence[Path], pythons: Sequence[str], options: Options
) -> Report:
    """Raises UsageError for a requirement or a setting that cannot be read."""
    asked = sorted(set(map(Python.named, pythons)))
    named = [requirements.parse(name, "--package") for name in names]
    wanted = requirements.RequirementSet(settings.configured(), named)
    for path in files:
        wanted.add_file(path.expanduser())
    projects: dict[str, list[Requirement]] = defaultdict(list)
    for requirement in wanted.requirements:
        projects[canonicalize_name(requirement.name)].append(requirement)
    if len(projects) > MOST_PROJECTS:
        raise UsageError(f"{len(projects):,} projects are over the limit of {MOST_PROJECTS:,}")
    if not projects and not wanted.skipped:
        raise UsageError(f"{listed(map(str, files))} names no project")
    report = Report(data={"packages": []})
    for place in wanted.skipped:
        message = "It names a path or an address, which the doctor does not follow."
        report.findings.append(_SKIPPED.finding("note", place, message, ""))
    client = Client(wanted.settings)
    with client.session:
        for name, own in projects.items():
            _Survey(client, wanted, asked, options, report).add(name, own)
    return report


@dataclass
class _Survey:
    client: Client
    wanted: requirements.RequirementSet
    pythons: list[Python]
    options: Options
    report: Report

    def add(self, name: str, own: list[Requirement]) -> None:
        if not (files := self._files(name)):
            return
        project = table.Project(
            files,
            own,
            [each for each in self.wanted.constraints if canonicalize_name(each.name) == name],
            self.wanted.settings.prereleases,
            cache(partial(self._is_placeholder, name)),
        )
        asked, minimum_os = self.options.targets, self.options.minimum_os
        rows = list(targets.resolve(asked) if asked else targets.TARGETS.values())
        cells = list(project.cells(rows, self.pythons or _usual_pythons(files), minimum_os))
        title = ", ".join(dict.fromkeys(f"{name}{each.specifier}" for each in own))
        self.report.lines += [""] * bool(self.report.lines) + table.lines(title, cells)
        self.report.data["packages"].append({"name": name, "cells": list(map(asdict, cells))})
        needed = project.cells(
            rows if asked else [targets.host()], self.pythons or [_running()], minimum_os
        )
        self.report.findings += _findings(name, list(needed))

    def _files(self, name: str) -> list[File]:
        configured, client = self.wanted.settings, self.client
        readers = [(s, partial(client.project_files, s, name)) for s in configured.indexes]
        readers += [(s, partial(client.linked_files, s)) for s in configured.find_links]
        files, faults = [], []
        for source, read in readers:
            try:
                files += candidates.files_of(name, read())
            except IndexFault as fault:
                faults.append(f"No list of its files came from {label(source)}: it {fault}.")
        severity = error_if(not files)
        fix = "Try again, or check pip's index-url, credentials, proxy, cert and timeout."
        self.report.findings += (_INDEX_ERROR.finding(severity, name, f, fix) for f in faults)
        if not files and not faults:
            where = listed(label(source) for source, _ in readers) or "any index: no-index is set"
            message, fix = f"It has no files on {where}.", "Check its name, and pip's index-url."
            self.report.findings.append(_UNKNOWN.finding("error", name, message, fix))
        return files

    def _is_placeholder(self, name: str, file: File) -> bool:
        try:
            content = self.client.small_file(file.link, placeholders.MOST_BYTES)
        except IndexFault as fault:
            message = f"Whether {file.version} holds code is unknown: its wheel's server {fault}."
            self.report.findings.append(_INDEX_ERROR.finding("warning", name, message, ""))
            return False
        return content is not None and placeholders.is_placeholder(content)


def _running() -> Python:
    return Python(sys.version_info.minor, bool(sysconfig.get_config_var("Py_GIL_DISABLED")))


def _usual_pythons(files: Sequence[File]) -> list[Python]:
    """With any later one that a wheel is made for."""
    interpreters = " ".join({tag.interpreter for file in files for tag in file.wheel_tags})
    minors = map(int, re.findall(r"\bcp3(\d\d)\b", interpreters))
    later = (minor for minor in minors if _USUAL_MINORS.stop <= minor <= _LAST_MINOR)
    return sorted({*map(Python, (*_USUAL_MINORS, *later)), _running()})


def _findings(name: str, cells: Sequence[Cell]) -> Iterator[Finding]:
    groups: dict[tuple[str, str | None, str | None, str], list[str]] = defaultdict(list)
    for cell in cells:
        groups[cell.status, cell.version, cell.newer_source, cell.python].append(cell.target)
    elsewhere = "Use a Python, target or release that has a wheel, or add an index that has one."
    for (status, version, newer, python), names in groups.items():
        where = f"Python {python} on {', '.join(names)}"
        if status == "none":
            message = f"It has neither a wheel nor source for {where}."
            yield _NO_WHEEL.finding("error", name, message, elsewhere)
        elif status == "source":
            is_mobile = any(targets.TARGETS[each].system.is_mobile for each in names)
            message = f"It has no wheel for {where}, only the source of {version}."
            fix = f"{elsewhere} Or build one; `torchferry doctor --env` checks the compiler."
            yield _NO_WHEEL.finding(error_if(is_mobile), name, message, fix)
        elif status == "placeholder":
            message = f"The newest wheel for {where} is {version}, which holds no code."
            yield _PLACEHOLDER.finding(error_if(not newer), name, message, elsewhere)
        elif status == "yanked":
            message = f"The wheel of {version} for {where} was withdrawn by its makers."
            yield _YANKED.finding("warning", name, message, "Pin another release.")
        if newer and status != "placeholder":
            message = f"For {where}, pip would build {newer} from source; {version} has a wheel."
            fix = f"Install it with --only-binary {name}, or pin {name}=={version}."
            yield _NEWER_SOURCE.finding("warning", name, message, fix)
