"""Structures in and out, strided inputs, bad inputs and threads."""

import collections
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_matches

Pair = collections.namedtuple("Pair", "low high")


def test_structures_and_fixed_arguments():
    def model(x, extras, power=2, *, offset, mode="sum"):
        return {"pair": Pair(x**power, extras["b"][0] - extras["a"]), "none": None, "at": [offset]}

    same = torch.ones(3)
    lib = torchferry.compile(model, (same, {"a": same, "b": [same]}, 3), {"offset": same})
    inputs = lib.signature["methods"][0]["inputs"]
    assert [one["name"] for one in inputs] == ["x", "extras_a", "extras_b_0", "offset"]

    x, a, b, offset = torch.randn(4, 3)
    expected = model(x, {"a": a, "b": [b]}, 3, offset=offset)
    assert_matches(lib(x, {"b": [b], "a": a}, 3, offset=offset), expected)
    assert_matches(lib(offset=offset, power=3, extras={"a": a, "b": [b]}, x=x), expected)
    for args, kwargs, message in [
        ((x, {"a": a, "b": [b]}, 4), {}, "power: expected 3"),
        ((x, {"a": a, "b": [b]}), {}, "power: expected 3"),
        ((x, {"a": a}, 3), {}, "extras should be laid out"),
        ((x, {"a": a, "b": [b]}, 3), {"mode": "max"}, "mode was not given at compile time"),
    ]:
        with pytest.raises(torchferry.InputError, match=message):
            lib(*args, offset=offset, **kwargs)


def test_built_in_functions_and_exported_programs():
    x, y = torch.randn(2, 5)
    assert_matches(torchferry.compile(torch.sub, (x, x))(x, y), x - y)
    model = nn.Linear(5, 2)
    assert_matches(torchferry.compile(torch.export.export(model, (x,)))(y), model(y))


def test_strided_inputs_are_read_by_their_strides():
    lib = torchferry.compile(lambda x: x * 2, (torch.randn(2, 3, 4, 5),))
    base = np.arange(2 * 3 * 8 * 5, dtype=np.float32).reshape(2, 3, 8, 5)
    dense = base[:, :, :4].copy()
    misaligned = np.frombuffer(b"\0" + dense.tobytes(), np.float32, offset=1).reshape(dense.shape)
    for x in (
        torch.from_numpy(dense).contiguous(memory_format=torch.channels_last),
        torch.from_numpy(base)[:, :, ::2].requires_grad_(),
        torch.arange(5.0).expand(2, 3, 4, 5),
        base[:, :, 4:],
        dense[::-1, :, ::-1, ::-1],
        np.asfortranarray(dense),
        misaligned,
    ):
        assert lib(x).tolist() == (x * 2).tolist()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 96)
        self.linear = nn.Linear(96, 96)

    def forward(self, ids, weights):
        return self.linear(self.table(ids)) * weights[..., None]


@pytest.fixture(scope="module")
def encoder():
    model, n = Encoder().requires_grad_(False), Dim("n", min=1, max=300)
    return model, torchferry.compile(model, draw(5), dynamic_shapes=({1: n}, {1: n}))


def draw(length):
    return torch.randint(0, 50, (1, length)), torch.randn(1, length)


IDS, WEIGHTS = torch.zeros(1, 3, dtype=torch.int64), torch.ones(1, 3)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((IDS,), r"expected 2 inputs \(ids, weights\): weights is missing"),
        ((IDS, WEIGHTS, WEIGHTS), r"expected 2 inputs \(ids, weights\): too many"),
        ((IDS.int(), WEIGHTS), r"ids: expected int64\[1, n\], got int32\[1, 3\]"),
        ((IDS, WEIGHTS.double()), r"weights: expected float32\[1, n\], got float64"),
        ((IDS, WEIGHTS.half()), r"weights: expected float32.*float16"),
        ((IDS[0], WEIGHTS), r"ids: expected int64\[1, n\], got int64\[3\]"),
        ((IDS.repeat(2, 1), WEIGHTS), r"ids: expected int64\[1, n\], got int64\[2, 3\]"),
        ((IDS, WEIGHTS[:, :2]), r"weights: expected .*; n is 3 in ids"),
        ((IDS.new_zeros(1, 301), WEIGHTS), r"ids: .*; n must be from 1 to 300"),
        ((IDS[:, :0], WEIGHTS[:, :0]), r"ids: .*; n must be from 1 to 300"),
        ((IDS + 50, WEIGHTS), r"ids: expected an index from 0 to 49, got 50, in .*test_calls.py:"),
        ((IDS - 1, WEIGHTS), "ids: expected an index from 0 to 49, got -1"),
        ((IDS + 2**62, WEIGHTS), f"got {2**62}"),
        ((None, WEIGHTS), "ids: "),
        (("text", WEIGHTS), "ids: "),
    ],
)
def test_bad_input_is_named_and_the_session_carries_on(encoder, args, message):
    model, lib = encoder
    with pytest.raises(torchferry.InputError, match=message):
        lib(*args)
    good = draw(7)
    assert_matches(lib(*good), model(*good))


def test_integer_division_by_zero_is_an_error():
    lib = torchferry.compile(lambda x, by: x // by, (torch.tensor([7]), torch.tensor([2])))
    with pytest.raises(torchferry.InputError, match="by: expected a divisor other than zero"):
        lib(torch.tensor([7]), torch.tensor([0]))
    assert lib(torch.tensor([-(2**63)]), torch.tensor([-1])).item() == -(2**63)


@pytest.mark.parametrize("session_count", [1, 2])
def test_calls_from_two_threads(encoder, session_count):
    model, lib = encoder
    sessions = [lib.session(threads=2) for _ in range(session_count)]
    calls = [draw(length) for length in range(300, 0, -3)]
    with ThreadPoolExecutor(2) as pool:
        results = list(
            pool.map(lambda n: sessions[n % session_count](*calls[n]), range(len(calls)))
        )
    assert_matches(results, [model(*call) for call in calls])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_session_works_in_a_forked_child(encoder):
    session, args = encoder[1].session(threads=2), [x.numpy() for x in draw(300)]
    (expected,) = session.run_flat("forward", args)
    child = os.fork()
    if not child:
        status = 1
        try:
            (again,) = session.run_flat("forward", args)
            session.close()
            status = int(not np.array_equal(again, expected))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_bad_thread_counts_and_closed_sessions(encoder):
    lib = encoder[1]
    for threads in (-1, 257, 1.5):
        with pytest.raises(torchferry.Error, match="threads"):
            lib.session(threads=threads)
    with lib.session() as session:
        session(*draw(2))
    with pytest.raises(torchferry.Error, match="closed"):
        session(*draw(2))
