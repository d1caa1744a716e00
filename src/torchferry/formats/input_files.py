"""Files that hold a model's inputs: pictures, NumPy arrays and JSON."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from torchferry.errors import InputError, UsageError
from torchferry.formats.archives import open_archive

Array = NDArray[Any]
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")


@dataclass(frozen=True)
class InputFile:
    path: Path
    content: Any
    """An array, a JSON list or number, or a dictionary of those by input name."""
    is_image: bool = False
    """The content is then uint8 [height, width, 3 or 4]."""


def read(path: Path) -> InputFile:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error
    is_numpy = data.startswith((b"\x93NUMPY", b"PK"))
    if not is_numpy and (pixels := _read_image(path, data)) is not None:
        return InputFile(path, pixels, is_image=True)
    try:
        content = (
            _read_numpy(path, data) if is_numpy else json.loads(data, object_pairs_hook=_unique)
        )
    except UsageError:
        raise
    except (ValueError, EOFError, MemoryError, RecursionError, zipfile.BadZipFile) as error:
        what = "a readable NumPy file" if is_numpy else "an image, or a .npy, .npz or JSON file"
        raise UsageError(f"{path} is not {what}: {error}") from error
    return InputFile(path, content)


def _read_image(path: Path, data: bytes) -> Array | None:
    """Upright, as a viewer shows it. None if the data is no image."""
    try:
        opened = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
        # A camera's JPEG may hold a preview or a depth map after the picture.
        if opened.format != "MPO" and (frames := getattr(opened, "n_frames", 1)) > 1:
            raise ValueError(f"it has {frames} frames or pages; save each as a file of its own")
        picture = ImageOps.exif_transpose(opened)
        if picture.mode.startswith("I;16"):  # Pillow would clip these levels, not scale them
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        if picture.mode in ("I", "F"):
            raise ValueError("its levels have no fixed range; save it with 8 bits to a channel")
        return np.asarray(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
    except UnidentifiedImageError:
        return None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path} is not a readable image: {error}") from error


def takes_pixels(entry: Mapping[str, Any]) -> bool:
    shape = entry["shape"]
    is_colour = len(shape) == 3 and (shape[2] in (3, 4) or isinstance(shape[2], str))
    return entry["dtype"] == "uint8" and is_colour


def _read_numpy(path: Path, data: bytes) -> Any:
    if not data.startswith(b"PK"):
        return np.load(io.BytesIO(data), allow_pickle=False)
    with open_archive(data, str(path)):
        return dict(np.load(io.BytesIO(data), allow_pickle=False))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    named = dict(pairs)
    if len(named) < len(pairs):
        raise ValueError("a name appears twice")
    return named


def choose_method(
    signature: Mapping[str, Any], name: str | None, files: Sequence[InputFile]
) -> Mapping[str, Any]:
    """By default the first; for an image, the first that takes pixels; and for named inputs, the
    first that has those names."""
    methods: dict[str, Mapping[str, Any]] = {entry["name"]: entry for entry in signature["methods"]}
    if name is None:
        for entry in methods.values() if files and isinstance(files[0].content, dict) else ():
            if set(files[0].content) == {one["name"] for one in entry["inputs"]}:
                return entry
        has_image = any(file.is_image for file in files)
        seeing = (m for m in methods.values() if has_image and any(map(takes_pixels, m["inputs"])))
        return next(seeing, next(iter(methods.values())))
    if name not in methods:
        raise UsageError(f"no method {name!r}: the model's methods are {', '.join(methods)}")
    return methods[name]


def files_per_call(files: Sequence[InputFile], inputs: Sequence[Mapping[str, Any]]) -> int:
    return 1 if isinstance(files[0].content, dict) else max(len(inputs), 1)


def arrange_calls(
    files: Sequence[InputFile], inputs: Sequence[Mapping[str, Any]]
) -> list[tuple[Array, ...]]:
    """The files of one call follow those of another."""
    step = files_per_call(files, inputs)
    return [tuple(arrange(files[at : at + step], inputs)) for at in range(0, len(files), step)]


def arrange(files: Sequence[InputFile], inputs: Sequence[Mapping[str, Any]]) -> list[Array]:
    """One array for each input: from a file each, in order, or from one file, by name."""
    names = [entry["name"] for entry in inputs]
    wanted = ", ".join(names) or "no inputs"
    if len(files) == 1 and isinstance(files[0].content, dict):
        path, content = files[0].path, files[0].content
        if set(content) != set(names):
            held = ", ".join(content) or "nothing"
            raise InputError(f"{path} holds {held}, but the model takes {wanted}")
        files = [InputFile(path, content[name]) for name in names]
    if len(files) != len(names):
        raise InputError(
            f"the model takes {wanted}, but {len(files)} file(s) were given: give a file for "
            "each input, or one .npz or JSON object with these names"
        )
    return [_to_array(file, entry) for file, entry in zip(files, inputs, strict=True)]


def _to_array(file: InputFile, entry: Mapping[str, Any]) -> Array:
    if file.is_image:
        return _to_pixels(file, entry)
    if isinstance(file.content, np.ndarray):
        return file.content.astype(file.content.dtype.newbyteorder("="), copy=False)
    where, dtype = f"{file.path}: {entry['name']}", np.dtype(entry["dtype"])
    cells = np.array(file.content, dtype=object)
    for value in cells.reshape(-1):
        if isinstance(value, list):
            raise InputError(f"{where} has rows of different lengths")
        if not _fits(value, dtype):
            raise InputError(f"{where} must hold {dtype.name} values, not {value!r:.60}")
    return cells.astype(dtype)


def _to_pixels(file: InputFile, entry: Mapping[str, Any]) -> Array:
    if not takes_pixels(entry):
        raise InputError(
            f"{file.path} is an image, but {entry['name']} is {entry['dtype']}"
            f"[{','.join(map(str, entry['shape']))}], not uint8[height,width,channels]; start "
            "the model with torchferry.vision.Preprocess, or give a .npy file"
        )
    picture = Image.fromarray(file.content)
    if entry["shape"][2] == 3 and picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    return np.asarray(picture.convert({3: "RGB", 4: "RGBA"}.get(entry["shape"][2], picture.mode)))


def _fits(value: object, dtype: np.dtype[Any]) -> bool:
    if not isinstance(value, int | float):
        return False
    if "float" in dtype.name:
        return not float(ml_dtypes.finfo(dtype).max) < abs(value) < float("inf")
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= value <= high and value == int(value)
