"""Chooses how this machine runs a target, and runs a library that way."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from torchferry.emulate import protocol, qemu, wine
from torchferry.emulate.driver import ExtraImports, build_bionic, build_driver
from torchferry.emulate.protocol import Block, BlockResult, Call, Result
from torchferry.emulate.stand_in import StandIn
from torchferry.errors import (
    BuildError,
    EmulatorError,
    MissingEmulatorError,
    UsageError,
    exit_reason,
)
from torchferry.formats import read_library
from torchferry.targets import Target, host, linux_for

# Floating-point operations per second; docs/benchmarks.md says how they were measured.
_EMULATED_RATE = 0.15e9
_NATIVE_RATE = 50e9
_START_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Runner:
    """Runs a library in the system's own loader. Each subclass is a way to run a foreign one."""

    note: ClassVar[str] = ""
    own_loader: ClassVar[tuple[str, ...]] = ()

    target: Target
    system: Target
    """What the driver, the program that loads the library, is built for."""
    how: str
    emulated: bool = False
    """Whether the instructions are emulated, which is hundreds of times slower."""
    launcher: tuple[str, ...] = ()

    @classmethod
    def on_linux(cls, target: Target, cpu: str | None, machine: Target) -> "Runner":
        system = linux_for(target)
        if cpu is None and target.arch == machine.arch:
            return cls(target=target, system=system, how=f"on this processor{cls.note}")
        cpu = cpu or target.qemu_cpu
        how, launcher = f"under qemu ({cpu}){cls.note}", qemu.command(target, cpu)
        return cls(target=target, system=system, how=how, emulated=True, launcher=launcher)

    def build_driver(self, folder: Path, extra_imports: ExtraImports | None = None) -> Path:
        return build_driver(self.system, folder, self.own_loader)

    def estimate_seconds(self, flops: float, stand_in: StandIn | None = None) -> float:
        own = stand_in.flops_per_second(self.emulated) if stand_in else None
        return _START_SECONDS + flops / (own or (_EMULATED_RATE if self.emulated else _NATIVE_RATE))

    def run(
        self,
        library: Path,
        name: str,
        calls: Sequence[Call],
        weights: Path | None = None,
        threads: int = 2,
        *,
        backend: str | None = None,
        backend_library: str | os.PathLike[str] | None = None,
        stand_in: StandIn | None = None,
        extra_imports: ExtraImports | None = None,
        weights_offset: int = 0,
        lends_weights: bool = False,
    ) -> Result:
        """Make `calls`, in order, on sessions of the library called `name`.

        `backend` and `backend_library` are as `session_use_backend` takes them.
        The weights start at `weights_offset` of their file; `lends_weights` passes them as memory.
        """
        with self._driver_for(library, stand_in, extra_imports) as (folder, exchange):
            library_path = self._reachable(library, folder / "library")
            weights_path = self._reachable(weights, folder / "weights") if weights else ""
            request = protocol.description_request(library_path, name)
            counts = protocol.output_counts(exchange(request))
            other = (
                self._reachable(Path(backend_library), folder / "other") if backend_library else ""
            )
            request = protocol.session_request(
                *(library_path, name, weights_path, threads, calls, counts, backend or "", other),
                weights_offset=weights_offset,
                lends_weights=lends_weights,
            )
            result = protocol.session_result(exchange(request), calls, counts)
            return replace(result, usage=stand_in.usage()) if stand_in else result

    def call_blocks(
        self,
        library: Path,
        name: str,
        blocks: Sequence[Block],
        *,
        stand_in: StandIn | None = None,
        extra_imports: ExtraImports | None = None,
    ) -> list[BlockResult]:
        """Call the one function of the library called `name` with each block, in one process."""
        with self._driver_for(library, stand_in, extra_imports) as (folder, exchange):
            path = self._reachable(library, folder / "library")
            reply = exchange(protocol.blocks_request(path, name, blocks))
            return protocol.block_results(reply, len(blocks))

    @contextmanager
    def _driver_for(
        self, library: Path, stand_in: StandIn | None, extra_imports: ExtraImports | None
    ) -> Iterator[tuple[Path, Callable[[bytes], bytes]]]:
        """The driver's folder, and what runs it on a request."""
        facts = read_library(library)
        if (facts.format, facts.arch) != (self.target.format, self.target.arch):
            raise UsageError(
                f"{library} is {facts.format} for {facts.arch}: not {self.target.name}"
            )
        with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
            folder = Path(scratch)
            driver = self.build_driver(folder, extra_imports)
            if stand_in:
                stand_in.install(self.target, self.system, folder)

            def exchange(request: bytes) -> bytes:
                run_driver = partial(self._exchange, driver, request)
                return stand_in.watch(run_driver) if stand_in else run_driver()

            yield folder, exchange

    def _reachable(self, path: Path, spare_folder: Path) -> str:
        """A path by which the driver can open the file."""
        return str(path.absolute())

    def _environment(self) -> dict[str, str]:
        return {key: os.environ[key] for key in ("SYSTEMROOT",) if key in os.environ}

    def _exchange(self, driver: Path, request: bytes) -> bytes:
        folder = driver.parent
        (folder / "request").write_bytes(request)
        command = [*self.launcher, f"./{driver.name}" if self.launcher else str(driver)]
        environment = self._environment()
        # Files, because wine's server would hold a pipe open after the driver has ended.
        with (folder / "reply").open("wb") as out, (folder / "log").open("wb") as log:
            try:
                status = subprocess.run(
                    command,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=log,
                ).returncode
            except OSError as error:
                raise EmulatorError(f"cannot start {command[0]}: {error.strerror}") from error
        reply = (folder / "reply").read_bytes()
        said = (folder / "log").read_text("utf-8", errors="replace").strip()
        ending = exit_reason(status) + (f": {said}" if said else "")
        if not reply.startswith(protocol.STARTED):
            raise EmulatorError(f"no {self.target.name} program starts {self.how} ({ending})")
        if status != 0:
            raise BuildError(f"the {self.target.name} library crashed, run {self.how} ({ending})")
        return reply


