"""The workflow that would run wheels on devices: its syntax, and its scripts on this machine."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import ROOT, needs
from tests.support.wheels import run
from torchferry.targets import TARGETS

pytestmark = pytest.mark.slow

WORKFLOW = ROOT / ".github" / "workflows" / "devices.yml"
SCRIPTS = ROOT / ".github" / "devices"
WITH_OUR_PYTHON = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    command = [sys.executable, SCRIPTS / "build_wheels.py", folder, "host", "ios-sim-arm64"]
    subprocess.run(command, check=True)
    return folder


def install(built, destination, *options):
    run("sh", SCRIPTS / "install_wheels.sh", built, destination, *options, env=WITH_OUR_PYTHON)


def test_actionlint_accepts_the_workflow():
    run(needs.fetched("actionlint/bin/actionlint"), WORKFLOW)


def test_the_workflow_calls_our_scripts_and_installs_wheels_that_it_builds():
    text = WORKFLOW.read_text()
    called = {ROOT / path for path in re.findall(r"\.github/\S+", text)}
    assert called == {*SCRIPTS.glob("*.sh"), SCRIPTS / "build_wheels.py"}
    targets = re.search(r"build_wheels\.py \S+\s+(.*)", text)[1].split()
    platforms = set(re.findall(r"--platform (\S+)", text))
    assert len(platforms) == 2
    assert platforms < {TARGETS[name].wheel_tag for name in targets}


def test_the_check_passes_on_this_machine_and_notices_a_wrong_answer(built, tmp_path):
    app = shutil.copytree(built / "app", tmp_path / "app")
    install(built, app)

    def check():
        command = [sys.executable, "-S", "-E", "-m", "unittest", "-v", "check_wheel"]
        return subprocess.run(command, cwd=app, capture_output=True, text=True)

    right = check()
    assert right.returncode == 0, right.stderr
    assert "Ran 3 tests" in right.stderr
    calls = json.loads((app / "eager.json").read_text())
    calls[-1]["output"][-1][-1] += 0.001
    (app / "eager.json").write_text(json.dumps(calls))
    wrong = check()
    assert wrong.returncode != 0
    assert "failures=2" in wrong.stderr


def test_a_phones_wheels_are_installed_from_another_system(built, tmp_path):
    install(built, tmp_path, "--platform", TARGETS["ios-sim-arm64"].wheel_tag)
    magics = [library.read_bytes()[:4] for library in tmp_path.glob("sample_*/*.so")]
    assert magics == [b"\xcf\xfa\xed\xfe"] * 2


def test_a_download_is_unpacked_only_if_its_hash_is_right(tmp_path):
    for name in "curl", "shasum", "tar", "gzip":
        needs.tool(name)
    archive = tmp_path / "served.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(WORKFLOW, "testbed")
    digests = {"right": hashlib.sha256(archive.read_bytes()).hexdigest(), "wrong": "0" * 64}
    for name, digest in digests.items():
        command = ["sh", SCRIPTS / "fetch_python.sh", archive.as_uri(), digest, tmp_path / name]
        succeeded = subprocess.run(command, capture_output=True).returncode == 0
        assert succeeded == (tmp_path / name / "testbed").exists() == (name == "right")
