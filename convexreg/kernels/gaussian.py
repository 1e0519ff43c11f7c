"""The Gaussian kernel."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite import hermval
from scipy import sparse

from convexreg._data.schema import Sample
from convexreg._runtime.arrays import Array, Matrix, dense, require_number
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel, Partial
from convexreg.kernels.geometry import FAR, distances, inner_products, scale_gamma, squared_norms

# Numbers of entries from which the compiled loops repay the import of numba.
_COMPILED_PRODUCT, _COMPILED_MATRIX = 2 * 10**6, 16 * 10**6


@dataclass(frozen=True)
class Gaussian(Kernel):
    """exp(−gamma·‖x − x′‖²).

    ``gamma=None`` is scikit-learn's "scale": 1 / (columns × the weighted variance of X).
    """

    gamma: float | None = None

    def __post_init__(self) -> None:
        if self.gamma is not None:
            require_number("gamma", self.gamma)

    def __repr__(self) -> str:
        return "Gaussian()" if self.gamma is None else f"Gaussian(gamma={self.gamma:.6g})"

    @property
    def _gamma(self) -> float:
        if self.gamma is None:
            raise InputError(
                "Gaussian() takes its gamma from the data, and gram does not do that. Call the "
                "kernel itself, as in kernel(X, Z); or give gamma; or use solution.kernel."
            )
        return float(self.gamma)

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        if _worth_compiling(X, Z, _COMPILED_MATRIX):
            from convexreg.kernels.gaussian_tiles import Tiles

            return Tiles.between(self._gamma, X, Z).matrix()
        left, right = X, Z
        if Z.shape[0] and not (sparse.issparse(X) or sparse.issparse(Z)):
            centre = Z.mean(axis=0)
            left, right = X - centre, Z - centre
        left_norms, right_norms = squared_norms(left), squared_norms(right)
        squares = inner_products(-2 * left, right)
        squares += left_norms[:, None]
        squares += right_norms
        rows, columns = (np.flatnonzero(n > FAR / self._gamma) for n in (left_norms, right_norms))
        if rows.size and columns.size:
            squares[np.ix_(rows, columns)] = distances(X[rows], Z[columns], "sqeuclidean")
        # The upper limit keeps exp and later products clear of slow subnormal numbers.
        np.clip(squares, 0.0, 300 / self._gamma, out=squares)
        squares *= -self._gamma
        return np.exp(squares, out=squares)

    def diagonal(self, X: Matrix) -> Array:
        return np.ones(X.shape[0])

    def bound_to(self, sample: Sample) -> Kernel:
        super().bound_to(sample)
        return self if self.gamma is not None else Gaussian(scale_gamma(sample))

    def known_semidefinite(self) -> bool:
        return True

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        if not _worth_compiling(X, Z, _COMPILED_PRODUCT):
            return super().gram_product(X, Z, coef)
        from convexreg.kernels.gaussian_tiles import Tiles

        return Tiles.between(self._gamma, X, Z).product(coef)

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        orders = {left.column: left.order}
        orders[right.column] = orders.get(right.column, 0) + right.order
        root = math.sqrt(self._gamma)
        result = self.gram(X, Z) * ((-root) ** left.order * root**right.order)
        for column, order in orders.items():
            if order:
                steps = root * (dense(X[:, [column]]) - dense(Z[:, [column]]).T)
                result *= hermval(steps, [0] * order + [1])
        return result

    def derivative_bound(self, along: Partial, width: int) -> float:
        if width > 1:
            return math.inf
        double_factorial = math.prod(range(1, 2 * along.order, 2))
        return math.sqrt(2 * self._gamma) * double_factorial ** (0.5 / along.order)


def _worth_compiling(X: Matrix, Z: Matrix, entries: int) -> bool:
    return X.shape[0] * Z.shape[0] >= entries and not (sparse.issparse(X) or sparse.issparse(Z))
