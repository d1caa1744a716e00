"""What the loaders of Android and Linux, and Google Play, require of a binary."""

import re
from collections.abc import Iterator

from torchferry.doctor.binaries import Binary
from torchferry.doctor.checks import Problem, error_if, library_rule
from torchferry.doctor.platform_view import PlatformView
from torchferry.formats import archives
from torchferry.formats.facts import ElfFacts, LibraryFacts

_ANDROID_PAGE = 16384


def _page(view: PlatformView) -> int:
    """The largest that a system of the platform may use."""
    platform = view.platform
    if platform.os == "android":
        return _ANDROID_PAGE if "64" in platform.arch else 4096
    if platform.arch != "arm64" or platform.os == "windows":
        return 4096
    return 65536 if platform.os == "linux" else 16384


@library_rule("page-alignment", LibraryFacts)
def page_alignment(facts: LibraryFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """Segments not aligned for 16 KB pages, or 64 KB on Linux arm64."""
    page, os = _page(view), view.platform.os
    message = f"Its segments are not aligned for {page // 1024} KB pages"
    if facts.format == "macho" and any((s.address | s.offset) % page for s in facts.segments):
        yield Problem("error", f"{message}.", f"Link it with -segalign {page:#x}.")
    if not isinstance(facts, ElfFacts):
        return
    is_shifted = any((segment.address - segment.offset) % page for segment in facts.segments)
    if facts.alignment < page or is_shifted:
        fix = f"Link it with -Wl,-z,max-page-size={page}."
        if os == "android":
            yield Problem("error", f"{message}, which new devices and Google Play require.", fix)
        else:
            yield Problem("warning", f"{message}, which some kernels use.", fix)


@library_rule("text-relocations", ElfFacts)
def text_relocations(facts: ElfFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """Code that the loader would have to patch."""
    if facts.has_text_relocations:
        is_android = view.platform.os == "android"
        yield Problem(
            error_if(is_android),
            f"It has text relocations, which {'Android' if is_android else 'SELinux'} refuses.",
            "Compile all of it with -fPIC, assembly too, and link with -Wl,-z,text.",
        )


@library_rule("writable-code", LibraryFacts)
def writable_code(facts: LibraryFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """A segment that is both writable and executable."""
    platform = view.platform
    is_refused = platform.system in ("android", "ios") or platform.name == "macos-arm64"
    for segment in facts.segments:
        if segment.writable and segment.executable:
            yield Problem(
                error_if(is_refused),
                f"Its segment {segment.name} is both writable and executable.",
                "Link it with code and data apart, and without a packer.",
            )


@library_rule("executable-stack", ElfFacts)
def executable_stack(facts: ElfFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """A request for an executable stack, which glibc 2.41 refuses."""
    if facts.has_executable_stack and not facts.is_program:
        yield Problem(
            "warning",
            "It asks for an executable stack, which Android and glibc from 2.41 on do not grant.",
            "Link it with -Wl,-z,noexecstack, or run patchelf --clear-execstack on it.",
        )


@library_rule("android-linker", ElfFacts)
def android_linker(facts: ElfFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """No section headers, or initial-exec thread-local storage."""
    if view.platform.os != "android" or facts.is_program:
        return
    if not facts.has_section_headers:
        message = "It has no section headers, without which Android refuses it."
        fix = "Strip it with llvm-strip --strip-unneeded, and no further."
        yield Problem("error", message, fix)
    if facts.has_static_thread_locals:
        message = "It uses initial-exec thread-local storage, which dlopen refuses on Android."
        yield Problem("error", message, "Compile it without -ftls-model=initial-exec.")


@library_rule("apk-layout", ElfFacts)
def apk_layout(facts: ElfFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """A library not named `lib*.so`, or loaded in place but compressed or unaligned."""
    inventory, package = view.inventory, view.inventory.package
    if package.kind not in ("apk", "aar") or not inventory.bundles.slice_of(binary.path):
        return
    if not re.fullmatch(r"lib.*\.so", binary.name):
        yield Problem(
            error_if(inventory.manifest.extracts_libraries and package.kind == "apk"),
            "Android's tools package and extract only libraries named lib*.so.",
            "Rename it, and its SONAME with it.",
        )
    entry = package.members[binary.path].entry
    if package.kind != "apk" or inventory.manifest.extracts_libraries:
        return
    page = _page(view)
    if entry and package.source:
        offset = archives.data_offset(package.source, entry)
        if entry.compress_type or offset % page:
            fault = "compressed" if entry.compress_type else f"not on a {page // 1024} KB boundary"
            yield Problem(
                "error",
                f"The manifest has it loaded from within the .apk, where it is {fault}.",
                "Store it and run zipalign -P 16, or set useLegacyPackaging.",
            )
