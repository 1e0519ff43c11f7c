"""The compiled tiles, and their twins in numpy, against formulas on the differences."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse, special
from threadpoolctl import threadpool_limits

from convexreg._data.schema import Sample
from convexreg._gram.operator import Gram, TiledGram
from convexreg._tiles.measures import SquaredDistance
from convexreg._tiles.profiles import Tabulated
from convexreg._tiles.steps import scaled_decays
from convexreg.kernels import Custom, Gaussian, Laplacian, Linear, Matern, Polynomial, Spline
from convexreg.kernels.profiled import RadialKernel

PRECISIONS = [(np.float64, 1e-13), (np.float32, 5e-5)]


def by_differences(gamma, X, Z):
    return np.exp(-gamma * ((X[:, None] - Z[None]) ** 2).sum(axis=2))


def matern(nu, scale, X, Z):
    r = np.sqrt(2 * nu * (((X[:, None] - Z[None]) / scale) ** 2).sum(axis=2)).clip(1e-100, 600)
    return 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)


@pytest.mark.parametrize(("dtype", "floor"), [(np.float64, -300), (np.float32, -40)])
def test_exponential_is_accurate_down_to_its_floor(dtype, floor):
    values = np.concatenate([[0, -1e-30, -np.inf, -1e30], -np.geomspace(1e-9, 1e3, 5001)]).astype(
        dtype
    )
    expected = np.exp(np.maximum(values.astype(float), floor))
    allowed = 2 * np.finfo(dtype).eps * (1 + np.minimum(-values, -floor)) * expected
    scaled_decays(-values, np.ones(1, dtype), np.ones(1, dtype), values[None])
    assert values[0] == 1
    assert (np.abs(values - expected) <= allowed).all()


def clouds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(401, 3))
    yield "plain", 0.3, X
    yield "narrow", 1e4, np.vstack([X, X[:50] + 1e-3])
    yield "wide", 1e-12, X
    yield "off centre", 0.3, X + 1e9
    yield "far clusters", 0.3, X + 1e7 * np.sign(X[:, :1])
    yield "huge", 1.0, np.vstack([X, X[:9]]) * 1e40
    yield "tiny", 1e60, X * 1e-30
    yield "many columns", 0.01, rng.normal(size=(130, 150))
    yield "close", 0.3, np.vstack([X[:200] + 10.0**-k * X[200:400] for k in (5, 9)] + [X[:200]])


CLOUDS = pytest.mark.parametrize(
    ("name", "gamma", "X"), list(clouds()), ids=lambda x: x if isinstance(x, str) else ""
)


def assert_tiles(kernel, X, formula):
    columns = np.arange(len(X))[::-1][:390]
    expected, coef = formula(X, X[columns]), np.random.default_rng(1).normal(size=(len(columns), 7))
    for dtype, error in PRECISIONS:
        tiles, error = TiledGram(kernel, X).tiles(None, columns, dtype), error * expected.max()
        assert np.abs(tiles.matrix() - expected).max() <= error
        assert np.abs(tiles.product(coef) - expected @ coef).max() <= 40 * error
        assert np.abs(tiles.product(coef[:, 0]) - expected @ coef[:, 0]).max() <= 40 * error
    for rows in (slice(None), slice(1)):
        found = kernel.gram(X[rows], X[columns])
        assert np.abs(found - expected[rows]).max() <= 1e-13 * expected.max()


@CLOUDS
def test_tiles_equal_the_formula(name, gamma, X):
    assert_tiles(Gaussian(gamma), X, lambda X, Z: by_differences(gamma, X, Z))


@CLOUDS
@pytest.mark.parametrize("nu", [0.2, 0.5, 1.0, 1.5, 2.5])
def test_matern_tiles_keep_their_accuracy_between_close_points(name, gamma, X, nu):
    scale = gamma**-0.5
    assert_tiles(Matern(nu, scale), X[::4], lambda X, Z: matern(nu, scale, X, Z))


@CLOUDS
def test_laplacian_tiles(name, gamma, X):
    rate = gamma**0.5 / X.shape[1]
    assert_tiles(Laplacian(rate), X, lambda X, Z: np.exp(-rate * abs(X[:, None] - Z).sum(axis=2)))


def test_sums_products_and_columns():
    X, each = np.random.default_rng(0).normal(size=(500, 5)), np.array([0.5, 40.0])
    inner = (Matern(0.5, each).on([1, 0]) + 2 * Linear()).on([4, 2, 3])
    kernel = Gaussian(0.3).on(1) * (Polynomial(3, gamma=0.1, coef0=1) + inner) + Polynomial(1)

    def formula(X, Z):
        rough = matern(0.5, each, X[:, [2, 4]], Z[:, [2, 4]]) + 2 * X[:, 2:] @ Z[:, 2:].T
        smooth = by_differences(0.3, X[:, [1]], Z[:, [1]])
        return smooth * ((0.1 * X @ Z.T + 1) ** 3 + rough) + X @ Z.T

    assert_tiles(kernel, X, formula)
    assert type(Gram.of(kernel, X)) is type(Gram.of(kernel, sparse.csr_array(X))) is TiledGram
    assert type(Gram.of(kernel + Custom(formula), X)) is Gram


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-20, 0), (30, 1e7)])
def test_spline_tiles(width, unit, origin):
    X = origin + unit * np.random.default_rng(0).normal(size=(300, width))
    kernel = Spline().bound_to(Sample.unweighted(X))
    assert_tiles(kernel, X, kernel.gram)


def cauchy(squares):
    return 1 / (1 + squares)


@dataclass(frozen=True)
class Cauchy(RadialKernel):
    profile = Tabulated(cauchy, (), 1e-20, 1e20)

    def measure(self, width):
        return SquaredDistance(np.ones(width), self.profile.careful_below)


@CLOUDS
def test_a_new_kernel_needs_only_its_profile(name, gamma, X):
    assert_tiles(Cauchy(), X[::3], lambda X, Z: cauchy(((X[:, None] - Z) ** 2).sum(axis=2)))


def test_a_subclass_keeps_its_own_formula():
    class Doubled(Gaussian):
        def gram(self, X, Z):
            return 2 * super().gram(X, Z)

    X = np.random.default_rng(0).normal(size=(1500, 2))
    expected = 2 * Gaussian(1.0).normal_form.gram_product(X, X, X)
    assert np.allclose(Gram.of(Doubled(1.0), X) @ X, expected)


def test_products_do_not_depend_on_the_number_of_threads():
    X = np.random.default_rng(0).normal(size=(2500, 4))
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(Gaussian(0.3).normal_form.gram_product(X, X, X[:, 0]))
    assert np.array_equal(*results)


@pytest.mark.parametrize(("dtype", "error"), PRECISIONS)
@CLOUDS
def test_normal_product_is_two_products(name, gamma, X, dtype, error):
    rng, columns = np.random.default_rng(1), np.arange(len(X))[::-1][:390]
    K, coef = by_differences(gamma, X, X[columns]), rng.normal(size=len(columns))
    weights, start = rng.random(len(X)) / len(X), rng.normal(size=len(X))
    tiles = TiledGram(Gaussian(gamma), X).tiles(None, columns, dtype)
    there, back = tiles.normal_product(coef, weights, start)
    assert np.abs(there - start - K @ coef).max() <= 40 * error
    assert np.abs(back - (weights * (start + K @ coef)) @ K).max() <= 40 * error


@pytest.mark.parametrize("support", [1000, 1153, 1200])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_product_from_half_of_the_tiles_is_the_whole_product(support, dtype):
    draws = np.random.default_rng(support)
    X, coef = draws.normal(size=(1200, 3)), draws.normal(size=support)
    columns = draws.permutation(1200)[:support]
    expected = by_differences(1.0, X, X[columns]) @ coef
    found = Gram.of(Gaussian(1.0), X).product(None, columns, coef, dtype)
    assert found == pytest.approx(expected, abs=1000 * float(np.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [5, 6, 7, 133, 139])
@pytest.mark.parametrize("width", [1, 38, 39, 90])
def test_products_in_registers_and_in_blas_give_the_same_entries(dtype, rows, width):
    X = np.random.default_rng(0).normal(size=(400, width))
    tiles = Gram.of(Gaussian(1 / width), X).tiles(np.arange(rows), np.arange(390), dtype)
    expected = np.exp(-((X[:rows, None] - X[:390]) ** 2).sum(axis=2) / width)
    assert np.abs(tiles.matrix() - expected).max() < 64 * np.finfo(dtype).eps
