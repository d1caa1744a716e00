"""The operators under their own names, whatever has been put over them in `torch`."""

from . import _operators  # noqa: F401
from ._core.table import NAMESPACES
from ._missing import fallback

globals().update(NAMESPACES["torch"])
__getattr__ = fallback(__name__)
