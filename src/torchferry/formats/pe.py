"""Facts from a Windows DLL."""

from pathlib import Path

from lief import PE

from torchferry.formats.facts import Binding, PeFacts, Segment

_ARCHES = {PE.Header.MACHINE_TYPES.ARM64: "arm64", PE.Header.MACHINE_TYPES.AMD64: "x86_64"}
_FEATURE = PE.OptionalHeader.DLL_CHARACTERISTICS


def read(path: Path) -> PeFacts | None:
    image = path.read_bytes()
    binary = PE.parse(image)
    if binary is None:
        return None
    header, exports = binary.header, binary.get_export()
    segments = tuple(_segment(section) for section in binary.sections)
    return PeFacts(
        arch=_ARCHES.get(header.machine, str(header.machine)),
        is_shared_library=header.has_characteristic(PE.Header.CHARACTERISTICS.DLL),
        own_name=str(exports.name) if exports else None,
        file_bytes=len(image),
        machine_code_bytes=sum(segment.memory_bytes for segment in segments if segment.executable),
        segments=segments,
        dependencies=tuple(str(dll.name) for dll in binary.imports),
        bindings=tuple(
            Binding(str(entry.name), str(dll.name))
            for dll in binary.imports
            for entry in dll.entries
        ),
        exports=tuple(sorted(str(entry.name) for entry in exports.entries)) if exports else (),
        has_thread_locals=binary.has_tls,
        has_initializers=binary.optional_header.addressof_entrypoint != 0,
        is_relocatable=binary.optional_header.has(_FEATURE.DYNAMIC_BASE),
        forbids_executing_data=binary.optional_header.has(_FEATURE.NX_COMPAT),
    )


def _segment(section: PE.Section) -> Segment:
    return Segment(
        name=str(section.name),
        address=section.virtual_address,
        memory_bytes=section.virtual_size,
        offset=section.pointerto_raw_data,
        file_bytes=section.sizeof_raw_data,
        writable=section.has_characteristic(PE.Section.CHARACTERISTICS.MEM_WRITE),
        executable=section.has_characteristic(PE.Section.CHARACTERISTICS.MEM_EXECUTE),
    )
