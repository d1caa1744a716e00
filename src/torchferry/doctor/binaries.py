"""Finds the native code among a package's files, by content."""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property

from torchferry.doctor.package import LIBRARY_NAME, Member, OverLimit, Package, Unreadable
from torchferry.formats import model_files
from torchferry.formats.facts import LibraryFacts, PeFacts
from torchferry.formats.image import Malformed
from torchferry.formats.read import HEAD_BYTES, STATIC_ARCHIVE, is_binary, read_binaries

MOST_BINARIES = 5000
ORIGINAL = ".orig"
"""Ends the name of a file that --fix has kept."""
# Most of a wheel's files are these, and opening each would take longer than all the rules.
_NEVER_NATIVE = (".py", ".pyi", ".pyc", ".h", ".hpp", ".cuh", ".png", ".xml", ORIGINAL)
# An archive named as a library, to get it installed; a linker script; a link, as pip installs it.
_NAMED_LIKE_A_LIBRARY = re.compile(
    rb"PK\x03\x04|\s*(/\*|INPUT|GROUP|OUTPUT_FORMAT)|[\w./+-]+\.(so|dylib)"
)


@dataclass(frozen=True, eq=False)
class Binary:
    """One architecture of a library or program."""

    path: str
    facts: LibraryFacts

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)

    @cached_property
    def exports(self) -> frozenset[str]:
        by_number = self.facts.ordinals if isinstance(self.facts, PeFacts) else frozenset()
        return by_number.union(self.facts.exports)


class Binaries:
    """Reads each file once. A file that should be a library and is not leaves a fault."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._by_path: dict[str, list[Binary]] = {}
        self._count = 0
        self.faults: list[Unreadable] = []
        self.static_archives: list[str] = []
        self.members = {
            member.path: found
            for member in package.members.values()
            if package.kind == "file" or not member.path.endswith(_NEVER_NATIVE)
            if (found := self.of(member))
        }

    def of(self, member: Member) -> list[Binary]:
        if member.path not in self._by_path:
            try:
                found = [Binary(member.path, facts) for facts in self._read(member)]
            except OverLimit:
                raise
            except Unreadable as fault:
                self.faults.append(fault)
                found = []
            self._by_path[member.path] = found
        return self._by_path[member.path]

    def _read(self, member: Member) -> list[LibraryFacts]:
        package = self._package
        head, label = package.head(member, 512), package.label(member.path)
        is_named = bool(LIBRARY_NAME.search(member.path))
        if head.startswith(STATIC_ARCHIVE):
            self.static_archives.append(member.path)
            return []
        if not is_binary(head[:HEAD_BYTES]):
            if is_named and not member.is_apple_double and not _NAMED_LIKE_A_LIBRARY.match(head):
                kind = model_files.identify_start(head)
                raise Unreadable(label, f"is no library: it is {kind.value}")
            return []
        self._count += 1
        if self._count > MOST_BINARIES:
            limit = f"holds more than the limit of {MOST_BINARIES:,} libraries and programs"
            raise OverLimit(package.own_label, limit)
        try:
            with package.mapped(member) as data:
                found = read_binaries(data)
        except Malformed as error:
            # Any other file may be data that only starts as a binary does.
            if is_named or package.kind == "file" or (".app/" in member.path and head[:2] != b"MZ"):
                raise Unreadable(label, f"is truncated or damaged: {error}") from error
            return []
        if not found:
            self.static_archives.append(member.path)
        elif is_named and not any(facts.segments for facts in found):
            raise Unreadable(label, "is no library: it has nothing to load")
        return [facts for facts in found if facts.is_loadable]
