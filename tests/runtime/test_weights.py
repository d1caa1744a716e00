import pytest
import torch
from torch import nn

import torchferry
from torchferry.bindings.python import errors
from torchferry.bindings.python.native import NativeLibrary


@pytest.fixture(scope="module")
def twins():
    """Two builds that differ only in the values of their weights."""
    return [torchferry.compile(nn.Linear(8, 8), (torch.ones(8),), weights="file") for _ in range(2)]


def test_truncated_and_foreign_files_are_refused(twins, tmp_path):
    lib, other = twins
    native = NativeLibrary(str(lib.build()), lib.name)
    good, path = lib.weights_file.read_bytes(), tmp_path / "poids é.bin"
    for contents, message in [
        (good[:-1], f"truncated: expected {len(good)} bytes, got {len(good) - 1}"),
        (good[:20], "truncated"),
        (b"", "truncated"),
        (good + b"\0", "too long"),
        (other.weights_file.read_bytes(), "another model or build"),
        (b"version 1\n" * 100, "some other file"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(errors.Error, match=f"poids é.bin: .*{message}"):
            native.open_model(str(path))
    for absent in (tmp_path / "absent", tmp_path):
        with pytest.raises(errors.Error, match=absent.name):
            native.open_model(str(absent))


@pytest.mark.parametrize("offset", [1, 64, 70_001])
def test_weights_inside_another_file(twins, tmp_path, offset):
    lib, x = twins[0], torch.randn(8)
    (tmp_path / "archive").write_bytes(bytes(offset) + lib.weights_file.read_bytes() + b"more")
    native = NativeLibrary(str(lib.build()), lib.name)
    session = native.open_model(str(tmp_path / "archive"), offset).session()
    assert session.run("forward", [x])[0].tolist() == lib(x).tolist()
