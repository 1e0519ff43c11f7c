"""The named networks against scikit-learn."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.svm import SVC, SVR, LinearSVC, OneClassSVM

from convexreg import constraints, kernels, load, losses, networks, offsets, save
from convexreg.errors import InputError
from tests.samples import blobs, gaussian_gram, minimum, sample_for

X, LABELS = blobs(60)
REAL, NEW = sample_for(losses.Square(), 60)[1], blobs(20, seed=1)[0]
GAUSSIAN, LINEAR, C = kernels.Gaussian(0.5), kernels.Linear(), 2.0
TIGHT = {"tol": 1e-10, "max_iter": 10**6}
weighted_or_not = pytest.mark.parametrize(
    "weights", [None, np.random.default_rng(0).uniform(0.2, 3, 60)], ids=["plain", "weighted"]
)


@weighted_or_not
@pytest.mark.parametrize(
    ("network", "kernel", "y", "peer"),
    [
        (networks.svm, GAUSSIAN, LABELS, SVC(C=C, gamma=0.5, **TIGHT)),
        (
            networks.svm,
            kernels.Polynomial(2, coef0=1),
            LABELS,
            SVC(C=C, kernel="poly", degree=2, gamma=1, coef0=1, **TIGHT),
        ),
        (networks.ls_svm, LINEAR, LABELS, Ridge(alpha=1 / (2 * C))),
        (
            networks.modified_svm,
            LINEAR,
            LABELS,
            LinearSVC(C=C, loss="hinge", random_state=0, **TIGHT),
        ),
        (networks.smooth_svm, LINEAR, LABELS, LinearSVC(C=C, **TIGHT)),
        (
            networks.proximal_svm,
            LINEAR,
            LABELS,
            KernelRidge(1 / (2 * C), kernel="poly", degree=1, gamma=1),
        ),
        (networks.rls, GAUSSIAN, REAL, KernelRidge(1 / (2 * C), kernel="rbf", gamma=0.5)),
        (networks.svr, GAUSSIAN, REAL, SVR(C=C, gamma=0.5, **TIGHT)),
        (
            networks.logistic,
            LINEAR,
            LABELS,
            LogisticRegression(C=C, solver="newton-cholesky", **TIGHT),
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_network_predicts_as_scikit_learn(network, kernel, y, peer, weights):
    peer.fit(X, y, sample_weight=weights)
    expected = getattr(peer, "decision_function", peer.predict)(NEW)
    solution = network(X, y, kernel=kernel, C=C, sample_weight=weights).solve()
    # LIBSVM keeps kernel values in single precision.
    np.testing.assert_allclose(
        solution.predict(NEW), expected, atol=1e-4 if isinstance(peer, SVC | SVR) else 1e-6
    )


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3.0, -1: 0.5}], ids=str)
def test_svm_has_the_coefficients_support_and_default_width_of_svc(class_weight):
    y = np.where(np.arange(60) < 20, 1, LABELS)
    svc = SVC(C=C, class_weight=class_weight, **TIGHT).fit(X, y)
    solution = networks.svm(X, y, kernel=kernels.Gaussian(), C=C, class_weight=class_weight).solve()
    np.testing.assert_array_equal(solution.support, np.sort(svc.support_))
    np.testing.assert_allclose(solution.coef[svc.support_], svc.dual_coef_[0], atol=1e-3)
    np.testing.assert_allclose(solution.offset_coef, svc.intercept_, atol=1e-5)


def test_l2_svm_is_a_hard_margin_svm_with_a_ridge():
    hard = SVC(C=1e6, kernel="precomputed", **TIGHT)
    hard.fit(gaussian_gram(X, X, 0.5) + np.eye(60) / (2 * C), LABELS)
    found = networks.l2_svm(X, LABELS, kernel=GAUSSIAN, C=C).solve().predict(NEW)
    np.testing.assert_allclose(found, hard.decision_function(gaussian_gram(NEW, X, 0.5)), atol=1e-5)


@weighted_or_not
def test_one_class_svm_is_scikit_learns_over_2_nu_s(weights):
    peer = OneClassSVM(nu=0.23, gamma=0.5, **TIGHT).fit(X, sample_weight=weights)
    solution = networks.one_class_svm(X, kernel=GAUSSIAN, nu=0.23, sample_weight=weights).solve()
    total = 60 if weights is None else weights.sum()
    np.testing.assert_allclose(
        2 * 0.23 * total * solution.predict(NEW), peer.decision_function(NEW), atol=1e-5
    )


def test_quantiles_of_an_offset_alone_are_linear_quantile_regression():
    problem = networks.quantile(
        X, REAL, kernel=None, quantile=[0.23, 0.81], offset=offsets.Polynomial(1)
    )
    for level, found in zip([0.23, 0.81], problem.solve().offset_coef.T, strict=True):
        peer = QuantileRegressor(quantile=level, alpha=0).fit(X, REAL)
        np.testing.assert_allclose(found, [peer.intercept_, *peer.coef_], atol=1e-8)


def test_linear_svdd_is_the_smallest_ball_with_slack():
    centre, square = cp.Variable(2), cp.Variable()
    minimum(
        square
        + cp.sum(cp.pos(cp.sum(cp.square(X + 5 - centre[None]), axis=1) - square)) / (0.23 * 60)
    )
    ball = networks.svdd(X + 5, kernel=LINEAR, nu=0.23).solve()
    np.testing.assert_allclose(ball.centre @ (X + 5), centre.value, atol=1e-4)
    assert ball.radius**2 == pytest.approx(square.value, rel=1e-4)


def test_c_and_lam_are_two_names_for_one_number():
    assert networks.svm(X, LABELS, kernel=LINEAR, C=C).lam == pytest.approx(1 / (2 * C * 60))
    doubled = networks.svm(X, LABELS, kernel=LINEAR, C=C, sample_weight=np.full(60, 2))
    assert doubled.lam == pytest.approx(1 / (4 * C * 60))


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: networks.svm(X, LABELS, kernel=LINEAR, C=1, lam=1), "not both"),
        (lambda: networks.svm(X, LABELS, kernel=LINEAR), "Give lam"),
        (lambda: networks.svm(X, LABELS, kernel=LINEAR, C=0), "C must be"),
        (lambda: networks.svm(X, LABELS, kernel=LINEAR, C=1, sample_weight=0 * REAL), "weight"),
        (lambda: networks.svm(X[:0], LABELS[:0], kernel=LINEAR, C=1), "no rows"),
        (lambda: networks.one_class_svm(X, kernel=LINEAR, nu=1.5), "nu must be"),
        (lambda: networks.svdd(X @ X.T, kernel=kernels.Precomputed()), "Lookup"),
    ],
)
def test_bad_arguments_are_named(declare, words):
    with pytest.raises(InputError, match=words):
        declare()


def test_svdd_refuses_constraints():
    with pytest.raises(InputError, match=r"no constraints.*one_class_svm"):
        networks.svdd(X, kernel=LINEAR, constraints=[constraints.Bounded(lower=0.0)])
    assert networks.svdd(X, kernel=LINEAR, constraints=[]).solve().certificate.optimal


def test_svdd_on_a_nystrom_kernel_predicts_its_own_distances(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 2))
    ball = networks.svdd(X, kernel=kernels.Nystrom(kernels.Gaussian(1), 5), nu=0.3).solve()
    K, centre = ball.kernel.gram(X, X), ball.centre
    distances = K.diagonal() - 2 * K @ centre + centre @ K @ centre
    save(ball, tmp_path / "ball")
    for model in (ball, load(tmp_path / "ball")):
        np.testing.assert_allclose(4 * model.predict(X), ball.radius**2 - distances, atol=1e-10)


def test_svdd_of_one_point_has_radius_zero():
    ball = networks.svdd([[0.3, 0.7]] * 3, kernel=kernels.Linear(), nu=0.3).solve()
    assert ball.certificate.optimal and ball.radius < 1e-7
