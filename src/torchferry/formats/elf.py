"""Facts from an ELF file, found as the loader finds them: through its segments."""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from torchferry.formats.facts import Binding, ElfFacts, Segment
from torchferry.formats.image import Image, Malformed

_ARCHES = {
    (183, 64): "arm64",
    (40, 32): "armv7",
    (62, 64): "x86_64",
    (3, 32): "x86",
    (183, 32): "32-bit arm64",
    (62, 32): "32-bit x86_64",
    (21, 64): "ppc64",
    (22, 64): "s390x",
    (243, 64): "riscv64",
    (258, 64): "loongarch64",
}
_PROGRAM, _SHARED = 2, 3
_LOAD, _DYNAMIC, _INTERPRETER, _NOTE, _TLS = 1, 2, 3, 4, 7
_STACK, _RELRO = 0x6474E551, 0x6474E552
_EXECUTE, _WRITE = 1, 2
_CODE_SECTION, _SYMBOL_SECTION = 4, 11
_LOCAL, _WEAK = 0, 2
_TEXTREL_FLAG, _NOW_FLAG, _STATIC_TLS_FLAG, _PIE_FLAG = 4, 8, 16, 0x8000000
_WEAK_VERSION = 2


class _Tag(IntEnum):
    NEEDED = 1
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    INIT = 12
    SONAME = 14
    RPATH = 15
    TEXTREL = 22
    INIT_ARRAY = 25
    RUNPATH = 29
    FLAGS = 30
    RELR = 36
    ANDROID_RELR = 0x6FFFE000
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    FLAGS_1 = 0x6FFFFFFB
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


