"""A shape: infinitely many inequalities, of which a solver sees a growing, finite selection."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from convexreg._arrays import Array
from convexreg._expansion import Expansion
from convexreg.constraints.base import Rule
from convexreg.constraints.regions import Probe, Region
from convexreg.kernels.base import Kernel
from convexreg.kernels.sites import Sites

_MOST_PEAKS = 128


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

    def tightened(self, margin: float, live: Array) -> Rule:
        """A plain rule with room to spare, but for rows whose sites no model can change."""
        changeable = abs(self.matrix) @ np.tile(live, self.shape.mix.shape[1]) > 0
        return Rule(self.sites, self.matrix, self.bound - margin * changeable, self.equal)

    def excess_anywhere(self, function: Expansion, kernel: Kernel, norm: float) -> float:
        peaks = self.shape.region.peaks(self.shape.probe(function, kernel, norm), 0.0)
        return max(float(heights.max(initial=0.0)) for _, heights in peaks)

    def refined(self, probe: Probe, floor: float, multipliers: Array) -> "ShapeRule":
        """This rule, extended to the places where the model's breach is above ``floor``."""
        region, places, lines = self.shape.region, [self.places], [self.lines]
        active = multipliers > 1e-7 * multipliers.max(initial=0.0)
        for line, (peaks, heights) in enumerate(region.peaks(probe, floor)):
            own, worst = self.lines == line, peaks[np.argsort(-heights)[:_MOST_PEAKS]]
            wanted = region.around(worst, self.places[own & active])
            places.append(np.setdiff1d(wanted, self.places[own]))
            lines.append(np.full(len(places[-1]), line))
        return self.shape.rule(np.concatenate(places), np.concatenate(lines))

    def patches(self, probe: Probe) -> Iterator[tuple[Sites, Array, Array]]:
        """Functions that cover the breaches: their sites, and their coefficients and offsets."""
        region = self.shape.region
        for line, (peaks, heights) in enumerate(region.peaks(probe, 0.0)):
            if 0 < len(peaks) <= _MOST_PEAKS and (up := region.patch(probe, line, peaks, heights)):
                mix, (term,) = self.shape.mix[line], up.terms
                yield term.sites, term.coef * -mix / (mix @ mix), up.offset * -mix / (mix @ mix)

    def with_sites(self, more: Sites) -> "ShapeRule":
        """The same inequalities, with more sites that none of them reads."""
        sites = Sites(np.vstack([self.sites.points, more.points]), self.sites.partial)
        widen = [sparse.eye_array(len(self.sites), len(sites))] * self.shape.mix.shape[1]
        return replace(self, sites=sites, matrix=(self.matrix @ sparse.block_diag(widen)).tocsr())
