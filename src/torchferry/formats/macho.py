"""Facts from a Mach-O file, and the parts of a fat one."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from torchferry.formats import macho_symbols
from torchferry.formats.facts import Binding, Encryption, MachOFacts, Segment, Signature
from torchferry.formats.image import Image, Malformed, decoded
from torchferry.formats.macho_symbols import Import

THIN = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_FAT_LAYOUTS = {b"\xca\xfe\xba\xbe": "8xII4x", b"\xca\xfe\xba\xbf": "8xQQ8x"}
_MOST_SLICES = 20
"""A Java class starts as a fat file does, with a greater number in the place of this one."""
_ARCHES = {0x100000C: "arm64", 0x1000007: "x86_64", 7: "x86", 12: "armv7", 0x200000C: "arm64_32"}
_ARM64E = (0x100000C, 2)
_PROGRAM, _LIBRARY, _BUNDLE = 2, 6, 8
_TWO_LEVEL = 0x80
_WRITE, _EXECUTE = 2, 4
_CODE_SECTION, _THREAD_LOCALS, _INITIALIZERS = 0x400, 0x13, {0x9, 0x16}
_WEAK_REFERENCE = 0x40
_CATALYST = 6
# The command's layout, where it ends, and the layout of the sections that follow.
_WIDE_SEGMENT = ("16s4Q4xII", 72, "40xQI12xI12x")
_NARROW_SEGMENT = ("16s4I4xII", 56, "36xII12xI8x")
_COMMAND = "a load command"
_CONTAINER, _DIRECTORY = 0xFADE0CC0, 0xFADE0C02
_HASHES = {1: hashlib.sha1, 2: hashlib.sha256, 3: hashlib.sha256, 4: hashlib.sha384}
_PAGE_SHIFTS = range(12, 17)


class _Command(IntEnum):
    SEGMENT = 0x1
    SYMTAB = 0x2
    DYSYMTAB = 0xB
    LOAD_DYLIB = 0xC
    ID_DYLIB = 0xD
    LOAD_DYLINKER = 0xE
    SEGMENT_64 = 0x19
    UUID = 0x1B
    CODE_SIGNATURE = 0x1D
    LAZY_LOAD_DYLIB = 0x20
    ENCRYPTION_INFO = 0x21
    DYLD_INFO = 0x22
    ENCRYPTION_INFO_64 = 0x2C
    BUILD_VERSION = 0x32
    LOAD_WEAK_DYLIB = 0x80000018
    RPATH = 0x8000001C
    REEXPORT_DYLIB = 0x8000001F
    DYLD_INFO_ONLY = 0x80000022
    LOAD_UPWARD_DYLIB = 0x80000023
    EXPORTS_TRIE = 0x80000033
    CHAINED_FIXUPS = 0x80000034


_WEAK_LOADS = (_Command.LOAD_WEAK_DYLIB, _Command.LAZY_LOAD_DYLIB)
_LOADS = (_Command.LOAD_DYLIB, _Command.REEXPORT_DYLIB, _Command.LOAD_UPWARD_DYLIB, *_WEAK_LOADS)
# Before LC_BUILD_VERSION, each system had a command. Its platforms, on Arm and on Intel.
_OLD_VERSIONS = {0x24: (1, 1), 0x25: (2, 7), 0x2F: (3, 8), 0x30: (4, 9)}


def is_fat(head: bytes) -> bool:
    return head[:4] in _FAT_LAYOUTS and int.from_bytes(head[4:8]) <= _MOST_SLICES


def slices(image: Image) -> list[Image]:
    """The parts of a fat file, or the file itself."""
    head = image.head(8)
    if not is_fat(head):
        return [image]
    image.order = ">"
    (count,) = image.fields("I", 4, "its header")
    extents = sorted(image.table(_FAT_LAYOUTS[head[:4]], 8, count, "its table of architectures"))
    if not extents or sum(size for _, size in extents) > image.size:
        raise Malformed("its architectures are missing, or larger than the file")
    return [image.part(offset, size, "an architecture") for offset, size in extents]


def read(image: Image) -> MachOFacts:
    cpu, subtype, kind, count, commands_bytes, flags = image.fields("4x6I", 0, "its header")
    is_wide = image.head(4) == THIN[0]
    header_bytes = 32 if is_wide else 28
    commands = _Commands(image, header_bytes, commands_bytes, count)
    arch = "arm64e" if (cpu, subtype & 0xFF) == _ARM64E else _ARCHES.get(cpu, f"processor {cpu}")
    is_loadable = kind in (_PROGRAM, _LIBRARY, _BUNDLE)
    segments, sections = _segments(image, commands, is_wide, is_loadable)
    kinds = {section_flags & 0xFF for _, _, section_flags in sections}
    first_content = min((offset for _, offset, _ in sections if offset), default=0)
    dependencies = commands.names(*_LOADS)
    by_ordinal = dict(enumerate(dependencies, start=1)) if flags & _TWO_LEVEL else {}
    imports, exports = _symbols(image, commands, is_wide) if is_loadable else ([], [])
    platform, minimum_os, sdk, build_tools = _build_version(commands, arch)
    encrypted = commands.fields("III", _Command.ENCRYPTION_INFO_64, _Command.ENCRYPTION_INFO)
    encryption = Encryption(*encrypted) if encrypted else None
    signed = commands.fields("II", _Command.CODE_SIGNATURE)
    return MachOFacts(
        arch=arch,
        is_shared_library=kind == _LIBRARY,
        is_program=kind == _PROGRAM,
        is_loadable=is_loadable,
        own_name=next(iter(commands.names(_Command.ID_DYLIB)), None),
        machine_code_bytes=sum(size for size, _, own in sections if own & _CODE_SECTION),
        segments=tuple(segments),
        dependencies=dependencies,
        weak_dependencies=frozenset(commands.names(*_WEAK_LOADS)),
        search_paths=commands.names(_Command.RPATH),
        bindings=tuple(
            Binding(name.removeprefix("_"), by_ordinal.get(ordinal), is_weak=is_weak)
            for name, ordinal, is_weak in dict.fromkeys(imports)
        ),
        exports=tuple(sorted({name.removeprefix("_") for name in exports})),
        has_thread_locals=_THREAD_LOCALS in kinds,
        has_initializers=bool(kinds & _INITIALIZERS),
        platform=platform,
        minimum_os=minimum_os,
        sdk=sdk,
        reexported=commands.names(_Command.REEXPORT_DYLIB),
        build_tools=build_tools,
        uuid=next(iter(commands.fields("16s", _Command.UUID)), None),
        header_padding=first_content - header_bytes - commands_bytes,
        is_two_level=bool(flags & _TWO_LEVEL),
        has_dynamic_linker=bool(commands.of(_Command.LOAD_DYLINKER)),
        encryption=encryption,
        signature=_signature(image, signed[0], signed[1], encryption) if signed else None,
    )


class _Commands:
    def __init__(self, image: Image, start: int, size: int, count: int) -> None:
        area = image.part(start, size, "its table of load commands")
        self._by_kind: dict[int, list[tuple[int, Image]]] = defaultdict(list)
        at = 0
        for _ in range(count):
            image.count_records(8)
            kind, length = area.fields("II", at, _COMMAND)
            if length < 8:
                raise Malformed("a load command has no length")
            self._by_kind[kind].append((at, area.part(at, length, _COMMAND)))
            at += length

    def of(self, *kinds: int) -> list[Image]:
        """In the file's order."""
        found = dict(each for kind in kinds for each in self._by_kind[kind])
        return [found[at] for at in sorted(found)]

    def fields(self, layout: str, *kinds: int) -> tuple[Any, ...]:
        """Of the first such command, after its kind and size. Empty if there is none."""
        return next((command.fields(layout, 8, _COMMAND) for command in self.of(*kinds)), ())

    def names(self, *kinds: int) -> tuple[str, ...]:
        return tuple(command.name(*command.fields("I", 8, _COMMAND)) for command in self.of(*kinds))


