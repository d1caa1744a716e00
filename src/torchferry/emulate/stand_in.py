"""What takes the place of a system library that this machine lacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from torchferry.targets import Target


class StandIn(ABC):
    """It serves one run at a time."""

    caveat: str
    """What a report says of a check against it."""
    simulates_gpu = False

    @abstractmethod
    def install(self, target: Target, system: Target, folder: Path) -> None:
        """Put it beside the driver in `folder`, which is built for `system`."""

    def flops_per_second(self, is_emulated: bool) -> float | None:
        """None if it is as quick as the CPU kernels."""
        return None

    def watch(self, run_driver: Callable[[], bytes]) -> bytes:
        return run_driver()

    def usage(self) -> object:
        """What it noted of the last run, if anything. A report prints it."""
        return None
