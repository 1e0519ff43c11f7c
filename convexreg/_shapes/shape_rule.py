"""A shape: infinitely many inequalities, of which a solver sees a changing, finite selection.

A shape has one or more *lines*, such as a lower and an upper bound for each output. Each line must
hold at every *location* of a region: a point or, under a spline, the nodes of a divided difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg._formulas.partials import Partial
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import EPS, Array, Matrix, dense
from convexreg._shapes.regions import Probe, Ranges, Region
from convexreg._shapes.rule import Fitted, Rule
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel

# The most violations that one round adds for each line, and the least share of the largest that
# one must reach. Smaller ones usually vanish once the largest is mended.
_MOST_PEAKS = 48
_LEAST_SHARE = 0.03
# A rule of more locations than this drops those whose multipliers are 0.
_MOST_LOCATIONS = 500
_MOST_PATCHES = 1000


class Selection(NamedTuple):
    """The conditions now imposed: the shape's inequality ``lines[j]`` at ``locations[j]``.

    ``unread`` holds further points, at which the model has terms but no condition.
    """

    locations: Array
    lines: Array
    unread: tuple[Array, ...] = ()


@dataclass(frozen=True, eq=False)
class Shape:
    """mix @ φ(z) ≤ limits for every z of a region; φ(z) is a derivative of all the outputs."""

    region: Region
    mix: Array
    limits: Array

    def first_rule(self) -> "ShapeRule":
        return self.everywhere_at(self.region.first_locations())

    def everywhere_at(self, locations: Array) -> "ShapeRule":
        """Every line at each of these locations."""
        lines = np.repeat(np.arange(len(self.mix)), len(locations))
        return self.rule(Selection(np.tile(locations, (len(self.mix), 1)), lines))

    def rule(self, selection: Selection) -> "ShapeRule":
        locations, lines, unread = selection
        if not self.region.contains(locations):
            raise InputError("A shape was imposed outside its region.")
        sites, weights, steps = self.region.conditions(locations)
        if unread:
            sites = Sites(np.vstack([sites.points, *unread]), sites.partial)
            parts = steps.data, steps.indices, steps.indptr
            steps = sparse.csr_array(parts, (steps.shape[0], len(sites)))
        by_output = [sparse.diags_array(own, format="csr") @ weights for own in self.mix[lines].T]
        weights = by_output[0]
        if by_output[1:]:
            weights = sparse.hstack(by_output, "csr")
            steps = sparse.block_diag([steps] * len(by_output), "csr")
        bound, equal = self.limits[lines], np.zeros(len(locations), bool)
        return ShapeRule(sites, weights @ steps, bound, equal, self, selection, weights, steps)

    def probe(self, model: Fitted) -> Probe:
        norm = model.norm * float(np.linalg.norm(self.mix, axis=1).max())
        return Probe(model.function, model.kernel, norm, self.mix, self.limits)


@dataclass(frozen=True, eq=False)
class ShapeRule(Rule):
    """The selected inequalities. They relax the shape, so their dual bounds its optimum."""

    shape: Shape
    chosen: Selection
    #: The matrix's factors, as in a ``Reading``. Their product cancels between close locations.
    weights: sparse.csr_array
    steps: sparse.csr_array
    finite = False

    @property
    def selection(self) -> Selection:
        return self.chosen

    @property
    def tolerance(self) -> float:
        return self.shape.region.tolerance

    @property
    def partial(self) -> Partial:
        return self.shape.region.at(self.chosen.locations[:1]).partial

    @property
    def piecewise(self) -> bool:
        return self.shape.region.piecewise

    @property
    def least_rates(self) -> Array:
        return np.abs(self.shape.limits) if self.partial.order else np.zeros(())

    def ranges(self) -> Ranges:
        return self.shape.region.ranges()

    def stated_points(self) -> Matrix | None:
        return self.shape.region.stated_points()

    def unit(self, X: Matrix) -> float:
        column, order = self.partial.column, self.partial.order
        return float(np.ptp(dense(X[:, [column]])) or 1.0) ** -order

    def selecting(self, selection: Selection) -> "ShapeRule":
        return self if selection is self.chosen else self.shape.rule(selection)

    def companions(self) -> tuple[Rule, ...]:
        parts = self.shape.region.unreached()
        return tuple(replace(self.shape, region=part).first_rule() for part in parts)

    def multiplier_points(self) -> Matrix:
        return self.shape.region.at(self.chosen.locations).points

    def read(self, columns: Array) -> Array:
        return self.weights @ (self.steps @ columns)

    def adjoint(self, multipliers: Array) -> Array:
        product = (multipliers @ self.weights) @ self.steps
        return product.reshape((len(self.sites), self.shape.mix.shape[1]), order="F")

    def slack(self, multipliers: Array, values: Array) -> float:
        """Summed with its signs, since the values' errors cancel between neighbouring locations."""
        terms = abs(self.weights) @ np.abs(self.steps @ values.ravel("F")) + np.abs(self.bound)
        total = math.fsum(multipliers * (self.bound - self.rows(values)))
        return abs(total) + 8 * EPS * float(np.abs(multipliers) @ terms)

    def tightened(self, margin: float, live: Array) -> Rule:
        """The selected rows as a finite rule, with a margin at the sites marked ``live``."""
        changeable = abs(self.matrix) @ np.tile(live, self.shape.mix.shape[1]) > 0
        return Rule(self.sites, self.matrix, self.bound - margin * changeable, self.equal)

    def breaches(self, model: Fitted, values: Array, floor: float) -> Array:
        """For each line, an upper bound on its breach anywhere in the region."""
        peaks = self.shape.region.peaks(self.shape.probe(model), floor)
        return np.array([heights.max(initial=floor) for _, heights in peaks])

    def violation(self, model: Fitted) -> float:
        """An upper bound on the model's breach anywhere in the region, or 0."""
        return _highest(self.shape.region.peaks(self.shape.probe(model), 0.0))

    def error(self, values: Array, errors: Array) -> Array:
        return self._for_lines(errors.max(axis=0))

    def allowance(self, values: Array, allowed: Array) -> Array:
        """The least of any site's, so that a large value at one location excuses no other."""
        return self._for_lines(allowed.min(axis=0))

    def with_room(self, margins: Array) -> "ShapeRule":
        return replace(self.shape, limits=self.shape.limits - margins).rule(self.chosen)

    def _for_lines(self, by_output: Array) -> Array:
        return self.shape.region.rounding(np.abs(self.shape.mix) @ by_output)

    def surely_recedes(self, direction: Fitted) -> bool:
        cone = replace(self.shape, limits=0 * self.shape.limits).first_rule()
        function, sites = direction.function, self.shape.region.at(self.chosen.locations)
        # The median, so that one far location excuses no other.
        size = np.median((abs(function.space.at(sites)) @ abs(function.offset)).max(axis=1))
        return bool(cone.violation(direction) <= 64 * EPS * size)

    def implied_at(self, points: Array) -> list[Rule]:
        """The shape as divided differences of the values at the points that its region covers."""
        stated = self.stated_points()
        if stated is not None:
            return [self.shape.everywhere_at(np.arange(stated.shape[0])[:, None])]
        columns, low, high = map(np.array, zip(*self.ranges(), strict=True))
        order, cells = self.partial.order, points[:, columns]
        along = columns == self.partial.column if order else np.zeros(len(columns), bool)
        cells = cells[((low <= cells) & (cells <= high)).all(axis=1)]
        # Sorted, the points of each line along the shape's column follow each other.
        cells = np.unique(np.hstack([cells[:, ~along], cells[:, along]]), axis=0)
        moved = np.tile(dense(self.sites.points[:1]), (len(cells), 1))
        moved[:, np.append(columns[~along], columns[along])] = cells
        count = max(len(cells) - order, 0)
        first = np.flatnonzero((cells[:count] == cells[order:])[:, :-1].all(axis=1))
        steps = [np.diff(cells[:, -1])[first + k] for k in range(order)]
        weights, factor = _differences(len(first), *steps)
        rows = np.tile(np.arange(len(first)), order + 1)
        locations = np.concatenate([first + k for k in range(order + 1)])
        line = sparse.csr_array((weights.ravel(), (rows, locations)), (len(first), len(cells)))
        bound = np.outer(self.shape.limits, factor).ravel()
        matrix = sparse.csr_array(sparse.kron(self.shape.mix, line))
        return [self, Rule(Sites(moved), matrix, bound, np.zeros(len(bound), bool))]

    def refined(self, model: Fitted, floor: float, multipliers: Array) -> tuple["ShapeRule", Array]:
        """The rule with rows added where the violation exceeds ``floor``, and its multipliers."""
        region, old = self.shape.region, self.chosen
        peaks, active = region.peaks(self.shape.probe(model), floor), _active(multipliers)

        def wanted(line: int) -> Array:
            locations, heights = peaks[line]
            worst = np.argsort(-heights)[:_MOST_PEAKS]
            worst = worst[heights[worst] >= _LEAST_SHARE * heights.max(initial=0.0)]
            return region.around(locations[worst], old.locations[(old.lines == line) & active])

        kept = np.ones(len(active), bool)
        if len(kept) > _MOST_LOCATIONS:
            kept = active | _among(old.locations, region.first_locations())
        rule = self._extended(kept, wanted)
        return rule, np.pad(multipliers[kept], (0, len(rule.bound) - kept.sum()))

    def for_offset(self) -> "ShapeRule":
        return replace(self.shape, region=self.shape.region.without_knots()).first_rule()

    def on_grid(self, kernel: Kernel) -> "ShapeRule":
        """The shape on a dense initial grid, for a solver to which rows are cheap."""
        return self.shape.everywhere_at(self.shape.region.grid(kernel))

    def zoomed(self, model: Fitted) -> tuple["ShapeRule", float]:
        """The rule with a finer grid around each violation, and the largest of those."""
        region, old = self.shape.region, self.chosen
        peaks = region.peaks(self.shape.probe(model), 0.0)
        violation = _highest(peaks)
        if not violation:
            return self, 0.0

        def wanted(line: int) -> Array:
            return region.zoomed(peaks[line][0], old.locations[old.lines == line])

        return self._extended(np.ones(len(old.lines), bool), wanted), violation

    def patched(self, model: Fitted) -> tuple[Rule, list[Array], Array]:
        """Bumps that cancel each violation: the rule with their sites, their coef and offset."""
        region, probe = self.shape.region, self.shape.probe(model)
        points, coef, offset = [], [], 0 * model.function.offset
        for line, (peaks, heights) in enumerate(region.peaks(probe, 0.0)):
            few = 0 < len(peaks) <= _MOST_PATCHES
            up = region.patch(probe, line, peaks, heights) if few else None
            if up:
                mix, (term,) = self.shape.mix[line], up.terms
                points.append(term.sites.points)
                coef.append(term.coef * -mix / (mix @ mix))
                offset = offset + up.offset * -mix / (mix @ mix)
        return self.selecting(Selection(*self.chosen[:2], tuple(points))), coef, offset

    def _extended(self, kept: Array, wanted: Callable[[int], Array]) -> "ShapeRule":
        old = self.chosen
        locations, lines = [old.locations[kept]], [old.lines[kept]]
        for line in range(len(self.shape.mix)):
            new = np.unique(wanted(line), axis=0)
            locations.append(new[~_among(new, old.locations[kept & (old.lines == line)])])
            lines.append(np.full(len(locations[-1]), line))
        return self.shape.rule(Selection(np.concatenate(locations), np.concatenate(lines)))


def _differences(count: int, *steps: Array) -> tuple[Array, Array]:
    """Weights on neighbouring values whose sum is a mean derivative times the second array."""
    ones = np.ones(count)
    if not steps:
        return ones[None], ones
    if len(steps) == 1:
        return np.array([-ones, ones]), steps[0]
    before, after = steps
    return np.array([after, -(before + after), before]), before * after * (before + after) / 2


def _highest(peaks: list[tuple[Array, Array]]) -> float:
    return max(float(heights.max(initial=0.0)) for _, heights in peaks)


def _active(multipliers: Array) -> Array:
    return multipliers > 1e-7 * multipliers.max(initial=0.0)


def _among(locations: Array, others: Array) -> Array:
    known = set(map(tuple, others.tolist()))
    return np.array([tuple(location) in known for location in locations.tolist()], bool)