class _Header(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_bytes: int
    memory_bytes: int
    alignment: int


class _Section(NamedTuple):
    kind: int
    flags: int
    size: int


class _Version(NamedTuple):
    library: str
    name: str
    is_weak: bool


def read(image: Image) -> ElfFacts:
    width, order = image.fields("BB", 4, "its header")
    if width not in (1, 2) or order not in (1, 2):
        raise Malformed("its header gives no word size or byte order")
    image.order, is_wide = "<>"[order - 1], width == 2
    kind, machine, headers_at, sections_at, header_count, section_count = image.fields(
        "HH12xQQ8xH2xH" if is_wide else "HH8xII8xH2xH", 16, "its header"
    )
    headers = _program_headers(image, is_wide, headers_at, header_count)
    loads = [header for header in headers if header.kind == _LOAD]
    for index, load in enumerate(loads):
        if load.file_bytes:
            image.require(load.offset, load.file_bytes, f"segment LOAD {index}")
    layout = "4xIQ16xQ24x" if is_wide else "4xII8xI16x"
    rows = image.table(layout, sections_at, section_count, "its table of sections")
    sections = [_Section(*row) for row in rows]
    by_kind = {header.kind: header for header in headers}
    dynamic = _Dynamic(image, is_wide, loads, by_kind.get(_DYNAMIC))
    notes = {key: at for h in headers if h.kind == _NOTE for key, at in _notes(image, h)}
    versions = dynamic.needed_versions()
    bindings, exports = dynamic.symbols(sections, versions)
    arch = _ARCHES.get((machine, 32 * width))
    own_name = next(iter(dynamic.names(_Tag.SONAME)), None)
    flags, relro, stack = dynamic.value(_Tag.FLAGS), by_kind.get(_RELRO), by_kind.get(_STACK)
    paths = dynamic.names(_Tag.RUNPATH) or dynamic.names(_Tag.RPATH)
    android = notes.get((b"Android\0", 1))
    is_pie = dynamic.value(_Tag.FLAGS_1) & _PIE_FLAG or (_INTERPRETER in by_kind and not own_name)
    return ElfFacts(
        arch=arch or f"machine {machine}",
        is_shared_library=kind == _SHARED,
        is_program=kind == _PROGRAM or bool(is_pie),
        is_loadable=arch is not None and (kind == _PROGRAM or bool(dynamic.entries)),
        own_name=own_name,
        machine_code_bytes=sum(each.size for each in sections if each.flags & _CODE_SECTION),
        segments=tuple(_segment(index, load) for index, load in enumerate(loads)),
        dependencies=dynamic.names(_Tag.NEEDED),
        search_paths=tuple(path for joined in paths for path in joined.split(":")),
        bindings=bindings,
        exports=exports,
        has_thread_locals=_TLS in by_kind,
        has_initializers=dynamic.has(_Tag.INIT, _Tag.INIT_ARRAY),
        alignment=min((load.alignment for load in loads), default=0),
        relro_end=relro.address + relro.memory_bytes if relro else None,
        android_api=image.fields("I", android, "a note")[0] if android else None,
        has_runpath=dynamic.has(_Tag.RUNPATH),
        needed_versions=tuple((v.library, v.name) for v in versions.values() if not v.is_weak),
        defined_versions=dynamic.defined_versions(),
        binds_now=bool(flags & _NOW_FLAG),
        has_build_id=(b"GNU\0", 3) in notes,
        # With no word on it, the stack is executable everywhere but on the newer processors.
        has_executable_stack=bool(stack.flags & _EXECUTE) if stack else arch != "arm64",
        has_packed_relocations=dynamic.has(_Tag.RELR, _Tag.ANDROID_RELR),
        has_section_headers=bool(sections),
        has_text_relocations=dynamic.has(_Tag.TEXTREL) or bool(flags & _TEXTREL_FLAG),
        has_static_thread_locals=bool(flags & _STATIC_TLS_FLAG),
    )


def _program_headers(image: Image, is_wide: bool, at: int, count: int) -> list[_Header]:
    what = "its table of segments"
    if is_wide:
        return [_Header(*row) for row in image.table("IIQQ8xQQQ", at, count, what)]
    rows = image.table("III4xIIII", at, count, what)
    return [_Header(row[0], row[5], row[1], row[2], row[3], row[4], row[6]) for row in rows]


def _segment(index: int, load: _Header) -> Segment:
    return Segment(
        name=f"LOAD {index}",
        address=load.address,
        memory_bytes=load.memory_bytes,
        offset=load.offset,
        file_bytes=load.file_bytes,
        writable=bool(load.flags & _WRITE),
        executable=bool(load.flags & _EXECUTE),
    )


def _notes(image: Image, header: _Header) -> Iterator[tuple[tuple[bytes, int], int]]:
    """Each note's owner and type, and where its content is. The loader minds no fault in them."""
    at, end = header.offset, min(header.offset + header.file_bytes, image.size)
    while at + 12 <= end:
        image.count_records()
        owner_bytes, content_bytes, kind = image.fields("III", at, "a note")
        content = at + 12 + owner_bytes + -owner_bytes % 4
        if content + content_bytes > end:
            return
        yield (image.read(at + 12, min(owner_bytes, 16), "a note"), kind), content
        at = content + content_bytes + -content_bytes % 4


class _Dynamic:
    """The dynamic segment, and the tables that it points to."""

    def __init__(
        self, image: Image, is_wide: bool, loads: list[_Header], header: _Header | None
    ) -> None:
        self._image, self._is_wide, self._loads = image, is_wide, loads
        self.entries: dict[int, list[int]] = defaultdict(list)
        if header:
            layout, size = ("QQ", 16) if is_wide else ("II", 8)
            count = header.file_bytes // size
            for tag, value in image.table(layout, header.offset, count, "its dynamic segment"):
                if not tag:
                    break
                self.entries[tag].append(value)
        self._strings = self._offset(_Tag.STRTAB) if self.entries else 0

    def has(self, *tags: _Tag) -> bool:
        return any(tag in self.entries for tag in tags)

    def value(self, tag: _Tag) -> int:
        return self.entries.get(tag, [0])[-1]

    def names(self, tag: _Tag) -> tuple[str, ...]:
        return tuple(self._name(at) for at in self.entries.get(tag, ()))

    def needed_versions(self) -> dict[int, _Version]:
        """By index, through which alone ELF ties an import to a library."""
        found = {}
        first = self._offset(_Tag.VERNEED) if self.has(_Tag.VERNEED) else None
        for at, (file, offset) in self._chain("4xIII", first):
            for _, (flags, index, name) in self._chain("4xHHII", at + offset):
                is_weak = bool(flags & _WEAK_VERSION)
                found[index & 0x7FFF] = _Version(self._name(file), self._name(name), is_weak)
        return found

    def defined_versions(self) -> frozenset[str]:
        first = self._offset(_Tag.VERDEF) if self.has(_Tag.VERDEF) else None
        return frozenset(
            self._name(self._image.fields("I", at + offset, "a version")[0])
            for at, (offset,) in self._chain("12xII", first)
        )

    def symbols(
        self, sections: list[_Section], versions: dict[int, _Version]
    ) -> tuple[tuple[Binding, ...], tuple[str, ...]]:
        if not self.has(_Tag.SYMTAB):
            return (), ()
        image, what = self._image, "its table of symbols"
        layout, size = ("IBxH16x", 24) if self._is_wide else ("I8xBxH", 16)
        listed = next((each.size for each in sections if each.kind == _SYMBOL_SECTION), None)
        count = self._hashed_count() if listed is None else listed // size
        rows = image.table(layout, self._offset(_Tag.SYMTAB), count, what)
        indices_at = self._offset(_Tag.VERSYM) if self.has(_Tag.VERSYM) else None
        bindings, exports = [], set()
        for number, (name, info, section) in enumerate(rows):
            if not name or info >> 4 == _LOCAL:
                continue
            if section:
                exports.add(self._name(name))
                continue
            (index,) = image.fields("H", indices_at + 2 * number, what) if indices_at else (0,)
            version = versions.get(index & 0x7FFF)
            library, tag = (version.library, version.name) if version else (None, None)
            bindings.append(Binding(self._name(name), library, tag, info >> 4 == _WEAK))
        return tuple(bindings), tuple(sorted(exports))

    def _hashed_count(self) -> int:
        image, what = self._image, "its hash table"
        if self.has(_Tag.HASH):
            return int(image.fields("4xI", self._offset(_Tag.HASH), what)[0])
        at = self._offset(_Tag.GNU_HASH)
        buckets, first, filter_words = image.fields("III", at, what)
        at += 16 + filter_words * (8 if self._is_wide else 4)
        (last,) = max(image.table("I", at, buckets, what), default=(0,))
        if last < first:
            return int(first)
        while not image.fields("I", at + 4 * (buckets + last - first), what)[0] & 1:
            image.count_records()
            last += 1
        return int(last + 1)

    def _chain(self, layout: str, at: int | None) -> Iterator[tuple[int, list[int]]]:
        """Records whose last field is the distance to the next."""
        while at is not None:
            self._image.count_records()
            *fields, step = self._image.fields(layout, at, "its list of versions")
            yield at, fields
            at = at + step if step else None

    def _name(self, at: int) -> str:
        return self._image.name(self._strings + at)

    def _offset(self, tag: _Tag) -> int:
        address = self.value(tag)
        for load in self._loads if self.has(tag) else ():
            if 0 <= address - load.address < load.file_bytes:
                return address - load.address + load.offset
        raise Malformed(f"its DT_{tag.name} is missing, or lies in no segment")
