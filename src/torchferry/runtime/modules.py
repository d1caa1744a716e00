"""C modules: sets of C files that say which other sets they need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path


@dataclass(frozen=True, eq=False, repr=False)
class CModule:
    """Its files include only one another and those of the modules that it needs."""

    name: str
    written: Sequence[Path] = ()
    generated: Mapping[str, str] = field(default_factory=dict)
    """Texts by file name."""
    needs: Sequence[CModule] = ()
    header: str = ""
    """What generated kernels include to call it."""

    def __repr__(self) -> str:
        return f"CModule({self.name!r})"

    def plus(self, generated: Mapping[str, str], needs: Sequence[CModule] = ()) -> CModule:
        """With the files that are generated for one library, such as its tables."""
        return replace(self, generated={**self.generated, **generated}, needs=(*self.needs, *needs))

    def function(self, name: str) -> CFunction:
        return CFunction(name, self)

    def files(self) -> list[tuple[str, str]]:
        """The name and text of each of its own."""
        written = [(path.name, path.read_text("utf-8")) for path in self.written]
        return [*written, *self.generated.items()]


@dataclass(frozen=True, repr=False)
class CFunction:
    """A function that the module's header declares."""

    name: str
    module: CModule

    def __repr__(self) -> str:
        return self.name


def c_files(folder: Path, without: Iterable[str] = ()) -> list[Path]:
    return sorted(set(folder.glob("*.[ch]")) - {folder / name for name in without})


def with_needs(modules: Iterable[CModule]) -> list[CModule]:
    """The modules and all that they need, once each, and each after what it needs."""
    found: dict[CModule, None] = {}

    def visit(module: CModule) -> None:
        if module not in found:
            for needed in module.needs:
                visit(needed)
            found[module] = None

    for module in modules:
        visit(module)
    return list(found)


def collect(*modules: CModule) -> dict[str, str]:
    """The sources of a library, by file name. They share one folder, so names must not clash."""
    sources: dict[str, str] = {}
    owners: dict[str, CModule] = {}
    for module in with_needs(modules):
        for name, text in module.files():
            owner = owners.setdefault(name, module)
            if sources.setdefault(name, text) != text:
                both = f"{owner.name} and {module.name}"
                raise ValueError(f"the C modules {both} both have a file named {name}")
    return sources
