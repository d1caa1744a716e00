"""The files of the package named `torch`: ours, PyTorch's, and the native library."""

import importlib
import importlib.util
import shutil
import tempfile
from pathlib import Path

from torchferry import targets
from torchferry.eager import upstream

_OURS = Path(__file__).with_name("torch")


def python_files(torch: upstream.Upstream) -> dict[str, str | Path]:
    """By their path within the package. They are the same for every target."""
    ours = {path.relative_to(_OURS).as_posix(): path for path in _OURS.rglob("*.py")}
    return dict(sorted({**torch.files(upstream.COPIED_FROM_TORCH), **ours}.items()))


def install(folder: Path) -> None:
    """Lay out this machine's package as `folder/torch`."""
    files = python_files(upstream.find("torch"))
    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        if importlib.util.find_spec("torchferry.eager.native"):
            native = importlib.import_module("torchferry.eager.native")
            target = targets.host()
            library = Path(scratch, target.library_file("torch_kernels"))
            native.build(target, library)
            files[library.name] = library
        for name, content in files.items():
            path = folder / "torch" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copy2(content, path)
            else:
                path.write_text(content, encoding="utf-8")
