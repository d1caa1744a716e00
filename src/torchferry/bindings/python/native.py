"""The libraries, models and sessions of torchferry.h, for Python.

This file ships in every wheel: it keeps to the standard library of Python 3.9. It makes no ctypes
callback, which needs executable memory, and does not use `ctypes.pythonapi`.
"""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import Any, NoReturn

from .abi import (
    ABI_VERSION,
    BAD_ARGUMENT,
    BAD_VALUE,
    BAD_WEIGHTS,
    CANCELLED,
    MAX_THREADS,
    NO_BACKEND,
    NO_RESOURCES,
    NOT_RUN,
    RAN_ON_BACKEND,
    RAN_ON_CPU,
    SESSION_CPU,
    SESSION_PORTABLE,
    WEIGHTS_PATH,
    Api,
    ArgumentsError,
    CSessionOptions,
    CWeights,
    Error,
    Handle,
    Image,
    InputError,
    Message,
    c_path,
    failure,
    whole_number,
)
from .calls import NativeMethod
from .fallback import warn_of_fallback
from .tensor import Tensor

__all__ = [
    "ABI_VERSION",
    "BAD_ARGUMENT",
    "BAD_VALUE",
    "BAD_WEIGHTS",
    "CANCELLED",
    "MAX_THREADS",
    "NOT_RUN",
    "NO_BACKEND",
    "NO_RESOURCES",
    "RAN_ON_BACKEND",
    "RAN_ON_CPU",
    "ArgumentsError",
    "Error",
    "InputError",
    "NativeLibrary",
    "NativeModel",
    "NativeSession",
    "Tensor",
]

_OWN_KERNELS = ("cpu", "reference")


class _SessionHandle(Handle):
    may_fall_back = False
    backend_library: bytes | None = None


class NativeLibrary:
    """A loaded library. Raises OSError if the system cannot load `path`.

    It is unloaded once this object, its models and their sessions are all gone.
    """

    def __init__(self, path: str, name: str) -> None:
        self._image = Image(os.fspath(path))
        self._hold = Handle(self._image, lambda _: None)
        try:
            entry = self._image.library[f"{name}_api"]
        except AttributeError:
            raise Error(f"{path} is not the model '{name}': it has no {name}_api") from None
        entry.argtypes, entry.restype = (), c_void_p
        self._api = api = Api.from_address(entry())
        if api.version < ABI_VERSION or api.size < ctypes.sizeof(Api):
            raise Error(f"{path} has interface version {api.version}, not {ABI_VERSION}")
        self.description: dict[str, Any] = json.loads(api.describe())
        entries = self.description["methods"] + self.description["procedures"]
        self._methods = {entry["name"]: NativeMethod(api, entry) for entry in entries}

    def open_model(
        self, weights_path: str | None = None, offset: int = 0, length: int = 0
    ) -> NativeModel:
        """Map the weights from a file or a part of one; with no path, use the embedded ones."""
        weights = None
        if weights_path is not None:
            weights = byref(
                CWeights(
                    size=ctypes.sizeof(CWeights),
                    kind=WEIGHTS_PATH,
                    path=c_path("weights", weights_path),
                    offset=whole_number("offset", offset, 2**63 - 1),
                    length=whole_number("length", length, 2**63 - 1),
                )
            )
        handle, message = Handle(self._image, self._api.model_close), Message()
        status = self._api.model_open(weights, byref(handle), message)
        if status:
            raise failure(status, message)
        return NativeModel(self, handle)


class NativeModel:
    """Mapped weights, which last as long as this object or any of its sessions."""

    is_absence_known = False
    """Whether the user has been told already that this platform lacks the back end."""

    def __init__(self, library: NativeLibrary, handle: Handle) -> None:
        self._library, self._handle = library, handle

    def session(
        self,
        threads: int = 1,
        portable: bool = False,
        backend: str | None = None,
        backend_library: object = None,
    ) -> NativeSession:
        """Open a session. Zero threads means one per fast core, four at most.

        A back end that is named has to open. The library's own may fall back, with a warning.
        """
        api = self._library._api
        if not self._handle:
            raise Error("the model is closed")
        if backend is None and backend_library is not None:
            backend = self._library.description["backend"]
        options = CSessionOptions(
            size=ctypes.sizeof(CSessionOptions),
            threads=whole_number("threads", threads, MAX_THREADS),
            flags=SESSION_PORTABLE * bool(portable) | SESSION_CPU * (backend is not None),
        )
        handle, message = _SessionHandle(self._library._image, api.session_close, self), Message()
        status = api.session_open(self._handle, byref(options), byref(handle), message)
        if status:
            raise failure(status, message)
        session = NativeSession(self, handle, options.threads)
        if backend is not None:
            session.use_backend(backend, backend_library)
        elif not self.is_absence_known:
            session._report_fallback(handle)
        return session


