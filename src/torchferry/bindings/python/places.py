"""The places where an app's packager may have put a package's library."""

from __future__ import annotations

import os
import sys


def library_paths(folder: str, file: str, failures: list[str]) -> list[str]:
    """The paths to try, in order. `failures` gains a line for a place that could not be read."""
    beside = os.path.join(folder, file)
    marker = os.path.splitext(beside)[0] + ".fwork"
    try:
        frameworks = _framework_paths(marker)
    except (OSError, UnicodeError) as error:
        frameworks = []
        failures.append(f"{marker}: {getattr(error, 'strerror', error)}")
    # Flet on Android moves the library into the app's own folder, where the bare name finds it.
    return [*frameworks, beside, file]


def _framework_paths(marker: str) -> list[str]:
    """On iOS the library moves into a framework, and leaves a marker with its path in the app."""
    with open(marker, encoding="utf-8") as file:
        relative = file.read().strip()
    # An app that embeds Python need not set sys.executable; dyld always knows the app's folder.
    apps = [os.path.dirname(sys.executable)] if sys.executable else []
    return [os.path.join(app, relative) for app in (*apps, "@executable_path")]
