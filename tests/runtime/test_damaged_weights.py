"""A weights file that is damaged before it is loaded, or changes afterwards."""

import ctypes
import itertools
import os
import random
import shutil
import sys

import pytest
import torch
from torch import nn

import torchferry
from tests.support import needs
from torchferry.bindings.python import abi, errors
from torchferry.bindings.python.native import NativeLibrary
from torchferry.emulate import Call
from torchferry.targets import TARGETS

IDS = torch.tensor([3, 1])
writes_loaded_files = pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids it")


class Model(nn.Module):
    """Large enough for threads to check it, and most of it in rows that no call reads."""

    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(36_000, 64), nn.Linear(64, 64)
        self.register_buffer("calls", torch.ones(()))

    def forward(self, ids):
        self.calls += 1
        return self.linear(self.table(ids)) * self.calls


@pytest.fixture(scope="module")
def lib():
    """In several segments, with padding between them."""
    return torchferry.compile(Model(), (IDS,), weights="file", max_buffer_bytes=3_500_000)


@pytest.fixture(scope="module")
def native(lib):
    return NativeLibrary(str(lib.build()), lib.name)


@pytest.fixture
def path(lib, tmp_path):
    return shutil.copy(lib.weights_file, tmp_path / "copy")


def flip(path, *bits):
    """In place, and with the file's times put back."""
    before = os.stat(path)
    with open(path, "r+b", buffering=0) as file:
        for at, bit in (divmod(one, 8) for one in bits):
            file.seek(at)
            byte = file.read(1)[0]
            file.seek(at)
            file.write(bytes([byte ^ 1 << bit]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def answer(session):
    return session.run("forward", [IDS])[0].tolist()


@pytest.mark.parametrize("offset", [0, 4099])
def test_any_flipped_bit_is_refused(native, path, offset):
    size, dice = path.stat().st_size, random.Random(0)
    path.write_bytes(bytes(offset) + path.read_bytes())
    edges = [at + step for at in range(1 << 16, size, 1 << 16) for step in (-1, 0)]
    places = [64, size - 1, *edges, *dice.sample(range(64, size), 50)]
    flips = [[8 * at + dice.randrange(8)] for at in places] + [[1024 + bit] for bit in range(64)]
    flips += [[1087, 1087 + 128 * rows] for rows in (1, 2, 512)]  # signs, which plain sums lose
    for bits in flips[:: 7 if offset else 1]:
        flip(path, *(8 * offset + bit for bit in bits))
        with pytest.raises(errors.Error, match="copy: damaged") as raised:
            native.open_model(str(path), offset)
        assert raised.value.status == abi.BAD_WEIGHTS
        flip(path, *(8 * offset + bit for bit in bits))
    native.open_model(str(path), offset)


def test_parts_that_have_changed_places_are_refused(native, path):
    good = path.read_bytes()
    for size in (8, 16, 4096, 1 << 16, 1 << 20):
        first, second, rest = (size * n + (1 << 20) for n in range(3))
        path.write_bytes(good[:first] + good[second:rest] + good[first:second] + good[rest:])
        with pytest.raises(errors.Error, match="damaged"):
            native.open_model(str(path))


@pytest.mark.parametrize("name", ["ios-sim-x86_64", "android-armv7", "windows-arm64"])
def test_other_targets_refuse_a_flipped_bit(lib, path, name):
    runner, calls = needs.runner_or_skip(TARGETS[name]), [Call("forward", lib.example_inputs())]
    assert runner.run(lib.build(name), lib.name, calls, path).outputs
    flip(path, 8 * 5_000_000)
    for is_lent in (False, True):
        with pytest.raises(torchferry.UsageError, match="damaged"):
            runner.run(lib.build(name), lib.name, calls, path, lends_weights=is_lent)


@writes_loaded_files
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: flip(path, 8 * 5_000_000), "overwritten"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "overwritten"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "cut short"),
    ],
)
def test_a_file_that_changes_is_an_error_until_it_is_put_back(lib, native, path, spoil, message):
    model, untouched = native.open_model(str(path)), lib.session()._native
    session, was_reset = model.session(), model.session()
    first = answer(untouched)
    assert answer(session) == first
    spoil(path)
    was_reset.reset()
    for use in (lambda: answer(session), lambda: answer(was_reset), model.session):
        with pytest.raises(errors.Error, match=message):
            use()

    shutil.copy(lib.weights_file, path)
    assert answer(session) == answer(untouched)
    with pytest.raises(errors.Error, match="reset again"):
        answer(was_reset)
    was_reset.reset()
    assert answer(was_reset) == first


@writes_loaded_files
def test_a_file_that_changes_during_a_call_gives_no_answer(native, path):
    session, steps = native.open_model(str(path)).session(), itertools.count()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
    def observer(*_):
        if not next(steps):
            flip(path, 8 * 5_000_000)

    session.observe(observer)
    with pytest.raises(errors.Error, match="overwritten"):
        answer(session)
    flip(path, 8 * 5_000_000)
    with pytest.raises(errors.Error, match="changed during a call"):
        answer(session)


@writes_loaded_files
@pytest.mark.parametrize(
    "act",
    [
        os.remove,
        os.utime,
        lambda path: path.chmod(0o400),
        lambda path: path.rename(path.with_name("moved")),
        lambda path: shutil.copy(__file__, path.with_name("new")).replace(path),
        lambda path: path.write_bytes(path.read_bytes()),
    ],
)
def test_whatever_leaves_the_contents_alone_does_no_harm(lib, native, path, act):
    model = native.open_model(str(path))
    session = model.session()
    act(path)
    assert answer(session) == answer(model.session()) == answer(lib.session()._native)


@writes_loaded_files
def test_training_can_be_saved_after_its_file_is_lost(tmp_path):
    model, batch = nn.Linear(3, 2), (torch.randn(4, 3), torch.randn(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    lib = torchferry.compile_training(model, nn.MSELoss(), optimizer, batch, weights="file")
    lib.step(*batch)
    lib.save(tmp_path / "before")
    lib.weights_file.write_bytes(b"")
    with pytest.raises(torchferry.Error, match="cut short"):
        lib.step(*batch)
    lib.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_check_leaves_no_descriptor_and_no_unused_rows_in_memory(native, path):
    def resident_bytes():
        with open("/proc/self/smaps") as file:
            mappings = file.read().split(str(path))[1:]
        return sum(1024 * int(one.split("Rss:")[1].split()[0]) for one in mappings)

    descriptors = len(os.listdir("/proc/self/fd"))
    model = native.open_model(str(path))
    assert resident_bytes() < path.stat().st_size * 3 // 4
    del model
    assert len(os.listdir("/proc/self/fd")) == descriptors
