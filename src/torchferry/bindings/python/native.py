"""The libraries, models and sessions of torchferry.h, for Python.

It makes no ctypes callback, which needs executable memory, and does not use `ctypes.pythonapi`.
"""

# ruff: noqa: B905 (Python 3.9 has no strict zip)
from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int64, c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from . import abi
from .errors import ArgumentsError, Error, InputError, c_path, failure, whole_number
from .fallback import warn_of_fallback
from .handles import Handle, Image
from .tensor import Tensor, View, adopt, view_of, writable_address

if TYPE_CHECKING:
    from .procedures import Schema, Wrap

_CACHED_LAYOUTS = 64


class _SessionHandle(Handle):
    may_fall_back = False
    backend_library: bytes | None = None


class NativeLibrary:
    """A loaded library. Raises OSError if the system cannot load `path`.

    It is unloaded once this object, its models and their sessions are all gone. Without its
    `schema`, procedures can only be run with their inputs in order.
    """

    def __init__(self, path: str, name: str, schema: Schema | None = None) -> None:
        self._schema = schema
        self._image = Image(os.fspath(path))
        self._hold = Handle(self._image, lambda _: None)
        try:
            entry = self._image.library[f"{name}_api"]
        except AttributeError:
            raise Error(f"{path} is not the model '{name}': it has no {name}_api") from None
        entry.argtypes, entry.restype = (), c_void_p
        self._api = api = abi.tf_api.from_address(entry())
        if api.version < abi.ABI_VERSION or api.size < ctypes.sizeof(abi.tf_api):
            raise Error(f"{path} has interface version {api.version}, not {abi.ABI_VERSION}")
        self.description: dict[str, Any] = json.loads(api.describe())
        entries = self.description["methods"] + self.description["procedures"]
        self._methods = {entry["name"]: _Method(api, entry) for entry in entries}

    def open_model(
        self, weights_path: str | None = None, offset: int = 0, length: int = 0
    ) -> NativeModel:
        """Map the weights from a file or a part of one; with no path, use the embedded ones."""
        weights = None
        if weights_path is not None:
            weights = byref(
                abi.tf_weights(
                    size=ctypes.sizeof(abi.tf_weights),
                    kind=abi.WEIGHTS_PATH,
                    path=c_path("weights", weights_path),
                    offset=whole_number("offset", offset, 2**63 - 1),
                    length=whole_number("length", length, 2**63 - 1),
                )
            )
        handle, message = Handle(self._image, self._api.model_close), abi.tf_error()
        status = self._api.model_open(weights, byref(handle), byref(message))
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
        options = abi.tf_session_options(
            size=ctypes.sizeof(abi.tf_session_options),
            threads=whole_number("threads", threads, abi.MAX_THREADS),
            flags=abi.SESSION_PORTABLE * bool(portable) | abi.SESSION_CPU * (backend is not None),
        )
        handle, message = (
            _SessionHandle(self._library._image, api.session_close, self),
            abi.tf_error(),
        )
        status = api.session_open(self._handle, byref(options), byref(handle), byref(message))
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
        self._schema, self._threads = model._library._schema, threads
        self.description = model._library.description
        self._handle: _SessionHandle | None = handle
        self.isa: str = self._api.session_isa(handle).decode()

    def run(self, method: str, inputs: Sequence[object]) -> list[Tensor]:
        if method not in self._methods:
            raise InputError(f"no method is named {method!r}; there are {', '.join(self._methods)}")
        return self._methods[method].run(self, inputs)

    @property
    def schema(self) -> Schema:
        if self._schema is None:
            raise Error("the library was loaded without the schema of its procedures")
        return self._schema

    def call(
        self, procedure: str, given: Mapping[str, object], wrap: Wrap = lambda tensor: tensor
    ) -> dict[str, Any]:
        """Run a procedure, with its inputs and outputs by name."""
        outputs = self.run(procedure, self.schema.pack(procedure, **given))
        return self.schema.unpack(procedure, outputs, wrap)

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
        handle, message = self._live(), abi.tf_error()
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"backend: expected the name of a back end, got {name!r}")
        path = handle.backend_library if library is None else c_path("backend_library", library)
        status = self._api.session_use_backend(handle, name.encode(), path, byref(message))
        handle.may_fall_back = self.backend != "cpu"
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
        notice = abi.tf_error()
        name = self._api.session_backend(handle, byref(notice))
        return name.decode(), notice.message.decode(errors="replace") or None

    def _report_fallback(self, handle: _SessionHandle) -> None:
        name, notice = self._backend_and_notice(handle)
        handle.may_fall_back = name != "cpu"
        if notice:
            warn_of_fallback(f"{self.description['name']}: {notice}")

    def _live(self) -> _SessionHandle:
        handle = self._handle
        if not handle:
            raise Error("the model is closed")
        return handle


class _Layout(NamedTuple):
    """The C structures for one combination of shapes and strides, without data pointers."""

    inputs: ctypes.Array[abi.tf_input]
    outputs: ctypes.Array[abi.tf_output]
    sizes: list[ctypes.Array[c_int64]]  # what `inputs` points to


