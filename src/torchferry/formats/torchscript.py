"""The operators that a TorchScript file calls, in its bytecode and in its code.

Nothing is unpickled or run.
"""

import mmap
import pickletools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchferry.errors import UsageError
from torchferry.formats.archives import ZIP_ERRORS, open_archive
from torchferry.formats.flatbuffer import Table
from torchferry.formats.image import Bytes
from torchferry.formats.model_files import Kind

MOST_RECORDS = 1_000_000
MOST_NAME_BYTES = 1024
MOST_PROGRAM_BYTES = 16 * 2**20
"""For the code or the bytecode. Weights are never read."""
MOST_USES = 10_000
_UNNUMBERED = 3
"""The last version that did not state its number."""
_LITERALS = frozenset({"BINUNICODE", "BININT", "BININT1", "BININT2"})
# From mobile_bytecode.fbs: two fields of a module, one of a function, and a function's tag.
_VERSION, _VALUES, _OPERATORS, _FUNCTION = 0, 4, 2, 16
MOST_DEPTH = 10_000
_TOKEN = re.compile(
    r"""
      "(?:[^"\\\n]|\\.)*+"?
    | (?:torch|ops\.(?P<space>\w++))\.(?P<name>\w++)\(
    | (?P<keyword>\w++)=(?!=)
    | [\w.]++
    | \S
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, order=True)
class Operator:
    name: str
    overload: str
    arguments: int
    """How many the model passes. Negative where the file does not say."""


@dataclass(frozen=True)
class Bytecode:
    version: int
    operators: frozenset[Operator]


def read_pickled(data: bytes) -> Bytecode:
    """Raises ValueError for what is malformed."""
    functions = _literals_of(data)
    if not isinstance(functions, tuple) or not functions:
        raise ValueError("its bytecode is no table of functions")
    version = _UNNUMBERED
    if isinstance(functions[0], int):
        version, functions = functions[0], functions[1:]
    operators: set[Operator] = set()
    count = 0
    for function in functions:
        match function:
            case (str(), (_, ("operators", tuple(rows)), *_), *_):
                count = _within_limit(count + len(rows))
                operators.update(map(_operator, rows))
            case _:
                raise ValueError("a function of its bytecode has no table of operators")
    return Bytecode(version, frozenset(operators))


def read_flatbuffer(data: Bytes) -> Bytecode:
    """Raises ValueError for what is malformed."""
    module = Table.root(data)
    operators: set[Operator] = set()
    count = _within_limit(_length(module, _VALUES))
    for value in module.tables(_VALUES):
        if value.number(0, "B") == _FUNCTION:
            count = _within_limit(count + _length(value.table(1), _OPERATORS))
            operators.update(map(_flat_operator, value.table(1).tables(_OPERATORS)))
    if not count:
        raise ValueError("it holds no module")
    return Bytecode(module.number(_VERSION, "I"), frozenset(operators))


def _length(table: Table, field: int) -> int:
    return len(table.raw(field, 4)) // 4


def _within_limit(count: int) -> int:
    """Parts can be shared, so a small file can describe any amount of work."""
    if count > MOST_RECORDS:
        raise ValueError(f"its bytecode is past the limit of {MOST_RECORDS:,} records")
    return count


def _flat_operator(row: Table) -> Operator:
    if len(row.raw(0)) + len(row.raw(1)) > MOST_NAME_BYTES:
        raise ValueError("an operator of its bytecode is malformed")
    return Operator(row.text(0), row.text(1), row.number(2, "i") or -1)


def _operator(row: object) -> Operator:
    match row:
        case (str(name), str(overload), *rest) if len(name) + len(overload) <= MOST_NAME_BYTES:
            return Operator(name, overload, rest[0] if rest and isinstance(rest[0], int) else -1)
    raise ValueError("an operator of its bytecode is malformed")


def _literals_of(data: bytes) -> object:
    """The tuples, strings and integers that the opcodes spell. All else is None: nothing is
    imported, built or called."""
    frames: list[list[Any]] = [[]]
    memo: dict[object, object] = {}
    try:
        for opcode, argument, _ in pickletools.genops(data):
            name, stack = opcode.name, frames[-1]
            if name in _LITERALS:
                stack.append(argument)
            elif name.endswith("GET"):
                stack.append(memo[argument])
            elif name.endswith("PUT"):
                memo[argument] = stack[-1]
            elif name == "MARK":
                frames.append([])
            elif name == "STOP":
                return stack.pop()
            else:
                before, taken = opcode.stack_before, []
                if pickletools.markobject in before:
                    before, taken = before[: before.index(pickletools.markobject)], frames.pop()
                taken += reversed([frames[-1].pop() for _ in before])
                frames[-1] += [tuple(taken) if "TUPLE" in name else None] * len(opcode.stack_after)
    except LookupError:
        pass
    raise ValueError("its bytecode is no well-formed pickle")


@dataclass(frozen=True, order=True)
class Call:
    name: str
    """Such as "aten::add". The loader chooses the overload."""
    positional: int
    keywords: tuple[str, ...]


@dataclass
class _Bracket:
    operator: str | None
    arguments: int = 0
    keywords: list[str] = field(default_factory=list)
    awaits_argument: bool = True


def calls_in_code(code: str) -> Iterator[Call]:
    """The printed code is not always valid Python. Raises ValueError if brackets do not pair."""
    brackets = [_Bracket(None)]
    for token in _TOKEN.finditer(code):
        inner, text = brackets[-1], token[0]
        if text in (")", "]", "}"):
            brackets.pop()
            if not brackets:
                break
            if inner.operator:
                positional = inner.arguments - len(inner.keywords)
                yield Call(inner.operator, positional, tuple(inner.keywords))
            continue
        if inner.awaits_argument:
            inner.arguments += 1
            inner.keywords += filter(None, [token["keyword"]])
        inner.awaits_argument = text == ","
        if token["name"]:
            brackets.append(_Bracket(f"{token['space'] or 'aten'}::{token['name']}"))
        elif text in ("(", "[", "{"):
            brackets.append(_Bracket(None))
        if len(brackets) > MOST_DEPTH:
            raise ValueError(f"its code nests past the limit of {MOST_DEPTH:,} brackets")
    if len(brackets) != 1:
        raise ValueError("the brackets of its code do not pair")


@dataclass(frozen=True)
class Script:
    file_version: int | None = None
    """A flatbuffer has none."""
    bytecode: Bytecode | None = None
    calls: frozenset[Call] = frozenset()
    """In the code, which the full interpreter reads in place of any bytecode."""

    def __post_init__(self) -> None:
        if max(len(self.calls), len(self.bytecode.operators) if self.bytecode else 0) > MOST_USES:
            raise UsageError(f"it makes more than the limit of {MOST_USES:,} different calls")

    @property
    def operator_names(self) -> set[str]:
        """In the bytecode, if there is any."""
        return {each.name for each in (self.bytecode.operators if self.bytecode else self.calls)}


def read_script(path: Path, kind: Kind) -> Script:
    """Raises ValueError if the file is damaged, and UsageError if it is past a limit."""
    try:
        if kind is Kind.FLATBUFFER:
            with path.open("rb") as file:
                # Not closed here: a traceback may still hold views of it.
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return Script(bytecode=read_flatbuffer(data))
        with open_archive(path, "it") as archive:
            return _read_archive(archive)
    except (*ZIP_ERRORS, OSError) as error:
        raise ValueError(str(error) or "it ends too soon") from error


def _read_archive(archive: zipfile.ZipFile) -> Script:
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    stated = entries.get(".data/version") or entries.get("version")
    if not stated or stated.file_size > 16 or not archive.read(stated).strip().isdigit():
        raise ValueError("it does not state the version of its format")
    version = int(archive.read(stated))
    bytecode = None
    if pickled := entries.get("bytecode.pkl"):
        _check_size("bytecode", pickled.file_size)
        bytecode = read_pickled(archive.read(pickled))
    sources = [entry for name, entry in entries.items() if re.fullmatch(r"code/.*\.py", name)]
    _check_size("code", sum(entry.file_size for entry in sources))
    texts = (archive.read(entry).decode(errors="replace") for entry in sources)
    calls = frozenset(call for text in texts for call in calls_in_code(text))
    return Script(version, bytecode, calls)


def _check_size(part: str, size: int) -> None:
    if size > MOST_PROGRAM_BYTES:
        raise UsageError(
            f"it has {size:,} bytes of {part}, over the limit of {MOST_PROGRAM_BYTES:,}"
        )
