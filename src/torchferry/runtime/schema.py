"""What procedures take and give. C headers, bindings and the reference page are made from this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from torchferry.runtime import RUNTIME
from torchferry.runtime.modules import CModule

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

Kind = Literal["integer", "real", "flag", "enum", "text", "texts", "tensor", "group"]


@dataclass(frozen=True)
class Enum:
    """Names for the numbers from 0 on. In C, `eos` of `finish_reason` is TF_FINISH_REASON_EOS."""

    name: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Argument:
    """An input or an output. The functions below make one of each kind."""

    name: str
    dtype: str
    shape: Sequence[int | str] = ()
    doc: str = ""
    kind: Kind = "tensor"
    default: Any = None
    """None if it is required. An enum's is a name, and `()` is a tensor with no elements."""
    fact: str = ""
    """A path in the library's description, such as "llm.defaults.top_k". The value there, unless
    it is null, replaces `default`."""
    declared_default: Any = None
    """What `default` was, once a library's fact has replaced it."""
    bounds: tuple[float, float] | None = None
    """The least and the most that the C accepts."""
    range_words: str = ""
    """How a refusal puts a real's bounds, after "expected a number"."""
    enum: Enum | None = None
    """What its values mean. For a tensor of floats, it names the columns."""
    members: Sequence["Argument"] = ()
    """The tensors that stand for `texts` or a `group` in the C interface."""

    @property
    def tensors(self) -> Sequence["Argument"]:
        return self.members if self.kind in ("texts", "group") else [self]

    @property
    def is_option(self) -> bool:
        """Bindings take it by keyword, and it may be left out."""
        return self.default is not None

    def default_in(self, description: Mapping[str, Any]) -> Any:
        value: Any = description if self.fact else None
        for key in self.fact.split("."):
            value = value.get(key) if value else None
        return self.default if value is None else value


def integer(
    name: str, doc: str, least: int = INT64_MIN, most: int = INT64_MAX, **more: Any
) -> Argument:
    return Argument(name, "int64", (), doc, "integer", bounds=(least, most), **more)


def real(name: str, doc: str, least: float, most: float, words: str = "", **more: Any) -> Argument:
    words = words or f"from {least:g} to {most:g}".replace("e+", "e")
    bounds = least, most
    return Argument(name, "float64", (), doc, "real", bounds=bounds, range_words=words, **more)


def flag(name: str, doc: str, **more: Any) -> Argument:
    return Argument(name, "int64", (), doc, "flag", bounds=(0, 1), **more)


def choice(name: str, doc: str, enum: Enum, **more: Any) -> Argument:
    bounds = 0, len(enum.values) - 1
    return Argument(name, "int64", (), doc, "enum", bounds=bounds, enum=enum, **more)


def text(name: str, doc: str, length: int | str = "bytes", **more: Any) -> Argument:
    """UTF-8. An output of a fixed length is padded with zeros."""
    return Argument(name, "uint8", (length,), doc, "text", **more)


def texts(joined: Argument, ends: str, count: str, **more: Any) -> Argument:
    """A list of texts. The C takes them `joined`, and then the offset at which each one ends."""
    members = joined, tensor(ends, "Where each ends", "int64", count)
    return replace(joined, kind="texts", members=members, **more)


def tensor(name: str, doc: str, dtype: str, *shape: int | str, **more: Any) -> Argument:
    return Argument(name, dtype, shape, doc, **more)


def group(name: str, doc: str) -> Argument:
    """Any number of tensors, which depend on the model: see `Procedure.filled`."""
    return Argument(name, "", (), doc, "group")


