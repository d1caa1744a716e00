"""Packages that the user's own tools link must name what their back end imports."""

import re
from pathlib import Path

import pytest
import torch
import ziglang
from torch import nn

import torchferry
from tests.support import needs
from tests.support.needs import tool
from tests.support.source import STRICT, Call, run, run_calls
from tests.support.xcframework import link_app, llvm
from torchferry.backends import BACKENDS
from torchferry.formats import read_library
from torchferry.packages.bundle import Bundle
from torchferry.packages.c_sources import REQUIRED_FLAGS
from torchferry.packages.linking import linking_of
from torchferry.packages.render import Templates
from torchferry.targets import TARGETS
from torchferry.targets.libc import APPLE_SYSTEM_LIBRARY
from torchferry.targets.target import system_imports_with

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::torchferry.FallbackWarning")]

APP = """
const void *net_api(void);
const void *uses_net(void) { return net_api(); }
"""
HOSTED_IMPORTS = "bzero", "__memcpy_chk", "__memset_chk", "__stack_chk_fail", "__stack_chk_guard"
"""What the system's compiler and headers add to our own."""
# In each file, how a framework is named and how a library is.
SETTINGS = {
    "*_static.xcframework/**/module.modulemap": (r'link framework "(\w+)"', r'link "(\w+)"'),
    "*.podspec": (r"static\.frameworks = '(\w+)'", r"static\.libraries = '(\w+)'"),
    "Package.swift": (r'\.linkedFramework\("(\w+)"\)', r'\.linkedLibrary\("(\w+)"\)'),
}


def linking(backend):
    return linking_of(Bundle("net", {"backend": backend}, None, lambda target: Path()))


@pytest.mark.parametrize(
    ("backend", "system", "added"),
    [
        ("cpu", "Darwin", ""),
        ("accelerate", "Darwin", "-framework Accelerate"),
        ("accelerate", "Linux", ""),
        ("metal", "Darwin", "-framework Metal -lobjc"),
        ("xnnpack", "Linux", "-ldl"),
        ("xnnpack", "Darwin", ""),
    ],
)
def test_r_links_what_the_system_has(tmp_path, backend, system, added):
    makevars = Templates("torchferry.packages.r").render(
        "src/Makevars", flags=[], units=[], is_windows=False, linking=linking(backend)
    )
    recipe = f"libraries:\n\t@uname() {{ echo {system}; }}; echo $(PKG_LIBS)\n"
    (tmp_path / "Makefile").write_text(f"{makevars}\n{recipe}")
    printed = run(tool("make"), "-s", "libraries", cwd=tmp_path)
    assert printed.split() == f"-pthread -lm {added}".split()


@pytest.fixture(scope="module", params=["accelerate", "metal"])
def apple_library(request):
    example = (torch.randn(40, 99),)
    return torchferry.compile(nn.Linear(99, 99), example, name="net", backend=request.param)


def write_stubs(backend, target, folder):
    """Returns the linker's flags to find them. Each exports only what we import from it."""
    triple = f"{target.arch}-{target.os}{'-simulator' * target.simulator}"
    for path, functions in system_imports_with(
        target, BACKENDS[backend].imports_on(target)
    ).items():
        file = path.rpartition("/")[2]
        stem = file.partition(".")[0]
        stub = folder / (f"{stem}.tbd" if "." in file else f"{stem}.framework/{stem}.tbd")
        if path == APPLE_SYSTEM_LIBRARY:
            functions = (*functions, *HOSTED_IMPORTS)
        stub.parent.mkdir(exist_ok=True)
        stub.write_text(
            f"--- !tapi-tbd\ntbd-version: 4\ntargets: [ {triple} ]\ninstall-name: '{path}'\n"
            f"exports:\n  - targets: [ {triple} ]\n"
            f"    symbols: [ {', '.join(f'_{name}' for name in functions)} ]\n...\n"
        )
    return "-F", folder, "-L", folder


@pytest.mark.parametrize("name", ["ios-arm64", "macos-x86_64"])
def test_each_setting_of_the_static_xcframework_links_an_app(apple_library, name, tmp_path):
    target = TARGETS[name]
    package = apple_library.package("xcframework", targets=[name], out=tmp_path)[0]
    search = write_stubs(apple_library.backend, target, tmp_path)
    (tmp_path / "app.c").write_text(APP)

    def link(*flags):
        roots = "-u", "_uses_net"
        link_app([tmp_path / "app.c"], [package], "static", target, tmp_path, *roots, *flags)

    with pytest.raises(AssertionError, match=r"undefined symbol: _?(cblas_sgemm|MTL|objc_|sel_)"):
        link()
    for pattern, (framework, library) in SETTINGS.items():
        text = next(package.glob(pattern)).read_text()
        frameworks = [f for name in re.findall(framework, text) for f in ("-framework", name)]
        link(*search, *frameworks, *(f"-l{name}" for name in re.findall(library, text)))


def test_the_source_builds_for_macos_with_the_systems_headers(apple_library, tmp_path):
    """The R package has the same C and the same libraries."""
    target, libc = TARGETS["macos-arm64"], Path(ziglang.__file__).parent / "lib/libc"
    folder = apple_library.package("source", out=tmp_path)[0]
    clang = tool("clang-19"), f"--target={target.triple}", *STRICT.split(), "-std=gnu11"
    headers = "-nostdlibinc", "-isystem", libc / "include/any-darwin-any", "-I", folder
    run(*clang, *headers, *REQUIRED_FLAGS, "-c", *folder.glob("src/*.c"), cwd=tmp_path)
    cmake = (folder / "CMakeLists.txt").read_text()
    (flags,) = re.findall(r"if\(APPLE\)\s+target_link_libraries\(\w+ PRIVATE (.*)\)", cmake)
    llvm(
        *("ld64.lld", "-dylib", "-arch", "arm64", "-platform_version", "macos", "11.0", "11.0"),
        *(*tmp_path.glob("*.o"), *write_stubs(apple_library.backend, target, tmp_path)),
        *("-lSystem", "-fixup_chains", *flags.replace('"', "").split(), "-o", tmp_path / "out"),
    )
    assert ("cblas_sgemm" in read_library(tmp_path / "out").imports) == ("Accelerate" in flags)


def test_a_source_package_built_by_gcc_runs_on_xnnpack(tmp_path, monkeypatch):
    model, x = nn.Linear(7, 5).requires_grad_(False), torch.randn(3, 7)
    needs.xnnpack()
    lib = torchferry.compile(model, (torch.randn(3, 7),), name="net", backend="xnnpack")
    folder = lib.package("source", out=tmp_path)[0]
    assert "${CMAKE_DL_LIBS}" in (folder / "CMakeLists.txt").read_text()
    # Without XNNPACK the session would not open.
    (result,) = run_calls([Call(lib, "forward", [x])], [folder], tmp_path / "work")
    torch.testing.assert_close(torch.tensor(result.outputs[0]), model(x))
