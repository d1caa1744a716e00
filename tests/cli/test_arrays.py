"""The input and output files of `run`."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from torchferry.cli import results
from torchferry.errors import UsageError
from torchferry.formats import input_files

INPUTS = [{"name": "ids", "dtype": "int32"}, {"name": "file", "dtype": "float32"}]


def arranged(folder, *contents):
    paths = [folder / f"{index}.data" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return input_files.arrange([input_files.read(path) for path in paths], INPUTS)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_takes_the_inputs_types_and_is_matched_by_name(encoding, tmp_path):
    ids, scale = arranged(tmp_path, '{"file": 2,\r\n"ids": [[1, 2.0]]}\r\n'.encode(encoding))
    assert (ids.dtype, ids.tolist()) == (np.int32, [[1, 2]])
    assert (scale.dtype, scale.tolist()) == (np.float32, 2.0)


def test_npy_keeps_its_type_in_this_machines_byte_order(tmp_path):
    ids, _ = arranged(tmp_path, npy(np.array([1, 2], ">i8")), b"[NaN, Infinity]")
    assert (ids.dtype, ids.tolist()) == (np.int64, [1, 2])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ((b"[1.5]", b"1"), "ids must hold int32 values, not 1.5"),
        ((b"[3000000000]", b"1"), "must hold int32"),
        ((b"[NaN]", b"1"), "must hold int32"),
        ((b'["1"]', b"1"), "not '1'"),
        ((b"[1]", b"[null]"), "not None"),
        ((b"[1]", b"[1e39]"), "must hold float32"),
        ((b"[[1], [2, 3]]", b"1"), "different lengths"),
        ((b"[1]",), "takes ids, file, but 1 file"),
        ((b'{"ids": 1, "scale": 1}',), "holds ids, scale, but the model takes ids, file"),
        ((b'{"ids": 1, "ids": 2}',), "appears twice"),
        ((b"1;2",), "not an image, or a .npy, .npz or JSON file"),
        ((b"\xff\xd8\xff\xe0",), "not an image, or a .npy, .npz or JSON file"),
        ((npy(np.zeros(9))[:-8],), "not a readable NumPy file"),
        ((npy(np.array([{}])),), "not a readable NumPy file"),
        ((b"PK\x03\x04",), "not a readable NumPy file"),
    ],
)
def test_nothing_is_rounded_guessed_or_unpickled(contents, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        arranged(tmp_path, *contents)


def test_saved_outputs_can_be_read_back(tmp_path):
    outputs = {"ids": np.array([[3, 4]], np.int32), "file": np.array(0.1, np.float32)}
    for name in ("out.npz", "out.JSON"):
        results.save(tmp_path / name, outputs)
        read = input_files.arrange([input_files.read(tmp_path / name)], INPUTS)
        for actual, expected in zip(read, outputs.values(), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    assert json.loads((tmp_path / "out.JSON").read_text())["ids"] == [[3, 4]]
    with pytest.raises(UsageError, match="2 outputs"):
        results.save(tmp_path / "out.npy", outputs)


def test_an_npz_file_has_the_limits_of_any_archive(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "x.npz", x=np.zeros(100_000))
    monkeypatch.setattr("torchferry.formats.archives.FREE_EXPANSION_BYTES", 1000)
    with pytest.raises(UsageError, match="would unpack to"):
        input_files.read(tmp_path / "x.npz")


def test_a_stack_of_pictures_is_not_taken_for_its_first(tmp_path):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "stack.tiff", save_all=True, append_images=[second])
    with pytest.raises(UsageError, match="2 frames or pages"):
        input_files.read(tmp_path / "stack.tiff")
