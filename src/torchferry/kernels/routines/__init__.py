"""Hand-written C for operators that are algorithms, such as sorting, and for rare functions.

Each header has a unit of the same name. A library gets only those that its kernels call.
"""

import re
from pathlib import Path

_FOLDER = Path(__file__).parent
_FUNCTION = re.compile(r"\b(tf_\w+)\(")
_DECLARATION = re.compile(r"^\w[\w *]*\b(tf_\w+)\(", re.MULTILINE)
_INCLUDE = re.compile(r'^#include "(\w+)\.h"', re.MULTILINE)


def sources_for(kernel_text: str) -> dict[str, str]:
    files = {path.name: path.read_text("utf-8") for path in sorted(_FOLDER.glob("*.[ch]"))}
    called = set(_FUNCTION.findall(kernel_text))
    pending = [
        name.removesuffix(".h")
        for name, text in files.items()
        if name.endswith(".h") and not called.isdisjoint(_DECLARATION.findall(text))
    ]
    needed: dict[str, str] = {}
    while pending:
        stem = pending.pop()
        for name in {f"{stem}.h", f"{stem}.c"} & files.keys() - needed.keys():
            needed[name] = files[name]
            pending += _INCLUDE.findall(files[name])
    return dict(sorted(needed.items()))
