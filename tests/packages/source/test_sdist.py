"""The sdist, and the settings for those who build it for phones."""

import email
import json
import os
import re
import sys
import sysconfig
import tarfile
import zipfile

import jinja2
import pytest
import torch
import yaml
from cibuildwheel.options import CommandLineArguments, Options

import torchferry
from tests.support import needs
from tests.support.needs import tool
from tests.support.source import run
from tests.support.wheels import AWKWARD_TEXT, LABELS, assert_matches, perceptron, pip_install

pytestmark = pytest.mark.slow

MODELS = {"inside": perceptron(8), "Filed__Net": perceptron(16)}
USE_BOTH = """
import json, sys
sys.path.insert(0, sys.argv[1])
import inside, Filed__Net
models = inside.load(), Filed__Net.load(threads=2)
print(json.dumps([[model(json.loads(sys.argv[2])).tolist(), model.labels] for model in models]))
"""


@pytest.fixture(scope="module")
def libraries():
    text = {"labels": LABELS, "description": AWKWARD_TEXT + " @CMAKE_SYSTEM@ ${x}"}
    return [
        torchferry.compile(model, (torch.randn(2, 4),), name=name, weights=weights, **text)
        for (name, model), weights in zip(MODELS.items(), ("embedded", "file"), strict=True)
    ]


@pytest.fixture(scope="module")
def packages(libraries, tmp_path_factory):
    """A folder and an sdist for each."""
    out = tmp_path_factory.mktemp("dist")
    return [library.package("source", out=out, version="1.10RC1") for library in libraries]


@pytest.fixture(scope="module")
def built_wheels(packages, tmp_path_factory):
    out = tmp_path_factory.mktemp("wheels")
    tool("cmake")
    needs.package_index("scikit-build-core")
    environment = os.environ | {"CC": tool("gcc"), "CMAKE_BUILD_PARALLEL_LEVEL": "2"}
    pip = sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", out
    run(*pip, *(sdist for _, sdist in packages), env=environment)
    return sorted(out.iterdir(), reverse=True)


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_what_pip_builds_matches_eager(packages, built_wheels, tmp_path):
    pip_install(sys.executable, "--target", tmp_path, *built_wheels)
    x = torch.randn(2, 4)
    printed = run(sys.executable, "-I", "-S", "-c", USE_BOTH, tmp_path, json.dumps(x.tolist()))
    for model, (scores, labels) in zip(MODELS.values(), json.loads(printed), strict=True):
        assert_matches(scores, model(x))
        assert tuple(labels) == LABELS

    folder = packages[1][0]
    _, *command = cibuildwheel_options(
        "ios", folder, "cp313-ios_arm64_iphoneos"
    ).test_command.split()
    printed = run(sys.executable, "-B", *command, cwd=folder, env={"PYTHONPATH": str(tmp_path)})
    assert re.match(r"forward [\d.]+ ms", printed)


def test_pip_builds_the_same_package_as_torchferry(libraries, packages, built_wheels, tmp_path):
    platform = re.sub("[-.]", "_", sysconfig.get_platform())
    for library, (_, sdist), wheel in zip(libraries, packages, built_wheels, strict=True):
        stem = sdist.name.removesuffix(".tar.gz")
        assert wheel.name == f"{stem}-py3-none-{platform}.whl"
        built = members(wheel)
        ours = members(library.package("wheel", out=tmp_path, version="1.10rc1")[0])
        assert built.keys() == ours.keys()
        different = {name.split("/")[-1] for name in ours if built[name] != ours[name]}
        assert different <= {f"lib{library.name}_torchferry.so", "METADATA", "RECORD", "WHEEL"}

        with tarfile.open(sdist) as archive:
            promised = email.message_from_bytes(archive.extractfile(f"{stem}/PKG-INFO").read())
        found = email.message_from_bytes(built[f"{stem}.dist-info/METADATA"])
        del promised["Metadata-Version"], found["Metadata-Version"]
        assert sorted(found.items()) == sorted(promised.items())
        assert found.get_payload() == promised.get_payload()


