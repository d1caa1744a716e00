"""Loads a model file of any kind, or says what it is and what to do with it."""

import os
from pathlib import Path

import torch

from torchferry.capture.compat import torch_lock
from torchferry.errors import UsageError
from torchferry.formats.model_files import TORCHSCRIPT_KINDS, Kind, identify
from torchferry.importers import torchscript
from torchferry.importers.pt2 import archive
from torchferry.importers.source import Source

_FACTORY = "return (model.eval(), example_args), and give FILE.py:FUNCTION as the model"
_HUB = "For a transformers checkpoint, give hf:FOLDER"
_ORIGINAL = "torchferry compiles PyTorch programs; give it the PyTorch model, if there is one"
_DOWNLOAD = "Download or copy it again"
_EXPECTED = "Write the model with torch.export.save or torch.jit.save, or name a file.py:factory"
_ADVICE = {
    Kind.STATE_DICT: f"In a function, build the model, call load_state_dict, {_FACTORY}. {_HUB}",
    Kind.CHECKPOINT: f"In a function, build the model, load its weights from it, {_FACTORY}",
    Kind.SAFETENSORS: f"In a function, build the model, load the weights, {_FACTORY}. {_HUB}",
    Kind.PICKLED_MODULE: (
        "Loading it runs code. If you trust it: in a function, call "
        f"torch.load(path, weights_only=False), {_FACTORY}"
    ),
    Kind.PACKAGE: f"If you trust it: in a function, load it with PackageImporter, {_FACTORY}",
    Kind.OLD_TORCHSCRIPT: "Load it and save it again with PyTorch 1.13",
    **dict.fromkeys((Kind.ONNX, Kind.GGUF, Kind.TFLITE, Kind.EXECUTORCH, Kind.HDF5), _ORIGINAL),
    Kind.LFS_POINTER: "Fetch the file with `git lfs pull`",
    Kind.WEB_PAGE: f"{_DOWNLOAD}, from the address of the raw file, and log in if it needs that",
    Kind.JSON: f"{_HUB}. If a download gave this, it holds the server's error",
    Kind.TEXT: "If a download gave this, it holds the server's error",
    Kind.TRUNCATED: _DOWNLOAD,
    Kind.EMPTY: _DOWNLOAD,
    **dict.fromkeys((Kind.ZIP, Kind.COMPRESSED), "If the model is inside, unpack it first"),
    Kind.NUMPY: "The model comes first, and its inputs after it",
}


def load(path: Path, trust: bool) -> Source:
    kind = identify(path)
    if kind is Kind.EXPORTED:
        return archive.load(path, trust)
    if kind in TORCHSCRIPT_KINDS:
        return torchscript.from_file(path, kind is Kind.FLATBUFFER, trust)
    raise UsageError(f"{path} is {kind.value}.\n{_ADVICE.get(kind, _EXPECTED)}.")


@torch_lock()
def load_torchscript(path: str | os.PathLike[str], *, trust: bool = False) -> torch.nn.Module:
    """A TorchScript file as a module, to compile as a part of a larger one.

    Unlike torch.jit.load, it reads files that were optimized for mobile.
    """
    file = Path(path).expanduser()
    if (kind := identify(file)) not in TORCHSCRIPT_KINDS:
        raise UsageError(f"{file} is {kind.value}, and not TorchScript")
    module: torch.nn.Module = load(file, trust).model
    return module
