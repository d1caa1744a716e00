"""The command, its JSON and exit statuses, and the list of rules."""

import json
import subprocess
import sys
import zipfile

import pytest

from torchferry.cli.app import run_command


def wheel_of(folder, name):
    path = folder / "pure-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, "")
        archive.writestr("pure-1.dist-info/WHEEL", "Tag: py3-none-any\n")
    return str(path)


def test_a_clean_result_promises_nothing_and_needs_no_torch(tmp_path):
    code = (
        "import sys; from torchferry.cli.app import run_command as run;"
        "sys.exit(run(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, "doctor", wheel_of(tmp_path, "a.py"), "--target", "ios"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "no known blockers" in done.stdout
    assert "will load" not in done.stdout


def test_an_error_is_status_1_and_has_five_keys_in_json(tmp_path, capsys):
    assert run_command(["doctor", wheel_of(tmp_path, "../a.py"), "--json"]) == 1
    first = json.loads(capsys.readouterr().out)["findings"][0]
    assert list(first) == ["rule", "severity", "file", "message", "fix"]
    assert (first["rule"], first["severity"], first["file"]) == ("unsafe-path", "error", "../a.py")


def test_a_name_cannot_steer_the_terminal(tmp_path, capsys):
    run_command(["doctor", wheel_of(tmp_path, "../\x1b[2J\nno known blockers")])
    assert "error: ../\\x1b[2J\\nno known blockers [unsafe-path]\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "PATH"),
        (["absent.whl"], "cannot read absent.whl"),
        ([".", "--target", "iso"], "Did you mean 'ios'"),
        ([".", "--min-os", "twelve"], "--min-os takes a version"),
    ],
)
def test_wrong_usage_is_status_2(arguments, message, capsys):
    assert run_command(["doctor", *arguments]) == 2
    assert message in capsys.readouterr().err
