"""Until Pyro's extension declares its C modules."""

from importlib import import_module

from torchferry.runtime.modules import collect


def sources_for(_text: str) -> dict[str, str]:
    known = import_module("torchferry.lower.routines")
    return collect(known.FOURIER, known.GAUSSIAN, known.SORTING)
