"""A block of rows during Newton's method: its fitted values, slopes and curvatures.

A loss with kinks is smoothed around ``centre``, the last estimate of its subgradients:

    a(u) = argmax over a of a·u − ℓ*(a) − smoothing·(a − centre)²/2

Methods change nothing. Under Dask, those that return a block leave it on its worker.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from convexreg._runtime.arrays import Array
from convexreg._solvers.low_rank.conjugate import sampled
from convexreg._solvers.low_rank.design import DesignBlock
from convexreg.losses.base import Loss, Pieces

#: Distances to the curved part of the loss, in units of the smoothing's own width.
DISTANCES = np.concatenate([[0.0], 2.0 ** np.arange(-4, 40, 0.5)])
_PER_ROW = "y", "weights", "uniforms", "lower", "upper", "errors", "centre", "slopes"


@dataclass(frozen=True, eq=False)
class LossBlock:
    block: DesignBlock
    loss: Loss
    #: (width, softness) of the loss's ``Pieces``, or None for a smooth loss, whose target is 0.
    shape: tuple[float, float] | None
    y: Array
    weights: Array
    #: A random number for each row, which decides whether it is sampled for the Hessian.
    uniforms: Array
    lower: Array
    upper: Array
    #: u − target. Steps are added to it, so that its rounding errors shrink along with them.
    errors: Array
    centre: Array
    #: a, as the running gradient has it.
    slopes: Array
    smoothing: float = 0.0
    #: The change of ``errors`` along the whole step under trial.
    change: Array | float = 0.0
    #: Each row's weight in the running Hessian.
    hessian_weights: Array | float = 0.0

    @classmethod
    def of(
        cls,
        block: DesignBlock,
        own: tuple[Array, ...],
        loss: Loss,
        shape: tuple[float, float] | None,
    ) -> "LossBlock":
        per_row: dict[str, Any] = dict(zip(_PER_ROW, (*own, np.zeros(len(own[0]))), strict=True))
        return cls(block, loss, shape, **per_row)

    def __sizeof__(self) -> int:
        return self.block.X.__sizeof__()

    def with_direction(self, raw: Array) -> "LossBlock":
        return replace(self, change=self.block.times(raw))

    def slope_change(self, length: float) -> float:
        """The loss's derivative along the step, less that at its start."""
        rise = self._slopes_at(self.errors + length * self.change) - self.slopes
        return float(self.weights * self.change @ rise)

    def moved(self, length: float) -> "LossBlock":
        return replace(self, errors=self.errors + length * self.change, change=0.0)

    def recentred(self, smoothing: float) -> "LossBlock":
        return replace(self, centre=self.slopes, smoothing=smoothing)

    def smoothed(self, smoothing: float) -> "LossBlock":
        return replace(self, smoothing=smoothing)

    def report(self) -> Array:
        """This block's change of the gradient, followed by its part of a ``NewtonPoint``'s sums."""
        slopes, q = self._current, self.weights
        slack: Array | float = 0.0
        if self.shape is None:
            losses = self.loss.value(self.y, self.errors)
        else:
            pieces = Pieces(np.zeros(()), self.lower, self.upper, *self.shape)
            losses, slack = pieces.slack(self.errors, 0.0), q @ pieces.slack(self.errors, slopes)
        proximal = self.smoothing / 2 * q @ (slopes - self.centre) ** 2
        sums = (
            q @ losses,
            slack,
            proximal,
            np.count_nonzero(self._curvatures),
            self._curvatures.sum(),
        )
        return np.concatenate([self.block.transposed_times(q * (slopes - self.slopes)), sums])

    def with_current_slopes(self) -> "LossBlock":
        return replace(self, slopes=self._current)

    def hessian_costs(self, rate: float) -> Array:
        """How many rows a new Hessian needs, and how many an update of the running one."""
        wanted = sampled(self._curvatures, self.uniforms, rate)
        return np.array([np.count_nonzero(wanted), np.count_nonzero(wanted - self.hessian_weights)])

    def hessian(self, rate: float, update: bool) -> Array | float:
        wanted = sampled(self._curvatures, self.uniforms, rate)
        return self.block.hessian(wanted - self.hessian_weights if update else wanted, np.float64)

    def with_hessian_weights(self, rate: float) -> "LossBlock":
        return replace(self, hessian_weights=sampled(self._curvatures, self.uniforms, rate))

    def product(self, raw: Array, dtype: DTypeLike) -> Array:
        return self.block.normal(self._curvatures, raw, dtype)[0]

    def distances(self) -> Array:
        """How many rows are within each of ``DISTANCES``."""
        bins = np.searchsorted(DISTANCES, self._distances())
        return np.bincount(bins, minlength=len(DISTANCES) + 1)[:-1].cumsum()

    def within(self, distance: float, hold: bool) -> "LossBlock":
        rows = np.flatnonzero(self._distances() <= distance)
        own = {name: getattr(self, name)[rows] for name in _PER_ROW}
        return LossBlock(
            self.block.take(rows, hold), self.loss, self.shape, **own, smoothing=self.smoothing
        )

    def weighted_slopes(self) -> Array:
        return self.weights * self.slopes

    @cached_property
    def _current(self) -> Array:
        return self._slopes_at(self.errors)

    @cached_property
    def _curvatures(self) -> Array:
        """q times the second derivative."""
        if self.shape is None:
            return self.weights * self.loss.curvature(self.y, self.errors)
        return self.weights * (self._distances() == 0) / (self.shape[1] + self.smoothing)

    def _slopes_at(self, errors: Array) -> Array:
        """a(u), by soft-thresholding and clipping."""
        if self.shape is None:
            return self.loss.subdifferential(self.y, errors)[0]
        width, softness = self.shape
        shifted = errors + self.smoothing * self.centre
        if width:
            shifted = shifted - np.clip(shifted, -width, width)
        return np.clip(shifted / (softness + self.smoothing), self.lower, self.upper)

    def _distances(self) -> Array:
        """How far each row is from the curved part of the smoothed loss; 0 if it is on it."""
        assert self.shape is not None
        width, softness = self.shape[0], self.shape[1] + self.smoothing
        shifted = (self.errors + self.smoothing * self.centre) / softness
        outside = np.abs(shifted) - width / softness
        free = np.sign(shifted) * np.maximum(outside, 0.0)
        return np.maximum(np.maximum(self.lower - free, free - self.upper), np.maximum(-outside, 0))
