"""Compile a PyTorch program into one small native library."""

import importlib
from typing import TYPE_CHECKING, Any

from torchferry.errors import (
    BackendError,
    BuildError,
    EmulatorError,
    Error,
    InputError,
    MismatchError,
    UnsupportedError,
    UsageError,
)

if TYPE_CHECKING:
    from torchferry.api.library import Library
    from torchferry.artifact.session import Session
    from torchferry.bindings.python.fallback import FallbackWarning
    from torchferry.bindings.python.pyro_fits import ConvergenceWarning
    from torchferry.capture.export import Method
    from torchferry.check.report import Report
    from torchferry.importers.model_files import load_torchscript
    from torchferry.programs.llm.compile import compile_llm
    from torchferry.programs.llm.session import LlmSession
    from torchferry.programs.plain import compile
    from torchferry.programs.pyro.compile import compile_pyro
    from torchferry.programs.pyro.session import PyroSession
    from torchferry.programs.training.compile import compile_training
    from torchferry.programs.training.session import TrainingSession

__all__ = [
    "BackendError",
    "BuildError",
    "ConvergenceWarning",
    "EmulatorError",
    "Error",
    "FallbackWarning",
    "InputError",
    "Library",
    "LlmSession",
    "Method",
    "MismatchError",
    "PyroSession",
    "Report",
    "Session",
    "TrainingSession",
    "UnsupportedError",
    "UsageError",
    "compile",
    "compile_llm",
    "compile_pyro",
    "compile_training",
    "load_torchscript",
]

# Imported on first use: PyTorch takes seconds to load, and some commands never need it.
_MODULES = {
    "compile": "programs.plain",
    "compile_pyro": "programs.pyro.compile",
    "PyroSession": "programs.pyro.session",
    "compile_training": "programs.training.compile",
    "TrainingSession": "programs.training.session",
    "compile_llm": "programs.llm.compile",
    "LlmSession": "programs.llm.session",
    "Library": "api.library",
    "Report": "check.report",
    "Session": "artifact.session",
    "Method": "capture.export",
    "load_torchscript": "importers.model_files",
    "FallbackWarning": "bindings.python.fallback",
    "ConvergenceWarning": "bindings.python.pyro_fits",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'torchferry' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torchferry.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
