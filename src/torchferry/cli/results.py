"""Printing a model's description and outputs, and saving outputs for `run --save`."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchferry import terminal
from torchferry.errors import UsageError
from torchferry.files import atomic_path
from torchferry.formats.input_files import Array

_SHOWN_VALUES = 6
_SHOWN_LABELS = 5
_SHOWN_ROWS = 32


def print_description(signature: Mapping[str, Any]) -> None:
    if signature["description"] or signature["labels"]:
        terminal.say()
    if signature["description"]:
        terminal.say(terminal.one_line(signature["description"]))
    if labels := signature["labels"]:
        first = "; ".join(labels[:3]) + ("; ..." if len(labels) > 3 else "")
        terminal.say(f"{len(labels)} labels: {terminal.one_line(first)}")


def print_outputs(outputs: Mapping[str, Array], labels: Sequence[str]) -> None:
    terminal.table(
        ("output", "type", "values"),
        [(name, _type(array), _values(array)) for name, array in outputs.items()],
    )
    scores = next(iter(outputs.values()), np.empty(0))
    if _names_classes(outputs, labels):
        terminal.say()
        _print_classes(outputs, labels)
    elif len(labels) > 1 and scores.size and scores.shape[-1:] == (len(labels),):
        terminal.say()
        _print_labels(scores.astype(np.float64), labels)


def _names_classes(outputs: Mapping[str, Array], labels: Sequence[str]) -> bool:
    """Whether the model has chosen classes itself, as the modules of torchferry.vision do."""
    classes = outputs.get("classes", np.empty(0))
    is_known = classes.dtype.kind == "i" and ((classes >= 0) & (classes < len(labels))).all()
    return bool(is_known and classes.size)


def _print_classes(outputs: Mapping[str, Array], labels: Sequence[str]) -> None:
    """A line for each, with what the other outputs say about it."""
    classes = outputs["classes"]
    columns = {
        name: array.reshape(classes.size, -1)
        for name, array in outputs.items()
        if name != "classes" and array.size and array.shape[: classes.ndim] == classes.shape
    }
    lines = [
        (labels[index], *(_values(column[row]) for column in columns.values()))
        for row, index in enumerate(classes.reshape(-1)[:_SHOWN_ROWS].tolist())
    ]
    terminal.table(("label", *columns), lines)
    if classes.size > _SHOWN_ROWS:
        terminal.say(f"and {classes.size - _SHOWN_ROWS} more rows")


def _print_labels(scores: Array, labels: Sequence[str]) -> None:
    """The best few labels of a single prediction, or the best one of each of several."""
    rows = scores.reshape(-1, len(labels))
    with np.errstate(invalid="ignore"):
        weights = np.exp(rows - rows.max(axis=1, keepdims=True))
    shares = weights / weights.sum(axis=1, keepdims=True)
    best = np.argsort(-rows, axis=1, kind="stable")[:, : _SHOWN_LABELS if len(rows) == 1 else 1]
    lines = [
        (str(row), labels[index], f"{rows[row, index]:.4g}", f"{shares[row, index]:.1%}")
        for row, indices in enumerate(best[:_SHOWN_ROWS])
        for index in indices
    ]
    are_probabilities = rows.min() >= 0 and rows.max() <= 1
    shown = slice(int(len(rows) == 1), 3 if are_probabilities else 4)
    terminal.table(("row", "label", "score", "softmax")[shown], [line[shown] for line in lines])
    if len(rows) > _SHOWN_ROWS:
        terminal.say(f"and {len(rows) - _SHOWN_ROWS} more rows")


def _type(array: Array) -> str:
    return f"{array.dtype.name}[{','.join(map(str, array.shape))}]"


def _values(array: Array) -> str:
    if array.size <= _SHOWN_VALUES:
        return ", ".join(map(_number, array.reshape(-1).tolist())) or "none"
    with np.errstate(invalid="ignore", over="ignore"):
        mean = float(array.mean(dtype=np.float64))
    return f"min {_number(array.min().item())}, mean {mean:.5g}, max {_number(array.max().item())}"


def _number(value: float) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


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
