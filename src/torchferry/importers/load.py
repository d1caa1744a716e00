"""From whatever the user names as the model to a Source."""

import os
from pathlib import Path

import torch

from torchferry.errors import UsageError
from torchferry.importers import factory, hub, model_files, samples, torchscript
from torchferry.importers.source import Source

__all__ = ["Source", "load"]

_FORMS = "hf:ID, file.py:factory, or a .pt2 or TorchScript file"
_SUFFIXES = (".pt2", ".pt", ".pth", ".ptl", ".torchscript")


def load(model: object, trust: bool = False) -> Source:
    """Load `model`. With `trust`, a file may do more than compute with tensors."""
    if isinstance(model, Source):
        return model
    if isinstance(model, str | os.PathLike):
        return _load_named(os.fspath(model), trust)
    if isinstance(model, torch.export.ExportedProgram):
        args, kwargs = model.example_inputs or (None, None)
        return Source(model, args, kwargs)
    if torchscript.is_script(model):
        return torchscript.from_memory(model)
    if isinstance(model, dict):
        raise UsageError(
            "the model is a dictionary; a state dict has to be loaded into its module first, "
            "with load_state_dict"
        )
    if isinstance(model, type):
        raise UsageError(f"{model.__name__} is a class; pass an instance of it as the model")
    if callable(model):
        return Source(torchscript.with_scripts_adapted(model))
    raise UsageError(
        f"the model must be a module, a function, an ExportedProgram, {_FORMS}, "
        f"not {type(model).__name__}"
    )


def _load_named(text: str, trust: bool) -> Source:
    if text.startswith("hf:"):
        return hub.load(text.removeprefix("hf:"))
    if text.startswith(samples.PREFIX):
        return samples.load(text)
    file, _, function = text.rpartition(":")
    if file.endswith(".py"):
        return factory.load(Path(file).expanduser(), function)
    if text.endswith(".py"):
        raise UsageError(f"name the function that returns (model, args), as in {text}:factory")
    path = Path(text).expanduser()
    if os.path.isfile(path):
        return model_files.load(path, trust)
    if text and os.path.isdir(path):
        raise UsageError(f"{text} is a folder; for a transformers checkpoint write hf:{text}")
    if text.count("/") == 1 and path.suffix not in _SUFFIXES and not os.path.isdir(path.parent):
        raise UsageError(f"{text}: no such file; for a Hugging Face model write hf:{text}")
    raise UsageError(f"{text!r}: no such file; the model is {_FORMS}")
