"""The Gaussian kernel."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite import hermval
from scipy import sparse

from convexreg._data.schema import Sample
from convexreg._runtime.arrays import Array, Matrix, dense
from convexreg.errors import InputError
from convexreg.kernels import integrals
from convexreg.kernels.base import Kernel, Partial
from convexreg.kernels.geometry import (
    FAR,
    distances,
    inner_products,
    scale_columns,
    scale_gamma,
    squared_norms,
)
from convexreg.kernels.per_column import PerColumn, settle, shown, spread

# Numbers of entries from which the compiled loops repay the import of numba.
_COMPILED_PRODUCT, _COMPILED_MATRIX = 2 * 10**6, 16 * 10**6


@dataclass(frozen=True)
class Gaussian(Kernel):
    """exp(−gamma·‖x − x′‖²).

    ``gamma=None`` is scikit-learn's "scale": 1 / (columns × the weighted variance of X).
    """

    gamma: PerColumn | None = None

    def __post_init__(self) -> None:
        if self.gamma is not None:
            settle(self, "gamma")

    def __repr__(self) -> str:
        return "Gaussian()" if self.gamma is None else f"Gaussian(gamma={shown(self.gamma)})"

    def gammas(self, width: int) -> Array:
        """gamma for each of ``width`` columns."""
        if self.gamma is None:
            raise InputError(
                "Gaussian() takes its gamma from the data, and gram does not do that. Call the "
                "kernel itself, as in kernel(X, Z); or give gamma; or use solution.kernel."
            )
        return spread("gamma", self.gamma, width)

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        gammas = self.gammas(X.shape[1])
        if _worth_compiling(X, Z, _COMPILED_MATRIX):
            from convexreg.kernels.gaussian_tiles import Tiles

            return Tiles.between(gammas, X, Z).matrix()
        left, right = X, Z
        if Z.shape[0] and not (sparse.issparse(X) or sparse.issparse(Z)):
            centre = Z.mean(axis=0)
            left, right = X - centre, Z - centre
        left, right = (scale_columns(side, np.sqrt(gammas)) for side in (left, right))
        left_norms, right_norms = squared_norms(left), squared_norms(right)
        squares = inner_products(-2 * left, right)
        squares += left_norms[:, None]
        squares += right_norms
        rows, columns = (np.flatnonzero(n > FAR) for n in (left_norms, right_norms))
        if rows.size and columns.size:
            squares[np.ix_(rows, columns)] = distances(X[rows], Z[columns], "sqeuclidean", gammas)
        # The upper limit keeps exp and later products clear of slow subnormal numbers.
        np.clip(squares, 0.0, 300.0, out=squares)
        np.negative(squares, out=squares)
        return np.exp(squares, out=squares)

    def diagonal(self, X: Matrix) -> Array:
        return np.ones(X.shape[0])

    def bound_to(self, sample: Sample) -> Kernel:
        super().bound_to(sample)
        if self.gamma is None:
            return Gaussian(scale_gamma(sample))
        self.gammas(sample.schema.width)
        return self

    def known_semidefinite(self) -> bool:
        return True

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        if not _worth_compiling(X, Z, _COMPILED_PRODUCT):
            return super().gram_product(X, Z, coef)
        from convexreg.kernels.gaussian_tiles import Tiles

        return Tiles.between(self.gammas(X.shape[1]), X, Z).product(coef)

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        orders = {left.column: left.order}
        orders[right.column] = orders.get(right.column, 0) + right.order
        roots = np.sqrt(self.gammas(X.shape[1]))
        result = self.gram(X, Z)
        result *= (-roots[left.column]) ** left.order * roots[right.column] ** right.order
        for column, order in orders.items():
            if order:
                steps = roots[column] * (dense(X[:, [column]]) - dense(Z[:, [column]]).T)
                result *= hermval(steps, [0] * order + [1])
        return result

    def _mean(self, left: integrals.Factors, right: integrals.Factors) -> Array:
        return integrals.gaussian(self.gammas(len(left)), left, right)

    def derivative_bound(self, along: Partial, width: int) -> float:
        if width > 1:
            return math.inf
        double_factorial = math.prod(range(1, 2 * along.order, 2))
        return math.sqrt(2 * self.gammas(1)[0]) * double_factorial ** (0.5 / along.order)


def _worth_compiling(X: Matrix, Z: Matrix, entries: int) -> bool:
    return X.shape[0] * Z.shape[0] >= entries and not (sparse.issparse(X) or sparse.issparse(Z))
