"""Uniqueness under a finite hull, and the warning about a kernel that memorizes."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_wine

from convexreg import Problem, losses, offsets
from convexreg.kernels import Gaussian, GaussianHull, Hull, Linear, Polynomial

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=30)
SQUARE = losses.Square()


def solve(kernels, inputs=X, y=Y, loss=SQUARE, **options):
    return Problem(inputs, y, loss=loss, kernel=Hull(kernels), lam=0.01, **options).solve()


def objective_at(weights, kernels, inputs=X, y=Y):
    mixture = sum(
        (w * k for w, k in zip(weights[1:], kernels[1:], strict=True)), weights[0] * kernels[0]
    )
    return Problem(inputs, y, loss=SQUARE, kernel=mixture, lam=0.01).solve().objective


@pytest.mark.parametrize(
    ("loss", "y"), [(SQUARE, Y), (losses.Logistic(), np.sign(Y)), (SQUARE, np.c_[Y, X[:, 0]])]
)
def test_independent_kernels_have_a_unique_solution(loss, y):
    solution = solve([Linear(), Gaussian(1.0), Gaussian(2.0).on(0)], y=y, loss=loss)
    verdict = solution.uniqueness()
    assert np.count_nonzero(solution.kernel.weights) > 1
    assert (verdict.unique, verdict.function_unique, verdict.offset_unique) == (True,) * 3
    assert verdict.offset_range[0, 0] == pytest.approx(solution.offset_coef[0], abs=1e-2)


def test_unique_weights_are_a_strict_minimum():
    kernels = [Linear(), Gaussian(1.0)]
    solution = solve(kernels)
    assert solution.uniqueness().unique
    for step in (-0.02, 0.02):
        moved = objective_at(solution.kernel.weights + np.array([step, -step]), kernels)
        assert moved > solution.objective * (1 + 1e-5)


def test_a_kernel_that_is_a_mixture_of_others_frees_the_weights_and_not_the_function():
    first, second = Linear(), Gaussian(1.0)
    verdict = solve([first, second, 0.5 * first + 0.5 * second]).uniqueness()
    assert (verdict.unique, verdict.function_unique, verdict.offset_unique) == (False, True, True)


def test_kernels_that_agree_only_on_the_rows_are_not_called_unique():
    twice, kernels = X[:, [0, 0]], [Gaussian(1.0).on(0), Gaussian(1.0).on(1)]
    ends = [objective_at(weights, kernels, twice) for weights in ([0.9, 0.1], [0.1, 0.9])]
    assert ends[0] == pytest.approx(ends[1], rel=1e-12)
    verdict = solve(kernels, twice).uniqueness()
    assert verdict.unique is False and not verdict.function_unique


def test_kernels_that_differ_by_a_free_offset_tie():
    assert solve([Linear(), Polynomial(1, gamma=1.0, coef0=1.0)]).uniqueness().unique is False


def test_copies_of_an_unused_kernel_do_not_matter():
    assert solve([Gaussian(1.0), 1e-3 * Linear(), 1e-3 * Linear()]).uniqueness().unique


def test_dependent_offset_functions_are_still_reported():
    doubled = offsets.Polynomial(1)
    verdict = solve([Gaussian(1.0), Gaussian(0.2)], X[:, [0, 0]], offset=doubled).uniqueness()
    assert (verdict.unique, verdict.offset_unique) == (False, False)


@pytest.mark.parametrize("seed", range(12))
def test_copying_a_kernel_frees_the_weights_exactly_if_it_is_used(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(rng.integers(8, 25), 2)) * 10.0 ** rng.integers(-1, 2)
    y = (np.sin(inputs[:, 0]) + rng.normal(size=len(inputs))) * 10.0 ** rng.integers(-3, 4)
    gammas = rng.uniform(0.05, 0.5, 3) / inputs.var()
    kernels = [Gaussian(gammas[0]), Gaussian(gammas[1]).on(0), Gaussian(gammas[2]).on(1)]
    plain = solve(kernels, inputs, y)
    assert plain.uniqueness().unique
    for kernel, weight in zip(kernels, plain.kernel.weights, strict=True):
        assert solve([*kernels, kernel], inputs, y).uniqueness().unique is bool(weight == 0)


def test_what_the_theorem_does_not_cover_is_undecided():
    assert solve([Linear(), Gaussian(1.0)], loss=losses.Absolute()).uniqueness().unique is None
    continuum = Problem(X, Y, loss=SQUARE, kernel=GaussianHull(0.01, 3), lam=0.03).solve()
    assert continuum.uniqueness().unique is None


@pytest.mark.parametrize("lam", [1e-2, 1e-4])
def test_narrow_kernels_that_predict_well_draw_no_warning(lam):
    inputs, cultivar = load_wine(return_X_y=True)
    inputs, y = (inputs - inputs.mean(0)) / inputs.std(0), np.where(cultivar == 1, 1.0, -1.0)
    hull = Hull([Gaussian(0.2), Gaussian(0.3)])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = Problem(inputs[::2], y[::2], loss=SQUARE, kernel=hull, lam=lam, offset=None).solve()
    assert np.mean(np.sign(fit.predict(inputs[1::2])) == y[1::2]) > 0.9


def test_the_warning_gives_a_left_out_loss_that_new_rows_confirm():
    rng = np.random.default_rng(1)
    inputs, noise = rng.normal(size=(600, 3)), rng.normal(size=600)
    hull = Hull([Gaussian(0.1), Gaussian(100.0)])
    with pytest.warns(UserWarning, match="memorizes") as caught:
        fit = Problem(inputs[:100], noise[:100], loss=SQUARE, kernel=hull, lam=1e-4).solve()
    stated = float(str(caught[0].message).split(" on left-out")[0].split()[-1])
    assert stated == pytest.approx(np.mean((fit.predict(inputs[100:]) - noise[100:]) ** 2), rel=0.3)


@pytest.mark.parametrize("rows", [1, 2, 6])
def test_a_few_rows_are_fitted_whether_or_not_any_can_be_left_out(rows):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*memorizes")
        solution = solve([Gaussian(1e3), Gaussian(1e4)], X[:rows], Y[:rows], offset=None)
    assert solution.certificate.optimal


def test_a_left_out_loss_from_only_some_folds_is_on_the_scale_of_all_the_rows():
    rng = np.random.default_rng(2)
    inputs, noise = rng.normal(size=(1600, 4)), 3 * rng.normal(size=1600)
    hull = Hull([Gaussian(0.1), Gaussian(300.0)])
    with pytest.warns(UserWarning, match="memorizes") as caught:
        fit = Problem(inputs[:600], noise[:600], loss=SQUARE, kernel=hull, lam=1e-5).solve()
    stated = float(str(caught[0].message).split(" on left-out")[0].split()[-1])
    assert stated == pytest.approx(np.mean((fit.predict(inputs[600:]) - noise[600:]) ** 2), rel=0.2)
