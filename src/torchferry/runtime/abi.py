"""The declarations of torchferry.h, from which each binding generates its mirror."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

HEADER = Path(__file__).with_name("c") / "torchferry.h"


@dataclass(frozen=True)
class Field:
    """A member of a structure, a parameter, or a result, which has no name."""

    name: str
    type: str
    """Without `const` and stars: "int32_t", "char", "void", "tf_input", "tf_observer"."""
    pointers: int = 0
    length: int | None = None
    """Of an array."""


@dataclass(frozen=True)
class Function:
    name: str
    result: Field
    parameters: tuple[Field, ...]


@dataclass(frozen=True)
class Abi:
    """Constants go without their TF_, and types keep their tf_. All is in the header's order."""

    limits: Mapping[str, int]
    enums: Mapping[str, Mapping[str, int]]
    structs: Mapping[str, tuple[Field, ...]]
    """Of tf_api, only the members before its `functions`."""
    functions: tuple[Function, ...]
    callbacks: Mapping[str, Function]
    """The types of pointers to the caller's functions."""

    @property
    def constants(self) -> dict[str, int]:
        return {name: n for own in (self.limits, *self.enums.values()) for name, n in own.items()}

    @property
    def dtypes(self) -> dict[str, int]:
        return {name.lower(): code for name, code in self.enums["tf_dtype"].items()}


def _field(declaration: str, limits: Mapping[str, int]) -> Field:
    match = re.fullmatch(r"\s*(?:const )?(\w+) ?(\**)(\w*)(?:\[(?:TF_)?(\w+)\])?\s*", declaration)
    if not match:
        raise ValueError(f"{HEADER.name}: bindings cannot mirror {declaration!r}")
    kind, stars, name, length = match.groups()
    return Field(name, kind, len(stars), int(limits.get(length, length)) if length else None)


def _function(declaration: str) -> Function:
    result, name, listed, _ = re.split(r"\(\*|\)\(|\)", declaration)
    parameters = () if listed == "void" else tuple(_field(x, {}) for x in listed.split(","))
    return Function(name, _field(result, {}), parameters)


@functools.cache
def read() -> Abi:
    source = re.sub(r"/\*.*?\*/", "", HEADER.read_text("utf-8"), flags=re.DOTALL)
    source = " ".join(source.split())
    limits = {name: int(n) for name, n in re.findall(r"#define TF_(\w+) (\d+)", source)}
    enums = {
        name: {key: int(n) for key, n in (x.strip()[3:].split(" = ") for x in body.split(","))}
        for name, body in re.findall(r"enum (\w+) \{(.*?)\}", source)
    }
    structs, functions = {}, []
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?); \}", source):
        members = body.split(";")
        structs[name] = tuple(_field(one, limits) for one in members if "(" not in one)
        functions += [_function(one) for one in members if "(" in one]
    callbacks = map(_function, re.findall(r"typedef (\w+ \(\*.*?);", source))
    return Abi(limits, enums, structs, tuple(functions), {one.name: one for one in callbacks})
