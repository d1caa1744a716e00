"""The policy that all that torchferry builds must meet.

It is every rule, with a warning taken for a failure, and more that is asked only of our libraries.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from torchferry.doctor.audit import audit_package
from torchferry.doctor.inventory import Options
from torchferry.doctor.package import Member, Package, open_package, open_zip
from torchferry.errors import BuildError
from torchferry.formats import read_library
from torchferry.formats.facts import Binding, ElfFacts, LibraryFacts, MachOFacts, PeFacts
from torchferry.targets import Target
from torchferry.targets.libc import APPLE_SYSTEM_LIBRARY
from torchferry.targets.target import Imports, system_imports_with

# Room for an install name of the greatest length, which a packager may write.
_HEADER_PADDING = 1024
_APPLE_BUILD_TOOLS = {1: "clang", 2: "swift", 3: "ld", 4: "lld"}


def check_library(
    path: Path, name: str, target: Target, extra_imports: Imports | None = None
) -> None:
    """Raise a BuildError that lists each rule that the library `name` breaks."""
    own_checks = target.look_up("library checks", _FORMAT_CHECKS, target.format)
    options = Options(targets=(target.name,), minimum_os=target.minimum_os)
    found = _violations(open_package(path), options)
    if not found.keys() & {"damaged-file", "wrong-architecture", "wrong-platform"}:
        facts = read_library(path)
        found["policy"] = [
            *_interface(facts, name, target),
            *_imports(facts, target, extra_imports),
            *(line for check in own_checks for line in check(facts, target)),
        ]
    _refuse(f"{path.name} is not fit for {target.name}", found)


def check_wheel(path: Path, name: str, target: Target) -> None:
    """`name` is the one that the file is about to get."""
    found = _violations(open_zip(path, name), Options(targets=(target.name,)))
    _refuse(f"{name} is not fit for {target.name}", found)


def check_folder(name: str, files: Mapping[str, bytes | Path], links: Mapping[str, str]) -> None:
    """For a folder that is about to be written. Its layout says which platforms it is for."""
    members = {path: Member.of(path, content) for path, content in files.items()}
    package = Package(name, "folder", members, dict(links))
    _refuse(f"{name} is not fit to ship", _violations(nullcontext(package), Options()))


def _violations(opening: AbstractContextManager[Package], options: Options) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for each in audit_package(opening, options).findings:
        if each.severity != "note":
            found.setdefault(each.rule, []).append(f"{each.file}: {each.message} [{each.rule}]")
    return found


def _refuse(heading: str, found: Mapping[str, Sequence[str]]) -> None:
    if lines := [f"\n  - {line}" for lines in found.values() for line in lines]:
        raise BuildError(f"{heading}:{''.join(lines)}")


def _interface(facts: LibraryFacts, name: str, target: Target) -> Iterator[str]:
    if not facts.is_shared_library:
        yield "it is not a shared library"
    own_name = ("@rpath/" if target.format == "macho" else "") + target.library_file(name)
    if facts.own_name != own_name:
        yield f"it calls itself {facts.own_name}, not {own_name}"
    if facts.exports != (f"{name}_api",):
        yield f"it exports {', '.join(facts.exports) or 'nothing'}, not just {name}_api"
    if facts.has_thread_locals:
        yield "it uses thread-local storage"
    if facts.has_initializers:
        yield "it runs code when it is loaded"
    if facts.search_paths:
        yield f"it has a search path: {', '.join(facts.search_paths)}"


def _imports(facts: LibraryFacts, target: Target, extra: Imports | None) -> Iterator[str]:
    system = system_imports_with(target, extra)
    allowed = {
        Binding(name, library, target.libc.symbol_version(name))
        for library, names in system.items()
        for name in names
    }
    if target.format == "macho":
        allowed.add(Binding("dyld_stub_binder", APPLE_SYSTEM_LIBRARY))
    for library in facts.dependencies:
        if library not in system:
            yield f"it depends on {library}, which is not on the allow-list"
    for binding in facts.bindings:
        if binding not in allowed:
            symbol = binding.name + (f"@{binding.version}" if binding.version else "")
            origin = binding.library or "any library"
            yield f"it imports {symbol} from {origin}, which is not on the allow-list"


def _apple_header(facts: MachOFacts, target: Target) -> Iterator[str]:
    if (facts.minimum_os or ()) < target.minimum_os:
        yield f"its minimum OS is {_dotted(facts.minimum_os)}, not {_dotted(target.minimum_os)}"
    if not set(facts.build_tools) <= set(_APPLE_BUILD_TOOLS):
        yield "it names a build tool that Apple does not know"
    if facts.header_padding < _HEADER_PADDING:
        yield f"its header padding is {facts.header_padding} bytes, less than {_HEADER_PADDING}"
    if not facts.is_two_level:
        yield "it does not use two-level names"
    if facts.has_dynamic_linker:
        yield "it has LC_LOAD_DYLINKER, which only programs have"


def _apple_pages(facts: MachOFacts, target: Target) -> Iterator[str]:
    page = target.page_size
    for segment in facts.segments:
        edges = [segment.memory_bytes]
        if segment.name != "__LINKEDIT":
            edges.append(segment.file_bytes)
        if any(edge % page for edge in edges):
            yield f"segment {segment.name} is not made of whole {page // 1024} KB pages"
    encryption = facts.encryption
    if not target.apple.is_device or encryption is None:
        return
    text_end = next((each.file_bytes for each in facts.segments if each.name == "__TEXT"), 0)
    if encryption.system:
        yield "it is marked as already encrypted"
    elif encryption.size % page or (encryption.offset, encryption.size) != (page, text_end - page):
        yield "its range to encrypt is not the pages of __TEXT after the first"


def _elf_header(facts: ElfFacts, target: Target) -> Iterator[str]:
    if not facts.has_build_id:
        yield "it has no build id"
    if not facts.binds_now:
        yield "it binds its imports lazily"
    api = target.minimum_os[0] if target.os == "android" else None
    if facts.android_api != api:
        yield f"its .note.android.ident gives API level {facts.android_api}, not {api}"


def _elf_pages(facts: ElfFacts, target: Target) -> Iterator[str]:
    page = target.page_size
    if facts.relro_end is None:
        yield "it has no RELRO segment"
    elif target.os == "android" and facts.relro_end % page:
        yield f"its RELRO segment does not end on a {page // 1024} KB page"


def _windows_header(facts: PeFacts, target: Target) -> Iterator[str]:
    if not facts.is_relocatable:
        yield "it does not allow a random base address"
    if not facts.forbids_executing_data:
        yield "it is not marked as compatible with data execution prevention"


def _dotted(version: tuple[int, ...] | None) -> str:
    return ".".join(map(str, version)) if version else "not given"


_FORMAT_CHECKS: dict[str, Sequence[Callable[[Any, Target], Iterator[str]]]] = {
    "macho": (_apple_header, _apple_pages),
    "elf": (_elf_header, _elf_pages),
    "pe": (_windows_header,),
}
