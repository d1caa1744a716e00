"""One project's table of Python versions by targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from torchferry.doctor.index import candidates
from torchferry.doctor.index.candidates import File, Python
from torchferry.doctor.platforms import Version
from torchferry.targets import Target

Status = Literal["wheel", "yanked", "placeholder", "source", "none", "not-required"]
_TEXTS: dict[Status, tuple[str, str]] = {
    "wheel": ("{}", ""),
    "yanked": ("{}!", "! yanked"),
    "placeholder": ("{}*", "* a placeholder that holds no code"),
    "source": ("source", "source: no wheel, so pip builds it"),
    "none": ("-", "- nothing to install"),
    "not-required": ("n/a", "n/a: not required there"),
}


@dataclass(frozen=True)
class Cell:
    target: str
    python: str
    status: Status
    version: str | None = None
    newer_source: str | None = None
    """A later release that has only source here, which pip would take instead."""


@dataclass(frozen=True)
class Project:
    files: Sequence[File]
    requirements: Sequence[Requirement]
    constraints: Sequence[Requirement]
    prereleases: bool
    is_placeholder: Callable[[File], bool]

    def cells(
        self, targets: Sequence[Target], pythons: Sequence[Python], minimum_os: Version | None
    ) -> Iterator[Cell]:
        sources = [file for file in self.files if not file.wheel_tags]
        for target in targets:
            wheels = [file for file in self.files if candidates.runs_on(file, target, minimum_os)]
            yield from (self._cell(target, python, wheels, sources) for python in pythons)

    def _cell(
        self, target: Target, python: Python, wheels: list[File], sources: list[File]
    ) -> Cell:
        place, wanted = (target.name, python.name), SpecifierSet()
        if not any(candidates.applies(each, python, target) for each in self.requirements):
            return Cell(*place, "not-required")
        for each in (*self.requirements, *self.constraints):
            if candidates.applies(each, python, target):
                wanted &= each.specifier
        wheels, sources = (
            [f for f in fs if candidates.suits(f, python)] for fs in (wheels, sources)
        )
        wheel = candidates.newest(wheels, wanted, self.prereleases)
        taken = candidates.newest([*sources, *wheels], wanted, self.prereleases)
        if not taken:
            return Cell(*place, "none")
        if not wheel:
            return Cell(*place, "source", str(taken.version))
        status: Status = "yanked" if wheel.link.is_yanked else "wheel"
        newer = str(taken.version) if taken.version > wheel.version else None
        if wheel.is_pure and self.is_placeholder(wheel):
            status = "placeholder"
        return Cell(*place, status, str(wheel.version), newer)


def lines(title: str, cells: Sequence[Cell]) -> list[str]:
    rows = {"": ["Python", *dict.fromkeys(cell.python for cell in cells)]}
    for cell in cells:
        text = _TEXTS[cell.status][0].format(cell.version)
        rows.setdefault(cell.target, [cell.target]).append(text)
    widths = [max(map(len, column)) for column in zip(*rows.values(), strict=True)]
    body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows.values())
    used = {cell.status for cell in cells}
    legend = [meaning for status, (_, meaning) in _TEXTS.items() if meaning and status in used]
    return [f"{title}:", *(f"  {line}" for line in (*body, "; ".join(legend)) if line)]
