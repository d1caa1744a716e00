"""One call of a method: Python's arguments in, tensors out.

This file ships in every wheel: it keeps to the standard library of Python 3.9.
"""

# ruff: noqa: B905 (Python 3.9 has no strict zip)
from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int64
from typing import TYPE_CHECKING, Any, NamedTuple

from .abi import (
    NO_RESOURCES,
    UNFINISHED,
    Api,
    ArgumentsError,
    CInput,
    COutput,
    Error,
    InputError,
    Message,
    Ticket,
    failure,
)
from .elements import DTYPES, MAX_RANK
from .tensor import Tensor, View, adopt, view_of, writable_address

if TYPE_CHECKING:
    from .native import NativeSession

_CACHED_LAYOUTS = 64


class _Layout(NamedTuple):
    """The C structures for one combination of shapes and strides, without data pointers."""

    inputs: ctypes.Array[CInput]
    outputs: ctypes.Array[COutput]
    sizes: list[ctypes.Array[c_int64]]  # what `inputs` points to


class NativeMethod:
    """Turns Python arguments into one method's C arguments."""

    def __init__(self, api: Api, description: dict[str, Any]) -> None:
        self._name: str = description["name"]
        self._c_name = self._name.encode()
        self._inputs = [(i["name"], i["dtype"], tuple(i["shape"])) for i in description["inputs"]]
        self._output_dtypes = [output["dtype"] for output in description["outputs"]]
        self._input_array = CInput * len(self._inputs)
        self._output_array = COutput * len(self._output_dtypes)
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
                raise Error(refusal, NO_RESOURCES) from None
            output.data = address = writable_address(memory)
            results.append((output, memory, address, dtype))

        ticket = Ticket()
        # Not before, or a kept traceback of bad arguments would hold the session open.
        handle, place = session._live(), byref(ticket)
        arguments = handle, self._c_name, inputs, len(views), outputs, len(results), place
        try:
            # Python acts on Ctrl-C only between C calls, so a long call comes in slices.
            while (status := self._run(*arguments)) == UNFINISHED:
                ticket.is_patient = not _handles_signals()
        except BaseException:
            ticket.is_unwanted = True
            self._run(*arguments)
            raise
        if handle.may_fall_back:
            session._report_fallback(handle)
        if status:
            raise failure(status, ticket)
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
            sizes = (c_int64 * (2 * MAX_RANK))(*shape, *(strides or ()))
            layout.sizes.append(sizes)
            entry.data, entry.dtype, entry.rank = address, DTYPES[dtype].code, len(shape)
            entry.shape = ctypes.addressof(sizes)
            if strides:
                entry.strides = entry.shape + len(shape) * ctypes.sizeof(c_int64)
        message = Message()
        status = self._measure(
            self._c_name, layout.inputs, len(views), layout.outputs, len(layout.outputs), message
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
