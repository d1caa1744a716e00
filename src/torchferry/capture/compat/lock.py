"""Tracing patches PyTorch for the whole process, and eager runs borrow the user's model, so
threads take turns at both."""

import contextlib
import os
import threading
from collections.abc import Iterator

_lock = threading.RLock()


def _renew_lock() -> None:
    """The thread that held it does not exist in a forked child."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def torch_lock() -> Iterator[None]:
    """Also a decorator, and may be nested."""
    with _lock:
        yield
