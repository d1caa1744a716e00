"""C and assembly to object files."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchferry.targets import Target
from torchferry.toolchain import cache, zig

_C_FLAGS = (
    *("-O3", "-std=gnu11", "-ffreestanding", "-g0", "-fno-ident"),
    *("-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fno-strict-aliasing"),
    *("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-fno-stack-protector"),
    "-Werror=incompatible-pointer-types",
)
HEADER_FLAGS = ("-nostdinc", "-isystem", str(zig.FOLDER / "lib" / "include"))
_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def compile_units(sources: Mapping[str, str], target: Target, folder: Path) -> list[str]:
    """Compile each C file of `sources` in `folder`, and return the objects' names."""
    _write(sources, folder)
    units = sorted(name for name in sources if name.endswith(".c"))
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        longest_first = sorted(units, key=lambda unit: -len(sources[unit]))
        jobs = {
            unit: pool.submit(_compile, unit, sources, target, folder) for unit in longest_first
        }
        return [jobs[unit].result() for unit in units]
    finally:
        pool.shutdown(cancel_futures=True)


def assembly_of(unit: str, sources: Mapping[str, str], target: Target) -> str:
    """What the compiler makes of one C file, with the flags that ship."""
    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        folder = Path(scratch)
        _write(sources, folder)
        zig.run(*_flags(target), *HEADER_FLAGS, "-S", unit, "-o", "unit.s", folder=folder)
        return (folder / "unit.s").read_text("utf-8")


def _write(sources: Mapping[str, str], folder: Path) -> None:
    for name, text in sources.items():
        (folder / name).write_bytes(text.encode())


def assemble(stem: str, text: str, target: Target, folder: Path) -> str:
    (folder / f"{stem}.s").write_bytes(text.encode())
    zig.run(*clang_for(target), "-c", f"{stem}.s", "-o", f"{stem}.s.o", folder=folder)
    return f"{stem}.s.o"


def embed_weights(weights: Path, target: Target, folder: Path, alignment: int | None = None) -> str:
    """Make an object that holds the file as `tf_embedded_weights`, and return its name."""
    # Under a plain name, so that the user's path never has to be quoted for the assembler.
    alias = folder / "weights.bin"
    try:
        alias.symlink_to(weights.resolve(strict=True))
    except OSError:
        shutil.copyfile(weights, alias)
    form = target.system.format
    symbol = f"{form.symbol_prefix}tf_embedded_weights"
    lines = [
        f".section {form.weights_section}",
        f".globl {symbol}",
        f"{form.hide_directive} {symbol}",
        f".p2align {alignment or form.weights_alignment}",
        f"{symbol}:",
        f'.incbin "{alias.name}"',
        ".byte 0",  # Linkers drop an empty section, and the symbol with it.
    ]
    return assemble("weights", "\n".join(lines) + "\n", target, folder)


def clang_for(target: Target) -> list[str]:
    # `zig cc` would turn -O3 into -O2 and ignore some flags; `zig clang` is the plain driver.
    return ["clang", "--no-default-config", f"--target={target.triple}"]


def _flags(target: Target) -> list[str]:
    for_cpu = (flag.format(cpu=target.cpu) for flag in target.architecture.flags)
    return [*clang_for(target), *_C_FLAGS, *for_cpu, *target.system.format.flags]


def _compile(unit: str, sources: Mapping[str, str], target: Target, folder: Path) -> str:
    output = f"{unit}.o"
    command = [*_flags(target), "-c", unit, "-o", output]
    recipe = [command, _with_includes(unit, sources)]
    cache.provide(folder / output, recipe, lambda: zig.run(*command, *HEADER_FLAGS, folder=folder))
    return output


def _with_includes(unit: str, sources: Mapping[str, str]) -> dict[str, str]:
    """The unit and every file that it may include, however indirectly."""
    found: dict[str, str] = {}
    pending = [unit]
    while pending:
        name = pending.pop()
        if name in sources and name not in found:
            found[name] = sources[name]
            pending += _INCLUDE.findall(sources[name])
    return found
