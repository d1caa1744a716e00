"""Reads requirements as pip does. No message quotes an address, which may hold a password."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from torchferry.doctor.index.settings import Settings
from torchferry.errors import UsageError
from torchferry.formats.text import read_text

MOST_BYTES = 4 * 2**20
MOST_FILES = 100
_OPTION = re.compile(r"""(?:^|\s)(--[\w-]+|-\w)(?:\s*=?\s*(?![-\s])("[^"]*"|'[^']*'|\S+))?""")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_SHORT |= {"-i": "--index-url", "-f": "--find-links"}
_WITHOUT_EFFECT = (
    *("--only-binary", "--no-binary", "--prefer-binary", "--require-hashes", "--use-feature"),
    "--hash",
)
_LOCATION = re.compile(r"(?i)\.|[^;]*([/\\@]|\.(whl|zip|tar\.\w+|tgz)(\[.*\])?\s*(;|$))")


@dataclass
class RequirementSet:
    settings: Settings
    """A file's options change them."""
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The places of lines that name a path or an address."""
    _files: set[tuple[Path, bool]] = field(default_factory=set)

    def add_file(self, path: Path, constrains: bool = False) -> None:
        key = (Path(os.path.realpath(path)), constrains)
        if key in self._files:
            return
        self._files.add(key)
        if len(self._files) > MOST_FILES:
            raise UsageError(f"{path} is past the limit of {MOST_FILES} requirements files")
        # Requirements are ASCII, so another encoding spoils only comments.
        for number, line in _lines(read_text(path, str(path), MOST_BYTES, errors="replace")):
            place = f"{path}, line {number}"
            if line.startswith("-"):
                self._add_options(line, path, place, constrains)
                continue
            text = re.split(r"\s--[a-z]", line, maxsplit=1)[0]
            if _LOCATION.match(text):
                self.skipped.append(place)
            else:
                (self.constraints if constrains else self.requirements).append(parse(text, place))

    def _add_options(self, line: str, path: Path, place: str, constrains: bool) -> None:
        settings = self.settings
        for option, quoted in _OPTION.findall(line) or [("", "")]:
            value = quoted.strip("\"'")
            match _SHORT.get(option, option), bool(value):
                case ("--requirement" | "--constraint") as name, True if "://" not in value:
                    inner = path.parent / value.replace("\\", "/")
                    self.add_file(inner, constrains or name == "--constraint")
                case "--requirement" | "--constraint" | "--editable", True:
                    self.skipped.append(place)
                case "--index-url", True:
                    settings.index, settings.extra_indexes = value, []
                case "--extra-index-url", True:
                    settings.extra_indexes.append(value)
                case "--find-links", True:
                    beside = path.parent / value
                    settings.find_links.append(str(beside) if os.path.exists(beside) else value)
                case "--trusted-host", True:
                    settings.trusted_hosts.append(value)
                case "--no-index", False:
                    settings.no_index = True
                case "--pre", False:
                    settings.prereleases = True
                case name, _ if name not in _WITHOUT_EFFECT:
                    raise UsageError(f"{place}: pip has no such option, or its value is missing")


def parse(text: str, place: str) -> Requirement:
    if _LOCATION.match(text.strip()):
        raise UsageError(f"{place} takes a project's name, not a path or an address")
    try:
        return Requirement(_plain(text))
    except (InvalidRequirement, RecursionError):
        shown = "it" if re.search("[:@]", text) else repr(text[:80])
        raise UsageError(f"{place}: {shown} is no requirement, as torch>=2.1 is") from None


def _plain(text: str) -> str:
    """Without the odd spaces and invisible marks that come with text from a web page."""
    kinds = {"Zs": " ", "Cf": ""}
    return "".join(kinds.get(unicodedata.category(each), each) for each in text).strip()


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Joined, without comments, and with the environment's ${VARIABLES} put in."""
    parts: list[str] = []
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", _plain(raw.strip("\x1a"))).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            whole = re.sub(r"\$\{(\w+)\}", lambda m: os.environ.get(m[1], m[0]), " ".join(parts))
            if whole.strip():
                yield number + 1 - len(parts), " ".join(whole.split())
            parts = []
