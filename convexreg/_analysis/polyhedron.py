"""The set of x with low ≤ A x ≤ high, which holds x = 0, and how far it extends.

A linear program proposes each extreme, and its status is never believed. A ratio test shows how far
its point, or its ray, really goes. Its multipliers, once checked, show that nothing goes further.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexreg._runtime.arrays import Array

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

# The rows come out of rotations. One that is orthogonal to a vector to this share counts as exactly
# orthogonal.
_ROUNDING = 1e-11
_ACCURACY = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Extreme(NamedTuple):
    """reached ≤ the largest goal·x ≤ bound. The two differ where a witness is missing."""

    reached: float
    bound: float
    #: The proposed maximizer, or None if there seems to be none.
    point: Array | None


@dataclass(frozen=True, eq=False)
class Polyhedron:
    matrix: Array
    low: Array
    high: Array

    def extreme(self, goal: Array) -> Extreme:
        """The largest goal·x."""
        if not goal.any():
            return Extreme(0.0, 0.0, np.zeros(len(goal)))
        if len(goal) == 1:
            step = self._longest_step(np.sign(goal))
            value = step * abs(float(goal[0]))
            return Extreme(value, value, np.sign(goal) * step if step < math.inf else None)

        normals, distances = self._faces
        size = float(np.linalg.norm(goal))
        # The solver's tolerances are absolute, so the nearest faces are brought to a distance of 1.
        near = np.sort(distances[distances > 0])[: 4 * len(goal)]
        unit = float(near[-1]) if near.size else 1.0
        found = _maximize(goal / size, normals, np.minimum(distances / unit, 1e15))
        if found.x is None:
            return Extreme(self._reached_by_ray(goal / size), math.inf, None)

        point = unit * found.x
        reached = max(float(goal @ point), 0.0) * min(self._longest_step(point), 1.0)
        multipliers = size * np.maximum(-found.ineqlin.marginals, 0.0)
        residual = float(np.linalg.norm(multipliers @ normals - goal))
        if residual > _ROUNDING * (size + multipliers.sum()):
            return Extreme(reached, math.inf, point)
        return Extreme(reached, max(float(multipliers @ distances), reached), point)

    def extent(self, goal: Array) -> tuple[Array, Array]:
        """An interval of values that goal·x surely takes, and one that it surely never leaves."""
        down, up = self.extreme(-goal), self.extreme(goal)
        return np.array([-down.reached, up.reached]), np.array([-down.bound, up.bound])

    def moved(self, origin: Array) -> "Polyhedron":
        shift = self.matrix @ origin
        return Polyhedron(self.matrix, self.low - shift, self.high - shift)

    def within(self, directions: Array) -> "Polyhedron":
        """The slice through 0 along the orthonormal columns of ``directions``."""
        matrix = self.matrix @ directions
        row_sizes = np.abs(self.matrix).max(axis=1, initial=0.0, keepdims=True)
        matrix[np.abs(matrix) <= _ROUNDING * row_sizes] = 0.0
        return Polyhedron(matrix, self.low, self.high)

    @cached_property
    def _faces(self) -> tuple[Array, Array]:
        """The set as normals @ x ≤ distances, with normals of length 1."""
        rows = np.vstack([self.matrix, -self.matrix])
        limits = np.maximum(np.concatenate([self.high, -self.low]), 0.0)
        lengths = np.linalg.norm(rows, axis=1)
        kept = (limits < math.inf) & (lengths > 0)
        return rows[kept] / lengths[kept, None], limits[kept] / lengths[kept]

    def _longest_step(self, direction: Array) -> float:
        """The largest t for which t·direction is in the set."""
        normals, distances = self._faces
        rates = normals @ direction
        blocking = rates > _ROUNDING * np.linalg.norm(direction)
        return float((distances[blocking] / rates[blocking]).min(initial=math.inf))

    def _reached_by_ray(self, goal: Array) -> float:
        """Infinity if a checked ray raises goal·x, for a goal of length 1; else 0."""
        normals, distances = self._faces
        ray = _maximize(goal, np.vstack([normals, goal]), np.append(0 * distances, 1.0)).x
        if ray is None or goal @ ray <= _ROUNDING * np.linalg.norm(ray):
            return 0.0
        return math.inf if self._longest_step(ray) == math.inf else 0.0


def _maximize(goal: Array, rows: Array, limits: Array) -> "OptimizeResult":
    from scipy.optimize import linprog

    return linprog(-goal, rows, limits, bounds=(None, None), options=_ACCURACY)
