"""Rewrites a lite-interpreter flatbuffer as the entries of an ordinary TorchScript archive.

PyTorch's own reader of the format needs XNNPACK for a prepacked file, and builds a module that
crashes its graph passes. Field numbers are those of its schema, mobile_bytecode.fbs.
"""

import pickle
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum

from torchferry.formats.archives import FREE_EXPANSION_BYTES
from torchferry.formats.flatbuffer import Table

_STATE, _VALUES, _STORAGES, _CLASSES, _SOURCES, _CONSTANTS, _OPERATOR_VERSION = 3, 4, 6, 7, 8, 9, 10
_CLASS_WITH_FIELDS = 1
_STORAGE_TYPES = {
    0: ("Byte", 1), 1: ("Char", 1), 2: ("Short", 2), 3: ("Int", 4), 4: ("Long", 8),
    5: ("Half", 2), 6: ("Float", 4), 7: ("Double", 8), 9: ("ComplexFloat", 8),
    10: ("ComplexDouble", 16), 11: ("Bool", 1), 15: ("BFloat16", 2),
}  # fmt: skip

_Tag = IntEnum(
    "_Tag",
    "NONE INT BOOL DOUBLE COMPLEX TENSOR STRING LIST TUPLE DICT OBJECT INTS DOUBLES BOOLS DEVICE",
    start=0,
)


def entries(data: bytes) -> Iterator[tuple[str, bytes | memoryview]]:
    """The code comes first, so that it can be judged before the rest is read."""
    # Parts can overlap. In a sound file, a storage is written at most twice.
    allowed = 2 * len(data) + FREE_EXPANSION_BYTES
    for name, content in _entries(Table.root(data)):
        allowed -= len(content)
        if allowed < 0:
            raise ValueError("its parts overlap, and would unpack to far more than its size")
        yield name, content


def _entries(module: Table) -> Iterator[tuple[str, bytes | memoryview]]:
    sources = module.tables(_SOURCES)
    if not sources:
        raise ValueError("it holds only bytecode; use the TorchScript file that it was made from")
    for source in sources:
        yield f"code/{source.text(0).replace('.', '/')}.py", source.raw(1)
    yield "version", str(max(module.number(_OPERATOR_VERSION, "I"), 3)).encode()
    for name in ("constants", "data"):
        writer = _Pickler(module)
        if name == "data":
            body = writer.value(module.number(_STATE, "I"))
        else:
            body = _tuple(map(writer.value, module.numbers(_CONSTANTS, "I")))
        yield f"{name}.pkl", pickle.PROTO + b"\x02" + body + pickle.STOP
        for key, storage in writer.storages.items():
            yield f"{name}/{key}", storage


def _plain(value: object) -> bytes:
    if isinstance(value, str):
        text = value.encode()
        return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
    if type(value) is int:
        return pickle.LONG1 + b"\x08" + struct.pack("<q", value)
    return pickle.dumps(value, 2)[2:-1]


def _tuple(items: Iterable[bytes]) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _list(items: Iterable[bytes]) -> bytes:
    return pickle.EMPTY_LIST + pickle.MARK + b"".join(items) + pickle.APPENDS


def _dict(items: Iterable[tuple[bytes, bytes]]) -> bytes:
    return pickle.EMPTY_DICT + pickle.MARK + b"".join(map(b"".join, items)) + pickle.SETITEMS


def _global(qualified: str) -> bytes:
    module, _, name = qualified.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _call(function: str, *arguments: bytes) -> bytes:
    return _global(function) + _tuple(arguments) + pickle.REDUCE


def _typed(container: bytes, annotation: str) -> bytes:
    return _call("torch.jit._pickle.restore_type_tag", container, _plain(annotation))


class _Pickler:
    def __init__(self, module: Table) -> None:
        self._values, self._classes = module.tables(_VALUES), module.tables(_CLASSES)
        self._storages = module.tables(_STORAGES)
        self._memo: dict[int, bytes] = {}
        self.storages: dict[int, memoryview] = {}

    def value(self, index: int) -> bytes:
        """Each is written once, so what was shared stays shared."""
        if index in self._memo:
            return pickle.LONG_BINGET + self._memo[index]
        written = self._write(self._values[index])
        self._memo[index] = struct.pack("<I", len(self._memo))
        return written + pickle.LONG_BINPUT + self._memo[index]

    def _write(self, union: Table) -> bytes:
        tag = union.number(0, "B")
        if tag == _Tag.NONE:
            return pickle.NONE
        item = union.table(1)
        match tag:
            case _Tag.INT | _Tag.BOOL | _Tag.DOUBLE:
                return _plain(item.read("q?d"[tag - _Tag.INT], item.start))
            case _Tag.INTS | _Tag.DOUBLES | _Tag.BOOLS:
                code, name = (("q", "int"), ("d", "float"), ("?", "bool"))[tag - _Tag.INTS]
                return _typed(_list(map(_plain, item.numbers(0, code))), f"List[{name}]")
            case _Tag.STRING:
                return _plain(item.text(0))
            case _Tag.DEVICE:
                return _call("torch.device", _plain("cpu"))
            case _Tag.TUPLE:
                return _tuple(self._each(item, 0))
            case _Tag.LIST:
                return _typed(_list(self._each(item, 0)), item.text(1))
            case _Tag.DICT:
                pairs = zip(self._each(item, 0), self._each(item, 1), strict=True)
                return _typed(_dict(pairs), item.text(2))
            case _Tag.TENSOR:
                return self._tensor(item)
            case _Tag.OBJECT:
                return self._object(item)
        raise ValueError(f"it holds a complex number, an enum or another value of kind {tag}")

    def _each(self, item: Table, field: int) -> Iterator[bytes]:
        return map(self.value, item.numbers(field, "I"))

    def _tensor(self, item: Table) -> bytes:
        key, code = item.number(0, "I"), item.number(1, "b")
        if code not in _STORAGE_TYPES:
            raise ValueError(f"it holds a tensor of the unsupported type number {code}")
        name, item_bytes = _STORAGE_TYPES[code]
        data = self.storages[key] = self._storages[key].raw(0)
        described = map(_plain, (str(key), "cpu", len(data) // item_bytes))
        storage = _tuple([_plain("storage"), _global(f"torch.{name}Storage"), *described])
        return _call(
            "torch._utils._rebuild_tensor_v2",
            storage + pickle.BINPERSID,
            _plain(item.number(2, "i")),
            *(_tuple(map(_plain, item.numbers(field, "i"))) for field in (3, 4)),
            _plain(bool(item.number(5, "?"))),
            _call("collections.OrderedDict"),
        )

    def _object(self, item: Table) -> bytes:
        kind = self._classes[item.number(0, "B")]
        if kind.number(1, "B") == _CLASS_WITH_FIELDS:
            state = _dict(zip(map(_plain, kind.texts(2)), self._each(item, 2), strict=True))
        else:
            state = self.value(item.number(1, "I"))
        return _global(kind.text(0)) + pickle.EMPTY_TUPLE + pickle.NEWOBJ + state + pickle.BUILD
