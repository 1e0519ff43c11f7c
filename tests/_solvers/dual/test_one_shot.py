import numpy as np
import pytest

from convexreg import Problem, kernels, losses, networks
from convexreg._certify.judge import grade
from convexreg._solvers.dual.one_shot import _mark_least, one_shot
from convexreg.estimators import KernelClassifier
from tests.samples import blobs


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.SquaredHinge()])
@pytest.mark.parametrize(("gamma", "lam"), [(0.5, 1e-3), (5.0, 1e-4)])
def test_one_shot_is_the_general_solvers_answer(loss, gamma, lam):
    X, y = blobs(300)
    X, y = np.vstack([X, X[:100]]), np.concatenate([y, y[:90], -y[90:100]])
    weights = np.random.default_rng(0).uniform(0.5, 2, 400)
    kernel = kernels.Gaussian(gamma)
    problem = Problem(X, y, loss=loss, kernel=kernel, lam=lam, sample_weight=weights)
    graded = grade(problem._form, one_shot(problem._form), 1e-8)
    assert graded.certificate.optimal
    assert graded.evaluation.fitted[:, 0] == pytest.approx(problem.solve().predict(X), abs=1e-6)


@pytest.mark.parametrize(("C", "gamma"), [(1, 0.1), (1e-3, 0.1), (1e4, 0.1), (1, 100)])
def test_a_fit_is_certified_whether_or_not_one_shot_suffices(C, gamma):
    X, y = blobs(400)
    model = KernelClassifier(C=C, gamma=gamma).fit(X, y)
    solution = networks.svm(X, y, kernel=kernels.Gaussian(gamma), C=C).solve()
    assert model.certificate_.optimal
    assert model.decision_function(X) == pytest.approx(solution.predict(X), abs=1e-6)


def test_mark_least_is_a_partial_sort():
    values, marks = np.array([3.0, -np.inf, 1.0, np.inf, 2.0, 0.0]), np.arange(6) == 5
    _mark_least(values, 9.0, 2, marks)
    assert np.flatnonzero(marks).tolist() == [1, 2, 5]
    _mark_least(values, 2.5, 6, marks)
    assert np.flatnonzero(marks).tolist() == [1, 2, 4, 5]
