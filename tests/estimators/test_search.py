import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut
from sklearn.svm import SVC, SVR

from convexreg import Problem, kernels, losses, offsets
from convexreg._fitting import cross_validation
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.approximate_path import approximate_path
from convexreg.errors import ConvergenceWarning, InputError
from convexreg.estimators import (
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
)
from tests.samples import blobs, ramp

X, Y = make_friedman1(150, 5, noise=1, random_state=0)
CS, GAMMAS = [30.0, 0.3, 3.0], [0.1, 1.0]


def same_scores(ours, theirs, tolerance):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ("mean_test_score", "split1_test_score"):
        assert ours.cv_results_[key] == pytest.approx(theirs.cv_results_[key], abs=tolerance)
    assert ours.best_params_ == theirs.best_params_
    assert ours.certificate_.optimal


@pytest.mark.parametrize(("classes", "scoring"), [(2, None), (2, "roc_auc"), (3, "f1_macro")])
def test_classifier_equals_a_grid_search_of_svc(classes, scoring):
    points, labels = make_classification(240, 6, n_informative=4, n_classes=classes, random_state=0)
    options = {"cv": 3, "scoring": scoring}
    ours = KernelClassifierCV(Cs=CS, gammas=GAMMAS, **options).fit(points, labels)
    peer = SVC(tol=1e-8, break_ties=True)
    theirs = GridSearchCV(peer, {"C": CS, "gamma": GAMMAS}, **options).fit(points, labels)
    same_scores(ours, theirs, 2e-3)
    final = theirs.decision_function(points)
    assert ours.decision_function(points) == pytest.approx(final, abs=1e-4)


def test_regressor_equals_a_grid_search_of_svr_with_groups():
    groups, cv = np.arange(150) % 7, GroupKFold(3)
    ours = KernelRegressorCV(Cs=CS, gammas=GAMMAS, cv=cv).fit(X, Y, groups=groups)
    theirs = GridSearchCV(SVR(tol=1e-8), {"C": CS, "gamma": GAMMAS}, cv=cv).fit(X, Y, groups=groups)
    same_scores(ours, theirs, 1e-3)


@pytest.mark.parametrize(
    ("params", "data"),
    [
        ({"loss": "huber", "kernel": "laplacian", "gamma": 0.3}, (X, Y)),
        ({"kernel": "precomputed"}, (kernels.Gaussian(1.0)(X), Y)),
        ({"loss": "square", "offset": "square", "gamma": 0.5}, (X, np.column_stack([Y, Y**0.5]))),
        ({"kernel": kernels.Nystrom(kernels.Polynomial(2, coef0=1), 60)}, (X, Y)),
        ({"loss": "square", "kernel": kernels.GaussianHull(0.1, 1).grid(2)}, (X[:45], Y[:45])),
        ({"constraints": "increasing", "gamma": 5.0}, ramp(30)),
    ],
    ids=["laplacian", "precomputed", "targets", "nystrom", "hull", "shape"],
)
@pytest.mark.filterwarnings("ignore:.*upper end")
def test_any_declaration_equals_separate_fits(params, data):
    options = {"cv": KFold(3, shuffle=True, random_state=0)}
    grid = {"C": CS[1:]} | ({"gamma": [params["gamma"]]} if "gamma" in params else {})
    rest = {key: value for key, value in params.items() if key != "gamma"}
    ours = KernelRegressorCV(Cs=grid["C"], gammas=grid.get("gamma"), **rest, **options).fit(*data)
    same_scores(ours, GridSearchCV(KernelRegressor(**rest), grid, **options).fit(*data), 3e-3)


def test_log_loss_of_several_classes():
    labels = np.digitize(Y[:60], [12, 17])
    options = {"cv": 2, "scoring": "neg_log_loss"}
    ours = KernelClassifierCV(loss="logistic", Cs=CS, gammas=[0.5], **options).fit(X[:60], labels)
    theirs = GridSearchCV(KernelClassifier(loss="logistic"), {"C": CS, "gamma": [0.5]}, **options)
    same_scores(ours, theirs.fit(X[:60], labels), 1e-4)


@pytest.mark.parametrize("kernel", [kernels.Gaussian(0.5), kernels.Polynomial(2)])
def test_leave_one_out_equals_brute_force(kernel):
    points, y, weights = X[:50], Y[:50], np.random.default_rng(0).integers(0, 4, 50)
    declared = {"loss": "square", "kernel": kernel, "offset": offsets.Polynomial(1, columns=[0])}
    model = KernelRegressorCV(Cs=CS, **declared).fit(points, y, weights)
    for C, score in zip(CS, model.cv_results_["mean_test_score"], strict=True):
        without = [
            KernelRegressor(C=C, **declared).fit(points, y, weights * (np.arange(50) != row))
            for row in range(50)
        ]
        left_out = [fit.predict(points[[row]])[0] for row, fit in enumerate(without)]
        assert score == pytest.approx(r2_score(y, left_out, sample_weight=weights), abs=1e-8)


