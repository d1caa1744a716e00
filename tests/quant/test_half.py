"""float16 and bfloat16, as weights and at the boundary."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import torchferry
from tests.support.oracle import assert_matches, compile_and_compare, randomise_norms
from torchferry.bindings.python.tensor import Tensor, view_of
from torchferry.check.tolerance import relative_error
from torchferry.halves import as_array

HALVES = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def every_value(half):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(half)


@HALVES
def test_conversions_round_as_pytorch_does(half):
    def convert(narrow, wide):
        return (
            narrow.float(),
            wide.to(half),
            wide.to(half).float(),
            torch.full((2,), 0.1, dtype=half),
        )

    exact = every_value(half).float()
    ties = ((exact[1:].double() + exact[:-1].double()) / 2).float()
    beside = [ties.nextafter(torch.tensor(end)) for end in (-torch.inf, torch.inf)]
    wide = torch.cat([exact, ties, *beside, torch.tensor([65519.99, 65520, 1e-45, 3.4e38])])
    lib = torchferry.compile(convert, (torch.ones(2**16, dtype=half), torch.randn(len(wide))))
    for portable in (False, True):
        got = lib.session(portable=portable)(every_value(half), wide)
        assert_same(got, convert(every_value(half), wide))
    assert lib.verify("android-arm64" if half == torch.float16 else "host").error == 0


@HALVES
def test_what_meets_a_half_is_rounded_to_it(half):
    edges = torch.tensor([0.1, 0.3, 0.7], dtype=half)

    def model(x, n):
        return {
            "numbers": [x == 0.1, x >= 0.3, x <= 0.7, x != torch.tensor(0.1), x == n[3].item()],
            "tensors": [x == n, n > x, x == x.float(), x.half() == x[0].bfloat16()],
            "searches": [torch.isin(x, 0.1), torch.bucketize(0.3, x[:3], right=True)],
            "moves": [torch.cat([x, n]).float(), torch.where(x < 0, x, n).float()],
            "branch": torch.ops.higher_order.cond(
                n[0] > 0, lambda e: (e != 0.1,), lambda e: (e == 0.3,), (edges,)
            ),
        }

    x, n = torch.tensor([0.1, 0.3, 0.7, 2049], dtype=half), torch.tensor([0, 70001, 1, 2049])
    lib = torchferry.compile(model, (torch.arange(4.0, dtype=half), torch.ones(4).long()))
    assert_same(lib(x, n), model(x, n))


class Upcasting(nn.Module):
    def __init__(self, half):
        super().__init__()
        self.table = nn.Embedding(500, 64, dtype=half)
        self.weight = nn.Parameter(torch.randn(300, 64).to(half))

    def forward(self, ids):
        return nn.functional.linear(self.table(ids).float(), self.weight.float())


@HALVES
def test_half_weights_stay_half_and_give_eagers_answer(half):
    lib = compile_and_compare(Upcasting(half), lambda: (torch.randint(500, (3, 7)),))
    assert lib.signature["weights"]["bytes"] < 2.1 * 800 * 64


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(16, 64, 3), nn.BatchNorm2d(64), nn.SiLU())
        self.layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)

    def forward(self, x):
        return self.layer(self.stem(x).flatten(2).mT)


@HALVES
def test_a_half_model_is_computed_in_float32(half):
    model = randomise_norms(Network()).to(half)
    with pytest.warns(UserWarning, match="does it in float32"):
        lib = torchferry.compile(model, (torch.randn(2, 16, 6, 5).to(half),))
    x = torch.randn(2, 16, 6, 5).to(half)
    got, exact = lib(x), copy.deepcopy(model).float()(x.float()).detach()
    assert got.dtype == half
    largest = float(exact.abs().max())
    rounding = torch.finfo(half).eps / 2
    torch.testing.assert_close(got.float(), exact, rtol=rounding, atol=1e-4 * largest)
    assert lib.signature["weights"]["bytes"] < 2.3 * sum(p.numel() for p in model.parameters())


@HALVES
@pytest.mark.newest_torch
def test_recurrent_layers_after_other_layers_of_a_half_model(half):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.lstm, self.gru = nn.Embedding(9, 4), nn.LSTM(4, 5), nn.GRU(5, 3)

        def forward(self, ids):
            return self.gru(self.lstm(self.table(ids))[0])[0].float()

    model, ids = Tagger().eval().to(half), torch.randint(9, (6, 2))
    with pytest.warns(UserWarning, match="does it in float32"):
        lib = torchferry.compile(model, (torch.randint(9, (6, 2)),))
    assert_matches(lib(ids), model.float()(ids))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: (x.half() + 1536) - 1536,
        lambda x: x * torch.arange(1000, 1004).bfloat16().sin(),
    ],
)
def test_a_model_that_rests_on_its_rounding_is_refused(model):
    with pytest.raises(torchferry.UnsupportedError, match="rests on rounding to half precision"):
        torchferry.compile(model, (torch.tensor([0.4, -0.3, 0.7, 0.9]),))


def test_half_state_is_refused():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2, dtype=torch.float16))

        def forward(self, x):
            return self.total.copy_(x).float()

    with pytest.raises(torchferry.UnsupportedError, match=r"state total: .* float32"):
        torchferry.compile(Total(), (torch.randn(2),))


@HALVES
def test_half_outputs_may_differ_in_the_last_place_only(half):
    expected = torch.tensor([1.5, -300, 0.9], dtype=half)
    one_off, two_off = ((expected.view(torch.int16) + n).view(half) for n in (1, 2))
    assert relative_error("y", as_array(one_off), as_array(expected)) == 0
    with pytest.raises(torchferry.MismatchError):
        relative_error("y", as_array(two_off), as_array(expected))


@HALVES
def test_the_binding_converts_numbers_without_numpy(half):
    name, numbers = str(half).removeprefix("torch."), torch.randn(2, 50) * 100
    numbers[0, :3] = torch.tensor([torch.nan, -torch.inf, 1e-7])
    tensor, expected = Tensor(numbers.tolist(), (2, 50), name), numbers.to(half).float()
    assert_same(torch.tensor(tensor.tolist()), expected)
    assert_same(torch.from_numpy(np.asarray(tensor)).float(), expected)
    assert_matches(torch.tensor(pickle.loads(pickle.dumps(tensor)).tolist()), expected)
    assert Tensor(tensor, (100,), name).data == tensor.data
    assert view_of(as_array(numbers.to(half)), name, (2, 50))[1] == name
    with pytest.raises(ValueError, match=f"range of {name}"):
        Tensor([3.4e38], (1,), name)
