"""The files of the packages named `torch` and `torchvision`: ours, and upstream's."""

import shutil
import tempfile
from importlib import metadata
from pathlib import Path, PurePosixPath

from torchferry import targets
from torchferry.eager import native, upstream
from torchferry.eager.upstream import Upstream
from torchferry.packages.render import Templates
from torchferry.packages.wheel import python_package
from torchferry.targets import Target

TEMPLATES = Templates(__package__)
_PRIVATE = ("torch._C", "torch._utils")
"""Of the private modules, those whose names are recorded."""
_RECORDS = ("_upstream.py", "_sobol_directions.py")

Files = dict[str, str | Path]
"""Text, or a file to copy, by its path within a package."""


def version(source: Upstream) -> str:
    """Upstream's version, which requirements ask for, with a label that says whose build it is."""
    ours = metadata.version("torchferry").partition("+")[0]
    return python_package.normal_version(f"{source.version}+torchferry.{ours}")


def torch_files(torch: Upstream) -> Files:
    """All but the library. They are the same for every target."""
    ours, copied = _our_files("torch"), torch.files(upstream.COPIED_FROM_TORCH)
    modules = {_module(name) for name in ours} | {
        _module(name) for name in copied if name.endswith("__init__.py")
    }
    public = sorted(name for name in modules if "._" not in name or name in _PRIVATE)
    families = sorted(name for name in modules if name.startswith("torch._operators."))
    facts = {"version": version(torch), "families": families, **upstream.names_in(torch, public)}
    records = {name: TEMPLATES.render(name, **facts) for name in _RECORDS}
    return dict(sorted({**copied, **ours, **native.python_files(), **records}.items()))


def torchvision_files(torchvision: Upstream) -> Files:
    """Ours replace the files that load or describe its C++."""
    replaced = {
        "version.py": f'__version__ = "{version(torchvision)}"\n',
        "_autograd_registrations.py": "",
        "_meta_registrations.py": "",
        **_our_files("torchvision"),
    }
    return dict(sorted({**torchvision.files(("**/*.py",)), **replaced}.items()))


def library_file(target: Target, scratch: Path) -> Files:
    path = scratch / target.name / target.library_file(native.NAME)
    path.parent.mkdir()
    native.build(target, path)
    return {native.library_file(target): path}


def install(folder: Path, *, with_torchvision: bool = False) -> None:
    """Lay out this machine's package as `folder/torch`, with no wheel in between."""
    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        library = library_file(targets.host(), Path(scratch))
        _lay_out(folder / "torch", torch_files(upstream.find("torch")) | library)
    if with_torchvision:
        _lay_out(folder / "torchvision", torchvision_files(upstream.find("torchvision")))


def _lay_out(folder: Path, files: Files) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy2(content, path)
        else:
            path.write_text(content, encoding="utf-8")


def _our_files(package: str) -> Files:
    folder = Path(__file__).with_name(package)
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.py")}


def _module(file: str) -> str:
    return ".".join(("torch", *PurePosixPath(file).with_suffix("").parts)).removesuffix(".__init__")
