"""The files of a folder or a zip archive, read within limits. No entry is unpacked by its name."""

import io
import mmap
import os
import posixpath
import re
import stat
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Literal

from torchferry.errors import Error, UsageError
from torchferry.formats import archives, model_files
from torchferry.formats.read import HEAD_BYTES, STATIC_ARCHIVE, is_binary

MOST_NESTING = 3
MOST_TEXT_BYTES = 16 * 2**20
"""For a file that is parsed whole, such as a manifest."""
MOST_PATH_LENGTH = 1024
LIBRARY_NAME = re.compile(
    r"(?i)\.(so(\.\d+)*|dylib|dll|pyd)$|(?:^|/)([^/]+)\.framework/(Versions/\w+/)?\3$"
)
_MOST_LINKS = 40
_IN_MEMORY_BYTES = 16 * 2**20

Kind = Literal["wheel", "ipa", "apk", "aar", "zip", "folder", "file"]
ARCHIVE_KINDS: dict[str, Kind] = {".whl": "wheel", ".ipa": "ipa", ".apk": "apk", ".aar": "aar"}
FIXABLE_KINDS: tuple[Kind, ...] = ("wheel", "folder", "file")
BUNDLE_SUFFIXES = (".app", ".appex", ".framework", ".xcframework")
_READ_ERRORS = (*archives.ZIP_ERRORS, OSError, ValueError, OverflowError)


class Unreadable(Error):
    """`file` could not be read. The message completes "it ..."."""

    def __init__(self, file: str, message: str) -> None:
        super().__init__(message)
        self.file = file


class OverLimit(Unreadable):
    pass


@dataclass(frozen=True)
class Member:
    path: str
    """From the package's root, with forward slashes."""
    size: int
    open: Callable[[], IO[bytes]]
    on_disk: Path | None = None
    entry: zipfile.ZipInfo | None = None

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_apple_double(self) -> bool:
        """macOS keeps a file's attributes in one named after it, in archives and on other disks."""
        return self.name.startswith("._")

    @classmethod
    def of(cls, path: str, content: bytes | Path) -> "Member":
        if isinstance(content, bytes):
            return cls(path, len(content), partial(io.BytesIO, content))
        return cls(path, content.stat().st_size, lambda: content.open("rb"), on_disk=content)


@dataclass
class _Budget:
    """What is left for an archive and all the archives in it."""

    size: int
    entries: int = archives.MOST_ENTRIES


