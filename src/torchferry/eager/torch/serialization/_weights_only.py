"""Unpickling that calls only what rebuilds tensors and plain data, or what the user allows."""

from __future__ import annotations

import _compat_pickle
import importlib
import pickle
import re
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import IO, Any, ClassVar, NoReturn

from .. import _tensor, _utils, storage
from .._core import Size, Tensor, dtypes
from .._core.placement import device
from .._missing import refusal

_allowed_by_user: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Each is a class or a function, or a pair of one and the name that checkpoints give it."""
    _allowed_by_user.extend(each for each in safe_globals if each not in _allowed_by_user)


def get_safe_globals() -> list[Any]:
    return list(_allowed_by_user)


def clear_safe_globals() -> None:
    _allowed_by_user.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    added = [each for each in safe_globals if each not in _allowed_by_user]
    add_safe_globals(added)
    try:
        yield
    finally:
        _allowed_by_user[:] = [each for each in _allowed_by_user if each not in added]


def _refuse(what: str) -> NoReturn:
    raise pickle.UnpicklingError(
        f"Weights only load failed: {what}. If you trust the file, load it with "
        "weights_only=False, which lets it run any code, or allow its classes with "
        "torch.serialization.add_safe_globals."
    )


def _encode(text: str, encoding: str) -> bytes:
    """How protocol 2 writes bytes. Another encoding would import its codec."""
    if not isinstance(text, str) or encoding not in ("latin1", "latin-1"):
        _refuse("it encodes other than text as Latin-1")
    return text.encode("latin-1")


def _bytearray(data: bytes = b"") -> bytearray:
    if not isinstance(data, bytes):
        _refuse("it makes a bytearray from other than bytes")
    return bytearray(data)


def _full_name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


_CALLABLE = {
    _full_name(each): each
    for each in (
        *(OrderedDict, Counter, set, complex, Size, device, _tensor._rebuild_from_type_v2),
        *(each for name, each in vars(_utils).items() if name.startswith("_rebuild_")),
    )
} | {"_codecs.encode": _encode, "builtins.bytearray": _bytearray, "builtins.bytes": lambda: b""}
_LOADED_LATE = ("torch.nn.parameter.Parameter", "torch.serialization._get_layout")
_CONSTANTS = {repr(each): each for each in dtypes.ALL} | {
    _full_name(each): each for each in (Tensor, storage.UntypedStorage, *storage.CLASSES.values())
}
_OTHER_TENSORS = re.compile(r"torch\._utils\._rebuild_\w+|torch\.\w+Storage")

_PLAIN_OPCODES = """
    PROTO FRAME STOP MARK POP POP_MARK NONE NEWTRUE NEWFALSE INT BININT BININT1 BININT2 LONG LONG1
    LONG4 BINFLOAT BINSTRING SHORT_BINSTRING BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES
    SHORT_BINBYTES BINBYTES8 EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 EMPTY_LIST EMPTY_DICT EMPTY_SET
    FROZENSET BINGET LONG_BINGET BINPUT LONG_BINPUT MEMOIZE GLOBAL STACK_GLOBAL BINPERSID
"""
_STANDARD: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch


def _unsupported(code: int) -> Callable[[Unpickler], None]:
    return lambda _: _refuse(f"Unsupported operand {code}")


def _calling(opcode: bytes, depth: int) -> Callable[[Unpickler], None]:
    def load(self: Unpickler) -> None:
        function = self.stack[-depth]
        if not any(function is each for each in self.callables):
            _refuse(f"it calls {getattr(function, '__name__', type(function).__name__)}")
        _STANDARD[opcode[0]](self)

    return load


def _filling(opcode: bytes, kind: type, depth: int | None = None) -> Callable[[Unpickler], None]:
    """With no depth, the container lies just under the mark."""

    def load(self: Unpickler) -> None:
        container = self.stack[-depth] if depth else self.metastack[-1][-1]
        if not isinstance(container, kind) and not self.is_users(container):
            _refuse(f"it adds items to a {type(container).__name__}")
        _STANDARD[opcode[0]](self)

    return load


def _build(self: Unpickler) -> None:
    target, state = self.stack[-2:]
    is_plain = type(state) is dict and not any(hasattr(OrderedDict, name) for name in state)
    if self.is_users(target) or (type(target) is OrderedDict and is_plain):
        _STANDARD[pickle.BUILD[0]](self)
    else:
        _refuse(f"it sets the state of a {type(target).__name__}")


class Unpickler(pickle._Unpickler):
    stack: list[Any]
    metastack: list[list[Any]]
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **{code: _unsupported(code) for code in range(256)},
        **{code: _STANDARD[code] for name in _PLAIN_OPCODES.split() for code in vars(pickle)[name]},
        pickle.REDUCE[0]: _calling(pickle.REDUCE, 2),
        pickle.NEWOBJ[0]: _calling(pickle.NEWOBJ, 2),
        pickle.APPEND[0]: _filling(pickle.APPEND, list, 2),
        pickle.APPENDS[0]: _filling(pickle.APPENDS, list),
        pickle.SETITEM[0]: _filling(pickle.SETITEM, dict, 3),
        pickle.SETITEMS[0]: _filling(pickle.SETITEMS, dict),
        pickle.ADDITEMS[0]: _filling(pickle.ADDITEMS, set),
        pickle.BUILD[0]: _build,
    }

    def __init__(self, file: IO[bytes], **options: Any) -> None:
        def readline() -> bytes:
            if not (line := file.readline()).endswith(b"\n"):
                raise EOFError  # rather than refuse half of a name
            return line

        super().__init__(SimpleNamespace(read=file.read, readline=readline), **options)
        pairs = (e if isinstance(e, tuple) else (e, _full_name(e)) for e in _allowed_by_user)
        self._users = {name: value for value, name in pairs}
        self.callables: list[Any] = []

    def is_users(self, instance: object) -> bool:
        return any(type(instance) is each for each in self._users.values())

    def load(self) -> Any:
        try:
            return super().load()
        except (LookupError, ValueError, TypeError, AttributeError, struct.error) as error:
            raise pickle.UnpicklingError(f"the checkpoint is damaged: {error!r}") from error

    def find_class(self, module: str, name: str, /) -> Any:
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
        module = _compat_pickle.IMPORT_MAPPING.get(module, module)
        full_name = f"{module}.{name}"
        if full_name in _CONSTANTS:
            return _CONSTANTS[full_name]
        if full_name in _CALLABLE:
            found = _CALLABLE[full_name]
        elif full_name in _LOADED_LATE:
            module, _, name = full_name.rpartition(".")
            found = getattr(importlib.import_module(module), name)
        elif full_name in self._users:
            found = self._users[full_name]
        elif _OTHER_TENSORS.fullmatch(full_name):
            raise NotImplementedError(refusal(full_name))
        else:
            _refuse(f"Unsupported global: GLOBAL {full_name} was not an allowed global by default")
        if not any(found is each for each in self.callables):
            self.callables.append(found)
        return found
