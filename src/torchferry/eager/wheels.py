"""The wheels of the packages named `torch` and `torchvision`."""

import os
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from torchferry.eager import package, upstream
from torchferry.eager.package import TEMPLATES, Files
from torchferry.eager.upstream import Upstream
from torchferry.errors import UsageError
from torchferry.packages.wheel import python_package
from torchferry.packages.wheel.archive import Wheel, refuse_to_replace_edited
from torchferry.targets import Target, resolve


def write_wheels(
    targets: str | Iterable[str] = "host",
    out: str | os.PathLike[str] = "dist",
    *,
    with_torchvision: bool = False,
) -> list[Path]:
    """Write a wheel named torch for each target, then torchvision's, and return their paths."""
    folder, torch = Path(out), upstream.find("torch")
    wheels = {target: _wheel(folder, torch, target) for target in resolve(targets)}
    companions = [upstream.find("torchvision")] if with_torchvision else []
    refuse_to_replace_edited([*wheels.values(), *(_wheel(folder, each) for each in companions)])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {folder} as the output folder: {error.strerror}") from error

    files = package.torch_files(torch)
    hook: Files = {"entry_points.txt": python_package.entry_points("torch")}
    files |= python_package.hook_files("torch", TEMPLATES.read("hook.py"))
    requirements = ["numpy>=2", "typing-extensions>=4.10"]
    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        # Every library comes before the first wheel, so that a failure leaves none.
        libraries = {target: package.library_file(target, Path(scratch)) for target in wheels}
        paths = [
            _write(wheel, torch, files | libraries[target], requirements, hook)
            for target, wheel in wheels.items()
        ]
    for vision in companions:
        requirements = [f"torch=={package.version(torch)}", "numpy>=2", "pillow"]
        files = package.torchvision_files(vision)
        paths.append(_write(_wheel(folder, vision), vision, files, requirements, {}))
    return paths


def _wheel(folder: Path, source: Upstream, target: Target | None = None) -> Wheel:
    return Wheel(folder, f"{source.name}-{package.version(source)}", target, zipfile.ZIP_DEFLATED)


def _write(
    wheel: Wheel, source: Upstream, files: Files, requirements: list[str], dist_info: Files
) -> Path:
    readme = TEMPLATES.render(f"README-{source.name}.md", source=source)
    metadata = TEMPLATES.render(
        "METADATA",
        source=source,
        version=package.version(source),
        requirements=requirements,
        readme=readme,
    )
    files = {**files, "README.md": readme}
    return wheel.write(
        {f"{source.name}/{name}": content for name, content in files.items()},
        metadata,
        {"licenses/LICENSE": source.licence, **dist_info},
    )
