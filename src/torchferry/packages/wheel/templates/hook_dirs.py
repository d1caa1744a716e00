"""Tells PyInstaller where this package's hook is."""

import os


def hook_dirs() -> list[str]:
    return [os.path.dirname(os.path.abspath(__file__))]