@dataclass
class Package:
    name: str
    kind: Kind
    members: dict[str, Member]
    links: dict[str, str] = field(default_factory=dict)
    """What each symbolic link holds."""
    root: Path | None = None
    """For files on disk, the folder that paths start from. Dependencies may lie around it."""
    source: Path | None = None
    """The archive."""
    prefix: str = ""
    """What leads to its members, if it lies in another package or is one of several."""
    shown_as: str | None = None
    depth: int = 0
    budget: _Budget | None = None

    def label(self, path: str) -> str:
        """How findings name a member."""
        return self.prefix + path

    @property
    def own_label(self) -> str:
        return self.shown_as or self.name

    @cached_property
    def inner_packages(self) -> list[Member]:
        """What lies in a wheel or an app is its data, which nothing installs."""
        suffixes = {"folder": (*ARCHIVE_KINDS,), "zip": (*ARCHIVE_KINDS, ".zip")}.get(self.kind, ())
        return [
            member
            for path, member in self.members.items()
            if path.lower().endswith(suffixes)
            and not member.is_apple_double
            and ".app/" not in path
        ]

    def spelling_on_disk(self, path: str) -> str:
        """`path`, with its last part in the case that it has around the package."""
        folder, name = posixpath.split(path)
        with suppress(OSError, ValueError):
            for each in os.listdir(self.root / folder) if self.root and path[:1] != "/" else ():
                if each.lower() == name.lower():
                    return posixpath.join(folder, each)
        return path

    def find(self, path: str) -> Member | None:
        """The file at a relative path, after any links."""
        real = self._follow(path)
        if real is None or real in self.members or self.root is None:
            return self.members.get(real or "")
        try:
            neighbour = (self.root / real).resolve()
            if not neighbour.is_file():
                return None
            real = Path(os.path.relpath(neighbour, self.root)).as_posix()
            return self.members.get(real) or Member.of(real, neighbour)
        except (OSError, ValueError, RuntimeError):  # a name that this system cannot hold
            return None

    def _follow(self, path: str) -> str | None:
        for _ in range(_MOST_LINKS):
            if path.startswith("/") or len(path) > MOST_PATH_LENGTH:
                return None
            path = posixpath.normpath(path)
            parts = path.split("/") if self.links else []
            starts = ("/".join(parts[: count + 1]) for count in range(len(parts)))
            link = next((start for start in starts if start in self.links), None)
            if link is None:
                return path
            path = posixpath.join(posixpath.dirname(link), self.links[link]) + path[len(link) :]
        return None

    def head(self, member: Member, size: int) -> bytes:
        with self._reading(member) as file:
            return file.read(size)

    def read(self, member: Member) -> bytes:
        if member.size > MOST_TEXT_BYTES:
            raise OverLimit(
                self.label(member.path),
                f"has {member.size:,} bytes, over the limit of {MOST_TEXT_BYTES:,}",
            )
        return self.head(member, member.size)

    @contextmanager
    def mapped(self, member: Member) -> Iterator[bytes | mmap.mmap]:
        if member.size <= _IN_MEMORY_BYTES:
            yield b"".join(self.blocks(member))
            return
        with self.local(member) as path, ExitStack() as stack:
            with self._reading(Member.of(member.path, path)) as file:
                view = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            yield view

    @contextmanager
    def local(self, member: Member) -> Iterator[Path]:
        """The member as a file: itself, or a copy in a scratch folder."""
        if member.on_disk:
            yield member.on_disk
            return
        with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
            path = Path(scratch, "member")
            with path.open("wb") as copy:
                for block in self.blocks(member):
                    copy.write(block)
            yield path

    def blocks(self, member: Member) -> Iterator[bytes]:
        with self._reading(member) as file:
            while block := file.read(2**20):
                yield block
            if member.entry and file.tell() != member.size:  # zipfile checks only the checksum
                raise zipfile.BadZipFile("it is shorter than the archive's directory says")

    @contextmanager
    def nested(self, member: Member) -> Iterator["Package"]:
        label = self.label(member.path)
        if self.depth >= MOST_NESTING:
            raise OverLimit(label, f"is nested past the limit of {MOST_NESTING} archives")
        with self.local(member) as path, open_zip(path, member.name, label, self) as inner:
            yield inner

    @contextmanager
    def _reading(self, member: Member) -> Iterator[IO[bytes]]:
        try:
            with member.open() as file:
                yield file
        except _READ_ERRORS as error:
            raise Unreadable(self.label(member.path), f"cannot be read: {_cause(error)}") from error


@contextmanager
def open_package(path: Path, one_of_many: bool = False) -> Iterator[Package]:
    """Raises UsageError if there is nothing to read, and Unreadable if the content is at fault.

    If it is one of several, its files are named by way of `path`.
    """
    label = path.as_posix() if one_of_many else None
    try:
        real = path.resolve(strict=True)
        if not (real.is_dir() or real.is_file()):
            raise ValueError("it is neither a file nor a folder")
        (os.scandir(real) if real.is_dir() else real.open("rb")).close()
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"cannot read {path}: {_cause(error)}") from error
    if real.is_dir():
        package = _folder(real)
    elif path.suffix.lower() in ARCHIVE_KINDS or _is_plain_zip(real, label or real.name):
        with open_zip(real, path.name, label) as package:
            yield package
        return
    else:
        members = {real.name: Member.of(real.name, real)}
        package = Package(path.name, "file", members, root=real.parent)
    if label:
        start = path if package.root == real else path.parent
        package.shown_as, package.prefix = label, f"{start.as_posix()}/".removeprefix("./")
    yield package


