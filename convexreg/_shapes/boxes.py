"""A box in several columns, on which a shape is proved by branch and bound."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial as with_arguments

import numpy as np

from convexreg._formulas.partials import Partial
from convexreg._gram.sites import Sites, Term
from convexreg._gram.summands import Summand
from convexreg._runtime.arrays import Array
from convexreg._shapes import bernstein, box_search
from convexreg._shapes.box_search import NODES
from convexreg._shapes.grids import Bell, BellGrids, PolynomialGrids, degree, seen_by
from convexreg._shapes.regions import Probe, Ranges, Region
from convexreg.errors import TooLargeError
from convexreg.kernels.base import Kernel
from convexreg.offsets.expansion import Expansion
from convexreg.offsets.spaces import Space

#: The most columns that a shape on a box may depend on.
MOST_INPUTS = 4
# The first locations are a grid of about this many points.
_FIRST_LOCATIONS, _GRID_LOCATIONS = 64, 256


@dataclass(frozen=True, eq=False)
class Box(Region):
    """A box on which a shape must hold. Each of its conditions is imposed at one point."""

    #: A training row, which supplies the other columns. They do not affect the shape.
    anchor: Array
    partial: Partial
    columns: tuple[int, ...]
    low: Array
    high: Array
    # The margin that lets the search end in seconds costs about this much.
    tolerance = 1e-5

    def ranges(self) -> Ranges:
        return tuple(zip(self.columns, self.low.tolist(), self.high.tolist(), strict=True))

    def at(self, locations: Array) -> Sites:
        points = np.tile(self.anchor, (len(locations), 1))
        points[:, self.columns] = locations
        return Sites(points, self.partial)

    def contains(self, locations: Array) -> bool:
        return bool(((self.low <= locations) & (locations <= self.high)).all())

    def first_locations(self) -> Array:
        return self._lattice(_FIRST_LOCATIONS)

    def grid(self, kernel: Kernel) -> Array:
        return self._lattice(_GRID_LOCATIONS)

    def peaks(self, probe: Probe, floor: float) -> list[tuple[Array, Array]]:
        width, function = len(self.anchor), probe.function
        model = self.partial, probe.kernel, function.space, width
        # A hull's member may differ from the one that the box was declared with.
        if unproved(*model) or not set(interacting(*model)) <= set(self.columns):
            return [(self.low[None], np.full(1, np.inf))] * len(probe.mix)
        bells, others = [], []
        for term in function.terms:
            own = seen_by(self.partial, term.kernel, width)
            for part in own if len(term.sites) else ():
                bell = Bell.of(part, width)
                if not bell:
                    others.append(Term(part.kernel, term.sites, term.coef))
                elif all(bell.gammas[column] for column in term.sites.partial.listed):
                    bells.append((bell, term))
        nodes = self._points(bernstein.nodes(NODES))
        rest = Expansion(tuple(others), function.space, function.offset).at(self.at(nodes))
        sides = (self._section_norm(probe.kernel, Partial(c, NODES)) for c in self.columns)
        rates, found = probe.norm * np.array(list(sides)), []
        reach = probe.norm * self._section_norm(probe.kernel)
        for mix, limit in zip(probe.mix, probe.limits, strict=True):
            samples = (rest @ mix - limit).reshape([NODES] * len(self.columns))
            self._require_budget(probe.kernel, rates, reach + np.abs(samples).max() + abs(floor))
            grids: list[Callable[[Array], Array]] = [PolynomialGrids(samples, self.low, self.high)]
            grids += [BellGrids(b, t, t.coef @ mix, self.partial, self.columns) for b, t in bells]
            sample = with_arguments(_total, grids)
            found.append(box_search.peaks(sample, rates, self.low, self.high, floor))
        return found

    def _section_norm(self, kernel: Kernel, *further: Partial) -> float:
        """A bound on the Gaussian terms of the shape's derivative, or a further one, if ‖f‖ = 1."""
        width = len(self.anchor)
        terms = (Bell.of(part, width) for part in seen_by(self.partial, kernel, width))
        return math.sqrt(sum(bell.squared_norm(self.partial, *further) for bell in terms if bell))

    def _require_budget(self, kernel: Kernel, rates: Array, size: float) -> None:
        cells = box_search.fewest_cells(rates, self.high - self.low, size)
        most = box_search.most_cells(len(self.columns))
        if most < cells < math.inf:
            raise TooLargeError(
                f"Checking a shape on this box under {kernel!r} needs over {cells:.2g} cells, and "
                f"the limit is {most:,}. Standardize the columns, or use a wider kernel or a "
                "smaller box."
            )

    def _lattice(self, count: int) -> Array:
        shares = np.linspace(0, 1, round(count ** (1 / len(self.columns))))
        return np.unique(self._points(shares).clip(self.low, self.high), axis=0)

    def _points(self, shares: Array) -> Array:
        axes = self.low[:, None] + np.outer(self.high - self.low, shares)
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def interacting(partial: Partial, kernel: Kernel, space: Space, width: int) -> tuple[int, ...]:
    """The columns that this derivative of the model depends on, with its own."""
    found = set(space.degrees(partial, width)) | ({partial.column} if partial.order else set())
    for term in seen_by(partial, kernel, width):
        if degree(term) > partial.order:
            found |= term.kernel.columns_read(width)
    return tuple(sorted(found))


def unproved(partial: Partial, kernel: Kernel, space: Space, width: int) -> str | None:
    """The part of the model whose derivatives have no bound on a box, if there is one."""

    def bounded(term: Summand) -> bool:
        return degree(term) < NODES or Bell.of(term, width) is not None

    for term in seen_by(partial, kernel, width):
        if not bounded(term):
            return repr(term.base)
    highest = max(space.degrees(partial, width).values(), default=-math.inf)
    return "this offset" if highest >= NODES else None


def _total(grids: list[Callable[[Array], Array]], nodes: Array) -> Array:
    return sum((each(nodes) for each in grids), np.zeros(()))
