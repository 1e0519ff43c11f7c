"""The compiled Gaussian loops against plain numpy."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from convexreg.kernels import Gaussian
from convexreg.kernels.gaussian_loops import exponentiate
from convexreg.kernels.gaussian_tiles import Lifted, Tiles

PRECISIONS = [(np.float64, 1e-13), (np.float32, 5e-5)]


def by_differences(gamma, X, Z):
    return np.exp(-gamma * ((X[:, None] - Z[None]) ** 2).sum(axis=2))


@pytest.mark.parametrize(("dtype", "floor"), [(np.float64, -300), (np.float32, -40)])
def test_exponential_is_accurate_down_to_its_floor(dtype, floor):
    values = np.concatenate([[0, -1e-30, -np.inf, -1e30], -np.geomspace(1e-9, 1e3, 5001)]).astype(
        dtype
    )
    expected = np.exp(np.maximum(values.astype(float), floor))
    allowed = 2 * np.finfo(dtype).eps * (1 + np.minimum(-values, -floor)) * expected
    exponentiate(values)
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


@pytest.mark.parametrize(("dtype", "error"), PRECISIONS)
@pytest.mark.parametrize(
    ("name", "gamma", "X"), list(clouds()), ids=lambda x: x if isinstance(x, str) else ""
)
def test_tiles_equal_the_formula(name, gamma, X, dtype, error):
    lifted, columns = Lifted.of(gamma, X, X.mean(axis=0), dtype), np.arange(len(X))[::-1][:390]
    tiles, expected = (
        Tiles(gamma, lifted, lifted.take(columns)),
        by_differences(gamma, X, X[columns]),
    )
    coef = np.random.default_rng(1).normal(size=(len(columns), 7))
    assert np.abs(tiles.matrix() - expected).max() <= error
    assert np.abs(tiles.product(coef) - expected @ coef).max() <= 40 * error
    assert np.abs(tiles.product(coef[:, 0]) - expected @ coef[:, 0]).max() <= 40 * error
    assert np.abs(Gaussian(gamma).gram(X, X[columns]) - expected).max() <= 1e-13


def test_products_do_not_depend_on_the_number_of_threads():
    X = np.random.default_rng(0).normal(size=(2500, 4))
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(Tiles.between(0.3, X, X).product(X[:, 0]))
    assert np.array_equal(*results)


@pytest.mark.parametrize(("dtype", "error"), PRECISIONS)
@pytest.mark.parametrize(
    ("name", "gamma", "X"), list(clouds()), ids=lambda x: x if isinstance(x, str) else ""
)
def test_normal_product_is_two_products(name, gamma, X, dtype, error):
    lifted, rng = Lifted.of(gamma, X, X.mean(axis=0), dtype), np.random.default_rng(1)
    columns = np.arange(len(X))[::-1][:390]
    K, coef = by_differences(gamma, X, X[columns]), rng.normal(size=len(columns))
    weights, start = rng.random(len(X)) / len(X), rng.normal(size=len(X))
    there, back = Tiles(gamma, lifted, lifted.take(columns)).normal_product(coef, weights, start)
    assert np.abs(there - start - K @ coef).max() <= 40 * error
    assert np.abs(back - (weights * (start + K @ coef)) @ K).max() <= 40 * error
