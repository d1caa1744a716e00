"""The eager wheels: on each target, through pip, in app layouts, and on other Pythons."""

import compileall
import functools
import json
import os
import re
import sys
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, layouts, needs
from tests.support.eager import recorded_calls
from tests.support.wheels import emulated_python, interpreter, pip_install, run, unpack
from torchferry import targets
from torchferry.backends.accelerate import stand_in
from torchferry.cli.app import run_command
from torchferry.eager import native, verification, write_wheels

pytestmark = pytest.mark.slow

SCRIPT = ROOT / "tests/support/scripts/use_eager.py"
HOST = targets.host().name
PHONES = [target.name for target in targets.resolve(["ios", "android"])]


@pytest.fixture(scope="module")
def wheel_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    return functools.cache(lambda target: write_wheels(target, folder)[0])


@pytest.mark.parametrize("target", targets.TARGETS.values(), ids=targets.TARGETS)
def test_the_library_on_its_target(wheel_for, target, monkeypatch):
    runner = needs.runner_or_skip(target)
    if native.imports(target):
        if runner.emulated:
            monkeypatch.setenv(stand_in.ROOT_VARIABLE, str(needs.fetched("arm64/.ready").parent))
        needs.openblas(target.arch)
    report = verification.verify(wheel_for(target.name), target, recorded_calls())
    assert report.entries == len(native.entries())


def test_the_library_on_a_processor_with_avx2_alone(wheel_for):
    needs.runner_or_skip(target := targets.TARGETS["linux-x86_64"], "Haswell")
    report = verification.verify(wheel_for(target.name), target, recorded_calls(), "Haswell")
    assert report.how == "under qemu (Haswell)"


@pytest.mark.parametrize("target", targets.TARGETS)
def test_the_doctor_finds_nothing(wheel_for, target, capsys):
    assert run_command(["doctor", "--json", str(wheel_for(target))]) == 0
    assert json.loads(capsys.readouterr().out)["findings"] == []


def with_pyros_wheels(wheel):
    others = needs.fetched("pyro-wheels/.ready").parent
    return "--only-binary=:all:", "--find-links", wheel.parent, "--find-links", others


@pytest.mark.parametrize(
    ("platform", "target", "has_numpy"),
    [
        ("ios_17_0_arm64_iphoneos", "ios-arm64", True),
        ("ios_17_0_arm64_iphonesimulator", "ios-sim-arm64", True),
        ("android_24_arm64_v8a", "android-arm64", True),
        ("android_33_x86_64", "android-x86_64", True),
        ("ios_13_0_x86_64_iphonesimulator", "ios-sim-x86_64", False),
        ("android_24_armeabi_v7a", "android-armv7", False),
    ],
)
def test_pip_gives_the_pyro_example_each_phones_torch(
    wheel_for, platform, target, has_numpy, tmp_path
):
    project = tomllib.loads((ROOT / "examples/briefcase-pyro/pyproject.toml").read_text())
    (app,) = project["tool"]["briefcase"]["app"].values()
    options = *with_pyros_wheels(wheel_for(target)), *["--no-deps"] * (not has_numpy)
    for phone in PHONES:
        wheel_for(phone)
    pip = interpreter("3.14"), "-m", "pip", "--isolated", "download", "--no-index"
    phone = "--python-version", "3.13", "--platform", platform
    run(*pip, *options, *phone, "--dest", tmp_path, *app["requires"])
    assert [path.name for path in tmp_path.glob("torch*")] == [wheel_for(target).name]
    assert len(list(tmp_path.glob("numpy*"))) == has_numpy


@pytest.fixture(scope="module")
def expected():
    """From PyTorch."""
    return json.loads(run(sys.executable, SCRIPT, input=json.dumps({"path": []})))


@pytest.fixture(scope="module")
def assert_works(expected, wheel_for):
    with zipfile.ZipFile(wheel_for(HOST)) as archive:
        files = [name for name in archive.namelist() if name.endswith(".py")]
    names = (name[:-3].replace("/", ".").removesuffix(".__init__") for name in files)
    modules = [name for name in names if "_pyinstaller" not in name]

    def check(python, *path, libraries="", **request):
        request = json.dumps({"path": list(map(str, path)), "modules": modules, **request})
        environment = {**os.environ, "LD_LIBRARY_PATH": str(libraries), "OMP_NUM_THREADS": "2"}
        command = python, "-I", "-S", "-W", "error:::torch", SCRIPT
        report = json.loads(run(*command, input=request, env=environment, timeout=600))
        assert "+torchferry" in report["version"]
        assert report["printed"] == expected["printed"]
        for program, results in expected["results"].items():
            for ours, theirs in zip(report["results"][program], results, strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6, err_msg=program)
        return report

    return check


@pytest.mark.parametrize("version", ["3.10", "3.14", "3.14t"])
def test_pyro_on_another_python(wheel_for, assert_works, version, tmp_path):
    python = interpreter(version)
    pip_install(python, *with_pyros_wheels(wheel_for(HOST)), "--target", tmp_path, "pyro-ppl")
    assert assert_works(python, tmp_path)["has_gil"] == (version != "3.14t")


def test_pyro_on_an_arm_python_with_androids_wheel(wheel_for, assert_works, tmp_path):
    python, site = emulated_python("aarch64", "android-arm64", tmp_path), tmp_path / "site"
    version = run(python, "-S", "-c", "import sys; print('%d.%d' % sys.version_info[:2])").strip()
    options = "--platform=android_24_arm64_v8a", "--platform=manylinux_2_28_aarch64"
    options += f"--python-version={version}", *with_pyros_wheels(wheel_for("android-arm64"))
    pip_install(interpreter("3.14"), *options, "--target", site, "pyro-ppl")
    # This spares qemu the work, if the two Pythons are of one version.
    compileall.compile_dir(site, rx=re.compile("/(tests|f2py|distutils|contrib)/"), quiet=2)
    assert_works(python, site)


@pytest.fixture(scope="module")
def dependencies(tmp_path_factory):
    """This environment's, without its torch."""
    folder = tmp_path_factory.mktemp("dependencies")
    for name in ("numpy", "opt_einsum", "pyro", "pyroapi", "tqdm", "typing_extensions"):
        path = Path(find_spec(name).origin)
        path = path.parent if path.stem == "__init__" else path
        for each in (path, *path.parent.glob(f"{name}.libs")):
            (folder / each.name).symlink_to(each)
    return folder


@pytest.fixture
def app(tmp_path):
    return tmp_path / "My Äpp.app"


def test_briefcase_on_ios(wheel_for, assert_works, dependencies, app):
    site = unpack(wheel_for(HOST), app / "app_packages")
    layouts.move_into_frameworks(app, site)
    assert_works(sys.executable, site, dependencies, executable=str(app / "App"))


def test_flet_on_android(wheel_for, assert_works, dependencies, app):
    site = unpack(wheel_for(HOST), app / "sitepackages")
    libraries = layouts.move_into_native_folder(app, site)
    layouts.keep_only_bytecode(site)
    assert_works(sys.executable, layouts.zip_up(site), dependencies, libraries=libraries)


def test_chaquopy(wheel_for, assert_works, dependencies, app):
    """It has an importer of its own, and extracts only the files that are not modules."""
    site = unpack(wheel_for(HOST), app / "files/chaquopy/AssetFinder/requirements")
    layouts.keep_only_bytecode(site)
    for module in site.rglob("*.pyc"):
        module.rename(module.with_suffix(".asset"))
    assert_works(sys.executable, site, dependencies, bytecode_suffix=".asset")
