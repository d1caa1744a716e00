"""Puts the simulated device into a driver's folder, and reads what it recorded."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from torchferry.emulate.driver import supply_imports
from torchferry.emulate.metal.build import build_device, build_shaders
from torchferry.emulate.metal.device import Device, NoCopyFault, Usage, ViolationError
from torchferry.emulate.stand_in import StandIn
from torchferry.errors import BuildError, UsageError
from torchferry.targets import Target

_MOST_FAILURES, _CLASS_ROOM, _TEXT_ROOM = 16, 16, 512
_MOST_THREADS = 1024
_SETTINGS = (
    *("max_buffer_length", "family", "ios", "max_threads", "simd_width"),
    *("is_present", "has_default_device", "allows_no_copy"),
)
_COUNTS = (
    *("command_buffers", "dispatches", "most_dispatches"),
    *("largest_buffer", "bytes_allocated", "bytes_wrapped"),
)
_NO_COPY_FAULTS = (None, *get_args(NoCopyFault))
_Word = ctypes.c_uint64


class _Record(ctypes.Structure):
    """As in c/record.h."""

    _fields_ = (
        *((name, _Word) for name in (*_SETTINGS, "no_copy_fault", "page_bytes")),
        ("failing_command_buffers", _Word * _MOST_FAILURES),
        *((name, ctypes.c_char * _TEXT_ROOM) for name in ("corrupts", "refuses")),
        *((name, _Word) for name in (*_COUNTS, "open_pools")),
        ("live_objects", _Word * _CLASS_ROOM),
        ("class_names", ctypes.c_char * 32 * _CLASS_ROOM),
        ("violation", ctypes.c_char * _TEXT_ROOM),
    )


class Simulation(StandIn):
    caveat = "the GPU was simulated, which says nothing of Apple's compiler or of speed"
    simulates_gpu = True

    def __init__(self, device: Device | None = None) -> None:
        if not isinstance(device, Device | None):
            raise UsageError(f"device must be a torchferry.emulate.metal.Device, not {device!r}")
        self._device = device or Device()

    def flops_per_second(self, is_emulated: bool) -> float:
        """As measured for docs/benchmarks.md."""
        return 0.012e9 if is_emulated else 0.14e9

    def install(self, target: Target, system: Target, folder: Path) -> None:
        self._system, self._folder = system, folder
        self._blank = bytes(_record_of(self._device, target))
        self._file = folder / "metal-record"
        self._sources: list[str] = []
        build_device(system, folder / "metal.so")
        supply_imports(folder / "metal.so", folder)

    def watch(self, run_driver: Callable[[], bytes]) -> bytes:
        """Run the driver, and again from its start whenever it stops for want of shaders."""
        while True:
            self._file.write_bytes(self._blank)
            try:
                return run_driver()
            except BuildError:
                if violation := self._record().violation.decode(errors="replace"):
                    raise ViolationError(f"the simulated Metal device says: {violation}") from None
                if not (self._folder / "wanted.metal").exists():
                    raise
            self._compile_wanted()

    def usage(self) -> Usage:
        """Of the last run, which must have given back all that it took."""
        record = self._record()
        names = [bytes(name).rstrip(b"\0").decode() for name in record.class_names]
        counts = [*zip(names, record.live_objects, strict=True)]
        counts.append(("autorelease pool", record.open_pools))
        if leaks := ", ".join(f"{count} {name}" for name, count in counts if count):
            raise ViolationError(f"the simulated Metal device says: the library leaked {leaks}")
        return Usage(
            **{name: getattr(record, name) for name in _COUNTS}, sources=tuple(self._sources)
        )

    def _record(self) -> _Record:
        return _Record.from_buffer_copy(self._file.read_bytes())

    def _compile_wanted(self) -> None:
        stored = self._folder / f"shaders{len(self._sources)}.metal"
        source = (self._folder / "wanted.metal").rename(stored).read_bytes().decode()
        if source in self._sources:
            raise BuildError("the simulated Metal device cannot read the shaders that it was given")
        self._sources.append(source)
        build_shaders(source, self._system, self._device.has_simd_groups, stored.with_suffix(".so"))


def _record_of(device: Device, target: Target) -> _Record:
    asked, corrupts = device.fails_command_buffer, device.corrupts
    failures = [asked] if isinstance(asked, int) else list(asked)
    if len(failures) > _MOST_FAILURES:
        raise UsageError(f"the simulated device can fail {_MOST_FAILURES} command buffers at most")
    if not (0 < device.max_threads <= _MOST_THREADS and device.simd_width > 0):
        raise UsageError(f"max_threads must be from 1 to {_MOST_THREADS}, and simd_width positive")
    if device.no_copy_fault not in _NO_COPY_FAULTS:
        raise UsageError(f"no_copy_fault must be one of {_NO_COPY_FAULTS}")
    return _Record(
        **{name: getattr(device, name) for name in _SETTINGS},
        no_copy_fault=_NO_COPY_FAULTS.index(device.no_copy_fault),
        page_bytes=target.page_size,
        failing_command_buffers=tuple(failures),
        corrupts=(f"kernel{corrupts}" if isinstance(corrupts, int) else corrupts or "").encode(),
        refuses=(device.refuses or "").encode(),
    )
