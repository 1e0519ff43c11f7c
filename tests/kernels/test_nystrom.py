"""The Nyström kernel, memory maps, and the grade against the full kernel."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from convexreg import Problem, kernels, load, losses, networks, offsets, save, spectral
from convexreg._runtime.blocks import Partitioned
from convexreg.errors import InputError, TooLargeError

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=len(X))
GAUSSIAN = kernels.Gaussian(0.5)


def ridge(X, y=Y, rank=30, seed=0, **options):
    kernel = kernels.Nystrom(GAUSSIAN, rank, seed=seed)
    return Problem(X, y, loss=losses.Square(), kernel=kernel, lam=1e-2, **options).solve()


def test_gram_matrix_is_the_projection_on_seeded_centres():
    solution = ridge(X)
    centres = X[solution.support]
    across = rbf_kernel(X, centres, gamma=0.5)
    expected = across @ np.linalg.solve(rbf_kernel(centres, gamma=0.5), across.T)
    np.testing.assert_allclose(solution.kernel(X), expected, atol=1e-10)
    np.testing.assert_allclose(kernels.Nystrom(GAUSSIAN, 30)(X), expected, atol=1e-10)
    assert set(ridge(X, seed=1).support) != set(solution.support)
    assert "Nyström" in solution.certificate.note


@pytest.mark.parametrize("matrix", [np.asarray, sparse.csr_array])
def test_all_rows_as_centres_is_the_full_kernel_despite_duplicates(matrix):
    rows, y = np.vstack([X[:50]] * 2), Y[:100]
    solution = ridge(matrix(rows), y, rank=1000, offset=None)
    expected = KernelRidge(alpha=1.0, kernel="rbf", gamma=0.5).fit(rows, y).predict(X)
    assert len(solution.support) == 50
    np.testing.assert_allclose(solution.predict(X), expected, atol=1e-8)


def test_centres_from_other_rows():
    kernel = ridge(X).kernel
    problem = networks.ls_svm(X[100:], Y[100:], kernel=kernel, lam=1e-2)
    assert problem.solve().objective == pytest.approx(problem.solve("clarabel").objective)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_memory_map_is_read_in_place(dtype, tmp_path):
    np.save(tmp_path / "X.npy", X.astype(dtype))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    options = {"sample_weight": np.arange(len(X)) % 3, "offset": offsets.Polynomial(1)}
    solution, expected = ridge(mapped, **options), ridge(np.array(mapped), **options)
    assert isinstance(solution._graded.form.gram.X, Partitioned)
    np.testing.assert_allclose(solution.predict(mapped), expected.predict(X), atol=1e-5)


def test_bad_cell_of_a_memory_map_is_named(tmp_path):
    mapped = np.memmap(tmp_path / "X", np.float32, "w+", shape=(9000, 2))
    mapped[8000, 1] = np.inf
    with pytest.raises(InputError, match=r"X\[8000, 1\] is inf"):
        ridge(mapped, np.zeros(9000))


def test_grade_against_the_full_kernel_brackets_its_optimum():
    full = networks.ls_svm(X, Y, kernel=GAUSSIAN, lam=1e-2)
    best, gaps = full.solve().objective, []
    for rank in (10, 100):
        solution = ridge(X, rank=rank)
        grade = full.certify(solution)
        assert grade.primal == pytest.approx(solution.objective, rel=1e-10)
        assert grade.dual < best - 1e-6 < best < grade.primal
        gaps.append(grade.gap)
    assert gaps[1] < gaps[0] / 10
    with pytest.raises(InputError, match="same X"):
        networks.ls_svm(X[::-1], Y, kernel=GAUSSIAN, lam=1e-2).certify(solution)


def test_saved_model_holds_only_the_centres(tmp_path):
    solution = ridge(X)
    save(solution, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), solution.predict(X))
    with np.load(tmp_path / "model") as arrays:
        assert max(np.size(arrays[name]) for name in arrays) == 30 * 3


def test_tikhonov_filter_is_the_same_model():
    kernel = kernels.Nystrom(GAUSSIAN, 30)
    fit = spectral.fit(X, Y, kernel=kernel, filter=spectral.Tikhonov(), lam=1e-2)
    np.testing.assert_allclose(fit.predict(X), ridge(X).predict(X), atol=1e-7)


def test_exact_problem_that_is_too_large_points_here():
    rows = rng.normal(size=(100_000, 2))
    with pytest.raises(TooLargeError, match=r"80 GB.*Nystrom"):
        networks.rls(rows, rows[:, 0], kernel=GAUSSIAN, lam=1e-3).solve()
