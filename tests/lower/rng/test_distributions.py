"""What libraries draw, judged by SciPy and mpmath. Nothing here shares a formula with them."""

import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import stats

import torchferry
from torchferry.check.rng_replay import library_rng

pytestmark = pytest.mark.slow

COUNT = 200_000
LEAST_P = 1e-4
EXTREMES = [0, 5e-324, 1e-300, 1e-9, 0.5, 1, 1e9, 1e18, 1e300, 1.7e308, math.inf, math.nan, -1]


class Sampler(torch.nn.Module):
    def forward(self):
        single, double = torch.zeros(COUNT), torch.zeros(COUNT, dtype=torch.float64)
        return {
            "rand": torch.rand_like(single),
            "uniform": double.clone().uniform_(-2, 5),
            "randn": torch.randn_like(single),
            "normal": double.clone().normal_(3, 2),
            "exponential": single.clone().exponential_(4),
            "cauchy": single.clone().cauchy_(1, 2),
            "log_normal": single.clone().log_normal_(1, 0.5),
            "geometric": single.clone().geometric_(0.2),
            "bernoulli": single.clone().bernoulli_(0.3),
            "randint": torch.randint(-3, 8, (COUNT,)),
            "wide randint": torch.randint(-(2**63), 2**62, (COUNT,)),
            "randperm": torch.randperm(COUNT),
        }

    def gamma(self, shapes):
        return torch._standard_gamma(shapes), torch._sample_dirichlet(shapes)

    def poisson(self, rates):
        return torch.poisson(rates)

    def binomial(self, trials, chances):
        return torch.binomial(trials, chances)

    def choose(self, weights):
        return torch.multinomial(weights, 2), torch.multinomial(weights, 2, replacement=True)

    def gradients(self, x, shapes, totals):
        return torch._standard_gamma_grad(shapes, x), torch._dirichlet_grad(x, shapes, totals)


@pytest.fixture(scope="module")
def lib():
    def method(inputs, *columns):
        examples = tuple(torch.rand(6, *columns).double() + 2 * (n > 1) for n in range(inputs))
        rows = {0: torch.export.Dim("rows", min=2, max=COUNT)}
        return torchferry.Method(examples, dynamic_shapes=[rows] * inputs)

    methods = {"gamma": method(1, 3), "poisson": method(1), "binomial": method(2)}
    methods |= {"choose": method(1, 5), "gradients": method(3)}
    return torchferry.compile(Sampler(), (), methods=methods)


@pytest.fixture
def session(lib):
    with lib.session() as opened:
        opened.seed(0)
        yield opened


def doubles(numbers):
    return torch.tensor(numbers, dtype=torch.float64)


def repeated(numbers):
    return doubles([numbers]).expand(COUNT, *np.shape(numbers))


def assert_follows(draws, law):
    draws = np.asarray(draws, np.float64)
    if not isinstance(law.dist, stats.rv_discrete):
        assert stats.kstest(draws, law.cdf).pvalue > LEAST_P
        return
    assert (draws == draws.round()).all()
    assert law.support()[0] <= draws.min() and draws.max() <= law.support()[1]
    edges = np.unique(law.ppf([1e-4, 1e-3, *np.linspace(0.01, 0.99, 50), 0.999, 0.9999]))
    edges = edges[edges < law.support()[1]]
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    assert stats.chisquare(seen, np.diff([0, *law.cdf(edges), 1]) * len(draws)).pvalue > LEAST_P


def test_formulas(session):
    drawn = session()
    laws = {
        "rand": stats.uniform(),
        "uniform": stats.uniform(-2, 7),
        "randn": stats.norm(),
        "normal": stats.norm(3, 2),
        "exponential": stats.expon(scale=1 / 4),
        "cauchy": stats.cauchy(1, 2),
        "log_normal": stats.lognorm(0.5, scale=math.e),
        "geometric": stats.geom(0.2),
        "bernoulli": stats.bernoulli(0.3),
        "randint": stats.randint(-3, 8),
        "wide randint": stats.uniform(-(2.0**63), 3 * 2.0**62),
    }
    for name, law in laws.items():
        assert_follows(drawn[name], law)
    assert sorted(drawn["randperm"].tolist()) == list(range(COUNT))

    # Neither operators, neighbours, calls nor seeds have anything in common.
    series = [*drawn.values(), drawn["rand"].roll(1), drawn["randn"].roll(1), session()["rand"]]
    session.seed(1)
    series += [session()["rand"], torch.arange(COUNT)]
    correlations = np.corrcoef([stats.rankdata(one) for one in series]) - np.eye(len(series))
    assert np.abs(correlations).max() < 4.5 / math.sqrt(COUNT)


@pytest.mark.parametrize("shapes", [(0.03, 1, 1.3), (1.32, 4, 50), (1e4, 1e9, 1e15)], ids=str)
def test_gamma_and_dirichlet(session, shapes):
    gammas, shares = session.gamma(repeated(shapes))
    for column, shape in enumerate(shapes):
        assert_follows(gammas[:20_000, column], stats.gamma(shape) if shape < 1e6 else near(shape))
    assert_follows(shares[:20_000, 0], stats.beta(shapes[0], sum(shapes[1:])))
    torch.testing.assert_close(shares.sum(1), repeated(1.0))


def near(mean):
    """The limit of a gamma or Poisson distribution."""
    return stats.norm(mean, math.sqrt(mean))