class NativeSession:
    """Working memory, state and threads. Calls from several threads take turns."""

    def __init__(self, model: NativeModel, handle: _SessionHandle, threads: int) -> None:
        self._api, self._methods = model._library._api, model._library._methods
        self._threads = threads
        self.description = model._library.description
        self._handle: _SessionHandle | None = handle
        self.isa: str = self._api.session_isa(handle).decode()

    def run(self, method: str, inputs: Sequence[object]) -> list[Tensor]:
        if method not in self._methods:
            raise InputError(f"no method is named {method!r}; there are {', '.join(self._methods)}")
        return self._methods[method].run(self, inputs)

    def reset(self) -> None:
        """Put the state back as it was at compile time, and restart the random numbers."""
        self._api.session_reset(self._live())

    def seed(self, seed: int) -> None:
        """Restart the random numbers, if the model draws any."""
        number = Tensor([whole_number("seed", seed, 2**63 - 1)], [], "int64")
        if "random.seed" in self._methods:
            self.run("random.seed", [number])

    def initial_seed(self) -> int | None:
        """The seed that repeats the random numbers, or None if the model draws none."""
        if "random.initial_seed" not in self._methods:
            return None
        return int(self.run("random.initial_seed", [])[0].tolist())

    @property
    def backend(self) -> str:
        return self._backend_and_notice(self._live())[0]

    @property
    def backend_notice(self) -> str | None:
        return self._backend_and_notice(self._live())[1]

    def use_backend(self, name: str, library: object = None) -> None:
        """Without `library`, the last one that was named serves again."""
        handle, message = self._live(), Message()
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"backend: expected the name of a back end, got {name!r}")
        if library is not None and self.description["backend"] != "xnnpack":
            raise InputError("only a model that was compiled for xnnpack takes a back end library")
        path = handle.backend_library if library is None else c_path("backend_library", library)
        status = self._api.session_use_backend(handle, name.encode(), path, message)
        handle.may_fall_back = self.backend not in _OWN_KERNELS
        if status:
            raise failure(status, message)
        handle.backend_library = path

    def runners(self, method: str) -> list[int]:
        """For each step: NOT_RUN, RAN_ON_CPU or RAN_ON_BACKEND, as of its latest run."""
        handle, name = self._live(), method.encode()
        count = self._api.session_runners(handle, name, None, 0)
        if count < 0:
            raise InputError(f"no compiled method is named {method!r}")
        runners = (ctypes.c_uint8 * count)()
        self._api.session_runners(handle, name, runners, count)
        return list(runners)

    @property
    def model(self) -> NativeModel:
        model = self._live()._parent
        assert isinstance(model, NativeModel)
        return model

    def sibling(self) -> NativeSession:
        """A new session on the same model, with as many threads and the same back end."""
        return self.model.session(self._threads, False, self.backend, self._live().backend_library)

    def shared(self) -> NativeSession:
        """This very session, which then stays open until both are closed."""
        return NativeSession(self.model, self._live(), self._threads)

    def observe(self, observer: object) -> None:
        """Set a tf_observer, which the caller must keep alive; None ends it."""
        self._api.session_observe(self._live(), observer, None)

    def cancel(self) -> None:
        """End the call that another thread is in, if there is one."""
        self._api.session_cancel(self._live())

    def progress(self) -> float:
        """How much of the latest procedure is done, from 0 to 1."""
        return float(self._api.session_progress(self._live()))

    def close(self) -> None:
        """Free the session: now, or when the calls that have already begun return."""
        self._handle = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a loaded model cannot be copied or pickled; load it again instead")

    def _backend_and_notice(self, handle: _SessionHandle) -> tuple[str, str | None]:
        notice = Message()
        name = self._api.session_backend(handle, notice)
        return name.decode(), notice.value.decode(errors="replace") or None

    def _report_fallback(self, handle: _SessionHandle) -> None:
        name, notice = self._backend_and_notice(handle)
        handle.may_fall_back = name not in _OWN_KERNELS
        if notice:
            warn_of_fallback(f"{self.description['name']}: {notice}")

    def _live(self) -> _SessionHandle:
        handle = self._handle
        if not handle:
            raise Error("the model is closed")
        return handle
