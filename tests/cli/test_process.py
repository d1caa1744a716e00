"""The command as a process: how it starts, looks on a terminal, and stops."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import metadata

import pytest

from tests.support import needs
from torchferry.targets import TARGETS

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "torchferry"]


def run_without_torch(folder, *arguments):
    """The working folder comes first on the path, so importing torch there is an error."""
    (folder / "torch.py").write_text("raise SystemExit(99)")
    return subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], ["build", "run", "verify", "inspect", "targets"]),
        (["build", "-h"], ["--trust", "float32[1,3,224,224]"]),
        (["--version"], [metadata.version("torchferry")]),
        (["targets"], [*TARGETS, "run natively", "under emulation"]),
    ],
)
def test_information_needs_no_torch(arguments, expected, tmp_path):
    result = run_without_torch(tmp_path, *arguments)
    assert result.returncode == 0, result.stderr
    assert [text for text in expected if text not in result.stdout] == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["build", "--name", "my-model"], "my-model"),
        (["build", "--name", ""], "''"),
        (["build", "--as", "egg"], "egg"),
        (["build", "--target", "iso"], "Did you mean 'ios'"),
        (["build", "--version", "latest"], "latest"),
        (["build", "--out", "torch.py/dist"], "torch.py is not a folder"),
        (["build", "--input", "float32[n]"], "upper bound"),
        (["build", "--verify", "maybe"], "maybe"),
        (["verify", "--target", "ios-arm64", "--cpu", "abacus"], "abacus"),
        (["inspect", "--colour"], "--colour"),
        (["run", "absent.npy"], "absent.npy"),
        (["run", "--save", "out.csv"], ".npz"),
        (["run", "x.json", "--save", "./x.json"], "a file that this command reads"),
        (["bench", "--trace", "x.json"], "a file that is not a trace"),
    ],
)
def test_options_are_checked_before_the_slow_work(arguments, expected, tmp_path):
    (tmp_path / "x.json").write_text("[1]")
    if "--cpu" in arguments:
        needs.runner_or_skip(TARGETS["ios-arm64"])
    result = run_without_torch(tmp_path, arguments[0], "hf:any/model", *arguments[1:])
    assert result.returncode == 2, result.stderr
    assert expected in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "dist").exists()


def test_a_terminal_shows_progress_and_takes_no_orders_from_the_users_text(tmp_path):
    (tmp_path / "[red]net.py").write_text(
        "import torch, warnings\n"
        "def make():\n"
        "    warnings.warn('[/bold]\\x1b]0;title\\x07')\n"
        "    return torch.relu, (torch.ones(2),)\n"
    )
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "build", "[red]net.py:make", "--out", "[blue]\x1b[5m"],
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "200"},
        stdout=theirs,
        stderr=theirs,
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    text = shown.decode()
    assert process.returncode == 0, text
    assert "working" in text
    assert "Loading [red]net.py:make" in text
    assert r"warning: [/bold]\x1b]0;title\x07" in text
    assert r"[blue]\x1b[5m/red_net-1.0" in text


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_while_a_package_is_written_leaves_nothing(stop, tmp_path):
    (tmp_path / "net.py").write_text(
        "import os, signal, torch, zipfile\n"
        "def make():\n"
        "    opened = zipfile.ZipFile.open\n"
        "    def stop_at_the_record(self, name, *args, **kwargs):\n"
        "        if getattr(name, 'filename', name).endswith('RECORD'):\n"
        f"            signal.raise_signal({int(stop)})\n"
        "        return opened(self, name, *args, **kwargs)\n"
        "    zipfile.ZipFile.open = stop_at_the_record\n"
        "    return torch.relu, (torch.ones(2),)\n"
    )
    (tmp_path / "scratch").mkdir()
    result = subprocess.run(
        [*COMMAND, "build", "net.py:make"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "scratch")},
        # A shell starts its background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 130, result.stderr
    assert result.stderr.endswith("interrupted\n")
    assert "Traceback" not in result.stderr
    assert list((tmp_path / "dist").iterdir()) == []
    assert list((tmp_path / "scratch").glob("torchferry*")) == []
