"""What a library's headers say. Nothing here loads a library or checks it."""

from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(frozen=True)
class Binding:
    """An imported symbol, by its name in C."""

    name: str
    library: str | None
    version: str | None = None
    is_weak: bool = field(default=False, compare=False)
    """Whether the library loads without it."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    name: str
    address: int
    memory_bytes: int
    offset: int
    file_bytes: int
    writable: bool
    executable: bool


@dataclass(frozen=True, kw_only=True)
class LibraryFacts:
    format: ClassVar[str]

    arch: str
    is_shared_library: bool
    is_program: bool
    is_loadable: bool
    """Not so an object file, debugging data, or code for a GPU, a DSP or a virtual machine."""
    own_name: str | None
    """The install name, the SONAME, or the name in a DLL's export table."""
    machine_code_bytes: int
    segments: tuple[Segment, ...]
    dependencies: tuple[str, ...]
    weak_dependencies: frozenset[str] = frozenset()
    """Those that may be absent."""
    search_paths: tuple[str, ...] = ()
    bindings: tuple[Binding, ...]
    exports: tuple[str, ...]
    has_thread_locals: bool
    has_initializers: bool

    @property
    def imports(self) -> tuple[str, ...]:
        return tuple(sorted({binding.name for binding in self.bindings}))


@dataclass(frozen=True)
class Encryption:
    offset: int
    size: int
    system: int
    """Zero until the App Store has encrypted the range."""


@dataclass(frozen=True)
class Signature:
    matches: bool
    """Whether its hashes fit the file's pages."""
    identifier: str | None = None


@dataclass(frozen=True, kw_only=True)
class MachOFacts(LibraryFacts):
    format = "macho"

    platform: int | None
    minimum_os: tuple[int, ...] | None
    sdk: tuple[int, ...] | None
    reexported: tuple[str, ...]
    """The dependencies whose exports count as its own."""
    build_tools: tuple[int, ...]
    uuid: bytes | None
    header_padding: int
    is_two_level: bool
    has_dynamic_linker: bool
    encryption: Encryption | None
    signature: Signature | None


@dataclass(frozen=True, kw_only=True)
class ElfFacts(LibraryFacts):
    format = "elf"

    alignment: int
    """The smallest that a loaded segment declares."""
    relro_end: int | None
    android_api: int | None
    has_runpath: bool
    """Whether the search paths are a DT_RUNPATH, as against the older DT_RPATH."""
    needed_versions: tuple[tuple[str, str], ...]
    """Each a library and a version of its symbols."""
    defined_versions: frozenset[str]
    binds_now: bool
    has_build_id: bool
    has_executable_stack: bool
    has_packed_relocations: bool
    has_section_headers: bool
    has_text_relocations: bool
    has_static_thread_locals: bool


@dataclass(frozen=True, kw_only=True)
class PeFacts(LibraryFacts):
    format = "pe"

    ordinals: frozenset[str]
    """Its exports by number, as "#7", which is also how an import by number is named."""
    is_relocatable: bool
    forbids_executing_data: bool
