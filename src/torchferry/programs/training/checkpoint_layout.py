"""The layout of a checkpoint, as a table for c/checkpoint.c to write and read it by.

Files outlive releases, so what a version looks like must never change, down to the last byte.
"""

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchferry.codegen.literals import c_string
from torchferry.halves import as_array, as_tensor
from torchferry.ir.value import Array
from torchferry.plan.weights_file import bytes_of, state_offsets
from torchferry.programs.training.capture.training_setup import OURS, State, TrainingSetup

VERSION = 2
"""Version 1 lacks the optimiser's options."""
_VERSIONS = range(1, VERSION + 1)
GENERATOR = f"{OURS}generator"
MOST_METADATA_BYTES = 48 * 2**20
"""Of state. Readers of safetensors refuse a header of over 100 MB."""
_START = '{"__metadata__":{"format":"pt","crc32":"00000000'
_TYPES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "bool": "BOOL",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "uint64": "U64",
    "uint32": "U32",
    "uint16": "U16",
    "complex64": "C64",
}
_FOREIGN = "it is of another model"


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _keys(setup: TrainingSetup) -> dict[str, str]:
    """The keys of the model's state_dict, and the name of each one's tensor."""
    entries = setup.model.state_dict(keep_vars=True).items()
    return {key: setup.names[id(one)] for key, one in entries if id(one) in setup.names}


def fixed_entries(setup: TrainingSetup, changing: Mapping[str, Array]) -> dict[str, Array]:
    """If no parameter is frozen, the little that the state lacks to be a whole state_dict."""
    names = {setup.names[id(parameter)] for parameter in setup.model.parameters()}
    if not names <= setup.rules.keys():
        return {}
    lacking = sorted(set(_keys(setup).values()) - changing.keys())
    arrays = {name: as_array(setup.stored(name)) for name in lacking}
    return {name: array for name, array in arrays.items() if array.dtype.name in _TYPES}


