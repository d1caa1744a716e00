"""The package's files: what its build hook answers for each platform, its structures and names."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
import ziglang

import torchferry
from tests.support import ROOT, needs
from tests.support.flutter import dart, make_app
from tests.support.wheels import run
from torchferry import doctor, packages
from torchferry.errors import UsageError
from torchferry.targets import TARGETS, host

LONGEST_NAME = "m" * 64
DEVICE = {"ios": {"target_sdk": "iphoneos", "target_version": 13}}
SIMULATOR = {"ios": {"target_sdk": "iphonesimulator", "target_version": 13}}
ANDROID = {"android": {"target_ndk_api": 24}}
MACOS = {"macos": {"target_version": 13}}
# As the schemas of package:hooks and package:code_assets spell them.
PLATFORMS = {
    "ios-arm64": ("ios", "arm64", DEVICE),
    "ios-sim-arm64": ("ios", "arm64", SIMULATOR),
    "ios-sim-x86_64": ("ios", "x64", SIMULATOR),
    "android-arm64": ("android", "arm64", ANDROID),
    "android-x86_64": ("android", "x64", ANDROID),
    "android-armv7": ("android", "arm", ANDROID),
    "macos-arm64": ("macos", "arm64", MACOS),
    "macos-x86_64": ("macos", "x64", MACOS),
    "linux-x86_64": ("linux", "x64", {}),
    "linux-arm64": ("linux", "arm64", {}),
    "windows-x86_64": ("windows", "x64", {}),
    "windows-arm64": ("windows", "arm64", {}),
}


@pytest.fixture(scope="module")
def library():
    return torchferry.compile(torch.nn.ReLU(), (torch.randn(3),), name="tiny")


@pytest.fixture(scope="module")
def package(library, tmp_path_factory):
    return library.package("flutter", out=tmp_path_factory.mktemp("dist é #1"))[0]


@pytest.fixture(scope="module")
def ask(package, tmp_path_factory):
    """Runs the hook as Dart does: compiled once, with a file in and a file out."""
    folder = tmp_path_factory.mktemp("hook")
    dart("compile", "kernel", "-o", "hook.dill", package / "hook/build.dart", cwd=folder)

    def ask(os, architecture, more, root=package, types=("code_assets/code",)):
        code = {"link_mode_preference": "dynamic", "target_architecture": architecture}
        extensions = {"code_assets": {**code, "target_os": os, **more}} if os else {}
        request = {
            "config": {
                "build_asset_types": types,
                "extensions": extensions,
                "linking_enabled": True,
            },
            "out_dir_shared": f"{folder}/",
            "out_file": str(answer := folder / "output.json"),
            "package_name": "tiny",
            "package_root": f"{root}/",
        }
        answer.unlink(missing_ok=True)
        (folder / "input.json").write_text(json.dumps(request))
        done = dart("hook.dill", "--config=input.json", cwd=folder, check=False)
        assert (done.returncode, answer.exists()) in ((0, True), (1, False)), done.stderr
        return done.stderr if done.returncode else json.loads(answer.read_text("utf-8"))

    return ask


@pytest.mark.parametrize("target", TARGETS)
def test_the_hook_gives_each_platform_its_library(ask, target):
    answer = ask(*PLATFORMS[target])
    (file,) = answer["dependencies"]
    encoding = {"id": "package:tiny/src/abi.dart", "link_mode": {"type": "dynamic_loading_bundle"}}
    assert answer["assets"] == [
        {"type": "code_assets/code", "encoding": {**encoding, "file": file}}
    ]
    assert Path(file).is_absolute()
    doctor.check_library(Path(file), "tiny", TARGETS[target])


def test_a_system_has_one_file_name(package):
    """Flutter merges an Apple system's libraries into one framework, which is named after them."""
    for system in ("ios", "macos", "android"):
        assert len({file.name for file in package.glob(f"native/{system}-*/*")}) == 1


@pytest.mark.parametrize("slices", ["ios-arm64", "ios-sim-*", "macos-*"])
def test_the_entry_point_survives_what_flutter_does_to_a_release(package, slices, tmp_path):
    libraries, merged = list(package.glob(f"native/{slices}/*")), tmp_path / "tiny_torchferry"
    run(needs.tool("llvm-lipo-19"), "-create", "-output", merged, *libraries)
    run(needs.tool("llvm-strip-19"), "-x", "-S", merged)
    run(
        needs.tool("llvm-install-name-tool-19"),
        "-id",
        f"@rpath/{merged.name}.framework/{merged.name}",
        merged,
    )
    exports = run(needs.tool("llvm-objdump-19"), "--macho", "--exports-trie", "--arch=all", merged)
    assert exports.count(" _tiny_api") == len(libraries)


