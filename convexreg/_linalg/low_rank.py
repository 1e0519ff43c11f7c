"""Matrices with explicit features: when to use them, and Woodbury's identity."""

import numpy as np

from convexreg._runtime.arrays import EPS, Array

#: On fewer rows, a method in the dual is fast whatever the rank.
TALL_ROWS = 1000


def has_few_features(rank: float, rows: int) -> bool:
    """Whether there are no more features than rows, and a rank × rank matrix is small."""
    return rank <= min(rows, 2048)


def is_tall(rank: float, rows: int) -> bool:
    """Whether there are so many more rows than features that the primal may beat the dual."""
    return rows >= max(TALL_ROWS, 8 * rank) and has_few_features(rank, rows)


def cheaper_by_features(rank: float, rows: int) -> bool:
    """Whether an SVD of the features is cheaper than factoring the Gram matrix."""
    return 2 * rank < rows


class Woodbury:
    """Solves with M = features·features' + diag(ridge).

    With S = diag(ridge)^(−1/2) and the SVD S·features = U·diag(σ)·V', S·M·S is 1 + σ² along the
    columns of U, and the identity elsewhere.
    """

    def __init__(self, features: Array, ridge: Array) -> None:
        self.scale = ridge[:, None] ** -0.5
        self.basis, sigma, _ = np.linalg.svd(self.scale * features, full_matrices=False)
        self.inverse_roots = 1 / np.hypot(1, sigma[:, None])

    def solve(self, right: Array) -> Array:
        """M⁻¹·right. The floor keeps the operator definite despite rounding."""
        return self.scale * self._shrunk(right, np.maximum(self.inverse_roots**2, 64 * EPS))

    def whiten(self, right: Array) -> Array:
        """L⁻¹·right, for a factor L·L' = M."""
        return self._shrunk(right, self.inverse_roots)

    def _shrunk(self, right: Array, factors: Array) -> Array:
        """S·right, with its components along U multiplied by the factors."""
        scaled = self.scale * right
        return scaled - self.basis @ ((1 - factors) * (self.basis.T @ scaled))
