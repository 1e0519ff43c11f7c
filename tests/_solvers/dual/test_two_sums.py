"""The nu models in the compiled batch, against Clarabel, LIBSVM and the judge of single forms."""

import numpy as np
import pytest
import sklearn.svm
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_blobs

from convexreg import kernels, networks, svm
from convexreg._certify.judge import grade, grade_stack
from convexreg._form.candidate import Candidate
from convexreg._reductions.nu import NuMargin, NuTube
from convexreg._routing import solving
from convexreg._solvers.base import Settings
from convexreg._solvers.batch import StackedSmo
from convexreg._solvers.conic.solver import Conic
from convexreg._solvers.dual.cached import solve_cached
from convexreg._solvers.vanishing import zero_model_by_features
from convexreg.errors import ConvergenceWarning
from tests.samples import blobs

KERNEL = kernels.Gaussian(0.5)


@pytest.fixture
def only_batches(monkeypatch):
    monkeypatch.setattr(solving, "solve_after_batch", None)
    monkeypatch.setattr(solving, "solve", None)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), nu=st.sampled_from([0.3, 0.5, 0.6]), regression=st.booleans())
def test_two_sums_reach_clarabels_optimum(seed, nu, regression):
    draws = np.random.default_rng(seed)
    X = draws.normal(size=(40, 3)).round(1)
    options = {"kernel": KERNEL, "nu": nu, "sample_weight": draws.integers(2, 4, 40)}
    if regression:
        problem = networks.nu_svr(X, X[:, 0] + draws.normal(size=40), C=3, **options)
    else:
        problem = networks.nu_svm(X, draws.permutation(np.tile([-1, 1], 20)), **options)
    found, solved = solve_cached(problem._form, Settings(1e-8))
    certificate = grade(problem._form, found, 1e-8).certificate
    assert solved and certificate.optimal
    expected = problem.solve("clarabel", polish=False, tol=1e-4).certificate
    assert expected.dual - 1e-12 <= certificate.primal <= expected.primal + 1e-12


@pytest.mark.parametrize("nu", [0.3, 0.437])  # At 0.3, the start has no variable left free.
@pytest.mark.parametrize("C", [0.01, 30])
def test_a_batch_alone_gives_libsvms_tube(request, nu, C):
    X = blobs(400)[0]
    y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(size=400)
    # Where several intercepts are optimal, LIBSVM's depends on its rounding errors.
    streamed = svm.NuSVR(nu=nu, C=C, max_iter=10**7).fit(X, y)
    request.getfixturevalue("only_batches")
    ours = svm.NuSVR(nu=nu, C=C).fit(X, y)
    theirs = sklearn.svm.NuSVR(nu=nu, C=C, tol=1e-9).fit(X, y)
    assert ours.certificate_.optimal
    f = ours.predict(X) - ours.intercept_
    assert f == pytest.approx(theirs.predict(X) - theirs.intercept_, abs=1e-4)
    assert ours.intercept_ == pytest.approx(streamed.intercept_, abs=1e-8)


def test_a_batch_alone_gives_libsvms_margins_for_each_pair(only_batches):
    X, y = make_blobs([60, 300, 90, 45], 4, cluster_std=4.0, random_state=0)
    options = {"nu": 0.22, "gamma": 0.1, "decision_function_shape": "ovo"}
    ours = svm.NuSVC(**options).fit(X, y)
    theirs = sklearn.svm.NuSVC(**options, tol=1e-9).fit(X, y)
    assert ours.certificate_.optimal
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-4)


def solved_stack(width):
    """A batch of one, and its problem as a form with the rows in the stack's order."""
    X, y = blobs(60)
    order = np.argsort(-y, kind="stable")
    if width.copies == 2:
        form = networks.svr(X, np.linspace(3, -1, 60), kernel=KERNEL, lam=0.05)._form
    else:
        form = networks.svm(X[order], y[order], kernel=KERNEL, lam=0.05)._form
    batch = StackedSmo().solve_one(form, width.copies, Settings(1e-8), width.apply_to_stack)
    assert batch.solved.all()
    return width.apply(form), batch


@pytest.mark.parametrize("width", [NuMargin(0.4), NuTube(0.4)])
def test_a_stack_has_the_certificate_of_the_rewritten_form(width):
    form, batch = solved_stack(width)
    w, intercepts = batch.point.w, batch.point.intercepts + np.array([[0.02], [-0.03]])
    together = grade_stack(batch.stack, w, intercepts, 1e-8).worst(np.array([True]))
    alone = grade(form, Candidate.of(form, w, width.offset_of(intercepts), w), 1e-8).certificate
    assert not together.optimal
    assert vars(together) == pytest.approx(vars(alone), abs=1e-11)


@pytest.mark.parametrize("width", [NuMargin(0.4), NuTube(0.4)])
def test_a_point_that_keeps_only_the_whole_sum_is_refused(width):
    _, batch = solved_stack(width)
    assert batch.stack.is_feasible(batch.point.w).all()
    assert not batch.stack.is_feasible(batch.point.w * (1 - 1e-12)).any()


@pytest.mark.parametrize(("separation", "vanishes"), [(0.1, True), (4.0, False)])
def test_the_features_prove_that_f_is_zero_only_where_it_is(separation, vanishes):
    draws = np.random.default_rng(0)
    y = np.tile([-1.0, 1.0], 600)
    X = draws.normal(size=(1200, 1)) + 0.02 * draws.normal(size=(1200, 4))  # Nearly collinear.
    X += separation * y[:, None]
    form = networks.nu_svm(X, y, kernel=kernels.Polynomial(2, coef0=1), nu=0.3)._form
    found = zero_model_by_features(form, Settings(1e-8))
    assert any(grade(form, each, 1e-8).certificate.optimal for each in found) == vanishes


@pytest.mark.parametrize("seed", [0, 2])
def test_a_thin_margin_is_kept_and_named_without_cvxpy(monkeypatch, seed):
    monkeypatch.setattr(Conic, "propose", None)
    draws = np.random.default_rng(seed)
    X = np.exp(draws.normal(size=(320, 6)))
    y = X[:, 0] + 0.3 * draws.normal(size=320) > 1
    X[:, 4:] *= 10
    with pytest.warns(ConvergenceWarning, match="margin is so thin.*Raise nu") as caught:
        fitted = svm.NuSVC(nu=0.1, kernel="poly").fit(X, y)
    assert len(caught) == 1
    # At most a share nu of the rows lie inside the margin, and at least that share reach it.
    margins = np.where(y, 1, -1) * fitted.decision_function(X)
    assert np.mean(margins < 0.9) <= 0.1 <= np.mean(margins < 1.1)
    assert svm.NuSVC(nu=0.8, kernel="poly").fit(X, y).certificate_.optimal
