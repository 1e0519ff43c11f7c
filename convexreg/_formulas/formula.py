"""The interface by which the package computes with a kernel, once that is bound to the data.

A subclass must give the entries. The other methods have defaults that use only those.
"""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from convexreg._formulas.integrals import Functionals
from convexreg._formulas.partials import Partial
from convexreg._linalg.geometry import is_nearly_dense
from convexreg._linalg.summation import transposed_product
from convexreg._runtime.arrays import Array, Matrix, blocks, dense
from convexreg._runtime.threads import parallel_map
from convexreg._tiles.recipe import Recipe
from convexreg.errors import InputError

if TYPE_CHECKING:
    from convexreg._tiles.matrix import Tiles

#: Entries in a block of a Gram matrix that is used once and dropped.
BLOCK_ENTRIES = 2**18
_FEATURE_ROWS = 4096
# The number of entries from which a compiled product repays the import of numba.
_COMPILED_PRODUCT = 2 * 10**6


class NoDerivativeError(InputError):
    """A kernel lacks a derivative that was asked for."""


class Formula(ABC):
    """Products, features, derivatives and integrals of a bound kernel: its ``normal_form``.

    X and Z are float64 matrices, dense or CSR.
    """

    #: Whether a theorem makes the Gram matrix of any distinct rows nonsingular.
    strictly_definite: ClassVar[bool] = False
    #: Whether its one column holds row numbers, which say nothing of its rank.
    on_row_numbers: ClassVar[bool] = False

    @abstractmethod
    def gram(self, X: Matrix, Z: Matrix) -> Array:
        """A new array of K(x, z)."""

    @abstractmethod
    def diagonal(self, X: Matrix) -> Array:
        """K(x, x) for each row."""

    def diagonal_bound(self, X: Matrix) -> Array:
        """An upper bound on the diagonal, where that is cheaper than the diagonal itself."""
        return self.diagonal(X)

    def known_semidefinite(self) -> bool:
        """Whether the kernel is known to be semidefinite. If not, its Gram matrix is tested."""
        return False

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        """K(X, Z) @ coef, without holding K(X, Z)."""
        rows, columns = X.shape[0], Z.shape[0]
        total = np.zeros((rows, *coef.shape[1:]))
        if self.feature_count(X.shape[1]) <= min(columns, 256):
            weights = self.feature_weights(Z, coef)
            for part in blocks(rows, _FEATURE_ROWS):
                total[part] = self.feature_map(X[part]) @ weights
            return total
        tiles = self.tiles(X, Z, _COMPILED_PRODUCT)
        if tiles is not None:
            return tiles.product(coef)

        width = max(1024, BLOCK_ENTRIES // max(rows, 1))

        def fill(part: slice) -> None:
            for piece in blocks(columns, width):
                total[part] += self.gram(X[part], Z[piece]) @ coef[piece]

        parallel_map(fill, blocks(rows, BLOCK_ENTRIES // min(max(columns, 1), 1024)))
        return total

    def recipe(self, width: int) -> Recipe | None:
        """The steps by which the compiled loop makes a tile of the Gram matrix, if it can."""
        return None

    def tiles(self, X: Matrix, Z: Matrix, fewest_entries: int) -> "Tiles | None":
        """The Gram matrix for the compiled loop, or None if it has no recipe or is too small."""
        if X.shape[0] * Z.shape[0] < fewest_entries:
            return None
        recipe = self.recipe(X.shape[1])
        if not (recipe and is_nearly_dense(X) and is_nearly_dense(Z)):
            return None
        from convexreg._tiles.matrix import Tiles

        return Tiles.between(recipe, dense(X), dense(Z))

    def feature_count(self, width: int) -> float:
        """The number of explicit features on inputs of this width, or infinity."""
        return math.inf

    def feature_map(self, X: Matrix) -> Array:
        """A dense Φ(X) with K(X, Z) = Φ(X) Φ(Z)', for a kernel of finite ``feature_count``."""
        raise NotImplementedError

    def feature_weights(self, X: Matrix, coef: Array) -> Array:
        """Φ(X)' @ coef: a function's coordinates in the features."""
        total = np.zeros((int(self.feature_count(X.shape[1])), *coef.shape[1:]))
        for part in blocks(X.shape[0], _FEATURE_ROWS):
            total += transposed_product(self.feature_map(X[part]), coef[part])
        return total

    def cancelled_norm(self, X: Matrix, coef: Array, partial: Partial) -> float:
        """The size of the terms that cancel within K(x, ·), over the rows where coef ≠ 0.

        Nyström's K(x, ·) is a sum over the centres, whose terms can far exceed the result.
        """
        return 0.0

    def unpenalized_values(self, X: Matrix) -> list[Array]:
        """Values of the functions that the kernel leaves to an unpenalized offset."""
        return []

    def differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        """K(x, z) differentiated by ``left`` in x and by ``right`` in z; either may be order 0."""
        if left.order or right.order:
            return self._differentiate(X, Z, left, right)
        return self.gram(X, Z)

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        raise NoDerivativeError(
            f"This needs a derivative of order {max(left.order, right.order)}, and convexreg has "
            f"none for {self!r}. Use a Gaussian, Matern, periodic, polynomial or linear kernel "
            "there, or a subclass of Kernel whose gram_derivative gives that order."
        )

    def gram_mean(self, left: Functionals, right: Functionals) -> Array:
        """The kernel with the functionals ``left`` applied in x, and ``right`` in z.

        Either side may hold values, derivatives, or means over boxes.
        """
        raise InputError(
            f"convexreg has no integrals of {self!r}. Use a Gaussian, linear, polynomial or spline "
            "kernel or a sum of them, or write a quadrature rule as weights @ f(nodes)."
        )

    def derivative_bound(self, along: Partial, width: int) -> float:
        """r with |∂ᵐf| ≤ rᵐ·‖f‖ between knots, for every f of the space and an order m ≥ 4.

        Infinite if there is none, or if the slope along that column depends on other columns.
        """
        return math.inf
