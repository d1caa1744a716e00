"""Building source packages with CMake, and running C programs against them."""

import json
import math
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tests.support.needs import tool
from torchferry.codegen.literals import c_string
from torchferry.halves import as_array

STRICT = "-Wall -Wextra -Werror"


def attempt(*command: object, **options: Any) -> subprocess.CompletedProcess[str]:
    arguments = list(map(str, command))
    return subprocess.run(arguments, capture_output=True, text=True, timeout=1800, **options)


def run(*command: object, **options: Any) -> str:
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cmake_build(source: Path, build: Path, *settings: str, compiler: str = "gcc") -> Path:
    """A warning of CMake's, the compiler's or the linker's fails the build."""
    cmake = tool("cmake")
    strict = (
        f"-DCMAKE_C_COMPILER={tool(compiler)}",
        f"-DCMAKE_C_FLAGS={STRICT}",
        "-DCMAKE_RULE_MESSAGES=OFF",
    )
    for arguments in (("-S", source, "-B", build, *strict, *settings), ("--build", build, "-j2")):
        done = attempt(cmake, *arguments)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return build


def run_c(
    program: str,
    packages: Sequence[Path],
    work: Path,
    *settings: str,
    compiler: str = "gcc",
    emulator: Sequence[str] = (),
) -> str:
    """Link a C program to the packages' folders, run it, and return what it prints.

    With the same `work` folder again, only the program is compiled again.
    """
    work.mkdir(parents=True, exist_ok=True)
    lines = ["cmake_minimum_required(VERSION 3.21)", "project(app C)", "add_executable(app app.c)"]
    for folder in packages:
        name = folder.name.removesuffix("-source")
        lines.append(f"add_subdirectory([=[{folder}]=] {folder.name})")
        lines.append(f"target_link_libraries(app PRIVATE torchferry::{name})")
    (work / "CMakeLists.txt").write_text("\n".join(lines) + "\n", "utf-8")
    (work / "app.c").write_text(program, "utf-8")
    shutil.copy(Path(__file__).with_name("source_calls.h"), work)
    return run(*emulator, cmake_build(work, work / "build", *settings, compiler=compiler) / "app")


class Call(NamedTuple):
    library: Any
    """The torchferry library that the package was made from."""
    method: str
    inputs: Sequence[Any]


class Result(NamedTuple):
    status: int
    message: str
    isa: str
    outputs: list[np.ndarray]


def run_calls(
    calls: Sequence[Call], packages: Sequence[Path], work: Path, *settings: str, **options: Any
) -> list[Result]:
    """Make the calls in one C program, with one session for each model. Options are `run_c`'s."""
    folders = {folder.name.removesuffix("-source"): folder for folder in packages}
    lines = [*(f'#include "{name}_api.h"' for name in folders), '#include "source_calls.h"']
    lines.append("int main(void) {")
    for name, library in {call.library.name: call.library for call in calls}.items():
        path = c_string(str(folders[name] / f"{name}.weights")) if library.weights_file else "NULL"
        lines.append(f"tf_session *{name}_session = open_session({name}_api(), {path});")
    for call in calls:
        name, inputs = call.library.name, "".join(f"{_c_input(x)}, " for x in call.inputs)
        lines.append(
            f'call({name}_api(), {name}_session, "{call.method}", (tf_input[]){{{inputs}{{0}}}}, '
            f"{len(call.inputs)}, {len(_output_dtypes(call))});"
        )
    printed = run_c("\n".join([*lines, "}\n"]), packages, work, *settings, **options)
    return [_result(*pair) for pair in zip(calls, printed.splitlines(), strict=True)]


def _c_input(tensor: Any) -> str:
    array = tensor if isinstance(tensor, np.ndarray) else as_array(tensor)
    data = "".join(f"\\x{byte:02x}" for byte in array.tobytes())
    shape = f"(int64_t[]){{{', '.join(map(str, array.shape))}}}" if array.ndim else "NULL"
    return f'{{"{data}", TF_{array.dtype.name.upper()}, {array.ndim}, {shape}, NULL}}'


def _output_dtypes(call: Call) -> list[str]:
    entries = call.library.signature["methods"] + call.library.signature["procedures"]
    (method,) = (it for it in entries if it["name"] == call.method)
    return [output["dtype"] for output in method["outputs"]]


def _result(call: Call, line: str) -> Result:
    found = json.loads(line)
    outputs = [
        np.frombuffer(bytearray.fromhex(data), dtype, math.prod(shape)).reshape(shape)
        for (shape, data), dtype in zip(found["outputs"], _output_dtypes(call), strict=False)
    ]
    return Result(found["status"], bytes.fromhex(found["message"]).decode(), found["isa"], outputs)
