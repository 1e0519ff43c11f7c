"""The driver over cached rows against the streaming one, and stacks against single problems."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_blobs

from convexreg import Problem, kernels, losses, memory_budget, networks
from convexreg._certify.judge import grade, grade_stack
from convexreg._form.candidate import Candidate
from convexreg._form.stack import Stack
from convexreg._gram.stacked import StackedGram
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.cached import solve_cached, solve_stack
from convexreg.estimators import KernelClassifier
from tests.samples import blobs

LOSSES = [losses.Hinge(), losses.SquaredHinge(), losses.EpsilonInsensitive(0.2), losses.Huber(0.3)]


def streamed(problem):
    """A start, even from 0, goes to the other driver."""
    from convexreg._routing.solving import solve

    return solve(problem._form, "native", Settings(1e-10), Candidate.zero(problem._form)).graded


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("gamma", "lam"), [(0.5, 1e-3), (5.0, 1e-4)])
def test_the_answer_is_the_streaming_drivers(loss, gamma, lam):
    X, y = blobs(300)
    X, y = np.vstack([X, X[:100]]), np.concatenate([y, y[:90], -y[90:100]])
    weights = np.random.default_rng(0).uniform(0.5, 2, 400)
    kernel = kernels.Gaussian(gamma)
    problem = Problem(X, y, loss=loss, kernel=kernel, lam=lam, sample_weight=weights)
    expected = streamed(problem).evaluation.fitted
    found, solved = solve_cached(problem._form, Settings(1e-8))
    graded = grade(problem._form, found, 1e-8)
    assert solved and graded.certificate.optimal
    assert graded.evaluation.fitted == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("C", "gamma"), [(1, 0.1), (1e-3, 0.1), (1e4, 0.1), (1, 100)])
def test_a_fit_is_certified_whether_or_not_the_stack_suffices(C, gamma):
    X, y = blobs(400)
    model = KernelClassifier(C=C, gamma=gamma).fit(X, y)
    solution = networks.svm(X, y, kernel=kernels.Gaussian(gamma), C=C).solve()
    assert model.certificate_.optimal
    assert model.decision_function(X) == pytest.approx(solution.predict(X), abs=1e-6)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.sampled_from([1, 5, 5, 40, 200]), min_size=3, max_size=5),
    C=st.sampled_from([0.01, 1.0, 300.0]),
    kernel=st.sampled_from([kernels.Gaussian(0.1), kernels.Linear(), kernels.Matern(0.5, 4.0)]),
    gigabytes=st.sampled_from([2.0, 0.002]),
)
def test_every_pair_is_that_pairs_own_solution(sizes, C, kernel, gigabytes):
    X, y = make_blobs(sizes, 3, cluster_std=5.0, random_state=len(sizes))
    X = X.round()  # Ties.
    with memory_budget(gigabytes):
        model = KernelClassifier(C=C, kernel=kernel).fit(X, y)
    assert model.certificate_.optimal
    for (a, b), values in zip(
        combinations(range(len(sizes)), 2), model.model_.predict(X).T, strict=True
    ):
        rows = np.isin(y, (a, b))
        problem = networks.svm(X[rows], np.where(y[rows] == a, 1, -1), kernel=kernel, C=C)
        alone = streamed(problem)
        assert values[rows] == pytest.approx(alone.evaluation.fitted[:, 0], abs=1e-5)


@pytest.fixture
def three_pairs():
    X, labels = make_blobs([30, 50, 20], 2, cluster_std=4.0, random_state=0)
    form = networks.svm(X, np.where(labels, 1, -1), kernel=kernels.Gaussian(0.1), C=3)._form
    groups, pairs = (
        [np.flatnonzero(labels == c) for c in range(3)],
        np.array([[0, 1], [0, 2], [1, 2]]),
    )
    gram = StackedGram(form.gram, groups, pairs, np.empty(100**2))
    y = np.concatenate([np.repeat([1.0, -1.0], [len(groups[g]) for g in pair]) for pair in pairs])
    stack = Stack(form, gram, y[:, None])
    w, intercepts, _, solved = solve_stack(stack, Settings(1e-8))
    assert solved.all()
    return form, stack, w, intercepts


def test_a_stack_has_the_certificates_of_its_problems(three_pairs):
    form, stack, w, intercepts = three_pairs
    w, intercepts = 0.9 * w, intercepts + 0.01  # Feasible, and far from optimal.
    grades = grade_stack(stack, w, intercepts, 1e-8)
    for k in range(3):
        at = slice(*stack.gram.bounds[k : k + 2])
        part = form.on_rows(stack.gram.rows[at], stack.y[at])
        alone = grade(part, Candidate.of(part, w[at], intercepts[[k]], w[at]), 1e-8).certificate
        together = grades.worst(np.arange(3) == k)
        assert not together.optimal
        assert vars(together) == pytest.approx(vars(alone), abs=1e-11)


@pytest.mark.parametrize("fault", ["intercept", "sum", "box", "scale", "nan"])
def test_a_wrong_answer_fails_its_own_problem_alone(three_pairs, fault):
    _, stack, w, intercepts = three_pairs
    assert grade_stack(stack, w, intercepts, 1e-8).optimal.all()
    own = w[slice(*stack.gram.bounds[1:3]), 0]
    if fault == "intercept":
        intercepts[1] += 1e-5
    elif fault == "sum":
        own[own.argmax()] *= 1 - 1e-11
    elif fault == "box":
        own[[own.argmax(), own.argmin()]] *= 1 + 1e-11
    else:
        own *= 0.9999 if fault == "scale" else np.nan
    assert grade_stack(stack, w, intercepts, 1e-8).optimal.tolist() == [True, False, True]


def test_a_row_that_is_not_cached_spoils_the_product_and_the_cache_refuses_writes(three_pairs):
    form = three_pairs[0]
    gram = StackedGram(form.gram, [np.arange(100)], np.array([[0, -1]]), np.empty(100))
    assert np.isnan(gram @ np.ones((100, 1))).any()
    assert not any(array.flags.writeable for array in gram.arrays)
