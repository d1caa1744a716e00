"""`torch.save` and `torch.load`, in PyTorch's formats."""

from __future__ import annotations

import os
import pickle
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, TypeAlias

from .._core.placement import LAYOUTS, device, layout
from .._missing import fallback, refusal
from . import _archive, _legacy, _weights_only
from ._storages import Loading, Pickled
from ._weights_only import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]

DEFAULT_PROTOCOL = 2
MAP_LOCATION: TypeAlias = Callable[[Any, str], Any] | device | str | dict[str, str] | None
FILE_LIKE: TypeAlias = str | os.PathLike[str] | IO[bytes]


def save(
    obj: object,
    f: FILE_LIKE,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    write = _archive.write if _use_new_zipfile_serialization else _legacy.write
    if not isinstance(f, (str, os.PathLike)) and not hasattr(f, "write"):
        raise AttributeError("expected 'f' to be a path, or a file with a 'write' attribute")
    pickled = Pickled(obj, pickle_module, pickle_protocol, legacy=write is _legacy.write)
    if isinstance(f, (str, os.PathLike)):
        with _replacing(os.fspath(f)) as file:
            write(pickled, file)
    else:
        write(pickled, f)


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """The new file takes the name only once it is whole."""
    folder = os.path.dirname(os.path.realpath(path))
    exists = os.path.exists(path)
    if not exists and not os.path.isdir(folder):
        raise RuntimeError(f"Parent directory {os.path.dirname(path)} does not exist.")
    is_replaceable = os.path.isfile(path) and all(os.access(p, os.W_OK) for p in (path, folder))
    if exists and not is_replaceable:  # a pipe, say
        with open(path, "wb") as file:
            yield file
        return
    partial = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            if exists:
                with suppress(OSError):  # not every file system has modes
                    shutil.copymode(path, partial)
            yield file
        os.replace(partial, os.path.realpath(path))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def load(
    f: FILE_LIKE,
    map_location: MAP_LOCATION = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    if _is_set("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        weights_only = True
    elif weights_only is None:
        weights_only = pickle_module is None and not _is_set("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    if weights_only and pickle_module is not None:
        raise RuntimeError("Can not safely load weights when explicit pickle_module is specified")
    unpickler = _weights_only.Unpickler if weights_only else (pickle_module or pickle).Unpickler
    loading = Loading(unpickler, {"encoding": "utf-8", **pickle_load_args}, map_location)

    with ExitStack() as stack:
        if isinstance(f, (str, os.PathLike)):
            file: IO[bytes] = stack.enter_context(open(f, "rb"))
        elif mmap:
            raise ValueError("f must be a file path in order to use the mmap argument")
        elif not hasattr(f, "seek"):
            raise AttributeError("You can only torch.load from a path, or a file that can seek")
        else:
            file = f
        start = file.tell()
        head = file.read(512)
        file.seek(start)
        if not head:
            raise EOFError("the checkpoint is empty")
        if head.startswith(b"PK\x03\x04"):
            return _archive.read(file, loading, mmap=bool(mmap))
        if head[257:262] == b"ustar":
            raise NotImplementedError(refusal("torch.load of PyTorch 0.1's tar format"))
        if mmap:
            raise RuntimeError("mmap can only be used with checkpoints in the zip format")
        return _legacy.read(file, loading)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "y", "yes", "true")


def _get_layout(name: str) -> layout:
    return LAYOUTS[name.removeprefix("torch.")]


__getattr__ = fallback(__name__)
