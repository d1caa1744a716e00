"""A native call as it went on this machine, and how near to that another library has to come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from torchferry.eager.native.families import Entry
from torchferry.emulate import Block, BlockResult
from torchferry.errors import MismatchError

_HEAD_WORDS = 2
# Instruction sets differ in the order of their sums, and in whether they fuse a multiply and add.
_TOLERANCES = {"float32": 3e-5, "float64": 1e-12}


class View(NamedTuple):
    """An array's place in a call's memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]

    def of(self, memory: bytes | bytearray) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


@dataclass(frozen=True)
class RecordedCall:
    entry: Entry
    views: Mapping[int, View]
    """By the parameter's place."""
    before: bytes
    after: bytes
    result: int

    @classmethod
    def of(
        cls, entries: Sequence[Entry], number: int, views: Mapping[int, Any], **rest: Any
    ) -> Self:
        return cls(entries[number - 1], {at: View(*view) for at, view in views.items()}, **rest)

    @property
    def block(self) -> Block:
        return Block(self.before, [_HEAD_WORDS + place for place in self.views])

    def error(self, found: BlockResult) -> float:
        """The largest difference, relative to the element's magnitude plus its array's median one.

        Raises MismatchError if that is too large, or if anything but a float differs at all.
        """
        is_address = self.entry.name == "address_of"
        expected = found.address + self.views[0].offset if is_address else self.result
        if found.result != expected:
            raise MismatchError(f"it returns {found.result}, not {expected}")
        memory, errors = bytearray(found.memory), [0.0]
        written = {at: view for at, view in self.views.items() if self._is_written(at)}
        for place, view in written.items():
            arrays = (view.of(one) for one in (found.memory, self.after, self.before))
            errors.append(_error(self.entry.parameters[place].name, *arrays))
            view.of(memory)[...] = view.of(self.after)
        start = 8 * (_HEAD_WORDS + len(self.entry.parameters))
        if memory[start:] != self.after[start:]:
            raise MismatchError("it writes outside its outputs")
        return max(errors)

    def _is_written(self, place: int) -> bool:
        return self.entry.parameters[place].is_written


def _error(name: str, found: NDArray[Any], expected: NDArray[Any], before: NDArray[Any]) -> float:
    if found.dtype.names:
        fields = ((found[x], expected[x], before[x]) for x in found.dtype.names)
        return max(_error(name, *arrays) for arrays in fields)
    tolerance = _TOLERANCES.get(found.dtype.name)
    with np.errstate(all="ignore"):
        is_same = (found == expected) | ((found != found) & (expected != expected))
        if is_same.all():
            return 0.0
        errors = np.full(found.shape, np.inf)
        if tolerance:
            sizes = np.abs(expected, dtype=np.float64)
            computed = sizes[np.isfinite(sizes) & (sizes > 0) & (expected != before)]
            scale = sizes + (np.median(computed) if computed.size else 0)
            relative = np.abs(np.subtract(found, expected, dtype=np.float64)) / scale
            errors = np.where(np.isnan(relative), np.inf, relative)
    errors = np.where(is_same, 0, errors)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    if errors[worst] > (tolerance or 0):
        place = list(map(int, worst))
        raise MismatchError(f"{name}{place} is {found[worst]!s}, not {expected[worst]!s}")
    return float(errors[worst])
