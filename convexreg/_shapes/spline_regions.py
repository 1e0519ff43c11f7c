"""Intervals under a cubic spline, which is a polynomial only between its knots.

A spline can rest on a constraint along a whole stretch. The multipliers there cancel the rows'
own terms, which takes conditions that line up with the knots. So a condition on the k-th
derivative is a divided difference of k + 1 values, which is a weighted mean of that derivative.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from convexreg._gram.section_sums import split_cubics
from convexreg._gram.sites import Sites, Term
from convexreg._runtime.arrays import Array, dense
from convexreg._shapes.intervals import Interval
from convexreg._shapes.regions import Probe, Reading, Region
from convexreg.kernels.base import Kernel
from convexreg.offsets.expansion import Expansion

_MOST_FIRST_KNOTS = 500
# Over a shorter share of the interval, a mean slope or curvature is mostly rounding error.
_SHORTEST = 1e-6
# Slopes that stand for the mean slope of an end's piece. They leave 1/(12·256²) of its energy.
_END_SLOPES = 256


class Tap(NamedTuple):
    """One term of a condition: weight·φ(x) or weight·φ′(x), for the shape's derivative φ."""

    weight: Array | float
    x: Array
    side: str = "right"
    slope: bool = False


@dataclass(frozen=True, eq=False)
class SplineRegion(Interval):
    #: The training values inside the interval, and its ends, in order.
    knots: Array
    #: The range of the training values and the interval together.
    span: float
    piecewise = True

    @abstractmethod
    def means(self, locations: Array) -> list[Tap]:
        """Terms that add up to each location's condition on cubic pieces, with no cancellation."""

    def enclosure(self, knots: Array, kinks: Array, degree: int) -> list[list[Tap]]:
        """Sums of terms whose range holds φ's, for a spline of this degree on these knots."""
        return []

    @abstractmethod
    def locations_on(self, knots: Array) -> Array:
        """The locations that line up with these knots, which run from ``low`` to ``high``."""

    def first_locations(self) -> Array:
        ranks = np.linspace(0, len(self.knots) - 1, _MOST_FIRST_KNOTS).round().astype(np.intp)
        return self.locations_on(self._apart(self.knots[ranks]))

    def without_knots(self) -> Interval:
        return Interval(self.anchor, self.partial, self.low, self.high)

    def grid(self, kernel: Kernel) -> Array:
        return self.first_locations()

    def subdivided(self, locations: Array, peaks: Array) -> Array:
        """The locations for finer knots: the three pieces on each side of a peak are cut."""
        knots = np.unique(locations)
        pieces = np.searchsorted(knots, peaks)[:, None] + np.arange(-3, 3)
        pieces = np.unique(pieces.clip(0, len(knots) - 2))
        cuts = knots[pieces, None] + np.outer(np.diff(knots)[pieces], [0.25, 0.5, 0.75])
        return self.locations_on(self._apart(np.append(knots, cuts)))

    def _apart(self, values: Array) -> Array:
        """The distinct values and the ends, without those that crowd another."""
        least = _SHORTEST * (self.high - self.low)
        inside = np.unique(values[(self.low < values) & (values < self.high - least)])
        return np.r_[self.low, inside[np.diff(inside, prepend=self.low) > least], self.high]


