from ._core.table import NAMESPACES
from ._missing import fallback
from ._operators.linalg.checks import LinAlgError as LinAlgError

globals().update(NAMESPACES["linalg"])
__all__ = sorted(
    name for name in ("LinAlgError", *NAMESPACES["linalg"]) if not name.startswith("_")
)
__getattr__ = fallback(__name__)
