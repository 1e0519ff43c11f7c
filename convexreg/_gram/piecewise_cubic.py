"""A cubic spline's Σ c_j·K(x_j, ·), as one polynomial between each two knots.

The coefficient of a value is a jump in f‴, and that of a slope is a fall in f″. So running sums
give f‴, f″, f′ and f in turn, in O(n log n). At a small lam the coefficients are huge and cancel,
so the sums are taken to 32 digits. What is left is the rounding of one short polynomial.
"""

import math
from dataclasses import dataclass

import numpy as np

from convexreg._linalg.double_double import DoubleDouble
from convexreg._runtime.arrays import EPS, Array


@dataclass(frozen=True, eq=False)
class PiecewiseCubic:
    """A function, with one column for each output, that is straight beyond its end knots."""

    knots: Array
    #: f, f′, f″ and f‴ just to the right of each knot.
    derivatives: Array
    #: For each output, the size of the sums in f″, whose 32 digits may be lost to cancellation.
    cancelled: Array

    @classmethod
    def of(cls, anchors: Array, points: Array, values: Array, slopes: Array) -> "PiecewiseCubic":
        """Σ values_j·K(points_j, ·) + slopes_j·∂K(points_j, ·), for the kernel with two anchors."""
        points = np.concatenate([np.sort(anchors), points])
        order = np.argsort(points, kind="stable")
        first, last = np.flatnonzero(order == 0)[0], np.flatnonzero(order == 1)[0]
        jumps, falls = (np.pad(each, ((2, 0), (0, 0)))[order] for each in (values, slopes))
        knots = DoubleDouble.of(points[order, None])
        widths, from_first = knots[1:] - knots[:-1], knots - knots[first]

        # The anchors' own jumps make f straight beyond the last knot too.
        changes = DoubleDouble.of(jumps.copy())
        changes[last] = -(from_first * jumps + falls).sums_before()[-1] / from_first[last]
        changes[first] = -changes.sums_before()[-1]
        third = changes.sums_before()[1:]
        rise = third[:-1] * widths
        second = rise.sums_before() - DoubleDouble.of(falls).sums_before()[1:]
        slope = ((second[:-1] + rise * 0.5) * widths).sums_before()
        value = ((slope[:-1] + (second[:-1] * 3.0 + rise) * widths / 6.0) * widths).sums_before()
        tilt = (value[last] - value[first]) / from_first[last]
        value, slope = value - value[first] - from_first * tilt, slope - tilt

        kept = np.append(widths.high[:, 0] > 0, True)
        derivatives = np.stack([each.high[kept] for each in (value, slope, second, third)])
        derivatives[2:, -1] = 0.0
        sizes = np.ptp(points) * np.abs(changes.high).sum(axis=0) + np.abs(falls).sum(axis=0)
        return cls(knots.high[kept, 0], derivatives, len(points) * sizes)

    def at(self, x: Array, order: int = 0) -> Array:
        """A derivative of f. At a knot it is the limit from the right."""
        return _horner(*self._pieces(x, order))

    def rounding_scale(self, x: Array, order: int = 0) -> Array:
        """An estimate of the rounding error of ``at`` at each x, in units of EPS."""
        derivatives, steps = self._pieces(x, order)
        reach = (np.ptp(self.knots) + np.abs(steps)) ** (2.0 - order)
        return 4 * _horner(np.abs(derivatives), np.abs(steps)) + EPS * reach * self.cancelled

    def energies(self) -> Array:
        """∫ f″² over each piece, summed over the outputs."""
        widths = np.diff(self.knots)
        second, third = self.derivatives[2:, :-1]
        rise = third * widths[:, None]
        return widths * ((second + rise / 2) ** 2 + rise**2 / 12).sum(axis=1)

    def norm_bound(self) -> float:
        """An upper bound on √∫ f″², over all the outputs, that allows for rounding."""
        lost = EPS**2 * math.sqrt(np.ptp(self.knots)) * float(np.linalg.norm(self.cancelled))
        return math.sqrt(self.energies().sum()) * (1 + 16 * EPS) + lost

    def _pieces(self, x: Array, order: int) -> tuple[Array, Array]:
        piece = np.maximum(np.searchsorted(self.knots, x, "right") - 1, 0)
        derivatives, steps = self.derivatives[order:].take(piece, axis=1), x - self.knots[piece]
        derivatives[max(2 - order, 0) :, steps < 0] = 0.0
        return derivatives, steps[:, None]


def _horner(derivatives: Array, steps: Array) -> Array:
    total = np.zeros(derivatives.shape[1:])
    for power in reversed(range(len(derivatives))):
        total = derivatives[power] + total * steps / (power + 1)
    return total