class SplineInterval(SplineRegion):
    """An interval under a spline. Each condition is a divided difference of order + 1 values."""

    def locations_on(self, knots: Array) -> Array:
        if len(knots) <= self.partial.order:
            knots = np.linspace(self.low, self.high, self.partial.order + 1)
        return sliding_window_view(knots, self.partial.order + 1)

    def contains(self, locations: Array) -> bool:
        rising = locations.shape[1] == self.partial.order + 1 and (np.diff(locations) > 0).all()
        return bool(rising) and super().contains(locations.reshape(-1, 1))

    def conditions(self, locations: Array) -> Reading:
        if not self.partial.order:
            return super().conditions(locations)
        values, index = np.unique(locations, return_inverse=True)
        index, weights = index.reshape(locations.shape), 1 / np.diff(locations)
        if self.partial.order == 2:
            weights *= [-2, 2] / np.ptp(locations, axis=1, keepdims=True)
        pairs, step = np.unique(index[:, :-1] * len(values) + index[:, 1:], return_inverse=True)
        ends = np.column_stack(np.divmod(pairs, len(values)))
        steps = _rows(np.tile([-1.0, 1.0], (len(ends), 1)), ends)
        return Reading(Sites(self.along(values).points), _rows(weights, step), steps)

    def means(self, locations: Array) -> list[Tap]:
        x, widths = locations.T, np.diff(locations).T
        if self.partial.order == 0:
            return [Tap(1.0, x[0])]
        if self.partial.order == 1:
            ends = [Tap(0.5, x[0]), Tap(0.5, x[1], "left")]
            return [
                *ends,
                Tap(widths[0] / 12, x[0], slope=True),
                Tap(-widths[0] / 12, x[1], "left", True),
            ]
        before, after = widths / (3 * widths.sum(axis=0))
        rising = [Tap(before, x[0]), Tap(2 * before, x[1], "left")]
        return [*rising, Tap(2 * after, x[1]), Tap(after, x[2], "left")]

    def enclosure(self, knots: Array, kinks: Array, degree: int) -> list[list[Tap]]:
        """The Bernstein coefficients of each piece."""
        degree -= self.partial.order
        starts, ends, steps = knots[:-1], knots[1:], np.diff(knots) / degree
        breaks = np.isin(knots, kinks)
        breaks[[0, -1]] = True
        # Where φ is smooth, its value at a knot lies between the coefficients on the two sides.
        outer = [
            [Tap(1.0, starts[breaks[:-1] | (degree == 1)])],
            [Tap(1.0, ends[breaks[1:]], "left")],
        ]
        inner = [
            [Tap(1.0, starts), Tap(steps, starts, slope=True)],
            [Tap(1.0, ends, "left"), Tap(-steps, ends, "left", True)],
        ]
        return outer + inner[: degree - 1]

    def unreached(self) -> tuple[Region, ...]:
        fields = self.anchor, self.partial, self.low, self.high, self.knots, self.span
        return (SplineEnds(*fields),) if self.partial.order else ()

    def rounding(self, at_sites: Array) -> Array:
        return at_sites * (4 / self.span) ** self.partial.order

    def around(self, peaks: Array, active: Array) -> Array:
        """Locations that end at or near a peak, which is where the flat part's end should be."""
        order, tops = self.partial.order, peaks[:, 0]
        after = np.clip(np.searchsorted(self.knots, tops), 1, len(self.knots) - 1)
        enclosing = np.concatenate([self.knots[after - 1], self.knots[after]])
        if not order:
            return np.vstack([super().around(peaks, active), enclosing[:, None]])
        ends = np.unique(np.concatenate([active.ravel(), self.knots]))
        found = [np.zeros((0, order + 1))]
        for piece in np.unique(after):
            left, right = self.knots[max(piece - order, 0)], self.knots[piece:][:order][-1]
            old, own = ends[(left <= ends) & (ends <= right)], tops[after == piece]
            apart = np.abs(own[:, None] - old)
            # A peak can sit on a knot, which then says nothing about how far the dip reaches.
            nearest = old[np.where(apart > 1e-9 * (right - left), apart, np.inf).argmin(axis=1)]
            new = (own + np.outer([-0.5, 0.0, 0.8], nearest - own)).ravel()
            new = new.clip(self.low, self.high)
            if order == 1:
                pairs = np.broadcast_arrays(new[:, None], np.append(old, new))
                found.append(np.sort(np.stack(pairs, axis=-1).reshape(-1, 2)))
            else:
                found.append(self.locations_on(np.union1d(old, new)))
        locations = np.vstack(found)
        return locations[np.diff(locations).min(axis=1) > _SHORTEST * (self.high - self.low)]

    def patch(self, probe: Probe, line: int, peaks: Array, heights: Array) -> Expansion:
        """A B-spline over each peak: a high difference of the kernel's sections."""
        ladder = (self.high - self.low) * 0.5 ** np.arange(20, -1, -1)
        sides = peaks + np.multiply.outer([-1, 1], ladder)[:, None]
        breach = probe.breach(self.along(sides.clip(self.low, self.high).ravel()))[:, line]
        clear = (breach.reshape(sides.shape) <= 0) | (sides < self.low) | (sides > self.high)
        spacing = 2 * ladder[clear.all(axis=0).argmax(axis=1)]
        order = 4 - self.partial.order
        knots = peaks + np.outer(spacing, np.arange(order + 1) - order / 2)
        sites = Sites(self.along(knots.ravel()).points)
        difference = np.diff(np.eye(order + 1), order)
        space, each = probe.function.space, np.kron(np.eye(len(peaks)), difference)

        def function(coef: Array) -> Expansion:
            zeros = np.zeros((space.size, coef.shape[1]))
            return Expansion((Term(probe.kernel, sites, coef),), space, zeros)

        tops = function(each).at(self.at(peaks)).diagonal()
        coef = each @ np.divide(1.5 * heights, tops, np.zeros(len(tops)), where=tops != 0)[:, None]
        # The kernel's functions vanish at its anchors, so they come with a line to take out again.
        steps = np.linspace(0, self.high - self.low, 8)
        beyond = self.along(np.concatenate([knots.min() - steps, knots.max() + steps]))
        offset = np.linalg.lstsq(space.at(beyond), -function(coef).at(beyond))[0]
        return replace(function(coef), offset=offset)

    def _section_norm(self, kernel: Kernel) -> float:
        """A scale for the shape's derivative, from the other terms: a spline's f″ has no bound."""
        return self._rate(kernel, 16) ** self.partial.order

    def _cells(self, probe: Probe, count: int) -> tuple[Array, float]:
        edges, error = super()._cells(probe, count)
        centres = [dense(t.sites.points[:, [self.partial.column]]) for t in probe.function.terms]
        cubics = split_cubics(probe.kernel, len(self.anchor))[0]
        anchors = [cubic.anchors for cubic in cubics if cubic.column == self.partial.column]
        edges = np.concatenate([edges, *anchors, *centres], axis=None)
        return np.unique(edges.clip(self.low, self.high)), error


