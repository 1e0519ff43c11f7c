"""The five classes against scikit-learn's own, solved tightly."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm as peer
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from convexreg import load, save, svm
from convexreg._fitting.platt import couple, fit_sigmoid
from convexreg._runtime.arrays import dense
from convexreg.errors import InfeasibleError

NAMES = svm.__all__
RNG = np.random.default_rng(0)
PLACES = RNG.permutation(60) % 4
X = RNG.normal(size=(60, 3)) + np.eye(4, 3)[PLACES] * 2 + 1
NEW = RNG.normal(size=(200, 3)) * 2 + 1
WEIGHTS = RNG.uniform(0.5, 2, 60)


def target(name, classes=4):
    if name.endswith("R"):  # No polynomial fits it exactly, so the coefficients are unique.
        return X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2])
    return np.array(list("dbca"))[PLACES % classes]


def values(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def both(name, inputs, y, weights=None, **parameters):
    ours = getattr(svm, name)(**parameters).fit(inputs, y, sample_weight=weights)
    # Much below this tol, LIBSVM can cycle for ever.
    tight = getattr(peer, name)(tol=1e-6, **{"max_iter": 10**6} | parameters)
    return ours, tight.fit(inputs, y, sample_weight=weights)


def assert_alike(ours, theirs, rows):
    assert ours.certificate_.optimal
    for name in [name for name in dir(theirs) if name.endswith("_") and name[0] != "_"]:
        if name not in ("n_iter_", "probA_", "probB_") and hasattr(theirs, name):
            found, expected = getattr(ours, name), getattr(theirs, name)
            assert sparse.issparse(found) == sparse.issparse(expected), name
            found, expected = dense(found), dense(expected)
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
            # LIBSVM keeps the Gram matrix in single precision.
            close = pytest.approx(expected, rel=2e-3, abs=2e-3)
            assert found == close if found.dtype == float else (found == expected).all(), name
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    np.testing.assert_allclose(values(ours, rows), values(theirs, rows), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_the_parameters_and_their_defaults_are_scikit_learns(name):
    assert getattr(svm, name)().get_params() == getattr(peer, name)().get_params()
    with pytest.raises(ValueError, match="'kernel' parameter"):
        getattr(svm, name)(kernel="cubic").fit(X, target(name))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("form", "parameters"),
    [
        (np.asarray, {}),
        (sparse.csr_array, {"kernel": "linear"}),
        (np.asarray, {"kernel": "linear", "max_iter": 10**6}),
        (sparse.coo_matrix, {"kernel": "poly", "degree": 2, "gamma": "auto", "coef0": 1.0}),
        (np.asarray, {"kernel": lambda A, B: (1 + A @ B.T / 9) ** 2}),
        (lambda rows: rows @ X.T, {"kernel": "precomputed"}),
    ],
    ids=["rbf", "sparse", "limited", "poly", "callable", "precomputed"],
)
def test_every_attribute_has_scikit_learns_layout_and_sign(name, form, parameters):
    for classes in (2, 4) if name.endswith("C") else (2,):
        ours, theirs = both(name, form(X), target(name, classes), WEIGHTS, **parameters)
        assert_alike(ours, theirs, form(NEW))


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"decision_function_shape": "ovo"},
        {"class_weight": {"a": 3.0}},
        {"class_weight": "balanced", "break_ties": True},
    ],
    ids=str,
)
def test_votes_ties_and_class_weights(name, parameters):
    ours, theirs = both(name, X[:50], target(name)[:50], WEIGHTS[:50], **parameters)
    assert_alike(ours, theirs, NEW)
    assert ours.predict(NEW).tolist() == theirs.predict(NEW).tolist()


def test_ties_are_among_those_rows():
    model = svm.SVC(kernel="linear").fit(X, target("SVC"))
    rows = np.random.default_rng(1).normal(size=(3000, 3)) * 3
    first = model.predict(rows)
    assert (first != model.set_params(break_ties=True).predict(rows)).any()
    assert (first == peer.SVC(kernel="linear", tol=1e-6).fit(X, target("SVC")).predict(rows)).all()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.sampled_from(NAMES))
def test_rows_of_no_weight_are_dropped_rows(seed, name):
    weights = np.random.default_rng(seed).choice([-1, 0, 1, 1, 1, 1], 60)
    kept, make = np.flatnonzero(weights > 0), getattr(svm, name)
    options = {"gamma": 0.3} | ({"nu": 0.2} if "Nu" in name else {})
    weighted = make(**options).fit(X, target(name), sample_weight=weights)
    dropped = make(**options).fit(X[kept], target(name)[kept])
    assert weighted.support_.tolist() == kept[dropped.support_].tolist()
    assert values(weighted, NEW) == pytest.approx(values(dropped, NEW), abs=1e-7)


def test_wide_sparse_rows_stay_sparse():
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((60, 5000))], format="csr")
    assert_alike(*both("SVC", wide, target("SVC")), wide)


@pytest.mark.parametrize("parameters", [{"gamma": 0.0}, {"kernel": "poly", "degree": 0}])
def test_a_constant_kernel_predicts_the_majority(parameters):
    assert set(svm.SVC(**parameters).fit(X[:5], list("aabbb")).predict(NEW)) == {"b"}


@pytest.mark.parametrize("name", NAMES)
def test_indefinite_kernels_are_refused_with_the_reason(name):
    for parameters, inputs in [
        ({"kernel": "sigmoid"}, X),
        ({"kernel": "poly", "coef0": -1}, X),
        ({"kernel": "precomputed"}, np.tanh(X @ X.T - 3)),
    ]:
        with pytest.raises(ValueError, match="not convex") as refusal:
            getattr(svm, name)(**parameters).fit(inputs, target(name))
        assert "Lookup" not in str(refusal.value)


@pytest.mark.parametrize("name", NAMES)
def test_max_iter_stops_the_solve_and_the_certificate_says_so(name):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        stopped = getattr(svm, name)(max_iter=2).fit(X, target(name, 2))
    assert (stopped.fit_status_, np.max(stopped.n_iter_)) == (1, 2)
    assert not stopped.certificate_.optimal and np.isfinite(values(stopped, NEW)).all()


def test_an_infinite_cost_is_the_hard_margin():
    model = svm.SVC(kernel="linear", C=np.inf).fit([[0], [0.01], [1]], [0, 1, 1])
    assert (model.coef_[0, 0], model.intercept_[0]) == pytest.approx((200, -1))
    with pytest.raises(InfeasibleError, match="cannot separate"):
        svm.SVC(kernel="linear", C=np.inf).fit([[0], [1], [2]], [0, 1, 0])


def test_a_nu_with_no_solution_is_refused():
    with pytest.raises(ValueError, match=r"specified nu is infeasible.* 0\.4 "):
        svm.NuSVC(nu=0.5).fit(X[:5], list("abbbb"))


@pytest.mark.parametrize("max_iter", [-1, 10**6])
def test_a_nu_that_leaves_no_margin_warns_once_and_gives_zero(max_iter):
    with pytest.warns(UserWarning, match="the margin are 0") as caught:
        model = svm.NuSVC(nu=0.01, kernel="linear", max_iter=max_iter).fit(X, target("NuSVC", 2))
    assert len(caught) == 1 and np.abs(model.decision_function(X)).max() < 1e-9


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_close_to_libsvms(classes):
    draws = np.random.default_rng(2)
    y = np.arange(400) % classes
    rows = draws.normal(size=(400, 3)) + 2 * np.eye(4, 3)[y]
    state = np.random.get_state()[2]
    ours = svm.SVC(probability=True).fit(rows, y)
    assert np.random.get_state()[2] == state
    theirs = peer.SVC(probability=True, random_state=0).fit(rows, y)
    found, expected = ours.predict_proba(rows), theirs.predict_proba(rows)
    assert np.abs(found - expected).mean() < 0.02
    assert log_loss(y, found) == pytest.approx(log_loss(y, expected), rel=0.05)
    assert ours.probA_ == pytest.approx(theirs.probA_, rel=0.25)
    with pytest.raises(NotFittedError):
        svm.SVC().fit(rows, y).set_params(probability=True).predict_proba(rows)


def test_coupling_recovers_consistent_probabilities_and_the_sigmoid_its_targets():
    p, (i, j) = np.array([0.1, 0.2, 0.3, 0.4]), np.triu_indices(4, 1)
    assert couple((p[i] / (p[i] + p[j]))[None], 4)[0] == pytest.approx(p)
    # Three rows of each class have the targets 4/5 and 1/5.
    fitted = fit_sigmoid(np.repeat([2.0, -2.0], 3), np.arange(6) < 3)
    assert fitted == pytest.approx((-np.log(4) / 2, 0), abs=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_pickles_and_model_files_keep_everything(name, tmp_path):
    model = getattr(svm, name)(kernel="linear").fit(sparse.csr_array(X), target(name))
    save(model, tmp_path / "m")
    for copy in (pickle.loads(pickle.dumps(model)), load(tmp_path / "m")):
        assert vars(copy).keys() == vars(model).keys()
        assert type(copy.dual_coef_) is type(model.dual_coef_)
        assert np.array_equal(values(copy, NEW), values(model, NEW))
        assert np.array_equal(dense(copy.coef_), dense(model.coef_))


def as_in_scikit_learn(estimator):
    reason = "gamma='scale' leaves the weights out"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [svm.SVC(), svm.NuSVR(), svm.OneClassSVM()], expected_failed_checks=as_in_scikit_learn
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