@pytest.mark.parametrize(
    ("target", "suffix"), [("ios-arm64", "so"), ("macos-arm64", "so"), ("windows-x86_64", "dll")]
)
def test_other_systems_get_their_wheels_loader(libraries, packages, target, suffix, tmp_path):
    wheel = members(libraries[0].package("wheel", target, tmp_path)[0])
    assert (packages[0][0] / f"python/init_{suffix}.py").read_bytes() == wheel["inside/__init__.py"]


def test_the_sdist_is_reproducible_and_leaves_the_users_files_out(libraries, packages, tmp_path):
    (tmp_path / "inside-source").mkdir()
    (tmp_path / "inside-source/notes.txt").write_text("mine")
    folder, sdist = libraries[0].package("source", out=tmp_path, version="1.10rc1")
    assert sdist.read_bytes() == packages[0][1].read_bytes()
    assert (folder / "notes.txt").read_text() == "mine"


def cibuildwheel_options(platform, folder, identifier):
    """Read by cibuildwheel itself, which refuses an unknown key or a value of the wrong kind."""
    arguments = CommandLineArguments.defaults()
    arguments.package_dir = folder
    return Options(platform, arguments, env={}).build_options(identifier)


@pytest.mark.parametrize(
    ("arch", "sdk"),
    [("arm64", "iphoneos"), ("arm64", "iphonesimulator"), ("x86_64", "iphonesimulator")],
)
def test_cibuildwheel_tells_cmake_which_ios(packages, arch, sdk):
    options = cibuildwheel_options("ios", packages[0][0], f"cp313-ios_{arch}_{sdk}")
    assert options.environment.as_dictionary({})["CMAKE_ARGS"].split() == [
        "-DCMAKE_SYSTEM_NAME=iOS",
        f"-DCMAKE_OSX_SYSROOT={sdk}",
        f"-DCMAKE_OSX_ARCHITECTURES={arch}",
        "-DCMAKE_OSX_DEPLOYMENT_TARGET=13.0",
    ]
    assert "cmake" in options.xbuild_tools


@pytest.mark.parametrize(
    ("platform", "archs"),
    [
        ("ios", {"arm64_iphoneos", "arm64_iphonesimulator", "x86_64_iphonesimulator"}),
        ("android", {"arm64_v8a", "x86_64"}),
    ],
)
def test_cibuildwheel_builds_each_architecture_once(packages, platform, archs):
    command = "--platform", platform, "--print-build-identifiers"
    printed = run(sys.executable, "-m", "cibuildwheel", *command, cwd=packages[0][0]).split()
    assert sorted(name.split("_", 1)[1] for name in printed) == sorted(archs)


@pytest.mark.parametrize(
    ("sdk", "arch", "setting"),
    [
        ("android", "armeabi-v7a", "-DANDROID_ABI=armeabi-v7a"),
        ("iphonesimulator", "x86_64", "-DCMAKE_OSX_ARCHITECTURES=x86_64"),
    ],
)
def test_the_recipe_as_mobile_forge_reads_it(packages, sdk, arch, setting):
    """It renders the file with Jinja, and then fills each variable in with str.format."""
    folder, sdist = packages[1]
    template = jinja2.Template(
        (folder / "recipe/meta.yaml").read_text(), undefined=jinja2.StrictUndefined
    )
    recipe = yaml.safe_load(template.render(sdk=sdk, sdk_version="13.0", arch=arch))
    # Its schema refuses keys that it does not know. These are among those that it does.
    assert {section: set(keys) for section, keys in recipe.items()} == {
        "package": {"name", "version"},
        "source": {"url"},
        "requirements": {"build"},
        "build": {"number", "script_env"},
    }
    # It looks for this file before it downloads anything.
    assert "{name}-{version}.tar.gz".format(**recipe["package"]) == sdist.name
    assert recipe["source"]["url"] == f"downloads/{sdist.name}"
    android = {"NDK_ROOT": "/ndk", "ANDROID_ABI": arch, "ANDROID_API_LEVEL": "24"}
    known = android if sdk == "android" else {}
    assert setting in recipe["build"]["script_env"]["CMAKE_ARGS"].format(**known).split()
