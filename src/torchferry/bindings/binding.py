"""What every binding shares: how its folder becomes the code for one library."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torchferry.bindings.render import Filters, Templates
from torchferry.runtime import abi
from torchferry.runtime.schema import Argument, Interface, Procedure


def options(procedure: Procedure, *without: str) -> list[Argument]:
    """A filter. A hand-written part names the options that it treats itself, and gets the rest."""
    left_out = [procedure.input(name) for name in without]
    return [one for one in procedure.inputs if one.is_option and one not in left_out]


@dataclass(frozen=True)
class Code:
    files: dict[str, str]
    """Texts by path, for a package to place."""
    sections: dict[str, str]
    """Of the README, by key. The section of the example's part comes first."""
    example: str
    """The first part's that has one, or else the core's."""


@dataclass(frozen=True)
class Binding:
    """A language's row, in bindings/NAME/__init__.py.

    The hand-written part for an extension is whatever in the folder is named KEY, KEY.* or KEY_*.
    It ships if the library has that extension. A folder ships its contents. A part's Markdown is
    its section of the README, and its example.* is the example. A template is rendered, and loses
    its .jinja; one whose name begins with a single underscore is only for others to include.
    """

    folder: Path
    filters: Filters = field(default_factory=dict)
    core: Sequence[str] = ("core",)
    """The keys of the parts that always ship."""

    @cached_property
    def templates(self) -> Templates:
        return Templates([self.folder], {"options": options, **self.filters})

    def parts(self, interfaces: Sequence[Interface]) -> list[str]:
        """The keys of those that have a hand-written part here, unless another hides it."""
        hidden = {key for one in interfaces for key in one.hides}
        return [one.key for one in interfaces if one.key not in hidden and any(self._part(one.key))]

    def render(self, name: str, interfaces: Sequence[Interface], /, **values: object) -> str:
        """Besides `values`, templates see `abi`, `parts`, by name `interfaces` and `procedures`,
        and those that are `offered` as methods. The description says which others it has."""
        procedures = [each for one in interfaces for each in one.procedures]
        return self.templates.render(
            name,
            abi=abi.read(),
            parts=self.parts(interfaces),
            interfaces={one.key: one for one in interfaces},
            procedures={one.name: one for one in procedures},
            offered=[one for one in procedures if one.method],
            **values,
        )

    def code(self, interfaces: Sequence[Interface], **values: object) -> Code:
        files, sections, examples = {}, {}, {}
        for key in (*self.parts(interfaces), *self.core):
            for name, path in self._part(key):
                text = self._text(path, interfaces, values)
                if name.endswith(".md"):
                    sections[key] = text
                elif name.startswith("example."):
                    examples[key] = text
                else:
                    files[name] = text
        lead = next(iter(examples), "")
        sections = dict(sorted(sections.items(), key=lambda item: item[0] != lead))
        return Code(files, sections, examples.get(lead, ""))

    def _part(self, key: str) -> Iterator[tuple[str, Path]]:
        """Its files, each with the name that it ships by."""
        for entry in sorted(self.folder.iterdir()):
            if re.match(rf"{re.escape(key)}($|[._])", entry.name):
                base = entry if entry.is_dir() else self.folder
                for path in sorted(entry.rglob("*")) if entry.is_dir() else [entry]:
                    if path.is_file() and not re.fullmatch(r"_[^_].*\.jinja|.*\.pyc", path.name):
                        yield path.relative_to(base).as_posix().removesuffix(".jinja"), path

    def _text(self, path: Path, interfaces: Sequence[Interface], values: dict[str, object]) -> str:
        name = path.relative_to(self.folder).as_posix()
        if path.suffix == ".jinja":
            return self.render(name.removesuffix(".jinja"), interfaces, **values)
        return self.templates.read(name)
