"""Mehrotra's predictor-corrector method, a primal-dual interior-point method, for

    minimize  ½‖S·θ‖² + linear·θ + smooth(A·θ) + Σ_i max over b_i of (b_i·e_i − softness_i·b_i²/2),

where e = G·θ − target and lower ≤ b ≤ upper. A row of G is a row of a loss with kinks, or, with
0 ≤ b, an inequality. Each step factors the normal equations in θ once, and solves them twice.
Wikipedia's "Mehrotra predictor–corrector method" outlines the idea.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import EPS, Array
from convexreg._solvers.basis.design import BorderedMatrix, NormalFactor, NormalMatrix

_MOST_STEPS, _MOST_STALLS = 100, 6
# No row's weight in the normal equations may pass this many times their first diagonal, so that
# Cholesky keeps some digits. The cap is a proximal term in b, so it does not move the solution.
_LARGEST_WEIGHT = 1e12
# The smooth part's Hessian is kept while no row's curvature has changed by more than this share. A
# step then still removes all but this share of the error, which keeps pace with the central path.
_STALE = 0.2
# A multiplier is put on its bound if it is this much nearer to it than its row is to a kink.
_SNAP = 1e-4


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """A sum over the rows of ``design``, with its first and second derivatives in each."""

    design: BorderedMatrix
    value: Callable[[Array], float]
    derivatives: Callable[[Array], tuple[Array, Array]]


class Hinges(NamedTuple):
    """The piecewise-quadratic terms of the objective: the coefficients of each row of G."""

    target: Array
    lower: Array
    upper: Array
    softness: Array
    #: A typical size of e at the start.
    scale: Array


@dataclass(frozen=True, eq=False)
class PathObjective:
    root: BorderedMatrix
    linear: Array
    smooth: SmoothTerm
    design: BorderedMatrix
    hinges: Hinges
    #: A symmetric J on the banded coordinates: θ'Jθ/2 is some equalities times their multipliers.
    links: sparse.csr_array | None = None


class PathResult(NamedTuple):
    theta: Array
    #: The smooth rows' derivatives and b. They make θ stationary, to rounding.
    slopes: Array
    multipliers: Array
    value: float
    #: An estimate of the relative gap.
    error: float


def minimize(
    objective: PathObjective,
    theta: Array,
    excess: float,
    accuracy: float,
    expired: Callable[[], bool],
) -> PathResult:
    """The minimizer to a relative ``accuracy``, from a θ that is about ``excess`` above it."""
    excess = excess or 1.0  # A start that fits perfectly gives no scale.
    path = _CentralPath(objective, theta, excess)
    least, stalls = np.inf, 0
    for _ in range(_MOST_STEPS):
        error = path.step()
        size = max(abs(path.value()), EPS * excess)
        goal = accuracy * size
        stalls = 0 if error < 0.9 * least else stalls + 1
        least = min(least, error)
        stalled = stalls >= _MOST_STALLS and path.complementarity < goal
        if error <= goal or stalled or not np.isfinite(error) or expired():
            break
    return path.finished(error / size)


class _CentralPath:
    """The iterate. Each finite bound of b has b's ``distance`` from it, and a ``slack``.

    The central path is where distance·slack is in proportion to ``path_weights``.
    """

    #: S·θ, and the smooth rows' derivatives.
    penalty_values: Array
    slopes: Array

    def __init__(self, objective: PathObjective, theta: Array, excess: float) -> None:
        self.objective, self.hinges, self.theta = objective, objective.hinges, theta.copy()
        hinges = self.hinges
        lower, upper, scale = hinges.lower, hinges.upper, hinges.scale
        below, above = np.flatnonzero(np.isfinite(lower)), np.flatnonzero(np.isfinite(upper))
        #: For each finite bound: its row, +1 if it is a lower one or else −1, and its value.
        self.row = np.append(below, above)
        self.sign = np.repeat([1.0, -1.0], [len(below), len(above)])
        self.bound = np.append(lower[below], upper[above])
        self.u = objective.smooth.design @ theta
        self.e = objective.design @ theta - hinges.target
        self.slack = np.maximum(-self.sign * self.e[self.row], 0.0) + scale[self.row]
        half = (upper - lower)[self.row] / 2
        self.distance = np.where(np.isfinite(half), half, excess / max(len(half), 1) / self.slack)
        self.b = np.zeros(len(lower))
        self.b[self.row] = self.bound + self.sign * self.distance
        # The path is weighted so that the start is on it, whatever the rows' weights and units.
        self.path_weights = self.distance * self.slack / (self.complementarity or 1.0)
        self.unit = self.distance / self.slack
        self.curvature = np.full(len(self.u), np.nan)
        self._update(first=True)
        self.softness = hinges.softness + self._proximal_terms(excess)

    def _proximal_terms(self, excess: float) -> Array:
        """The extra softness of each row that caps its weight; see ``_LARGEST_WEIGHT``."""
        row_weights = self._by_row(self.unit)
        row_weights = np.where(row_weights == 0, excess / self.hinges.scale**2, row_weights)
        squared = self.objective.design.squared()
        diagonal = self.hessian.diagonal + squared.transposed_times(row_weights)
        reach = squared @ (1 / np.where(diagonal > 0, diagonal, np.inf))
        return np.where(reach > 0, reach, 1 / row_weights) / _LARGEST_WEIGHT

    @property
    def complementarity(self) -> float:
        return float(self.distance @ self.slack)

    def value(self) -> float:
        """The Lagrangian, which tends to the least value."""
        objective, b = self.objective, self.b
        hinged = b @ (self.e - self.hinges.softness * b / 2)
        penalty = self.penalty_values @ self.penalty_values / 2 + objective.linear @ self.theta
        return float(penalty + hinged + objective.smooth.value(self.u))

    def step(self) -> float:
        """One predictor-corrector step. Returns an estimate of the gap that is left."""
        row, sign, distance, slack = self.row, self.sign, self.distance, self.slack
        weights = 1 / (self.softness + self._by_row(slack / distance))
        factor = (self.hessian + self.objective.design.normal(weights)).factored()
        gradient = self._gradient(self.slopes, self.b)
        residual = self.e - self.hinges.softness * self.b

        def direction(wanted: Array) -> tuple[Array, Array, Array, Array, float]:
            """Newton's step towards slack = wanted, and how far it can go."""
            residual_of_rows = residual + self._by_row(sign * wanted)
            d_theta, d_b = self._solved(factor, weights, gradient, residual_of_rows)
            d_distance = sign * d_b[row]
            d_slack = wanted - slack - slack / distance * d_distance
            shrink = max(
                (-d_distance / distance).max(initial=0.0), (-d_slack / slack).max(initial=0.0)
            )
            return d_theta, d_b, d_distance, d_slack, 1 / max(shrink, 1e-3)

        d_theta, d_b, d_distance, d_slack, longest = direction(np.zeros(len(row)))
        length = min(longest, 1.0)
        if len(row):  # The corrector, with Mehrotra's centring parameter.
            reached = float((distance + length * d_distance) @ (slack + length * d_slack))
            centre = self.complementarity * (reached / self.complementarity) ** 3
            wanted = (centre * self.path_weights - length * d_distance * d_slack) / distance
            d_theta, d_b, d_distance, d_slack, longest = direction(wanted)
            length = min(0.995 * longest, 1.0)
        d_u = self.objective.smooth.design @ d_theta
        d_penalty = self.objective.root @ d_theta
        decrement = float(d_penalty @ d_penalty + self.curvature @ d_u**2)
        length = self._damped(length, d_u, decrement)
        self.theta += length * d_theta
        self.b += length * d_b
        self.distance, self.slack = distance + length * d_distance, slack + length * d_slack
        self.u = self.u + length * d_u
        self.e = self.objective.design @ self.theta - self.hinges.target
        self._update()
        infeasibility = self.e - self.hinges.softness * self.b + self._by_row(sign * self.slack)
        return self.complementarity + decrement + float(np.abs(self.b) @ np.abs(infeasibility))

    def finished(self, error: float) -> PathResult:
        """Put multipliers that are near a bound on it, and restore stationarity with the rest."""
        objective, value = self.objective, self.value()
        weights = 1 / (self.softness + self._by_row(self.slack / self.distance))
        factor = (self.hessian + objective.design.normal(weights)).factored()
        snapped = self.distance < _SNAP**2 * self.unit * self.slack
        # A tiny multiplier may still matter to a row of tiny scale, such as f″ on a short piece.
        released = objective.design.transposed_times(
            self._by_row(self.sign * self.distance * snapped)
        )
        snapped &= np.abs(objective.design @ factor.solve(released))[self.row] < _SNAP * self.slack
        self.b[self.row[snapped]], weights[self.row[snapped]] = self.bound[snapped], 0.0
        slopes = self.slopes
        for _ in range(3):
            d_theta, d_b = self._solved(factor, weights, self._gradient(slopes, self.b), 0.0)
            self.theta += d_theta
            self.penalty_values = self.penalty_values + objective.root @ d_theta
            self.b = np.clip(self.b + d_b, self.hinges.lower, self.hinges.upper)
            slopes = slopes + self.curvature * (objective.smooth.design @ d_theta)
        return PathResult(self.theta, slopes, self.b, value, error)

    @cached_property
    def _penalty(self) -> NormalMatrix:
        root, links = self.objective.root, self.objective.links
        normal = root.normal(np.ones(root.rows))
        return normal if links is None else normal.with_band(links)

    def _update(self, first: bool = False) -> None:
        self.penalty_values = self.objective.root @ self.theta
        self.slopes, curvature = self.objective.smooth.derivatives(self.u)
        fresh = np.abs(curvature - self.curvature) <= _STALE * self.curvature
        if first or not fresh.all():
            self.curvature = curvature
            self.hessian = self._penalty + self.objective.smooth.design.normal(curvature)

    def _gradient(self, slopes: Array, b: Array) -> Array:
        objective = self.objective
        penalty = objective.root.transposed_times(self.penalty_values) + objective.linear
        if objective.links is not None:
            penalty[: objective.root.banded] += (
                objective.links @ self.theta[: objective.root.banded]
            )
        return (
            penalty
            + objective.smooth.design.transposed_times(slopes)
            + objective.design.transposed_times(b)
        )

    def _solved(
        self, factor: NormalFactor, weights: Array, gradient: Array, residual_of_rows: Array | float
    ) -> tuple[Array, Array]:
        design = self.objective.design
        d_theta = -factor.solve(gradient + design.transposed_times(weights * residual_of_rows))
        return d_theta, weights * (design @ d_theta + residual_of_rows)

    def _damped(self, length: float, d_u: Array, decrement: float) -> float:
        """Armijo's rule, for the part of the objective that the step takes to be quadratic."""
        value, rate = self.objective.smooth.value, float(self.slopes @ d_u)
        before = value(self.u)
        for _ in range(60):
            excess = value(self.u + length * d_u) - before - length * rate
            if excess <= 0.75 * length * decrement + 1e3 * EPS * abs(before):
                break
            length /= 2
        return length

    def _by_row(self, values: Array) -> Array:
        """Sum values of the finite bounds over each row of G."""
        return np.bincount(self.row, values, len(self.b))
