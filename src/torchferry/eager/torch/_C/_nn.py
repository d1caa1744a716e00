"""The operators behind `torch.nn.functional`."""

from .._core.table import NAMESPACES
from .._missing import fallback

globals().update(NAMESPACES["nn"])
__getattr__ = fallback(__name__)
