"""The compiled loops of the native solver against plain numpy."""

import numpy as np
import pytest

from convexreg._solvers.dual.loops import combine_rows, survey
from convexreg._solvers.dual.newton_steps import remove_from_factor
from convexreg._solvers.dual.pair_steps import dense_descent, step_loop


def descent(*arguments, keeps_sum=True):
    return dense_descent(*arguments, keeps_sum, len(arguments[0]), step_loop(keeps_sum))


def definite(size, seed):
    factor = np.random.default_rng(seed).normal(size=(size, size))
    return factor @ factor.T / size + 0.1 * np.eye(size)


def slopes(matrix, target, w, lower, upper, width):
    gradient = matrix @ w - target
    above = np.where(w < upper, gradient + np.where(w >= 0, width, -width), np.inf)
    return above, np.where(w > lower, gradient + np.where(w > 0, width, -width), -np.inf)


def plain_descent(matrix, target, lower, upper, width):
    """SMO on the most violating pair, as in a textbook."""
    w = np.zeros(len(target))
    while True:
        above, below = slopes(matrix, target, w, lower, upper, width)
        i, j = above.argmin(), below.argmax()
        if below[j] - above[i] < 1e-9:
            return w
        ideal = (below[j] - above[i]) / (matrix[i, i] + matrix[j, j] - 2 * matrix[i, j])
        step = min(
            ideal, -w[i] if w[i] < 0 else upper[i] - w[i], w[j] if w[j] > 0 else w[j] - lower[j]
        )
        w[i], w[j] = w[i] + step, w[j] - step


@pytest.mark.parametrize("width", [0.0, 0.3])
@pytest.mark.parametrize("bound", [2.0**-30, 0.125, np.inf])
@pytest.mark.parametrize("shift", [0.0, 1e8])
def test_descent_reaches_the_same_point_as_plain_smo(width, bound, shift):
    matrix = definite(70, 0).astype(np.float32)
    target = np.random.default_rng(1).normal(size=70)
    limits = np.where(target > 1, 0.0, -bound), np.full(70, bound), np.full(70, width)
    expected = plain_descent(matrix.astype(float), target, *limits)
    w, gradient = np.zeros(70), shift - target
    assert descent(matrix, gradient, w, *limits, 1e-6, 10**6) < 10**6
    assert w == pytest.approx(expected, abs=1e-4 * min(bound, 1))
    assert gradient - shift == pytest.approx(matrix @ w - target, abs=1e-6)
    assert (limits[0] <= w).all() and (w <= limits[1]).all()


@pytest.mark.parametrize("width", [0.0, 0.3])
@pytest.mark.parametrize("bound", [2.0**-30, 0.125, np.inf])
def test_descent_with_no_equality_meets_the_kkt_conditions(width, bound):
    copies = np.r_[np.arange(60), np.arange(10)]
    matrix = definite(60, 0)[np.ix_(copies, copies)].astype(np.float32)
    target = np.random.default_rng(1).normal(size=60)[copies]
    limits = np.where(target > 1, 0.0, -bound), np.full(70, bound), np.full(70, width)
    w = np.zeros(70)
    assert descent(matrix, -target, w, *limits, 1e-5, 10**6, keeps_sum=False) < 10**6
    above, below = slopes(matrix, target, w, *limits)
    assert above.min() > -2e-5 and below.max() < 2e-5
    assert (limits[0] <= w).all() and (w <= limits[1]).all()


def test_descent_resolves_slopes_far_smaller_than_the_width():
    matrix, limits = definite(70, 0).astype(np.float32), (np.full(70, -9.0), np.full(70, 9.0))
    target, w, width = np.random.default_rng(1).normal(size=70), np.zeros(70), np.full(70, 0.3)
    assert descent(matrix, -target, w, *limits, width, 1e-12, 10**5) < 10**4
    above, below = slopes(matrix, target, w, *limits, width)
    assert below.max() - above.min() < 2e-12


def test_descent_is_not_slowed_by_one_huge_row():
    units = np.r_[1e5, np.ones(69)]
    matrix = (definite(70, 0) * np.outer(units, units) / 1e10).astype(np.float32)
    limits = np.full(70, -1e10), np.full(70, 1e10), np.zeros(70)
    target = np.random.default_rng(1).normal(size=70)
    assert descent(matrix, -target, np.zeros(70), *limits, 1e-3, 10**5) < 10**4


def test_descent_on_a_zero_matrix_goes_to_the_bounds_and_respects_its_limit():
    limits = -np.ones(4), np.ones(4), np.zeros(4)
    w = np.zeros(4)
    descent(np.zeros((4, 4), np.float32), np.array([3.0, -1, 2, -4]), w, *limits, 1e-6, 100)
    assert w.tolist() == [-1, 1, -1, 1]
    limits = np.full(70, -np.inf), np.full(70, np.inf), np.zeros(70)
    arguments = definite(70, 0).astype(np.float32), np.arange(70.0), np.zeros(70), *limits
    assert descent(*arguments, 1e-6, 10) <= 11


def test_combining_rows_is_a_matrix_product():
    matrix, rows = definite(37, 2).astype(np.float32), np.array([5, 0, 36, 5])
    coef, out = np.array([1e20, -1e-20, 3.0, -1e19]), np.ones(37)
    combine_rows(matrix, rows, coef, out)
    assert out == pytest.approx(1 + coef @ matrix[rows], rel=1e-14)


@pytest.mark.parametrize("removed", [0, 4, 8])
@pytest.mark.parametrize("scale", [1e-140, 1.0, 1e140])
def test_removing_from_a_factor_equals_factoring_afresh(removed, scale):
    matrix = scale * definite(9, 3)
    factor = np.full((12, 12), np.nan)
    factor[:9, :9] = np.linalg.cholesky(matrix).T
    remove_from_factor.py_func(factor, 9, 9, removed)
    rest = np.delete(np.delete(matrix, removed, 0), removed, 1)
    assert np.triu(factor[:8, :8]) == pytest.approx(np.linalg.cholesky(rest).T, rel=1e-10, abs=0)


@pytest.mark.parametrize("width", [0.0, 0.3])
@pytest.mark.parametrize("keeps_sum", [True, False])
def test_survey_finds_the_violators(width, keeps_sum):
    draws = np.random.default_rng(0)
    w, target = draws.choice([-1, -0.5, 0, 1], 90), draws.normal(size=90) + 5
    limits = -np.ones(90), np.ones(90), np.full(90, width)
    above, below = slopes(np.zeros((90, 90)), target, w, *limits)
    violations, marks = np.empty((2, 90)), np.empty((2, 90), bool)
    spread = survey(-target, w, *limits, keeps_sum, violations, marks)
    middle = above[above == below].mean() if keeps_sum else 0.0
    assert spread == pytest.approx((below.max() if keeps_sum else 0.0) - above.min())
    assert violations == pytest.approx(np.array([middle - above, below - middle]))
    assert np.array_equal(marks[0], above == below)
    assert marks[1][violations.max(axis=0) >= 0].all()
