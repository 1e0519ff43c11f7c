import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline

from convexreg import Problem, constraints, kernels, losses, offsets
from tests.samples import minimum, name_of, risk

RISING = constraints.Increasing(0)


def noisy_step(seed, rows=150):
    rng = np.random.default_rng(seed)
    x = rng.random(rows)
    return x, np.tanh(8 * (x - 0.5)) + 0.3 * rng.normal(size=rows)


def fit(x, y, *shapes, loss=None, lam=1e-5, kernel=None):
    spline = {"kernel": kernel or kernels.Spline(), "offset": offsets.Polynomial(1), "lam": lam}
    return Problem(x, y, loss=loss or losses.Square(), constraints=shapes, **spline).solve()


def steps(solution, order=1):
    return np.diff(solution.predict(np.linspace(*solution.guarantees[0].interval, 5001)), order)


@pytest.mark.parametrize("seed", [7, 13, 14, 15, 23])
def test_monotone_spline_is_certified_in_any_units(seed):
    x, y = noisy_step(seed)
    objectives = []
    for x_unit, y_unit in [(1, 1), (1e-6, 1e9), (1e9, 1e-6)]:
        solution = fit(x_unit * x, y_unit * y, RISING, lam=1e-5 * x_unit**3)
        assert solution.certificate.optimal and solution.certificate.rigorous
        assert steps(solution).min() >= -1e-14 * y_unit
        objectives.append(solution.objective / y_unit**2)
    assert np.ptp(objectives) < 1e-8 * objectives[0] and 0.06 < objectives[0] < 0.12


@pytest.mark.parametrize("shapes", [(), (RISING,)], ids=["plain", "monotone"])
def test_thousands_of_rows_need_no_gram_matrix(shapes):
    x, y = noisy_step(7, 4000)
    fit(x[:400], y[:400], *shapes)
    tracemalloc.start()
    try:
        assert fit(x, y, *shapes).certificate.optimal
        assert tracemalloc.get_traced_memory()[1] < 8 * len(x) ** 2 / 4
    finally:
        tracemalloc.stop()


def test_plain_spline_is_that_of_scipy():
    x = np.linspace(0, 1, 1000)
    y = np.sin(9 * x) + np.random.default_rng(0).normal(size=1000)
    expected = make_smoothing_spline(x, y, lam=1000 * 1e-5)(x)
    np.testing.assert_allclose(fit(x, y).predict(x), expected, atol=1e-4)


@pytest.mark.parametrize("loss", [losses.Square(), losses.Pinball(0.25)], ids=name_of)
@pytest.mark.parametrize(
    ("shape", "order", "sign"),
    [
        (constraints.Increasing(0, by=0.5), 1, 1),
        (constraints.Convex(0), 2, 1),
        (constraints.Concave(0, by=1), 2, -1),
    ],
    ids=str,
)
def test_optimum_is_that_of_finite_differences(shape, order, sign, loss):
    x, h = np.linspace(0, 1, 21), 1 / 400
    y = np.tanh(8 * (x - 0.5)) + 0.3 * np.random.default_rng(0).normal(size=21)
    u, slope, bend = cp.Variable(401), cp.Variable(400), cp.Variable(399)
    conditions = [cp.diff(u) == h * slope, cp.diff(slope) == h * bend]
    conditions.append(sign * (slope, bend)[order - 1] >= shape.by)
    expected = minimum(risk(loss, y, u[::20]) + 1e-4 * h * cp.sum_squares(bend), conditions)
    solution = fit(x, y, shape, loss=loss, lam=1e-4)
    assert solution.certificate.optimal
    assert solution.objective == pytest.approx(expected, rel=1e-3)
    assert (sign * steps(solution, order)).min() >= shape.by / 5000**order - 1e-14


def test_additive_splines_each_keep_their_shape():
    rng = np.random.default_rng(0)
    X = rng.random((300, 3))
    y = (X[:, 0] > 0.5) + np.abs(X[:, 1] - 0.4) + np.sin(6 * X[:, 2]) + 0.2 * rng.normal(size=300)
    kernel = sum(kernels.Spline().on(j) for j in range(3))
    solution = fit(X, y, RISING, constraints.Convex(1), kernel=kernel, lam=1e-4)
    assert solution.certificate.optimal
    for column, guarantee in enumerate(solution.guarantees):
        rows = np.tile(X[5], (2001, 1))
        rows[:, column] = np.linspace(*guarantee.interval, 2001)
        assert np.diff(solution.predict(rows), column + 1).min() >= -1e-13
