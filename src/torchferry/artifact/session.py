"""Calling a compiled model on this machine, with PyTorch's structures in and out."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MethodType, TracebackType
from typing import Any, Self

import numpy as np

from torchferry.bindings.python import abi, errors
from torchferry.bindings.python.native import NativeSession
from torchferry.bindings.python.tensor import Tensor
from torchferry.capture.structure import Structure
from torchferry.errors import BackendError, Error, InputError
from torchferry.halves import as_tensor
from torchferry.ir.dtype import DType
from torchferry.ir.value import Array

CONTROLS = ("seed", "initial_seed", "cancel")
"""Not ordinary methods of a session, so that the model's own of these names come first."""


def translated(error: errors.Error) -> Error:
    if error.status == abi.NO_BACKEND:
        return BackendError(str(error))
    if not isinstance(error, errors.InputError):
        return Error(str(error))
    refusal = InputError(str(error))
    refusal.is_about_values = error.status == abi.BAD_VALUE
    return refusal


@contextlib.contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except errors.Error as error:
        raise translated(error) from None


def _as_array(output: Tensor) -> Array:
    return np.frombuffer(output.data, DType[output.dtype].numpy).reshape(output.shape)


class Session:
    """One copy of a model's state, working memory and threads. Methods are attributes."""

    def __init__(self, native: NativeSession, structures: Mapping[str, Structure]) -> None:
        self._native, self._structures = native, structures

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(next(iter(self._structures)), *args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in vars(self).get("_structures", ()):
            return functools.partial(self.run, name)
        if name in CONTROLS:
            control: Callable[..., Any] = getattr(self, f"_{name}")
            return control
        native = vars(self).get("_native")
        if native and not name.startswith("_") and name in vars(native.schema.methods):
            return MethodType(getattr(native.schema.methods, name), self)
        raise AttributeError(f"the model has no method {name!r}")

    def __dir__(self) -> Iterable[str]:
        procedures = [name for name in vars(self._native.schema.methods) if name[0] != "_"]
        methods = filter(str.isidentifier, self._structures)
        return {*super().__dir__(), *methods, *CONTROLS, *procedures}

    def run(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if method not in self._structures:
            raise InputError(f"no method {method!r}; the model has {', '.join(self._structures)}")
        structure = self._structures[method]
        outputs = self.run_flat(method, structure.flatten(args, kwargs))
        return structure.unflatten([as_tensor(output) for output in outputs])

    def run_flat(self, method: str, inputs: Sequence[Any]) -> list[Array]:
        """As on a device: a list of arrays in, and a list out."""
        try:
            return [_as_array(output) for output in self._native.run(method, inputs)]
        except errors.Error as error:
            raise translated(error) from None

    def _call_procedure(self, name: str, given: Mapping[str, object]) -> dict[str, Any]:
        with translating():
            return self._native.call(name, given, lambda output: as_tensor(_as_array(output)))

    def reset(self) -> None:
        """Put the state back as it was at compile time.

        Random numbers start again from the last `seed` that was given, or else from a new one.
        """
        with translating():
            self._native.reset()

    def _seed(self, seed: int) -> None:
        """Restart the random numbers. Until then, the seed comes from the system's entropy."""
        with translating():
            self._native.seed(seed)

    def _initial_seed(self) -> int | None:
        """The seed that repeats the random numbers, or None if the model draws none."""
        with translating():
            return self._native.initial_seed()

    def _cancel(self) -> None:
        """End the call that another thread is in. It raises an Error, and changes no state."""
        with translating():
            self._native.cancel()

    def close(self) -> None:
        self._native.close()

    @property
    def isa(self) -> str:
        """The instruction set in use."""
        return self._native.isa

    @property
    def backend(self) -> str:
        """The back end in use: "cpu" once the session has fallen back."""
        with translating():
            return self._native.backend

    @property
    def backend_notice(self) -> str | None:
        """Why the session has fallen back to the CPU kernels, if it has."""
        with translating():
            return self._native.backend_notice

    def use_backend(self, name: str, library: str | os.PathLike[str] | None = None) -> None:
        """Switch between "cpu" and the back end that was compiled in; the state stays.

        `library` is the one that it loads. After a BackendError, the session is on the CPU kernels.
        """
        path = os.path.expanduser(library) if isinstance(library, str | os.PathLike) else library
        with translating():
            self._native.use_backend(name, path)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()
