"""A wheel as an archive: the same bytes from the same files, and fit for its target."""

import base64
import hashlib
import io
import os
import stat
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchferry import doctor
from torchferry.errors import BuildError
from torchferry.files import atomic_path
from torchferry.formats.archives import ZIP_ERRORS
from torchferry.packages.folder import refuse_to_replace
from torchferry.packages.render import Templates
from torchferry.targets import Target

_TEMPLATES = Templates(__package__)
_DATE = (1980, 1, 1, 0, 0, 0)

Members = Mapping[str, str | Path]
"""Text, or a file to copy, by its path in the archive."""


@dataclass(frozen=True)
class Wheel:
    folder: Path
    stem: str
    """The name and the version, as a file's name spells them."""
    target: Target | None
    """None if it is pure Python."""
    compression: int = zipfile.ZIP_STORED
    """Weights must be stored, to be mapped. Deflate's output varies with the host's zlib."""

    @property
    def tag(self) -> str:
        return f"py3-none-{self.target.wheel_tag if self.target else 'any'}"

    @property
    def path(self) -> Path:
        return self.folder / f"{self.stem}-{self.tag}.whl"

    def write(self, files: Members, metadata: str, other_dist_info: Members | None = None) -> Path:
        dist_info = {
            "METADATA": metadata,
            "WHEEL": _TEMPLATES.render("WHEEL", tag=self.tag, is_pure=not self.target),
            **(other_dist_info or {}),
        }
        folder = f"{self.stem}.dist-info"
        members = {**files, **{f"{folder}/{name}": each for name, each in dist_info.items()}}
        try:
            with atomic_path(self.path) as partial:
                _write_archive(partial, members, f"{folder}/RECORD", self.compression)
                if self.target:
                    doctor.check_wheel(partial, self.path.name, self.target)
        except OSError as error:
            raise BuildError(f"cannot write {self.path}: {error}") from error
        return self.path


def refuse_to_replace_edited(wheels: Iterable[Wheel]) -> None:
    present = (wheel for wheel in wheels if os.path.lexists(wheel.path))
    refuse_to_replace([each.path for each in present if not _is_as_written(each)])


def _is_as_written(wheel: Wheel) -> bool:
    """An edit breaks RECORD, and a tool that mends RECORD writes its own dates or compression."""
    path = wheel.path
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            *members, record = entries = archive.infolist()
            if {(e.date_time, e.compress_type) for e in entries} != {(_DATE, wheel.compression)}:
                return False
            rows = []
            for member in members:
                with archive.open(member) as file:
                    digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
                rows.append(_record_row(member, digest.digest()))
            is_ours = b"Generator: torchferry" in archive.read(f"{wheel.stem}.dist-info/WHEEL")
            return is_ours and archive.read(record) == _record(rows, record.filename).encode()
    except (ValueError, KeyError, *ZIP_ERRORS):
        return False
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error}") from error


def _write_archive(path: Path, members: Members, record: str, compression: int) -> None:
    with zipfile.ZipFile(path, "w", compression) as archive:
        rows = [_add_member(archive, name, content) for name, content in members.items()]
        _add_member(archive, record, _record(rows, record))


def _record(rows: Sequence[str], own_name: str) -> str:
    return "".join([*rows, f"{own_name},,\n"])


def _add_member(archive: zipfile.ZipFile, name: str, content: str | Path) -> str:
    """Stream text or a file into the archive, and return its row of RECORD."""
    info = zipfile.ZipInfo(name, date_time=_DATE)
    info.compress_type = archive.compression
    info.create_system = 3  # Unix, whatever the host
    mode = 0o755 if name.endswith(".so") else 0o644
    info.external_attr = (stat.S_IFREG | mode) << 16
    digest = hashlib.sha256()
    with (
        content.open("rb") if isinstance(content, Path) else io.BytesIO(content.encode()) as source
    ):
        info.file_size = source.seek(0, io.SEEK_END)  # lets zipfile choose zip64
        source.seek(0)
        with archive.open(info, "w") as member:
            while block := source.read(1 << 20):
                digest.update(block)
                member.write(block)
    return _record_row(info, digest.digest())


def _record_row(info: zipfile.ZipInfo, digest: bytes) -> str:
    encoded = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
    return f"{info.filename},sha256={encoded},{info.file_size}\n"
