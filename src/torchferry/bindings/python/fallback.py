"""Telling the user that the CPU kernels run in place of a back end."""

from __future__ import annotations

import sys
import warnings
from types import FrameType


class FallbackWarning(RuntimeWarning):
    """The back end is absent or has failed. The CPU kernels carry on, with the same state."""


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def warn_of_fallback(message: str) -> None:
    warn_caller(message, FallbackWarning)


def warn_caller(message: str, category: type[Warning]) -> None:
    """The warning points at the caller's own line, however deep in this package it arises."""
    frame, level = sys._getframe(), 1
    ours = _package(frame)
    while frame.f_back and _package(frame) in (ours, "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
