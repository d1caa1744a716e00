"""Where tracing would take another path than eager, the library is right or the build refused."""

import contextlib
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.compiler import is_exporting
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_matches, assert_runs_like
from torchferry.lower.table import LOWERINGS

X = torch.tensor([1.0, -3, 2])
HUGE = 1e9
"""No made-up input reaches it."""


def catching(x):
    try:
        if x.abs().max() > HUGE:
            x = x / x.abs().max()
    except Exception:
        pass
    return x * 2


def catching_a_number(x):
    scale = 2
    with contextlib.suppress(RuntimeError):
        scale = 1 if x.max().item() > HUGE else 2
    return x * scale


def catching_numpy(x):
    try:
        return x * float(np.any(x.numpy() < HUGE))
    except RuntimeError:
        return x * 1.0


@pytest.mark.parametrize("model", [catching, catching_a_number, catching_numpy])
@pytest.mark.newest_torch
def test_an_except_that_swallows_the_tracers_error(model):
    with pytest.raises(torchferry.UnsupportedError, match=r"(?s)catches an error.*HUGE"):
        torchferry.compile(model, (X,))


def guarded(x):
    if not torch.compiler.is_compiling() and x.abs().max() > HUGE:
        x = x.clamp(-HUGE, HUGE)
    return x * 2


def guarded_twice(x):
    if not is_exporting() and x.min() < -HUGE and x.max().item() > HUGE:
        x = x.clamp(-HUGE, HUGE)
    return x * 2


def guarded_by_type(x):
    return x * 0 if type(x) is torch.Tensor and x.max() > HUGE else x * 2


def guarded_by_count(x):
    return x * 0 if not torch.compiler.is_compiling() and len(x[x > HUGE]) else x * 2


@pytest.mark.parametrize("model", [guarded, guarded_twice, guarded_by_type, guarded_by_count])
def test_a_test_of_values_that_only_eager_makes(model):
    with pytest.raises(torchferry.UnsupportedError, match=r"(?s)while tracing.*HUGE"):
        torchferry.compile(model, (X,))


@pytest.mark.newest_torch
def test_code_that_asks_gets_eagers_answer():
    def model(x):
        n = x.shape[0]
        y = x if torch.compiler.is_compiling() else x.clamp(max=HUGE)
        y = y.clamp(min=-HUGE) if type(y) is torch.Tensor and isinstance(int, type) else y
        return y.sum(0) / (n if isinstance(n, int) else 4) + isinstance(n, torch.SymInt)

    lib = torchferry.compile(model, (torch.randn(4, 3),), dynamic_shapes=({0: Dim("n", max=9)},))
    assert_runs_like(lib, model, torch.randn(9, 3) * 1e12)


def test_eager_may_validate_and_log_what_tracing_does_not():
    def model(x):
        if not torch.compiler.is_compiling():
            assert x.isfinite().all()
            if x.max().item() > HUGE:
                print("loud", x.mean())
        return torch.cond(x.sum() > 0, lambda y: y * is_exporting() * 0 + y, torch.neg, (x,))

    assert_runs_like(torchferry.compile(model, (X,)), model, torch.randn(3))


@pytest.mark.parametrize("mask", [[1, 1, 1], [1, 1, 0]])
def test_a_shortcut_for_a_full_mask_is_checked(mask):
    def model(x, mask, gain):
        if not torch.compiler.is_compiling() and mask.all():
            return x.mean() * gain
        return (x * mask).sum() / mask.sum()

    lib = torchferry.compile(model, (X, torch.tensor(mask), 1))
    assert_runs_like(lib, model, torch.randn(3), torch.tensor([0, 1, 1]), 1)
    with pytest.raises(torchferry.MismatchError):
        torchferry.compile(model, (X + 1, torch.tensor(mask), 2))


def windowed(x):
    return x[:, -8:].sum(1) if x.shape[0] == 1 and x.shape[1] > 8 else x.sum(1)


def at_one_width(x):
    return x.sum(1) * (2 if x.shape[0] == 1 and x.shape[1] == 137 else 1)


def by_type(x):
    return x.sum(1) / (x.shape[1] if x.shape[1].__class__ is int else 3)


def with_another_result(x):
    return x + 1 if x.shape[0] > 1 else (x + 1, x)


@pytest.mark.parametrize(
    ("model", "where"),
    [
        (windowed, "at n = 1, m = 500"),
        (at_one_width, "at n = 1, m = 137"),
        (by_type, "at m = 1"),
        (with_another_result, "at n = 1: eager returns 2 values"),
    ],
)
def test_a_branch_on_sizes_that_tracing_misses(model, where):
    dims = ({0: Dim("n", min=1, max=16), 1: Dim("m", min=1, max=500)},)
    with pytest.raises(torchferry.MismatchError, match=where):
        torchferry.compile(model, (torch.randn(2, 3),), dynamic_shapes=dims)


