"""Gaussians or Laplacians of many widths at once: one tile of distances serves them all."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from convexreg._data.schema import Column
from convexreg._formulas.normal_form import ProductTerm
from convexreg._linalg.geometry import distances
from convexreg._runtime.arrays import Array, Matrix, blocks, dense
from convexreg._runtime.threads import parallel_map
from convexreg._tiles.measures import squared_distances
from convexreg.kernels.base import Kernel, OnColumns, product_terms
from convexreg.kernels.gaussian import Gaussian
from convexreg.kernels.matern import Laplacian

_TILE = 320
# The number of exponentials from which the compiled loop repays the import of numba.
_COMPILED = 2 * 10**6
# For each column of coefficients, the widths and rows from which moments beat exponentials.
_MANY_WIDTHS, _MANY_ROWS = 24, 600
# In one column, the rows from which a product in linear time wins.
_LONG_LINE = 200
# The least exponent, by the bytes of a number.
_FLOORS = {4: -40.0, 8: -300.0}


class Metric(NamedTuple):
    """The kernels kind(gamma).on(columns) = exp(−gamma·d), which share their distances d."""

    kind: type[Gaussian | Laplacian]
    #: None for all the columns.
    columns: tuple[Column, ...] | None

    def kernel(self, gamma: float) -> Kernel:
        whole = self.kind(gamma)
        return whole if self.columns is None else OnColumns(whole, self.columns)

    def select(self, X: Matrix) -> Matrix:
        return X if self.columns is None else X[:, list(self.columns)]

    def between(self, X: Matrix, Z: Matrix) -> Array:
        """The distances d between two sets of rows, to which ``select`` has been applied."""
        return squared_distances(X, Z) if self.kind is Gaussian else distances(X, Z, "cityblock")

    def relative_curvature(self, width: int) -> float:
        """c with h″ ≥ −c·h, for h = v'Kv as a function of ln gamma: from h's Fourier integral."""
        dimension = width if self.columns is None else len(self.columns)
        return (2 * dimension + 1) / 4 if self.kind is Gaussian else dimension


class Multiples(NamedTuple):
    """The kernels factors[k]·exp(−gammas[k]·d), and their positions ``numbers`` in a list."""

    numbers: Array
    gammas: Array
    factors: Array


def as_width(kernel: Kernel) -> tuple[Metric, float] | None:
    """The metric and gamma of a Gaussian or Laplacian of one width, or else None."""
    terms = product_terms(kernel)
    return term_width(terms[0]) if len(terms) == 1 and terms[0].weight == 1 else None


def term_width(term: ProductTerm) -> tuple[Metric, float] | None:
    """The metric and gamma of a term that is one Gaussian or Laplacian of one width, or None."""
    base: Any = term.factors[0].base
    if len(term.factors) > 1 or type(base) not in (Gaussian, Laplacian):
        return None
    if isinstance(base.gamma, tuple | None):
        return None
    return Metric(type(base), term.factors[0].columns), float(base.gamma)


def width_products(
    metric: Metric, gammas: Array, X: Matrix, coef: Array, dtype: DTypeLike = np.float64
) -> Array:
    """exp(−gamma·D) @ coef for each gamma, D being the distances among the rows of X."""
    X = metric.select(X)
    compiled = len(gammas) * len(coef) ** 2 >= _COMPILED
    moderate = gammas.min() > 1e-30 and gammas.max() < 1e30
    if X.shape[1] == 1 and len(coef) >= _LONG_LINE and compiled and moderate:
        from convexreg._hulls.width_line import gaussian_products, laplacian_products

        x = dense(X)[:, 0]
        order = np.argsort(x, kind="stable")
        if np.abs(x).max() * gammas.max() ** 0.5 < 1e13:
            along = gaussian_products if metric.kind is Gaussian else laplacian_products
            return along(gammas, x[order], coef[order])[:, np.argsort(order)]
    if moderate and min(len(gammas) / _MANY_WIDTHS, len(coef) / _MANY_ROWS) >= coef.shape[1]:
        from convexreg._hulls.width_moments import moment_products

        return moment_products(gammas, lambda rows: metric.between(X[rows], X), coef)
    parts = blocks(len(coef), _TILE)
    pairs = [(rows, columns) for i, rows in enumerate(parts) for columns in parts[i:]]
    shares = min(len(pairs), 4)
    coef, gammas, ones = coef.astype(dtype), gammas.astype(dtype), np.ones(len(gammas), dtype)

    def some_tiles(share: int) -> Array:
        values = np.zeros((len(gammas), *coef.shape))
        for rows, columns in pairs[share::shares]:
            squares = metric.between(X[rows], X[columns]).astype(dtype, copy=False)
            for chosen, tiles in _exponentials(gammas, ones, squares, compiled):
                values[chosen, rows] += tiles @ coef[columns]
                if rows != columns:
                    values[chosen, columns] += tiles.transpose(0, 2, 1) @ coef[rows]
        return values

    return sum(parallel_map(some_tiles, range(shares)), np.zeros(()))


def add_widths(total: Array, families: Mapping[Metric, Multiples], X: Matrix, Z: Matrix) -> None:
    """Add Σ factor·exp(−gamma·d(x, z)) to a matrix, with half the work if X is Z."""
    compiled = total.size >= _COMPILED // 8
    selected = {metric: (metric.select(X), metric.select(Z)) for metric in families}

    def add(pair: tuple[slice, slice]) -> None:
        rows, columns = pair
        tile = np.zeros(total[rows, columns].shape)
        for metric, (left, right) in selected.items():
            family, apart = families[metric], metric.between(left[rows], right[columns])
            for _, tiles in _exponentials(family.gammas, family.factors, apart, compiled):
                for each in tiles:
                    tile += each
        total[rows, columns] += tile
        if X is Z and rows != columns:
            total[columns, rows] += tile.T

    down = blocks(len(total), _TILE)
    across = down if X is Z else blocks(total.shape[1], _TILE**2 // (min(len(total), _TILE) or 1))
    parallel_map(add, [(i, j) for i in down for j in across if X is not Z or i.start <= j.start])


def width_grams(metric: Metric, family: Multiples, X: Matrix) -> Iterator[Array]:
    """The Gram matrix factor·exp(−gamma·D) of each of the family in turn."""
    X = metric.select(X)
    # Only the lower triangle is computed. ``positions`` says where each entry is in it.
    lower = np.tri(X.shape[0], dtype=bool)
    positions = np.cumsum(lower).reshape(lower.shape) - 1
    positions = np.where(lower, positions, positions.T)
    squares = metric.between(X, X)[lower][None]
    compiled = len(family.gammas) * X.shape[0] ** 2 >= _COMPILED
    for _, triangles in _exponentials(family.gammas, family.factors, squares, compiled):
        yield from (triangle.take(positions) for triangle in triangles)


def _exponentials(
    gammas: Array, factors: Array, squares: Array, compiled: bool
) -> Iterator[tuple[slice, Array]]:
    """Each tile factor·exp(−gamma·squares), as many at a time as stay in cache, in one buffer."""
    count = min(max(_TILE**2 // squares.size, 1), len(gammas))
    buffer = np.empty((count, *squares.shape), squares.dtype)
    for chosen in blocks(len(gammas), count):
        tiles = buffer[: chosen.stop - chosen.start]
        if compiled:
            from convexreg._tiles.steps import scaled_decays

            flat = tiles.reshape(len(tiles), -1)
            scaled_decays(squares.ravel(), gammas[chosen], factors[chosen], flat)
        else:
            with np.errstate(over="ignore"):
                np.multiply(-gammas[chosen, None, None], squares, out=tiles)
            # The floor keeps clear of slow subnormal numbers.
            np.exp(np.maximum(tiles, _FLOORS[tiles.itemsize], out=tiles), out=tiles)
            tiles *= factors[chosen, None, None]
        yield chosen, tiles
