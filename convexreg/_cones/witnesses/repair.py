"""The repair of a solver's vector into a point of a cone that solves some linear equations.

A solver meets equations only relative to its largest entries, which proves nothing about a variable
in small units. So we repair the point, and accept it only if each equation holds to ``EXACT`` of
its own terms. It is then exact for a program whose entries each differ from ours by that share.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from convexreg._cones.program import Cones
from convexreg._runtime.arrays import EPS, Array

EXACT = 1e-12
_MOST_ROUNDS = 8
# An entry becomes 0 if a step leaves less than this share of it.
_CANCELLED = 1e-3
# If a repair fails, it starts again without the entries below these shares of the largest. Noise is
# of the size of the solver's accuracy, or of its square root where the solution is degenerate.
_NOISE = 1e-8, 1e-4
# A step that solves its equations to this share is good enough for a repair, which iterates.
_ACCURATE = 1e-6


@dataclass(frozen=True, eq=False)
class Domain:
    """Where a witness lies: some free entries, and then a point of the cone or of its dual."""

    free: int
    cones: Cones
    dual: bool
    #: The solver's point of the other cone. Where a cone binds, that is its normal.
    normal: Array | None = None

    def moved_inside(self, point: Array) -> Array:
        free, rest = np.split(point, [self.free])
        return np.append(free, self.cones.moved_inside(rest, dual=self.dual))

    def step_sizes(self, point: Array) -> Array:
        """Each entry's own size, though a small entry of a curved cone moves with that cone."""
        sizes = np.abs(point)
        for rows in self.cones.curved:
            own = sizes[self.free + rows]
            shared = np.maximum(own, 1e-4 * own.max(axis=1, keepdims=True))
            sizes[self.free + rows] = np.where(own > 0, shared, 0.0)
        # A solver's errors are absolute, so its large entries are the accurate ones.
        return np.minimum(sizes, 1e-4 * sizes.max())

    def tangents(self, point: Array, sizes: Array) -> tuple[sparse.csr_array, Array]:
        """For each curved cone, the row of a relative step across it, and the room for that."""
        tables, rooms = [sparse.csr_array((0, len(point)))], [np.empty(0)]
        if self.normal is None:
            return tables[0], rooms[0]
        for rows in self.cones.curved:
            products = self.normal[rows] * point[self.free + rows]
            total = np.abs(products).sum(axis=1).clip(min=1e-100)
            terms = self.normal[rows] * sizes[self.free + rows] / total[:, None]
            starts = np.arange(0, rows.size + 1, rows.shape[1])
            parts = terms.ravel(), self.free + rows.ravel(), starts
            tables.append(sparse.csr_array(parts, (len(rows), len(point))))
            rooms.append(np.abs(products.sum(axis=1)) / total)
        return sparse.vstack(tables, "csr"), np.concatenate(rooms)


def repaired(
    equations: sparse.csr_array, constants: Array, point: Array, domain: Domain
) -> Array | None:
    """A nearby point of the domain with equations @ point + constants = 0, or None."""
    found = _projected(equations, constants, point, domain)
    for share in _NOISE:
        noise = np.abs(point) < share * np.abs(point).max(initial=0.0)
        if found is None and point[noise].any():
            point = np.where(noise, 0.0, point)
            found = _projected(equations, constants, point, domain)
    return found


def _projected(
    equations: sparse.csr_array, constants: Array, point: Array, domain: Domain
) -> Array | None:
    """Alternating projections, in the metric of relative changes.

    Each round moves into the cone, and then makes the least relative change that solves the
    equations, along the boundary of each cone that binds. Relative changes keep signs, and let
    entries that are only noise go to exactly 0.
    """
    entries, before = abs(equations), (math.inf, 0)
    for _ in range(_MOST_ROUNDS):
        if not np.isfinite(point).all():
            return None
        point = domain.moved_inside(point)
        residuals = equations @ point + constants
        terms = entries @ np.abs(point) + np.abs(constants)
        if not np.isfinite(terms).all():
            return None
        if (np.abs(residuals) <= EXACT * terms).all():
            return point
        live = np.flatnonzero(terms)
        worst = float(np.abs(residuals[live] / terms[live]).max())
        zeros = int(np.count_nonzero(point == 0))
        if worst > 0.9 * before[0] and zeros == before[1]:
            return None
        before = worst, zeros
        sizes = domain.step_sizes(point)
        relative = sparse.diags_array(1 / terms[live]) @ equations[live] * sizes
        tangents, rooms = domain.tangents(point, sizes)
        step = _least_norm(
            sparse.vstack([relative, tangents], "csr"),
            np.append(-residuals[live] / terms[live], np.zeros(len(rooms))),
            np.append(np.full(len(live), 1e-22), rooms**2 + 1e-20),
        )
        moved = point + sizes * step
        point = np.where(np.abs(moved) < _CANCELLED * np.abs(point), 0.0, moved)
    return None


def _least_norm(matrix: sparse.csr_array, target: Array, ridge: Array) -> Array:
    """Minimize ‖x‖² + Σ (matrix @ x − target)² / ridge, by the augmented system."""
    entries, (height, width) = matrix.tocoo(), matrix.shape
    # With a small multiple of I, the system's condition number is not the square of the matrix's.
    small, every = 1e-8, np.arange(width + height)
    rows = np.concatenate([every, width + entries.row, entries.col])
    columns = np.concatenate([every, entries.col, width + entries.row])
    right_side, solution = np.append(np.zeros(width), target), np.full(len(every), np.nan)
    # Pivoting spreads each dense row, such as an intercept's, over the factors, so it comes second.
    # Without it, dependent rows need a ridge that rounding does not cancel.
    safe_ridge = ridge + 64 * EPS * np.bincount(entries.row, entries.data**2, height)
    for threshold, own in (0.0, safe_ridge), (1e-3, ridge):
        values = np.concatenate([np.full(width, small), -own / small, entries.data, entries.data])
        system = sparse.csc_array((values, (rows, columns)), (len(every), len(every)))
        with suppress(RuntimeError):  # Exactly singular.
            factors = splu(system, "MMD_AT_PLUS_A", threshold, options={"SymmetricMode": True})
            solution = factors.solve(right_side)
            errors = matrix @ solution[:width] - ridge / small * solution[width:] - target
            if np.abs(errors).max() <= _ACCURATE * np.abs(target).max():
                break
    return solution[:width]
