"""A seed gives PyTorch's numbers, and leaves the generator in PyTorch's state."""

import copy
import math
import pickle
import threading

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, on_ours, raised_on_ours, seeded

FLOATS = [torch.float32, torch.float64]
HALVES = [torch.float16, torch.bfloat16]

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of bounds")


def and_the_next(draw, *args):
    """A later draw differs if this one took too much or too little from the generator."""
    return draw(*args), torch.randn(3, dtype=torch.float64)


def layouts(dtype):
    yield from (torch.zeros(size, dtype=dtype) for size in ((), 0, 5, 16, 1301))
    yield torch.zeros(4, 5, 3, dtype=dtype).permute(2, 0, 1)
    yield torch.zeros(6, 10, dtype=dtype)[1:, ::2].t()


FILLS = {
    "uniform": lambda x: x.uniform_(-0.3, 2),
    "normal": lambda x: x.normal_(1, 0.5),
    "log_normal": lambda x: x.log_normal_(0.1, 0.5),
    "exponential": lambda x: x.exponential_(2),
    "cauchy": lambda x: x.cauchy_(1, 2),
    "geometric": lambda x: x.geometric_(0.2),
    "bernoulli": lambda x: x.bernoulli_(0.3),
    "bernoulli_of_each": lambda x: x.bernoulli_(torch.rand(x.shape[-1:])),
    "random": lambda x: x.random_(),
    "random_from": lambda x: x.random_(3, None),
    "random_between": lambda x: x.random_(-7, 60000),
    "rand_like": lambda x: torch.rand_like(x),
    "randn_like": lambda x: torch.randn_like(x),
    "randint_like": lambda x: torch.randint_like(x, 9),
}


@pytest.mark.parametrize("dtype", FLOATS + HALVES, ids=str)
@pytest.mark.parametrize("name", FILLS)
def test_fills(name, dtype):
    fill = FILLS[name]
    assert_same(lambda: [and_the_next(fill, x) for x in layouts(dtype)])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64], ids=str)
def test_fills_of_integers(dtype):
    def draws(x):
        return [x.clone().random_(*bounds) for bounds in ((), (2,), (1, None))], x.bernoulli_(0.4)

    assert_same(lambda: [and_the_next(draws, x) for x in layouts(dtype)])


def spread(dtype, low, high, seed=0):
    exponents = np.random.default_rng(seed).uniform(low, high, (40, 25))
    return torch.from_numpy(10**exponents).to(dtype).t()


