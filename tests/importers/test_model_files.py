"""Files that hold no program are named for what they are, and archives have limits."""

import gzip
import io
import pickle
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from torchferry.errors import UsageError
from torchferry.formats import archives
from torchferry.importers.load import load

LAYER = torch.nn.Sequential(torch.nn.Linear(2, 2))
LITE = (Path(__file__).parent / "mobile" / "scripted.ptl").read_bytes()


def written(save, *args, **options):
    out = io.BytesIO()
    save(out, *args, **options)
    return out.getvalue()


def saved(value, is_zip=True):
    return written(lambda out: torch.save(value, out, _use_new_zipfile_serialization=is_zip))


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return out.getvalue()


class Detonating:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


FILES = [
    *(
        case
        for is_zip in (True, False)
        for case in (
            (saved(LAYER.state_dict(), is_zip), "a state dict.*load_state_dict"),
            (
                saved({"model": LAYER.state_dict(), "epoch": 3}, is_zip),
                "checkpoint.*build the model",
            ),
            (saved(LAYER, is_zip), "a pickled module.*weights_only=False"),
            (saved(Detonating(), is_zip), "checkpoint"),
        )
    ),
    (pickle.dumps(Detonating()), "a Python pickle.*torch.export.save"),
    (safetensors.torch.save(LAYER.state_dict()), "safetensors.*hf:FOLDER"),
    (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:", "ONNX.*give it the PyTorch model"),
    (b"GGUF\x03\0\0\0", "GGUF"),
    (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
    (b"\x1c\0\0\0ET12\0\0", "ExecuTorch"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    (b"\n<!DOCTYPE html><title>404</title>", "HTML.*Download"),
    (b'{"error": "Repository not found"}', "JSON.*server's error"),
    (b"Entry not found", "text, not a model"),
    (b"", "is empty"),
    (LITE[:-1], "truncated.*Download"),
    (LITE[:50], "truncated"),
    (gzip.compress(LITE), "unpack it first"),
    (zipped({"m.ptl": LITE}), "a zip file, but not a model.*unpack"),
    (written(np.savez, x=np.ones(1)), "NumPy"),
    (bytes(range(256)), "no kind that torchferry knows"),
]


@pytest.mark.parametrize(("data", "message"), FILES, ids=[message for _, message in FILES])
def test_a_file_is_named_by_its_content(data, message, tmp_path):
    (tmp_path / "model.pt2").write_bytes(data)
    with pytest.raises(UsageError, match=f"(?s)model.pt2 .*{message}"):
        load(tmp_path / "model.pt2", trust=True)


def test_telling_kinds_apart_needs_no_torch():
    code = "import sys, torchferry.formats.model_files; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def claiming(name, size):
    """An archive whose directory gives its one entry this size."""
    data = zipped({name: b"0"})
    at = data.index(b"PK\x01\x02") + 24
    return data[:at] + struct.pack("<I", size) + data[at + 4 :]


def test_an_archive_that_would_expand_too_far_is_refused_unread(tmp_path):
    (tmp_path / "a").write_bytes(claiming("m/data.pkl", 2**31))
    with pytest.raises(UsageError, match="would unpack to 2,147,483,648 bytes, over the limit"):
        load(tmp_path / "a")


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MOST_BYTES", r"has [\d,]+ bytes"),
        ("MOST_ENTRIES", r"has \d+ entries"),
        ("MOST_DIRECTORY_BYTES", "has a directory of"),
        ("MOST_DESCRIPTION_BYTES", "has code and JSON of"),
    ],
)
def test_each_limit_is_stated(limit, message, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, limit, 60)
    (tmp_path / "a").write_bytes(zipped({f"m/{n}.json": b"{}" for n in range(61)}))
    with pytest.raises(UsageError, match=f"{message}.*over the limit of 60"):
        load(tmp_path / "a")


def test_a_compression_with_no_bound_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(zipped({"m/data.pkl": b"0"}, zipfile.ZIP_BZIP2))
    with pytest.raises(UsageError, match="unusual compression"):
        load(tmp_path / "a")
