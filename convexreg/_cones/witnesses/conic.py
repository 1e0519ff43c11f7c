"""Witnesses for cone programs: dual points, Farkas rays and recession directions.

Each is a solver's vector after ``repair``.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from convexreg._cones.program import ConeProgram, Cones
from convexreg._cones.witnesses.repair import EXACT, Domain, repaired
from convexreg._runtime.arrays import EPS, Array

#: A sum has a sign only if it is this share of its terms, far above what a repair can change.
DISTINCT = 1e-9
_LONG = 12
# The linear program for directions cannot see a growth below this share of the direction.
_LEAST_GROWTH = 1e-10


class DualPoint(NamedTuple):
    #: The lower bound that it gives, or −∞ if it is no dual point.
    bound: float
    w: Array
    z: Array


def dual_point(program: ConeProgram, x: Array, z: Array) -> DualPoint:
    """Weak duality, at a dual point near the solver's.

    Any w, and any z of the dual cone, with Pw + A'z + c = 0 give the bound −½w'Pw − b'z.
    """
    P, A, c, count = program.P, program.A, program.c, len(x)
    equations = sparse.hstack([P, A.T], "csr")
    # Where P is diagonal and positive, w solves the equation whatever z is.
    diagonal = P.diagonal()
    solvable = (diagonal > 0) & (abs(P).sum(axis=1) == diagonal)
    rest = np.flatnonzero(~solvable)
    domain = Domain(count, program.cones, dual=True, normal=program.b - A @ x)
    point = repaired(equations[rest], c[rest], np.append(x, z), domain)
    if point is None:
        return DualPoint(-math.inf, x, z)
    w, z = np.split(point, [count])
    w[solvable] = -(A.T @ z + c)[solvable] / diagonal[solvable]
    curvature = w @ (P @ w) / 2
    # What is left of the residual acts on the optimal x, for which the solver's stands in.
    residual = np.abs(P @ w + A.T @ z + c)
    terms = curvature + np.abs(program.b) @ np.abs(z) + abs(program.constant)
    bound = program.constant - curvature - program.b @ z - residual @ np.abs(x) - 2 * EPS * terms
    return DualPoint(float(bound) if np.isfinite(bound) else -math.inf, w, z)


def proves_infeasible(program: ConeProgram, z: Array) -> bool:
    """Farkas: no x is feasible if some z of the dual cone has A'z = 0 and b'z < 0."""
    domain = Domain(0, program.cones, dual=True)
    ray = repaired(sparse.csr_array(program.A.T), np.zeros(len(program.c)), z, domain)
    return ray is not None and _is_negative(program.b, ray)


def proves_unbounded(program: ConeProgram, x: Array) -> bool:
    """From a feasible point, the cost falls forever along a recession direction with c'd < 0."""
    direction = _recession_direction(program, x)
    if direction is None:  # A solver is least accurate on flat faces, where an LP is exact.
        growth, signs = _flat_faces(program)
        direction = _most_rows_grown(program, growth, signs, np.array([len(signs) - 1]))
    return direction is not None and _is_negative(program.c, direction)


def feasible_point(program: ConeProgram, x: Array, z: Array) -> Array | None:
    """A point near x that meets each row in its own terms.

    Long equations, such as those of a Gram factor, are left out. They would make the repair cost
    as much as the solve, and so small a move hardly changes them.
    """
    long = np.diff(program.A.indptr) > _LONG
    rows = np.setdiff1d(np.arange(len(long)), program.cones.zero[long[program.cones.zero]])
    equations = sparse.hstack([program.A, sparse.eye_array(len(long))], "csr")
    start = np.append(x, program.b - program.A @ x)
    domain = Domain(len(x), program.cones, dual=False, normal=z)
    point = repaired(equations[rows], -program.b[rows], start, domain)
    return None if point is None else point[: len(x)]


def level_direction(program: ConeProgram) -> tuple[Array, list[Array]] | None:
    """A recession direction with c'd ≤ 0 that moves along some curved cones, and their tables.

    A cone such as exp(x) ≤ t or x·t ≥ 1 has an asymptote. While it binds, a move along that keeps
    lowering the cost, which need not attain its infimum. The asymptotes lie in the cones' flat
    faces, which makes the search a linear program.
    """
    growth, signs = _flat_faces(program)
    tables = program.cones.curved
    wanted = _flat_rows(program.cones, signs)
    direction = _most_rows_grown(program, growth, signs, wanted) if wanted.size else None
    if direction is None or program.c @ direction > EXACT * (abs(program.c) @ abs(direction)):
        return None
    grown = np.abs(growth @ direction) > DISTINCT * (abs(growth) @ np.abs(direction))
    return direction, [rows[grown[rows].any(axis=1)] for rows in tables]


