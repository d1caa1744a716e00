"""Checks the options of `compile`, before any slow work."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchferry.capture.export import Method
from torchferry.errors import UsageError

LONGEST_NAME = 64
MOST_EMBEDDED_BYTES = 256 * 2**20
LEAST_BUFFER_LIMIT = 2**14
# Attributes of libraries and sessions, here and in generated packages.
_ATTRIBUTES = """
    backend backend_notice benchmark build close describe estimate_verify_seconds example_inputs
    explain isa labels load losses name package reset run run_flat session signature sources threads
    use_backend verify weights_file
"""
RESERVED_METHODS = frozenset(_ATTRIBUTES.split())


def check_name(what: str, name: object) -> None:
    is_identifier = isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    if not is_identifier or keyword.iskeyword(str(name)) or len(str(name)) > LONGEST_NAME:
        raise UsageError(
            f"{what} {name!r} is not an identifier: use up to {LONGEST_NAME} ASCII letters, "
            "digits and underscores, starting with a letter, and no Python keyword"
        )


def check_choice(option: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise UsageError(
            f"{option}={value!r} is not supported; use {' or '.join(map(repr, choices))}"
        )


def check_buffer_limit(limit: object) -> None:
    if limit is not None and (not isinstance(limit, int) or limit < LEAST_BUFFER_LIMIT):
        raise UsageError(
            f"max_buffer_bytes must be a whole number, {LEAST_BUFFER_LIMIT} or more, not {limit!r}"
        )


def as_arguments(args: Any) -> tuple[Any, ...]:
    if isinstance(args, torch.Tensor | np.ndarray):
        return (args,)
    if not isinstance(args, tuple | list):
        raise UsageError(f"example arguments must be a tuple, not {type(args).__name__}")
    return tuple(args)


def named_methods(methods: Mapping[str, Any] | None) -> dict[str, Method]:
    if not isinstance(methods, Mapping | None):
        raise UsageError('methods must map names to example arguments, as in {"encode": (x,)}')
    named = {}
    for name, call in (methods or {}).items():
        check_name("the method name", name)
        if name in RESERVED_METHODS:
            raise UsageError(f"a method cannot be called {name!r}: libraries use that name")
        call = call if isinstance(call, Method) else Method(call)
        named[name] = Method(as_arguments(call.args), call.kwargs, call.dynamic_shapes)
    return named
