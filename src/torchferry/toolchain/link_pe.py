"""Links for Windows, with import libraries made from lists of names and no C start-up code."""

from collections.abc import Sequence

from torchferry.toolchain import zig
from torchferry.toolchain.link import Link

_MACHINES = {"x86_64": "i386:x86-64", "arm64": "arm64"}
_FLAGS = (
    *("-lldmingw", "-nodefaultlib", "-noimplib", "-exclude-all-symbols", "-auto-import:no"),
    *("-Brepro", "-opt:ref", "-dynamicbase", "-nxcompat", "-highentropyva"),
)


def link(job: Link) -> None:
    kind = [f"-entry:{job.entry}"] if job.entry else ["-dll", "-noentry", f"-export:{job.export}"]
    stubs = [_import_library(job, dll, functions) for dll, functions in job.imports.items()]
    arguments = [*_FLAGS, "-subsystem:console", *kind, *job.objects, *stubs, f"-out:{job.output}"]
    zig.run("lld-link", *arguments, folder=job.folder)


def _import_library(job: Link, dll: str, functions: Sequence[str]) -> str:
    definition, stub = f"{dll}.def", f"{dll}.lib"
    (job.folder / definition).write_text("\n".join([f"LIBRARY {dll}", "EXPORTS", *functions]))
    machine = job.target.look_up("PE machine type", _MACHINES, job.target.arch)
    zig.run("dlltool", "-m", machine, "-d", definition, "-l", stub, folder=job.folder)
    return stub
