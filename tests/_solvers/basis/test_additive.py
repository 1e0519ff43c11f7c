import numpy as np
import pytest
from scipy.special import expit

from convexreg import Problem, constraints, kernels, losses, memory_budget
from convexreg.errors import ConvergenceWarning
from tests.samples import name_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 10))
LOGIT = np.tanh(3 * X[:, 0]) + np.maximum(X[:, 1], 0) + np.sin(2 * X[:, 3]) - 0.4
LABELS = np.where(RNG.random(3000) < expit(LOGIT), 1.0, -1.0)
KERNEL = sum(kernels.Gaussian(0.5).on(j) for j in range(10))


def monotone(kernel):
    shapes = [constraints.Increasing(j) for j in range(3)]
    return Problem(X, LABELS, loss=losses.Logistic(), kernel=kernel, lam=1e-4, constraints=shapes)


@pytest.mark.parametrize("kernel", [KERNEL, kernels.Nystrom(KERNEL, 80)], ids=["exact", "nystrom"])
def test_logistic_with_ten_terms_of_which_three_rise(kernel):
    with memory_budget(0.06):  # The Gram matrix would take 0.072 GB.
        solution = monotone(kernel).solve()
    assert solution.certificate.optimal and solution.solver == "native"
    for column, guarantee in enumerate(solution.guarantees):
        rows = np.tile(X[0], (2000, 1))
        rows[:, column] = np.linspace(*guarantee.interval, 2000)
        assert np.diff(solution.predict(rows)).min() >= -1e-12


def test_nearly_dependent_centres_are_named_as_the_cause():
    with pytest.warns(ConvergenceWarning, match="Lower the rank, or drop Nystrom"):
        monotone(kernels.Nystrom(KERNEL, 150)).solve("native")


@pytest.mark.parametrize(
    "loss", [losses.Square(), losses.Logistic(), losses.EpsilonInsensitive(0.2)], ids=name_of
)
def test_factors_reach_the_optimum_of_the_whole_gram_matrix(loss):
    rows, y = X[:1600, :2], LABELS[:1600]
    K = sum(np.exp(-0.5 * np.subtract.outer(x, x) ** 2) for x in rows.T)
    kernel = kernels.Gaussian(0.5).on(0) + kernels.Gaussian(0.5).on(1)
    ours = Problem(rows, y, loss=loss, kernel=kernel, lam=1e-2).solve()
    whole = Problem(K, y, loss=loss, kernel=kernels.Precomputed(), lam=1e-2).solve()
    assert ours.certificate.optimal and ours.objective == pytest.approx(whole.objective, rel=2e-8)
