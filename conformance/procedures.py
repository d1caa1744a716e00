"""The tables of docs/reference/procedures.md, from the schema of each extension."""

import pkgutil
import textwrap
from collections.abc import Iterator
from importlib import import_module

from torchferry import programs
from torchferry.runtime import rng
from torchferry.runtime.schema import INT64_MAX, INT64_MIN, Argument, Interface


def interfaces() -> list[Interface]:
    """The INTERFACE of each procedures.py under programs/, and the RNG's."""
    names = (one.name for one in pkgutil.walk_packages(programs.__path__, f"{programs.__name__}."))
    modules = [import_module(name) for name in sorted(names) if name.endswith(".procedures")]
    return [module.INTERFACE for module in (*modules, rng)]


def _type(one: Argument) -> str:
    if one.kind in ("tensor", "texts"):
        shapes = (f"`{x.dtype}[{', '.join(map(str, x.shape))}]`" for x in one.tensors)
        return ", ".join(shapes) if one.kind == "tensor" else "texts"
    if one.kind == "text" and isinstance(one.shape[0], int):
        return f"text, padded with zeros to {one.shape[0]} bytes"
    if one.kind == "real":
        return f"real {one.range_words}"
    if one.kind == "integer" and one.bounds and one.bounds[0] > INT64_MIN:
        least, most = one.bounds
        return f"integer from {least}" + f" to {most:,}" * (most < INT64_MAX)
    return one.kind


def _row(one: Argument) -> tuple[str, ...]:
    default = {None: "", (): "empty", INT64_MAX: "no limit"}.get(one.default, one.default)
    meanings = [one.doc] * bool(one.doc)
    if one.enum:
        meanings.append(", ".join(f"{n} `{name}`" for n, name in enumerate(one.enum.values)))
    cells = f"`{one.name}`", _type(one), int(default) if isinstance(default, bool) else default
    return (*map(str, cells), ". ".join(meanings))


def _table(rows: list[tuple[str, ...]]) -> str:
    """Without the columns that are empty."""
    columns = zip(("Name", "Type", "Default", "Meaning"), *rows, strict=True)
    kept = [column for column in columns if any(column[1:])]
    heading, *lines = (f"| {' | '.join(cells)} |" for cells in zip(*kept, strict=True))
    return "\n".join([heading, "|---" * len(kept) + "|", *lines])


def _section(interface: Interface) -> Iterator[str]:
    yield f"## {interface.key}\n\n{interface.doc.strip()}"
    latest: dict[str, dict[str, tuple[str, ...]]] = {"in": {}, "out": {}}
    for procedure in interface.procedures:
        inputs, outputs = (
            ", ".join(
                x.name + "..." * (x.kind == "group")
                for one in side
                for x in (one.members if one.kind == "texts" else [one])
            )
            for side in (procedure.inputs, procedure.outputs)
        )
        yield f"### `{procedure.name}`\n\n" + textwrap.fill(f"`({inputs}) -> ({outputs})`", 100)
        yield textwrap.fill(procedure.doc, 100)
        rows = []
        for side, arguments in ("in", procedure.inputs), ("out", procedure.outputs):
            for one in arguments:
                shown = latest["in"] | latest["out"] | latest[side]
                if shown.get(one.name) != _row(one):
                    rows.append(_row(one))
                latest[side][one.name] = _row(one)
        if rows:
            yield _table(rows)


def sections() -> str:
    return "\n\n".join(part for one in interfaces() for part in _section(one)) + "\n"
