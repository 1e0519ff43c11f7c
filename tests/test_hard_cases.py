"""Small inputs on which other libraries crash, stall or answer wrongly."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

from convexreg import Problem, constraints, kernels, losses, networks, offsets
from convexreg.errors import ConvergenceWarning, InputError, NoMinimizerError, TooLargeError
from tests.samples import CONIC, blobs, least_objective, name_of, ramp

GAUSSIAN, LINEAR = kernels.Gaussian(0.5), kernels.Linear()
FINE = np.linspace(0, 1, 20_001)


def solved_or_warned(problem, solver="auto", **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        solution = problem.solve(solver, **options)
    said = " ".join(str(each.message) for each in caught if each.category is ConvergenceWarning)
    assert solution.certificate.optimal != bool(said)
    return solution, said


@pytest.mark.parametrize("solver", CONIC)
def test_gaussian_kernel_through_cvxpy(solver):
    assert networks.svm(*blobs(50), kernel=GAUSSIAN, C=1).solve(solver).certificate.optimal


def test_large_linear_gram_matrix_is_not_mistaken_for_indefinite():
    X, y = blobs(50)
    direct = networks.svm(100 * X, y, kernel=LINEAR, C=1).solve("clarabel")
    given = networks.svm((100 * X) @ (100 * X).T, y, kernel=kernels.Precomputed(), C=1).solve()
    assert direct.certificate.optimal and given.certificate.optimal
    assert given.objective == pytest.approx(direct.objective, rel=1e-7)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_gram_matrix_in_single_precision_is_accepted_but_not_rigorous(solver):
    X, y = blobs(200)
    K = GAUSSIAN(X).astype(np.float32)
    assert np.linalg.eigvalsh(K.astype(float))[0] < -1e-9
    solution = networks.svm(K, y, kernel=kernels.Precomputed(), C=1).solve(solver)
    assert solution.certificate.optimal and not solution.certificate.rigorous
    assert solution.objective == pytest.approx(
        networks.svm(X, y, kernel=GAUSSIAN, C=1).solve().objective, rel=1e-5
    )


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("solver", ["osqp", "scs"])
def test_first_order_solver_at_a_tiny_lam_is_certified_or_warns(solver, polish):
    problem = networks.svm(*blobs(60), kernel=GAUSSIAN, lam=1e-7)
    solution, _ = solved_or_warned(problem, solver, polish=polish)
    excess = solution.objective - problem.solve().objective
    assert excess <= solution.certificate.gap + 1e-16
    assert not solution.certificate.optimal or excess <= 1e-8 * solution.objective


def test_tanh_is_no_kernel():
    X, y = blobs(30)
    K = np.tanh(X @ X.T - 1)
    with pytest.raises(InputError, match=f"{np.linalg.eigvalsh(K)[0]:.4g}"):
        networks.svm(K, y, kernel=kernels.Precomputed(), C=1)


def test_logistic_slope_on_separable_points_has_no_minimizer():
    x = np.array([-2.0, -1, 1, 2])
    problem = networks.logistic(
        x, np.sign(x), kernel=GAUSSIAN, lam=0.1, offset=offsets.Polynomial(1)
    )
    np.testing.assert_allclose(problem.existence().direction, [0, 1], atol=1e-9)
    with pytest.raises(NoMinimizerError):
        problem.solve()


def test_intercept_of_two_points_is_not_unique():
    verdict = networks.svm([-1.0, 1.0], [-1, 1], kernel=LINEAR, C=0.1).solve().uniqueness()
    assert verdict.unique is False
    np.testing.assert_allclose(verdict.offset_range, [[-0.8, 0.8]])


def test_huge_constant_column_returns_and_blames_the_scale():
    problem = networks.svm([[1, 99999], [2, 99999]], [-1, 1], kernel=kernels.Polynomial(2), C=1)
    solution, said = solved_or_warned(problem)
    assert solution.certificate.optimal or "scale" in said


def test_linear_svm_on_unscaled_points():
    X, y = blobs(40)
    solution = networks.svm(1000 * X, y, kernel=LINEAR, C=1).solve()
    assert solution.certificate.optimal
    assert solution.objective == pytest.approx(
        least_objective(losses.Hinge(), y, X @ X.T, 1e-6 / 80, np.ones((40, 1)))
    )


def test_default_width_counts_weights_as_rows():
    X, y = blobs(30)
    counts = np.random.default_rng(0).integers(0, 4, 30)
    weighted = networks.svm(X, y, kernel=kernels.Gaussian(), C=1, sample_weight=counts).solve()
    repeated = networks.svm(
        X.repeat(counts, 0), y.repeat(counts), kernel=kernels.Gaussian(), C=1
    ).solve()
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), rtol=0, atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize(
    "loss", [losses.Hinge(), losses.SquaredHinge(), losses.Square(), losses.Logistic()], ids=name_of
)
def test_duplicated_rows_with_opposite_labels(loss, solver):
    X, y = blobs(20)
    X, y = np.vstack([X, X, X[:8]]), np.concatenate([y, y, -y[:8]])
    assert Problem(X, y, loss=loss, kernel=GAUSSIAN, lam=1e-4).solve(solver).certificate.optimal


@pytest.mark.parametrize("solver", ["auto", "native", "clarabel"])
def test_constant_target_is_predicted_far_from_the_data(solver):
    problem = Problem(
        ramp()[0], np.full(40, 1000.0), loss=losses.Square(), kernel=kernels.Gaussian(), lam=1e-3
    )
    solution = problem.solve(solver)
    assert solution.certificate.optimal and solution.objective < 1e-20
    assert solution.predict([10.0]) == pytest.approx([1000], rel=1e-12)


def test_one_class_flags_at_most_a_share_nu():
    X = blobs(50)[0]
    problem = networks.one_class_svm(X, kernel=GAUSSIAN, nu=0.2)
    solution = problem.solve()
    assert np.mean(solution.predict(X) < -1e-12) <= 0.2 <= len(solution.support) / 50
    assert solution.coef.sum() == pytest.approx(0.5) and solution.coef.max() == pytest.approx(
        1 / (2 * 0.2 * 50)
    )
    assert solution.objective < 0
    assert not problem.certify(0.9 * solution.coef, 0.9 * solution.offset_coef).optimal


def test_svdd_of_an_off_centre_cloud():
    X, kernel = blobs(50)[0] + [3, -2], kernels.Polynomial(2, coef0=1)
    ball, K = networks.svdd(X, kernel=kernel, nu=0.21).solve(), (X @ X.T + 1) ** 2
    squares = K.diagonal() - 2 * K @ ball.centre + ball.centre @ K @ ball.centre
    assert ball.centre.sum() == pytest.approx(1)
    assert ball.radius**2 == pytest.approx(np.sort(squares)[-11])
    np.testing.assert_allclose(4 * ball.predict(X), ball.radius**2 - squares, atol=1e-8)
    same = [
        network(X, kernel=GAUSSIAN, nu=0.21).solve().predict(X + 0.1)
        for network in (networks.svdd, networks.one_class_svm)
    ]
    np.testing.assert_allclose(*same, atol=1e-9)


def test_under_prediction_costs_three_times_as_much():
    X, y = ramp()
    loss = losses.Custom(lambda y, u: 3 * cp.pos(y - u) + cp.pos(u - y))
    own = Problem(X, y, loss=loss, kernel=kernels.Gaussian(5), lam=4e-3).solve()
    quartile = networks.quantile(X, y, kernel=kernels.Gaussian(5), quantile=0.75, lam=1e-3).solve()
    assert own.certificate.optimal
    np.testing.assert_allclose(own.coef, quartile.coef, atol=1e-4)


def test_close_quantiles_do_not_cross():
    options = {"kernel": kernels.Gaussian(50), "quantile": [0.4, 0.5, 0.6], "lam": 1e-4}
    free, ordered = (
        networks.quantile(*ramp(), constraints=c, **options).solve()
        for c in ([], [constraints.NonCrossing()])
    )
    assert np.diff(free.predict(FINE)).min() < -1e-3
    assert ordered.certificate.optimal and np.diff(ordered.predict(FINE)).min() >= -1e-12


def test_increasing_between_the_data_too():
    options = {"kernel": kernels.Gaussian(50), "lam": 1e-4}
    free, rising = (
        networks.ls_svm(*ramp(), constraints=c, **options).solve()
        for c in ([], [constraints.Increasing(0)])
    )
    assert np.diff(free.predict(FINE)).min() < -1e-5
    assert rising.certificate.optimal and np.diff(rising.predict(FINE)).min() >= -1e-12


def test_parity_holds_and_its_multiplier_is_its_price():
    X, y = blobs(40)
    group = (y > 0) ^ (np.arange(40) % 5 == 0)
    X = np.column_stack([X, group])
    tight, looser = (
        networks.l2_svm(
            X, y, kernel=GAUSSIAN, lam=0.01, constraints=[constraints.Parity(2, room)]
        ).solve()
        for room in (0.1, 0.1001)
    )
    u = tight.predict(X)
    assert u[group].mean() - u[~group].mean() == pytest.approx(0.1)
    assert tight.multipliers[0] == pytest.approx(
        [0, (tight.objective - looser.objective) / 1e-4], rel=1e-3, abs=1e-9
    )


def test_dense_least_squares_on_100_000_rows_is_refused_at_once():
    X = np.random.default_rng(0).normal(size=(100_000, 10))
    with pytest.raises(TooLargeError, match=r"GB.*Nystrom"):
        networks.rls(X, X[:, 0], kernel=GAUSSIAN, lam=1e-3).solve()
