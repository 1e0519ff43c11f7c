"""Models evaluated in extended precision, and the best ones that CVXPY finds for a case."""

import time
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import ndimage

from convexreg._runtime.arrays import dense
from tests.stress import spaces, statement
from tests.stress.spaces import WIDE, Sites

_NOISE = 8 * np.finfo(WIDE).eps
#: How much larger the rounding errors of float64 are than the oracle's.
COARSER = float(np.finfo(float).eps / np.finfo(WIDE).eps)
# The processor seconds after which a model that still breaks its shape is given up.
_PATIENCE = 2.0
# A larger case is solved on this many leading functions, which is quick and still bounds min P.
_MOST_FUNCTIONS = 100


def _gram(kernel, left, right):
    return np.block([[kernel(a, b) for b in right] for a in left])


def _in_blocks(sites):
    """A shape can add so many sites that their whole Gram matrix would not fit in memory."""
    for each in sites:
        for start in range(0, len(each.points), 1000):
            yield each._replace(points=each.points[start : start + 1000])


@dataclass
class Model:
    """A function for each kernel, expanded on a list of sites, plus an offset."""

    case: object
    sites: list
    kernels: list
    coefs: list
    d: np.ndarray
    #: Which end of the norm's enclosure must meet max_norm: the upper, for a bound on min P.
    end: int = 0

    def at(self, sites, size=lambda values: values):
        """Its values or, with ``size=np.abs``, the sum of the sizes of their terms."""
        pairs = zip(self.kernels, self.coefs, strict=True)
        values = sum(size(_gram(k, [sites], self.sites)) @ size(coef) for k, coef in pairs)
        values = values + size(spaces.basis(self.case, sites)) @ size(self.d)
        if self.case.loss == "svdd":
            values = values + size(-self.kernels[0](sites, sites).diagonal()[:, None] / 4)
        return values

    @cached_property
    def norms(self):
        """‖f‖, with its rounding error taken off and added. In a hull, the parts' norms add up."""
        total = np.zeros(2, WIDE)
        for kernel, coef in zip(self.kernels, self.coefs, strict=True):
            values, terms = [], []
            for block in _in_blocks(self.sites):
                K = _gram(kernel, [block], self.sites)
                values.append(K @ coef)
                terms.append(np.abs(K) @ np.abs(coef))
            square = (coef * np.vstack(values)).sum()
            noise = _NOISE * (np.abs(coef) * np.vstack(terms)).sum()
            total += np.sqrt(np.maximum(square + np.array([-noise, noise]), 0))
        return total

    def objective(self):
        """The objective, and a bound on its rounding error."""
        rows = statement.rows(self.case)
        u, noise = self.at(rows), _NOISE * self.at(rows, np.abs) * statement.worst_way(self.case)
        value, *moved = (
            statement.objective(self.case, np, u + move * noise, norm**2, self.d)
            for move, norm in ((0, self.norms.mean()), (1, self.norms[1]), (-1, self.norms[1]))
        )
        return float(value), float(max(abs(each - value) for each in moved))

    def objective_at_most(self):
        """An upper bound on the objective, however the rows' rounding errors lean."""
        rows = statement.rows(self.case)
        u, noise = self.at(rows), _NOISE * self.at(rows, np.abs) * statement.worst_way(self.case)
        worst = np.maximum(*(statement.losses(self.case, np, u + way * noise) for way in (1, -1)))
        rise = statement.shares(self.case) @ (worst - statement.losses(self.case, np, u))
        value, error = self.objective()
        return value + max(error, float(rise.sum()))

    def excess(self):
        """The most by which it breaks the constraint, and the places of a region that do."""
        if not (ends := statement.region(self.case)):
            found = self._limits(statement.constrained_sites(self.case))
            return max((float(np.max(each)) for each in found), default=-np.inf), np.zeros(0)
        found = [self._search(ends)]
        # Far rows stretch the region, and one grid would then step over all the others.
        cells = statement.rows(self.case).points[:, : len(ends[0])]
        low, high = np.quantile(cells, [0.25, 0.75], axis=0)
        bulk = np.clip([4 * low - 3 * high, 4 * high - 3 * low], *ends)
        if (10 * np.ptp(bulk, axis=0) < ends[1] - ends[0]).any():
            found.append(self._search(bulk))
        return max(height for height, _ in found), np.vstack([places for _, places in found])

    def _search(self, ends):
        inputs = len(ends[0])
        side, most, near_side = [(500, 24, 9), (30, 40, 5), (11, 12, 5)][inputs - 1]
        places, step = statement.grid(*ends, side), (ends[1] - ends[0]) / (side - 1)
        # Each limit's peaks are found apart: one that is flat would hide another's. They are
        # peaks along the first column only, so that a ridge is climbed at many places.
        heights = self._heights(places).astype(float)
        cube = heights.reshape(*[side] * inputs, -1)
        around = ndimage.maximum_filter(cube, [3] + [1] * inputs).reshape(heights.shape)
        peaks = np.where(heights >= around, heights, -np.inf)
        tops = np.argsort(-peaks, axis=0)[:most]
        rank, limit = np.nonzero(np.take_along_axis(peaks, tops, 0) > -np.inf)
        places = places[tops[rank, limit]]
        for zoom in float(near_side // 2) ** -np.arange(7):
            near = (places[:, None] + zoom * statement.grid(-step, step, near_side)).clip(*ends)
            heights = self._heights(near)[np.arange(len(near)), :, limit]
            places = near[np.arange(len(near)), heights.argmax(axis=1)]
        return float(heights.max()), places[heights.max(axis=1) > 0]

    def _limits(self, sites):
        return statement.limits(self.case, np, self.at(sites), self.norms[self.end])

    def _heights(self, places):
        found = self._limits(statement.along(self.case, places))
        return np.hstack(found).reshape(*places.shape[:-1], -1)


def model_of(case, problem, solution):
    """The package's answer, with the terms that its constraint added."""
    form, coef = solution._graded.form, solution._graded.candidate.coef
    sites = [Sites(case.X)]
    for added in form.sites[1:]:
        points = np.delete(dense(added.points), [-2] * (case.kernel == "lookup"), axis=1)
        sites.append(Sites(points, added.partial.order))
    case = spaces.with_width(case, solution.offset_coef)
    coef = np.vstack([solution.coef.reshape(len(case.X), -1), coef[form.rows :]]).astype(WIDE)
    sites[0], kept = statement.rows(case), np.ones(len(coef), bool)
    kept[: len(case.X)] = case.weights > 0
    assert not coef[~kept].any(), "a row of no weight has a coefficient"
    d = spaces.in_basis(case, problem, solution.offset_coef)
    return Model(case, sites, [spaces.kernel(case, solution.kernel)], [coef[kept]], d)


class _Program:
    """The case in CVXPY, with its constraint imposed at ``where``."""

    def __init__(self, case, bound, where):
        case = replace(case, width=cp.Variable(nonneg=True)) if case.nu else case
        rows, self.case, self.kernels = statement.rows(case), case, spaces.atoms(case, bound)
        self.sites = [rows] if case.constraint in ("none", "max_norm") else [rows, where]
        basis = np.vstack([spaces.basis(case, each) for each in self.sites]).astype(float)
        units = np.abs(basis).max(axis=0)
        self.d = np.diag(1 / np.where(units > 0, units, 1)) @ self._variable(len(units))
        centres = np.unique(rows.points[:, 0]) / case.x_scale**2
        # Sections at rows that differ in their last bits alone are redundant, as the manual says.
        centres = centres[np.append(True, np.diff(centres) > 1e-14 * np.abs(centres[1:]))]
        if case.offset == "kernel" and len(centres) < 3:  # Their sections span a smaller space.
            self.d = np.array([centres**0, 2 * centres, centres**2]) @ self._variable(len(centres))
        values, self.parts = basis @ self.d, []
        for kernel in self.kernels:
            K = _gram(kernel, self.sites, self.sites)
            # Next to a spline's anchor, K(x, x) is the rounding error of a difference of cubes.
            noise = 1e-12 * float(K.diagonal().max()) if case.kernel == "spline" else 0.0
            to_coef = _whitening(K.astype(float), noise)
            if len(case.X) > _MOST_FUNCTIONS:
                to_coef = to_coef[:, -_MOST_FUNCTIONS:]
            theta = self._variable(to_coef.shape[1])
            values = values + (K @ to_coef).astype(float) @ theta
            self.parts.append((to_coef, theta))
        u, norm = values[: len(rows.points)], sum(cp.norm(t, "fro") for _, t in self.parts)
        if case.loss == "svdd":
            u = u - K.diagonal().astype(float)[:, None] / 4
        square = cp.square(norm) if case.is_hull else cp.sum_squares(theta)
        self.objective = statement.objective(case, cp, u, square, self.d)
        self.limits = statement.limits(case, cp, values[-len(self.sites[-1].points) :], norm)

    def _variable(self, size):
        return cp.Variable((size, self.case.outputs))

    def best(self, margin=0.0):
        """The best model with this much room in its constraint; None if CVXPY finds none."""
        if not np.isfinite(_minimum(self.objective, [each <= -margin for each in self.limits])):
            return None
        coefs = [to_coef.astype(WIDE) @ theta.value for to_coef, theta in self.parts]
        case = replace(self.case, width=float(self.case.width.value)) if self.case.nu else self.case
        return Model(case, self.sites, self.kernels, coefs, self.d.value.astype(WIDE), end=1)


def _whitening(K, noise):
    """Coefficients of orthonormal functions that span all of K but its rounding errors."""
    lengths = np.sqrt(np.where(K.diagonal() > noise, K.diagonal(), np.inf))[:, None]
    values, vectors = np.linalg.eigh(K / lengths / lengths.T)
    kept = values > 1e-14 * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept]) / lengths if kept.any() else 0 / lengths


