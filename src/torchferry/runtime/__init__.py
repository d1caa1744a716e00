"""The C that every library has, as C modules."""

from pathlib import Path

from torchferry.runtime.modules import CModule, c_files

C_FOLDER = Path(__file__).parent / "c"
_OS_FILES = ("torchferry.h", "os.h", "posix.h", "os_posix.c", "os_windows.c", "arm32.c")

OS = CModule("os", [C_FOLDER / name for name in _OS_FILES])
"""The ABI's header, and the calls of each operating system."""
RUNTIME = CModule("runtime", c_files(C_FOLDER, [*_OS_FILES, "cpu.c", "halves.h"]), needs=[OS])
"""Sessions, threads and launch plans. A kernel library adds what defines cpu.h."""
CPU_DISPATCH = CModule("cpu_dispatch", [C_FOLDER / "cpu.c"], needs=[RUNTIME])
"""Defines cpu.h by asking the processor for its instruction sets."""
HALVES = CModule("halves", [C_FOLDER / "halves.h"], needs=[RUNTIME], header="halves.h")
"""Conversions to and from float16 and bfloat16."""
