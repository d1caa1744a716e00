"""Turning autograd's recording off and on, as context managers and as decorators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from .._core.modes import thread


def is_grad_enabled() -> bool:
    return thread.records


def is_inference_mode_enabled() -> bool:
    return thread.infers


def is_anomaly_enabled() -> bool:
    return thread.detects_anomalies


class _Switch:
    """Sets some of this thread's modes."""

    _settings: dict[str, bool]
    _before: tuple[dict[str, bool], ...] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and callable(args[0]):  # a decorator without parentheses
            return cls()(args[0])
        return super().__new__(cls)

    def __enter__(self) -> None:
        self._before += ({name: getattr(thread, name) for name in self._settings},)
        vars(thread).update(self._settings)

    def __exit__(self, *_: object) -> None:
        vars(thread).update(self._before[-1])
        self._before = self._before[:-1]

    def clone(self) -> _Switch:
        switch = _Switch()
        switch._settings = self._settings
        return switch

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.clone():
                return function(*args, **kwargs)

        @functools.wraps(function)
        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            inner = function(*args, **kwargs)
            resume, sent = inner.send, None
            while True:
                try:
                    with self.clone():
                        value = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = inner.send, (yield value)
                except BaseException as error:
                    resume, sent = inner.throw, error

        return generate if inspect.isgeneratorfunction(function) else call


class _Setter(_Switch):
    """Takes effect when it is made, so that a plain call sets the mode for good."""

    def _set(self, **settings: bool) -> None:
        self._settings = settings
        super().__enter__()

    def __enter__(self) -> None:
        if not self._before:
            super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return super().__call__(function)


class no_grad(_Switch):
    def __init__(self) -> None:
        self._settings = {"records": False}


class enable_grad(_Switch):
    def __init__(self) -> None:
        self._settings = {"records": True}


class set_grad_enabled(_Setter):
    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled(): 'mode' must be bool, not {type(mode).__name__}")
        self._set(records=mode)


class inference_mode(_Switch):
    """As `no_grad`. Its tensors are ordinary ones, which autograd may use later."""

    def __init__(self, mode: bool = True) -> None:
        self._settings = {"records": not mode, "infers": mode}


class detect_anomaly(_Switch):
    """The backward pass raises at the first gradient with a NaN."""

    def __init__(self, check_nan: bool = True) -> None:
        self._settings = {"detects_anomalies": check_nan}


class set_detect_anomaly(_Setter):
    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._set(detects_anomalies=mode and check_nan)
