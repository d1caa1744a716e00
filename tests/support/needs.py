"""All that tests use from outside Python's environment. A test that lacks one of them is skipped.

Each need is tried out, because part of a tool may be installed without the rest.
"""

import ctypes
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import huggingface_hub
import pytest

from tests.support import ROOT
from torchferry import emulate
from torchferry.backends.accelerate.stand_in import blas_for
from torchferry.errors import EmulatorError, UsageError
from torchferry.targets import Target

_FETCHED = ROOT / ".tools"
_C = "#include <math.h>\n#include <pthread.h>\n#include <stdio.h>\nint main(void) { return 0; }\n"
_COMPILERS = {
    "gcc": ("gcc libc6-dev", "main.c", _C),
    "g++": ("g++", "main.cpp", "#include <cstdio>\n#include <string>\nint main() {}\n"),
    "clang-14": ("clang-14 libc6-dev", "main.c", _C),
    "clang-19": ("clang-19 libc6-dev", "main.c", _C),
    "aarch64-linux-gnu-gcc": ("gcc-aarch64-linux-gnu libc6-dev-arm64-cross", "main.c", _C),
}
# By the start of a program's name. LLVM's are asked for by version, as in llvm-nm-19.
_PACKAGES = {
    "llvm-": "llvm-19",
    "ld64.lld": "lld-19",
    "qemu-": "qemu-user",
    "nm": "binutils",
    "setarch": "util-linux",
    "shasum": "perl",
    "R": "r-base-core r-base-dev",
}
_OLDEST = {"cmake": (3, 21), "nm": (2, 37), "qemu-aarch64": (7, 2), "R": (4, 2)}


def _skip(what, packages):
    pytest.skip(f"needs {what}; on Debian: apt-get install {packages}")


@cache
def _succeeds(*commands, files=()):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files:
            Path(folder, name).write_text(text)
        try:
            for command in commands:
                subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=300)
        except (OSError, subprocess.SubprocessError):
            return False
    return True


@cache
def _version(path):
    printed = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"(\d+)\.(\d+)", printed)
    return tuple(map(int, found.groups())) if found else ()


def tool(name: str) -> str:
    """The path of a program. A compiler has built a program with its C library."""
    if name in _COMPILERS:
        return compiler(name)
    packages = next((_PACKAGES[start] for start in _PACKAGES if name.startswith(start)), name)
    path = shutil.which(name)
    if path is None:
        _skip(name, packages)
    if name in _OLDEST and _version(path) < _OLDEST[name]:
        _skip(f"{name} {'.'.join(map(str, _OLDEST[name]))} or later", packages)
    if name == "cmake":
        tool("make")
    return path


def compiler(name: str, *flags: str, header: str = "", packages: str = "") -> str:
    """The path of a compiler that builds with these flags and this header, from these packages."""
    own, file, text = _COMPILERS[name]
    text = f"#include <{header}>\n{text}" if header else text
    path = shutil.which(name)
    if not (path and _succeeds((path, file, "-pthread", "-lm", *flags), files=((file, text),))):
        what = " ".join([name, *flags, f"with {header or 'its C library'}"])
        _skip(what, f"{own} {packages}".strip())
    return path


def sanitized(sanitizers: str) -> tuple[str, ...]:
    """What to put before a program that gcc has built with -fsanitize=`sanitizers`."""
    # Older sanitizers fail at random under the wide address randomisation of newer kernels.
    launcher = tool("setarch"), platform.machine(), "-R"
    build = tool("gcc"), f"-fsanitize={sanitizers}", "main.c"
    if not _succeeds(build, (*launcher, "./a.out"), files=(("main.c", _C),)):
        what = f"gcc -fsanitize={sanitizers}, on a system that allows setarch -R"
        _skip(what, "gcc libasan8 libubsan1 libtsan2")
    return launcher


def r_with_headers() -> str:
    """The path of an R that can build a package with C in it."""
    path, text = tool("R"), "#include <R.h>\n#include <Rinternals.h>\nSEXP f(SEXP x) { return x; }"
    if not _succeeds((path, "CMD", "SHLIB", "f.c"), files=(("f.c", text),)):
        _skip("R's headers and its C compiler", _PACKAGES["R"])
    return path


def fetched(path: str) -> Path:
    """A file or folder that `make tools` puts into .tools."""
    if not (_FETCHED / path).exists():
        pytest.skip(f"needs .tools/{path}: run `make tools`")
    return _FETCHED / path


def runner_or_skip(target: Target, cpu: str | None = None) -> emulate.Runner:
    try:
        return emulate.runner(target, cpu)
    except EmulatorError as error:
        pytest.skip(str(error))
    except UsageError as error:
        _skip(f"a newer qemu ({error})", "qemu-user")


def openblas(arch: str) -> None:
    """What stands in for Accelerate."""
    try:
        blas_for(arch)
    except EmulatorError as error:
        pytest.skip(str(error))


def xnnpack() -> Path:
    """Debian's XNNPACK, which a session also finds by itself."""
    path = Path("/usr/lib", f"{platform.machine()}-linux-gnu", "libXNNPACK.so.0")
    try:
        ctypes.CDLL(str(path))
    except OSError:
        _skip("XNNPACK", "libxnnpack0")
    return path


@cache
def _hub_refusal(identifier):
    try:
        url = huggingface_hub.hf_hub_url(identifier, "config.json")
        huggingface_hub.get_hf_file_metadata(url)
    except Exception as error:  # its HTTP client's errors have no common base
        return type(error).__name__
    return None


def hub_model(identifier: str) -> str:
    """`identifier`, if the hub serves it. What lies in the hub's cache may be only a part."""
    if refusal := _hub_refusal(identifier):
        pytest.skip(f"needs to download {identifier} from the Hugging Face hub ({refusal})")
    return identifier


def package_index(requirement: str) -> None:
    """For a build in which pip fetches `requirement`."""
    download = sys.executable, "-m", "pip", "download", "--no-deps", "--retries=1", requirement
    if not _succeeds(download):
        pytest.skip(f"needs a package index from which pip can download {requirement}")
