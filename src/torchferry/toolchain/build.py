"""Compiles and links in a scratch folder, and moves only a finished file into place."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from torchferry.errors import BuildError
from torchferry.files import atomic_path
from torchferry.targets import Target
from torchferry.targets.target import Imports, system_imports_with
from torchferry.toolchain import link_elf, link_macho, link_pe, macho_edit, zig
from torchferry.toolchain.compiler import compile_units, embed_weights
from torchferry.toolchain.link import Link

_LINKERS = {"elf": link_elf.link, "macho": link_macho.link, "pe": link_pe.link}


def build_library(
    name: str,
    sources: Mapping[str, str],
    target: Target,
    out: Path,
    embedded_weights: Path | None = None,
    extra_imports: Imports | None = None,
) -> None:
    """Build the library that exports `NAME_api` from `sources`, texts by flat file name."""
    link = target.look_up("linker", _LINKERS, target.format)
    with _scratch(out) as folder:
        objects = compile_units(sources, target, folder)
        if embedded_weights is not None:
            objects.append(embed_weights(embedded_weights, target, folder))
        job = Link(
            target=target,
            folder=folder,
            objects=objects,
            output=target.library_file(name),
            imports=system_imports_with(target, extra_imports),
            export=f"{name}_api",
        )
        link(job)
        _deliver(folder / job.output, out)


def build_apple_archive(
    name: str,
    sources: Mapping[str, str],
    target: Target,
    out: Path,
    embedded_weights: Path | None = None,
) -> None:
    """Build the same code as `build_library` does, as a static archive for Xcode to link."""
    with _scratch(out) as folder:
        objects = compile_units(sources, target, folder)
        if embedded_weights is not None:
            # Apple's linker warns about a section that is aligned beyond the page.
            alignment = target.page_size.bit_length() - 1
            objects.append(embed_weights(embedded_weights, target, folder, alignment))
        macho_edit.prefix_symbols([folder / each for each in objects], f"_{name}_api")
        zig.run("ar", "--format=darwin", "rcsD", "archive.a", *objects, folder=folder)
        _deliver(folder / "archive.a", out)


def build_tool(
    sources: Mapping[str, str],
    target: Target,
    out: Path,
    imports: Mapping[str, Sequence[str]],
    *,
    entry: str | None = None,
    symbol_version: str | None = None,
) -> None:
    """Build what never ships: a program with an `entry`, or a stand-in for an ELF library."""
    link = target.look_up("linker", _LINKERS, target.format)
    with _scratch(out) as folder:
        job = Link(
            target=target,
            folder=folder,
            objects=compile_units(sources, target, folder),
            output=out.name,
            imports=imports,
            entry=entry,
            symbol_version=symbol_version,
        )
        link(job)
        _deliver(folder / job.output, out)


@contextmanager
def _scratch(out: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="torchferry-") as folder:
            yield Path(folder)
    except OSError as error:
        raise BuildError(f"cannot build {out}: {error}") from error


def _deliver(finished: Path, out: Path) -> None:
    with atomic_path(out) as partial:
        shutil.move(finished, partial)
