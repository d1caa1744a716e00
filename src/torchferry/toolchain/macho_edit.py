"""Edits Mach-O files, in place of Apple's install_name_tool, codesign, nmedit and lipo.

Code and data stay where they are; only load commands and the tables after them are written anew.
"""

import hashlib
import os
import shutil
import struct
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from torchferry.errors import BuildError
from torchferry.targets import Target


class _Command(IntEnum):
    SYMTAB = 0x2
    DYSYMTAB = 0xB
    ID_DYLIB = 0xD
    LOAD_DYLINKER = 0xE
    SEGMENT = 0x19
    CODE_SIGNATURE = 0x1D
    VERSION_MIN_MACOSX = 0x24
    VERSION_MIN_IPHONEOS = 0x25
    FUNCTION_STARTS = 0x26
    DATA_IN_CODE = 0x29
    ENCRYPTION_INFO = 0x2C
    BUILD_VERSION = 0x32
    DYLD_INFO_ONLY = 0x80000022


_DROPPED = {
    _Command.LOAD_DYLINKER,
    _Command.CODE_SIGNATURE,
    _Command.VERSION_MIN_MACOSX,
    _Command.VERSION_MIN_IPHONEOS,
    _Command.BUILD_VERSION,
    _Command.FUNCTION_STARTS,  # zig leaves the table empty, without even its terminator
}
_LOADS = (0xC, 0x20, 0x80000018, 0x8000001F, 0x80000023)  # plain, lazy, weak, re-export, upward
_SIGNATURE_COMMAND_BYTES = 16
_HEADER_BYTES = 32
_COMMAND_COUNT_OFFSET = 16
_SEGMENT_EXTENT = struct.Struct("<4Q")  # address, size in memory, file offset, size in the file
_SEGMENT_EXTENT_OFFSET = 24
_SYMBOL = struct.Struct("<IBBHQ")  # name, type, section, flags, address
_UNDEFINED_EXTERNAL = 0x01
_INDIRECT_LOCAL = 0x80000000
_EXTERNAL, _IN_SECTION = 0x01, 0x0E
_SYMBOL_FLAGS_OFFSET = 6
# The linker's -dead_strip spares the first, and the strip that Xcode runs on an app the second.
_NO_DEAD_STRIP, _REFERENCED_DYNAMICALLY = 0x20, 0x10

_HASHED_PAGE_SHIFT = 12
_HASHED_PAGE = 1 << _HASHED_PAGE_SHIFT
_HASH_BYTES = 32
_SHA256 = 2
# "Linker-signed" lets strip and install_name_tool sign the file again by themselves.
_AD_HOC_AND_LINKER_SIGNED = 0x20002
_CONTAINER = struct.Struct(">5I")
_DIRECTORY = struct.Struct(">9I4B24x3Q")

_FAT_MAGIC = 0xCAFEBABE
_TYPE_AND_SUBTYPE = {"x86_64": (0x01000007, 3), "arm64": (0x0100000C, 0)}
_FAT_ALIGNMENT_SHIFT = 14  # the largest page, so that each part can be mapped where it lies


class _Symbol(NamedTuple):
    offset: int
    name: bytes
    is_defined: bool


def normalize(image: bytearray, target: Target, export: str, identifier: str) -> None:
    """Give a library from zig's linker the form that Apple's would, in place.

    zig adds a dynamic-linker command, exports two of its own symbols, names itself with a tool
    number that Apple has not assigned, and ends segments and the encrypted range inside a page.
    `export` is the library's one symbol; `identifier` goes in its signature.
    """
    commands = [each for each in _split_commands(image) if _kind(each) not in _DROPPED]
    commands.append(_build_version(target))
    by_kind = {_kind(command): command for command in commands}
    text, *data, linkedit = [each for each in commands if _kind(each) == _Command.SEGMENT]

    for segment in (text, *data):
        address, memory_bytes, offset, file_bytes = _extent(segment)
        memory_bytes, file_bytes = (_round(n, target.page_size) for n in (memory_bytes, file_bytes))
        _set_extent(segment, address, memory_bytes, offset, file_bytes)
    text_bytes = _extent(text)[3]
    if encryption := by_kind.get(_Command.ENCRYPTION_INFO):
        start = _fields(encryption)[0]
        _set_fields(encryption, start, text_bytes - start)

    offset = _extent(linkedit)[2]
    image[offset:] = _linkedit(image, offset, by_kind, export)
    _finish(image, commands, target, identifier if _needs_signature(target) else None)


