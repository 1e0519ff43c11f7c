import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from convexreg import Problem, constraints, kernels, losses, offsets
from convexreg._fitting.multiclass import class_code, class_scores
from convexreg.errors import ConvergenceWarning, InputError
from convexreg.estimators import KernelClassifier
from convexreg.estimators._labels import find_classes
from tests.samples import blobs

X, PLACES = make_blobs([40, 25, 30, 15], n_features=3, cluster_std=4.0, random_state=0)
X /= 4
Y = np.array(["ash", "elm", "fir", "oak"])[PLACES]
NEW = X[::3] + 0.3
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"C": 5, "gamma": 0.7, "class_weight": {"ash": 3.0}},
        {"gamma": "auto", "class_weight": "balanced"},
        {"kernel": "linear", "gamma": 3.0},
        {"kernel": "poly", "degree": 2, "coef0": 1.0},
    ],
)
def test_equals_svc(params, classes):
    rows = classes > PLACES
    ours = KernelClassifier(**params).fit(X[rows], Y[rows])
    theirs = SVC(tol=1e-10, break_ties=True, **params).fit(X[rows], Y[rows])
    assert ours.certificate_.optimal
    assert ours.decision_function(NEW) == pytest.approx(theirs.decision_function(NEW), abs=2e-4)
    assert (ours.predict(NEW) == theirs.predict(NEW)).all()
    order = np.argsort(theirs.support_)
    assert ours.support_.tolist() == theirs.support_[order].tolist()
    assert ours.dual_coef_ == pytest.approx(theirs.dual_coef_[:, order], abs=5e-3)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=2e-4)


def test_lam_stands_for_one_c_in_every_pair():
    ours = KernelClassifier(lam=1e-3, gamma=0.5).fit(X, Y, WEIGHTS)
    theirs = SVC(C=1 / (2e-3 * WEIGHTS.sum()), gamma=0.5, tol=1e-10).fit(X, Y, WEIGHTS)
    assert ours.decision_function(NEW) == pytest.approx(theirs.decision_function(NEW), abs=1e-4)


def test_one_against_the_rest():
    ours = KernelClassifier(multiclass="ovr").fit(X, Y)
    theirs = OneVsRestClassifier(SVC(tol=1e-10)).fit(X, Y)
    assert ours.decision_function(NEW) == pytest.approx(theirs.decision_function(NEW), abs=1e-4)
    ours = KernelClassifier(loss="square", offset=None, multiclass="ovr", gamma=0.5).fit(X, Y)
    theirs = KernelRidge(alpha=0.5, kernel="rbf", gamma=0.5).fit(X, 2 * np.eye(4)[PLACES] - 1)
    assert ours.decision_function(NEW) == pytest.approx(theirs.predict(NEW))


def test_prediction_visits_each_support_vector_once():
    entries = []

    def counted(A, B):
        entries.append(len(A) * len(B))
        return np.exp(-((A[:, None] - B) ** 2).sum(axis=2))

    model = KernelClassifier(kernel=counted).fit(X, Y)
    entries.clear()
    model.predict(NEW)
    assert sum(entries) == len(NEW) * len(model.support_)


def test_sparse_precomputed_and_frames_agree():
    expected = KernelClassifier(gamma=0.5).fit(X, Y).decision_function(NEW)
    kernel, names = kernels.Gaussian(0.5), list("abc")
    for declared, train, test in [
        (kernel, sparse.csc_matrix(X), sparse.coo_array(NEW)),
        ("precomputed", kernel(X), kernel(NEW, X)),
        (kernel.on(names), pd.DataFrame(X, columns=names), pd.DataFrame(NEW, columns=names)),
        (kernels.Nystrom(kernel, len(X)), X, NEW),
    ]:
        model = KernelClassifier(kernel=declared).fit(train, Y)
        assert model.decision_function(test) == pytest.approx(expected, abs=1e-5)
    assert len(model.model_._function.terms) == 1  # The centres are kept once, not for each pair.


@pytest.mark.parametrize(
    "declared",
    [
        {"kernel": kernels.Hull([kernels.Gaussian(g).on(list("abc")) for g in (0.1, 2.0)])},
        {"kernel": kernels.Gaussian(0.5), "offset": offsets.Groups("site")},
        {
            "kernel": kernels.Gaussian(0.5).on(list("abc")),
            "constraints": [
                constraints.Bounded(
                    -0.5, 0.5, over=pd.DataFrame(NEW, columns=list("abc")).assign(site="n")
                )
            ],
        },
    ],
    ids=["hull", "groups", "constraints"],
)
def test_each_pair_is_the_problem_on_its_rows(declared):
    frame = pd.DataFrame(X, columns=list("abc")).assign(site=np.resize(["n", "s"], len(X)))
    model = KernelClassifier(C=2, loss="squared_hinge", **declared).fit(frame, Y)
    rows = (PLACES == 1) | (PLACES == 3)
    signs, lam = np.where(PLACES[rows] == 1, 1, -1), 1 / (4 * rows.sum())
    pair = Problem(frame[rows], signs, loss=losses.SquaredHinge(), lam=lam, **declared).solve()
    assert model.model_.predict(frame)[:, 4] == pytest.approx(pair.predict(frame), abs=2e-3)


