"""TorchScript's numbers and text, where they come from data or from a dynamic size."""

import math

import pytest
import torch
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_runs_like

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
LENGTH = ({0: Dim("n", min=2, max=9)},)


def test_numbers_from_data_are_copied_typed_and_compared_as_numbers():
    @torch.jit.script
    def script(x, ids):
        n, share, own = int(ids[0]), float(x[0]), x.clone()
        torch.tensor(n).add_(1)
        torch.as_tensor(n).add_(2)
        torch.as_tensor(own).add_(3)
        tests = torch.tensor([n == 16777216.0, n != 16777216.0])
        return ids + n, own, tests, torch.tensor(share), torch.as_tensor(share, dtype=torch.float64)

    lib = torchferry.compile(script, (torch.randn(3), torch.arange(3)))
    assert_runs_like(lib, script, torch.randn(3), torch.tensor([2**24 + 1, 0, 1]))


def test_floats_from_data_follow_torchscripts_own_arithmetic():
    @torch.jit.script
    def script(x):
        a, b = float(x[0]), float(x[1])
        numbers = [max(a, b), min(a, b), max([a, b]), min([a, b]), max(a, 0.5), a // b, a % b]
        return torch.tensor(numbers, dtype=torch.float64), torch.tensor(
            [int(x[2]), math.floor(float(x[3]))]
        )

    lib = torchferry.compile(script, (torch.tensor([3.3, 2.1, 1.5, -1.5]).double(),))
    for pair in ([math.nan, 1], [1, math.nan], [1, 0.1], [-1e-20, 1], [math.inf, -3], [-2.5, 2]):
        x = torch.tensor([*pair, 7.9, -7.1], dtype=torch.float64)
        torch.testing.assert_close(lib(x), script(x), equal_nan=True)
    for bad in ([math.nan, 1], [1e30, 1], [1, math.inf]):
        x = torch.tensor([1, 1, *bad], dtype=torch.float64)
        with pytest.raises(RuntimeError):
            script(x)
        with pytest.raises(torchferry.InputError, match="fits an int"):
            lib(x)


def test_known_values_print_as_in_torchscript():
    @torch.jit.script
    def script(x):
        results = {f"{gain} {gain > 1} {[1, 2]}": x * gain for gain in [0.5, 2.0]}
        results["{}{}".format("{}", 3)] = x
        assert x.size(0) < 10, "too long: " + ", ".join([str(x.size(0)), f"{x}"])
        return results

    lib = torchferry.compile(script, (torch.randn(3),), dynamic_shapes=LENGTH)
    assert_runs_like(lib, script, torch.randn(4))


def test_a_printed_size_may_decide_nothing():
    @torch.jit.script
    def script(x):
        return x * 2 if "n" + str(x.size(0)) == "n4" else x

    with pytest.raises(torchferry.UnsupportedError, match="only as a message"):
        torchferry.compile(script, (torch.randn(3),), dynamic_shapes=LENGTH)


def test_a_number_from_data_is_not_taken_for_a_tensor():
    @torch.jit.script
    def number(x):
        item: int | float = float(x[0])
        if x.dim() == 1:
            item = int(x[0])
        return x + 1 if isinstance(item, int) else x

    @torch.jit.script
    def either(x):
        item: int | torch.Tensor = x
        if x.dim() == 1:
            item = int(x[0])
        return x + 1 if isinstance(item, int) else x

    assert_runs_like(torchferry.compile(number, (torch.randn(3),)), number, torch.randn(3))
    with pytest.raises(torchferry.UnsupportedError, match="cannot be told from a tensor"):
        torchferry.compile(either, (torch.randn(3),))
