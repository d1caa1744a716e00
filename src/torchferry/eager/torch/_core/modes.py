"""The switches that every operator consults."""

import contextvars
import threading

import numpy as np


class _Thread(threading.local):
    records = True
    """Grad mode."""
    infers = False
    detects_anomalies = False
    overrides = True
    """Whether `__torch_function__` is heeded."""
    written: list[list[int]] | None = None
    """Under `vmap`, the version counter of each tensor that is written."""


thread = _Thread()

careful = False
"""Set for good by the first tensor that is half precision or has a `__torch_function__`.
Until then, operators need not look through their arguments."""

_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet = _QUIET.copy
"""quiet().run(function) has NumPy silent on overflow and NaN, as PyTorch is. It is 20 times
cheaper than np.errstate, and leaves the user's own settings alone."""