def _is_plain_zip(path: Path, label: str) -> bool:
    """Raises UsageError for a file of a kind that no rule is about."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if is_binary(head) or head == STATIC_ARCHIVE or LIBRARY_NAME.search(path.name):
        return False
    try:
        kind = model_files.identify(path)
    except UsageError:  # past a limit, which opening it will say
        return True
    if kind in model_files.FAILED_DOWNLOADS:
        raise Unreadable(label, f"is {kind.value}")
    if kind is not model_files.Kind.ZIP and kind not in model_files.FROM_PYTORCH:
        raise UsageError(
            f"{path} is {kind.value}. The doctor reads wheels, folders, libraries, "
            ".ipa, .apk, .aar and TorchScript files"
        )
    return kind is model_files.Kind.ZIP


@contextmanager
def open_zip(
    path: Path, name: str, label: str | None = None, outer: Package | None = None
) -> Iterator[Package]:
    kind = ARCHIVE_KINDS.get(posixpath.splitext(name)[1].lower(), "zip")
    package = Package(name, kind, {}, source=path, prefix=f"{label}!/" if label else "")
    package.shown_as = label
    package.depth = outer.depth + 1 if outer else 1
    package.budget = (outer and outer.budget) or _Budget(
        archives.most_unpacked_bytes(path.stat().st_size)
    )
    with ExitStack() as stack:
        try:
            archive = stack.enter_context(archives.open_archive(path, "it"))
        except UsageError as error:
            raise OverLimit(package.own_label, str(error).removeprefix("it ")) from error
        except _READ_ERRORS as error:
            message = f"is truncated, or is no zip archive: {_cause(error)}"
            raise Unreadable(package.own_label, message) from error
        _list_entries(package, archive, package.budget)
        yield package


def _list_entries(package: Package, archive: zipfile.ZipFile, budget: _Budget) -> None:
    budget.size -= sum(entry.file_size for entry in archive.infolist())
    budget.entries -= len(archive.infolist())
    if min(budget.size, budget.entries) < 0:
        message = "takes the archives around it past the limit on unpacked bytes or on entries"
        raise OverLimit(package.own_label, message)
    for entry in archive.infolist():
        # Some tools of Windows write backslashes.
        name = entry.filename.replace("\\", "/")
        if not name or name.endswith("/"):
            continue
        if len(name) > MOST_PATH_LENGTH:
            limit = f"has a path longer than the limit of {MOST_PATH_LENGTH:,} characters"
            raise OverLimit(package.own_label, limit)
        path = posixpath.normpath(name)
        if package.kind == "wheel":  # as it is once installed
            path = re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", path)
        member = Member(path, entry.file_size, partial(archive.open, entry), entry=entry)
        # pip installs a link as a file of text.
        if stat.S_ISLNK(entry.external_attr >> 16) and package.kind != "wheel":
            package.links[path] = package.head(member, 4096).decode(errors="replace")
        else:
            package.members[path] = member


def _folder(folder: Path) -> Package:
    """Links are not followed, so nothing is seen twice."""
    # A bundle's name says what it is, so it stays in the paths.
    root = folder.parent if folder.suffix in BUNDLE_SUFFIXES else folder
    package = Package(folder.name, "folder", {}, root=root)
    pending, count = [folder], 0
    while pending:
        current = pending.pop()
        start = "" if current == root else f"{current.relative_to(root).as_posix()}/"
        try:
            with os.scandir(current) as entries:
                for entry in entries:
                    if (count := count + 1) > archives.MOST_ENTRIES:
                        limit = f"holds more than the limit of {archives.MOST_ENTRIES:,} entries"
                        raise OverLimit(folder.name, limit)
                    path = start + entry.name
                    if entry.is_symlink():
                        package.links[path] = _relative_link(Path(entry))
                    elif entry.is_dir():
                        pending.append(Path(entry))
                    elif entry.is_file():
                        package.members[path] = Member.of(path, Path(entry))
        except OSError as error:
            raise UsageError(f"cannot read {current}: {_cause(error)}") from error
    package.members = dict(sorted(package.members.items()))
    return package


def _relative_link(link: Path) -> str:
    return Path(os.path.relpath(link.parent / link.readlink(), link.parent)).as_posix()


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or "it ends too soon"
