"""A block of rows during Newton's method: its fitted values, slopes and curvatures.

A loss with kinks is smoothed around ``anchor``, the last estimate of its subgradients:

    a(u) = argmax over a of a·u − ℓ*(a) − smoothing·(a − anchor)²/2

Every method is a pure function, and those that return ``Rows`` leave their result on the worker.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg._solvers.low_rank.conjugate import sampled
from convexreg._solvers.low_rank.design import Block
from convexreg.losses.base import Loss, Pieces

#: Distances to the curved part of the loss, in units of the smoothing's own width.
DISTANCES = np.concatenate([[0.0], 2.0 ** np.arange(-4, 40, 0.5)])
_PER_ROW = "y", "weights", "uniforms", "lower", "upper", "errors", "anchor", "slopes"


@dataclass(frozen=True, eq=False)
class Rows:
    block: Block
    loss: Loss
    #: (width, softness) of the loss's ``Pieces``, or None for a smooth loss, whose target is 0.
    shape: tuple[float, float] | None
    y: Array
    weights: Array
    uniforms: Array
    lower: Array
    upper: Array
    #: u − target. Steps are added to it, so that its rounding errors shrink along with them.
    errors: Array
    anchor: Array
    #: a, as the running gradient has it.
    slopes: Array
    smoothing: float = 0.0
    #: The change of ``errors`` along the whole step under trial.
    change: Array | float = 0.0
    #: Each row's weight in the running Hessian.
    counted: Array | float = 0.0

    @classmethod
    def of(cls, block: Block, own: tuple[Array, ...], loss: Loss, shape: Any) -> "Rows":
        per_row: dict[str, Any] = dict(zip(_PER_ROW, (*own, np.zeros(len(own[0]))), strict=True))
        return cls(block, loss, shape, **per_row)

    def __sizeof__(self) -> int:
        return self.block.X.__sizeof__()

    def aimed(self, raw: Array) -> "Rows":
        return replace(self, change=self.block.times(raw))

    def rate(self, length: float) -> float:
        """The loss's derivative along the step, less that at its start."""
        rise = self._slopes_at(self.errors + length * self.change) - self.slopes
        return float(self.weights * self.change @ rise)

    def moved(self, length: float) -> "Rows":
        return replace(self, errors=self.errors + length * self.change, change=0.0)

    def anchored(self, smoothing: float) -> "Rows":
        return replace(self, anchor=self.slopes, smoothing=smoothing)

    def smoothed(self, smoothing: float) -> "Rows":
        return replace(self, smoothing=smoothing)

    def report(self) -> Array:
        """The gradient's change since ``noted``, then five sums; see ``newton.Point``."""
        slopes, q = self._current, self.weights
        slack: Any = 0.0
        if self.shape is None:
            losses = self.loss.value(self.y, self.errors)
        else:
            pieces = Pieces(np.zeros(()), self.lower, self.upper, *self.shape)
            losses, slack = pieces.slack(self.errors, 0.0), q @ pieces.slack(self.errors, slopes)
        pull = self.smoothing / 2 * q @ (slopes - self.anchor) ** 2
        sums = q @ losses, slack, pull, np.count_nonzero(self._curvatures), self._curvatures.sum()
        return np.concatenate([self.block.pull(q * (slopes - self.slopes)), sums])

    def noted(self) -> "Rows":
        return replace(self, slopes=self._current)

    def recounted(self, rate: float) -> Array:
        """How many rows a new Hessian needs, and how many an update of the running one."""
        wanted = sampled(self._curvatures, self.uniforms, rate)
        return np.array([np.count_nonzero(wanted), np.count_nonzero(wanted - self.counted)])

    def hessian(self, rate: float, update: bool) -> Array | float:
        wanted = sampled(self._curvatures, self.uniforms, rate)
        return self.block.hessian(wanted - self.counted if update else wanted, np.float64)

    def counting(self, rate: float) -> "Rows":
        return replace(self, counted=sampled(self._curvatures, self.uniforms, rate))

    def product(self, raw: Array, dtype: Any) -> Array:
        return self.block.normal(self._curvatures, raw, dtype)[0]

    def distances(self) -> Array:
        """How many rows are within each of ``DISTANCES``."""
        places = np.searchsorted(DISTANCES, self._distances())
        return np.bincount(places, minlength=len(DISTANCES) + 1)[:-1].cumsum()

    def within(self, distance: float, hold: bool) -> "Rows":
        rows = np.flatnonzero(self._distances() <= distance)
        own = {name: getattr(self, name)[rows] for name in _PER_ROW}
        return Rows(
            self.block.take(rows, hold), self.loss, self.shape, **own, smoothing=self.smoothing
        )

    def pulls(self) -> Array:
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
        if self.shape is None:
            return self.loss.subdifferential(self.y, errors)[0]
        width, softness = self.shape
        shifted = errors + self.smoothing * self.anchor
        if width:
            shifted = shifted - np.clip(shifted, -width, width)
        return np.clip(shifted / (softness + self.smoothing), self.lower, self.upper)

    def _distances(self) -> Array:
        assert self.shape is not None
        width, softness = self.shape[0], self.shape[1] + self.smoothing
        shifted = (self.errors + self.smoothing * self.anchor) / softness
        outside = np.abs(shifted) - width / softness
        free = np.sign(shifted) * np.maximum(outside, 0.0)
        return np.maximum(np.maximum(self.lower - free, free - self.upper), np.maximum(-outside, 0))
