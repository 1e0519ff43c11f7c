"""Where a shape must hold, and the search there for the places where it fails."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from convexreg._runtime.arrays import EPS, Array
from convexreg.errors import TooLargeError
from convexreg.kernels.base import Kernel, Partial
from convexreg.kernels.sites import Sites
from convexreg.offsets.expansion import Expansion
from convexreg.offsets.spaces import Space

_MOST_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Probe:
    """A model, and the amounts by which its values at some sites break each line of a shape."""

    function: Expansion
    kernel: Kernel
    breach: Callable[[Sites], Array]
    #: A bound on the kernel's norm of each line's function.
    norm: float


class Region(ABC):
    """A set on which a shape must hold. Each of its places gives one linear condition."""

    @abstractmethod
    def at(self, places: Array) -> Sites:
        """The shape's derivative at each place."""

    @abstractmethod
    def first_places(self) -> Array:
        """A few places, spread over the region."""

    @abstractmethod
    def peaks(self, probe: Probe, floor: float) -> list[tuple[Array, Array]]:
        """For each line, where its breach peaks above ``floor``, and upper bounds on it there."""

    def contains(self, places: Array) -> bool:
        return True

    def unreached(self) -> tuple["Region", ...]:
        """The parts of the region that its own places can only approach."""
        return ()

    def around(self, peaks: Array, active: Array) -> Array:
        """The places that mend these peaks, given those that the model rests on."""
        return peaks

    def patch(self, probe: Probe, line: int, peaks: Array, heights: Array) -> Expansion | None:
        """A function that covers these peaks and vanishes elsewhere, if the kernel has one."""
        return None

    def conditions(self, places: Array) -> tuple[Sites, Any]:
        """Sites, and the sparse matrix that takes the model there to one number for each place."""
        return self.at(places), sparse.eye_array(len(places))


@dataclass(frozen=True, eq=False)
class Points(Region):
    """Finitely many stated points. A place is the number of one."""

    sites: Sites

    def at(self, places: Array) -> Sites:
        return self.sites.take(places.astype(np.intp))

    def first_places(self) -> Array:
        return np.unique(np.linspace(0, len(self.sites) - 1, 32).round())

    def peaks(self, probe: Probe, floor: float) -> list[tuple[Array, Array]]:
        found = []
        for breach in probe.breach(self.sites).T:
            worst = np.argsort(-breach)[:128]
            worst = worst[breach[worst] > floor]
            found.append((worst.astype(np.float64), breach[worst]))
        return found


@dataclass(frozen=True, eq=False)
class Interval(Region):
    """All values from ``low`` to ``high`` of one column. A place is such a value.

    On each of some short cells the model is replaced by its Chebyshev interpolant, whose error
    the kernel's norm bounds, and whose maxima lie at the roots of its derivative.
    """

    #: A training row, which supplies the other columns. They do not affect the shape.
    anchor: Array
    partial: Partial
    low: float
    high: float

    def nodes(self, kernel: Kernel, space: Space) -> int | None:
        """How many nodes a cell needs, or None if the model's structure gives no guarantee."""
        (column, order), width = self.partial, len(self.anchor)
        degree = space.degree_along(column, width)
        if degree < order + 4 and kernel.derivative_bound(Partial(column, order + 4), width) == 0:
            return 4
        if (
            degree < order + 16
            and kernel.derivative_bound(Partial(column, order + 16), width) < math.inf
        ):
            return 16
        return None

    def at(self, places: Array) -> Sites:
        points = np.tile(self.anchor, (len(places), 1))
        points[:, self.partial.column] = places
        return Sites(points, self.partial)

    def contains(self, places: Array) -> bool:
        return bool(((self.low <= places) & (places <= self.high)).all())

    def first_places(self) -> Array:
        return np.unique(np.linspace(self.low, self.high, 33))

    def peaks(self, probe: Probe, floor: float) -> list[tuple[Array, Array]]:
        from scipy.ndimage import maximum_filter1d

        count = self.nodes(probe.kernel, probe.function.space)
        assert count is not None
        edges, error = self._cells(probe, count)
        middles, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        nodes = chebyshev.chebpts1(count)
        samples = probe.breach(self.at((middles + halves * nodes[:, None]).ravel()))
        series = np.linalg.solve(chebyshev.chebvander(nodes, count - 1), samples.reshape(count, -1))
        found = []
        for line in series.reshape(count, len(middles), -1).T:
            places, heights = [np.zeros(0)], [np.full(1, -np.inf)]
            for cell in np.flatnonzero(line[:, 0] + np.abs(line[:, 1:]).sum(1) + error > floor):
                turning = _turning_points(line[cell])
                places.append(middles[cell] + halves[cell] * turning)
                heights.append(chebyshev.chebval(turning, line[cell]) + error)
            padded = np.concatenate([*heights, [-np.inf]])
            height = padded[1:-1]
            # Neighbouring cells share an end, so a maximum must also top the entries next but one.
            top = (height > floor) & (height >= maximum_filter1d(padded, 5, mode="nearest")[1:-1])
            found.append((np.clip(np.concatenate(places), self.low, self.high)[top], height[top]))
        return found

    def around(self, peaks: Array, active: Array) -> Array:
        """The peaks, and places on both sides, which make the next peaks much lower."""
        fence = np.unique(np.concatenate([active, self.first_places()]))
        after = np.clip(np.searchsorted(fence, peaks), 0, len(fence) - 1)
        sides = fence[np.maximum(after - 1, 0)] - peaks, fence[after] - peaks
        return np.concatenate([peaks, *(peaks + side * f for side in sides for f in (0.5, 0.1))])

    def _cells(self, probe: Probe, count: int) -> tuple[Array, float]:
        """Edges of cells on which interpolation errs by no more than rounding, and that error."""
        column, order = self.partial
        rate = probe.kernel.derivative_bound(Partial(column, order + count), len(self.anchor))
        # On a cell of width h the error is at most 2·(h/4)^count·sup|∂^count φ| / count!.
        factor = 2 / math.factorial(count)
        size = math.sqrt(self.at(np.array([self.low])).diagonal(probe.kernel)[0])
        span = (self.high - self.low) * rate / 4
        cells = 1
        if span and size:
            cells = math.ceil(span * (factor * rate**order / (EPS * size)) ** (1 / count))
        if cells > _MOST_CELLS:
            raise TooLargeError(
                f"Checking a shape from {self.low:g} to {self.high:g} under {probe.kernel!r} needs "
                f"{cells:,} cells, and the limit is {_MOST_CELLS:,}. Use a wider kernel or a "
                "shorter interval."
            )
        edges = np.linspace(self.low, self.high, cells + 1)
        return edges, factor * (span / cells) ** count * rate**order * probe.norm


def _turning_points(series: Array) -> Array:
    """The ends of [−1, 1] and every point inside where the Chebyshev series may turn."""
    slope = chebyshev.chebder(series)
    roots = chebyshev.chebroots(chebyshev.chebtrim(slope, 8 * EPS * np.abs(slope).max())).real
    return np.unique(np.concatenate([[-1.0, 1.0], roots[np.abs(roots) < 1]]))
