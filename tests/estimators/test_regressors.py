import warnings
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_iris, make_friedman1
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.svm import SVR, OneClassSVM

from convexreg import constraints, kernels, spectral, svm
from convexreg.errors import InputError
from convexreg.estimators import (
    KernelClassifier,
    KernelOneClass,
    KernelQuantileRegressor,
    KernelRegressor,
    SpectralClassifier,
    SpectralRegressor,
)
from tests.samples import blobs, ramp

X, Y = make_friedman1(80, 5, noise=1, random_state=0)
NEW = X[:20] * 0.9
GRID = np.linspace(0, 1, 2001)[:, None]


@pytest.mark.parametrize("params", [{}, {"C": 30, "epsilon": 0.5, "gamma": 0.4}])
def test_regressor_equals_svr_for_each_target(params):
    targets = np.column_stack([Y, np.sqrt(Y)])
    theirs = np.column_stack([SVR(tol=1e-10, **params).fit(X, y).predict(NEW) for y in targets.T])
    assert KernelRegressor(**params).fit(X, Y).predict(NEW) == pytest.approx(theirs[:, 0], 1e-5)
    assert KernelRegressor(**params).fit(X, targets).predict(NEW) == pytest.approx(theirs, 1e-5)


def test_a_margin_loss_is_refused_for_regression():
    with pytest.raises(InputError, match="KernelClassifier"):
        KernelRegressor(loss="hinge").fit(X, Y)


def test_a_shape_by_name():
    slopes = [
        np.diff(KernelRegressor(gamma=50, C=10, constraints=shape).fit(*ramp()).predict(GRID)).min()
        for shape in ((), "increasing")
    ]
    assert slopes[0] < -1e-4 < -1e-12 < slopes[1]


def test_quantile_without_a_kernel_is_linear_quantile_regression():
    ours = KernelQuantileRegressor(quantile=0.8, kernel=None, offset="polynomial").fit(X, Y)
    theirs = QuantileRegressor(quantile=0.8, alpha=0).fit(X, Y)
    assert ours.predict(NEW) == pytest.approx(theirs.predict(NEW))
    constant = min(mean_pinball_loss(Y, np.full(80, level), alpha=0.8) for level in Y)
    saved = 1 - mean_pinball_loss(Y, ours.predict(X), alpha=0.8) / constant
    assert ours.score(X, Y) == pytest.approx(saved, abs=1e-3)


def test_quantiles_cross_unless_constrained():
    model = KernelQuantileRegressor(quantile=[0.4, 0.5, 0.6], gamma=50, C=10)
    assert np.diff(model.fit(*ramp()).predict(GRID)).min() < -1e-3
    model.set_params(constraints="non_crossing")
    assert np.diff(model.fit(*ramp()).predict(GRID)).min() > -1e-12


@pytest.mark.parametrize("params", [{}, {"nu": 0.2, "gamma": 2.0}])
def test_one_class_equals_scikit_learn(params):
    ours, theirs = KernelOneClass(**params).fit(X), OneClassSVM(tol=1e-10, **params).fit(X)
    assert ours.decision_function(NEW) == pytest.approx(theirs.decision_function(NEW), abs=1e-5)
    assert ours.score_samples(NEW) == pytest.approx(theirs.score_samples(NEW), abs=1e-5)
    assert ours.dual_coef_ == pytest.approx(theirs.dual_coef_, abs=1e-3)


@pytest.mark.parametrize(("rows", "gamma"), [(50, None), (50, 20.0), (1500, 3.0)])
def test_rows_on_the_boundary_are_inliers(rows, gamma):
    points = blobs(rows)[0]
    model = KernelOneClass(nu=0.2, gamma=gamma).fit(points)
    boundary = points[model.support_[model.dual_coef_[0] < 1 - 1e-6]]
    assert len(boundary) > 1
    assert np.abs(model.decision_function(boundary)).max() < 1e-9
    assert all(model.predict([point]) == 1 for point in boundary)
    assert (model.predict(points) == -1).mean() <= 0.2
    assert model.predict([[9.0, 9.0]]) == -1


@pytest.mark.parametrize(
    "make", [KernelOneClass, svm.OneClassSVM, partial(svm.OneClassSVM, max_iter=10**6)]
)
def test_a_linear_one_class_model_of_centred_rows_warns(make):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.warns(UserWarning, match="every row is an inlier"):
        make(kernel="linear").fit(rows - rows.mean(axis=0))
    with warnings.catch_warnings(action="error"):
        assert (make(kernel="linear").fit(rows + 1.5).predict(rows + 1.5) < 0).any()


def test_tikhonov_filter_is_kernel_ridge():
    ours = SpectralRegressor(lam=1e-3, gamma=0.5, offset=None).fit(X, Y)
    theirs = KernelRidge(alpha=80e-3, kernel="rbf", gamma=0.5).fit(X, Y)
    assert ours.predict(NEW) == pytest.approx(theirs.predict(NEW))
    assert ours.certificate_ is None


def test_filter_parameters_and_rules_reach_the_fit():
    declared = {"kernel": kernels.Gaussian(), "filter": spectral.NuMethod(2)}
    model = SpectralRegressor(filter="nu_method", steps=9).set_params(filter__nu=2).fit(X, Y)
    assert model.predict(NEW) == pytest.approx(spectral.fit(X, Y, steps=9, **declared).predict(NEW))
    model.set_params(steps=None, rule="kfold").fit(X, Y)
    assert model.steps_ == spectral.path(X, Y, **declared).select("kfold").steps


def test_spectral_classifier_regresses_on_each_class():
    points, labels = load_iris(return_X_y=True)
    ours = SpectralClassifier(lam=1e-2, gamma=0.5, offset=None).fit(points, labels)
    theirs = KernelRidge(alpha=1.5, kernel="rbf", gamma=0.5).fit(points, 2 * np.eye(3)[labels] - 1)
    assert ours.decision_function(points) == pytest.approx(theirs.predict(points))


def test_estimators_say_where_a_shape_holds():
    x, y = ramp()
    rising = constraints.Increasing(0)
    for estimator, target in [
        (KernelRegressor(constraints="increasing"), y),
        (KernelClassifier(constraints=rising), y > 0.5),
        (KernelClassifier(constraints=[rising]), np.digitize(y, [0.3, 0.7])),
    ]:
        (guarantee,) = estimator.fit(x, target).guarantees_
        assert (guarantee.constraint, guarantee.interval, guarantee.holds) == (rising, (0, 1), True)
        assert estimator.set_params(constraints=()).fit(x, target).guarantees_ == ()


def test_constraints_by_name_go_in_a_list():
    x = np.linspace(0, 1, 30)[:, None]
    y = x[:, 0] + 0.3 * np.sin(20 * x[:, 0])
    names = ["increasing", "non_crossing"]
    model = KernelQuantileRegressor(quantile=[0.4, 0.6], gamma=50, C=10, constraints=names)
    u = model.fit(x, y).predict(np.linspace(0, 1, 500)[:, None])
    assert np.diff(u, axis=0).min() > -1e-12 and np.diff(u, axis=1).min() > -1e-12
    with pytest.raises(ValueError, match="say which one"):
        model.fit(np.hstack([x, x]), y)
