"""Finding a package's library and weights, wherever an app's packager has put them."""

from __future__ import annotations

import functools
import os
import struct
import weakref
from typing import TYPE_CHECKING

from .abi import BAD_WEIGHTS, NO_RESOURCES
from .errors import Error, InputError
from .native import NativeLibrary, NativeModel
from .places import library_paths

if TYPE_CHECKING:
    from .procedures import Schema

# A zip member's header, of which only the lengths of the name and the extra field matter here.
_LOCAL_HEADER = struct.Struct("<26xHH")
# Sessions share the packaged weights, which are a copy when they lie unaligned in an archive.
_OPEN_WEIGHTS: weakref.WeakValueDictionary[str, NativeModel] = weakref.WeakValueDictionary()


@functools.cache
def load_library(folder: str, file: str, name: str, schema: Schema | None) -> NativeLibrary:
    tried: list[str] = []
    for path in library_paths(folder, file, tried):
        try:
            return NativeLibrary(path, name, schema)
        except (OSError, Error) as error:
            tried.append(str(error) if str(error).startswith(path) else f"{path}: {error}")
    raise Error("\n  ".join([f"cannot load the library of '{name}'. Tried:", *tried]), NO_RESOURCES)


def open_weights(
    library: NativeLibrary, folder: str, packaged: str | None, chosen: str | os.PathLike[str] | None
) -> NativeModel:
    """Open the file that the user chose, else the packaged file, else the embedded weights."""
    if packaged is None:
        if chosen is not None:
            raise InputError("weights: expected no path, as this model's are embedded")
        return library.open_model()
    if chosen is not None:
        if not isinstance(chosen, (str, os.PathLike)):
            raise InputError(f"weights: expected a path, got {type(chosen).__name__}")
        return library.open_model(os.fspath(chosen))
    path = os.path.join(folder, packaged)
    model = _OPEN_WEIGHTS.get(path)
    if model is None:
        place = (path, 0, 0) if os.path.isfile(path) else _find_in_archive(path)
        model = _OPEN_WEIGHTS[path] = library.open_model(*place)
    return model


def _find_in_archive(path: str) -> tuple[str, int, int]:
    """The zip archive that `path` leads into, and the member's offset and length there."""
    import zipfile  # Slow to import, and needed only by Flet on Android.

    def missing(reason: object) -> Error:
        return Error(
            f"cannot open the weights at {path}: {reason}; load(weights=PATH) takes another copy",
            BAD_WEIGHTS,
        )

    archive = path
    while not os.path.exists(archive) and archive != os.path.dirname(archive):
        archive = os.path.dirname(archive)
    if not os.path.isfile(archive):
        raise missing("no such file")
    try:
        with open(archive, "rb") as file, zipfile.ZipFile(file) as contents:
            member = contents.getinfo(os.path.relpath(path, archive).replace(os.sep, "/"))
            file.seek(member.header_offset)
            lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            offset = file.tell() + sum(lengths)
    except KeyError:
        raise missing("the archive has no such member") from None
    except (OSError, zipfile.BadZipFile, struct.error) as error:
        raise missing(error) from None
    if member.compress_type != zipfile.ZIP_STORED:
        raise missing("they are compressed in the archive, and must be stored to be mapped")
    if not member.file_size:  # To the library, a length of zero means all the rest of the file.
        raise missing("the file is empty")
    return archive, offset, member.file_size
