"""The check that all that torchferry builds must pass. Here even a warning is a failure."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from torchferry.doctor import promises
from torchferry.doctor.examination import examine_package
from torchferry.doctor.options import Options
from torchferry.doctor.package import Member, Package, open_package, open_zip
from torchferry.errors import BuildError
from torchferry.formats import read_library
from torchferry.targets import Imports, Target


def check_library(
    path: Path, name: str, target: Target, extra_imports: Imports | None = None
) -> None:
    """Raise a BuildError that lists each rule and promise that the library `name` breaks."""
    options = Options(targets=(target.name,), minimum_os=target.minimum_os)
    found = _breaches(open_package(path), options)
    if not found.keys() & {"damaged-file", "wrong-architecture", "wrong-platform"}:
        found["promises"] = list(promises.broken(read_library(path), name, target, extra_imports))
    _refuse(f"{path.name} is not fit for {target.name}", found)


def check_wheel(path: Path, name: str, target: Target) -> None:
    """`name` is the one that the file is about to get."""
    found = _breaches(open_zip(path, name), Options(targets=(target.name,)))
    _refuse(f"{name} is not fit for {target.name}", found)


def check_folder(name: str, files: Mapping[str, bytes | Path], links: Mapping[str, str]) -> None:
    """For a folder that is about to be written. Its layout says which platforms it is for."""
    members = {path: Member.of(path, content) for path, content in files.items()}
    package = Package(name, "folder", members, dict(links))
    _refuse(f"{name} is not fit to ship", _breaches(nullcontext(package), Options()))


def _breaches(opening: AbstractContextManager[Package], options: Options) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for each in examine_package(opening, options).findings:
        if each.severity != "note":
            found.setdefault(each.rule, []).append(f"{each.file}: {each.message} [{each.rule}]")
    return found


def _refuse(heading: str, found: Mapping[str, Sequence[str]]) -> None:
    if lines := [f"\n  - {line}" for lines in found.values() for line in lines]:
        raise BuildError(f"{heading}:{''.join(lines)}")
