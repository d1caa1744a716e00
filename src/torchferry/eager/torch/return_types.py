"""The named tuples that operators return."""

from ._core.arguments import RETURN_TYPES
from ._missing import fallback

globals().update(RETURN_TYPES)
__getattr__ = fallback(__name__)
