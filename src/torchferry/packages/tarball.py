"""A .tar.gz whose bytes depend only on the files in it."""

import gzip
import io
import os
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from torchferry.errors import BuildError
from torchferry.files import atomic_path
from torchferry.packages.folder import refuse_to_replace

# Fixed, so that the same files give the same archive. Zip files cannot hold a day before 1980.
_SECOND_OF_JANUARY_1980 = 315_619_200
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\x04\xff"  # no name or date, and the fastest level


def check_replaceable(path: Path) -> None:
    """Refuse if the file is there and is not ours: `R CMD build` and `build` use the same names."""
    if os.path.lexists(path) and not _is_as_written(path):
        refuse_to_replace([path])


def _is_as_written(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            if file.read(len(_GZIP_HEADER)) != _GZIP_HEADER:
                return False
        with tarfile.open(path, "r:gz") as archive:
            return {(each.mtime, each.isfile()) for each in archive} == {
                (_SECOND_OF_JANUARY_1980, True)
            }
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        return False


def write_tarball(path: Path, files: Mapping[str, str | Path]) -> Path:
    try:
        with (
            atomic_path(path) as partial,
            partial.open("wb") as file,
            # The fastest level, since weights barely shrink.
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as archive,
        ):
            for name, content in files.items():
                _add_member(archive, name, content)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error}") from error
    return path


def _add_member(archive: tarfile.TarFile, name: str, content: str | Path) -> None:
    info = tarfile.TarInfo(name)
    info.mtime = _SECOND_OF_JANUARY_1980
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content.encode()) as data:
        info.size = data.seek(0, io.SEEK_END)
        data.seek(0)
        archive.addfile(info, data)
