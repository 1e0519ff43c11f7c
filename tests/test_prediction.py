"""Predictions keep to the memory budget, and do not depend on how the rows are batched."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from convexreg import Problem, kernels, losses, memory_budget, offsets
from convexreg.errors import InputError, TooLargeError
from convexreg.estimators import KernelClassifier

DRAWS = np.random.default_rng(0)
LABELS = np.arange(150) % 30
X = np.column_stack([DRAWS.normal(size=(150, 2)), np.arange(150) // 2])
NEW = np.column_stack([DRAWS.normal(size=(12_000, 2)), np.arange(12_000) % 75])
GIGABYTES = 0.005


def within_budget(predict):
    """The prediction under a small budget, which is checked against that under a large one."""
    expected = predict(NEW)
    with memory_budget(GIGABYTES):
        tracemalloc.start()
        found = predict(NEW)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - np.asarray(found).nbytes < GIGABYTES * 1e9
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("method", ["predict", "decision_function"])
@pytest.mark.parametrize("scheme", ["ovo", "ovr"])
def test_many_classes_keep_to_the_budget(scheme, method):
    within_budget(getattr(KernelClassifier(multiclass=scheme).fit(X, LABELS), method))


# Penalized, since bounds take two linear programs for each free function.
WAVES = offsets.Basis(lambda X: np.cos(X[:, :1] * np.arange(1, 76)), penalty=np.eye(75))


@pytest.mark.parametrize(
    ("offset", "method"),
    [
        (offsets.Groups(2), "predict"),
        (offsets.Polynomial(5), "predict"),
        (offsets.Polynomial(1) + WAVES, "predict_bounds"),
    ],
)
def test_a_large_offset_keeps_to_the_budget(offset, method):
    kernel = kernels.Linear().on([0])
    problem = Problem(X, X[:, 0] ** 2, loss=losses.Square(), kernel=kernel, lam=1, offset=offset)
    within_budget(getattr(problem.solve(), method))


def test_a_result_beyond_the_budget_is_refused():
    model = KernelClassifier().fit(X, LABELS).model_
    with memory_budget(GIGABYTES), pytest.raises(TooLargeError, match="435 outputs for 12,000"):
        model.predict(NEW)


def test_an_unknown_group_in_a_late_block_is_named_by_its_own_row():
    grouped, new = X * [1, 1, 0], NEW * [1, 1, 0]
    new[11_000, 2] = 7
    fitted = KernelClassifier(offset=offsets.Groups(2)).fit(grouped, LABELS % 5)
    for predict in (fitted.predict, fitted.model_.predict):
        with memory_budget(GIGABYTES), pytest.raises(InputError, match="Row 11000 "):
            predict(new)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "matern"])
def test_one_row_alone_is_that_row_among_many(kernel, layout):
    model = KernelClassifier(kernel=kernel).fit(layout(X), LABELS % 7).model_
    together = model.predict(layout(NEW[:100]))
    assert model.predict(layout(NEW[4:5])) == pytest.approx(together[4:5], abs=1e-9)
