"""Intervals under a cubic spline, which is a polynomial only between its knots.

A spline can rest on a constraint along a whole stretch. The multipliers there cancel the rows'
own terms, which takes conditions that line up with the knots.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array, dense
from convexreg.constraints.regions import Interval, Points, Probe, Region
from convexreg.kernels.sites import Sites, Term
from convexreg.offsets.expansion import Expansion


@dataclass(frozen=True, eq=False)
class SplineValues(Interval):
    #: The training values inside the interval, and its ends, in order.
    knots: Array

    def around(self, peaks: Array, active: Array) -> Array:
        return np.concatenate([super().around(peaks, active), *self._enclosing(peaks)])

    def patch(self, probe: Probe, line: int, peaks: Array, heights: Array) -> Expansion:
        """A B-spline over each peak: a high difference of the kernel's sections."""
        ladder = (self.high - self.low) * 0.5 ** np.arange(20, -1, -1)
        sides = peaks[:, None] + np.multiply.outer([-1, 1], ladder)[:, None]
        breach = probe.breach(self.at(sides.clip(self.low, self.high).ravel()))[:, line]
        clear = (breach.reshape(sides.shape) <= 0) | (sides < self.low) | (sides > self.high)
        spacing = 2 * ladder[clear.all(axis=0).argmax(axis=1)]
        order = 4 - self.partial.order
        knots = peaks[:, None] + np.outer(spacing, np.arange(order + 1) - order / 2)
        sites, difference = Sites(self.at(knots.ravel()).points), np.diff(np.eye(order + 1), order)
        own = self.at(peaks).gram(probe.kernel, sites).reshape(len(peaks), len(peaks), -1)
        tops = own.diagonal().T @ difference
        scale = np.divide(1.5 * heights[:, None], tops, np.zeros(tops.shape), where=tops != 0)
        coef, space = (scale * difference.T).reshape(-1, 1), probe.function.space
        # The kernel's functions vanish at its anchors, so they come with a line to take out again.
        steps = np.linspace(0, self.high - self.low, 8)
        beyond = self.at(np.concatenate([knots.min() - steps, knots.max() + steps]))
        offset = np.linalg.lstsq(space.at(beyond), -beyond.apply(probe.kernel, sites, coef))[0]
        return Expansion((Term(probe.kernel, sites, coef),), space, offset)

    def _enclosing(self, places: Array) -> tuple[Array, Array]:
        after = np.clip(np.searchsorted(self.knots, places), 1, len(self.knots) - 1)
        return self.knots[after - 1], self.knots[after]

    def _cells(self, probe: Probe, count: int) -> tuple[Array, float]:
        edges, error = super()._cells(probe, count)
        centres = [dense(t.sites.points[:, [self.partial.column]]) for t in probe.function.terms]
        edges = np.concatenate([edges, self.knots, *centres], axis=None)
        return np.unique(edges.clip(self.low, self.high)), error


class SplineSlopes(SplineValues):
    """A place is a stretch from a to b, held as a + b·i, and its condition is the mean slope."""

    def at(self, places: Array) -> Sites:
        return super().at((places.real + places.imag) / 2 if np.iscomplexobj(places) else places)

    def contains(self, places: Array) -> bool:
        return super().contains(places.real) and super().contains(places.imag)

    def first_places(self) -> Array:
        return self._stretches(self.knots[:-1], self.knots[1:])

    def unreached(self) -> tuple[Region, ...]:
        """The ends, where alone a spline can rest on the constraint at a single point."""
        return (Points(self.at(np.array([self.low, self.high]))),)

    def around(self, peaks: Array, active: Array) -> Array:
        """Stretches that end at or near a peak, which is where the flat part's end should be."""
        ends = np.unique(np.concatenate([active.real, active.imag, self.knots]))
        found = [np.zeros(0, complex)]
        for left, right in set(zip(*self._enclosing(peaks), strict=True)):
            old, tops = (x[(left <= x) & (x <= right)] for x in (ends, peaks))
            apart = np.abs(tops[:, None] - old)
            # A peak can sit on a knot, which then says nothing about how far the dip reaches.
            to_nearest = (
                old[np.where(apart > 1e-9 * (right - left), apart, np.inf).argmin(1)] - tops
            )
            new = (tops + np.outer([-0.5, 0.0, 0.8], to_nearest)).reshape(-1, 1)
            new = new.clip(self.low, self.high)
            others = np.append(old, new)
            found.append(self._stretches(np.minimum(new, others), np.maximum(new, others)))
        return np.concatenate(found)

    def _stretches(self, starts: Array, ends: Array) -> Array:
        # Over a shorter stretch, the mean slope is mostly rounding error.
        return (starts + 1j * ends)[ends - starts > 1e-6 * (self.high - self.low)]

    def conditions(self, places: Array) -> tuple[Sites, Any]:
        ends, index = np.unique(np.concatenate([places.real, places.imag]), return_inverse=True)
        weight = 1 / (places.imag - places.real)
        entries = np.concatenate([-weight, weight]), (np.tile(np.arange(len(places)), 2), index)
        return Sites(super().at(ends).points), sparse.csr_array(entries)
