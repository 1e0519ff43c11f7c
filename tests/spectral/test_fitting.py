import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge

from convexreg import Problem, kernels, losses, memory_budget, offsets, spectral
from convexreg.errors import ConvergenceWarning, InputError, TooLargeError
from convexreg.spectral import CutOff, IteratedTikhonov, Landweber, NuMethod, Tikhonov, fit

GAUSSIAN = kernels.Gaussian(0.7)
KERNELS = [GAUSSIAN, kernels.Polynomial(2, coef0=1), kernels.Nystrom(GAUSSIAN, 12)]
RECURSIVE = [Tikhonov(), IteratedTikhonov(3), Landweber(), Landweber(0.2), NuMethod(1.5)]


def data(rows=50, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.5, 1.5, (rows, 2))
    Y = np.column_stack([np.sin(2 * X[:, 0]) + 3, X.prod(axis=1)])
    return X, Y + 0.2 * rng.normal(size=Y.shape), rng.integers(0, 4, rows)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("offset", [None, offsets.Constant(), offsets.Polynomial(1)], ids=repr)
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_tikhonov_solves_the_problem(kernel, offset, solver):
    X, Y, w = data()
    declared = {"kernel": kernel, "offset": offset, "sample_weight": w, "lam": 1e-2}
    problem = Problem(X, Y, loss=losses.Square(), **declared)
    solution, found = problem.solve(solver), fit(X, Y, filter=Tikhonov(), **declared)
    assert found.predict(X + 0.1) == pytest.approx(solution.predict(X + 0.1), abs=1e-6)
    assert found.offset_coef == pytest.approx(solution.offset_coef, abs=1e-6)
    assert problem.certify(found.coef, found.offset_coef).optimal


def test_tikhonov_is_kernel_ridge():
    X, Y, _ = data(250)
    peer = KernelRidge(alpha=250 * 1e-4, kernel="rbf", gamma=0.7).fit(X, Y)
    found = fit(X, Y, kernel=GAUSSIAN, filter=Tikhonov(), lam=1e-4, offset=None)
    assert found.coef == pytest.approx(peer.dual_coef_, abs=1e-9)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("filter", RECURSIVE, ids=repr)
def test_each_recursion_equals_its_filter_function(kernel, filter):
    X, Y, w = data()
    declared = {"kernel": kernel, "filter": filter, "lam": 0.1, "sample_weight": w}
    eigen, recursion = (fit(X, Y, method=way, **declared) for way in ("eigen", "recursion"))
    assert (eigen.method, recursion.method) == ("eigen", "recursion")
    assert eigen.coef == pytest.approx(recursion.coef, abs=1e-10)
    assert eigen.offset_coef == pytest.approx(recursion.offset_coef, abs=1e-10)


def test_landweber_steps_are_scaled_by_the_largest_diagonal():
    X, Y, _ = data()
    K, coef = X @ X.T, np.zeros(50)
    for _ in range(7):
        coef += (Y[:, 0] - K @ coef) / (50 * K.diagonal().max())
    found = fit(X, Y[:, 0], kernel=kernels.Linear(), filter=Landweber(), steps=7, offset=None)
    assert found.coef == pytest.approx(coef)
    assert (found.steps, found.lam) == (7, pytest.approx(K.diagonal().max() / 7))


def test_cut_off_is_principal_component_regression():
    X, Y, _ = data()
    X = X * [1, 0.01]
    left = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, :1]
    found = fit(X, Y, kernel=kernels.Linear(), filter=CutOff(), lam=0.01)
    assert found.predict(X) == pytest.approx(Y.mean(axis=0) + left @ left.T @ Y)


@pytest.mark.parametrize("filter", [*RECURSIVE, CutOff()], ids=repr)
def test_integer_weights_are_repeated_rows(filter):
    X, Y, w = data()
    declared = {"kernel": kernels.Gaussian(), "filter": filter, "lam": 0.01}
    repeated = fit(X.repeat(w, axis=0), Y.repeat(w, axis=0), **declared)
    assert fit(X, Y, sample_weight=w, **declared).predict(X) == pytest.approx(repeated.predict(X))


