"""The two-stage criterion against its formula."""

import numpy as np
import pytest

from convexreg import two_stage
from convexreg.errors import InputError
from convexreg.kernels import Gaussian, GaussianHull, Hull, Linear

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * RNG.normal(size=30)
HULL = Hull([Linear(), Gaussian(3.0)])


def test_both_criteria_reach_the_minimum_of_a_scan():
    lam, grams = 0.01, [kernel(X) for kernel in HULL.kernels]
    systems = [
        mu * grams[0] + (1 - mu) * grams[1] + 30 * lam * np.eye(30)
        for mu in np.linspace(0, 1, 2001)
    ]
    solved = np.linalg.solve(systems, Y[:, None])[:, :, 0]
    fit = two_stage(X, Y, kernel=HULL, lam=lam, offset=None)
    assert fit.training_error == pytest.approx(
        30 * lam**2 * (solved**2).sum(axis=1).min(), rel=1e-5
    )
    assert fit.convex_objective == pytest.approx(lam * (solved @ Y).min(), rel=1e-5)
    assert fit.training_error < fit.convex_training_error and fit.objective > fit.convex_objective
    assert np.mean((fit.predict(X) - Y) ** 2) == pytest.approx(fit.training_error)
    assert fit.model.certificate is None and "no certificate" in repr(fit)


def test_weights_are_rows():
    counts = np.arange(30) % 3
    weighted = two_stage(X, Y, kernel=HULL, lam=0.01, sample_weight=counts)
    repeated = two_stage(X.repeat(counts, 0), Y.repeat(counts), kernel=HULL, lam=0.01)
    assert weighted.predict(X) == pytest.approx(repeated.predict(X), abs=1e-5)


def test_a_continuum_is_pointed_to_its_grid():
    with pytest.raises(InputError, match="grid"):
        two_stage(X, Y, kernel=GaussianHull(), lam=0.01)
