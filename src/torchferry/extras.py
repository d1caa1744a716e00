"""The optional dependencies."""

import json
import os
import shlex
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def how_to_install(extra: str) -> str:
    """The command that adds an extra. It names the clone, since no package index has torchferry."""
    record = json.loads(metadata.distribution("torchferry").read_text("direct_url.json") or "{}")
    origin = urlsplit(record.get("url", ""))
    clone = Path(url2pathname(origin.path))
    if origin.scheme != "file" or not (clone / "pyproject.toml").is_file():
        return f'pip install ".[{extra}]" in your clone of torchferry'
    editable = "-e " if record.get("dir_info", {}).get("editable") else ""
    wanted = f"{clone}[{extra}]"
    return f"pip install {editable}" + (f'"{wanted}"' if os.name == "nt" else shlex.quote(wanted))
