"""Running the Dart SDK, and Dart programs that depend on generated packages."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests.support import ROOT, needs

PROGRAMS = ROOT / "tests/bindings/dart/programs"


def dart(*arguments: object, cwd: Path, check: bool = True, **options: Any):
    program = needs.fetched("dart/version").with_name("bin") / "dart"
    done = subprocess.run(
        [program, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "CI": "true"},  # which turns Dart's analytics off
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        **options,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def make_app(program: str, packages: Sequence[Path], folder: Path) -> Path:
    """An app whose bin/main.dart is `program`, and which depends on the `packages` folders."""
    pubspec = {
        "name": "app",
        "environment": {"sdk": "^3.10.0"},
        "dependencies": {
            package.name.removesuffix("_flutter"): {"path": str(package.absolute())}
            for package in packages
        },
    }
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    (folder / "pubspec.yaml").write_text(json.dumps(pubspec))
    (folder / "bin/main.dart").write_text(program, encoding="utf-8")
    dart("pub", "get", "--offline", cwd=folder)
    return folder


def run_dart(program: str, packages: Sequence[Path], folder: Path, stdin: str = "") -> str:
    """What `program` prints, as an app in the new or reused `folder`."""
    make_app(program, packages, folder)
    printed = dart("run", "bin/main.dart", cwd=folder, input=stdin).stdout
    return printed.replace("Running build hooks...", "")