DRAWS = {
    "poisson": lambda dtype: torch.poisson(spread(dtype, -2, 6).floor() / 4),
    "binomial": lambda dtype: torch.binomial(
        spread(dtype, -1, 6).floor(), (spread(dtype, -2, 0.1, 1) - 0.02).contiguous()
    ),
    "gamma": lambda dtype: torch._standard_gamma(spread(dtype, -3, 4)).log(),
    "dirichlet": lambda dtype: torch._sample_dirichlet(spread(dtype, -3, 2)).log(),
    "bernoulli": lambda dtype: torch.bernoulli(spread(dtype, -1, 0)),
    "one_category": lambda dtype: torch.multinomial(spread(dtype, -1, 1), 1, True),
    "categories": lambda dtype: torch.multinomial(spread(dtype, -1, 1), 50, True),
    "distinct_categories": lambda dtype: torch.multinomial(spread(dtype, -1, 1), 9),
    "normal": lambda dtype: [
        torch.normal(spread(dtype, 0, 1), 2.0),
        torch.normal(1.0, spread(dtype, -1, 0)),
        torch.normal(spread(dtype, 0, 1)[0], spread(dtype, -1, 0)[:, :1]),
        torch.normal(2, 3, (4, 5), dtype=dtype),
    ],
    "complex": lambda dtype: [
        draw(size, dtype=dtype.to_complex())
        for draw in (torch.rand, torch.randn)
        for size in ((), 3, 30)
    ],
    "out": lambda dtype: torch.randn(20, out=torch.empty(0, dtype=dtype)),
    "randperm": lambda dtype: [torch.randperm(n, dtype=dtype) for n in (0, 1, 700)],
    "randint": lambda dtype: [
        torch.randint(5, (9,), dtype=dtype),
        torch.randint(low=-(2**62), high=2**62, size=(9,)),
        torch.randint(2**28, size=(9,)),
        torch.randint(2**25 + 1, 2**25 + 30, (99,), dtype=dtype).long(),
        torch.empty(3, dtype=torch.int64).random_(-(2**63), None),
    ],
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", DRAWS)
def test_draws(name, dtype):
    assert_same(and_the_next, DRAWS[name], dtype)


@pytest.mark.parametrize(
    "name", ["dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"]
)
@pytest.mark.parametrize("suffix", ["", "_"])
def test_dropout(name, suffix):
    def dropped(p, train):
        x = seeded(3, 4, 5, 2, requires_grad=True)
        given = x.clone(memory_format=torch.channels_last)
        result = getattr(torch, name + suffix)(given, p, train)
        return result, result is given, torch.autograd.grad(result.sum(), x)[0].contiguous()

    assert_same(
        lambda: [and_the_next(dropped, p, train) for p in (0, 0.3, 1) for train in (True, False)]
    )


def test_a_layer_has_exactly_the_same_weights():
    def weights():
        return torch.nn.Linear(30, 40).weight.detach()

    torch.manual_seed(0)
    np.testing.assert_array_equal(on_ours(weights), weights())


def test_states_are_pytorchs_bytes():
    def states():
        generator = torch.Generator()
        found = [generator.get_state(), generator.manual_seed(-5).get_state()]
        for size in (700, 548):
            torch.rand(size, generator=generator)
            found.append(generator.get_state())
        return found, generator.initial_seed()

    assert_same(states)


def test_pytorchs_state_continues_with_its_spare_normal():
    generator = torch.Generator().manual_seed(3)
    torch.randn(1, generator=generator)
    assert_same(
        lambda state: torch.randn(5, generator=torch.Generator().set_state(state)),
        generator.get_state(),
    )


def test_copies_and_forks_continue_alike():
    def draws():
        torch.randn(1)
        own = torch.default_generator
        copies = [own.clone_state(), copy.deepcopy(own), pickle.loads(pickle.dumps(own))]
        with torch.random.fork_rng():
            forked = torch.randn(4)
        return [forked, *(torch.randn(4, generator=each) for each in (*copies, None))]

    first, *others = on_ours(draws)
    np.testing.assert_array_equal(others, [first] * 4)


def test_threads_share_out_one_stream():
    def draws():
        found = []
        threads = [
            threading.Thread(target=lambda: found.extend(torch.rand(20000) for _ in range(10)))
            for _ in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return torch.cat(found)

    torch.manual_seed(0)
    np.testing.assert_array_equal(np.sort(on_ours(draws)), np.sort(torch.rand(800000)))


def test_a_state_that_would_read_past_its_words_is_refused():
    state = torch.Generator().get_state()
    state[8:12].view(torch.int32)[0] = state[16:24].view(torch.int64)[0] = 624
    assert "Invalid mt19937" in raised_on_ours(lambda it: torch.set_rng_state(it), state).trace


def test_parameters_that_are_not_finite_end_the_draw():
    def draws():
        odd = torch.tensor([math.nan, math.inf])
        half = torch.full((2,), 0.5)
        return torch._standard_gamma(odd), torch.binomial(odd, half), torch.poisson(odd[1:])

    gammas, successes, events = on_ours(draws)
    np.testing.assert_array_equal(
        [*gammas, *successes, *events], [math.nan, math.inf] * 2 + [math.inf]
    )


def test_gradients_of_draws():
    def gradients():
        shapes = spread(torch.float64, -1, 2).requires_grad_()
        gammas = torch.distributions.Gamma(shapes, 1.0).rsample()
        shares = torch.distributions.Dirichlet(shapes[:, :3]).rsample()
        losses = gammas.sum(), shares[:, 0].sum(), (shapes * 2).normal_().sum()
        return [torch.autograd.grad(loss, shapes)[0].contiguous() for loss in losses]

    assert_same(gradients, rtol=3e-3)  # PyTorch's are approximations


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.rand(-1),
        lambda: torch.rand(2, generator=3),
        lambda: torch.randn(2, dtype=torch.int64),
        lambda: torch.randint(3, 3, (1,)),
        lambda: torch.randint(300, (1,), dtype=torch.uint8),
        lambda: torch.randint(3.5, (1,)),
        lambda: torch.randperm(300, dtype=torch.uint8),
        lambda: torch.ones(2).uniform_(0, math.inf),
        lambda: torch.ones(1).expand(3).normal_(),
        lambda: torch.ones(2, requires_grad=True).uniform_(),
        lambda: torch.normal(0.0, torch.tensor([math.nan])),
        lambda: torch.bernoulli(torch.tensor([1.5])),
        lambda: torch.ones(2).bernoulli_(torch.ones(3, 2)),
        lambda: torch.poisson(torch.tensor([math.nan])),
        lambda: torch.binomial(torch.ones(2), torch.ones(2).double()),
        lambda: torch.multinomial(torch.ones(2, 0), 2, True),
        lambda: torch.dropout(torch.ones(2), 1.5, False),
        lambda: torch.manual_seed(2**64),
        lambda: torch.set_rng_state(torch.zeros(5056, dtype=torch.uint8)),
    ],
)
def test_refusals(draw):
    assert_same_error(draw)


def test_upstreams_code_draws_the_same():
    def draws():
        d, init, data = torch.distributions, torch.nn.init, torch.utils.data
        a, b = spread(torch.float32, -0.3, 1)[:2, :3].contiguous()
        laws = [
            *(law(a, b) for law in (d.Beta, d.Gumbel, d.Laplace, d.StudentT, d.VonMises)),
            *(law(logits=a) for law in (d.Categorical, d.Geometric)),
            d.Multinomial(7, a),
            d.NegativeBinomial(a, 0.4),
            d.MultivariateNormal(a, b.diag()),
        ]
        fills = init.trunc_normal_, init.kaiming_normal_, init.xavier_uniform_
        return (
            [law.sample((5,)).contiguous() for law in laws],
            [fill(torch.empty(6, 7)) for fill in fills],
            list(data.DataLoader(range(20), 8, shuffle=True)),
        )

    assert_same(draws)


@pytest.mark.parametrize("method", ["normal_", "uniform_", "exponential_", "bernoulli_", "random_"])
def test_read_only_memory_is_not_drawn_over(method):
    def attempt():
        getattr(torch.empty(40).expand(1, 40), method)()
        memory = bytes(160)
        try:
            getattr(torch.from_numpy(np.frombuffer(memory, np.float32)), method)()
        except RuntimeError as error:
            return str(error), any(memory)

    message, is_written = on_ours(attempt)
    assert "read-only" in message
    assert not is_written
