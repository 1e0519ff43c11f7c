"""A shape: infinitely many inequalities, of which a solver sees a changing, finite selection."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array, Matrix
from convexreg.constraints.base import Fitted, Rule
from convexreg.constraints.regions import Probe, Region
from convexreg.errors import InputError
from convexreg.kernels.sites import Sites

# For each line and round. Peaks far below the highest are often its ripples, and go when it does.
_MOST_PEAKS, _LEAST_SHARE = 48, 0.03
# A rule of more places than this sheds those that the model does not rest on.
_MOST_PLACES = 500
_MOST_PATCHES = 1000


class Selection(NamedTuple):
    """Line ``lines[j]`` of a shape at ``places[j]``, and further points for a model's terms."""

    places: Array
    lines: Array
    unread: tuple[Array, ...] = ()


@dataclass(frozen=True, eq=False)
class Shape:
    """mix @ φ(z) ≤ limits for every z of a region; φ(z) is a derivative of all the outputs."""

    region: Region
    mix: Array
    limits: Array

    def first_rule(self) -> "ShapeRule":
        places, count = self.region.first_places(), len(self.mix)
        lines = np.repeat(np.arange(count), len(places))
        return self.rule(Selection(np.tile(places, count), lines))

    def rule(self, selection: Selection) -> "ShapeRule":
        places, lines, unread = selection
        if not self.region.contains(places):
            raise InputError("A shape was imposed outside its region.")
        sites, read = self.region.conditions(places)
        if unread:
            sites = Sites(np.vstack([sites.points, *unread]), sites.partial)
            read = read @ sparse.eye_array(read.shape[1], len(sites))
        by_output = [sparse.diags_array(weights) @ read for weights in self.mix[lines].T]
        matrix, equal = sparse.hstack(by_output, "csr"), np.zeros(len(places), bool)
        return ShapeRule(sites, matrix, self.limits[lines], equal, self, selection)

    def probe(self, model: Fitted) -> Probe:
        return Probe(
            model.function,
            model.kernel,
            lambda sites: model.function.at(sites) @ self.mix.T - self.limits,
            model.norm * float(np.linalg.norm(self.mix, axis=1).max()),
        )


@dataclass(frozen=True, eq=False)
class ShapeRule(Rule):
    """The selected inequalities. They relax the shape, so their dual bounds its optimum."""

    shape: Shape
    chosen: Selection
    finite = False

    @property
    def selection(self) -> Selection:
        return self.chosen

    def selecting(self, selection: Selection) -> "ShapeRule":
        return self if selection is self.chosen else self.shape.rule(selection)

    def companions(self) -> tuple[Rule, ...]:
        parts = self.shape.region.unreached()
        return tuple(replace(self.shape, region=part).first_rule() for part in parts)

    def multiplier_points(self) -> Matrix:
        return self.shape.region.at(self.chosen.places).points

    def tightened(self, margin: float, live: Array) -> Rule:
        changeable = abs(self.matrix) @ np.tile(live, self.shape.mix.shape[1]) > 0
        return Rule(self.sites, self.matrix, self.bound - margin * changeable, self.equal)

    def violation(self, model: Fitted, values: Array) -> float:
        peaks = self.shape.region.peaks(self.shape.probe(model), 0.0)
        return max(float(heights.max(initial=0.0)) for _, heights in peaks)

    def allowance(self, rounding: float, tolerance: float) -> float:
        return 8 * rounding

    def surely_recedes(self, direction: Fitted) -> bool:
        cone = replace(self.shape, limits=0 * self.shape.limits).first_rule()
        return cone.violation(direction, np.zeros(0)) <= 1e-9 * abs(direction.function.offset).max()

    def refined(self, model: Fitted, floor: float, multipliers: Array) -> tuple["ShapeRule", Array]:
        region, probe, old = self.shape.region, self.shape.probe(model), self.chosen
        active = multipliers > 1e-7 * multipliers.max(initial=0.0)
        kept = np.ones(len(active), bool)
        if len(kept) > _MOST_PLACES:
            kept = active | np.isin(old.places, region.first_places())
        places, lines = [old.places[kept]], [old.lines[kept]]
        for line, (peaks, heights) in enumerate(region.peaks(probe, floor)):
            own, worst = old.lines == line, np.argsort(-heights)[:_MOST_PEAKS]
            worst = worst[heights[worst] >= _LEAST_SHARE * heights.max(initial=0.0)]
            wanted = region.around(peaks[worst], old.places[own & active])
            places.append(np.setdiff1d(wanted, old.places[own & kept]))
            lines.append(np.full(len(places[-1]), line))
        rule = self.shape.rule(Selection(np.concatenate(places), np.concatenate(lines)))
        return rule, np.pad(multipliers[kept], (0, len(rule.bound) - kept.sum()))

    def patched(self, model: Fitted) -> tuple[Rule, list[Array], Array | float]:
        region, probe = self.shape.region, self.shape.probe(model)
        points, coef, offset = [], [], 0 * model.function.offset
        for line, (peaks, heights) in enumerate(region.peaks(probe, 0.0)):
            few = 0 < len(peaks) <= _MOST_PATCHES
            if few and (up := region.patch(probe, line, peaks, heights)):
                mix, (term,) = self.shape.mix[line], up.terms
                points.append(term.sites.points)
                coef.append(term.coef * -mix / (mix @ mix))
                offset = offset + up.offset * -mix / (mix @ mix)
        return self.selecting(self.chosen._replace(unread=tuple(points))), coef, offset
