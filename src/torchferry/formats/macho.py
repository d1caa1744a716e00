"""Facts from a Mach-O file with one architecture."""

import hashlib
import struct
from pathlib import Path

from lief import MachO

from torchferry.formats.facts import Binding, Encryption, MachOFacts, Segment

_ARCHES = {MachO.Header.CPU_TYPE.ARM64: "arm64", MachO.Header.CPU_TYPE.X86_64: "x86_64"}
_HEADER_BYTES = 32
_WRITE, _EXECUTE = 2, 4
_SECTION = MachO.Section.TYPE


def read(path: Path) -> MachOFacts | None:
    image = path.read_bytes()
    slices = MachO.parse(image)
    binary = slices.at(0) if slices else None
    if binary is None:
        return None
    header, version, encryption = binary.header, binary.build_version, binary.encryption_info
    own = MachO.LoadCommand.TYPE.ID_DYLIB
    dependencies = tuple(each.name for each in binary.libraries if each.command != own)
    platform, build_tools = _platform_and_tools(version) if version else (None, ())
    sections = list(binary.sections)
    kinds = {section.type for section in sections}
    first_content = min((section.offset for section in sections if section.offset), default=0)
    return MachOFacts(
        arch=_ARCHES.get(header.cpu_type, str(header.cpu_type)),
        is_shared_library=header.file_type == MachO.Header.FILE_TYPE.DYLIB,
        own_name=next((each.name for each in binary.libraries if each.command == own), None),
        file_bytes=len(image),
        machine_code_bytes=sum(
            each.size for each in sections if each.has(MachO.Section.FLAGS.SOME_INSTRUCTIONS)
        ),
        segments=tuple(_segment(segment) for segment in binary.segments),
        dependencies=dependencies,
        bindings=_bindings(binary, dependencies),
        exports=tuple(sorted({_c_name(symbol) for symbol in binary.exported_symbols})),
        has_thread_locals=_SECTION.THREAD_LOCAL_VARIABLES in kinds,
        has_initializers=bool(
            kinds & {_SECTION.MOD_INIT_FUNC_POINTERS, _SECTION.INIT_FUNC_OFFSETS}
        ),
        platform=platform,
        minimum_os=tuple(version.minos[:2]) if version else None,
        build_tools=build_tools,
        uuid=bytes(binary.uuid.uuid) if binary.uuid else None,
        header_padding=first_content - _HEADER_BYTES - header.sizeof_cmds,
        is_two_level=header.has(MachO.Header.FLAGS.TWOLEVEL),
        has_dynamic_linker=binary.has_dylinker,
        search_paths=tuple(rpath.path for rpath in binary.rpaths),
        encryption=(
            Encryption(encryption.crypt_offset, encryption.crypt_size, encryption.crypt_id)
            if encryption
            else None
        ),
        signature_matches=(
            _signature_matches(image, binary.code_signature.data_offset)
            if binary.code_signature
            else None
        ),
    )


def _platform_and_tools(version: MachO.BuildVersion) -> tuple[int, tuple[int, ...]]:
    """From the command's bytes, because lief warns about numbers that it has no name for."""
    _, _, platform, _, _, _, *tools = memoryview(bytes(version.data)).cast("I")
    return platform, tuple(tools[::2])


def _bindings(binary: MachO.Binary, dependencies: tuple[str, ...]) -> tuple[Binding, ...]:
    """What dyld binds, and what the symbol table lists, which is what the App Store scans."""
    by_ordinal = dict(enumerate(dependencies, start=1))
    found = [(symbol, symbol.library_ordinal) for symbol in binary.imported_symbols]
    found += [(each.symbol, each.library_ordinal) for each in binary.bindings if each.symbol]
    return tuple(dict.fromkeys(Binding(_c_name(s), by_ordinal.get(number)) for s, number in found))


def _c_name(symbol: MachO.Symbol) -> str:
    return str(symbol.name).removeprefix("_")


def _segment(segment: MachO.SegmentCommand) -> Segment:
    return Segment(
        name=str(segment.name),
        address=segment.virtual_address,
        memory_bytes=segment.virtual_size,
        offset=segment.file_offset,
        file_bytes=segment.file_size,
        writable=bool(segment.init_protection & _WRITE),
        executable=bool(segment.init_protection & _EXECUTE),
    )


def _signature_matches(image: bytes, start: int) -> bool:
    """Whether the first code directory holds the SHA-256 of every page before the signature."""
    try:
        container, _, _, _, offset = struct.unpack_from(">5I", image, start)
        directory = start + offset
        magic, hashes_at, count, limit, shift = struct.unpack_from(
            ">I12xI8x2I3xB", image, directory
        )
    except struct.error:
        return False
    if (container, magic, limit) != (0xFADE0CC0, 0xFADE0C02, start):
        return False
    signed, page = memoryview(image)[:limit], 1 << shift
    hashes = [hashlib.sha256(signed[at : at + page]).digest() for at in range(0, limit, page)]
    return count == len(hashes) and image.startswith(b"".join(hashes), directory + hashes_at)
