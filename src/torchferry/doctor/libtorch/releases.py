"""Reads the tables that `python -m conformance.libtorch` derives from the releases' wheels."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib import resources

from torchferry.errors import UsageError
from torchferry.formats.torchscript import Call, Operator

NAMES = ("1.9", "1.10", "1.11", "1.12", "1.13", "2.0", "2.1")
NAMESPACES = ("aten", "prim", "quantized", "_quantized", "prepacked")
"""Those that the tables cover."""


@dataclass(frozen=True, order=True)
class Signature:
    overload: str
    required: int
    optional: tuple[str, ...]
    """The further positional parameters. "..." stands for any number."""
    keywords: tuple[str, ...]

    @property
    def text(self) -> str:
        keywords = (f"{keyword}=" for keyword in self.keywords)
        return f"({', '.join([f'{self.required} required', *self.optional, *keywords])})"

    def has_room_for(self, call: Call) -> bool:
        return "..." in self.optional or (
            call.positional <= self.required + len(self.optional)
            and set(call.keywords) <= {*self.optional, *self.keywords}
        )

    def accepts(self, use: Call | Operator) -> bool:
        if isinstance(use, Call):
            return self.has_room_for(use) and use.positional >= self.required
        most = self.required + len(self.optional) + len(self.keywords)
        return use.overload == self.overload and (use.arguments <= most or "..." in self.optional)


@dataclass(frozen=True)
class Release:
    name: str
    newest_file_version: int
    bytecode_versions: range
    operators: dict[str, list[Signature]]

    def accepts(self, use: Call | Operator) -> bool:
        return any(signature.accepts(use) for signature in self.operators.get(use.name, ()))


def release_name(text: str) -> str:
    """A patch release, or a pod's 1.13.0.1, has the operators of its minor release."""
    match = re.fullmatch(r"v?(\d+\.\d+)(\.\d+)*(\+\w+)?", text.strip())
    if not match or match[1] not in NAMES:
        raise UsageError(f"--libtorch takes one of {', '.join(NAMES)}, not {text!r}")
    return match[1]


@cache
def releases() -> dict[str, Release]:
    """Oldest first."""
    found = {
        name: Release(name, int(file), range(int(oldest), int(newest) + 1), defaultdict(list))
        for name, file, oldest, newest in _rows("versions.txt")
    }
    for full_name, span, required, *parameters in _rows("operators.txt"):
        name, _, overload = full_name.partition(".")
        optional, _, keywords = " ".join(parameters).partition("*")
        signature = Signature(overload, int(required), (*optional.split(),), (*keywords.split(),))
        first, last = span.split("-")
        for release in NAMES[NAMES.index(first or NAMES[0]) : NAMES.index(last or NAMES[-1]) + 1]:
            found[release].operators[name if "::" in name else f"aten::{name}"].append(signature)
    return found


def _rows(file: str) -> list[list[str]]:
    lines = resources.files(__package__).joinpath(file).read_text("utf-8").splitlines()
    return [line.split() for line in lines if not line.startswith("#")]
