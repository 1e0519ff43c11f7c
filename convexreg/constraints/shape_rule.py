"""A shape: infinitely many inequalities, of which a solver sees a growing, finite selection."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from convexreg._arrays import Array
from convexreg._expansion import Expansion
from convexreg.constraints.base import Rule
from convexreg.constraints.regions import Probe, Region
from convexreg.kernels.base import Kernel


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

    def peaks(
        self, function: Expansion, kernel: Kernel, norm: float, floor: float
    ) -> list[tuple[Array, Array]]:
        probe = Probe(
            function,
            kernel,
            lambda sites: function.at(sites) @ self.mix.T - self.limits,
            norm * float(np.linalg.norm(self.mix, axis=1).max()),
        )
        return self.region.peaks(probe, floor)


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
        peaks = self.shape.peaks(function, kernel, norm, 0.0)
        return max(float(heights.max(initial=0.0)) for _, heights in peaks)

    def refined(
        self, function: Expansion, kernel: Kernel, norm: float, floor: float, multipliers: Array
    ) -> "ShapeRule":
        """This rule, extended to the places where the model's breach is above ``floor``."""
        places, lines = [self.places], [self.lines]
        active = multipliers > 1e-7 * multipliers.max(initial=0.0)
        for line, (peaks, heights) in enumerate(self.shape.peaks(function, kernel, norm, floor)):
            own, worst = self.lines == line, peaks[np.argsort(-heights)[:128]]
            wanted = self.shape.region.around(worst, self.places[own & active])
            places.append(np.setdiff1d(wanted, self.places[own]))
            lines.append(np.full(len(places[-1]), line))
        return self.shape.rule(np.concatenate(places), np.concatenate(lines))
