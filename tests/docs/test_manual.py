"""The examples in the README and the manual run as written."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from tests.support import needs
from tests.support.manual import example
from tests.support.oracle import assert_matches
from torchferry.runtime import C_FOLDER

MAIN = """
#include "app.c"
#include <stdio.h>

int main(void) {
    float features[16], scores[4];
    return !fread(features, sizeof features, 1, stdin) || classify(features, scores, NULL) ||
           !fwrite(scores, sizeof scores, 1, stdout);
}
"""


def test_the_readme_then_the_c_interface(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example("README.md", "python", "torchferry.compile("), names)
    assert len(list(tmp_path.glob("dist/tiny-1.0-py3-none-*.whl"))) == 6

    Path("app.c").write_text(example("docs/reference/c-abi.md", "c", "classify"))
    # The loader would take another test's library of this name, so the app gets a process.
    library = names["lib"].build()
    Path("main.c").write_text(MAIN)
    command = [needs.tool("gcc"), "-Wall", "-Werror", f"-I{C_FOLDER}", "main.c", library]
    subprocess.run([*command, f"-Wl,-rpath,{library.parent}", "-o", "app"], check=True)
    features = torch.randn(16)
    scores = subprocess.check_output(["./app"], input=features.numpy().tobytes())
    assert_matches(
        torch.frombuffer(bytearray(scores), dtype=torch.float32), names["model"](features)
    )


def test_state_and_named_methods(capsys):
    exec(
        "import torch, torchferry\n" + example("docs/reference/python-api.md", "python", "Average"),
        {},
    )
    assert capsys.readouterr().out == "tensor([2., 2., 2.])\n"


def test_back_ends(capsys):
    needs.xnnpack()
    exec(example("docs/guides/backends.md", "python", "use_backend"), {})
    printed = capsys.readouterr().out
    assert "xnnpack takes " in printed
    assert "xnnpack ran " in printed
    assert printed.endswith("cpu None\n")


def test_from_a_model_to_a_running_app(tmp_path):
    page = "docs/start.md"
    (tmp_path / "model.py").write_text(example(page, "python", "def make"))
    (tmp_path / "app.py").write_text(example(page, "python", "import colours"))
    script = example(page, "sh", "printf") + example(page, "sh", "venv")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(
        ["sh", "-ec", script], cwd=tmp_path, env={**os.environ, "PATH": path}, text=True
    )
    assert printed.endswith("red\nblue\n")
