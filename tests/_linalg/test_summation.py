"""Long sums against exact ones, on the tied and sorted rows that defeat a running sum."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from convexreg import Problem, kernels, losses
from convexreg._linalg.summation import transposed_product

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("outputs", [(), (1,), (3,), (40,)])
@pytest.mark.parametrize("rows", [0, 5, 128, 1000, 4099])
def test_it_is_the_transposed_product(layout, outputs, rows):
    rng = np.random.default_rng(rows)
    matrix = rng.integers(-3, 4, (rows, 4)).astype(float)
    coef = rng.integers(-3, 4, (rows, *outputs)).astype(float)
    np.testing.assert_array_equal(transposed_product(layout(matrix), coef), matrix.T @ coef)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rows", [2000, 6000])
@pytest.mark.parametrize("sentinel", [1.0, 9999.0])
def test_the_judge_estimates_the_rounding_of_tied_and_sorted_rows(layout, rows, sentinel):
    rng = np.random.default_rng(rows)
    X = np.round(rng.normal(size=(rows, 2)) + 1)
    y = np.round(X[:, 1] - 1 + rng.normal(size=rows))
    X[rng.choice(rows, 5), 0] = sentinel
    X, y = X[np.argsort(y, kind="stable")], np.sort(y)
    loss = losses.EpsilonInsensitive(0.1)
    graded = Problem(layout(X), y, loss=loss, kernel=kernels.Linear(), lam=0.02).solve()._graded

    coef = np.array(list(map(Fraction, graded.candidate.coef[:, 0])))
    whole = X.astype(int).astype(object)
    exact = (whole @ (coef @ whole)).astype(float)
    errors = np.abs(graded.evaluation.kernel_values[:, 0] - exact)
    assert (errors <= 2 * graded.evaluation.rounding[:, 0]).all()
