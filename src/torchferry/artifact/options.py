"""The options of a build, which every `compile_*` checks before any slow work."""

import keyword
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchferry.artifact.backend_choice import LibraryPath, checked_library
from torchferry.backends import BACKENDS
from torchferry.errors import UsageError
from torchferry.quant import FORMATS

Progress = Callable[[str], None]

LONGEST_NAME = 64
LEAST_BUFFER_LIMIT = 2**14


def check_name(what: str, name: object) -> None:
    is_identifier = isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    if not is_identifier or keyword.iskeyword(str(name)) or len(str(name)) > LONGEST_NAME:
        raise UsageError(
            f"{what} {name!r} is not an identifier: use up to {LONGEST_NAME} ASCII letters, "
            "digits and underscores, starting with a letter, and no Python keyword"
        )


def check_choice(option: str, value: object, choices: Sequence[str | None]) -> None:
    if value not in choices:
        raise UsageError(
            f"{option}={value!r} is not supported; use {' or '.join(map(repr, choices))}"
        )


@dataclass(frozen=True, kw_only=True)
class Options:
    name: str = "model"
    description: str = ""
    labels: Sequence[str] = ()
    quantize: str | None = None
    weights: str | None = None
    max_buffer_bytes: int | None = None
    backend: str = "cpu"
    backend_library: LibraryPath = None
    """For this machine. It is made absolute."""
    progress: Progress | None = None

    def __post_init__(self) -> None:
        check_name("the model name", self.name)
        check_choice("quantize", self.quantize, (None, *FORMATS))
        check_choice("weights", self.weights, (None, "embedded", "file"))
        check_choice("backend", self.backend, tuple(BACKENDS))
        path, limit = checked_library(self.backend, self.backend_library), self.max_buffer_bytes
        if path and not path.is_file():
            raise UsageError(f"the back end's library {path} is not a file")
        if limit is not None and (not isinstance(limit, int) or limit < LEAST_BUFFER_LIMIT):
            raise UsageError(
                f"max_buffer_bytes must be a whole number, {LEAST_BUFFER_LIMIT} or more, "
                f"not {limit!r}"
            )
        object.__setattr__(self, "backend_library", path)
        object.__setattr__(self, "description", str(self.description))

    def say(self, message: str) -> None:
        if self.progress:
            self.progress(message)


def as_arguments(args: Any) -> tuple[Any, ...]:
    if isinstance(args, torch.Tensor | np.ndarray):
        return (args,)
    if not isinstance(args, tuple | list):
        raise UsageError(f"example arguments must be a tuple, not {type(args).__name__}")
    return tuple(args)
