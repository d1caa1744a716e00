"""Python wheels: one `py3-none` wheel per platform."""

from collections.abc import Sequence
from pathlib import Path

from torchferry.errors import UsageError
from torchferry.packages.bundle import Bundle
from torchferry.packages.wheel import python_package
from torchferry.packages.wheel.archive import Wheel, refuse_to_replace_edited
from torchferry.targets import Target


def check(name: str, version: str, targets: Sequence[Target]) -> None:
    if fault := python_package.name_fault(name):
        raise UsageError(f"a wheel cannot be named {name!r}: {fault}; choose another name")
    python_package.normal_version(version)


def write(bundle: Bundle, targets: Sequence[Target], out: Path, version: str) -> list[Path]:
    version = python_package.normal_version(version)
    stem = f"{python_package.archive_name(bundle.name)}-{version}"
    wheels = {target: Wheel(out, stem, target) for target in targets}
    refuse_to_replace_edited(wheels.values())
    return [_write_wheel(bundle, target, wheel, version) for target, wheel in wheels.items()]


def _write_wheel(bundle: Bundle, target: Target, wheel: Wheel, version: str) -> Path:
    library = python_package.library_file(bundle.name, target)
    texts = python_package.text_files(bundle, library)
    # Only the library differs within a system: Flet takes all else from one ABI's wheel.
    package: dict[str, str | Path] = {**texts, library: bundle.library(target)}
    if bundle.weights_file:
        package[python_package.WEIGHTS_FILE] = bundle.weights_file
    return wheel.write(
        {f"{bundle.name}/{file}": content for file, content in package.items()},
        python_package.metadata(bundle.name, version, texts["README.md"], format_version="2.1"),
        {"entry_points.txt": python_package.entry_points(bundle.name)},
    )
