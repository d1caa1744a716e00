"""Checkpoints as files. This ships in wheels: it keeps to the standard library of Python 3.9."""

from __future__ import annotations

import contextlib
import os

from .native import InputError, NativeSession


def save(session: NativeSession, path: str | os.PathLike[str]) -> None:
    """The path holds its old contents or the whole checkpoint, even if the power fails."""
    destination = os.path.realpath(os.fsdecode(path))  # a link goes on pointing at it
    folder = os.path.dirname(destination)
    (checkpoint,) = session.run("state.save", [])
    partial = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            with contextlib.suppress(OSError):
                os.chmod(partial, os.stat(destination).st_mode & 0o777)
            file.write(checkpoint.data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, destination)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
    with contextlib.suppress(OSError):  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def restore(session: NativeSession, path: str | os.PathLike[str]) -> None:
    with open(os.fspath(path), "rb") as file:
        contents = file.read()
    try:
        session.run("state.restore", [contents])
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}", error.status) from None