def set_install_name(image: bytearray, target: Target, install_name: str, identifier: str) -> None:
    """Give a normalized library another install name, in place, and a signature to match."""
    commands = _unsigned(image)
    for command in commands:
        if _kind(command) == _Command.ID_DYLIB:
            _set_name(command, install_name)
    _finish(image, commands, target, identifier if _needs_signature(target) else None)


def rename_dependencies(
    image: bytearray, target: Target, names: Mapping[str, str], identifier: str | None, room: int
) -> None:
    """Rename dependencies of anyone's library, in place. With an identifier, sign it ad hoc.

    `room` is the padding after its load commands.
    """
    before = sum(map(len, _split_commands(image)))
    commands = _unsigned(image)
    for command in (each for each in commands if _kind(each) in _LOADS):
        old = command[_fields(command)[0] :].partition(b"\0")[0].decode(errors="replace")
        if old in names:
            _set_name(command, names[old])
    if sum(map(len, commands)) + _SIGNATURE_COMMAND_BYTES * bool(identifier) > before + room:
        raise BuildError("Its header has no room for the longer name")
    *others, last = [_extent(each) for each in commands if _kind(each) == _Command.SEGMENT]
    if not others or not max(each[2] + each[3] for each in others) <= last[2] <= len(image):
        raise BuildError("It does not end with its tables, as a linker's output does")
    _finish(image, commands, target, identifier)


def prefix_symbols(objects: Sequence[Path], export: str) -> None:
    """Prefix `export` to every other name that `objects` define, and guard it from stripping.

    Two models can then be linked into one app, with the machine code that `verify` has run.
    """
    entry = export.encode()
    defined = {
        symbol.name
        for path in objects
        for symbol in _external_symbols(bytearray(path.read_bytes()))
        if symbol.is_defined
    }
    if entry not in defined:
        raise BuildError(f"the library does not define {export.removeprefix('_')}")
    new_names = {name: entry + name for name in defined - {entry}}
    for path in objects:
        image = bytearray(path.read_bytes())
        _rename_symbols(image, new_names, entry)
        path.write_bytes(image)


def write_fat(parts: Mapping[Target, Path], out: Path) -> None:
    """Write what `lipo -create` would. A single part stays as it is."""
    if len(parts) == 1:
        (only,) = parts.values()
        shutil.copyfile(only, out)
        return
    header = struct.pack(">2I", _FAT_MAGIC, len(parts))
    with out.open("wb") as fat:
        end = 1
        for target, part in parts.items():
            start, size = end + -end % (1 << _FAT_ALIGNMENT_SHIFT), part.stat().st_size
            end = start + size
            if end >= 1 << 32:
                raise BuildError('a fat Mach-O file holds 4 GB at most; use weights="file"')
            cpu = target.look_up("Mach-O CPU type", _TYPE_AND_SUBTYPE, target.arch)
            header += struct.pack(">5I", *cpu, start, size, _FAT_ALIGNMENT_SHIFT)
            fat.seek(start)
            with part.open("rb") as source:
                shutil.copyfileobj(source, fat)
        fat.seek(0)
        fat.write(header)


def _external_symbols(image: bytearray) -> Iterator[_Symbol]:
    if (command := _symbol_table_command(image)) is None:
        return
    table, count, names = struct.unpack_from("<3I", image, command + 8)
    for offset in range(table, table + count * _SYMBOL.size, _SYMBOL.size):
        name_at, kind, *_ = _SYMBOL.unpack_from(image, offset)
        if kind & _EXTERNAL:
            name = bytes(image[names + name_at : image.index(0, names + name_at)])
            yield _Symbol(offset, name, kind & _IN_SECTION == _IN_SECTION)


def _rename_symbols(image: bytearray, new_names: Mapping[bytes, bytes], entry: bytes) -> None:
    """The table of names ends the file, so new ones are appended."""
    if (command := _symbol_table_command(image)) is None:
        return
    (names,) = struct.unpack_from("<I", image, command + 16)
    for symbol in list(_external_symbols(image)):
        if symbol.name in new_names:
            struct.pack_into("<I", image, symbol.offset, len(image) - names)
            image += new_names[symbol.name] + b"\0"
        elif symbol.name == entry and symbol.is_defined:
            image[symbol.offset + _SYMBOL_FLAGS_OFFSET] |= _NO_DEAD_STRIP | _REFERENCED_DYNAMICALLY
    image += bytes(-len(image) % 8)
    struct.pack_into("<I", image, command + 20, len(image) - names)