def test_a_dirichlet_whose_gammas_all_underflow(session):
    winners = session.gamma(repeated([1e-6, 3e-6, 0]))[1].round()
    assert_follows(winners[:, 1], stats.bernoulli(0.75))


@pytest.mark.parametrize("rate", [0.01, 3, 10.3, 10.4, 40, 1e3, 1e7, 1e17])
def test_poisson(session, rate):
    assert_follows(
        session.poisson(repeated(rate)), stats.poisson(rate) if rate < 1e9 else near(rate)
    )


@pytest.mark.parametrize(
    ("trials", "chance"),
    [(1, 0.3), (20, 0.5), (21, 0.5), (30, 0.9), (200, 0.8), (10**9, 2e-9), (10**9, 0.4)],
)
def test_binomial(session, trials, chance):
    assert_follows(
        session.binomial(repeated(trials), repeated(chance)), stats.binom(trials, chance)
    )


def test_multinomial(session):
    chances = np.array([0, 0.1, 0.6, 0.3, 0])
    with_replacement = np.outer(chances, chances)
    without = with_replacement / (1 - chances[:, None]) * (1 - np.eye(5))
    drawn = session.choose(repeated(list(chances * 7)))
    for pairs, law in zip(drawn, (without.ravel(), with_replacement.ravel()), strict=True):
        seen = np.bincount(pairs[:, 0] * 5 + pairs[:, 1], minlength=25)
        assert not seen[law == 0].any()
        assert stats.chisquare(seen[law > 0], law[law > 0] * COUNT).pvalue > LEAST_P


def test_extreme_parameters_end_with_a_number_in_range_or_nan(session):
    first, second = torch.cartesian_prod(doubles(EXTREMES), doubles(EXTREMES)).T
    counts, is_valid = session.binomial(first, second), (first >= 0) & (second >= 0)
    assert ((counts >= 0) & (counts <= first))[is_valid].all()
    assert counts[first.isnan() & (second == 0.5)].isnan().all()

    valid = doubles(EXTREMES[:-2])
    gammas = session.gamma(doubles(EXTREMES)[:, None].expand(-1, 3))[0][:, 0]
    assert gammas[-2:].isnan().all() and (gammas[:-2] > 0).all()
    for draws in (gammas[:-2], session.poisson(valid)):
        assert (draws[:4] < 1e-9).all()
        torch.testing.assert_close(draws[6:], valid[6:], rtol=1e-3, atol=0)

    of_gamma, _ = session.gradients(first, second, second * 2)
    assert (of_gamma[is_valid & (second > 1e-99) & (first + second < 1e99)] >= 0).all()


@pytest.mark.parametrize("bad", [-1, math.nan])
def test_what_eager_rejects_is_an_error(session, bad):
    for method, parameter, message in [
        ("poisson", [1, bad], "rates of 0 or more, in aten.poisson"),
        ("choose", [[1] * 5, [3, 3, 3, 3, bad]], "finite probabilities of 0 or more"),
        ("choose", [[1] * 5, [1, 1, 1, 1, math.inf]], "finite probabilities of 0 or more"),
        ("choose", [[1] * 5, [0] * 5], "sum above 0"),
    ]:
        with pytest.raises(RuntimeError):
            getattr(Sampler(), method)(doubles(parameter))
        with pytest.raises(torchferry.InputError, match=message):
            session.run(method, doubles(parameter))


def slope(function, at):
    step = mpmath.mpf(at) * 1e-15
    return (function(at + step) - function(at - step)) / (2 * step)


def gamma_velocity(x, a):
    density = mpmath.exp((a - 1) * mpmath.log(x) - x - mpmath.loggamma(a))
    return slope(lambda shape: mpmath.gammainc(shape, x, regularized=True), a) / density


def beta_velocity(x, a, b):
    density = x ** (a - 1) * (1 - x) ** (b - 1) / mpmath.beta(a, b)
    return -slope(lambda shape: mpmath.betainc(shape, b, 0, x, True), a) / density / (1 - x)


def test_gradients_of_draws(session):
    shapes, quantiles = (2**-7, 0.5, 1, 7, 300), (0.01, 0.5, 0.9, 1 - 1e-7)
    gammas = [(stats.gamma(a).ppf(q), a, a) for a in (*shapes, 1e4) for q in quantiles]
    betas = [(stats.beta(a, b).ppf(q), a, a + b) for a in shapes for b in shapes for q in quantiles]
    betas = [point for point in betas if 0 < point[0] < 1]
    with mpmath.workdps(60):
        exact = (
            [gamma_velocity(mpmath.mpf(x), mpmath.mpf(a)) for x, a, _ in gammas],
            [beta_velocity(*map(mpmath.mpf, (x, a, total - a))) for x, a, total in betas],
        )
    for which, points in enumerate((gammas, betas)):
        arguments, expected = doubles(points).T, doubles(list(map(float, exact[which])))
        ours = session.gradients(*arguments)[which]
        torch.testing.assert_close(ours, expected, rtol=1e-8, atol=0)
        with library_rng():
            oracles = Sampler().gradients(*arguments)[which]
        torch.testing.assert_close(oracles, expected, rtol=1e-6, atol=0)
        # PyTorch's approximations are of the same functions.
        assert (Sampler().gradients(*arguments)[which] / ours - 1).abs().median() < 1e-3


def test_a_32_bit_target_draws_the_same(lib):
    assert lib.verify("android-armv7").error < 1e-6
