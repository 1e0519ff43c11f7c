"""Prediction intervals from the errors of fits that did not see the row."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._analysis.posterior import Posterior
from convexreg._runtime.arrays import Array, Matrix, blocks

# The jackknife+ holds rows × features numbers, and multiplies by them for each new point.
_MOST_ENTRIES = 25 * 10**6
# With less freedom left than this, a row is interpolated, and tells nothing of its error.
_PINNED = 1e-10


def top(values: Array, level: float) -> Array:
    """Along the last axis of N values, the ⌈level·(N + 1)⌉-th smallest, or ∞ if there is none."""
    rank = math.ceil(level * (values.shape[-1] + 1) - 1e-9)
    if rank > values.shape[-1]:
        return np.full(values.shape[:-1], np.inf)
    return np.partition(values, max(rank - 1, 0), axis=-1)[..., max(rank - 1, 0)]


@dataclass(frozen=True, eq=False)
class LeftOut:
    """One output's fits without each row: exact for the square loss, else one Newton step."""

    posterior: Posterior

    @property
    def is_cheap(self) -> bool:
        """Whether ``jackknife_plus`` is."""
        return self.posterior.form.rows * self.posterior.size <= _MOST_ENTRIES

    @cached_property
    def values(self) -> Array:
        """Each row's u under the fit to the others."""
        return self.posterior.fitted[:, 0] + self._variances * self._pulls

    def jackknife_plus(self, points: Matrix, values: Array, level: float) -> tuple[Array, Array]:
        """The interval around ``values``, the fit at the points."""
        errors = np.abs(self.posterior.form.y[:, 0] - self.values)
        lower, upper = np.empty((2, len(values)))
        for rows in blocks(len(values), 512):
            moves = self.posterior.whitened(points[rows]) @ self._whitened.T * self._pulls
            lower[rows], upper[rows] = -top(errors - moves, level), top(errors + moves, level)
        return values + lower, values + upper

    @cached_property
    def _whitened(self) -> Array:
        return self.posterior.whitened(self.posterior.form.gram.X)

    @cached_property
    def _variances(self) -> Array:
        X = self.posterior.form.gram.X
        parts = (self.posterior.whitened(X[rows]) for rows in blocks(X.shape[0], 2048))
        return np.concatenate(
            [(Z**2).sum(axis=1) for Z in ([self._whitened] if self.is_cheap else parts)]
        )

    @cached_property
    def _pulls(self) -> Array:
        """Leaving out row i moves the fit at x by Z(x)·Z_i times this."""
        posterior, form = self.posterior, self.posterior.form
        slopes = form.dual_scale * posterior.likelihood.slope(form.y, posterior.fitted)
        return slopes[:, 0] / np.maximum(1 - posterior.precisions * self._variances, _PINNED)
