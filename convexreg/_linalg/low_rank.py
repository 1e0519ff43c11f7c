"""Matrices with explicit features: when to use them, and Woodbury's identity."""

import numpy as np

from convexreg._runtime.arrays import EPS, Array


def has_few_features(rank: float, rows: int) -> bool:
    """Whether the features are no more than the rows, and a matrix of their order is small."""
    return rank <= min(rows, 2048)


def cheaper_by_features(rank: float, rows: int) -> bool:
    """Whether an SVD of the features beats factoring the Gram matrix, which takes half the rank."""
    return 2 * rank < rows


class Woodbury:
    """M = features·features' + diag(ridge), by the SVD of the scaled features."""

    def __init__(self, features: Array, ridge: Array) -> None:
        self.scale = ridge[:, None] ** -0.5
        self.basis, sizes, _ = np.linalg.svd(self.scale * features, full_matrices=False)
        self.kept = 1 / np.hypot(1, sizes[:, None])

    def solve(self, right: Array) -> Array:
        return self.scale * self._shrunk(right, np.maximum(self.kept**2, 64 * EPS))

    def whiten(self, right: Array) -> Array:
        """L⁻¹·right, for a factor L·L' = M."""
        return self._shrunk(right, self.kept)

    def _shrunk(self, right: Array, kept: Array) -> Array:
        scaled = self.scale * right
        return scaled - self.basis @ ((1 - kept) * (self.basis.T @ scaled))
