"""The object that `load` returns, in a package that trains."""

from __future__ import annotations

import os

from .model import Model
from .training import restore, save


class TrainingModel(Model):
    """Call `step` to train it, and call it to predict with the weights that it has by then."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that training has changed to a safetensors file, atomically."""
        save(self._session, path)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Resume from what `save` wrote. A damaged or foreign file is refused: nothing changes."""
        restore(self._session, path)