def _segments(
    image: Image, commands: _Commands, is_wide: bool, is_loadable: bool
) -> tuple[list[Segment], list[tuple[int, ...]]]:
    """Also the size, offset and flags of each section."""
    layout, end, section = _WIDE_SEGMENT if is_wide else _NARROW_SEGMENT
    segments = []
    sections: list[tuple[int, ...]] = []
    for command in commands.of(_Command.SEGMENT_64 if is_wide else _Command.SEGMENT):
        name, address, memory_bytes, offset, file_bytes, access, count = command.fields(
            layout, 8, _COMMAND
        )
        segment = Segment(
            name=decoded(name.partition(b"\0")[0]),
            address=address,
            memory_bytes=memory_bytes,
            offset=offset,
            file_bytes=file_bytes,
            writable=bool(access & _WRITE),
            executable=bool(access & _EXECUTE),
        )
        if is_loadable:
            image.require(offset, file_bytes, f"segment {segment.name}")
        segments.append(segment)
        sections += command.table(section, end, count, _COMMAND)
    if is_loadable and not segments:
        raise Malformed("it has no segments")
    return segments, sections


def _symbols(image: Image, commands: _Commands, is_wide: bool) -> tuple[list[Import], list[str]]:
    """The imports are what dyld binds, and what the symbol table lists: the App Store scans it."""
    info = commands.fields("8x2I8x4I", _Command.DYLD_INFO_ONLY, _Command.DYLD_INFO)
    imports: list[Import] = []
    for start, size in (info[0:2], info[2:4]) if info else ():
        imports += macho_symbols.bound(image, start, size)
    for start in commands.fields("I", _Command.CHAINED_FIXUPS):
        imports += macho_symbols.chained(image, start)
    groups = commands.fields("8x4I", _Command.DYSYMTAB) or (0, 0, 0, 0)
    bound = {each.name for each in imports}
    listed = _listed(image, commands, is_wide, groups[2], groups[3])
    imports += [each for each in listed if each.name not in bound]
    if trie := commands.fields("II", _Command.EXPORTS_TRIE) or info[4:]:
        return imports, list(macho_symbols.exported(image, *trie))
    return imports, [each.name for each in _listed(image, commands, is_wide, groups[0], groups[1])]


