from ._core.table import NAMESPACES
from ._missing import fallback

globals().update(NAMESPACES["special"])
__all__ = sorted(name for name in NAMESPACES["special"] if not name.startswith("_"))
__getattr__ = fallback(__name__)
