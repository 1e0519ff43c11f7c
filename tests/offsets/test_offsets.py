from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from convexreg import kernels, losses, networks, offsets
from convexreg.errors import InputError
from tests.samples import sample_for

X, Y = sample_for(losses.Square())


def fit(offset, X=X, y=Y, kernel=None, **options):
    return networks.ls_svm(X, y, kernel=kernel, offset=offset, lam=0.1, **options).solve()


def exact_polynomial_fit(x, y, degree):
    """The normal equations, solved in rational arithmetic: coefficients and fitted values."""
    basis = np.array([[Fraction(each) ** power for power in range(degree + 1)] for each in x])
    system = basis.T @ np.column_stack([basis, [Fraction(each) for each in y]])
    for pivot in range(degree + 1):
        row = system[pivot] / system[pivot, pivot]
        system -= np.outer(system[:, pivot], row)
        system[pivot] = row
    return system[:, -1].astype(float), (basis @ system[:, -1]).astype(float)


@pytest.mark.parametrize(
    ("low", "high", "degree"), [(-9, -3, 10), (1e5, 3e6, 2), (1990, 2020, 5), (1e-6, 2e-6, 4)]
)
def test_badly_scaled_polynomial_agrees_with_exact_arithmetic(low, high, degree):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(low, high, 60), rng.normal(size=60)
    coefficients, fitted = exact_polynomial_fit(x, y, degree)
    solution = fit(offsets.Polynomial(degree), x, y)
    np.testing.assert_allclose(solution.offset_coef, coefficients, rtol=1e-9)
    np.testing.assert_allclose(solution.predict(x), fitted, atol=1e-11)


def test_monomials_come_lowest_degree_first():
    a, b = X.T
    y = 1 + 2 * a + 3 * b + 4 * a * a + 5 * a * b + 6 * b * b
    np.testing.assert_allclose(fit(offsets.Polynomial(2), y=y).offset_coef, [1, 2, 3, 4, 5, 6])


def test_groups_are_their_means_in_sorted_order():
    frame = pd.DataFrame({"site": ["b", "a", "b", "c", "a"]})
    solution = fit(offsets.Groups("site"), frame, [1, 2, 3, 7, 4], sample_weight=[1, 1, 3, 1, 1])
    np.testing.assert_allclose(solution.offset_coef, [3, 2.5, 7])
    with pytest.raises(InputError, match="'d'"):
        solution.predict(pd.DataFrame({"site": ["d"]}))


def test_kernel_skips_the_text_column_of_the_groups():
    frame = pd.DataFrame({"a": X[:, 0], "site": np.resize(["p", "q"], 30)})
    kernel = kernels.Gaussian(1)
    implied, stated = (
        fit(offsets.Groups("site"), frame, kernel=k) for k in (kernel, kernel.on("a"))
    )
    np.testing.assert_allclose(implied.predict(frame), stated.predict(frame))


@pytest.mark.parametrize(
    "offset",
    [
        offsets.Kernel(kernels.Polynomial(1, coef0=1)),
        offsets.Constant() + offsets.Kernel(kernels.Linear()),
        offsets.Basis(lambda X: np.column_stack([np.full(len(X), 1e9), 1e-9 * X])),
        offsets.Polynomial(1, columns=0) + offsets.Polynomial(1, columns=1),
    ],
    ids=repr,
)
def test_one_space_gives_one_model_however_it_is_declared(offset):
    found, expected = (
        fit(each, kernel=kernels.Gaussian(1)).predict(X + 1)
        for each in (offset, offsets.Polynomial(1))
    )
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_rank_keeps_the_leading_eigenfunctions():
    leading = np.linalg.eigh(kernels.Gaussian(0.5)(X))[1][:, -4:]
    found = fit(offsets.Kernel(kernels.Gaussian(0.5), rank=4)).predict(X)
    np.testing.assert_allclose(found, leading @ leading.T @ Y, atol=1e-8)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: offsets.Constant("cubic"), "penalty must be"),
        (lambda: offsets.Polynomial(-1), "degree must be"),
        (lambda: offsets.Kernel(kernels.Gaussian(1)), "rank="),
        (lambda: offsets.Basis(lambda X: X[:3]), "one row for each"),
        (lambda: offsets.Basis(lambda X: X * np.nan), "NaN"),
        (lambda: offsets.Basis(lambda X: X, penalty=np.eye(3)), "2 × 2"),
        (lambda: offsets.Basis(lambda X: X, penalty=-np.eye(2)), "semidefinite"),
    ],
)
def test_bad_offset_is_refused(declare, words):
    with pytest.raises(InputError, match=words):
        fit(declare())
