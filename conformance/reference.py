"""Rewrites the parts of the manual that are generated from the code.

A page marks such a part with `<!-- generated: NAME ARGUMENT... -->` and `<!-- end -->`.
"""

import inspect
import pkgutil
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from importlib import import_module
from typing import Any, get_args, get_type_hints

import typer

import torchferry
from conformance import procedures
from conformance.pages import DOCS
from torchferry import doctor, vision
from torchferry.cli.app import app
from torchferry.doctor.findings import RULES
from torchferry.targets import TARGETS

_PART = re.compile(r"(?s)(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)")
_COMMANDS: dict[str, Any] = typer.main.get_command(app).commands  # type: ignore[attr-defined]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    return line(headings) + "|---" * len(headings) + "|\n" + "".join(map(line, rows))


def _choices(hint: object) -> list[str]:
    if isinstance(hint, type) and issubclass(hint, Enum):
        return [member.value for member in hint]
    return [choice for inner in get_args(hint) for choice in _choices(inner)]


def _option(option: Any, command: Any) -> tuple[str, str]:
    usage = ", ".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        choices = "|".join(_choices(get_type_hints(command.callback)[option.name]))
        usage += f" {option.metavar or choices or 'VALUE'}"
    # Help is plain text: quoted examples become code, so that their brackets are no Markdown.
    meaning = re.sub(r"(?<!\w)'(\S+)'", r"`\1`", option.help)
    if option.default not in (None, False) and not option.is_flag:
        meaning += f" Default: {getattr(option.default, 'value', option.default)}."
    return f"`{usage}`", meaning


def _options(name: str) -> str:
    """A command's own options, or for "shared", those that three or more commands have."""
    rows = {
        command: [_option(one, found) for one in found.params if one.param_type_name == "option"]
        for command, found in _COMMANDS.items()
    }
    counts = Counter(row for own in rows.values() for row in own)
    if name == "shared":
        most = max(counts.values())
        shared = [
            (*row, ", ".join(name for name in rows if row in rows[name]) if count < most else "")
            for row, count in counts.items()
            if count >= 3
        ]
        return _table(("Option", "Meaning", "Only in"), shared)
    own = [row for row in rows[name] if counts[row] < 3]
    return f"{_COMMANDS[name].help}\n" + ("\n" + _table(("Option", "Meaning"), own)) * bool(own)


def _signature(name: str, function: Callable[..., object]) -> str:
    parameters = [
        one.replace(annotation=one.empty)
        for one in inspect.signature(function).parameters.values()
        if one.name != "self"
    ]
    text = f"{name}{inspect.Signature(parameters)}".replace("'", '"')
    return textwrap.fill(text, 100, subsequent_indent="    ")


def _signatures(prefix: str, owner: object, names: Iterable[str]) -> str:
    lines = (_signature(f"{prefix}.{name}", getattr(owner, name)) for name in names)
    return "```text\n" + "\n".join(lines) + "\n```\n"


def _functions(owner: object, names: Iterable[str]) -> list[str]:
    return [n for n in names if not n.startswith("_") and inspect.isfunction(getattr(owner, n))]


def _rules() -> str:
    for module in pkgutil.walk_packages(doctor.__path__, "torchferry.doctor."):
        import_module(module.name)
    rows = ((f"`{name}`", " ".join(RULES[name].summary.split())) for name in sorted(RULES))
    return _table(("Rule", "Finds"), rows)


def _evidence() -> str:
    groups: dict[str, list[str]] = {}
    for target in TARGETS.values():
        groups.setdefault(target.evidence, []).append(f"`{target.name}`")
    rows = ((", ".join(names), evidence) for evidence, names in groups.items())
    return _table(("Targets", "In the tests"), rows)


def _targets() -> str:
    rows = ((f"`{t.name}`", t.floor, f"`{t.wheel_tag}`") for t in TARGETS.values())
    return _table(("Target", "Oldest system", "Wheel tag"), rows)


def _vision() -> str:
    # The named tuples are results, which nobody constructs.
    names = [name for name in vision.__all__ if not hasattr(getattr(vision, name), "_fields")]
    return _signatures("vision", vision, names)


_WRITERS: dict[str, Callable[..., str]] = {
    "compile": lambda: _signatures(
        "torchferry", torchferry, _functions(torchferry, torchferry.__all__)
    ),
    "evidence": _evidence,
    "library": lambda: _signatures(
        "lib", torchferry.Library, _functions(torchferry.Library, vars(torchferry.Library))
    ),
    "options": _options,
    "procedures": procedures.sections,
    "rules": _rules,
    "targets": _targets,
    "vision": _vision,
}


def refreshed(page: str) -> str:
    def rewrite(part: re.Match[str]) -> str:
        name, *arguments = part[2].split()
        return f"{part[1]}{_WRITERS[name](*arguments)}{part[3]}"

    return _PART.sub(rewrite, page)


if __name__ == "__main__":
    for path in DOCS.rglob("*.md"):
        path.write_text(refreshed(path.read_text("utf-8")), "utf-8")
