"""The user's own PyTorch, whose plain Python files are copied unchanged into the package."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.version import Version

from torchferry.errors import BuildError, UsageError
from torchferry.toolchain import cache

COPIED_FROM_TORCH = (
    "__future__.py",
    "_linalg_utils.py",
    "_lowrank.py",
    "_tensor_str.py",
    "autograd/functional.py",
    "autograd/gradcheck.py",
    "distributions/*.py",
    "functional.py",
    "hub.py",
    "masked/*.py",
    "nn/*.py",
    "nn/modules/*.py",
    "nn/utils/*.py",
    "optim/*.py",
    "quasirandom.py",
    "signal/*.py",
    "signal/windows/*.py",
    "testing/_comparison.py",
    "testing/_creation.py",
    "utils/_contextlib.py",
    "utils/_foreach_utils.py",
    "utils/_pytree.py",
    "utils/_typing_utils.py",
    "utils/data/_utils/collate.py",
    "utils/data/_utils/fetch.py",
    "utils/data/dataloader.py",
    "utils/data/dataset.py",
    "utils/data/distributed.py",
    "utils/data/sampler.py",
    "utils/hooks.py",
    "utils/model_zoo.py",
    "utils/weak.py",
)
_NEEDS_THE_DISPATCHER = (
    "nn/modules/linear_cross_entropy.py",
    "nn/utils/_per_sample_grad.py",
    "nn/utils/init.py",
)
_LIST_NAMES = Path(__file__).with_name("list_names.py")


@dataclass(frozen=True)
class Upstream:
    """An installed distribution, found without importing it."""

    name: str
    version: str
    """Without the local label."""
    folder: Path
    licence: str
    requires_python: str

    def files(self, patterns: tuple[str, ...]) -> dict[str, Path]:
        """By their path within the package."""
        files: dict[str, Path] = {}
        for pattern in patterns:
            found = sorted(self.folder.glob(pattern))
            if not found:
                raise UsageError(
                    f"{self.name} {self.version} has no {pattern}, which the eager package copies"
                )
            files |= {path.relative_to(self.folder).as_posix(): path for path in found}
        return {name: path for name, path in files.items() if name not in _NEEDS_THE_DISPATCHER}


def find(name: str) -> Upstream:
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        raise UsageError(f"{name} is not installed; run `pip install {name}`") from None
    version = Version(distribution.version)
    if (version.local or "").startswith("torchferry"):
        raise UsageError(f"the installed {name} is torchferry's own build; install the real one")
    licence = distribution.read_text("licenses/LICENSE") or distribution.read_text("LICENSE")
    if not licence:
        raise UsageError(f"the installed {name} has no licence file to ship with its code")
    return Upstream(
        name=name,
        version=version.public,
        folder=Path(str(distribution.locate_file(name))),
        licence=licence,
        requires_python=distribution.metadata["Requires-Python"],
    )


def names_in(torch: Upstream, modules: Sequence[str]) -> dict[str, Any]:
    """What `list_names.py` says. It has its own process, where nothing has patched PyTorch."""

    def list_names() -> None:
        command = [sys.executable, "-P", str(_LIST_NAMES), str(answer), *modules]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise BuildError(f"cannot import torch from {torch.folder}:\n{done.stderr}")

    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        answer = Path(scratch, "names.json")
        sources = [path.read_text("utf-8") for path in (_LIST_NAMES, torch.folder / "version.py")]
        cache.provide(answer, [sources, sys.platform, modules], list_names)
        names: dict[str, Any] = json.loads(answer.read_text("utf-8"))
    return names
