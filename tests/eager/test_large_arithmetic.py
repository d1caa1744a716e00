"""Arithmetic on tensors large enough for the native library and its threads."""

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, on_ours, seeded

SHAPE = 3, 131, 257
OPERANDS = {
    "alike": lambda x, y: (x, y),
    "permuted": lambda x, y: (x.permute(1, 0, 2), y.permute(1, 0, 2)),
    "unlike": lambda x, y: (x, y.mT.contiguous().mT),
    "with gaps": lambda x, y: (x[:, 1:], y[:, 1:]),
    "broadcast": lambda x, y: (x, y[0]),
    "the same": lambda x, y: (y, y),
}


@pytest.mark.parametrize("operands", OPERANDS)
@pytest.mark.parametrize("suffix", ["", "_"])
def test_elementwise(operands, suffix):
    arrange = OPERANDS[operands]

    def results():
        def apply(name, arguments, **options):
            x, y = arrange(seeded(*SHAPE), seeded(*SHAPE, seed=1).abs() + 1)
            return getattr(x, name + suffix)(*arguments(y), **options)

        return [
            *(apply(name, lambda y: [y]) for name in ("add", "sub", "mul", "div")),
            *(apply(name, lambda y: [0.3]) for name in ("add", "sub", "mul", "div")),
            *(apply(name, lambda y: [y], alpha=-2) for name in ("add", "sub")),
            *(apply(name, lambda y: [y * 2, y], value=0.3) for name in ("addcmul", "addcdiv")),
            *(apply("lerp", lambda y, by=by: [y, by]) for by in (0.1, 0.9)),
            apply("sqrt", lambda y: []),
        ]

    assert_same(results)


def test_operands_that_overlap_the_target_are_read_first():
    def shifted():
        x, y = seeded(70_001), seeded(70_001)
        return x[1:].add_(x[:-1]), y[1:].add_(y[:-1], alpha=1.0), seeded(70_001)

    plain, scaled, before = on_ours(shifted)
    np.testing.assert_array_equal(plain, before[1:] + before[:-1])
    np.testing.assert_array_equal(scaled, plain)


def test_fused_updates_count_as_writes():
    def versions():
        x, y = torch.ones(3), torch.ones(3)
        return x.add_(y, alpha=2).lerp_(y, 0.5).addcmul_(y, y).addcdiv_(y, y)._version

    assert_same(versions)


@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 1), (2, 1), (0, 2), (0, 1, 2)])
def test_sums(dims):
    def sums():
        x = seeded(*SHAPE) + 5
        return x.sum(dims), x.double().sum(dims, keepdim=True)

    assert_same(sums)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log", "expm1", "log1p", "sqrt", "tanh", "sigmoid"])
def test_elementary_functions_are_good_to_a_few_units(name, dtype):
    sizes = np.concatenate([np.geomspace(1e-44, 1e38, 20_000), np.linspace(0, 100, 20_000)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(dtype)
    ours = on_ours(lambda: getattr(torch, name)(torch.from_numpy(x)))
    exact = getattr(torch, name)(torch.from_numpy(x).double()).to(getattr(torch, dtype)).numpy()
    limits = np.finfo(dtype)
    np.testing.assert_allclose(ours, exact, rtol=3 * limits.eps, atol=limits.tiny)


@pytest.mark.parametrize("bounds", [(None, 0.5), (-1, None), (1, -1), (float("nan"), 1)])
def test_clamp(bounds):
    assert_same(lambda: seeded(5000).log().clamp(*bounds))
