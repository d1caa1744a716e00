"""Reads a family's entries from their prototypes, and makes the units that compile it."""

import re
from dataclasses import dataclass

from torchferry.kernels.isa import ISAS, Isa

_PROTOTYPE = re.compile(r"^TF_ENTRY\s+(void|int64_t)\s+(\w+)\(([^)]*)\)", re.MULTILINE)
_PARAMETER = re.compile(r"\s*(const\s+)?(\w+)\s*(\*?)\s*(?:restrict\s+)?(\w+)\s*")
_PRECISIONS = {"float32": "float", "float64": "double"}
_DTYPES = {
    **{c_type: dtype for dtype, c_type in _PRECISIONS.items()},
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "_Bool": "bool",
    "void": "any",
}
_NUMBERS = {"int64_t": "integer", "uint64_t": "unsigned", "double": "real"}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    """One of "integer", "unsigned" and "real", or an array's dtype, which may be "any"."""
    is_written: bool

    @property
    def is_array(self) -> bool:
        return self.kind not in _NUMBERS.values()


@dataclass(frozen=True)
class Entry:
    name: str
    function: str
    parameters: tuple[Parameter, ...]
    takes_launch: bool
    has_result: bool
    is_per_isa: bool

    def symbol(self, isa: Isa | None) -> str:
        suffix = f"_{isa.loops_from or isa.name}" if isa and self.is_per_isa else ""
        return f"tf_entry_{self.name}{suffix}"

    def definition(self, isa: Isa | None) -> str:
        """The function of the uniform signature, which unpacks the words."""
        arguments = ["launch"] * self.takes_launch + [
            f"tf_{'array' if one.is_array else one.kind}_word(launch, {place})"
            for place, one in enumerate(self.parameters)
        ]
        result = "launch->evidence[0] = " * self.has_result
        return (
            f"int {self.symbol(isa)}(tf_launch *launch) {{\n"
            f"    {result}{self.function}({', '.join(arguments)});\n    return 0;\n}}\n"
        )


@dataclass(frozen=True)
class Family:
    name: str
    text: str

    @property
    def is_per_isa(self) -> bool:
        return '#include "lanes.h"' in self.text

    @property
    def precisions(self) -> list[str | None]:
        return [*_PRECISIONS] if '#include "precision.h"' in self.text else [None]

    def entries(self) -> list[Entry]:
        return [entry for precision in self.precisions for entry in self._entries(precision)]

    def units(self) -> dict[str, str]:
        isas = [isa for isa in ISAS if not isa.loops_from] if self.is_per_isa else [None]
        units = {f"family_{self.name}.h": self.text}
        for precision in self.precisions:
            for isa in isas:
                words = "family", self.name, precision, isa.name if isa else None
                stem = "_".join(filter(None, words))
                units[f"{stem}.c"] = self._unit(precision, isa)
        return units

    def _unit(self, precision: str | None, isa: Isa | None) -> str:
        body = f"#define TF_REAL {_PRECISIONS[precision]}\n" if precision else ""
        body += f'#include "family_{self.name}.h"\n'
        body += "".join(entry.definition(isa) for entry in self._entries(precision))
        if isa and isa.attributes:
            push = f"#pragma clang attribute push({isa.attributes}, apply_to = function)"
            body = f"{push}\n{body}#pragma clang attribute pop\n"
        return isa.vector_unit(body) if isa else body

    def _entries(self, precision: str | None) -> list[Entry]:
        found = []
        for result, function, listed in _PROTOTYPE.findall(self.text):
            declarations = [] if listed == "void" else listed.split(",")
            takes_launch = "tf_launch" in listed
            found.append(
                Entry(
                    name=f"{function}_{precision}" if precision else function,
                    function=function,
                    parameters=tuple(
                        self._parameter(one, precision) for one in declarations[takes_launch:]
                    ),
                    takes_launch=takes_launch,
                    has_result=result != "void",
                    is_per_isa=self.is_per_isa,
                )
            )
        return found

    def _parameter(self, declaration: str, precision: str | None) -> Parameter:
        if match := _PARAMETER.fullmatch(declaration):
            const, c_type, star, name = match.groups()
            kinds = {**_DTYPES, "real": precision} if star else _NUMBERS
            if kind := kinds.get(c_type):
                return Parameter(name, kind, is_written=bool(star) and not const)
        raise ValueError(f"{self.name}.c: an entry cannot take {declaration.strip()!r}")
