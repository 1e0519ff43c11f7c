"""Inner products and distances between rows: in numpy, and lifted for the compiled loop.

Lifting gives each row some new columns. A measure's ``mirror`` says how those of z are reordered
and scaled, so that most measures are one matrix product of the two sides.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from convexreg._linalg.geometry import (
    column_means,
    distances,
    inner_products,
    scale_columns,
    squared_norms,
)
from convexreg._runtime.arrays import Array, Matrix, dense
from convexreg._tiles.profiles import MOST_MAGNIFICATION
from convexreg._tiles.recipe import CORRECTED, DIFFERENCES, PRODUCT, TileStep

# Up to this many rows against many, differences are faster than preparing for a product.
_FEW_ROWS = 3
# So they are in up to this many unweighted columns.
_FEW_COLUMNS = 6


@dataclass(frozen=True, eq=False)
class Measure(TileStep, ABC):
    """A sum over the columns, with a weight for each."""

    weights: Array
    #: The columns of the matrix that the loop reads; None is all of them.
    columns: Array | None = field(default=None, kw_only=True)
    #: Whether it depends on x − z alone.
    stationary: ClassVar[bool] = False

    @abstractmethod
    def between(self, X: Matrix, Z: Matrix) -> Array:
        """A new array of the measure for each pair of rows. It ignores ``columns``."""

    @abstractmethod
    def mirror(self) -> tuple[Array, Array]:
        """How to lay out z so that the measure is a dot product of two lifted rows.

        For each lifted column of x, it gives the column of z to pair it with, and a factor.
        """

    @abstractmethod
    def lift(self, X: Array, centre: Array, out: Array) -> bool:
        """Write the lifted rows to ``out``, and say whether its precision is enough for them."""

    def derivative(self, column: int, x: Array, z: Array, i: int, j: int) -> Array | float | None:
        """∂ⁱ/∂xⁱ·∂ʲ/∂zʲ of one column's term, for i + j ≥ 1; None if that is 0 throughout.

        x and z are that column's cells, and broadcast. A stationary measure is asked only j = 0.
        """
        raise NotImplementedError

    def on(self, columns: Array) -> Self:
        return replace(self, columns=columns if self.columns is None else columns[self.columns])

    def read(self, X: Array) -> Array:
        return X if self.columns is None else X[..., self.columns]


@dataclass(frozen=True, eq=False)
class InnerProduct(Measure):
    """Σ weight·x·z + constant."""

    constant: float = 0.0
    kind, loop = PRODUCT, ""

    def between(self, X: Matrix, Z: Matrix) -> Array:
        products = inner_products(scale_columns(X, self.weights), Z)
        products += self.constant
        return products

    def derivative(self, column: int, x: Array, z: Array, i: int, j: int) -> Array | float | None:
        if max(i, j) > 1:
            return None
        return self.weights[column] * (1.0 if i else x) * (1.0 if j else z)

    def mirror(self) -> tuple[Array, Array]:
        return np.arange(len(self.weights) + 1), np.ones(len(self.weights) + 1)

    def lift(self, X: Array, centre: Array, out: Array) -> bool:
        out[:, :-1], out[:, -1] = X * np.sqrt(self.weights), self.constant**0.5
        return _in_range(out)


@dataclass(frozen=True, eq=False)
class SquaredDistance(Measure):
    """Σ weight·(x − z)², expanded as a matrix product; near rows are recomputed directly."""

    #: A profile's ``careful_below``.
    careful_below: Callable[[Array], Array]
    kind, loop = CORRECTED, "correct"
    stationary = True

    def between(self, X: Matrix, Z: Matrix) -> Array:
        left, right, roots = X, Z, np.sqrt(self.weights)
        if not (sparse.issparse(X) or sparse.issparse(Z)):
            if min(len(X), len(Z)) <= _FEW_ROWS:
                return distances(X, Z, "sqeuclidean", self.weights)
            centre = column_means(Z)
            left, right = X - centre, Z - centre
        left, right = scale_columns(left, roots), scale_columns(right, roots)
        with np.errstate(over="ignore", invalid="ignore"):
            norms, squares = squared_norms(left), inner_products(-2 * left, right)
            squares += norms[:, None]
            squares += squared_norms(right)
            limits = self._limits(norms, squares.dtype)
        careful = np.flatnonzero(limits)
        if careful.size:
            checked = squares if len(careful) == len(squares) else squares[careful]
            too_near = np.flatnonzero(~(checked > limits[careful, None]))
            rows, columns = np.divmod(too_near, squares.shape[1])
            self._correct(squares, X, Z, careful[rows], columns)
        if len(careful) < len(squares):  # The careful rows have no negative entry left.
            np.maximum(squares, 0.0, out=squares)
        return squares

    def derivative(self, column: int, x: Array, z: Array, i: int, j: int) -> Array | float | None:
        if i > 2:
            return None
        twice = 2 * self.weights[column]
        return twice * (x - z) if i == 1 else twice

    def magnification(self, X: Matrix) -> Array:
        """The error in EPS: about ‖x‖² from the expansion, but capped by ``careful_below``."""
        rows = X if self.columns is None else X[:, self.columns]
        if sparse.issparse(rows):
            norms = rows.power(2) @ self.weights
        else:
            norms = distances(column_means(rows)[None], rows, "sqeuclidean", self.weights)[0]
        limited = np.minimum(norms, MOST_MAGNIFICATION)
        return np.where(self.careful_below(norms), MOST_MAGNIFICATION, limited)

    def most_magnification(self) -> float:
        return MOST_MAGNIFICATION

    def mirror(self) -> tuple[Array, Array]:
        """Pairs x's lifted columns (u, ‖u‖², 1, limit) with (−2u, 1, ‖u‖², 0) of z."""
        width = len(self.weights)
        order = np.array([*range(width), width + 1, width, width])
        return order, np.array([-2.0] * width + [1.0, 1.0, 0.0])

    def lift(self, X: Array, centre: Array, out: Array) -> bool:
        scaled = X - centre
        scaled *= np.sqrt(self.weights)
        norms = squared_norms(scaled)
        out[:, :-3], out[:, -3], out[:, -2] = scaled, norms, 1.0
        out[:, -1] = self._limits(norms, out.dtype)
        return out.dtype == X.dtype or _in_range(norms)

    def constants(self) -> Array:
        columns = np.arange(len(self.weights)) if self.columns is None else self.columns
        return np.concatenate([self.weights, columns])

    def _limits(self, norms: Array, dtype: np.dtype) -> Array:
        """For each row, the squared distance below which entries are recomputed directly."""
        limits = self.careful_below(norms)
        if not np.count_nonzero(limits):
            return limits
        doubt = 8 * len(self.weights) * np.finfo(dtype).eps
        return np.where(limits, limits + doubt * norms, 0.0)

    def _correct(self, squares: Array, X: Matrix, Z: Matrix, rows: Array, columns: Array) -> None:
        if len(rows) > 4 * sum(squares.shape) or sparse.issparse(X) != sparse.issparse(Z):
            rows, columns = np.unique(rows), np.unique(columns)
            exact = distances(X[rows], Z[columns], "sqeuclidean", self.weights)
            squares[np.ix_(rows, columns)] = exact
        elif len(rows):
            steps = scale_columns(X[rows] - Z[columns], np.sqrt(self.weights))
            squares[rows, columns] = squared_norms(steps)


