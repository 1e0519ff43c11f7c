"""The native solvers on problems large enough for working sets, caches and streaming."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from threadpoolctl import threadpool_info, threadpool_limits

from convexreg import kernels, memory_budget, networks, offsets
from convexreg._gram.indexed import IndexedGram
from convexreg._gram.operator import Gram
from convexreg._routing import table
from convexreg._runtime.threads import parallel_map, serial_blas
from convexreg._solvers.dual.active_set import ActiveSet
from convexreg._solvers.dual.native import Native
from convexreg._solvers.dual.row_cache import RowCache
from convexreg._solvers.low_rank import SmoothedNewton


def labelled(rows, columns=8, **options):
    X, y = make_classification(
        rows, columns, n_informative=5, flip_y=0.03, random_state=0, **options
    )
    return X, 2.0 * y - 1


def regimes():
    X, y = labelled(2600)
    yield "large C", X, y, kernels.Gaussian(0.1), 1e4
    yield "wide kernel", X, y, kernels.Gaussian(1e-5), 100
    yield "narrow kernel", X[:2100], y[:2100], kernels.Gaussian(30), 1
    yield "unbalanced", *labelled(2600, weights=[0.98]), kernels.Gaussian(0.1), 10
    yield "duplicates", np.tile(X[:650], (4, 1)), y, kernels.Gaussian(0.1), 1
    yield "unscaled", X * np.geomspace(1e-3, 1e3, 8), y, kernels.Gaussian(), 10
    yield "linear", X, y, kernels.Linear(), 10
    yield "cached rows", *labelled(2600, 60), kernels.Gaussian(), 3
    words = sparse.random_array((2200, 5000), density=0.004, random_state=0, format="csr")
    yield "text", words, np.sign(words @ np.cos(np.arange(5000)) + 1e-9), kernels.Linear(), 1


@pytest.mark.parametrize("regime", list(regimes()), ids=lambda regime: regime[0])
def test_hard_regimes_are_certified(regime):
    _, X, y, kernel, C = regime
    solution = networks.svm(X, y, kernel=kernel, C=C).solve("native")
    assert solution.certificate.optimal
    # The optimality conditions once more, from the public results alone.
    margins, shares = y * solution.predict(X), y * solution.coef / C
    assert (margins[shares < 1 - 1e-9] > 1 - 1e-6).all() and (margins[shares > 0] < 1 + 1e-6).all()
    assert shares.min() >= 0 and shares.max() <= 1 + 1e-12 and abs(y @ shares) < 1e-9


def test_working_sets_agree_with_libsvm_and_repeat_exactly():
    X, y = labelled(4500)
    coefs = []
    for threads in (1, 2, 2):
        with threadpool_limits(threads):
            solution = networks.svm(X, y, kernel=kernels.Gaussian(0.1), C=3).solve()
        coefs.append(solution.coef)
    peer = SVC(C=3, gamma=0.1, tol=1e-7).fit(X, y)
    assert solution.predict(X) == pytest.approx(peer.decision_function(X), abs=1e-4)
    assert np.array_equal(coefs[1], coefs[2])
    assert coefs[0] == pytest.approx(coefs[1], abs=1e-7)


@pytest.mark.parametrize(
    "network", [networks.svm, networks.l2_svm, networks.ls_svm, networks.logistic]
)
def test_a_budget_below_the_gram_matrix_gives_the_same_model(network):
    X, y = labelled(2100 if network is networks.svm else 700, 40)
    options = {"kernel": kernels.Gaussian(), "C": 1, "offset": offsets.Polynomial(1, columns=0)}
    roomy = network(X, y, **options).solve()
    with memory_budget(3e-9 * len(X) ** 2):
        tight = network(X, y, **options).solve()
    assert tight.certificate.optimal and tight._graded.form.gram.held is None
    assert tight.predict(X) == pytest.approx(roomy.predict(X), abs=1e-3)


def test_the_row_cache_stays_right_when_it_evicts():
    rng = np.random.default_rng(0)
    gram = Gram.of(kernels.Laplacian(0.2), rng.normal(size=(100, 3)))
    with memory_budget(8e-6):
        cache = RowCache(gram)
    assert len(cache.store) <= 10
    for _ in range(20):
        columns, coef = rng.choice(30, 14, replace=False), rng.normal(size=14)
        expected = gram.block(None, columns) @ coef
        assert cache.product(None, columns, coef, np.float32) == pytest.approx(expected, abs=1e-5)


def test_threads_follow_threadpoolctl_and_leave_it_as_it_was():
    def counts():
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    for limit in (1, 2):
        with threadpool_limits(limit):
            with serial_blas() as allowed:
                assert allowed == limit
            assert parallel_map(lambda _: counts(), range(3)) == [1] * 3
            with pytest.raises(ZeroDivisionError):
                parallel_map(lambda k: 1 / k, [1, 0, 2])
            assert counts() == limit


@pytest.mark.parametrize("columns", [np.arange(800), np.array([3, 403, 7]), np.array([5, 405])])
def test_repeated_rows_give_the_entries_and_products_of_the_plain_matrix(columns):
    rng = np.random.default_rng(0)
    X, origin = rng.normal(size=(400, 3)), np.tile(np.arange(400), 2)
    gram = IndexedGram(Gram.of(kernels.Gaussian(0.3), X), origin)
    expected = rbf_kernel(X[origin], gamma=0.3)
    coef = np.r_[1.0, -1.0, rng.normal(size=798)][: len(columns)]
    for rows in (None, np.array([2, 402, 9]), np.arange(100, 700)):
        part = expected[slice(None) if rows is None else rows][:, columns]
        assert np.allclose(gram.block(rows, columns), part, rtol=0, atol=1e-12)
        assert gram.product(rows, columns, coef) == pytest.approx(part @ coef, abs=1e-11)


def count_calls(monkeypatch, owner, name):
    results, original = [], getattr(owner, name)

    def counted(*arguments):
        results.append(original(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, name, counted)
    return results


@pytest.mark.parametrize(
    ("units", "C", "by_smo", "by_newton"),
    [
        (1.0, 1.0, True, False),
        (1.0, 1e3, False, True),
        (np.geomspace(1e-3, 1e3, 8), 1, False, True),
    ],
)
def test_tall_data_goes_to_smo_unless_c_or_the_columns_would_stall_it(
    monkeypatch, units, C, by_smo, by_newton
):
    smo = count_calls(monkeypatch, Native, "propose")
    newton = count_calls(monkeypatch, SmoothedNewton, "propose")
    X, y = labelled(2600)
    X = units * (X - X.mean(axis=0)) / X.std(axis=0)
    assert networks.svm(X, y, kernel=kernels.Linear(), C=C).solve().certificate.optimal
    assert (bool(smo), bool(newton)) == (by_smo, by_newton)


def test_newton_takes_over_from_smo_when_its_budget_is_spent(monkeypatch):
    monkeypatch.setattr(table, "TABLE", [spent(row) for row in table.TABLE])
    newton = count_calls(monkeypatch, SmoothedNewton, "propose")
    X, y = labelled(2600)
    solution = networks.svm(X, y, kernel=kernels.Linear(), C=0.1).solve()
    peer = SVC(C=0.1, kernel="linear", tol=1e-7).fit(X, y)
    assert newton and solution.certificate.optimal
    assert solution.predict(X) == pytest.approx(peer.decision_function(X), abs=1e-3)


def test_newton_starts_afresh_if_smo_got_nowhere(monkeypatch):
    monkeypatch.setattr(table, "TABLE", [spent(row) for row in table.TABLE])
    starts, propose = [], SmoothedNewton.propose
    monkeypatch.setattr(SmoothedNewton, "propose", lambda *a: starts.append(a[3]) or propose(*a))
    X, y = labelled(2600)
    assert networks.svm(X, y, kernel=kernels.Linear(), C=1).solve().certificate.optimal
    assert starts == [None]


def spent(row):
    return replace(row, budget=lambda form: 100) if row.budget else row


def test_the_polish_does_not_follow_rounding_errors_where_f_is_zero(monkeypatch):
    runs = count_calls(monkeypatch, ActiveSet, "run")
    monkeypatch.setattr("convexreg._solvers.vanishing._rewards_a_margin", lambda form: False)
    X, y = labelled(2500, class_sep=0.2)
    with pytest.warns(UserWarning, match="the margin are 0"):
        networks.nu_svm(X, y, kernel=kernels.Linear(), nu=0.2).solve()
    assert 0 < sum(steps for _, steps in runs) < 50
