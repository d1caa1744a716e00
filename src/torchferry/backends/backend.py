"""One row of the table of back ends. `--help` lists them, so rows import nothing slow."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torchferry.targets import TARGETS, Target, host
from torchferry.targets.target import Imports

if TYPE_CHECKING:
    from torchferry.codegen.offload import Offloader
    from torchferry.emulate import StandIn
    from torchferry.kernels.library import KernelLibrary


def deferred(name: str) -> Callable[..., Any]:
    """The function "module:name", whose module is imported when it is first called."""
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)


def kernel_library(name: str, without: Sequence[str] = ()) -> Callable[[], KernelLibrary]:
    """One of kernels/library.py, less some selectors, each given as "FOLDER:name"."""
    return lambda: pkgutil.resolve_name(f"torchferry.kernels.library:{name}").without(
        *(pkgutil.resolve_name(f"torchferry.kernels.{selector}") for selector in without)
    )


_TUNED = kernel_library("TUNED")


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    title: str = ""
    """What its makers call it."""
    runs: str = ""
    evidence: str = "as above"
    """These two are what `torchferry targets` says: what it runs, and how it is tested."""
    readme: str = ""
    """What a package's README says of it, in Markdown."""
    systems: tuple[str, ...] | None = None
    """The operating systems that have it, if not all."""

    kernels: Callable[[], KernelLibrary] = _TUNED
    """What runs on the CPU."""
    offloader: Offloader | None = None
    """Takes steps over from the CPU kernels."""
    least_rows: int = 1
    """It takes no matmul of fewer."""
    runs_samplers: bool = False
    """Chains on other threads stay on the CPU, so with an offloader draws would depend on them."""
    is_on_the_cores: bool = True
    """If not, the processor's peak rate says nothing of its speed."""

    imports: Callable[[Target], Imports] = lambda _: {}
    """What it calls beyond the C library. Packages derive their link flags from it."""
    library_variable: str = ""
    """If it loads a library that the user supplies, the environment variable that can name it."""
    stand_in: Callable[[Any], StandIn] | None = None
    """Makes what takes the system's place under emulation, from the `device` given to `verify`."""

    @property
    def takes_library(self) -> bool:
        return bool(self.library_variable)

    def is_on(self, target: Target) -> bool:
        return self.systems is None or target.os in self.systems

    def imports_on(self, target: Target) -> Imports:
        return self.imports(target) if self.is_on(target) else {}

    def stand_in_on(self, target: Target, device: object = None) -> StandIn | None:
        is_needed = self.is_on(target) and target != host()
        return self.stand_in(device) if self.stand_in and is_needed else None

    def nearest_target(self) -> Target:
        """This machine if it has the back end, or else a target with its kind of processor."""
        here = host()
        having = [target for target in (here, *TARGETS.values()) if self.is_on(target)]
        return min(having, key=lambda target: target.arch != here.arch)