def _minimum(objective, conditions):
    problem = cp.Problem(cp.Minimize(objective), conditions)
    for tol in (1e-12, 1e-7):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return problem.solve("CLARABEL", tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol)
        except cp.SolverError:
            continue
    return np.nan


def upper_bound(case, bound):
    """The objective of a model that is feasible everywhere: no lower bound may exceed it.

    A model that breaks the constraint a little is blended with one that has room to spare. By
    convexity, the blend is no worse than the same blend of their objectives and excesses.
    """
    where, deadline = statement.constrained_sites(case), time.process_time() + _PATIENCE
    for spread in (0.1, 0.01, 0.001, 0):
        program = _Program(case, bound, where)
        if (near := program.best()) is None:
            return np.inf
        excess, places = near.excess()
        if excess < 1e-9 or not (places.size and spread):
            break
        if time.process_time() > deadline:
            return np.inf
        low, high = statement.region(case)
        steps = np.array([-0.1, -0.03, 0, 0.03, 0.1])[:, None]
        places = (places[:, None] + spread * (high - low) * steps).clip(low, high)
        points = np.vstack([where.points, statement.along(case, places).points])
        where = where._replace(points=np.unique(points, axis=0))
    if excess <= 0:
        return near.objective_at_most()
    for margin in (10 * excess + 1e-8, 1e3 * excess + 1e-4):
        if (safe := program.best(margin)) and (room := -safe.excess()[0]) > 0:
            return (room * sum(near.objective()) + excess * sum(safe.objective())) / (room + excess)
    return np.inf


def least_excess(case, bound):
    """The least by which a model breaks the constraint at its first sites; at least −1."""
    excess, program = cp.Variable(), _Program(case, bound, statement.constrained_sites(case))
    return _minimum(excess, [excess >= -1, *(each <= excess for each in program.limits)])