def test_binary_probabilities_are_logistic_regressions():
    points, labels = blobs(10)
    ours = KernelClassifier(loss="logistic", kernel="linear").fit(points, labels)
    theirs = LogisticRegression(tol=1e-12).fit(points, labels)
    assert ours.predict_proba(points) == pytest.approx(theirs.predict_proba(points), abs=1e-6)
    assert not hasattr(KernelClassifier(), "predict_proba")


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
@pytest.mark.parametrize("data", [blobs(10), (X[:, :2], Y)], ids=["two", "four"])
def test_predict_is_the_likeliest_class(data, multiclass):
    model = KernelClassifier(loss="logistic", kernel="linear", multiclass=multiclass).fit(*data)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(600, 2)) * 10.0 ** rng.integers(-1, 5, (600, 1))
    chances = model.predict_proba(points)
    assert chances.sum(axis=1) == pytest.approx(1)
    assert (model.predict(points) == model.classes_[chances.argmax(axis=1)]).all()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(-20, 20), min_size=2, max_size=6))
def test_consistent_pairwise_odds_give_back_their_probabilities(logits):
    code = class_code(len(logits), "ovo")
    found = np.exp(class_scores(code, np.array([logits]) @ code, logistic=True))
    assert found[0] == pytest.approx(softmax(logits))


def test_calibration_equals_that_of_svc():
    ours, theirs = (
        CalibratedClassifierCV(model, cv=2).fit(X, Y).predict_proba(NEW)
        for model in (KernelClassifier(), SVC(tol=1e-10))
    )
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_integer_weights_are_repeated_rows():
    points, labels = blobs(30)
    counts = np.random.default_rng(1).integers(0, 4, 30)
    model = KernelClassifier(class_weight="balanced")
    weighted = model.fit(points, labels, counts).decision_function(points)
    repeated = model.fit(points.repeat(counts, 0), labels.repeat(counts)).decision_function(points)
    assert weighted == pytest.approx(repeated, abs=1e-7)
    assert np.abs(model.fit(points, labels).decision_function(points) - repeated).max() > 0.05


def test_a_class_without_weight_is_dropped():
    kept = KernelClassifier(gamma=0.5).fit(X[Y != "elm"], Y[Y != "elm"])
    for model in (
        KernelClassifier(gamma=0.5).fit(X, Y, Y != "elm"),
        KernelClassifier(gamma=0.5, class_weight={"elm": 0}).fit(X, Y),
    ):
        assert model.classes_.tolist() == ["ash", "fir", "oak"]
        assert model.decision_function(NEW) == pytest.approx(kept.decision_function(NEW))
        assert X[model.support_] == pytest.approx(X[Y != "elm"][kept.support_])


def test_an_uncertified_fit_warns_once_and_shows_in_the_certificate():
    with pytest.warns(ConvergenceWarning) as caught:
        model = KernelClassifier(time_limit=1e-9).fit(X, Y)
    assert len(caught) == 1
    assert not model.certificate_.optimal


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"C": 1, "lam": 1}, "not both"),
        ({"C": -1}, "C must be"),
        ({"kernel": "sigmoid"}, "no kernel named 'sigmoid'.*'rbf'"),
        ({"gamma": "wide"}, "gamma must be"),
        ({"kernel": kernels.Linear(), "gamma": 1.0}, "no parameter 'gamma'"),
        ({"multiclass": "all"}, "multiclass must be"),
        ({"class_weight": {"Ash": 2}}, "classes of y are"),
        ({"constraints": "increasing"}, "say which one"),
        ({"loss": losses.OneClass()}, "takes no y"),
    ],
)
def test_bad_parameters_are_named_and_leave_no_stale_model(params, message):
    model = KernelClassifier().fit(X[:20], Y[:20]).set_params(**params)
    with pytest.raises(InputError, match=message):
        model.fit(X, Y)
    assert not hasattr(model, "model_")


@pytest.mark.parametrize("dtype", [object, str])
def test_text_labels_are_sorted_and_placed_as_numpy_does(dtype):
    y = np.array(["pear", "Apple", "", "é", "pear", "10", "9"] * 3, dtype=dtype)
    found, expected = find_classes(y), np.unique(y, return_inverse=True)
    assert found[0].dtype == y.dtype
    assert all(map(np.array_equal, found, expected))


def test_objects_that_are_not_all_text_get_scikit_learns_check():
    with pytest.raises(ValueError, match="Unknown label type"):
        find_classes(np.array([1, "a", "b"], dtype=object))