def _listed(
    image: Image, commands: _Commands, is_wide: bool, first: int, count: int
) -> Iterator[Import]:
    table, _, names, _ = commands.fields("4I", _Command.SYMTAB) or (image.size, 0, 0, 0)
    layout, size = ("I2xH8x", 16) if is_wide else ("I2xH4x", 12)
    for name, flags in image.table(layout, table + first * size, count, "its table of symbols"):
        yield Import(image.name(names + name), flags >> 8, bool(flags & _WEAK_REFERENCE))


_Version = tuple[int, ...] | None


def _build_version(
    commands: _Commands, arch: str
) -> tuple[int | None, _Version, _Version, tuple[int, ...]]:
    """The platform, its oldest version, the SDK's version and the tools."""
    # A library for both macOS and Mac Catalyst has a command for each.
    builds = commands.of(_Command.BUILD_VERSION)
    for command in sorted(builds, key=lambda c: c.fields("I", 8, _COMMAND) == (_CATALYST,)):
        platform, oldest, sdk, count = command.fields("4I", 8, _COMMAND)
        tools = tuple(tool for (tool,) in command.table("I4x", 24, count, _COMMAND))
        return platform, _version(oldest), _version(sdk), tools
    for kind, platforms in _OLD_VERSIONS.items():
        if old := commands.fields("II", kind):
            return platforms[arch.startswith("x86")], _version(old[0]), _version(old[1]), ()
    return None, None, None, ()


def _version(packed: int) -> tuple[int, int]:
    return packed >> 16, packed >> 8 & 0xFF


def _signature(image: Image, start: int, size: int, encryption: Encryption | None) -> Signature:
    """Compares the pages with the hashes in it. No certificate is checked."""
    what = "its code signature"
    blob = image.part(start, size, what)
    blob.order = ">"
    try:
        magic, _, count = blob.fields("III", 0, what)
        # Slot 0 is the main directory; others repeat it with other hashes.
        at = dict(blob.table("II", 12, count, what)).get(0, size)
        kind, hashes_at, name_at, pages, limit, hash_bytes, hash_kind, shift = blob.fields(
            "I12xII4xIIBBxB", at, what
        )
        identifier = blob.name(at + name_at)
        hashes = blob.read(at + hashes_at, pages * hash_bytes, what)
    except Malformed:
        return Signature(matches=False)
    page = 1 << shift
    # The App Store signs the code first, and encrypts it afterwards.
    hidden = range(0)
    if encryption and encryption.system:
        hidden = range(encryption.offset - page + 1, encryption.offset + encryption.size)
    matches = (
        (magic, kind, limit, pages) == (_CONTAINER, _DIRECTORY, start, -(-start // page))
        and hash_kind in _HASHES
        and hash_bytes >= 20
        and shift in _PAGE_SHIFTS
        and all(
            offset in hidden
            or _HASHES[hash_kind](image.read(offset, min(page, limit - offset), what))
            .digest()
            .startswith(hashes[index * hash_bytes : (index + 1) * hash_bytes])
            for index, offset in enumerate(range(0, limit, page))
        )
    )
    return Signature(matches, identifier)
