"""Pickles of Pyro fits name their classes by this module, wherever those are defined."""

from torchferry.bindings.python.pyro_fits import NutsFit, Prediction, Summary, SviFit

__all__ = ["NutsFit", "Prediction", "Summary", "SviFit"]

for _class in (NutsFit, Prediction, Summary, SviFit):
    _class.__module__ = __name__
