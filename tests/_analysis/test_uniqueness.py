import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convexreg import Problem, kernels, losses, networks, offsets
from tests.samples import CONIC, FORMULAS, LOSSES, blobs, name_of

LINEAR = kernels.Linear()
# Small whole numbers make ties, duplicates and unbalanced classes common.
ROWS = st.lists(
    st.tuples(st.integers(-2, 2), st.integers(-2, 2), st.integers(1, 3)), min_size=1, max_size=7
)
KERNELS = st.sampled_from([LINEAR, kernels.Gaussian(1.0)])
# The logistic loss is strictly convex, and these samples often leave it no minimizer.
PIECEWISE = [loss for loss in LOSSES if loss != losses.Logistic()]


def solved(loss, rows, kernel, lam, offset):
    x, y, weights = np.array(rows, dtype=float).T
    y = {"real": y, "labels": np.where(y >= 0, 1.0, -1.0), "none": 0 * y}[loss.targets]
    given = None if loss.targets == "none" else y
    problem = Problem(
        x, given, loss=loss, kernel=kernel, offset=offset, lam=lam, sample_weight=weights
    )
    solution = problem.solve()
    return x, y, weights, kernel(x) @ solution.coef, problem, solution


def test_two_points_by_hand():
    tight, loose = (
        networks.svm([-1.0, 1.0], [-1, 1], kernel=LINEAR, lam=lam).solve() for lam in (0.25, 1)
    )
    assert [tight.objective, *tight.coef, *tight.offset_coef] == pytest.approx([0.25, -0.5, 0.5, 0])
    assert tight.uniqueness().unique is True and "not unique" not in repr(tight)
    assert [loose.objective, *loose.coef, *loose.offset_coef] == pytest.approx(
        [0.75, -0.25, 0.25, 0]
    )
    verdict = loose.uniqueness()
    assert (verdict.unique, verdict.function_unique, verdict.offset_unique) == (False, True, False)
    np.testing.assert_allclose(verdict.offset_range, [[-0.5, 0.5]])
    assert "Proposition 9" in verdict.reason and "I₊ = 1 and I₋ = 1" in verdict.reason
    assert "not unique" in repr(loose)


@pytest.mark.parametrize("loss", PIECEWISE, ids=name_of)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(ROWS, KERNELS, st.sampled_from([0.05, 0.25, 0.5, 1.0]))
def test_ends_of_the_intercepts_range_are_optimal_and_a_step_beyond_is_not(loss, rows, kernel, lam):
    linear = loss == losses.OneClass()
    _, y, weights, f, _, solution = solved(
        loss, rows, kernel, lam, offsets.Constant("linear" if linear else None)
    )

    def excess(b):
        at = [
            np.average(loss.value(y, f + each), weights=weights) + linear * lam * each
            for each in (b, *solution.offset_coef)
        ]
        return at[0] - at[1]

    verdict = solution.uniqueness()
    ((low, high),) = verdict.offset_range
    assert verdict.unique is bool(low == high)
    for end, side in ((low, -1), (high, 1)):
        assert abs(excess(np.clip(end, -100, 100))) < 1e-9
        assert np.isinf(end) or excess(end + side * 1e-3) > 1e-9
    finite = [end for end in (low, high) if np.isfinite(end)]
    assert solution.offset_coef[0] == pytest.approx(np.mean(finite), abs=1e-8)


@pytest.mark.parametrize("loss", PIECEWISE[:-1], ids=name_of)
@settings(derandomize=True, deadline=None, max_examples=20)
@given(ROWS, KERNELS)
def test_range_of_each_coefficient_of_a_line_agrees_with_brute_force(loss, rows, kernel):
    x, y, weights, f, problem, solution = solved(loss, rows, kernel, 0.25, offsets.Polynomial(1))
    basis = x[:, None] ** [0, 1]
    least = np.average(loss.value(y, f + basis @ solution.offset_coef), weights=weights)

    def excess(index, held):
        """With one coefficient held, and the best other one found on ever finer grids."""
        best = 0.0
        for width in 1e3 / 40.0 ** np.arange(9):
            others = best + np.linspace(-width, width, 101)
            u = f + basis[:, index] * held + np.outer(others, basis[:, 1 - index])
            risks = np.average(loss.value(y, u), axis=1, weights=weights)
            best = others[risks.argmin()]
        return risks.min() - least

    for index, ends in enumerate(solution.uniqueness().offset_range):
        for end, side in zip(ends, (-1, 1), strict=True):
            assert excess(index, np.clip(end, -30, 30)) < 1e-9
            assert np.isinf(end) or excess(index, end + side * 1e-3) > 1e-9
    np.testing.assert_allclose(
        problem.solve("clarabel").offset_coef, solution.offset_coef, atol=1e-6
    )


@pytest.mark.parametrize("solver", ["native", *CONIC])
def test_every_solver_returns_the_middle_of_the_range(solver):
    problem = Problem(np.zeros(4), [0, 1, 5, 9], loss=losses.Absolute(), kernel=LINEAR, lam=1)
    solution = problem.solve(solver)
    np.testing.assert_allclose(solution.uniqueness().offset_range, [[1, 5]], atol=1e-8)
    assert solution.offset_coef == pytest.approx([3])


def test_verdict_does_not_depend_on_the_solves_accuracy():
    problem = networks.svm(*blobs(20), kernel=kernels.Gaussian(0.5), lam=1)
    rough = problem.solve("scs", tol=1e-2, polish=False).uniqueness()
    assert rough.unique is False
    np.testing.assert_allclose(
        rough.offset_range, problem.solve().uniqueness().offset_range, atol=1e-8
    )


@pytest.mark.parametrize("network", [networks.ls_svm, networks.logistic])
def test_strictly_convex_loss_is_unique_unless_the_basis_is_dependent(network):
    X, y = blobs(20)
    options = {"kernel": kernels.Gaussian(2.0), "lam": 0.1}
    verdict = network(X, y, **options).solve().uniqueness()
    assert (
        verdict.unique is True and verdict.coef_unique is True and "Proposition 8" in verdict.reason
    )
    twice = offsets.Constant() + offsets.Polynomial(1, columns=0)
    verdict = network(X, y, offset=twice, **options).solve().uniqueness()
    assert verdict.unique is False and verdict.function_unique is True
    assert np.isinf(verdict.offset_range).all(axis=1).tolist() == [True, True, False]


def test_coefficients_are_not_unique_when_the_gram_matrix_is_singular():
    X, y = blobs(10)
    for points, kernel in ((X, LINEAR), (X[[0, *range(9)]], kernels.Gaussian(1))):
        verdict = networks.ls_svm(points, y, kernel=kernel, lam=0.1).solve().uniqueness()
        assert verdict.unique is True and verdict.coef_unique is False


def test_each_quantile_has_its_own_range():
    solution = networks.quantile(
        np.zeros(4), [0, 1, 5, 9], kernel=None, quantile=[0.25, 0.6]
    ).solve()
    np.testing.assert_allclose(solution.uniqueness().offset_range[0].T, [[0, 1], [5, 5]], atol=1e-9)


def test_own_loss_leaves_the_offset_undecided():
    loss = losses.Custom(FORMULAS[losses.Absolute()])
    verdict = Problem(np.zeros(2), [0, 1], loss=loss, kernel=LINEAR, lam=1).solve().uniqueness()
    assert verdict.unique is None and verdict.function_unique is True
