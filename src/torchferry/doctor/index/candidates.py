"""Chooses the newest file that a Python on a target can use."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from packaging import tags
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from unearth import Link

from torchferry.doctor import platforms
from torchferry.errors import UsageError
from torchferry.targets import Target


@dataclass(frozen=True, order=True)
class Python:
    minor: int
    free_threaded: bool = False

    @classmethod
    def named(cls, text: str) -> "Python":
        match = re.fullmatch(r"3\.([0-9]{1,2})(?:\.[0-9]+)?(t?)", text.strip())
        if not match:
            raise UsageError(f"--python takes a version such as 3.9 or 3.14t, not {text!r}")
        return cls(int(match[1]), bool(match[2]))

    @property
    def name(self) -> str:
        return f"3.{self.minor}{'t' * self.free_threaded}"

    @property
    def latest_patch(self) -> str:
        return f"3.{self.minor}.99"


@dataclass(frozen=True)
class File:
    version: Version
    wheel_tags: frozenset[tags.Tag]
    """Empty for a source archive."""
    link: Link

    @property
    def is_pure(self) -> bool:
        return any(tag.platform == "any" for tag in self.wheel_tags)


def files_of(project: str, links: Iterable[Link]) -> list[File]:
    found = []
    for link in links:
        with suppress(ValueError):  # pip passes over such names too
            if link.is_wheel:
                name, version, _, wheel_tags = parse_wheel_filename(link.filename)
            else:
                usual = re.sub(r"\.(tar(\.(bz2|xz))?|t[gbx]z)$", ".tar.gz", link.filename)
                (name, version), wheel_tags = parse_sdist_filename(usual), frozenset()
            if name == project:
                found.append(File(version, wheel_tags, link))
    return found


def applies(requirement: Requirement, python: Python, target: Target) -> bool:
    os_name, sys_platform, platform_system = target.system.python_names
    values = {
        "python_version": f"3.{python.minor}",
        "python_full_version": python.latest_patch,
        "implementation_version": python.latest_patch,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "os_name": os_name,
        "sys_platform": sys_platform,
        "platform_system": platform_system,
        "platform_machine": target.python_machine,
        "platform_release": "999",
        "platform_version": "",
    }
    try:
        return not requirement.marker or requirement.marker.evaluate(values)
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        raise UsageError(f"the marker of {requirement.name} cannot be evaluated") from None


def runs_on(file: File, target: Target, minimum_os: platforms.Version | None) -> bool:
    return any(_platform_fits(tag.platform, target, minimum_os) for tag in file.wheel_tags)


def suits(file: File, python: Python) -> bool:
    is_built_for = not file.wheel_tags or any(
        (tag.interpreter, tag.abi) in _interfaces(python) for tag in file.wheel_tags
    )
    return is_built_for and _allows(str(file.link.requires_python or ""), python)


def newest(files: Sequence[File], wanted: SpecifierSet, prereleases: bool) -> File | None:
    """As pip has it, a yanked file serves only an exact pin, and a pre-release a last resort."""
    is_pinned = any(each.operator in ("==", "===") and "*" not in each.version for each in wanted)
    for yanked in (False, True)[: 1 + is_pinned]:
        by_version = {file.version: file for file in files if file.link.is_yanked == yanked}
        if versions := list(wanted.filter(by_version, prereleases=prereleases or None)):
            return by_version[max(versions)]
    return None


@cache
def _platform_fits(tag: str, target: Target, minimum_os: platforms.Version | None) -> bool:
    served, platform = platforms.of_wheel_tag(tag), platforms.Platform.of(target)
    if platform not in served:
        return tag == "any"
    oldest = minimum_os and max(minimum_os, platform.first_version)
    return not (oldest and platforms.is_newer(served[platform] or (), oldest))


@cache
def _interfaces(python: Python) -> frozenset[tuple[str, str]]:
    version, interpreter = (3, python.minor), f"cp3{python.minor}"
    abi = interpreter + "t" * python.free_threaded + "m" * (python.minor < 8)
    supported = (
        *tags.cpython_tags(version, [abi], ["any"]),
        *tags.compatible_tags(version, interpreter, ["any"]),
    )
    return frozenset((tag.interpreter, tag.abi) for tag in supported)


@cache
def _allows(requires_python: str, python: Python) -> bool:
    try:
        return python.latest_patch in SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True
