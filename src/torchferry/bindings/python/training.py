"""Checkpoints as files."""

from __future__ import annotations

import contextlib
import os

from . import model
from .errors import InputError
from .native import NativeSession

__all__: list[str] = []


def save(session: NativeSession, path: str | os.PathLike[str]) -> None:
    """The path holds its old contents or the whole checkpoint, even if the power fails."""
    destination = os.path.realpath(os.fsdecode(path))  # a link goes on pointing at it
    folder = os.path.dirname(destination)
    checkpoint = session.call("state.save", {})["checkpoint"]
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
        session.call("state.restore", {"checkpoint": contents})
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}", error.status) from None


class Model(model.Model):
    """Call `step` to train it, and call it to predict with the weights that it has by then."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that training has changed to a safetensors file, atomically."""
        save(self._session, path)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Resume from what `save` wrote. A damaged or foreign file is refused: nothing changes."""
        restore(self._session, path)