def test_a_branch_on_two_sizes_of_one_and_a_third():
    def model(x):
        return x * (2 if x.shape[:2] == (1, 1) and x.shape[2] > 8 else 1)

    dims = ([Dim(name, min=1, max=16) for name in "abc"],)
    with pytest.raises(torchferry.MismatchError, match="at a = 1, b = 1, c = 16"):
        torchferry.compile(model, (torch.randn(2, 3, 4),), dynamic_shapes=dims)


def test_a_size_that_the_model_rejects_is_rejected():
    def model(x):
        assert x.shape[0] > 1
        return x - x.mean()

    lib = torchferry.compile(model, (X,), dynamic_shapes=({0: Dim("n", max=9)},))
    assert_runs_like(lib, model, torch.randn(2))
    for size in (0, 1):
        with pytest.raises(torchferry.InputError, match=f"got n = {size}"):
            lib(torch.ones(size))


def writing_to_a_reshape(x):
    y = x + 1
    y.reshape(-1).mul_(2)
    return y


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (writing_to_a_reshape, (4, 8)),
        (lambda x: x * x.stride(0), (4,)),
        (lambda x: x * x.is_contiguous(memory_format=torch.channels_last), (2, 3, 4, 5)),
    ],
)
def test_an_answer_that_hangs_on_strides(model, shape):
    with pytest.raises(torchferry.UnsupportedError, match=r"x = x\.contiguous\(\)"):
        torchferry.compile(model, (torch.randn(shape),))


def test_the_advice_about_strides_works():
    lib = torchferry.compile(lambda x: writing_to_a_reshape(x.contiguous()), (torch.randn(4, 8),))
    x = torch.randn(8, 4).T
    assert_matches(lib(x), (x + 1) * 2)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("mask_check", [True, False])
def test_the_padded_rows_of_a_transformer_encoder(mask_check):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    norm = nn.LayerNorm(8)
    nn.init.normal_(norm.bias)
    model = nn.TransformerEncoder(layer, 1, norm, mask_check=mask_check).eval()
    n = {1: Dim("n", min=1, max=9)}
    lib = torchferry.compile(
        model,
        (torch.randn(2, 4, 8),),
        {"src_key_padding_mask": torch.zeros(2, 4, dtype=torch.bool)},
        dynamic_shapes={"src": n, "src_key_padding_mask": n},
    )
    for rows in ([[0, 0, 0, 1, 1], [0, 0, 0, 0, 1]], [[0, 1, 0, 0, 1], [0, 0, 0, 0, 0]]):
        mask = torch.tensor(rows, dtype=torch.bool)
        assert_runs_like(lib, model, torch.randn(2, 5, 8), src_key_padding_mask=mask)


@pytest.mark.newest_torch
def test_a_mask_of_floats_that_the_fast_path_misreads():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with pytest.raises(torchferry.MismatchError, match=r"set_fastpath_enabled\(False\)"):
        torchferry.compile(layer, (torch.randn(2, 4, 8), torch.randn(4, 4).triu(1)))
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_fault_that_the_examples_do_not_show(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "aten.tanh.default", LOWERINGS["aten.sin.default"])
    with pytest.raises(torchferry.MismatchError, match=r"(?s)on other values.*aten\.tanh"):
        torchferry.compile(torch.tanh, (torch.zeros(3),))


def test_near_ties_and_cancelling_sums_are_no_fault():
    linear = nn.Linear(256, 256)

    def model(x):
        y = linear(x)
        return (y * 1000).floor(), y.sort()[1], (y - y.mean(1, keepdim=True)).sum(1) + x[:, 0] * 0

    with torch.no_grad():
        linear.bias.copy_(torch.arange(256.0))
    lib = torchferry.compile(model, (torch.zeros(64, 256),))
    assert lib(torch.zeros(64, 256))[1][0].tolist() == list(range(256))


def test_compiles_on_several_threads_take_turns():
    def process():
        flags = torch.compiler.is_compiling(), torch.backends.mkldnn.enabled
        return sys.stderr, flags, nn.TransformerEncoder.forward, torch.get_rng_state().tolist()

    def build(model):
        dims = ({0: Dim("n", max=9)},)
        lib = torchferry.compile(model, (torch.ones(4, 8),), dynamic_shapes=dims)
        results[model] = lib(x), lib.verify(inputs=x)

    models = [nn.Sequential(*(nn.Linear(8, 8) for _ in range(6))) for _ in range(3)]
    x, results = torch.randn(5, 8), {}
    threads, before = [threading.Thread(target=build, args=(m,)) for m in models], process()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert process() == before
    for model in models:
        assert_matches(results[model][0], model(x).detach())