@dataclass(frozen=True, eq=False)
class AbsoluteDistance(Measure):
    """Σ weight·|x − z|."""

    kind, loop = DIFFERENCES, "absolute"

    def between(self, X: Matrix, Z: Matrix) -> Array:
        return distances(X, Z, "cityblock", self.weights)

    def mirror(self) -> tuple[Array, Array]:
        return np.arange(len(self.weights)), np.ones(len(self.weights))

    def lift(self, X: Array, centre: Array, out: Array) -> bool:
        if out.dtype == X.dtype:  # Untouched, so that the differences of near rows are exact.
            out[:] = X
            return True
        out[:] = X - centre
        # Each distance errs by the rounding of the coordinates: at most 1e-4 within this reach.
        reach = np.abs(out).max(axis=0, initial=0.0) * self.weights
        return bool(reach.max() < 1e3) and _in_range(self.weights) and _in_range(1 / self.weights)

    def constants(self) -> Array:
        return self.weights


@dataclass(frozen=True, eq=False)
class ChordDistance(Measure):
    """Σ weight·4·sin²(π·(x − z)/period): the squared distance once each column is on a circle."""

    periods: Array
    kind, loop = DIFFERENCES, "chords"
    stationary = True

    def between(self, X: Matrix, Z: Matrix) -> Array:
        weights = self.weights.repeat(2)
        return distances(
            on_circles(X, self.periods), on_circles(Z, self.periods), "sqeuclidean", weights
        )

    def derivative(self, column: int, x: Array, z: Array, i: int, j: int) -> Array:
        # The term is 2·weight·(1 − cos θ), whose derivatives in θ go sin, cos, −sin, −cos.
        period = self.periods[column]
        theta = _angles(x, period) - _angles(z, period)
        wave = np.sin(theta) if i % 2 else np.cos(theta)
        sign = 1 if i % 4 in (1, 2) else -1
        return 2 * sign * self.weights[column] * (2 * np.pi / period) ** i * wave

    def most_magnification(self) -> float:
        """The error in EPS: about 2π in each angle, times a slope of at most √Σ weight."""
        return float(2 * np.pi * np.sqrt(self.weights.sum()))

    def mirror(self) -> tuple[Array, Array]:
        return np.arange(2 * len(self.weights)), np.ones(2 * len(self.weights))

    def lift(self, X: Array, centre: Array, out: Array) -> bool:
        out[:] = on_circles(X, self.periods)
        return bool(self.weights.max() < 1e4)

    def constants(self) -> Array:
        return self.weights