@pytest.mark.parametrize(
    ("platform", "message"),
    [
        (("android", "riscv64", ANDROID), "no library for android on riscv64"),
        (("ios", "x64", DEVICE), "no library for ios on x64"),
        (("fuchsia", "arm64", {}), "no library for fuchsia on arm64"),
        (("android", "arm", {"android": {"target_ndk_api": 21}}), "needs Android API 24"),
        (("linux", "x64", {"link_mode_preference": "static"}), "only dynamic libraries"),
    ],
)
def test_the_hook_refuses_what_no_library_suits(ask, platform, message):
    assert message in ask(*platform)


def test_a_build_that_wants_no_code_gets_none(ask):
    assert ask(None, None, {}, types=["data_assets/data"])["assets"] == []


def test_a_target_that_was_left_out_fails_the_build(library, ask, tmp_path):
    library.package("flutter", "host", tmp_path)
    (package,) = library.package("flutter", ["ios-arm64", "android-arm64"], tmp_path)
    assert "ios-sim-arm64; it has ios-arm64, android-arm64." in ask(
        "ios", "arm64", SIMULATOR, package
    )
    assert "--target-platform" in ask("android", "arm", ANDROID, package)
    app = make_app("void main() {}", [package], tmp_path / "app")
    done = dart("run", "bin/main.dart", cwd=app, check=False)
    assert done.returncode
    assert f"adding `--target {host().name}`" in done.stderr


def _snake(name):
    return re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower()


@pytest.mark.parametrize("target", ["android-armv7", "android-arm64"])
def test_the_dart_structures_are_laid_out_as_the_header_s(package, target):
    """No 32-bit Dart runs here, so its declarations are turned into C for clang to compare."""
    source = (package / "lib/src/abi.dart").read_text()
    structures = re.findall(r"class (\w+) extends Struct \{(.*?)\}", source, re.S)
    assert len(structures) == 7
    lines = ['#include "torchferry.h"']
    for name, body in structures:
        fields, theirs = [], _snake(name)
        checks = [f"sizeof({name}) == sizeof({theirs})"]
        for kind, count, dart_type, field in re.findall(
            r"(?:@(\w+)\((\d*)\)\s+)?external (.+) (\w+);", body
        ):
            element = dart_type.removeprefix("Array<").rstrip(">") if count else kind
            by_value = dart_type in dict(structures)
            c_type = f"{element.lower()}_t" if element else dart_type if by_value else "void *"
            fields.append(f"{c_type} {field}{f'[{count}]' if count else ''};")
            checks += [
                f"offsetof({name}, {field}) == offsetof({theirs}, {_snake(field)})",
                f"sizeof(({name} *)0)->{field} == sizeof(({theirs} *)0)->{_snake(field)}",
            ]
        assert len(fields) == body.count("external")
        lines.append(f"typedef struct {{ {' '.join(fields)} }} {name};")
        lines += [f'_Static_assert({check}, "");' for check in checks]
    include = Path(ziglang.__file__).parent / "lib/include"
    run(
        *(sys.executable, "-m", "ziglang", "clang", f"--target={TARGETS[target].triple}"),
        *("-ffreestanding", "-isystem", include, "-I", ROOT / "src/torchferry/runtime/c"),
        *("-fsyntax-only", "-x", "c", "-"),
        input="\n".join(lines),
    )


@pytest.mark.parametrize("name", ["ResNet", "class", "null", "flutter", "path", "aux", "_a", "é"])
def test_names_that_dart_cannot_take_are_refused(name):
    with pytest.raises(UsageError, match="a Dart package cannot be named"):
        packages.check_request("flutter", name, "1.0")


@pytest.mark.parametrize("version", ["", "1.0rc1", "1.2.3.4", "01.0", "1.0\n", "1.0-", 1.0])
def test_versions_that_pub_cannot_take_are_refused(version):
    with pytest.raises(UsageError, match="not a valid version"):
        packages.check_request("flutter", "tiny", version)


@pytest.mark.parametrize("name", ["no", "name", LONGEST_NAME])
def test_awkward_names_give_a_formatted_package_that_pub_accepts(library, name, tmp_path):
    bundle = packages.Bundle(name, library.signature, None, library.build)
    (package,) = packages.write_package("flutter", bundle, [host()], tmp_path, "3")
    app = make_app("void main() {}", [package], tmp_path / "app")
    assert 'version: "3.0.0"' in (app / "pubspec.lock").read_text()
    dart("format", "--output=none", "--set-exit-if-changed", ".", cwd=package)