@dataclass(frozen=True)
class Procedure:
    """`a.b` is served by the C function `tf_serve_a_b`. The dot keeps users' names free."""

    name: str
    inputs: Sequence[Argument]
    outputs: Sequence[Argument]
    doc: str = ""
    method: str = ""
    """Every binding offers it under this name. Without one, only hand-written parts call it."""

    @property
    def identifier(self) -> str:
        return self.name.replace(".", "_")

    @property
    def function(self) -> str:
        return f"tf_serve_{self.identifier}"

    def input(self, name: str) -> Argument:
        return next(one for one in self.inputs if one.name == name)

    def filled(self, **members: Sequence[Argument]) -> "Procedure":
        """As one library has it, with the members of each group."""

        def fill(arguments: Sequence[Argument]) -> list[Argument]:
            return [
                replace(one, members=members[one.name]) if one.kind == "group" else one
                for one in arguments
            ]

        return replace(self, inputs=fill(self.inputs), outputs=fill(self.outputs))

    def described(self) -> dict[str, Any]:
        """Its entry in the library's description."""

        def listed(arguments: Sequence[Argument]) -> list[dict[str, Any]]:
            tensors = (each for one in arguments for each in one.tensors)
            return [{"name": x.name, "dtype": x.dtype, "shape": list(x.shape)} for x in tensors]

        return {"name": self.name, "inputs": listed(self.inputs), "outputs": listed(self.outputs)}


@dataclass(frozen=True)
class Interface:
    """All the procedures that an extension can have, whatever the model."""

    key: str
    """A binding's hand-written part is found by it."""
    procedures: Sequence[Procedure]
    doc: str = ""
    """Markdown, for the reference page."""
    constants: Mapping[str, float] = field(default_factory=dict)
    """For the hand-written parts."""
    hides: Sequence[str] = ()
    """The keys of extensions whose hand-written parts would do nothing beside this one's."""

    @property
    def enums(self) -> list[Enum]:
        arguments = (x for one in self.procedures for x in (*one.inputs, *one.outputs))
        return list(dict.fromkeys(one.enum for one in arguments if one.enum))

    def c_module(self, files: Sequence[Path], needs: Sequence[CModule] = ()) -> CModule:
        """The files, with KEY_procedures.h. procedure.h says what that defines."""
        guard = f"TF_{self.key.upper()}_PROCEDURES_H"
        lines = [f"#ifndef {guard}", f"#define {guard}", '#include "procedure.h"']
        for enum in self.enums:
            names = (f"TF_{enum.name}_{value}".upper() for value in (*enum.values, "count"))
            once = f"TF_HAS_{enum.name.upper()}"  # interfaces that share arguments share enums
            lines += [
                f"#ifndef {once}",
                f"#define {once}",
                f"enum {{ {', '.join(names)} }};",
                "#endif",
            ]
        for one in self.procedures:
            lines += ["", f"/* {one.name} */", *_macros(one)]
        header = {f"{self.key}_procedures.h": "\n".join([*lines, "#endif\n"])}
        return CModule(self.key, files, header, [RUNTIME, *needs])


def _up_to_group(arguments: Sequence[Argument]) -> Iterator[Argument]:
    """Later positions depend on the model."""
    for one in arguments:
        if one.kind == "group":
            yield one
            return
        yield from one.tensors


def _macros(procedure: Procedure) -> Iterator[str]:
    prefix = procedure.identifier.upper()
    for side, arguments in ("IN", procedure.inputs), ("OUT", procedure.outputs):
        known = list(_up_to_group(arguments))
        if not known or known[-1].kind != "group":
            yield f"#define {prefix}_{side}PUTS {len(known)}"
        for index, one in enumerate(known):
            name, which = one.name.upper(), f'request, {index}, "{one.name}"'
            yield f"#define {prefix}_{side}_{name} {index}"
            if one.kind == "group":
                continue
            typed = f"{which}, TF_{one.dtype.upper()}, {len(one.shape)}, shape"
            if side == "OUT":
                yield f"#define {prefix}_DECLARE_{name}(request, shape) tf_declare_output({typed})"
            elif one.bounds is None:
                yield f"#define {prefix}_EXPECT_{name}(request, shape) tf_expect_input({typed})"
            else:
                least, most = ("INT64_MIN" if n == INT64_MIN else repr(n) for n in one.bounds)
                read = f"tf_read_integer({which}, {least}, {most}, value)"
                if one.kind == "real":
                    read = f'tf_read_number({which}, {least}, {most}, "{one.range_words}", value)'
                yield f"#define {prefix}_READ_{name}(request, value) {read}"
                yield f"#define {prefix}_MOST_{name} {most}"