def test_frames_sparse_and_precomputed_input_agree():
    X, Y, w = data()
    declared = {"filter": NuMethod(), "steps": 9, "sample_weight": w}
    expected = fit(X, Y, kernel=GAUSSIAN, **declared).predict(X)
    for rows, kernel in [
        (pd.DataFrame(X, columns=["a", "b"]), GAUSSIAN),
        (sparse.csr_array(X), GAUSSIAN),
        (GAUSSIAN(X), kernels.Precomputed()),
    ]:
        assert fit(rows, Y, kernel=kernel, **declared).predict(rows) == pytest.approx(expected)


@pytest.mark.parametrize("filter", [NuMethod(), IteratedTikhonov(2)], ids=repr)
def test_recursions_stream_where_the_gram_matrix_does_not_fit(filter):
    X, Y, _ = data(280)
    declared = {"kernel": GAUSSIAN, "filter": filter}
    expected = fit(X, Y, lam=1e-2, method="eigen", **declared)
    with memory_budget(4e-4):
        assert fit(X, Y, lam=1e-2, **declared).coef == pytest.approx(expected.coef, abs=1e-9)
        with pytest.raises(TooLargeError, match="Nystrom"):
            spectral.path(X, Y, **declared)


def test_a_nystrom_path_holds_nothing_of_the_size_of_the_gram_matrix():
    X, Y, _ = data(6000)
    declared = {"kernel": kernels.Nystrom(GAUSSIAN, 40), "filter": Tikhonov()}
    fit(X[:900], Y[:900], lam=1.0, **declared)  # Loads the compiled code.
    tracemalloc.start()
    chosen = spectral.path(X, Y, **declared).select("loo")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 8
    assert np.mean((chosen.predict(X) - Y) ** 2) == pytest.approx(0.04, rel=0.05)


@pytest.mark.parametrize("filter", [Landweber(), NuMethod()], ids=repr)
def test_early_stopping_finds_the_best_step(filter):
    X, Y, _ = data(40)
    validation, declared = data(200, seed=1)[:2], {"kernel": kernels.Gaussian(2), "filter": filter}
    stopped = fit(X, Y, validation=validation, **declared)
    best = spectral.path(X, Y, **declared).errors("holdout", validation=validation).min()
    assert np.mean((stopped.predict(validation[0]) - validation[1]) ** 2) < 1.01 * best
    assert stopped.coef == pytest.approx(fit(X, Y, steps=stopped.steps, **declared).coef)
    with pytest.warns(ConvergenceWarning, match="still falling"):
        assert fit(X, Y, validation=validation, steps=3, **declared).steps == 3


def test_a_lam_below_rounding_warns():
    with pytest.warns(ConvergenceWarning, match="rounding"):
        fit(*data()[:2], kernel=kernels.Gaussian(0.01), filter=CutOff(), lam=1e-20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": None}, "needs lam"),
        ({"lam": -1}, "positive"),
        ({"steps": 3}, "takes no steps"),
        ({"filter": NuMethod(), "steps": 3}, "not both"),
        ({"filter": NuMethod(), "lam": None}, "needs steps"),
        ({"filter": NuMethod(), "validation": (np.zeros((3, 2)), [1.0])}, "shape"),
        ({"filter": "tikhonov"}, "spectral.Tikhonov"),
        ({"filter": CutOff(), "method": "recursion"}, "no recursion"),
        ({"method": "svd"}, "method must"),
        ({"offset": offsets.Constant(penalty="square")}, "unpenalized"),
        ({"kernel": kernels.GaussianHull()}, "hull"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        fit(*data()[:2], **{"kernel": GAUSSIAN, "filter": Tikhonov(), "lam": 0.1, **options})


def test_endless_recursions_are_refused():
    with pytest.raises(TooLargeError, match="steps"):
        fit(*data()[:2], kernel=GAUSSIAN, filter=Landweber(0.9), lam=1e-6)


def test_filters_do_not_import_cvxpy():
    code = (
        "import sys; from convexreg import kernels, spectral as s;"
        "s.fit([0, 1], [0, 1], kernel=kernels.Gaussian(), filter=s.Tikhonov(), lam=1,"
        "method='recursion'); sys.exit('cvxpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_refusal_of_a_large_fit_names_an_argument_that_fit_has():
    x = np.linspace(0, 1, 50_001)
    with pytest.raises(TooLargeError, match=r"Nystrom.*filter=spectral.NuMethod"):
        fit(x[:, None], x, kernel=GAUSSIAN, filter=Tikhonov(), lam=0.1)