def _fingerprint(setup: TrainingSetup, changing: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for key, name in sorted(_keys(setup).items()):
        if name not in changing:
            array = as_array(setup.stored(name))
            digest.update(_json([key, array.dtype.name, array.shape]).encode())
            digest.update(bytes_of(array))
    return digest.hexdigest()


@dataclass(frozen=True)
class _Piece:
    """As tf_piece, with the state by name."""

    text: str
    complaint: str = _FOREIGN
    name: str | None = None
    is_base64: bool = False
    version: int = 0


def _entry(key: str, text: str, complaint: str) -> _Piece:
    return _Piece(f",{_json(key)}:{_json(text)}", complaint)


def _options(setup: TrainingSetup) -> Iterator[_Piece]:
    """The slots mean something else under other options: Adam's are scaled by its betas."""
    for option in sorted(setup.groups[0].rule.options):
        values = _json([group.rule.options[option] for group in setup.groups])
        complaint = f"it was trained with another {option}: this library's groups have {values}"
        yield replace(_entry(option, values, complaint), version=2)


class Layout:
    def __init__(self, setup: TrainingSetup, changing: Mapping[str, Array]) -> None:
        self.state = {**changing, **fixed_entries(setup, changing)}
        """All that a session holds, as it is at first."""
        self._arrays = {**self.state, GENERATOR: np.zeros(2, np.uint64)}
        tensors = {key: name for key, name in _keys(setup).items() if name in self.state}
        others = sorted(self._arrays.keys() - tensors.values())
        if sum(self._arrays[name].nbytes for name in others) > MOST_METADATA_BYTES:
            tensors, others = tensors | {name: name for name in others}, []
        # The widest types come first, so that every tensor is aligned.
        order = sorted(tensors, key=lambda key: (-self._arrays[tensors[key]].itemsize, key))
        self._tensors = {key: tensors[key] for key in order}
        header = [*self._identity(setup, changing), *_options(setup)]
        header += [*self._metadata(others), *self._entries()]
        for version in _VERSIONS:
            length = len(_START) + self._length(header, version)
            header.append(_Piece(" " * (-length % 8), version=version))
        self._header_bytes = len(_START) + self._length(header, VERSION)
        self._pieces = [*header, *(_Piece("", name=name) for name in self._tensors.values())]
        self.bytes = 8 + len(_START) + self._length(self._pieces, VERSION)

    def _identity(self, setup: TrainingSetup, changing: Mapping[str, Array]) -> Iterator[_Piece]:
        groups = {name: group for name, (group, _) in setup.rules.items() if name in changing}
        shapes = [(key, self._type(name)) for key, name in self._tensors.items()]
        own = [pair for pair in shapes if not pair[0].startswith(OURS)]
        yield _Piece('"')
        for version in _VERSIONS:
            stated = _entry("torchferry", str(version), "a later release of torchferry wrote it")
            yield replace(stated, version=version)
        yield _entry(
            "model",
            hashlib.sha256(_json(own).encode()).hexdigest(),
            f"{_FOREIGN}: its tensors differ in name, type or shape",
        )
        yield _entry(
            "frozen", _fingerprint(setup, changing), f"{_FOREIGN}: the frozen weights differ"
        )
        optimizer = setup.optimizer_name
        yield _entry("optimizer", optimizer, f"it was not trained with {optimizer}")
        yield _entry(
            "groups",
            _json(dict(sorted(groups.items()))),
            "its optimiser has other parameter groups",
        )

    def _type(self, name: str) -> str:
        return _TYPES[self._arrays[name].dtype.name] + _json(self._arrays[name].shape)

    def _metadata(self, names: list[str]) -> Iterator[_Piece]:
        for name in names:
            complaint = f"its optimiser or model keeps other state: expected {name}"
            yield _Piece(f',{_json(name)}:"{self._type(name)} ', complaint, name, is_base64=True)
            yield _Piece('"')
        yield _Piece("}", "its optimiser or model keeps more state")

    def _entries(self) -> Iterator[_Piece]:
        start = 0
        for key, name in self._tensors.items():
            array = self._arrays[name]
            entry = {
                "dtype": _TYPES[array.dtype.name],
                "shape": array.shape,
                "data_offsets": [start, start := start + array.nbytes],
            }
            yield _Piece(f",{_json(key)}:{_json(entry)}", f"it holds other tensors: expected {key}")
        yield _Piece("}", "it holds more tensors")

    def _length(self, pieces: list[_Piece], version: int) -> int:
        total = 0
        for piece in pieces:
            if piece.version in (0, version):
                count = self._arrays[piece.name].nbytes if piece.name else 0
                total += len(piece.text) + (-(-count // 3) * 4 if piece.is_base64 else count)
        return total

    def table(self) -> str:
        places: dict[str | None, int | str] = {None: 0, GENERATOR: "TF_GENERATOR"}
        places |= state_offsets(self.state).items()
        rows = [
            f"    {{{c_string(piece.text)}, {c_string(piece.complaint)}, {places[piece.name]}, "
            f"{self._arrays[piece.name].nbytes if piece.name else 0}, "
            f"{int(piece.is_base64)}, {piece.version}}},"
            for piece in self._pieces
        ]
        whole = f"{self._header_bytes}, {self.bytes}, {VERSION}, {len(rows)}, pieces"
        lines = ['#include "checkpoint.h"', "static const tf_piece pieces[] = {", *rows, "};"]
        return "\n".join([*lines, f"const tf_checkpoint tf_the_checkpoint = {{{whole}}};\n"])

    def read(self, file: Array) -> State:
        """A checkpoint's tensors by name, found as any reader of safetensors would."""
        data = file[8 + int.from_bytes(file[:8].tobytes(), "little") :]
        header = json.loads(file[8 : len(file) - len(data)].tobytes())
        found: dict[str, torch.Tensor] = {}
        keys = {name: key for key, name in self._tensors.items()}
        for name, like in self._arrays.items():
            if name in keys:
                contents = data[slice(*header[keys[name]]["data_offsets"])].tobytes()
            else:
                contents = base64.b64decode(header["__metadata__"][name].partition(" ")[2])
            found[name] = as_tensor(np.frombuffer(contents, like.dtype).reshape(like.shape).copy())
        return found
