"""The certificate accepts the optimum only, and its bounds hold for any candidate."""

import numpy as np
import pytest
from sklearn.svm import SVC

from convexreg import Problem, kernels, losses, networks, offsets
from convexreg.errors import InputError
from tests.samples import LOSSES, SUPERVISED, blobs, name_of, sample_for

GAUSSIAN = kernels.Gaussian(0.5)


def declared(loss, kernel=GAUSSIAN, **options):
    X, y = sample_for(loss, 31)
    offset = offsets.Constant("linear" if y is None else None)
    return X, Problem(X, y, loss=loss, kernel=kernel, **{"offset": offset, "lam": 0.05, **options})


@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Polynomial(2, coef0=1)], ids=name_of)
@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
def test_corrupted_solution_is_rejected_and_its_bounds_hold(loss, kernel):
    X, problem = declared(loss, kernel)
    best, rng = problem.solve(), np.random.default_rng(0)
    c, d = best.coef, best.offset_coef
    assert problem.certify(best).optimal and problem.certify(c, d).optimal
    for coef, offset in [
        (c + 1e-2 * rng.normal(size=31), d),
        (1.01 * c, d),
        (c, d + 0.1),
        (-c, d),
        (0 * c, 0 * d),
    ]:
        for dual in (None, coef, rng.normal(size=31)):
            certificate = problem.certify(coef, offset, dual=dual)
            assert not certificate.optimal and "not proved" in repr(certificate)
            assert certificate.primal == pytest.approx(problem.objective(coef, offset))
            assert certificate.dual <= best.objective + 1e-14
            assert certificate.gap >= certificate.primal - best.objective - 1e-14
            assert certificate.error_bound**2 >= (coef - c) @ kernel(X) @ (coef - c)


def test_each_residual_answers_to_its_own_condition():
    _, problem = declared(losses.Square())
    best = problem.solve()
    c, d = best.coef, best.offset_coef
    moved_offset = problem.certify(c, d + 0.1, dual=c)
    assert moved_offset.subgradient_residual == pytest.approx(0.01)
    assert max(moved_offset.representer_residual, moved_offset.offset_residual) < 1e-12
    one = np.eye(31)[0]
    assert problem.certify(c + one / 4, d, dual=c).representer_residual == pytest.approx(0.25)
    assert problem.certify(c, d, dual=c + one / 4).offset_residual == pytest.approx(0.25)


def test_gap_is_the_primal_less_the_dual_of_the_textbook():
    X, y = blobs(30)
    problem, K = networks.svm(X, y, kernel=GAUSSIAN, lam=0.05), GAUSSIAN(X)
    c = y / 10  # Feasible: within the box 1/(2·lam·n) = 1/3, and of sum 0.
    certificate = problem.certify(c, [0.2], dual=c)
    assert certificate.primal == pytest.approx(
        np.maximum(1 - y * (K @ c + 0.2), 0).mean() + 0.05 * c @ K @ c
    )
    assert certificate.dual == pytest.approx(2 * 0.05 * c @ y - 0.05 * c @ K @ c)
    assert certificate.relative_gap == pytest.approx(certificate.gap / certificate.primal)


def test_scikit_learns_answer_is_graded_by_its_tolerance():
    X, y = blobs(80)
    problem, gaps = networks.svm(X, y, kernel=GAUSSIAN, C=10), []
    for tol in (1e-1, 1e-3, 1e-9):
        svc, coef = SVC(C=10, gamma=0.5, tol=tol).fit(X, y), np.zeros(80)
        coef[svc.support_] = svc.dual_coef_[0]
        gaps.append(problem.certify(coef, svc.intercept_).relative_gap)
    assert gaps[0] > gaps[1] > 1e-8 and gaps[2] < 1e-5


def test_least_norm_coefficients_of_a_singular_kernel_are_certified():
    X, problem = declared(losses.Hinge(), kernels.Linear())
    best = problem.solve()
    least = np.linalg.lstsq(X.T, X.T @ best.coef)[0]
    assert not problem.certify(least, best.offset_coef, dual=least).optimal
    assert problem.certify(least, best.offset_coef).optimal


def test_solution_of_another_lam_is_not_optimal():
    _, problem = declared(losses.Hinge())
    assert not problem.certify(declared(losses.Hinge(), lam=0.01)[1].solve()).optimal
    assert not problem.certify(problem.path([0.01])[0]).optimal


@pytest.mark.parametrize(
    ("coef", "offset", "words"),
    [
        (np.zeros(5), [0], r"shape \(31,\)"),
        (np.zeros(31), None, "offset_coef"),
        (np.full(31, np.nan), [0], "NaN"),
    ],
)
def test_unusable_candidate_is_refused(coef, offset, words):
    with pytest.raises(InputError, match=words):
        declared(losses.Hinge())[1].certify(coef, offset)


@pytest.mark.filterwarnings("ignore::convexreg.errors.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    "offset",
    [None, offsets.Constant(), offsets.Constant("square"), offsets.Polynomial(1)],
    ids=repr,
)
@pytest.mark.parametrize("loss", SUPERVISED, ids=name_of)
def test_predict_bounds_of_a_loose_solve_enclose_the_optimum(loss, offset):
    _, problem = declared(loss, offset=offset)
    new = 2 * blobs(40, seed=5)[0]
    exact = problem.solve().predict(new)
    for steps in (3, 25, 75):
        handed = problem.to_cvxpy()
        handed.problem.solve(solver="SCS", max_iters=steps, eps_abs=1e-12, eps_rel=1e-12)
        if handed.problem.status.startswith("optimal"):
            lower, upper = handed.solution(polish=False).predict_bounds(new)
            assert (lower <= exact).all() and (exact <= upper).all()
    assert np.isfinite(upper - lower).all()
    lower, upper = problem.solve().predict_bounds(new)
    assert (upper - lower).max() < 1e-4


def test_predict_bounds_cover_every_optimal_offset():
    solution = networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=1).solve()
    lower, upper = solution.predict_bounds([0.0, 2.0])
    np.testing.assert_allclose([lower, upper], [[-0.5, 0.5], [0.5, 1.5]], atol=1e-6)
    assert lower[0] <= -0.5 and upper[0] >= 0.5


def test_predict_bounds_need_the_diagonal_at_new_points():
    X, y = blobs(10)
    solution = networks.svm(X @ X.T, y, kernel=kernels.Precomputed(), C=1).solve()
    with pytest.raises(InputError, match="Lookup"):
        solution.predict_bounds(X @ X.T)
