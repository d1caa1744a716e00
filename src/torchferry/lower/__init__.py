"""From ATen to the IR."""

from torchferry.lower.methods import lower
from torchferry.lower.operators import register_all
from torchferry.lower.table import DECOMPOSITIONS

register_all()

__all__ = ["DECOMPOSITIONS", "lower"]
