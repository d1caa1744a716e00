"""torch.Generator, and how operators draw from one."""

from __future__ import annotations

import os
import threading
from typing import Any

import numpy as np

from ._core import Array, DType, Tensor, check_placement, wrap
from ._core.dtypes import BY_NUMPY, converted, float32, float64
from ._core.placement import CPU
from ._native import call

_WORDS = 624
_DEFAULT_SEED = 67280421310721
# As `twister` in the native library.
_TWISTER = np.dtype(
    [
        ("seed", "u8"),
        ("left", "i4"),
        ("next", "i4"),
        ("spare_normal", "f8"),
        ("has_spare_normal", "i8"),
        ("words", "u4", _WORDS),
    ]
)
# As PyTorch's get_state() lays it out.
_SAVED = np.dtype(
    {
        "names": ["seed", "left", "is_seeded", "next", "words", "spare_normal", "has_spare_normal"],
        "formats": ["u8", "i4", "i4", "u8", ("u8", _WORDS), "f8", "i4"],
        "offsets": [0, 8, 12, 16, 24, 5024, 5040],
        "itemsize": 5056,
    }
)
_FIELDS = _TWISTER.names or ()


class Generator:
    """The Mersenne Twister of PyTorch's CPU generator, with the same numbers for a seed."""

    __module__ = "torch._C"
    device = CPU

    def __init__(self, device: Any = "cpu") -> None:
        check_placement(device)
        self._lock = threading.RLock()
        self._twister = np.zeros((), _TWISTER)
        # Applied when it is first needed, so that importing torch does not load the library.
        self._pending_seed: int | None = _DEFAULT_SEED

    def manual_seed(self, seed: int) -> Generator:
        if isinstance(seed, bool) or not isinstance(seed, (int, np.integer)):
            raise RuntimeError(f"manual_seed expected a long, but got {type(seed).__name__}")
        if not -(2**63) <= int(seed) < 2**64:
            raise ValueError("Overflow when unpacking long long")
        with self._lock:
            self._pending_seed = int(seed) % 2**64
        return self

    def seed(self) -> int:
        seed = int.from_bytes(os.urandom(8), "little")
        self.manual_seed(seed)
        return seed

    def initial_seed(self) -> int:
        with self._lock:
            return int(self._twister["seed"]) if self._pending_seed is None else self._pending_seed

    def get_state(self) -> Tensor:
        saved = np.zeros(1, _SAVED)
        with self._lock:
            self._apply_seed()
            for field in _FIELDS:
                saved[field] = self._twister[field]
        saved["is_seeded"] = 1
        saved["spare_normal"][saved["has_spare_normal"] == 0] = 0
        return wrap(saved.view(np.uint8).copy())

    def set_state(self, new_state: Tensor) -> Generator:
        if not isinstance(new_state, Tensor):
            raise TypeError(f"expected a torch.ByteTensor, but got {type(new_state).__name__}")
        if new_state._array.dtype != np.uint8:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() != _SAVED.itemsize:
            raise RuntimeError(
                f"Expected a CPUGeneratorImplState of size {_SAVED.itemsize} but found the input "
                f"RNG state size to be {new_state.numel()}"
            )
        saved = new_state._array.flatten().view(_SAVED)[0]
        left, position = int(saved["left"]), int(saved["next"])
        if not (saved["is_seeded"] and 0 < left <= _WORDS and position + left <= _WORDS + 1):
            raise RuntimeError("Invalid mt19937 state")
        with self._lock:
            for field in _FIELDS:
                self._twister[field] = saved[field]
            self._pending_seed = None
        return self

    def clone_state(self) -> Generator:
        return Generator().set_state(self.get_state())

    def get_offset(self) -> int:
        raise RuntimeError("CPU Generator does not use offset")

    def set_offset(self, offset: int) -> Generator:
        raise RuntimeError("CPU Generator does not use offset")

    def graphsafe_get_state(self) -> Generator:
        raise NotImplementedError("graphsafe_get_state is not supported in this Generator")

    def graphsafe_set_state(self, state: Generator) -> Generator:
        raise NotImplementedError("graphsafe_set_state is not supported in this Generator")

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (CPU,), (self.initial_seed(), None, self.get_state())

    def __setstate__(self, state: tuple[int, None, Tensor]) -> None:
        self.set_state(state[2])

    def _apply_seed(self) -> None:
        if self._pending_seed is not None:
            call("seed_twister", self._twister, self._pending_seed)
            self._pending_seed = None


default_generator = Generator()
default_generator.seed()


def _renew_lock() -> None:
    default_generator._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def draw(entry: str, generator: Generator | None, out: Array, *parameters: Any) -> int:
    """Runs one of the library's samplers. The arrays must be contiguous."""
    if generator is None:
        generator = default_generator
    elif not isinstance(generator, Generator):
        raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
    if not out.flags.writeable:
        raise RuntimeError("cannot draw random numbers into memory that is read-only")
    with generator._lock:
        if generator._pending_seed is not None:
            generator._apply_seed()
        return call(entry, generator._twister, out, out.size, *parameters)


def memory_order(array: Array) -> list[int]:
    """The axes from the longest stride to the shortest: the order in which PyTorch draws."""
    strides = array.strides
    return sorted(range(array.ndim), key=lambda axis: -strides[axis])


def fill(
    array: Array,
    sampler: str,
    generator: Generator | None,
    *parameters: Any,
    drawn_as: DType | None = None,
) -> None:
    """As `draw`, for an array of any layout and type, and a sampler of both precisions."""
    own = BY_NUMPY[array.dtype]
    if (own is float32 or own is float64) and drawn_as is None and array.flags.c_contiguous:
        draw(f"{sampler}_{own._name}", generator, array, *parameters)
        return
    drawn_as = drawn_as or (float64 if own is float64 else float32)
    array = array.transpose(memory_order(array))
    is_direct = own is drawn_as and array.flags.c_contiguous
    drawn = array if is_direct else np.empty(array.shape, drawn_as._numpy)
    draw(f"{sampler}_{drawn_as._name}", generator, drawn, *parameters)
    if not is_direct:
        array[...] = converted(drawn, own)
