"""Kernels of the inner product."""

import math
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from itertools import combinations_with_replacement

import numpy as np

from convexreg._formulas import integrals
from convexreg._formulas.partials import Partial
from convexreg._linalg.geometry import inner_products, scale_columns, squared_norms
from convexreg._linalg.summation import transposed_product
from convexreg._runtime.arrays import Array, Matrix, dense, require_count, require_number
from convexreg._tiles.measures import InnerProduct, Measure
from convexreg._tiles.profiles import Profile, WholePower
from convexreg._tiles.recipe import Recipe
from convexreg.kernels.base import BaseKernel
from convexreg.kernels.per_column import PerColumn, check_per_column, spread
from convexreg.kernels.profiled import ProfileKernel


@dataclass(frozen=True)
class Linear(BaseKernel):
    """x·x′.

    Examples
    --------
    >>> from convexreg import kernels
    >>> kernels.Linear()([[1, 2]], [[3, 4]])
    array([[11.]])
    """

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        return inner_products(X, Z)

    def diagonal(self, X: Matrix) -> Array:
        return squared_norms(X)

    def known_semidefinite(self) -> bool:
        return True

    def recipe(self, width: int) -> Recipe | None:
        return Recipe((InnerProduct(np.ones(width)),))

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        return np.asarray(X @ self.feature_weights(Z, coef))

    def feature_weights(self, X: Matrix, coef: Array) -> Array:
        return transposed_product(X, coef)

    def feature_count(self, width: int) -> float:
        return width

    def feature_map(self, X: Matrix) -> Array:
        return dense(X)

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        return Polynomial(1)._differentiate(X, Z, left, right)

    def gram_mean(self, left: integrals.Functionals, right: integrals.Functionals) -> Array:
        return Polynomial(1).gram_mean(left, right)

    def derivative_bound(self, along: Partial, width: int) -> float:
        return 0.0


@dataclass(frozen=True)
class Polynomial(ProfileKernel):
    """(gamma·x·x′ + coef0)^degree.

    Parameters
    ----------
    degree : int
        At least 1.
    gamma : float or sequence of float, default=1.0
        One number, or one for each column.
    coef0 : float, default=0.0
        At least 0. With 0, the space holds only monomials of exactly this degree.

    Examples
    --------
    >>> from convexreg import kernels
    >>> kernels.Polynomial(2, coef0=1.0)([[1, 2]], [[3, 4]])
    array([[144.]])
    """

    degree: int
    _: KW_ONLY
    gamma: PerColumn = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        require_count("degree", self.degree)
        check_per_column(self, "gamma")
        require_number("coef0 (a negative one gives no kernel)", self.coef0, zero=True)

    @property
    def profile(self) -> Profile:
        return WholePower(self.degree)

    def measure(self, width: int) -> Measure:
        return InnerProduct(self.gammas(width), self.coef0)

    def gammas(self, width: int) -> Array:
        """gamma for each of ``width`` columns."""
        return spread("gamma", self.gamma, width)

    def diagonal(self, X: Matrix) -> Array:
        scaled = scale_columns(X, np.sqrt(self.gammas(X.shape[1])))
        return self.profile(squared_norms(scaled) + self.coef0)

    def feature_count(self, width: int) -> float:
        return math.comb(width + (self.coef0 > 0) + self.degree - 1, self.degree)

    def feature_map(self, X: Matrix) -> Array:
        base = np.sqrt(self.gammas(X.shape[1])) * dense(X)
        if self.coef0:
            base = np.column_stack([base, np.full(len(base), math.sqrt(self.coef0))])
        monomials = list(combinations_with_replacement(range(base.shape[1]), self.degree))
        repeats = [math.prod(map(math.factorial, Counter(m).values())) for m in monomials]
        features = np.sqrt([math.factorial(self.degree) / count for count in repeats])
        for columns in zip(*monomials, strict=True):
            features = features * base[:, columns]
        return features

    def gram_mean(self, left: integrals.Functionals, right: integrals.Functionals) -> Array:
        return integrals.polynomial(self.degree, self.gammas(len(left)), self.coef0, left, right)

    def derivative_bound(self, along: Partial, width: int) -> float:
        separable = width == 1 or self.degree == 1
        return 0.0 if separable and self.degree < along.order else math.inf