def test_single_row_folds_are_pooled_and_equal_the_formula():
    points, labels = blobs(16)
    by_formula, by_refits = (
        KernelClassifierCV(loss="square", Cs=CS, gammas=1, cv=cv, scoring="roc_auc")
        .fit(points, labels)
        .cv_results_["mean_test_score"]
        for cv in (LeaveOneOut(), KFold(16))
    )
    assert by_formula == pytest.approx(by_refits)


def test_default_grids_follow_the_units_of_the_data():
    plain, scaled = (KernelRegressorCV(epsilon=0, Cs=4).fit(u * X, u * Y) for u in (1, 1000))
    assert len(pd.DataFrame(plain.cv_results_)) == 20
    assert np.median(plain.cv_results_["param_gamma"]) == pytest.approx(1 / (5 * X.var()))
    assert scaled.predict(1000 * X) == pytest.approx(1000 * plain.predict(X))
    assert plain.best_score_ > 0.85


def test_a_class_missing_from_a_fold_is_never_predicted_there():
    points, labels = np.arange(12.0)[:, None], np.repeat([0, 1, 2], 4)
    model = KernelClassifierCV(loss="logistic", Cs=[1], gammas=[1], cv=KFold(3)).fit(points, labels)
    assert model.best_score_ == 0
    assert model.score(points, labels) == 1


@pytest.mark.parametrize(
    "params", [{"Cs": []}, {"Cs": 0}, {"gammas": [-1.0]}, {"cv": []}, {"scoring": ["r2"]}]
)
def test_bad_grids_are_named(params):
    with pytest.raises(InputError, match=next(iter(params))):
        KernelRegressorCV(**params).fit(X, Y)


@pytest.mark.parametrize("units", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("loss", [losses.Hinge(), losses.SquaredHinge(), losses.Pinball(0.2)])
def test_approximate_path_is_near_the_certified_one(loss, units):
    points, y = blobs(120)
    y = y if loss.targets == "labels" else y + points[:, 0]
    problem = Problem(points, y, loss=loss, kernel=units * kernels.Gaussian(1.0), lam=1)
    lams = units * np.geomspace(1, 1e-4, 6)
    path = approximate_path(problem._form, lams, Settings(1e-8))
    for rough, exact in zip(path, problem.path(lams), strict=True):
        values = problem._form.function(rough.coef, rough.offset).at(problem._form.sites[0])[:, 0]
        assert values == pytest.approx(exact.predict(points), abs=0.01)


@pytest.mark.filterwarnings("ignore:.*past that edge")
@pytest.mark.parametrize("loss", ["absolute", "huber", "square"])
@pytest.mark.parametrize("offset", ["none", "square", "polynomial"])
def test_a_search_scores_every_offset_as_separate_fits_do(loss, offset):
    network = {"loss": loss, "offset": offset}
    ours = KernelRegressorCV(Cs=CS, gammas=GAMMAS, cv=3, **network).fit(X, Y)
    theirs = GridSearchCV(KernelRegressor(**network), {"C": CS, "gamma": GAMMAS}, cv=3).fit(X, Y)
    same_scores(ours, theirs, 1e-6)


@pytest.mark.parametrize("loss", ["square", "huber"])
def test_search_with_no_time_takes_the_middle_of_the_grid(loss):
    search = KernelRegressorCV(loss=loss, Cs=[0.1, 1, 10], gammas=[1, 2, 3], time_limit=1e-9)
    with pytest.warns(ConvergenceWarning) as caught:
        search.fit(X, Y)
    assert "0 of 9 settings" in str(caught[0].message) and caught[0].filename == __file__
    assert search.best_params_ == {"C": 1, "gamma": 2} and np.isnan(search.best_score_)


def test_search_that_runs_out_of_time_takes_the_best_that_it_scored(monkeypatch):
    options = {"Cs": CS, "gammas": GAMMAS, "cv": 2, "scoring": "r2"}
    full = KernelRegressorCV(**options).fit(X, Y).cv_results_["mean_test_score"]
    deadlines, path = [], cross_validation._path

    def counted(form, lams, solver, settings):
        found = path(form, lams, solver, settings)
        deadlines.append(settings.deadline)
        return found

    def expired(settings):  # The search's time is up after the two folds of the first gamma.
        return deadlines.count(settings.deadline) >= 2

    monkeypatch.setattr(cross_validation, "parallel_map", lambda f, jobs: list(map(f, jobs)))
    monkeypatch.setattr(cross_validation, "_path", counted)
    monkeypatch.setattr(Settings, "expired", property(expired))
    with pytest.warns(ConvergenceWarning, match="3 of 6 settings"):
        cut = KernelRegressorCV(**options, time_limit=1e3).fit(X, Y)
    means = cut.cv_results_["mean_test_score"]
    np.testing.assert_allclose(means[::2], full[::2])
    assert np.isnan(means[1::2]).all() and len(deadlines) == 2
    assert cut.best_score_ == means[::2].max() and cut.certificate_.optimal
