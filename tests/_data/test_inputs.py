"""No input is cast silently, and what scikit-learn takes is taken."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from convexreg import kernels, load, networks, save
from convexreg.errors import InputError
from convexreg.estimators import KernelClassifier, KernelClassifierCV, KernelRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
Y = X[:, 0] + 0.1 * X[:, 1]
DAYS = np.arange(40).reshape(20, 2)
MASKED = np.ma.masked_greater(X, 1)


class Metres(np.ndarray):
    unit = "m"


NOT_PLAIN = [
    (DAYS.astype("datetime64[D]"), "dates"),
    (DAYS.astype("timedelta64[s]"), "dates"),
    ([[np.timedelta64(day, "D"), 0.5] for day in range(20)], "dates"),
    ([[date(2020, 1, day + 1), 0.5] for day in range(20)], "dates"),
    (MASKED, "masked"),
    (list(MASKED), "masked"),
    (X.astype(str), "text"),
    (X.astype(str).astype(object), "text"),
    (X.view([("a", float)]), "records"),
    (X.view(Metres), "units"),
]


def ridge(X, y=Y, **options):
    return networks.ls_svm(X, y, **({"kernel": kernels.Gaussian(0.5), "lam": 0.01} | options))


@pytest.mark.parametrize(("values", "cause"), NOT_PLAIN, ids=range(len(NOT_PLAIN)))
def test_values_that_are_no_plain_numbers_are_refused_at_every_door(values, cause):
    column = values[:, 0] if hasattr(values, "ndim") else [row[0] for row in values]
    estimator = KernelRegressor(loss="square")
    for door in [
        lambda: ridge(values),
        lambda: ridge(X, column),
        lambda: ridge(X, sample_weight=column),
        lambda: ridge(X).solve().predict(values),
        lambda: estimator.fit(values, Y),
        lambda: estimator.fit(X, column),
        lambda: estimator.fit(X, Y).predict(values),
    ]:
        with pytest.raises(InputError, match=cause):
            door()


def test_a_mask_that_hides_nothing_is_no_fault_and_masked_labels_are():
    assert ridge(np.ma.array(X)).solve().objective == ridge(X).solve().objective
    with pytest.raises(InputError, match="masked"):
        KernelClassifier().fit(X, np.ma.masked_equal(np.arange(20) % 3, 2))


@pytest.mark.parametrize(("library", "maker"), [("polars", "DataFrame"), ("pyarrow", "table")])
def test_other_frames_are_matched_by_name_and_can_be_saved(library, maker, tmp_path):
    make = getattr(pytest.importorskip(library), maker)
    frame, swapped = make({"a": X[:, 0], "b": X[:, 1]}), make({"b": X[:, 1], "a": X[:, 0]})
    expected = ridge(X).solve().predict(X)
    assert ridge(frame).solve().predict(swapped) == pytest.approx(expected)
    save(KernelRegressor(loss="square", gamma=0.5, lam=0.01).fit(frame, Y), tmp_path / "m")
    assert load(tmp_path / "m").predict(frame) == pytest.approx(expected)
    with pytest.raises(InputError, match=r"X\['a'\]\[1\] is NaN"):
        ridge(make({"a": [1, None]}), [0, 1])


@pytest.mark.parametrize("kind", [float, Decimal, int, bool])
def test_a_column_of_objects_that_are_numbers_holds_numbers(kind):
    frame = pd.DataFrame({"a": pd.Series(list(map(kind, 3 * X[:, 0])), dtype=object), "b": X[:, 1]})
    expected = ridge(frame.astype(float)).solve().predict(X)
    assert ridge(frame).solve().predict(X) == pytest.approx(expected)


def test_one_number_weighs_every_row():
    doubled = KernelRegressor(C=1).fit(X, Y, sample_weight=2.0)
    assert doubled.predict(X) == pytest.approx(KernelRegressor(C=2).fit(X, Y).predict(X))


def shared_letters(texts, others):
    return np.array([[len(set(a) & set(b)) for b in others] for a in texts], dtype=float)


@pytest.mark.parametrize("kind", [str, list])
def test_a_callable_kernel_takes_texts_and_sequences(kind, tmp_path):
    words = list(map(kind, ["ab", "abc", "bca", "a", "xy", "xyz", "zx", "yb"]))
    labels, new = [0] * 4 + [1] * 4, list(map(kind, ["cab", "zy", "ax"]))
    model = KernelClassifier(kernel=shared_letters).fit(words, labels)
    peer = SVC(kernel=shared_letters, tol=1e-9).fit(words, labels)
    assert model.decision_function(new) == pytest.approx(peer.decision_function(new), abs=1e-6)
    tuned = KernelClassifierCV(kernel=shared_letters, Cs=[1.0], cv=2).fit(words, labels)
    assert tuned.decision_function(new) == pytest.approx(model.decision_function(new))
    with pytest.raises(InputError, match="a kernel of your own"):
        save(model, tmp_path / "m")