class _BionicRunner(Runner):
    note = ", with glibc in place of bionic"

    def build_driver(self, folder: Path, extra_imports: ExtraImports | None = None) -> Path:
        build_bionic(self.target, self.system, folder, extra_imports)
        return super().build_driver(folder)

    def _environment(self) -> dict[str, str]:
        return {"LD_LIBRARY_PATH": "."}


class _MachORunner(Runner):
    note = ", in our Mach-O loader"
    own_loader = ("load_macho.c", "system_apple.c", "foreign.c")


class _PeRunner(Runner):
    note = ", in our PE loader"
    own_loader = ("load_pe.c", "system_windows.c", "foreign.c")


class _WineRunner(Runner):
    @classmethod
    def on_linux(cls, target: Target, cpu: str | None, machine: Target) -> Runner:
        if machine.arch != target.arch:
            arch = target.arch.replace("_", "-")
            raise MissingEmulatorError(f"running {target.name} needs wine on an {arch} machine")
        how = "under wine" if cpu is None else f"under qemu ({cpu}) and wine"
        launcher = wine.command(target, cpu)
        return cls(target=target, system=target, how=how, emulated=bool(cpu), launcher=launcher)

    def _reachable(self, path: Path, spare_folder: Path) -> str:
        alias = spare_folder / re.sub(r'[\x00-\x1f"*:<>?\\|]|[. ]$', "_", path.name)
        spare_folder.mkdir()
        alias.symlink_to(path.absolute())
        return f".\\{spare_folder.name}\\{alias.name}"

    def _environment(self) -> dict[str, str]:
        return wine.environment(under_qemu=self.emulated)


RUNNERS: dict[str, type[Runner]] = {
    "glibc": Runner,
    "bionic": _BionicRunner,
    "macho-loader": _MachORunner,
    "pe-loader": _PeRunner,
    "wine": _WineRunner,
}


def runner(target: Target, cpu: str | None = None) -> Runner:
    """The way to run `target` here. `cpu` asks for qemu, and names its model of processor."""
    machine = host()
    if target == machine and cpu is None:
        return Runner(target=target, system=target, how="natively")
    if machine.os != "linux":
        what = target.name if cpu is None else f"{target.name} on another CPU"
        raise MissingEmulatorError(f"running {what} needs qemu-user or wine on a Linux machine")
    return target.look_up("runner", RUNNERS, target.runner).on_linux(target, cpu, machine)
