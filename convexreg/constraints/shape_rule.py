"""A shape: infinitely many inequalities, of which a solver sees a changing, finite selection."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array, Matrix
from convexreg.constraints.base import Rule
from convexreg.constraints.regions import Probe, Region
from convexreg.kernels.base import Kernel
from convexreg.kernels.sites import Sites
from convexreg.offsets.expansion import Expansion

# For each line and round. Peaks far below the highest are often its ripples, and go when it does.
_MOST_PEAKS, _LEAST_SHARE = 48, 0.03
# A rule of more places than this sheds those that the model does not rest on.
_MOST_PLACES = 500
_MOST_PATCHES = 1000


@dataclass(frozen=True, eq=False)
class Shape:
    """mix @ φ(z) ≤ limits for every z of a region; φ(z) is a derivative of all the outputs."""

    region: Region
    mix: Array
    limits: Array

    def first_rule(self) -> "ShapeRule":
        places, count = self.region.first_places(), len(self.mix)
        return self.rule(np.tile(places, count), np.repeat(np.arange(count), len(places)))

    def rule(self, places: Array, lines: Array) -> "ShapeRule":
        """Line ``lines[j]`` of the shape, imposed at ``places[j]``."""
        sites, read = self.region.conditions(places)
        by_output = [sparse.diags_array(weights) @ read for weights in self.mix[lines].T]
        matrix, equal = sparse.hstack(by_output, "csr"), np.zeros(len(places), bool)
        return ShapeRule(sites, matrix, self.limits[lines], equal, self, places, lines)

    def probe(self, function: Expansion, kernel: Kernel, norm: float) -> Probe:
        return Probe(
            function,
            kernel,
            lambda sites: function.at(sites) @ self.mix.T - self.limits,
            norm * float(np.linalg.norm(self.mix, axis=1).max()),
        )


@dataclass(frozen=True, eq=False)
class ShapeRule(Rule):
    """The selected inequalities. They relax the shape, so their dual bounds its optimum."""

    shape: Shape
    places: Array
    lines: Array

    def companions(self) -> tuple[Rule, ...]:
        parts = self.shape.region.unreached()
        return tuple(replace(self.shape, region=part).first_rule() for part in parts)

    def multiplier_points(self) -> Matrix:
        return self.shape.region.at(self.places).points

    def tightened(self, margin: float, live: Array) -> Rule:
        """A plain rule with room to spare, but for rows whose sites no model can change."""
        changeable = abs(self.matrix) @ np.tile(live, self.shape.mix.shape[1]) > 0
        return Rule(self.sites, self.matrix, self.bound - margin * changeable, self.equal)

    def excess_anywhere(self, function: Expansion, kernel: Kernel, norm: float) -> float:
        peaks = self.shape.region.peaks(self.shape.probe(function, kernel, norm), 0.0)
        return max(float(heights.max(initial=0.0)) for _, heights in peaks)

    def refined(self, probe: Probe, floor: float, multipliers: Array) -> tuple["ShapeRule", Array]:
        """This rule, extended to where the breach is above ``floor``, and its multipliers."""
        region = self.shape.region
        active = multipliers > 1e-7 * multipliers.max(initial=0.0)
        kept = np.ones(len(active), bool)
        if len(kept) > _MOST_PLACES:
            kept = active | np.isin(self.places, region.first_places())
        places, lines = [self.places[kept]], [self.lines[kept]]
        for line, (peaks, heights) in enumerate(region.peaks(probe, floor)):
            own, worst = self.lines == line, np.argsort(-heights)[:_MOST_PEAKS]
            worst = worst[heights[worst] >= _LEAST_SHARE * heights.max(initial=0.0)]
            wanted = region.around(peaks[worst], self.places[own & active])
            places.append(np.setdiff1d(wanted, self.places[own & kept]))
            lines.append(np.full(len(places[-1]), line))
        rule = self.shape.rule(np.concatenate(places), np.concatenate(lines))
        return rule, np.pad(multipliers[kept], (0, len(rule.bound) - kept.sum()))

    def patches(self, probe: Probe) -> Iterator[tuple[Sites, Array, Array]]:
        """Functions that cover the breaches: their sites, and their coefficients and offsets."""
        region = self.shape.region
        for line, (peaks, heights) in enumerate(region.peaks(probe, 0.0)):
            if 0 < len(peaks) <= _MOST_PATCHES and (
                up := region.patch(probe, line, peaks, heights)
            ):
                mix, (term,) = self.shape.mix[line], up.terms
                yield term.sites, term.coef * -mix / (mix @ mix), up.offset * -mix / (mix @ mix)

    def with_sites(self, more: Sites) -> "ShapeRule":
        """The same inequalities, with more sites that none of them reads."""
        sites = Sites(np.vstack([self.sites.points, more.points]), self.sites.partial)
        widen = [sparse.eye_array(len(self.sites), len(sites))] * self.shape.mix.shape[1]
        return replace(self, sites=sites, matrix=(self.matrix @ sparse.block_diag(widen)).tocsr())
