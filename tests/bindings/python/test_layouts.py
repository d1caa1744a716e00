"""The layouts that app packagers give a wheel, rebuilt around the host's library."""

import os
import zipfile
from pathlib import Path

import pytest
import torch

from tests.support.layouts import (
    keep_only_bytecode,
    libraries_in,
    move_into_frameworks,
    move_into_native_folder,
    zip_up,
)
from tests.support.wheels import Toolbox, assert_matches, perceptron, run_script, unpack

ROWS, OFFSET = torch.linspace(-2, 3, 8).reshape(2, 4), torch.tensor([0.5, -1.0, 2.0])


@pytest.fixture
def app(tmp_path):
    return tmp_path / "My Äpp.app"


@pytest.fixture
def install(toolbox_wheel, filed_wheel):
    return lambda site: unpack(filed_wheel, unpack(toolbox_wheel, site))


def start(app: Path, site: Path, libraries: Path | None = None):
    request = {
        "site": str(site),
        "executable": str(app / "App"),
        "calls": {"toolbox": [ROWS.tolist(), OFFSET.tolist()], "filed": [ROWS.tolist()]},
    }
    search_path = {"LD_LIBRARY_PATH": str(libraries), "DYLD_LIBRARY_PATH": str(libraries)}
    return run_script("start_app.py", request, env={**os.environ, **search_path}, cwd=app.parent)


def assert_both_models_work(report):
    assert not any(isinstance(result, str) for result in report.values()), report
    assert_matches(report["toolbox"], Toolbox()(ROWS, OFFSET)["scores"])
    assert_matches(report["filed"], perceptron()(ROWS))


def test_site_packages_on_a_relative_path(app, install):
    site = install(app / "site-packages")
    assert_both_models_work(start(app, site.relative_to(app.parent)))


@pytest.mark.parametrize(
    "folder",
    ["app_packages", "Frameworks/serious_python_darwin.framework/python.bundle/site-packages"],
    ids=["briefcase and the CPython testbed", "flet"],
)
def test_ios(app, install, folder):
    site = install(app / folder)
    move_into_frameworks(app, site)
    assert_both_models_work(start(app, site))


def test_flet_on_android(app, install):
    site = install(app / "sitepackages")
    libraries = move_into_native_folder(app, site)
    keep_only_bytecode(site)
    assert_both_models_work(start(app, zip_up(site), libraries))


def test_flet_on_android_with_extracted_packages(app, install):
    site = install(app / "extract")
    assert_both_models_work(start(app, site, move_into_native_folder(app, site)))


def test_chaquopy(app, install):
    site = install(app / "files/chaquopy/AssetFinder/requirements")
    keep_only_bytecode(site)
    assert_both_models_work(start(app, site))


def test_compressed_weights_are_refused(app, install):
    site = install(app / "sitepackages")
    libraries = move_into_native_folder(app, site)
    error = start(app, zip_up(site, zipfile.ZIP_DEFLATED), libraries)["filed"]
    assert "sitepackages.zip/filed/weights.bin" in error
    assert "compressed" in error


@pytest.mark.parametrize("zipped", [False, True])
def test_missing_weights_are_named(app, install, zipped):
    site = install(app / "sitepackages")
    libraries = move_into_native_folder(app, site)
    (site / "filed/weights.bin").unlink()
    error = start(app, zip_up(site) if zipped else site, libraries)["filed"]
    assert "filed/weights.bin" in error
    assert "no such" in error


def test_a_missing_library_is_reported_with_all_that_was_tried(app, install):
    site = install(app / "site-packages")
    library = libraries_in(site)[0]
    library.unlink()
    heading, *tried = start(app, site)["filed"].split("\n  ")
    assert "'filed'" in heading
    assert [line.partition(": ")[0] for line in tried] == [
        str(library.with_suffix(".fwork")),
        str(library),
        library.name,
    ]


def test_a_missing_framework_is_reported(app, install):
    site = install(app / "app_packages")
    move_into_frameworks(app, site)
    binary = next(app.glob("Frameworks/filed.*/filed.*"))
    binary.unlink()
    error = start(app, site)["filed"]
    assert str(binary) in error
    assert f"@executable_path/{binary.relative_to(app)}" in error


def test_another_models_library_is_refused(app, install):
    site = install(app / "site-packages")
    filed, toolbox = libraries_in(site)
    filed.write_bytes(toolbox.read_bytes())
    assert "is not the model 'filed'" in start(app, site)["filed"]