class SplineEnds(SplineRegion):
    """The interval's ends, where alone f″ can jump. That takes conditions on slopes.

    A location is an end and a value further in. Its condition is the slope at the end or, for a
    curvature, the mean of the curvatures from the end to many points on the way to that value.
    """

    def locations_on(self, knots: Array) -> Array:
        return np.array([knots[:2], knots[:-3:-1]])

    def at(self, locations: Array) -> Sites:
        return self.along(locations[:, 0])

    def contains(self, locations: Array) -> bool:
        apart = locations.shape[1] == 2 and np.diff(locations).all()
        return bool(apart) and super().contains(locations.reshape(-1, 1))

    def conditions(self, locations: Array) -> Reading:
        if self.partial.order == 1:
            return super().conditions(locations)
        shares = np.append(0.0, (np.arange(_END_SLOPES) + 0.5) / _END_SLOPES)
        values = (locations[:, :1] + np.diff(locations) * shares).clip(self.low, self.high)
        weights = np.append(-_END_SLOPES, np.ones(_END_SLOPES))
        weights = weights / (values - locations[:, :1]).sum(axis=1, keepdims=True)
        values, index = np.unique(values, return_inverse=True)
        identity = sparse.eye_array(len(values), format="csr")
        return Reading(self.along(values, 1), _rows(weights, index), identity)

    def means(self, locations: Array) -> list[Tap]:
        near, far = (1.0, 0.0) if self.partial.order == 1 else (2 / 3, 1 / 3)
        rising = locations[:, 0] < locations[:, 1]
        first, last = np.where(rising, near, far), np.where(rising, far, near)
        return [Tap(first, locations.min(axis=1)), Tap(last, locations.max(axis=1), "left")]

    def peaks(self, probe: Probe, floor: float) -> list[tuple[Array, Array]]:
        """None: the search of the whole interval covers its ends."""
        return [(np.zeros((0, 2)), np.zeros(0))] * len(probe.mix)


def _rows(entries: Array, columns: Array) -> sparse.csr_array:
    """The sparse matrix with a row of entries for each row of columns."""
    rows = np.repeat(np.arange(len(entries)), entries.shape[1])
    return sparse.csr_array((entries.ravel(), (rows, columns.ravel())))
