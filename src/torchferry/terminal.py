"""All printing: results to standard output, progress and errors to standard error."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

# Control characters, those that reorder a line, and the halves of undecodable file names.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with whatever a terminal would act on spelled out; line breaks stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def say(text: str = "") -> None:
    _write(sys.stdout, text)


def stream(piece: str) -> None:
    """Part of a line. Tabs stay too."""
    _emit(sys.stdout, "\t".join(map(printable, piece.split("\t"))))


def complain(kind: str, text: str) -> None:
    _write(sys.stderr, f"{kind}: {text}")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print columns: fitted to a terminal, and otherwise one whole row to a line."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        lines = [list(headings), *cells]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            padded = (c + " " * (w - cell_len(c)) for c, w in zip(line, widths, strict=True))
            say("  ".join(padded).rstrip())
        return
    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in cells:
        grid.add_row(*map(Text, row))
    Console().print(grid)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that announces a step: a line each, and on a terminal a spinner too."""
    start = time.monotonic()

    def announce(step: str) -> None:
        _write(sys.stderr, f"[{time.monotonic() - start:5.1f} s] {one_line(step)}")

    if not sys.stderr.isatty():
        yield announce
        return
    # While the spinner shows, rich prints what goes to standard error above it.
    with Progress(
        SpinnerColumn("line"),
        TextColumn("working"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as spinner:
        spinner.add_task("", total=None)
        yield announce


def format_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def format_duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"


def _write(file: TextIO, text: str) -> None:
    _emit(file, printable(text) + "\n")


def _emit(file: TextIO, text: str) -> None:
    encoding = getattr(file, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", file=file, flush=True)
