"""`.pt2` files, as written by torch.export.save.

torch.export.load runs whatever a file asks it to. So it never sees an untrusted file: it gets a
new archive, made of the parts that we have read and found to be plain data. That also leaves no
room for two zip or JSON parsers to disagree, or for the file to change after the check.
"""

import contextlib
import io
import json
import logging
import pickle
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

import torch
from torch.export import ExportedProgram

from torchferry.errors import UsageError
from torchferry.formats.archives import open_archive
from torchferry.importers.pt2.allow_lists import NeedsTrust, check_attribute_path, check_key, vet
from torchferry.importers.source import Source, suggest_name

_PROGRAM = "models/model.json"
_SAMPLES = "data/sample_inputs/model.pt"
_MARKERS = ("archive_format", "archive_version", "byteorder", ".data/version")
# Each index of tensors, and what the raw files that it lists are called.
_INDEXES = {
    "data/weights/model_weights_config.json": r"weight_\d+",
    "data/constants/model_constants_config.json": r"tensor_\d+",
}
_BULK = re.compile(
    r"data/weights/weight_\d+|data/constants/tensor_\d+|extra/.*|\.data/serialization_id"
)


def load(path: Path, trust: bool) -> Source:
    try:
        try:
            program = _load_plain(path)
        except NeedsTrust as reason:
            if not trust:
                raise UsageError(
                    f"{path} could run code while it loads: {reason}. If you trust whoever made "
                    "it, pass --trust (trust=True in Python)"
                ) from None
            with path.open("rb") as file:
                program = _torch_load(file)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror or error}") from error
    except Exception as error:
        raise UsageError(f"{path} is damaged or cannot be loaded: {_summary(error)}") from error
    args, kwargs = program.example_inputs or (None, None)
    return Source(program, args, kwargs, name=suggest_name(path.stem))


def _load_plain(path: Path) -> ExportedProgram:
    with open_archive(path) as archive, tempfile.TemporaryFile() as rebuilt:
        entries = _entries(archive, path)
        samples = _read_samples(archive.read(entries[_SAMPLES]))
        _rebuild(archive, entries, rebuilt)
        rebuilt.seek(0)
        program = _torch_load(rebuilt)
    program.example_inputs = samples
    return program


def _entries(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    """The files by their name under the root folder, all of them known parts of a program."""
    files = [info for info in archive.infolist() if not info.is_dir()]
    if "serialized_exported_program.json" in archive.namelist():
        raise NeedsTrust("it has the layout of PyTorch 2.7 and older, whose weights are pickled")
    entries = {info.filename.partition("/")[2]: info for info in files}
    if _PROGRAM not in entries:
        raise UsageError(
            f"{path} is a .pt2 archive with no exported program ({_PROGRAM}). Write the model "
            "with torch.export.save, or name a file.py:factory"
        )

    # torch finds entries without regard to case, so it might read another one than we do.
    roots = {info.filename.partition("/")[0] for info in files}
    if len({name.lower() for name in entries}) < len(files) or len(roots) > 1:
        raise NeedsTrust("it has entries of the same name, or outside its root folder")
    required = (_PROGRAM, _SAMPLES, *_INDEXES)
    for name in entries:
        if name not in (*required, *_MARKERS) and not _BULK.fullmatch(name):
            raise NeedsTrust(f"it holds {name!r}, {_describe_entry(name)}")
    for name in required:
        if name not in entries:
            raise ValueError(f"it lacks {name}")
    return entries


def _describe_entry(name: str) -> str:
    if name.startswith("data/aotinductor/"):
        return "which is part of a native AOTInductor library"
    if name.startswith(("data/weights/", "data/constants/")):
        return "which is a pickle"
    return "which is no part of a plain exported program"


def _rebuild(archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo], out: IO[bytes]) -> None:
    program = vet(json.loads(archive.read(entries[_PROGRAM])))
    documents = {_PROGRAM: json.dumps(program), _SAMPLES: ""}
    copied = {name for name in _MARKERS if name in entries}
    for name in _INDEXES:
        index = json.loads(archive.read(entries[name]))["config"]
        copied |= {_tensor_file(name, key, tensor, entries) for key, tensor in index.items()}
        documents[name] = json.dumps({"config": index})

    with zipfile.ZipFile(out, "w") as rebuilt:
        for name, text in documents.items():
            rebuilt.writestr(f"model/{name}", text)
        for name in sorted(copied):
            with (
                archive.open(entries[name]) as source,
                rebuilt.open(f"model/{name}", "w", force_zip64=True) as destination,
            ):
                shutil.copyfileobj(source, destination, 1 << 20)


def _tensor_file(
    index: str, key: str, tensor: dict[str, Any], entries: dict[str, zipfile.ZipInfo]
) -> str:
    check_attribute_path(key)
    if tensor["use_pickle"] is not False or not re.fullmatch(_INDEXES[index], tensor["path_name"]):
        raise NeedsTrust(f"its tensor {key!r} is pickled")
    layout = vet(tensor["tensor_meta"])
    name = f"{index.rpartition('/')[0]}/{tensor['path_name']}"
    if name not in entries:
        raise ValueError(f"it lacks {name}, the values of {key!r}")
    # torch would fill the tensor with zeros and say nothing.
    if entries[name].file_size == 0 and {"as_int": 0} not in layout["sizes"]:
        raise ValueError(f"it holds no values for {key!r}")
    return name


def _read_samples(data: bytes) -> Any:
    if not data:
        return None
    with contextlib.suppress(zipfile.BadZipFile), open_archive(data, f"its {_SAMPLES}"):
        pass  # an archive of its own, under the same limits
    try:
        samples = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise NeedsTrust("its example inputs are pickled objects, not plain tensors") from error
    _check_sample(samples)
    return samples


def _check_sample(value: object) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            check_key(key)
            _check_sample(item)
    elif isinstance(value, tuple | list):
        for item in value:
            _check_sample(item)
    elif not isinstance(value, torch.Tensor | int | float | str | None):
        raise NeedsTrust(f"its example inputs hold a pickled {type(value).__name__}")


def _torch_load(file: IO[bytes]) -> ExportedProgram:
    """torch logs the real cause of a failure, and raises an error that points at the log."""
    causes: list[BaseException] = []

    def keep_cause(record: logging.LogRecord) -> bool:
        if record.name == "torch.export" and record.exc_info and record.exc_info[1]:
            causes.append(record.exc_info[1])
        return not record.exc_info

    # The second one logs the retry of a trusted file's example inputs, with a broken format.
    logs = [logging.getLogger(name) for name in ("torch.export", "torch._export.serde.serialize")]
    for log in logs:
        log.addFilter(keep_cause)
    try:
        return torch.export.load(file)
    except RuntimeError as error:
        if causes:
            raise causes[0] from error
        raise
    finally:
        for log in logs:
            log.removeFilter(keep_cause)


def _summary(error: BaseException) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    text = str(error).strip().partition("\n")[0]
    if text.startswith("Failed deserializing node") and error.__cause__:
        return _summary(error.__cause__)
    return text[:300] or type(error).__name__