def _unsigned(image: bytearray) -> list[bytearray]:
    """Cut off any signature, and return the other load commands."""
    commands = _split_commands(image)
    for command in commands:
        if _kind(command) == _Command.CODE_SIGNATURE:
            del image[_fields(command)[0] :]
    return [each for each in commands if _kind(each) != _Command.CODE_SIGNATURE]


def _set_name(command: bytearray, text: str) -> None:
    name, start = os.fsencode(text), _fields(command)[0]
    command[start:] = name.ljust(_round(start + len(name) + 1, 8) - start, b"\0")
    struct.pack_into("<I", command, 4, len(command))


def _symbol_table_command(image: bytearray) -> int | None:
    """Where LC_SYMTAB starts. An object with no symbols has none."""
    offset = _HEADER_BYTES
    for command in _split_commands(image):
        if _kind(command) == _Command.SYMTAB:
            return offset
        offset += len(command)
    return None


def _finish(
    image: bytearray, commands: list[bytearray], target: Target, identifier: str | None
) -> None:
    """Write the load commands of an unsigned image, and sign it if there is an identifier."""
    text, *_, linkedit = [each for each in commands if _kind(each) == _Command.SEGMENT]
    address, _, offset, _ = _extent(linkedit)
    signature_bytes = 0
    if identifier:
        image += bytes(-len(image) % 16)
        signature_bytes = _signature_size(len(image), identifier)
        commands.append(_command(_Command.CODE_SIGNATURE, len(image), signature_bytes))
    file_bytes = len(image) + signature_bytes - offset
    _set_extent(linkedit, address, _round(file_bytes, target.page_size), offset, file_bytes)

    table = b"".join(commands)
    _, old_size = struct.unpack_from("<II", image, _COMMAND_COUNT_OFFSET)
    struct.pack_into("<II", image, _COMMAND_COUNT_OFFSET, len(commands), len(table))
    table = table.ljust(old_size, b"\0")
    image[_HEADER_BYTES : _HEADER_BYTES + len(table)] = table
    if identifier:
        image += _signature(image, identifier, _extent(text)[3])


def _needs_signature(target: Target) -> bool:
    """A Mac with an Arm processor runs no unsigned code, not even in a simulator."""
    return target.arch == "arm64" and not target.apple.is_device


