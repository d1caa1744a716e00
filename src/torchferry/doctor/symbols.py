"""The imports that a binary's dependencies do not give it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from torchferry.doctor import system_libraries
from torchferry.doctor.binaries import Binary
from torchferry.doctor.loading import Link, Load
from torchferry.doctor.platforms import Platform
from torchferry.formats.facts import ElfFacts, MachOFacts


@dataclass(frozen=True)
class MissingSymbols:
    names: frozenset[str]
    library: Binary | None
    """Where they should be. None if the loader would take them from anywhere."""
    are_versions: bool = False


def missing(binary: Binary, load: Load, platform: Platform) -> Iterator[MissingSymbols]:
    links = {link.name: link for link in load.links[binary]}
    wanted: dict[str | None, set[str]] = defaultdict(set)
    for binding in binary.facts.bindings:
        if not binding.is_weak:
            wanted[binding.library].add(binding.name)
    if isinstance(binary.facts, ElfFacts):
        yield from _missing_versions(binary.facts, links)
        if names := _unbound(wanted.pop(None, set()), load, platform):
            yield MissingSymbols(frozenset(names), None)
    for name, names in wanted.items():
        library = links[name].binary if name in links else None
        # ELF takes a symbol from any library of the load, even if its version names one.
        holders = load.links if platform.format == "elf" else library and _umbrella(library, load)
        for holder in holders or ():
            names -= holder.exports & names
        if library and holders and names:
            yield MissingSymbols(frozenset(names), library)


def _umbrella(library: Binary, load: Load) -> list[Binary] | None:
    """The library and all that it re-exports; None if we do not have all of them."""
    found = [library]
    for each in found:
        reexported = each.facts.reexported if isinstance(each.facts, MachOFacts) else ()
        for link in (link for link in load.links[each] if link.name in reexported):
            if link.binary is None:
                return None
            found += [link.binary] * (link.binary not in found)
    return found


def _missing_versions(facts: ElfFacts, links: dict[str, Link]) -> Iterator[MissingSymbols]:
    """The loaders let a library that has no versions at all stand for any."""
    for name, link in links.items():
        if link.binary and isinstance(other := link.binary.facts, ElfFacts):
            needed = {version for library, version in facts.needed_versions if library == name}
            if other.defined_versions and (absent := needed - other.defined_versions):
                yield MissingSymbols(frozenset(absent), link.binary, are_versions=True)


def _unbound(names: set[str], load: Load, platform: Platform) -> set[str]:
    if not names or "missing" in load.outside.values():
        return set()
    for holder in load.links:
        names -= holder.exports & names
    return {
        name
        for name in names
        if not system_libraries.is_in_every_process(name, platform)
        and not any(system_libraries.may_export(library, name) for library in load.outside)
    }
