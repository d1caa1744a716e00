"""The dependencies that were followed, as a tree for people and as rows for programs."""

from collections.abc import Iterator
from typing import Any

from torchferry.doctor.binaries import Binary
from torchferry.doctor.loading import Link, Load
from torchferry.doctor.platform_view import PlatformView
from torchferry.doctor.search import file_name

_BRIEF_LINES = 30
_NOT_BUNDLED = ("system", "interpreter")


def rows(view: PlatformView) -> list[dict[str, Any]]:
    label = view.inventory.package.label
    found = dict.fromkeys((b, link.name, link.status, link.binary) for _, b, link in view.links())
    return [
        {
            "target": view.platform.name,
            "file": label(binary.path),
            "needs": name,
            "status": status,
            "path": label(other.path) if other else None,
        }
        for binary, name, status, other in found
    ]


def lines(view: PlatformView, is_whole: bool) -> list[str]:
    """Trees with a broken link come first, then the large ones."""
    shown: set[tuple[Binary, tuple[Link, ...]]] = set()
    loads = sorted(view.loads, key=lambda load: (not _is_broken(load), -len(load.links)))
    found = [line for load in loads for line in _lines(load, shown)]
    if not is_whole and len(found) > _BRIEF_LINES:
        found[_BRIEF_LINES:] = [f"... and {len(found) - _BRIEF_LINES} more lines: see --tree"]
    heading = f"{view.inventory.package.own_label}, for {view.platform.name}:"
    return [heading, *(f"  {line}" for line in found)] if found else []


def _is_broken(load: Load) -> bool:
    return any(link.is_broken for links in load.links.values() for link in links)


def _lines(load: Load, shown: set[tuple[Binary, tuple[Link, ...]]]) -> Iterator[str]:
    pending: list[tuple[int, str, Binary | None]] = [(0, load.root.path, load.root)]
    while pending:
        depth, text, binary = pending.pop()
        indent, links = "  " * depth, load.links[binary] if binary else []
        if binary and links and (binary, tuple(links)) in shown:
            yield f"{indent}{text} (as above)"
            continue
        yield indent + text
        if binary:
            shown.add((binary, tuple(links)))
        for status in reversed(_NOT_BUNDLED):
            if names := [file_name(link.name) for link in links if link.status == status]:
                pending.append((depth + 1, f"from the {status}: {', '.join(names)}", None))
        own = [link for link in reversed(links) if link.status not in _NOT_BUNDLED]
        pending += [(depth + 1, _described(link), link.binary) for link in own]


def _described(link: Link) -> str:
    if link.binary and link.status == "bundled":
        return f"{link.name} => {link.binary.path}"
    copy = f", though a copy is at {link.binary.path}" if link.binary else ""
    return f"{link.name} => {'absent, and optional' if link.is_weak else 'NOT FOUND'}{copy}"
