"""What a library's headers say. Nothing here loads a library or judges it."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Binding:
    """An imported symbol, by its name in C."""

    name: str
    library: str | None
    version: str | None = None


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
    own_name: str | None
    """The install name, the SONAME, or the name in a DLL's export table."""
    file_bytes: int
    machine_code_bytes: int
    segments: tuple[Segment, ...]
    dependencies: tuple[str, ...]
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


@dataclass(frozen=True, kw_only=True)
class MachOFacts(LibraryFacts):
    format = "macho"

    platform: int | None
    minimum_os: tuple[int, ...] | None
    build_tools: tuple[int, ...]
    uuid: bytes | None
    header_padding: int
    is_two_level: bool
    has_dynamic_linker: bool
    search_paths: tuple[str, ...]
    encryption: Encryption | None
    signature_matches: bool | None
    """Whether the signature's page hashes fit the file; None if it is not signed."""


@dataclass(frozen=True, kw_only=True)
class ElfFacts(LibraryFacts):
    format = "elf"

    alignment: int
    """The smallest that a loaded segment declares."""
    relro_end: int | None
    android_api: int | None
    search_paths: tuple[str, ...]
    binds_now: bool
    has_build_id: bool
    has_executable_stack: bool
    has_packed_relocations: bool
    has_section_headers: bool
    has_text_relocations: bool


@dataclass(frozen=True, kw_only=True)
class PeFacts(LibraryFacts):
    format = "pe"

    is_relocatable: bool
    forbids_executing_data: bool
