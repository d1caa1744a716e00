"""Facts read from Mach-O, ELF and PE libraries, and the platforms' rules about them."""

from torchferry.formats.facts import LibraryFacts
from torchferry.formats.read import read_library
from torchferry.formats.rules import check_library

__all__ = ["LibraryFacts", "check_library", "read_library"]
