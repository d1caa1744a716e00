"""max_buffer_bytes: weights in segments, tables in parts, and state in allocations of its own."""

import mmap
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import torchferry
from tests.support.oracle import assert_matches
from torchferry.bindings.python import errors
from torchferry.bindings.python.native import NativeLibrary

LIMIT = 80_000


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(1001, 24), nn.Linear(24, 1001)
        self.head.weight = self.table.weight
        self.register_buffer("start", torch.ones(24))
        self.register_buffer("seen", torch.zeros(1001))

    def forward(self, ids):
        x = self.table(ids) * self.start.mul_(1.5)
        return self.head(x), self.seen.index_add_(0, ids, torch.ones(2))[ids]


@pytest.fixture(scope="module")
def built():
    model = Tied()
    ids = torch.tensor([3, 500])
    return model, torchferry.compile(model, (ids,), weights="file", max_buffer_bytes=LIMIT)


def test_tables_in_parts_and_blank_state_give_eager_s_answers(built):
    model, lib = built
    assert lib.signature["largest_buffer_bytes"] <= LIMIT < lib.signature["weights"]["bytes"]
    calls = [torch.tensor(ids) for ids in ([831, 832], [1000, 0], [831, 1000])]
    with torch.no_grad():
        expected = [model(ids) for ids in calls]
    for _ in range(2):
        assert_matches([lib(ids) for ids in calls], expected)
        lib.reset()
    with pytest.raises(torchferry.InputError, match="1001"):
        lib(torch.tensor([0, 1001]))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("offset", [0, 1, 4104])
def test_each_segment_is_mapped_by_itself(built, tmp_path, offset):
    lib, ids, path = built[1], torch.tensor([1000, 7]), tmp_path / "archive"
    path.write_bytes(bytes(offset) + lib.weights_file.read_bytes())
    native = NativeLibrary(str(lib.build()), lib.name)
    session = native.open_model(str(path), offset).session()
    assert session.run("forward", [ids])[0].tolist() == lib.session()(ids)[0].tolist()
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line]
    spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines]
    assert len(spans) > 1 or offset == 1  # unaligned weights are copied
    assert all(end - start <= LIMIT + offset + mmap.PAGESIZE for start, end in spans), lines
    path.write_bytes(lib.weights_file.read_bytes()[:-1])
    with pytest.raises(errors.Error, match="truncated"):
        native.open_model(str(path))


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (nn.Conv2d(64, 64, 3), torch.ones(1, 64, 3, 3), "a weight, .* needs 147,456 bytes"),
        (nn.Tanh(), torch.ones(40_000), "the working memory needs 160,000 bytes"),
    ],
)
def test_what_cannot_be_split_is_refused(model, x, message):
    with pytest.raises(torchferry.UnsupportedError, match=message):
        torchferry.compile(model, (x,), max_buffer_bytes=LIMIT)
    with pytest.raises(torchferry.UsageError, match="max_buffer_bytes must be"):
        torchferry.compile(model, (x,), max_buffer_bytes=256)
