"""Follows writes to tensors that may be one in TorchScript, and are two in the traced graph.

A branch can hand on a tensor of its surroundings, but torch.cond has to return a copy.
"""

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from torchferry.errors import UnsupportedError
from torchferry.importers.torchscript.values import mapped, settled

Memory = StorageWeakRef
AMBIGUOUS = (
    "the script writes in place to a tensor that may have a second name, through a branch or "
    "loop that is decided at run time; clone it first"
)


def memories(value: Any) -> set[Memory]:
    """Of all the tensors within `value`. Views share one."""
    leaves: list[Any] = []
    mapped(value, lambda leaf: leaves.append(settled(leaf)))
    return {Memory(x.untyped_storage()) for x in leaves if isinstance(x, torch.Tensor)}


class Aliases:
    def __init__(self) -> None:
        self.written: set[Memory] = set()
        self._may_alias: dict[Memory, set[Memory]] = {}
        self._stale: set[Memory] = set()

    def reach(self, value: Any) -> set[Memory]:
        """The memories that `value` may stand for."""
        own = memories(value)
        return own.union(*(self._may_alias.get(memory, ()) for memory in own))

    def link(self, copy: torch.Tensor, originals: Any) -> None:
        (own,) = memories(copy)
        for other in self.reach(originals) - {own}:
            self._may_alias.setdefault(own, set()).add(other)
            self._may_alias.setdefault(other, set()).add(own)

    def note_write(self, value: Any) -> None:
        self.written |= self.reach(value)
        self._stale |= self.reach(value) - memories(value)

    def note_lost_write(self, value: Any) -> None:
        """It was made to a copy."""
        self.note_write(value)
        self._stale |= memories(value)

    def check_read(self, value: Any) -> None:
        if self._stale and self._stale & memories(value):
            raise UnsupportedError(AMBIGUOUS)
