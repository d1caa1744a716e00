"""Calling procedures with arguments by name, as the generated schema.py describes them."""

# ruff: noqa: B905 (Python 3.9 has no strict zip)
from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .errors import InputError
from .tensor import Tensor

Wrap = Callable[[Tensor], Any]
"""Turns an output into the kind of tensor that the caller gets."""


class Argument(NamedTuple):
    name: str
    kind: str
    default: Any
    """This library's, or None."""
    declared_default: Any
    names: Sequence[str]
    """Of an enum's values, or a group's members."""


class _Default(NamedTuple):
    procedure: str
    name: str

    def __repr__(self) -> str:
        return repr(_DECLARED[self]) if self in _DECLARED else "<default>"


_DECLARED: dict[_Default, object] = {}


def default(procedure: str, name: str) -> Any:
    """In a hand-written signature, it stands for the schema's default, which `help` shows."""
    return _Default(procedure, name)


def declare_defaults(procedure: str, defaults: Mapping[str, object]) -> None:
    """Give `help` the values that `default` stands for."""
    _DECLARED.update({_Default(procedure, name): value for name, value in defaults.items()})


def utf8(name: str, text: object) -> bytes:
    """Bytes pass as they are, and the library checks them."""
    if isinstance(text, (bytes, bytearray)):
        return bytes(text)
    if not isinstance(text, str):
        raise InputError(f"{name}: expected text, got {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name}: not valid UTF-8: character {error.start} is a lone surrogate"
        ) from None


class Schema:
    """One library's procedures, each with its inputs and its outputs."""

    def __init__(
        self,
        procedures: Mapping[str, tuple[Sequence[Argument], Sequence[Argument]]],
        constants: Mapping[str, Any],
        methods: type,
    ) -> None:
        self.inputs = {name: {x.name: x for x in own} for name, (own, _) in procedures.items()}
        self.outputs = {name: {x.name: x for x in own} for name, (_, own) in procedures.items()}
        self.constants, self.methods = constants, methods
        for name, inputs in self.inputs.items():
            declare_defaults(name, {x.name: x.declared_default for x in inputs.values()})

    def pack(self, procedure: str, /, **given: Any) -> list[object]:
        """The inputs, as `NativeSession.run` takes them. Options may be left out."""
        inputs: list[object] = []
        for name, one in self.inputs[procedure].items():
            value = given.pop(name) if one.default is None else given.pop(name, one.default)
            if isinstance(value, _Default):
                value = self.inputs[value.procedure][value.name].default
            inputs += _packed(one, value)
        if given:
            raise TypeError(f"{procedure} has no input named {', '.join(given)}")
        return inputs

    def unpack(
        self,
        procedure: str,
        tensors: Sequence[Tensor],
        wrap: Wrap = lambda tensor: tensor,
        /,
        **groups: Sequence[str],
    ) -> dict[str, Any]:
        """The outputs, by name. A group is a dict, whose keys `groups` may give."""
        rest = iter(tensors)
        found: dict[str, Any] = {}
        for one in self.outputs[procedure].values():
            if one.kind == "group":
                found[one.name] = {x: wrap(next(rest)) for x in groups.get(one.name, one.names)}
            elif one.kind == "texts":
                joined, ends = next(rest).data, next(rest).tolist()
                found[one.name] = [str(joined[a:b], "utf-8") for a, b in zip([0, *ends], ends)]
            else:
                found[one.name] = _unpacked(one, next(rest), wrap)
        return found


def _packed(one: Argument, value: Any) -> Iterable[object]:
    if one.kind == "group":
        return list(value)
    if one.kind == "text":
        return [utf8(one.name, value)]
    if one.kind == "texts":
        is_one = isinstance(value, (str, bytes)) or not isinstance(value, Iterable)
        texts = [utf8(one.name, text) for text in ([value] if is_one else value)]
        return b"".join(texts), list(itertools.accumulate(map(len, texts)))
    if one.kind != "enum":
        return [value]
    if value not in one.names:
        raise InputError(f"{one.name}: expected one of {', '.join(one.names)}, got {value!r}")
    return [one.names.index(value)]


def _unpacked(one: Argument, tensor: Tensor, wrap: Wrap) -> object:
    if one.kind == "tensor":
        return wrap(tensor)
    if one.kind == "text":
        return str(tensor.data, "utf-8")
    number = tensor.data[0]
    if one.kind == "enum":
        return one.names[number]
    return bool(number) if one.kind == "flag" else number