class _Method:
    """Turns Python arguments into one method's C arguments."""

    def __init__(self, api: abi.tf_api, description: dict[str, Any]) -> None:
        self._name: str = description["name"]
        self._c_name = self._name.encode()
        self._inputs = [(i["name"], i["dtype"], tuple(i["shape"])) for i in description["inputs"]]
        self._output_dtypes = [output["dtype"] for output in description["outputs"]]
        self._input_array = abi.tf_input * len(self._inputs)
        self._output_array = abi.tf_output * len(self._output_dtypes)
        self._measure, self._run = api.measure, api.run_slice
        self._layouts: dict[object, _Layout] = {}

    def run(self, session: NativeSession, values: Sequence[object]) -> list[Tensor]:
        views = self._views(values)
        key = tuple([view[2:4] for view in views])
        layout = self._layouts.get(key) or self._new_layout(session, key, views)

        # Each call fills in its own copies, so that threads share nothing that changes.
        inputs = self._input_array.from_buffer_copy(layout.inputs)
        for index, view in enumerate(views):
            inputs[index].data = view[0]
        outputs = self._output_array.from_buffer_copy(layout.outputs)
        results = []
        for index, dtype in enumerate(self._output_dtypes):
            output = outputs[index]
            try:
                memory = bytearray(output.bytes or 1)
            except (MemoryError, OverflowError):
                refusal = f"{self._name}: the system refused {output.bytes} bytes for an output"
                raise Error(refusal, abi.NO_RESOURCES) from None
            output.data = address = writable_address(memory)
            results.append((output, memory, address, dtype))

        ticket = abi.tf_ticket()
        # Not before, or a kept traceback of bad arguments would hold the session open.
        handle, place = session._live(), byref(ticket)
        arguments = handle, self._c_name, inputs, len(views), outputs, len(results), place
        try:
            # Python acts on Ctrl-C only between C calls, so a long call comes in slices.
            while (status := self._run(*arguments)) == abi.UNFINISHED:
                ticket.is_patient = not _handles_signals()
        except BaseException:
            ticket.is_unwanted = True
            self._run(*arguments)
            raise
        if handle.may_fall_back:
            session._report_fallback(handle)
        if status:
            raise failure(status, ticket.error)
        return [
            adopt(memory, address, tuple(output.shape[: output.rank]), dtype)
            for output, memory, address, dtype in results
        ]

    def _views(self, values: Sequence[object]) -> list[View]:
        if len(values) != len(self._inputs):
            names = [name for name, _, _ in self._inputs]
            expected = f"{len(names)} input{'s' * (len(names) != 1)} ({', '.join(names)})"
            raise ArgumentsError(f"{self._name}: expected {expected}, got {len(values)}")
        views = []
        for value, (name, dtype, shape) in zip(values, self._inputs):
            try:
                view = view_of(value, dtype, shape)
            except ValueError as error:
                raise InputError(f"{name}: {error}") from None
            if view[1] != dtype or len(view[2]) != len(shape):
                raise InputError(f"{name}: {_mismatch(view, dtype, shape)}")
            views.append(view)
        return views

    def _new_layout(self, session: NativeSession, key: object, views: list[View]) -> _Layout:
        session._live()  # or the library may be unloaded
        layout = _Layout(self._input_array(), self._output_array(), [])
        for entry, (address, dtype, shape, strides, _) in zip(layout.inputs, views):
            sizes = (c_int64 * (2 * abi.MAX_RANK))(*shape, *(strides or ()))
            layout.sizes.append(sizes)
            entry.data, entry.dtype, entry.rank = address, abi.DTYPE_CODES[dtype], len(shape)
            entry.shape = ctypes.addressof(sizes)
            if strides:
                entry.strides = entry.shape + len(shape) * ctypes.sizeof(c_int64)
        message = abi.tf_error()
        status = self._measure(
            self._c_name,
            layout.inputs,
            len(views),
            layout.outputs,
            len(layout.outputs),
            byref(message),
        )
        if status:
            raise failure(status, message)
        if len(self._layouts) >= _CACHED_LAYOUTS:
            self._layouts = {}
        if "." not in self._name:  # a procedure's outputs depend on its inputs' values
            self._layouts[key] = layout
        return layout


def _handles_signals() -> bool:
    import threading  # only long calls pay for the import

    return threading.current_thread() is threading.main_thread()


def _mismatch(view: View, dtype: str, shape: Sequence[int | str]) -> str:
    _, found_dtype, found_shape, _, _ = view
    sizes = f"[{', '.join(map(str, shape))}]"
    text = f"expected {dtype}{sizes}, got {found_dtype}{list(found_shape)}"
    if len(found_shape) == 1 and found_dtype in (dtype, "uint8"):
        text += f'; to give flat data or raw bytes a shape, pass Tensor(data, {sizes}, "{dtype}")'
    return text
