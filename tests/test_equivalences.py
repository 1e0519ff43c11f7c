import numpy as np
import pytest
from sklearn.svm import SVC

from convexreg import (
    Problem,
    constraints,
    equivalences,
    kernels,
    losses,
    memory_budget,
    networks,
    offsets,
)
from convexreg.errors import InputError, TooLargeError
from tests.samples import SUPERVISED, blobs, name_of, sample_for

GAUSSIAN = kernels.Gaussian(0.5)
FORMS = {
    equivalences.seminorm_form: offsets.Polynomial(1),
    equivalences.enlarged_kernel: offsets.Polynomial(1),
    equivalences.absorbed_offset: offsets.Constant("square"),
    equivalences.slack_form: offsets.Constant(),
}
each_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)


@each_form
@pytest.mark.parametrize("loss", [*SUPERVISED, losses.Pinball([0.2, 0.7])], ids=name_of)
def test_both_sides_agree_for_every_loss_with_weights(form, loss):
    X, y = sample_for(loss, 24)
    weights = np.arange(24) % 4
    problem = Problem(
        X, y, loss=loss, kernel=GAUSSIAN, offset=FORMS[form], lam=0.01, sample_weight=weights
    )
    result = form(problem)
    assert result.holds
    assert result.objective == pytest.approx(problem.solve().objective, rel=1e-8)
    assert result.difference < 1e-8 and result.distance < 1e-3
    assert "agree" in repr(result)


@each_form
def test_a_side_that_solves_another_problem_is_reported(form, monkeypatch):
    solved, calls = equivalences._solved, []

    def first_with_another_lam(problem):
        calls.append(problem)
        return solved(problem.with_lam(problem.lam * (1.1 if len(calls) == 1 else 1)))

    monkeypatch.setattr(equivalences, "_solved", first_with_another_lam)
    X, y = blobs(24)  # A large constant in y must not widen the tolerance.
    result = form(networks.ls_svm(X, y + 1e5, kernel=GAUSSIAN, lam=0.01, offset=FORMS[form]))
    assert not result.holds and "DIFFER" in repr(result)


@each_form
def test_singular_kernel_and_an_offset_that_is_not_unique(form):
    offset = offsets.Constant("square" if form is equivalences.absorbed_offset else None)
    assert form(
        networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=1, offset=offset)
    ).holds


@each_form
def test_low_rank_kernel(form):
    kernel = kernels.Nystrom(GAUSSIAN, 10)
    assert form(networks.svm(*blobs(50), kernel=kernel, C=1, offset=FORMS[form])).holds


@pytest.mark.parametrize("form", [equivalences.seminorm_form, equivalences.slack_form])
def test_perfect_fit(form):
    assert form(networks.svm(blobs(10)[0], np.ones(10), kernel=GAUSSIAN, C=1)).holds


def test_seminorm_is_the_closed_form_in_the_fitted_values():
    X, y = blobs(12)
    problem = networks.svm(X, y, kernel=GAUSSIAN, lam=0.01)
    s, N = problem.solve().predict(X), np.linalg.svd(np.ones((12, 1)))[0][:, 1:]
    expected = np.sqrt(s @ N @ np.linalg.solve(N.T @ GAUSSIAN(X) @ N, N.T @ s))
    found = equivalences.seminorm_form(problem).quantities
    assert [found["‖Qs‖"], found["‖f‖"]] == pytest.approx([expected, expected], rel=1e-6)


def test_intercept_is_the_sum_of_the_coefficients():
    problem = networks.smooth_svm(*blobs(25), kernel=GAUSSIAN, lam=0.01)
    found = equivalences.absorbed_offset(problem).quantities
    assert found["offset"] == pytest.approx(problem.solve().coef.sum())
    assert found["offset from c"] == pytest.approx(found["offset"])


def test_any_definite_penalty_is_absorbed():
    offset = offsets.Basis(lambda X: 10 * X, penalty=[[2.0, 1.0], [1.0, 3.0]])
    result = equivalences.absorbed_offset(
        networks.svm(*blobs(24), kernel=GAUSSIAN, C=1, offset=offset)
    )
    assert result.holds
    np.testing.assert_allclose(
        result.quantities["offset from c"], result.quantities["offset"], 1e-6
    )


def test_slack_form_has_the_constant_and_the_minimum_of_libsvm():
    X, y = blobs(30)
    weights = 1.0 + np.arange(30) % 3
    found = equivalences.slack_form(networks.svm(X, y, kernel=GAUSSIAN, C=3, sample_weight=weights))
    svc = SVC(C=3, gamma=0.5, tol=1e-10).fit(X, y, sample_weight=weights)
    c = svc.dual_coef_[0]
    assert found.quantities["C"] == pytest.approx(3)
    assert found.quantities["minimum"] == pytest.approx(
        np.abs(c).sum() - c @ GAUSSIAN(svc.support_vectors_) @ c / 2
    )


@pytest.mark.parametrize("network", [networks.one_class_svm, networks.svdd])
def test_slack_form_of_one_class_problems(network):
    kernel = kernels.Polynomial(2, coef0=1)
    assert equivalences.slack_form(network(blobs(24)[0] + 2, kernel=kernel, nu=0.3)).holds


@pytest.mark.parametrize("form", [equivalences.seminorm_form, equivalences.slack_form])
def test_offset_alone(form):
    X, y = sample_for(losses.Absolute())
    assert form(networks.quantile(X, y, kernel=None, offset=offsets.Polynomial(1))).holds


@pytest.mark.parametrize(
    ("form", "changes", "words"),
    [
        (equivalences.seminorm_form, {"offset": None}, "no penalty"),
        (equivalences.enlarged_kernel, {"offset": offsets.Constant("square")}, "no penalty"),
        (equivalences.absorbed_offset, {}, "squared penalty"),
        (equivalences.slack_form, {"lam": None, "max_norm": 1}, "solution.lam"),
        (equivalences.slack_form, {"constraints": [constraints.Bounded(0)]}, "constraints"),
    ],
)
def test_problems_outside_the_theorem_are_refused(form, changes, words):
    with pytest.raises(InputError, match=words):
        form(networks.svm(*blobs(10), kernel=GAUSSIAN, **{"lam": 0.1, **changes}))


def test_memory_is_counted_first():
    with memory_budget(0.001), pytest.raises(TooLargeError, match="fewer rows"):
        equivalences.seminorm_form(networks.svm(*blobs(200), kernel=GAUSSIAN, C=1))
