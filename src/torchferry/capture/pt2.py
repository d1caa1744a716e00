"""`.pt2` files, as written by torch.export.save."""

from pathlib import Path

import torch

from torchferry.capture.source import Source, suggest_name
from torchferry.errors import UsageError


def load(path: Path, trust: bool) -> Source:
    if not trust:
        raise UsageError(f"{path} may run code while it loads; pass --trust to allow that")
    program = torch.export.load(path)
    args, kwargs = program.example_inputs or (None, None)
    return Source(program, args, kwargs, name=suggest_name(path.stem))
