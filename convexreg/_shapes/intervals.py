"""All the values of one column between two ends.

On each of some short cells the model is replaced by its Chebyshev interpolant, whose error the
kernel's norm bounds. The interpolants' maxima are then enclosed by subdivision.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from convexreg._formulas.partials import Partial
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import EPS, Array
from convexreg._shapes.regions import Probe, Ranges, Region
from convexreg.errors import TooLargeError
from convexreg.kernels.base import Kernel
from convexreg.kernels.nystrom import unrestricted
from convexreg.offsets.spaces import Space

_MOST_CELLS = 100_000
# A cell is cut into this many parts at a time, which divides the error of its maximum by 64.
_PARTS, _MOST_CUTS = 8, 10
# The share of its height to which a peak is enclosed.
_RESOLUTION = 1e-6
# Locations for each unit of (span × rate of change) at first, and between two old locations later.
_GRID, _MOST_GRID, _ZOOM = 8, 2000, 16


@dataclass(frozen=True, eq=False)
class Interval(Region):
    """An interval of one column on which a shape must hold. Each condition is at one value."""

    #: A training row, which supplies the other columns. They do not affect the shape.
    anchor: Array
    partial: Partial
    low: float
    high: float

    def nodes(self, kernel: Kernel, space: Space) -> int | None:
        """How many nodes a cell needs, or None if the model's structure gives no guarantee."""
        degree = space.degree_along(self.partial.column, len(self.anchor)) - self.partial.order
        if degree < 4 and self._rate(kernel, 4) == 0:
            return 4
        return 16 if degree < 16 and self._rate(kernel, 16) < math.inf else None

    def ranges(self) -> Ranges:
        return ((self.partial.column, self.low, self.high),)

    def at(self, locations: Array) -> Sites:
        return self.along(locations.mean(axis=1))

    def along(self, values: Array, order: int | None = None) -> Sites:
        """The shape's derivative, or another, at these values of the column."""
        points = np.tile(self.anchor, (len(values), 1))
        points[:, self.partial.column] = values
        return Sites(points, self.partial if order is None else Partial(self.partial.column, order))

    def contains(self, locations: Array) -> bool:
        return locations.shape[1] == 1 and bool(
            ((self.low <= locations) & (locations <= self.high)).all()
        )

    def first_locations(self) -> Array:
        return np.unique(np.linspace(self.low, self.high, 33))[:, None]

    def grid(self, kernel: Kernel) -> Array:
        wanted = _GRID * (self.high - self.low) * self._rate(kernel, 4)
        count = 32 * math.ceil(np.clip(wanted, 64, _MOST_GRID) / 32)
        return np.unique(np.linspace(self.low, self.high, count + 1))[:, None]

    def peaks(self, probe: Probe, floor: float) -> list[tuple[Array, Array]]:
        count = self.nodes(probe.kernel, probe.function.space)
        assert count is not None
        edges, error = self._cells(probe, count)
        middles, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        # A cell of a few floats must not be sampled at its upper edge, which belongs to the next.
        nodes = middles + halves * chebyshev.chebpts1(count)[:, None]
        nodes = np.maximum(np.minimum(nodes, np.nextafter(edges[1:], -np.inf)), edges[:-1])
        samples = probe.breach(self.along(nodes.ravel()))
        series = (_to_series(count) @ samples.reshape(count, -1)).reshape(count, len(middles), -1)
        found = []
        for line in series.T:
            locations, heights = _maxima(line, middles, halves, floor - error)
            found.append((locations.clip(self.low, self.high)[:, None], heights + error))
        return found

    def around(self, peaks: Array, active: Array) -> Array:
        """The peaks, and locations on both sides, which make the next peaks much lower."""
        fence = np.union1d(active, np.linspace(self.low, self.high, 33))
        after = np.clip(np.searchsorted(fence, peaks), 0, len(fence) - 1)
        sides = fence[np.maximum(after - 1, 0)] - peaks, fence[after] - peaks
        return np.concatenate([peaks, *(peaks + side * f for side in sides for f in (0.5, 0.1))])

    def zoomed(self, peaks: Array, locations: Array) -> Array:
        """A finer grid on both sides of the location nearest to each peak."""
        fence = np.unique(locations)
        nearest = np.unique(np.searchsorted((fence[1:] + fence[:-1]) / 2, peaks[:, 0]))
        starts = np.union1d(nearest - 1, nearest)
        starts = starts[(starts >= 0) & (starts < len(fence) - 1)]
        steps = np.outer(np.diff(fence)[starts], np.arange(1, _ZOOM) / _ZOOM)
        return (fence[starts, None] + steps).reshape(-1, 1)

    def _rate(self, kernel: Kernel, beyond: int) -> float:
        """The kernel's ``derivative_bound``, this many orders above the shape's own."""
        column, order = self.partial.column, self.partial.order
        return kernel.normal_form.derivative_bound(
            Partial(column, order + beyond), len(self.anchor)
        )

    def _section_norm(self, kernel: Kernel) -> float:
        """The largest that the shape's derivative can be at the ends, if ‖f‖ = 1."""
        sites = self.along(np.array([self.low, self.high]))
        return math.sqrt(max(sites.diagonal(unrestricted(kernel)).max(), 0.0))

    def _cells(self, probe: Probe, count: int) -> tuple[Array, float]:
        """Edges of cells on which interpolation errs by no more than rounding, and that error."""
        order, rate = self.partial.order, self._rate(probe.kernel, count)
        # On a cell of width h the error is at most 2·(h/4)^count·sup|∂^count φ| / count!.
        factor = 2 / math.factorial(count)
        span, cells = (self.high - self.low) * rate / 4, 1
        size = self._section_norm(probe.kernel) if span else 0.0
        if size:
            cells = math.ceil(span * (factor * rate**order / (EPS * size)) ** (1 / count))
        if cells > _MOST_CELLS:
            raise TooLargeError(
                f"Checking a shape from {self.low:g} to {self.high:g} under {probe.kernel!r} needs "
                f"{cells:,} cells, and the limit is {_MOST_CELLS:,}. Use a wider kernel or a "
                "shorter interval."
            )
        edges = np.linspace(self.low, self.high, cells + 1)
        return edges, factor * (span / cells) ** count * rate**order * probe.norm


