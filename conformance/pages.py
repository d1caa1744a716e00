"""Writes the pages of the manual that hold measured results."""

import platform
from importlib import metadata
from pathlib import Path

import jinja2

_HERE = Path(__file__).parent
DOCS = _HERE.parent / "docs"


def _cell(text: str) -> str:
    """Text that stays text in a Markdown table."""
    return "".join(f"\\{c}" if c in "\\|*_<>[]`" else c for c in " ".join(text.split()))


def render(page: str, **facts: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["cell"] = _cell
    machine = f"{platform.machine()} {platform.system()}"
    template = environment.get_template(f"{page}.jinja")
    return template.render(version=metadata.version, machine=machine, **facts)
