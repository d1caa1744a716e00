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
    from torchferry.api.llm import compile_llm
    from torchferry.api.llm_library import LlmLibrary, LlmSession
    from torchferry.api.pipeline import compile
    from torchferry.api.pyro import compile_pyro
    from torchferry.api.pyro_library import PyroLibrary, PyroSession
    from torchferry.api.report import Report
    from torchferry.api.session import Session
    from torchferry.api.training import compile_training
    from torchferry.api.training_library import TrainingLibrary, TrainingSession
    from torchferry.capture.export import Method
    from torchferry.capture.model_files import load_torchscript
    from torchferry.runtime.fallback import FallbackWarning
    from torchferry.runtime.pyro_fits import ConvergenceWarning

__all__ = [
    "BackendError",
    "BuildError",
    "ConvergenceWarning",
    "EmulatorError",
    "Error",
    "FallbackWarning",
    "InputError",
    "Library",
    "LlmLibrary",
    "LlmSession",
    "Method",
    "MismatchError",
    "PyroLibrary",
    "PyroSession",
    "Report",
    "Session",
    "TrainingLibrary",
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
    "compile": "api.pipeline",
    "compile_pyro": "api.pyro",
    "PyroLibrary": "api.pyro_library",
    "PyroSession": "api.pyro_library",
    "compile_training": "api.training",
    "TrainingLibrary": "api.training_library",
    "TrainingSession": "api.training_library",
    "compile_llm": "api.llm",
    "LlmLibrary": "api.llm_library",
    "LlmSession": "api.llm_library",
    "Library": "api.library",
    "Report": "api.report",
    "Session": "api.session",
    "Method": "capture.export",
    "load_torchscript": "capture.model_files",
    "FallbackWarning": "runtime.fallback",
    "ConvergenceWarning": "runtime.pyro_fits",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'torchferry' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torchferry.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
