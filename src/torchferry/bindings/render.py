"""Filling in templates, with filters that keep the user's text as text."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jinja2

Filters = Mapping[str, Callable[..., object]]


class Templates:
    """Jinja templates. A name is looked for in each of the folders in turn."""

    def __init__(self, folders: Sequence[Path], filters: Filters | None = None) -> None:
        self._folders, self._filters = folders, filters or {}

    def render(self, name: str, /, **values: object) -> str:
        """Fill in `NAME.jinja`."""
        return self._environment.get_template(f"{name}.jinja").render(values)

    def read(self, name: str) -> str:
        """A file of the first folder, which is copied as it is."""
        return (self._folders[0] / name).read_text("utf-8")

    @cached_property
    def _environment(self) -> "jinja2.Environment":
        import jinja2  # slow, and a process that only loads a library needs none

        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(self._folders),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters.update(signature=_signature, fenced=_fenced, docstring=_docstring)
        environment.filters.update(self._filters)
        return environment


def _signature(method: Mapping[str, Any]) -> str:
    def tensor(entry: Mapping[str, Any]) -> str:
        return f"{entry['name']}: {entry['dtype']}[{', '.join(map(str, entry['shape']))}]"

    lines = [f"{method['name']}({', '.join(map(tensor, method['inputs']))})"]
    lines += [f"    -> {tensor(output)}" for output in method["outputs"]]
    lines += [
        f"    where {bounds['min']} <= {size} <= {bounds['max']}"
        for size, bounds in method["sizes"].items()
    ]
    return "\n".join(lines)


def visible(text: str) -> str:
    """Spell out control characters, and the lone surrogates that UTF-8 cannot hold."""
    return "".join(
        ascii(character)[1:-1]
        if character not in "\n\t" and unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        else character
        for character in text
    )


def _fenced(text: str) -> str:
    """A Markdown code block that nothing in `text` can close."""
    fence = "`" * (1 + max([2, *map(len, re.findall("`+", text))]))
    return f"{fence}text\n{visible(text)}\n{fence}"


def _docstring(text: str) -> str:
    """A Python literal that shows `text`. Newer Pythons compile no docstring with a surrogate."""
    return '"""' + visible(text).replace("\\", "\\\\").replace('"', '\\"') + '"""'
