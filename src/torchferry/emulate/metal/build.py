"""Builds the simulated device, and the shaders that it runs, as Linux shared objects."""

import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

from torchferry.emulate.metal import language
from torchferry.emulate.metal.instrument import instrument
from torchferry.errors import BuildError
from torchferry.runtime import OS
from torchferry.targets import Target
from torchferry.targets.libc import DLFCN
from torchferry.targets.target import system_imports_with
from torchferry.toolchain import build_tool, cache, link_elf, zig
from torchferry.toolchain.compiler import HEADER_FLAGS, clang_for, compile_units
from torchferry.toolchain.link import Link

_FOLDER = Path(__file__).parent
_SHADER_FILES = ("metal_stdlib.hpp", "shaders.h", "halves.c")
_DEVICE_IMPORTS = {
    "libc.so.6": (
        *("_exit", "calloc", "realloc", "free", "memcmp", "strcmp", "strlen", "snprintf"),
        *("vsnprintf", "madvise", "mprotect", "msync", "pipe", "write"),
    ),
    "libdl.so.2": DLFCN,
}
_AS_METAL = (
    *("-std=c++14", "-fsigned-char", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"),
    *("-Xclang", "-cl-single-precision-constant", "-Xclang", "-ffloat16-excess-precision=none"),
    *("-Werror=unknown-attributes", "-Werror=c++17-extensions", "-Werror=c++20-extensions"),
    *("-Werror=vla", "-Werror=return-type", "-Werror=uninitialized"),
    # Metal may fuse a multiplication with an addition. This does on arm64, and not on x86-64.
    "-ffp-contract=on",
    # A variable that is read before it is written holds rubbish, not whatever happens to be right.
    "-ftrivial-auto-var-init=pattern",
    "-fsanitize=array-bounds,signed-integer-overflow,integer-divide-by-zero",
    "-fsanitize-minimal-runtime",
)
_CODE = ("-O1", "-fPIC", "-fno-math-errno", "-fno-strict-aliasing")


def build_device(system: Target, out: Path) -> None:
    runtime = dict(OS.files())
    sources = {name: runtime[name] for name in ("os.h", "posix.h")}
    paths = [*(_FOLDER / "c").glob("*.[ch]"), _FOLDER.parent / "c" / "dlfcn.h"]
    sources |= {path.name: path.read_text("utf-8") for path in paths if path.name != "halves.c"}
    imports = system_imports_with(system, _DEVICE_IMPORTS)
    build = partial(build_tool, sources, system, out, imports, symbol_version="METAL")
    cache.provide(out, [sources, system.triple, imports], build)


def build_shaders(source: str, system: Target, has_simd_groups: bool, out: Path) -> None:
    files = {name: (_FOLDER / "c" / name).read_text("utf-8") for name in _SHADER_FILES}
    scripts = [path.read_text("utf-8") for path in sorted(_FOLDER.glob("*.py"))]

    def make() -> None:
        with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
            folder = Path(scratch)
            objects = compile_units(files, system, folder)
            objects.append(_compile(source, system, has_simd_groups, folder))
            job = Link(
                target=system,
                folder=folder,
                objects=objects,
                output="shaders.so",
                imports=system_imports_with(system, {"libm.so.6": ("fmaf", "fmodf")}),
                export="compiled_shaders",
            )
            link_elf.link(job)
            shutil.move(folder / job.output, out)

    cache.provide(out, [source, system.triple, has_simd_groups, files, scripts], make)


def _compile(source: str, system: Target, has_simd_groups: bool, folder: Path) -> str:
    def clang(*arguments: str) -> None:
        zig.run(*clang_for(system), *arguments, folder=folder)

    def clang_as_metal(*arguments: str) -> None:
        try:
            clang("-x", "c++", "-fno-caret-diagnostics", *arguments)
        except BuildError as error:
            lines = [line for line in str(error).splitlines() if "error:" in line]
            raise (language.refusal("\n".join(lines[:5])) if lines else error) from None

    if not re.search(r"#\s*include\s*<metal_stdlib>", source):
        raise language.refusal("the source does not include <metal_stdlib>")
    (folder / "shaders.metal").write_bytes(source.encode())
    (folder / "headers").mkdir()
    (folder / "headers" / "metal_stdlib").touch()
    clang_as_metal("-E", "-undef", "-nostdinc", "-Iheaders", "shaders.metal", "-o", "expanded")

    translation = language.translate((folder / "expanded").read_text("utf-8"), has_simd_groups)
    (folder / "shaders.cpp").write_bytes(translation.text.encode())
    clang_as_metal(
        *(*_AS_METAL, *_CODE, "-ffreestanding", *HEADER_FLAGS, "-fvisibility=hidden"),
        f"-D__HAS_SIMD_GROUPS={has_simd_groups:d}",
        *("-Xclang", "-disable-llvm-passes", "-S", "-emit-llvm", "shaders.cpp", "-o", "plain.ll"),
    )

    checked = instrument((folder / "plain.ll").read_text("utf-8"), translation.kernels)
    (folder / "checked.ll").write_bytes(checked.encode())
    clang(*_CODE, "-c", "checked.ll", "-o", "shaders.o")
    return "shaders.o"
