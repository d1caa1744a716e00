"""Links for Linux and Android, against stubs in place of the system's libraries."""

from collections import defaultdict
from collections.abc import Sequence

from torchferry.targets import Target
from torchferry.toolchain import cache, zig
from torchferry.toolchain.compiler import assemble
from torchferry.toolchain.link import Link

_FLAGS = (
    *("--strip-all", "--gc-sections", "--as-needed", "--build-id=sha1"),
    *("--hash-style=gnu", "--eh-frame-hdr"),
    *("-z", "defs", "-z", "text", "-z", "now", "-z", "relro", "-z", "noexecstack"),
)


def link(job: Link) -> None:
    target = job.target
    objects = list(job.objects)
    flags = [*_FLAGS, "-z", f"max-page-size={target.page_size}"]
    if target.os == "android":
        objects.append(assemble("android_note", _android_note(target), target, job.folder))
        # Makes the part that turns read-only after relocation end on a 16 KB page, too.
        flags += ["-z", f"common-page-size={target.page_size}"]
    if job.entry:
        flags += ["-pie", "--entry", job.entry]
        flags += ["--dynamic-linker", target.architecture.dynamic_linker]
    else:
        flags += ["-shared", "-soname", job.output]
        script = (
            f"{job.symbol_version} {{ }};"
            if job.symbol_version
            else f"{{ global: {job.export}; local: *; }};"
        )
        (job.folder / "exports.map").write_text(script)
        flags += ["--version-script", "exports.map", "--no-undefined-version"]
    stubs = [_stub(job, library, functions) for library, functions in job.imports.items()]
    zig.run("ld.lld", *flags, *objects, *stubs, "-o", job.output, folder=job.folder)


def _stub(job: Link, library: str, functions: Sequence[str]) -> str:
    """A library with the real one's name, functions and symbol versions, but no code."""
    text = "".join(f".globl {name}\n.type {name},%function\n{name}: nop\n" for name in functions)
    by_version = defaultdict(list)
    for name in functions:
        by_version[job.target.libc.symbol_version(name)].append(name)
    # A version with no name is none: a C library may have no versions.
    script = "".join(
        f"{key or ''} {{ {'; '.join(names)}; }};\n" for key, names in by_version.items()
    )
    stub = f"stub-{library}"
    flags = ["-shared", "-soname", library, "--version-script", f"{stub}.map"]

    def make() -> None:
        (job.folder / f"{stub}.map").write_text(script)
        code = assemble(stub, text, job.target, job.folder)
        zig.run("ld.lld", *flags, code, "-o", stub, folder=job.folder)

    cache.provide(job.folder / stub, [job.target.triple, flags, text, script], make)
    return stub


def _android_note(target: Target) -> str:
    """The note that tells Android's tools the API level. Its two NDK version fields are blank."""
    lines = [
        '.section .note.android.ident,"a",%note',
        ".p2align 2",
        ".long 8, 132, 1",  # the lengths of the owner and the content, and the type
        '.asciz "Android"',
        f".long {target.minimum_os[0]}",
        ".zero 128",
    ]
    return "\n".join(lines) + "\n"