@dataclass(frozen=True, eq=False)
class CrossProduct(Measure):
    """a(x)·b(z) + b(x)·a(z), where ``features`` gives a and then b, with a weight for each pair."""

    features: Callable[[Matrix], Array]
    kind, loop = PRODUCT, ""

    def between(self, X: Matrix, Z: Matrix) -> Array:
        order, factors = self.mirror()
        return self.features(X) @ (self.features(Z)[:, order] * factors).T

    def mirror(self) -> tuple[Array, Array]:
        count = len(self.weights)
        return np.roll(np.arange(2 * count), count), np.tile(self.weights, 2)

    def lift(self, X: Array, centre: Array, out: Array) -> bool:
        out[:] = self.features(X)
        return _in_range(out)


def near_rows(norms: Array) -> Array:
    """A ``careful_below`` under which every squared distance has a small relative error.

    Digits cancel only between rows that are much nearer to each other than to the centre.
    """
    return norms / 64


def squared_distances(X: Matrix, Z: Matrix) -> Array:
    """‖x − z‖² for all pairs, each to a few units of rounding, as a search over widths needs."""
    if X.shape[1] <= _FEW_COLUMNS:
        return distances(X, Z, "sqeuclidean")
    return SquaredDistance(np.ones(X.shape[1]), lambda norms: norms / 16).between(X, Z)


def on_circles(X: Matrix, periods: Array) -> Array:
    """Two columns for each of X's: the cosine and then the sine of its angle."""
    angles = _angles(dense(X), periods)
    pairs = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    return pairs.reshape(len(angles), 2 * len(periods))


def _angles(x: Array, period: Array) -> Array:
    # The remainder is exact, so rows that are many periods from 0 lose no digits.
    return 2 * np.pi * (np.fmod(x, period) / period)


def _in_range(values: Array) -> bool:
    """Whether float32 holds the products of these numbers."""
    return bool(max(values.max(initial=0.0), -values.min(initial=0.0)) < 1e15)
