"""`--save FILE`: where `run` writes its outputs."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from torchferry.errors import UsageError
from torchferry.files import atomic_path
from torchferry.formats.input_files import Array


def check_save_path(path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".npz", ".json"):
        raise UsageError(f"--save {path}: the name must end in .npy, .npz or .json")
    if path.is_dir():
        raise UsageError(f"--save {path} is a folder")


def save(path: Path, outputs: Mapping[str, Array]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy" and len(outputs) != 1:
        raise UsageError(f"--save {path}: there are {len(outputs)} outputs; use .npz or .json")
    # NumPy's files have no bfloat16.
    outputs = {k: a.astype("f4") if a.dtype.name == "bfloat16" else a for k, a in outputs.items()}
    with atomic_path(path) as partial, partial.open("wb") as file:
        if suffix == ".npy":
            np.save(file, next(iter(outputs.values())))
        elif suffix == ".json":
            lists = {name: array.tolist() for name, array in outputs.items()}
            file.write(json.dumps(lists).encode() + b"\n")
        else:
            # Not np.savez, which mistakes an output named "file" for its own parameter.
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in outputs.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
