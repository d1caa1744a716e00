"""Facts from a Windows DLL or program."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import count
from typing import Any

from torchferry.formats.facts import Binding, PeFacts, Segment
from torchferry.formats.image import Image, Malformed, decoded

_ARCHES = {0xAA64: "arm64", 0x8664: "x86_64", 0x14C: "x86", 0x1C4: "armv7"}
_DLL, _DYNAMIC_BASE, _NX_COMPATIBLE = 0x2000, 0x40, 0x100
_EXECUTE, _WRITE = 0x20000000, 0x80000000
_EXPORTS, _IMPORTS, _TLS, _DELAYED_IMPORTS, _DOT_NET = 0, 1, 9, 13, 14
_ONLY_MANAGED_CODE = 1
_HEADER = "its header"


def read(image: Image) -> PeFacts:
    (start,) = image.fields("I", 60, _HEADER)
    magic, machine, section_count, header_bytes, flags = image.fields("4sHH12xHH", start, _HEADER)
    if magic != b"PE\0\0":
        raise Malformed("it has no PE header")
    header = start + 24
    kind, entry_point, features = image.fields("H14xI50xH", header, _HEADER)
    is_wide = kind == 0x20B
    directories_at = header + (112 if is_wide else 96)
    directory_count = min(image.fields("I", directories_at - 4, _HEADER)[0], 16)
    listed = image.table("I4x", directories_at, directory_count, _HEADER)
    directories = {index: address for index, (address,) in enumerate(listed) if address}
    rows = image.table("8s4I12xI", header + header_bytes, section_count, "its table of sections")
    segments = tuple(_segment(*row) for row in rows)
    memory = _Memory(image, segments, is_wide)
    imports = list(memory.imports(directories.get(_IMPORTS), is_delayed=False))
    delayed = list(memory.imports(directories.get(_DELAYED_IMPORTS), is_delayed=True))
    own_name, exports, ordinals = memory.exports(directories.get(_EXPORTS))
    is_managed = _DOT_NET in directories and bool(
        memory.fields("16xI", directories[_DOT_NET])[0] & _ONLY_MANAGED_CODE
    )
    return PeFacts(
        arch=_ARCHES.get(machine, f"machine {machine}"),
        is_shared_library=bool(flags & _DLL),
        is_program=not flags & _DLL,
        is_loadable=not is_managed and bool(ordinals or any(s.executable for s in segments)),
        own_name=own_name,
        machine_code_bytes=sum(segment.memory_bytes for segment in segments if segment.executable),
        segments=segments,
        dependencies=tuple(dll for dll, _ in imports + delayed),
        weak_dependencies=frozenset(dict(delayed).keys() - dict(imports).keys()),
        bindings=tuple(binding for _, bindings in imports + delayed for binding in bindings),
        exports=exports,
        has_thread_locals=_TLS in directories,
        has_initializers=entry_point != 0,
        ordinals=ordinals,
        is_relocatable=bool(features & _DYNAMIC_BASE),
        forbids_executing_data=bool(features & _NX_COMPATIBLE),
    )


def _segment(
    name: bytes, memory_bytes: int, address: int, file_bytes: int, offset: int, flags: int
) -> Segment:
    return Segment(
        name=decoded(name.partition(b"\0")[0]),
        address=address,
        memory_bytes=memory_bytes,
        offset=offset,
        file_bytes=file_bytes,
        writable=bool(flags & _WRITE),
        executable=bool(flags & _EXECUTE),
    )


class _Memory:
    """The file by the addresses that it has when it is loaded."""

    def __init__(self, image: Image, segments: tuple[Segment, ...], is_wide: bool) -> None:
        self._image, self._is_wide = image, is_wide
        self._segments = sorted((s for s in segments if s.file_bytes), key=lambda s: s.address)
        self._starts = [segment.address for segment in self._segments]
        for segment in self._segments:
            image.require(segment.offset, segment.file_bytes, f"segment {segment.name}")

    def fields(self, layout: str, address: int) -> tuple[Any, ...]:
        self._image.count_records()
        return self._image.fields(layout, self._offset(address), "one of its tables")

    def imports(self, start: int | None, is_delayed: bool) -> Iterator[tuple[str, list[Binding]]]:
        for address in count(start, 32 if is_delayed else 20) if start else ():
            if is_delayed:
                is_relative, name, names = self.fields("II8xI", address)
                name *= is_relative & 1  # the form of before 2002 is left unread
            else:
                names, name, slots = self.fields("I8xII", address)
                names = names or slots
            if not name:
                return
            dll = self._name(name)
            yield dll, [Binding(each, dll, is_weak=is_delayed) for each in self._imported(names)]

    def exports(self, start: int | None) -> tuple[str | None, tuple[str, ...], frozenset[str]]:
        if start is None:
            return None, (), frozenset()
        own_name, first, slot_count, name_count, slots, names = self.fields("12x6I", start)
        used = enumerate(self._addresses(slots, slot_count), start=first)
        return (
            self._name(own_name) if own_name else None,
            tuple(sorted(map(self._name, self._addresses(names, name_count)))),
            frozenset(f"#{ordinal}" for ordinal, address in used if address),
        )

    def _imported(self, start: int) -> Iterator[str]:
        layout, size = ("Q", 8) if self._is_wide else ("I", 4)
        for address in count(start, size):
            (entry,) = self.fields(layout, address)
            if not entry:
                return
            yield f"#{entry & 0xFFFF}" if entry >> 8 * size - 1 else self._name(entry + 2)

    def _addresses(self, start: int, length: int) -> list[int]:
        at = self._offset(start) if length else 0
        return [each for (each,) in self._image.table("I", at, length, "its table of exports")]

    def _name(self, address: int) -> str:
        return self._image.name(self._offset(address))

    def _offset(self, address: int) -> int:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address - self._starts[index] >= self._segments[index].file_bytes:
            raise Malformed("one of its tables lies in no section")
        return address - self._starts[index] + self._segments[index].offset
