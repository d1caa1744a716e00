"""What the simulated device is like, and what it saw."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from torchferry.errors import BuildError

FIRST_FAMILY_WITH_SIMD_GROUPS = 7
INTEL_MAC_FAMILY = 0
NoCopyFault = Literal["empty", "blank", "stale"]


class ViolationError(BuildError):
    """A library did what Metal refuses or leaves undefined, or it leaked."""


@dataclass(frozen=True, kw_only=True)
class Device:
    max_buffer_length: int = 256 << 20
    family: int = 7
    """N of the GPU family AppleN, or 0 for the Mac2 family of an Intel Mac."""
    ios: int = 18
    """The version of iOS, or the macOS of the same year. It decides which selectors exist."""
    max_threads: int = 1024
    simd_width: int = 32
    is_present: bool = True
    has_default_device: bool = True
    """If not, only MTLCopyAllDevices finds it, as in a Mac's process without CoreGraphics."""
    allows_no_copy: bool = True
    no_copy_fault: NoCopyFault | None = None
    """How a no-copy buffer fails to be the memory that it wraps, as on some virtual Macs."""
    fails_command_buffer: int | Collection[int] = ()
    """Numbers, from 1 in the order of commits, of those that fail halfway through their work."""
    corrupts: int | str | None = None
    """The shader whose results are rubbish: a name, N for `kernelN`, or "*" for all."""
    refuses: str | None = None
    """A selector that gives nil, such as "newCommandQueue"."""

    @property
    def has_simd_groups(self) -> bool:
        return self.family == INTEL_MAC_FAMILY or self.family >= FIRST_FAMILY_WITH_SIMD_GROUPS


@dataclass(frozen=True, kw_only=True)
class Usage:
    command_buffers: int
    dispatches: int
    most_dispatches: int
    """In one command buffer."""
    largest_buffer: int
    bytes_allocated: int
    """Of the buffers with memory of their own, which the library has to copy into."""
    bytes_wrapped: int
    """Of the no-copy buffers."""
    sources: tuple[str, ...]
    """The shader sources that it compiled."""

    def __str__(self) -> str:
        return (
            f"{self.dispatches:,} dispatch{'es' * (self.dispatches != 1)} in "
            f"{self.command_buffers:,} command buffer{'s' * (self.command_buffers != 1)} "
            f"on a simulated Metal device, with no buffer above {self.largest_buffer:,} bytes"
        )
