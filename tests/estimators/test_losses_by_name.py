"""The losses of counts, amounts and classes, through the estimators."""

import numpy as np
import pytest
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, KFold

from convexreg import load, save
from convexreg.estimators import (
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
)
from tests.losses.test_likelihoods import CLASSES, GAMMA, POISSON, sample

FINE = {"tol": 1e-12, "solver": "newton-cholesky"}


@pytest.mark.parametrize(
    ("name", "loss", "peer"),
    [("poisson", POISSON, PoissonRegressor), ("gamma", GAMMA, GammaRegressor)],
)
def test_regressors_predict_the_mean(name, loss, peer):
    X, y, weights = sample(loss)
    ours = KernelRegressor(loss=name, kernel="linear", lam=0.05).fit(X, y, weights)
    expected = peer(alpha=0.1, **FINE).fit(X, y, weights).predict(X)
    np.testing.assert_allclose(ours.predict(X), expected, rtol=1e-7)


@pytest.mark.parametrize("count", [2, 3])
def test_classifier_gives_the_probabilities_of_one_joint_fit(count, tmp_path):
    X, places, weights = sample(CLASSES)
    y, heavy = np.array(["b", "c", "a"])[places % count], {"b": 2.0}
    ours = KernelClassifier(loss="multinomial", kernel="linear", C=2, class_weight=heavy)
    peer = LogisticRegression(C=2 if count > 2 else 4, class_weight=heavy, **FINE).fit(
        X, y, weights
    )
    save(ours.fit(X, y, weights), tmp_path / "model")
    for model in (ours, load(tmp_path / "model")):
        assert model.certificate_.optimal
        np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-7)
        assert (model.predict(X) == peer.predict(X)).all()
        assert model.decision_function(X).shape == peer.decision_function(X).shape


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(
    ("loss", "scoring"),
    [(POISSON, None), (GAMMA, "neg_mean_gamma_deviance"), (CLASSES, "neg_log_loss")],
)
def test_search_scores_as_grid_search_does(loss, scoring):
    X, y, _ = sample(loss, 60)
    kinds = (
        (KernelClassifier, KernelClassifierCV)
        if loss == CLASSES
        else (KernelRegressor, KernelRegressorCV)
    )
    options = {"cv": KFold(3), "scoring": scoring}
    ours = kinds[1](loss=loss, Cs=[0.1, 3], gammas=[0.5], **options).fit(X, y)
    peer = GridSearchCV(kinds[0](loss=loss, gamma=0.5), {"C": [0.1, 3]}, **options).fit(X, y)
    np.testing.assert_allclose(*(m.cv_results_["mean_test_score"] for m in (ours, peer)), atol=1e-5)


def test_search_survives_a_fold_that_lacks_a_class():
    X, y, _ = sample(CLASSES, 60)
    y[0] = 3
    model = KernelClassifierCV(loss="multinomial", Cs=[1], gammas=1, cv=KFold(3)).fit(X, y)
    assert model.predict_proba(X).shape == (60, 4) and model.best_score_ > 0.4
