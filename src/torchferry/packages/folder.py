"""Writing a package that is a folder, over an earlier one, without harm to the user's files."""

import contextlib
import hashlib
import os
import re
import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from torchferry import doctor
from torchferry.errors import BuildError, UsageError
from torchferry.files import atomic_path


@dataclass(frozen=True)
class Symlink:
    target: str
    """Relative to the link's folder. It comes before the link among the files."""


Content = str | bytes | Path | Symlink
Files = Mapping[str, Content]
"""Text, bytes, a file to copy or a link, by a relative path with forward slashes."""
MANIFEST = ".torchferry-files"
"""Each line is a SHA-256 and a name. While a build is under way, a name may have several."""
_Digests = dict[str, set[str]]
_MOST_LISTED = 10


def write_folder(folder: Path, files: Files) -> Path:
    """Files that are as an earlier build left them are replaced or removed, and no others."""
    try:
        _audit(folder.name, files)
        earlier = _earlier_files(folder)
        wanted = {name: {_digest(content)} for name, content in files.items()}
        _keep_copies(folder, _check(folder, earlier, wanted))
        # First, so that a failed build can be redone.
        names = earlier.keys() | wanted.keys()
        _list(folder, {name: earlier.get(name, set()) | wanted.get(name, set()) for name in names})
        for name, content in files.items():
            _write(folder / name, content)
        for name in earlier.keys() - files.keys():
            _remove(folder, Path(name))
        _list(folder, wanted)
    except OSError as error:
        raise BuildError(f"cannot write {folder}: {error}") from error
    return folder


def refuse_to_replace(paths: Sequence[Path]) -> None:
    if paths:
        listed = "".join(f"\n  {path}" for path in paths[:_MOST_LISTED])
        more = f"\n  and {len(paths) - _MOST_LISTED} more" * (len(paths) > _MOST_LISTED)
        raise UsageError(
            "building would lose files that were edited, or that torchferry did not write; "
            f"move or delete them, or choose another output folder:{listed}{more}"
        )


def _check(folder: Path, earlier: _Digests, wanted: _Digests) -> list[str]:
    """Refuse if a file is the user's. Returns those of which that cannot be told."""
    theirs, doubtful = set(), []
    for name in sorted(earlier.keys() | wanted.keys()):
        path = folder / name
        parents = (folder / parent for parent in Path(name).parents)
        theirs |= {each for each in parents if os.path.lexists(each) and not each.is_dir()}
        if not os.path.lexists(path):
            continue
        found = _digest_on_disk(path)
        if found in earlier.get(name, set()) | wanted.get(name, set()):
            continue
        # An early version listed names alone, after the files. A copy may have reset their times.
        is_bare = found and earlier.get(name) == set()
        if is_bare and path.lstat().st_mtime_ns <= (folder / MANIFEST).stat().st_mtime_ns:
            doubtful.append(name)
        else:
            theirs.add(path)
    refuse_to_replace(sorted(theirs))
    return doubtful


def _keep_copies(folder: Path, names: Sequence[str]) -> None:
    if not names:
        return
    places = (Path(f"{folder}.before{f'-{n}' if n else ''}") for n in count())
    kept = next(place for place in places if not os.path.lexists(place))
    warnings.warn(
        f"{folder} has no checksums, so edits to it cannot be told from the build's own files; "
        f"those that this build changes are kept in {kept}",
        stacklevel=2,
    )
    for name in names:
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, kept / name)


def _digest(content: Content) -> str:
    if isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(content, Symlink):
        content = f"link to {content.target}"
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def _digest_on_disk(path: Path) -> str | None:
    if path.is_symlink():
        return _digest(Symlink(path.readlink().as_posix()))
    return _digest(path) if path.is_file() else None


def _audit(name: str, files: Files) -> None:
    links = {path: link.target for path, link in files.items() if isinstance(link, Symlink)}
    contents = {
        path: content.encode() if isinstance(content, str) else content
        for path, content in files.items()
        if not isinstance(content, Symlink)
    }
    doctor.check_folder(name, contents, links)


def _earlier_files(folder: Path) -> _Digests:
    manifest, inside = folder / MANIFEST, folder.resolve()
    text = manifest.read_text("utf-8", "replace") if manifest.is_file() else ""
    earlier: _Digests = {}
    for digest, name in re.findall(r"(?m)^(?:([0-9a-f]{64})  )?(.+)$", text):
        if inside in (folder / name).resolve().parents:
            earlier.setdefault(name, set()).update(filter(None, [digest]))
    return earlier


def _list(folder: Path, files: _Digests) -> None:
    lines = (f"{digest}  {name}\n" for name in sorted(files) for digest in sorted(files[name]))
    _write(folder / MANIFEST, "".join(lines))


def _write(path: Path, content: Content) -> None:
    with atomic_path(path) as partial:
        if isinstance(content, Path):
            shutil.copy(content, partial)
        elif isinstance(content, Symlink):
            partial.symlink_to(Path(content.target), (path.parent / content.target).is_dir())
        else:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)


def _remove(folder: Path, name: Path) -> None:
    (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # a folder that still holds something stays
        for parent in name.parents[:-1]:
            (folder / parent).rmdir()