def _maxima(series: Array, middles: Array, halves: Array, floor: float) -> tuple[Array, Array]:
    """The local maxima above ``floor`` of a Chebyshev series on each cell, and bounds on them."""
    count = series.shape[1]
    degrees = np.arange(count)
    if not np.isfinite(series).all():
        return middles[:1], np.full(1, np.inf)
    locations = [middles - halves, middles + halves]
    heights = [series @ (-1.0) ** degrees, series.sum(axis=1)]
    for cut in range(_MOST_CUTS + 1):
        sizes = np.abs(series)
        top = series[:, 0] + sizes[:, 1:].sum(axis=1)
        # |T_k′| ≤ k², so a large enough linear term leaves no turning point.
        open_ = (top > floor) & (sizes[:, 1] <= sizes[:, 2:] @ degrees[2:] ** 2)
        doubt = 2 * sizes[:, 1:].sum(axis=1)
        settled = (doubt <= _RESOLUTION * (top - floor)) | (cut == _MOST_CUTS)
        locations.append(middles[open_ & settled])
        heights.append(top[open_ & settled])
        going = open_ & ~settled
        if not going.any():
            break
        series = (series[going] @ _to_parts(count)).reshape(-1, count)
        middles = (middles[going, None] + halves[going, None] * _part_middles()).ravel()
        halves = np.repeat(halves[going] / _PARTS, _PARTS)
    location = np.concatenate(locations)
    order = np.argsort(location, kind="stable")
    location, height = location[order], np.concatenate(heights)[order]
    # Neighbouring cells share an end, so a maximum must also top the entries next but one.
    padded = np.concatenate([[-np.inf] * 2, height, [-np.inf] * 2])
    before, after = np.maximum(padded[:-4], padded[1:-3]), np.maximum(padded[3:-1], padded[4:])
    kept = (height > floor) & (height > before) & (height >= after)
    return location[kept], height[kept]


def _part_middles() -> Array:
    return (2 * np.arange(_PARTS) + 1) / _PARTS - 1


@cache
def _to_series(count: int) -> Array:
    return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(count), count - 1))


@cache
def _to_parts(count: int) -> Array:
    """The matrix that takes a series on a cell to its series on each part, side by side."""
    nodes = _part_middles()[:, None] + chebyshev.chebpts1(count) / _PARTS
    # A polynomial keeps its degree, so what lies below the diagonal is rounding.
    parts = np.triu(_to_series(count) @ chebyshev.chebvander(nodes, count - 1))
    return parts.reshape(-1, count).T