def _signature_size(signed_bytes: int, identifier: str) -> int:
    pages = -(-signed_bytes // _HASHED_PAGE)
    return _CONTAINER.size + _DIRECTORY.size + len(identifier.encode()) + 1 + pages * _HASH_BYTES


def _signature(image: bytearray, identifier: str, text_bytes: int) -> bytes:
    """An ad-hoc one for all of `image`, whose load commands already say where it will be."""
    with memoryview(image) as view:
        hashes = [
            hashlib.sha256(view[at : at + _HASHED_PAGE]).digest()
            for at in range(0, len(view), _HASHED_PAGE)
        ]
    name = identifier.encode() + b"\0"
    total = _signature_size(len(image), identifier)
    # The magic number, the length, and one entry: a code directory, which follows at once.
    container = _CONTAINER.pack(0xFADE0CC0, total, 1, 0, _CONTAINER.size)
    directory = _DIRECTORY.pack(
        *(0xFADE0C02, total - _CONTAINER.size, 0x20400),  # magic number, length, version
        _AD_HOC_AND_LINKER_SIGNED,
        *(_DIRECTORY.size + len(name), _DIRECTORY.size),  # where the hashes and the name are
        *(0, len(hashes), len(image)),  # special hashes, page hashes, signed bytes
        *(_HASH_BYTES, _SHA256, 0, _HASHED_PAGE_SHIFT),
        *(0, text_bytes, 0),  # the executable segment's offset, size and flags
    )
    return container + directory + name + b"".join(hashes)


def _linkedit(image: bytearray, start: int, commands: dict[int, bytearray], export: str) -> bytes:
    """The loader's tables, in the order that codesign insists on. Updates their commands."""
    content = bytearray()

    def place(table: bytes | bytearray) -> tuple[int, int]:
        offset = start + len(content)
        content.extend(table + bytes(-len(table) % 8))
        return offset, start + len(content) - offset

    symtab, dysymtab = commands[_Command.SYMTAB], commands[_Command.DYSYMTAB]
    symbols, names, renumbered, export_address = _public_symbols(image, symtab, export)
    indirect_offset, indirect_count = _fields(dysymtab)[12:14]
    indirect = b"".join(
        struct.pack("<I", renumbered.get(index, _INDIRECT_LOCAL))
        for index in struct.unpack_from(f"<{indirect_count}I", image, indirect_offset)
    )

    info = commands[_Command.DYLD_INFO_ONLY]
    fixups: list[int] = []
    for offset, size in struct.iter_unpack("<II", info[8:40]):  # rebase, bind, weak, lazy
        fixups += place(image[offset : offset + size]) if size else (0, 0)
    _set_fields(info, *fixups, *place(_export_trie(export, export_address)))
    offset, size = _fields(commands[_Command.DATA_IN_CODE])
    _set_fields(commands[_Command.DATA_IN_CODE], *place(image[offset : offset + size]))

    symbols_offset, _ = place(symbols)
    indirect_offset, _ = place(indirect)
    _set_fields(symtab, symbols_offset, len(renumbered), *place(names))
    groups = (0, 0, 0, 1, 1, len(renumbered) - 1)  # first and count of locals, exports, imports
    _set_fields(dysymtab, *groups, *[0] * 6, indirect_offset if indirect else 0, indirect_count)
    return bytes(content)


def _public_symbols(
    image: bytearray, symtab: bytearray, export: str
) -> tuple[bytes, bytes, dict[int, int], int]:
    """The export and the imports: their table, their names, new by old index, export's address."""
    table_offset, count, names_offset, _ = _fields(symtab)
    table, names = b"", b" \0"
    renumbered: dict[int, int] = {}
    export_address = None
    for index in range(count):
        name_at, *rest = _SYMBOL.unpack_from(image, table_offset + index * _SYMBOL.size)
        name = bytes(image[names_offset + name_at : image.index(0, names_offset + name_at)])
        if name == export.encode():
            export_address = rest[-1]
        elif rest[0] != _UNDEFINED_EXTERNAL:
            continue
        renumbered[index] = len(renumbered)
        table += _SYMBOL.pack(len(names), *rest)
        names += name + b"\0"
    if export_address is None:
        raise BuildError(f"the library does not define {export.removeprefix('_')}")
    return table, names, renumbered, export_address


def _export_trie(name: str, address: int) -> bytes:
    """A root with one edge, to a leaf that holds flags and the address."""
    root = b"\0\1" + name.encode() + b"\0"
    leaf_offset = len(root) + 1
    while len(root) + len(_uleb(leaf_offset)) != leaf_offset:
        leaf_offset += 1
    leaf = b"\0" + _uleb(address)
    return root + _uleb(leaf_offset) + _uleb(len(leaf)) + leaf + b"\0"


def _build_version(target: Target) -> bytearray:
    """Lists no build tool: Apple has no number for zig, and its linker did not make this file."""
    versions = (target.minimum_os, target.apple.sdk_version)
    packed = [major << 16 | minor << 8 for major, minor in versions]
    return _command(_Command.BUILD_VERSION, target.apple.number, *packed, 0)


def _split_commands(image: bytearray) -> list[bytearray]:
    (count,) = struct.unpack_from("<I", image, _COMMAND_COUNT_OFFSET)
    commands, offset = [], _HEADER_BYTES
    for _ in range(count):
        (size,) = struct.unpack_from("<I", image, offset + 4)
        commands.append(image[offset : offset + size])
        offset += size
    return commands


def _command(kind: int, *fields: int) -> bytearray:
    return bytearray(struct.pack(f"<{2 + len(fields)}I", kind, 8 + 4 * len(fields), *fields))


def _kind(command: bytearray) -> int:
    return int.from_bytes(command[:4], "little")


def _fields(command: bytearray) -> tuple[int, ...]:
    """The 32-bit words after a command's kind and size."""
    return struct.unpack_from(f"<{len(command) // 4 - 2}I", command, 8)


def _set_fields(command: bytearray, *leading: int) -> None:
    struct.pack_into(f"<{len(leading)}I", command, 8, *leading)


def _extent(segment: bytearray) -> tuple[int, ...]:
    return _SEGMENT_EXTENT.unpack_from(segment, _SEGMENT_EXTENT_OFFSET)


def _set_extent(segment: bytearray, *extent: int) -> None:
    _SEGMENT_EXTENT.pack_into(segment, _SEGMENT_EXTENT_OFFSET, *extent)


def _round(value: int, multiple: int) -> int:
    return value + -value % multiple


def _uleb(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _uleb(value >> 7)