def rules_out_level_direction(program: ConeProgram, point: DualPoint) -> bool:
    """Whether a dual point shows that ``level_direction`` has nothing to find.

    Along a level direction d, the slacks' growths times their multipliers add up to at most
    |residual|·|d|. So no slack can grow whose multiplier is far above the residual.
    """
    P, A, signs = program.P, program.A, _signs(program.cones)
    terms = abs(P) @ np.abs(point.w) + abs(A).T @ np.abs(point.z) + np.abs(program.c)
    residual = np.abs(P @ point.w + A.T @ point.z + program.c) + EPS * terms
    multipliers = signs[:-1] * (program.cones.rotation @ point.z) / 2
    least = multipliers[_flat_rows(program.cones, signs)].min(initial=np.inf)
    return point.bound > -math.inf and bool(residual.max() < _LEAST_GROWTH * least)


def binds_off_its_face(program: ConeProgram, x: Array, z: Array, rows: Array) -> bool:
    """Whether one of these cones seems to bind, at a point that is not on a flat face of it."""
    s = program.b - program.A @ x
    off_face = np.abs(s * (_signs(program.cones)[:-1] == 0))[rows].max(axis=1)
    complementarity = np.abs((z * s)[rows].sum(axis=1)).clip(min=DISTINCT)
    return bool((np.abs(z[rows]).max(axis=1) * off_face > 1e4 * complementarity).any())


def _flat_faces(program: ConeProgram) -> tuple[sparse.csr_array, Array]:
    """How a direction changes each rotated slack, and last −c'x; and the sign of each change."""
    rows = [program.cones.rotation @ program.A, sparse.csr_array(program.c[None])]
    return -sparse.vstack(rows, "csr"), _signs(program.cones)


def _flat_rows(cones: Cones, signs: Array) -> Array:
    """The rows of curved cones that may change."""
    return np.concatenate([np.empty(0, int), *(rows[signs[rows] != 0] for rows in cones.curved)])


def _signs(cones: Cones) -> Array:
    """Changes with these signs stay in the flat faces of the cones. A sign of 0 allows none."""
    signs = np.zeros(cones.size + 1)
    signs[cones.nonneg] = signs[-1] = 1.0
    for rows in cones.soc:
        signs[rows[:, :2]] = 1.0
    for rows, _ in cones.power:
        signs[rows[:, :-1]] = 1.0
    signs[cones.off_diagonal[:, :2]] = 1.0
    signs[cones.exp] = -1.0, 0.0, 1.0
    return signs


def _most_rows_grown(
    program: ConeProgram, growth: sparse.csr_array, signs: Array, wanted: Array
) -> Array | None:
    """Maximize Σ min(1, growth) of the wanted rows, over the flat faces, with Pd = 0."""
    # Variables under a square, or alone in a fixed row, cannot move. That drops a Gram factor.
    alone = np.flatnonzero((np.diff(growth.indptr) == 1) & (signs == 0))
    free = np.setdiff1d(np.flatnonzero(program.P.diagonal() == 0), growth[alone].nonzero()[1])
    signed = sparse.csr_array(sparse.diags_array(signs) @ growth[:, free])
    gains = sparse.eye_array(len(signs), format="csc")[:, wanted]
    upper = sparse.hstack([-signed, gains], "csr")
    level = sparse.hstack([growth[:, free], 0 * gains], "csr")[np.flatnonzero(signs == 0)]
    # The interior-point method is the faster on many rows, but it can cycle without end.
    for method, steps in ("highs-ipm", 200), ("highs-ds", 1000 + 100 * len(signs)):
        found = optimize.linprog(
            np.append(np.zeros(len(free)), -np.ones(len(wanted))),
            A_ub=upper,
            b_ub=np.zeros(upper.shape[0]),
            A_eq=level,
            b_eq=np.zeros(level.shape[0]),
            bounds=[(None, None)] * len(free) + [(0, 1)] * len(wanted),
            method=method,
            options={"primal_feasibility_tolerance": _LEAST_GROWTH, "maxiter": steps},
        )
        if found.success:
            break
    # Directions form a cone, so the optimum is a whole number.
    if not found.success or found.fun > -0.5:
        return None
    direction = np.zeros(len(program.c))
    direction[free] = found.x[: len(free)]
    return _recession_direction(program, np.where(np.abs(direction) < DISTINCT, 0.0, direction))


def _recession_direction(program: ConeProgram, x: Array) -> Array | None:
    """A d near x with Pd = 0 and −Ad in the cone."""
    slacks = sparse.eye_array(len(program.b))
    equations = sparse.block_array([[program.A, slacks], [program.P, None]], format="csr")
    domain = Domain(len(x), program.cones, dual=False)
    point = repaired(equations, np.zeros(equations.shape[0]), np.append(x, -program.A @ x), domain)
    return None if point is None else point[: len(x)]


def _is_negative(left: Array, right: Array) -> bool:
    return bool(left @ right < -DISTINCT * (np.abs(left) @ np.abs(right)))
