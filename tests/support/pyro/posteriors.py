"""Exact posterior means and variances of the catalogue's models, by conjugacy or quadrature.

Each function takes the model's data as arrays, and gives a (mean, variance) for each site.
"""

import numpy as np
from scipy import special, stats


def _grid(*axes):
    """Every combination of the (low, high, count) axes. An even grid's error falls exponentially
    with its count, for a density that is smooth and vanishes at the ends."""
    return [along.ravel() for along in np.meshgrid(*(np.linspace(*axis) for axis in axes))]


def _moments(log_density, value, variance_there=0.0):
    weights = special.softmax(log_density)
    mean = weights @ value
    return mean, weights @ ((value - mean) ** 2 + variance_there)


def eight_schools(sigma, y):
    mu, log_tau = _grid((-25, 35, 100), (-16, 6, 150))
    tau, spread = np.exp(log_tau), np.exp(2 * log_tau)[:, None]
    log_density = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5) + log_tau
    log_density += stats.norm.logpdf(y, mu[:, None], np.sqrt(sigma**2 + spread)).sum(1)
    pull = spread / (sigma**2 + spread)
    theta = _moments(log_density, pull * y + (1 - pull) * mu[:, None], pull * sigma**2)
    return {"mu": _moments(log_density, mu), "tau": _moments(log_density, tau), "theta": theta}


def logistic_regression(x, y):
    *weights, bias = _grid(*[(-6, 6, 25)] * 3, (-3.5, 3.5, 15))
    weights = np.stack(weights, 1)
    log_density = stats.norm.logpdf(weights, 0, 2).sum(1) + stats.cauchy.logpdf(bias, 0, 2.5)
    log_density += special.log_expit((2 * y - 1) * (weights @ x.T + bias[:, None])).sum(1)
    return {"weights": _moments(log_density, weights), "bias": _moments(log_density, bias)}


def gaussian_process(x, y):
    logs = np.stack(_grid((-3, 3, 30), (-3, 3, 30), (-4, 1, 30)), 1)
    length, height, noise = np.exp(logs).T[:, :, None, None]
    covariance = height**2 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    covariance += noise**2 * np.eye(len(x))
    log_density = stats.norm.logpdf(logs, [0, 0, -1], 0.5).sum(1)
    log_density -= (np.linalg.slogdet(covariance)[1] + np.linalg.inv(covariance) @ y @ y) / 2
    names = "length", "height", "noise"
    return {name: _moments(log_density, np.exp(logs[:, at])) for at, name in enumerate(names)}


def lkj(y):
    """Over the logs of the scales, and the inverse tanh of the partial correlations, which are
    independent and beta-distributed under the prior."""
    scatter, steps = y.T @ y, np.linspace(-1, 1, 13)
    sizes = np.sqrt(np.diag(scatter))
    seen = np.linalg.cholesky(scatter / np.outer(sizes, sizes))
    partials = seen[1, 0], seen[2, 0], seen[2, 1] / np.sqrt(1 - seen[2, 0] ** 2)
    axes = [np.exp(np.log(size / np.sqrt(len(y))) + 0.8 * steps) for size in sizes]
    axes += [np.tanh(np.arctanh(partial) + 1.1 * steps) for partial in partials]
    *scales, a, b, c = np.meshgrid(*axes, sparse=True)
    rest_a, rest_b, rest_c = (np.sqrt(1 - partial**2) for partial in (a, b, c))
    factor = [[1, 0, 0], [a, rest_a, 0], [b, c * rest_b, rest_b * rest_c]]

    log_density = 5 * np.log(rest_a * rest_b) + 4 * np.log(rest_c)
    log_density = log_density + sum(3 * np.log(scale) - 3 * scale for scale in scales)
    for column in np.linalg.cholesky(scatter).T:  # three rows with the scatter of all
        whitened = []
        for at, row in enumerate(factor):
            known = sum(weight * earlier for weight, earlier in zip(row, whitened, strict=False))
            whitened.append((column[at] / scales[at] - known) / row[at])
        log_density = log_density - sum(part**2 for part in whitened) / 2
    log_density -= len(y) * sum(np.log(scales[at] * factor[at][at]) for at in range(3))

    def on_grid(values, others):
        marginal = special.logsumexp(log_density, others, keepdims=True)
        columns = [np.broadcast_to(value, marginal.shape).ravel() for value in values]
        return _moments(marginal.ravel(), np.stack(columns, 1))

    entries = on_grid([entry for row in factor for entry in row], (0, 1, 2))
    return {"scales": on_grid(scales, (3, 4, 5)), "factor": np.reshape(entries, (2, 3, 3))}


def conjugate_pairs(trials, successes, counts, waits, kinds):
    shares = stats.dirichlet(1 + np.bincount(kinds, minlength=3))
    return {
        "chance": stats.beta.stats(2 + successes.sum(), 3 + (trials - successes).sum()),
        "rate": stats.gamma.stats(2 + counts.sum(), scale=1 / (0.5 + len(counts))),
        "hazard": stats.gamma.stats(1 + len(waits), scale=1 / (1 + waits.sum())),
        "shares": (shares.mean(), shares.var()),
    }


def negative_binomial(x, y):
    slope, log_shape = _grid((-1.5, 2.5, 100), (-1, 3.5, 100))
    shape = np.exp(log_shape)
    log_density = stats.norm.logpdf(slope) - 0.1 * slope**4
    log_density += stats.gamma.logpdf(shape, 4) + log_shape
    log_density += stats.nbinom.logpmf(y, shape[:, None], special.expit(-np.outer(slope, x))).sum(1)
    return {"slope": _moments(log_density, slope), "shape": _moments(log_density, shape)}


def taxicab(y):
    return {"limit": stats.truncpareto.stats(len(y) - 1, 10 / y.max(), scale=y.max())}


def weighted_mean(is_seen, weight, y):
    precision = 1 / 4 + weight[is_seen].sum()
    return {"mean": ((weight * y)[is_seen].sum() / precision, 1 / precision)}
