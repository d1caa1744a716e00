"""Stored pickles of Pyro fits name their classes by this module."""

from torchferry.bindings.python.pyro_fits import NutsFit, Summary, SviFit

__all__ = ["NutsFit", "Summary", "SviFit"]
