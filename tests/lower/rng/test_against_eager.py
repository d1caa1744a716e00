"""Random operators beside eager PyTorch, when it is given the library's draws."""

import importlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support.oracle import assert_matches
from tests.support.wheels import unpack
from torchferry.check.rng_replay import library_rng

aten = torch.ops.aten


def in_either_type(p):
    return {
        "rand": torch.rand(p.shape, dtype=p.dtype),
        "randn_like": torch.randn_like(p.T),
        "uniform": p.clone().uniform_(-2, 5),
        "normal": torch.normal(p[:1], p),
        "gamma": torch._standard_gamma(p * 4),
        "dirichlet": torch._sample_dirichlet(p * 4),
    }


def everything(p):
    """`p` holds probabilities."""
    torch.rand(3)  # unused, and yet it moves the generator on
    heads = p[None, None]
    return {
        "float32": in_either_type(p),
        "float64": in_either_type(p.double()),
        "twice": torch.randn(4) - torch.randn(4, generator=None),
        "read twice": (noise := torch.rand_like(p)) @ noise.T,
        "cropped": torch.rand_like(p)[:, 2],
        "of constants": torch.poisson(torch.full((4,), 3.0)),
        "normal": [torch.normal(p, 2.0), torch.normal(1.0, p), torch.normal(1.0, 2.0, ())],
        "in a view": p.clone().T[1:].normal_(3, 2),
        "exponential": p.clone().exponential_(3),
        "cauchy": p.clone().cauchy_(1, 2).atan(),
        "log_normal": p.clone().log_normal_(1, 0.5),
        "geometric": p.long().geometric_(0.2),
        "bernoulli": [torch.bernoulli(p), torch.bernoulli(p, 0.3), p.bool().bernoulli_(p[0])],
        "randint": [torch.randint(7, p.shape), torch.randint(-(2**63), 2**62, (9,))],
        "randint_like": [torch.randint_like(p, 3, 9), p.int().random_(5)],
        "randperm": torch.randperm(p.shape[0]),
        "poisson": torch.poisson(p * 30),
        "binomial": torch.binomial(torch.full_like(p, 60), p),
        "multinomial": [torch.multinomial(p, 3), torch.multinomial(p, 9, replacement=True)],
        "dropout": [F.dropout(p, chance) for chance in (0.0, 1.0, 0.3)],
        "native_dropout": aten.native_dropout(p, 0.3, True),
        "other dropouts": [F.dropout1d(p[None], 0.5), F.alpha_dropout(p, 0.2, True)],
        "rrelu": F.rrelu(p - 0.5, training=True),
        "attention": F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.3),
    }


@pytest.fixture(scope="module")
def lib():
    rows = torch.export.Dim.DYNAMIC(min=2, max=3000)
    return torchferry.compile(everything, (torch.rand(7, 5),), dynamic_shapes=[{0: rows}])


@pytest.mark.parametrize(("rows", "seed"), [(2, 5), (600, 2**63 - 1)])
@pytest.mark.newest_torch
def test_successive_calls_draw_what_eager_is_given(lib, rows, seed):
    p = torch.rand(rows, 5)
    with library_rng(seed):
        expected = [everything(p), everything(p)]
    results = []
    for options in ({}, {"threads": 3}, {"portable": True}):
        with lib.session(**options) as session:
            session.seed(seed)
            results.append([session(p), session(p)])
        assert_matches(results[-1], expected, str(options))
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)
    torch.testing.assert_close(results[2][0]["float64"], expected[0]["float64"], rtol=1e-11, atol=0)


def test_seeds(lib):
    def draw():
        return lib(torch.full((2, 5), 0.5))["twice"].tolist()

    lib.seed(2)
    first, second = draw(), draw()
    lib.seed(1)
    other = draw()
    assert len({*first, *second, *other}) == 12
    lib.seed(1)
    assert draw() == other
    lib.reset()
    assert (draw(), lib.initial_seed()) == (other, 1)
    lib.seed(2)
    assert draw() == first
    with pytest.raises(torchferry.InputError, match="standard deviation"):
        lib(torch.full((2, 5), math.nan))
    assert draw() == second
    for bad in (-1, 2**63, 1.5, None):
        with pytest.raises(torchferry.InputError, match="seed: expected an integer"):
            lib.seed(bad)
    assert [one["name"] for one in lib.signature["procedures"]] == [
        "random.seed",
        "random.initial_seed",
    ]


def test_without_a_seed_each_session_and_reset_draws_anew_and_says_how_to_repeat_it(lib):
    p, first, second = torch.full((2, 5), 0.5), lib.session(), lib.session()
    seeds = set()
    for session in (first, second, first):
        got = session(p)
        seeds.add(session.initial_seed())
        with library_rng(session.initial_seed()):
            assert_matches(got, everything(p))
        session.reset()
    assert len(seeds) == 3


class Walk(nn.Module):
    def forward(self, x, steps):
        def step(count, y):
            torch.rand(2)
            moved = torch.cond(y.sum() > 0, lambda: y - torch.rand(3), lambda: y + 1)
            return count + 1, moved + torch.randn(3)

        _, end = torch.while_loop(lambda count, _: count < steps, step, (steps * 0, x))
        return end, torch.rand(2)

    def seed(self, x):
        return F.dropout(x, 0.5, training=True), torch.rand(2)


@pytest.fixture(scope="module")
def walk():
    rows = [{0: torch.export.Dim("rows", min=0, max=9)}]
    methods = {"seed": torchferry.Method((torch.ones(4),), dynamic_shapes=rows)}
    examples = torch.zeros(3), torch.tensor(2)
    return torchferry.compile(Walk(), examples, name="walk", methods=methods)


def test_branches_and_loops_draw_each_time_they_run(walk):
    x, session = torch.randn(3), walk.session()
    with library_rng(session.initial_seed()):
        expected = [Walk()(x, torch.tensor(steps)) for steps in (9, 0, 4)]
    assert_matches([session(x, torch.tensor(steps)) for steps in (9, 0, 4)], expected)


def test_a_method_named_seed_comes_first(walk):
    walk.reset()
    with library_rng(walk.initial_seed()):
        for x in (torch.ones(0), torch.ones(8)):
            expected = Walk().seed(x)
            assert_matches(walk.seed(x), expected)


def test_seeding_in_wheels(walk, tmp_path, monkeypatch):
    noise = torchferry.compile(lambda x: x + torch.randn_like(x), (torch.zeros(3),), name="noise")
    for library in (noise, walk):
        unpack(library.package("wheel", out=tmp_path)[0], tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    package, x = importlib.import_module("noise"), torch.ones(3)
    with package.load() as model, library_rng(7):
        model.seed(7)
        assert_matches(torch.tensor(model(x).tolist()), x + torch.randn_like(x))
        with pytest.raises(package.Error, match="seed: expected an integer"):
            model.seed(-1)
    with importlib.import_module("walk").load() as model, library_rng(model.initial_seed()):
        assert_matches(tuple(torch.tensor(one.tolist()) for one in model.seed(x)), Walk().seed(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.filterwarnings("ignore:.*float32")
def test_the_check_leaves_eager_branches_working(dtype):
    def branching(x):
        y = x + torch.rand(3) if dtype == torch.float32 else x
        return torch.cond(y.sum() > 0, torch.abs, torch.neg, (y,))

    torch.compiler.reset()
    torchferry.compile(branching, (torch.ones(3, dtype=dtype),))
    assert branching(torch.full((3,), -9, dtype=dtype)).min() >= 8
