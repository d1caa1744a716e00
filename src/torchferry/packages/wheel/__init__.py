"""Python wheels: one `py3-none` wheel per platform."""

import base64
import hashlib
import io
import os
import stat
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchferry import doctor
from torchferry.errors import BuildError, UsageError
from torchferry.files import atomic_path
from torchferry.packages.bundle import Bundle
from torchferry.packages.folder import refuse_to_replace
from torchferry.packages.render import Templates
from torchferry.packages.wheel import python_package
from torchferry.targets import Target

_TEMPLATES = Templates(__package__)
_DATE = (1980, 1, 1, 0, 0, 0)


def check(name: str, version: str, targets: Sequence[Target]) -> None:
    if fault := python_package.name_fault(name):
        raise UsageError(f"a wheel cannot be named {name!r}: {fault}; choose another name")
    python_package.normal_version(version)


def write(bundle: Bundle, targets: Sequence[Target], out: Path, version: str) -> list[Path]:
    version = python_package.normal_version(version)
    stem = f"{python_package.archive_name(bundle.name)}-{version}"
    paths = {out / f"{stem}-{_tag(target)}.whl": target for target in targets}
    refuse_to_replace([p for p in paths if os.path.lexists(p) and not _is_as_written(p, stem)])
    return [_write_wheel(bundle, target, path, stem, version) for path, target in paths.items()]


def _tag(target: Target) -> str:
    return f"py3-none-{target.wheel_tag}"


def _is_as_written(path: Path, stem: str) -> bool:
    """An edit breaks RECORD, and a tool that mends RECORD writes its own dates or compression."""
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            *members, record = entries = archive.infolist()
            if {(e.date_time, e.compress_type) for e in entries} != {(_DATE, zipfile.ZIP_STORED)}:
                return False
            rows = []
            for member in members:
                with archive.open(member) as file:
                    digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
                rows.append(_record_row(member, digest.digest()))
            is_ours = b"Generator: torchferry" in archive.read(f"{stem}.dist-info/WHEEL")
            return is_ours and archive.read(record) == _record(rows, record.filename).encode()
    except (ValueError, KeyError, zipfile.BadZipFile):
        return False
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error}") from error


def _write_wheel(bundle: Bundle, target: Target, path: Path, stem: str, version: str) -> Path:
    library = python_package.library_file(bundle.name, target)
    texts = python_package.text_files(bundle, library)
    # Only the library differs within a system: Flet takes all else from one ABI's wheel.
    package: dict[str, str | Path] = {**texts, library: bundle.library(target)}
    if bundle.weights_file:
        package[python_package.WEIGHTS_FILE] = bundle.weights_file
    members = {f"{bundle.name}/{file}": content for file, content in package.items()}
    members[f"{stem}.dist-info/METADATA"] = python_package.metadata(
        bundle.name, version, texts["README.md"], format_version="2.1"
    )
    members[f"{stem}.dist-info/WHEEL"] = _TEMPLATES.render("WHEEL", tag=_tag(target))
    members[f"{stem}.dist-info/entry_points.txt"] = (
        f"[pyinstaller40]\nhook-dirs = {python_package.hook_finder(bundle.name)}\n\n"
    )
    try:
        with atomic_path(path) as partial:
            _write_archive(partial, members, record=f"{stem}.dist-info/RECORD")
            doctor.check_wheel(partial, path.name, target)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error}") from error
    return path


def _write_archive(path: Path, members: Mapping[str, str | Path], record: str) -> None:
    # Nothing is compressed: weights barely shrink, and deflate's output varies with the zlib.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED) as archive:
        rows = [_add_member(archive, name, content) for name, content in members.items()]
        _add_member(archive, record, _record(rows, record))


def _record(rows: Sequence[str], own_name: str) -> str:
    return "".join([*rows, f"{own_name},,\n"])


def _add_member(archive: zipfile.ZipFile, name: str, content: str | Path) -> str:
    """Stream text or a file into the archive, and return its row of RECORD."""
    info = zipfile.ZipInfo(name, date_time=_DATE)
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
