"""Where a shape must hold, and the search there for the locations where it fails."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import Array, Matrix
from convexreg.kernels.base import Kernel
from convexreg.offsets.expansion import Expansion

#: The range of each column, by position, that a region is limited to.
Ranges = tuple[tuple[int, float, float], ...]


@dataclass(frozen=True, eq=False)
class Probe:
    """A model, with the inequalities mix @ φ ≤ limits that a shape puts on its derivative φ."""

    function: Expansion
    kernel: Kernel
    #: A bound on the kernel's norm of each line's function.
    norm: float
    mix: Array
    limits: Array

    def breach(self, sites: Sites) -> Array:
        """By how much the model violates each of the shape's inequalities at each site."""
        return self.function.at(sites) @ self.mix.T - self.limits


class Reading(NamedTuple):
    """weights @ steps takes the model at the sites to one number for each location.

    A row of ``steps`` is one value or the difference of two, so it rounds only its own result.
    """

    sites: Sites
    weights: sparse.csr_array
    steps: sparse.csr_array


class Region(ABC):
    """A set on which a shape must hold, as an infinite family of linear conditions.

    A *location* is the index of one condition: a row of numbers, such as a point's coordinates.
    """

    #: The least relative gap that a solve should aim for by default.
    tolerance: ClassVar[float] = 0.0
    #: Whether the model is a cubic spline along it.
    piecewise: ClassVar[bool] = False

    @abstractmethod
    def at(self, locations: Array) -> Sites:
        """The shape's derivative at each location."""

    @abstractmethod
    def first_locations(self) -> Array:
        """A few locations, spread over the region."""

    @abstractmethod
    def peaks(self, probe: Probe, floor: float) -> list[tuple[Array, Array]]:
        """For each line, where its breach peaks above ``floor``, and upper bounds on it there."""

    @abstractmethod
    def contains(self, locations: Array) -> bool:
        """Whether the shape implies the conditions of all these locations."""

    def ranges(self) -> Ranges:
        """The region's extent, or nothing if it is a finite set of points."""
        return ()

    def stated_points(self) -> Matrix | None:
        """The region's rows, if it is a finite set of points."""
        return None

    def without_knots(self) -> "Region":
        """The same set, for a model that is smooth on all of it."""
        return self

    def grid(self, kernel: Kernel) -> Array:
        """A dense initial grid, for a solver to which locations are cheap."""
        return self.first_locations()

    def around(self, peaks: Array, active: Array) -> Array:
        """The locations to add for these peaks, given those whose multipliers are not 0."""
        return peaks

    def zoomed(self, peaks: Array, locations: Array) -> Array:
        """A finer grid around each peak, for a solver to which locations are cheap."""
        return peaks

    def unreached(self) -> tuple["Region", ...]:
        """Regions for boundary conditions that this one's conditions reach only in the limit."""
        return ()

    def patch(self, probe: Probe, line: int, peaks: Array, heights: Array) -> Expansion | None:
        """A function that covers these peaks and vanishes elsewhere, if the kernel has one."""
        return None

    def conditions(self, locations: Array) -> Reading:
        identity = sparse.eye_array(len(locations), format="csr")
        return Reading(self.at(locations), identity, identity)

    def rounding(self, at_sites: Array) -> Array:
        """The rounding error of the shape's derivative, given that at the conditions' sites."""
        return at_sites


@dataclass(frozen=True, eq=False)
class Points(Region):
    """A finite list of points at which a shape must hold. A location is an index into it."""

    sites: Sites

    def at(self, locations: Array) -> Sites:
        return self.sites.take(locations[:, 0].astype(np.intp))

    def first_locations(self) -> Array:
        return self._spread(32)

    def stated_points(self) -> Matrix:
        return self.sites.points

    def grid(self, kernel: Kernel) -> Array:
        return self._spread(256)

    def contains(self, locations: Array) -> bool:
        return bool(((locations >= 0) & (locations < len(self.sites))).all())

    def peaks(self, probe: Probe, floor: float) -> list[tuple[Array, Array]]:
        found = []
        for breach in probe.breach(self.sites).T:
            worst = np.argsort(-breach)[:256]
            worst = worst[breach[worst] > floor]
            found.append((worst[:, None].astype(np.float64), breach[worst]))
        return found

    def _spread(self, count: int) -> Array:
        return np.unique(np.linspace(0, len(self.sites) - 1, count).round())[:, None]
