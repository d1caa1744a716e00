"""The object that a package's `load` returns."""

# ruff: noqa: B905 (Python 3.9 has no strict zip)
from __future__ import annotations

import copy
import functools
import math
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, SupportsIndex, TypeVar, overload

from .errors import ArgumentsError, InputError
from .native import NativeSession
from .tensor import Tensor
from .torch_tensors import like_inputs, wrap_like

_Self = TypeVar("_Self")


class Outputs(tuple[Tensor, ...]):
    """A method's outputs, by position, or by name as an attribute or a key."""

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Tensor: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Tensor, ...]: ...
    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in vars(self):
            raise KeyError(f"no output is named {key!r}; there are {', '.join(vars(self))}")
        return vars(self)[key]

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class Timing(NamedTuple):
    median_ms: float
    least_ms: float
    first_ms: float
    """A new session's first call, which also brings memory in. The others leave it out."""
    calls: int
    isa: str
    backend: str = "cpu"

    def __str__(self) -> str:
        backend = "" if self.backend == "cpu" else f", {self.backend}"
        return (
            f"{self.median_ms:.3f} ms (median of {self.calls} calls; least {self.least_ms:.3f}, "
            f"first {self.first_ms:.3f}; {self.isa}{backend})"
        )


def _ones(description: dict[str, Any]) -> list[Tensor]:
    """Not zeros, which would mask every token out, and leave their pages untouched."""
    tensors = []
    for entry, shape in zip(description["inputs"], description["example_shapes"]):
        one = Tensor([1], [1], entry["dtype"]).data.tobytes()
        tensors.append(Tensor(one * math.prod(shape), shape, entry["dtype"]))
    return tensors


def _call_procedure(
    session: NativeSession, name: str, given: Mapping[str, object]
) -> dict[str, Any]:
    inputs = session.schema.pack(name, **given)
    return session.schema.unpack(name, session.run(name, inputs), wrap_like(inputs))


class _Method:
    # It refers to the session and not to the model, so that no cycle delays freeing them.
    def __init__(self, session: NativeSession, description: dict[str, Any]) -> None:
        self._session = session
        self._name = description["name"]
        self._inputs = [entry["name"] for entry in description["inputs"]]
        self._outputs = [entry["name"] for entry in description["outputs"]]

    def __call__(self, /, *args: object, **kwargs: object) -> Tensor | Outputs | None:
        inputs = self._in_order(args, kwargs) if kwargs else args
        tensors = like_inputs(self._name, self._session.run(self._name, inputs), inputs)
        if len(tensors) < 2:
            return tensors[0] if tensors else None
        outputs = Outputs(tensors)
        vars(outputs).update(zip(self._outputs, tensors))
        return outputs

    def _in_order(self, args: tuple[object, ...], kwargs: dict[str, object]) -> list[object]:
        rest = self._inputs[len(args) :]
        for name in kwargs:
            if name not in self._inputs:
                raise ArgumentsError(f"{self} has no input named {name!r}")
            if name not in rest:
                raise ArgumentsError(f"{self} was given input '{name}' twice")
        for name in rest:
            if name not in kwargs:
                raise ArgumentsError(f"{self} was not given input '{name}'")
        return [*args, *(kwargs[name] for name in rest)]

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(self._inputs)})"


class Model:
    """A model with its own state and threads. Call it, or one of its named methods.

    Given a tensor of torchferry's eager torch, a method returns such tensors.
    Calls release the GIL. Those from several threads take turns; load again to run in parallel.
    """

    labels: tuple[str, ...]
    """The names of the classes, by index. Empty if the model has none."""
    signature: dict[str, Any]
    """The methods, with the names, dtypes, shapes and bounds of their inputs and outputs."""

    def __init__(self, session: NativeSession, description: dict[str, Any]) -> None:
        self.labels = tuple(description["labels"])
        self.signature = copy.deepcopy(description)
        methods = {entry["name"]: _Method(session, entry) for entry in description["methods"]}
        vars(self).update(methods)
        self._call_procedure = functools.partial(_call_procedure, session)
        self._session, self._default = session, next(iter(methods.values()))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._default(*args, **kwargs)

    def benchmark(self, *inputs: object, method: str | None = None, seconds: float = 2.0) -> Timing:
        """Time a method on this device, in a session of its own: the state stays as it is.

        Without `inputs`, it is given ones, in the shapes that the model was compiled with.
        """
        entries = {entry["name"]: entry for entry in self.signature["methods"]}
        name = next(iter(entries)) if method is None else method
        if not 0 <= seconds <= 3600:
            raise InputError(f"seconds: expected 0 to 3600, got {seconds!r}")
        arguments = inputs or (_ones(entries[name]) if name in entries else ())
        session, times = self._session.sibling(), list[float]()
        end = time.perf_counter() + seconds
        while len(times) < 2 or time.perf_counter() < end:
            start = time.perf_counter()
            session.run(name, arguments)
            times.append(1000 * (time.perf_counter() - start))
        first, *later = times
        later.sort()
        return Timing(
            later[len(later) // 2], later[0], first, len(later), session.isa, session.backend
        )

    @property
    def backend(self) -> str:
        """The back end in use: "cpu" once the model has fallen back."""
        return self._session.backend

    @property
    def backend_notice(self) -> str | None:
        """Why the CPU kernels have taken over from the back end, if they have."""
        return self._session.backend_notice

    def use_backend(self, name: str, library: str | os.PathLike[str] | None = None) -> None:
        """Switch between "cpu" and the back end that was compiled in; the state stays.

        `library` is the path of the library that the back end loads. If the back end fails to
        open, the CPU kernels carry on.
        """
        self._session.use_backend(name, library)

    def reset(self) -> None:
        """Put the state back as it was at compile time.

        Random numbers start again from the last `seed` that was given, or else from a new one.
        """
        self._session.reset()

    def seed(self, seed: int) -> None:
        """Restart the random numbers. Until then, the seed comes from the system's entropy."""
        self._session.seed(seed)

    def initial_seed(self) -> int | None:
        """The seed that repeats the random numbers, or None if the model draws none."""
        return self._session.initial_seed()

    def cancel(self) -> None:
        """End the call that another thread is in. It raises an Error, and changes no state."""
        self._session.cancel()

    def close(self) -> None:
        """Free memory and threads: now, or when the calls that have already begun return."""
        self._session.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
