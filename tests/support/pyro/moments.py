"""Comparing draws with exact moments."""

import torch

from tests.support.pyro import linear

STANDARD_ERRORS = 4.5


def assert_mean(session, draws, expected):
    """Within Monte Carlo error, which has to be small itself."""
    flat = draws.reshape(*draws.shape[:2], -1).double()
    mean, sd, _, _, _, error, *_ = session.run_flat("pyro.summarize", [flat])[0].T
    assert (error < 0.04 * sd).all()
    assert (abs(mean - torch.as_tensor(expected).flatten().numpy()) < STANDARD_ERRORS * error).all()


def assert_posterior(session, samples, data):
    exact = data.posterior()
    offsets = samples["weights"] - exact.mean
    assert_mean(session, offsets, 0.0)
    assert_mean(session, offsets[..., None] * offsets[..., None, :], exact.covariance_matrix)
    scores = (samples["rate/day"].log() - linear.RATE_LOC) / linear.RATE_SCALE
    assert_mean(session, torch.stack([scores, scores**2, scores**4], -1), [0.0, 1, 3])
