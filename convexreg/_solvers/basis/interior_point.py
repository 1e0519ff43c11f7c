"""Mehrotra's primal-dual interior-point method, for

    minimize  ½‖S·θ‖² + linear·θ + smooth(A·θ) + Σ_i max over b_i of (b_i·e_i − softness_i·b_i²/2),

where e = G·θ − target and lower ≤ b ≤ upper. A row of G is a row of a loss with kinks, or, with
0 ≤ b, an inequality. Each step solves normal equations in θ alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexreg._runtime.arrays import EPS, Array
from convexreg._solvers.basis.design import Design, Factored, Normal

_MOST_STEPS, _MOST_IDLE_STEPS = 100, 6
# No row is stiffer than this many times the start's diagonal, so that Cholesky keeps some digits.
# The cap is a proximal term in b, which slows a step and does not move the solution.
_STIFFEST = 1e12
# The smooth part's Hessian is kept while no row's curvature has changed by more than this share.
_STALE = 0.02
# A multiplier is put on its bound if it is this much nearer to it than its row is to a kink.
_CLEAR = 1e-4


@dataclass(frozen=True, eq=False)
class Smooth:
    """A sum over the rows of ``design``, with its first and second derivatives in each."""

    design: Design
    value: Callable[[Array], float]
    derivatives: Callable[[Array], tuple[Array, Array]]


class Hinges(NamedTuple):
    """For each row of G, the terms of its maximum."""

    target: Array
    lower: Array
    upper: Array
    softness: Array
    #: The size of e at a poor θ.
    scale: Array


@dataclass(frozen=True, eq=False)
class Objective:
    root: Design
    linear: Array
    smooth: Smooth
    design: Design
    hinges: Hinges
    #: A symmetric J on the banded coordinates: θ'Jθ/2 is some equalities times their multipliers.
    links: Any = None


class Result(NamedTuple):
    theta: Array
    #: The smooth rows' derivatives and b. They make θ stationary, to rounding.
    slopes: Array
    forces: Array
    value: float
    #: An estimate of the relative gap.
    error: float


def minimize(
    objective: Objective, theta: Array, energy: float, accuracy: float, expired: Callable[[], bool]
) -> Result:
    """The minimizer to a relative ``accuracy``, from a θ that is about ``energy`` above it."""
    energy = energy or 1.0  # A start that fits perfectly gives no scale.
    path = _Path(objective, theta, energy)
    least, idle = np.inf, 0
    for _ in range(_MOST_STEPS):
        error = path.step()
        size = max(abs(path.value()), EPS * energy)
        goal = accuracy * size
        least, idle = min(least, error), 0 if error < 0.9 * least else idle + 1
        stalled = idle >= _MOST_IDLE_STEPS and path.complementarity < goal
        if error <= goal or stalled or not np.isfinite(error) or expired():
            break
    return path.finished(error / size)


class _Path:
    """The iterate. Each finite bound of b has its distance ``room`` and its own multiplier."""

    #: S·θ, and the smooth rows' derivatives.
    rooted: Array
    slopes: Array

    def __init__(self, objective: Objective, theta: Array, energy: float) -> None:
        self.objective, self.hinges, self.theta = objective, objective.hinges, theta.copy()
        _, lower, upper, _, scale = hinges = self.hinges
        below, above = np.flatnonzero(np.isfinite(lower)), np.flatnonzero(np.isfinite(upper))
        self.row, self.sign = (
            np.append(below, above),
            np.repeat([1.0, -1.0], [len(below), len(above)]),
        )
        self.bound = np.append(lower[below], upper[above])
        self.u, self.e = objective.smooth.design @ theta, objective.design @ theta - hinges.target
        self.slack = np.maximum(-self.sign * self.e[self.row], 0.0) + scale[self.row]
        half = (upper - lower)[self.row] / 2
        self.room = np.where(np.isfinite(half), half, energy / max(len(half), 1) / self.slack)
        self.b = np.zeros(len(lower))
        self.b[self.row] = self.bound + self.sign * self.room
        # The path is weighted so that the start is on it, whatever the rows' weights and units.
        self.shares = self.room * self.slack / (self.complementarity or 1.0)
        self.unit = self.room / self.slack
        self.curvature = np.full(len(self.u), np.nan)
        self._update()
        stiffness = self._by_row(self.unit) + (self._by_row(self.unit) == 0) * energy / scale**2
        squared = objective.design.squared()
        diagonal = self.hessian.diagonal + squared.pull(stiffness)
        reach = squared @ (1 / np.where(diagonal > 0, diagonal, np.inf))
        self.softness = hinges.softness + np.where(reach > 0, reach, 1 / stiffness) / _STIFFEST

    @property
    def complementarity(self) -> float:
        return float(self.room @ self.slack)

    def value(self) -> float:
        """The Lagrangian, which tends to the least value."""
        objective, b = self.objective, self.b
        hinged = b @ (self.e - self.hinges.softness * b / 2)
        penalty = self.rooted @ self.rooted / 2 + objective.linear @ self.theta
        return float(penalty + hinged + objective.smooth.value(self.u))

    def step(self) -> float:
        """One predictor-corrector step. Returns an estimate of the gap that is left."""
        row, sign, room, slack = self.row, self.sign, self.room, self.slack
        weights = 1 / (self.softness + self._by_row(slack / room))
        factor = (self.hessian + self.objective.design.normal(weights)).factored()
        gradient = self._gradient(self.slopes, self.b)
        residual = self.e - self.hinges.softness * self.b

        def direction(wanted: Array) -> tuple[Array, Array, Array, Array, float]:
            """Newton's step towards slack = wanted, and how far it can go."""
            miss = residual + self._by_row(sign * wanted)
            move, change = self._solved(factor, weights, gradient, miss)
            widen = sign * change[row]
            loosen = wanted - slack - slack / room * widen
            shrink = max((-widen / room).max(initial=0.0), (-loosen / slack).max(initial=0.0))
            return move, change, widen, loosen, 1 / max(shrink, 1e-3)

        move, change, widen, loosen, longest = direction(np.zeros(len(row)))
        length = min(longest, 1.0)
        if len(row):
            reached = float((room + length * widen) @ (slack + length * loosen))
            centre = self.complementarity * (reached / self.complementarity) ** 3
            wanted = (centre * self.shares - length * widen * loosen) / room
            move, change, widen, loosen, longest = direction(wanted)
            length = min(0.995 * longest, 1.0)
        along = self.objective.smooth.design @ move
        bend = self.objective.root @ move
        decrement = float(bend @ bend + self.curvature @ along**2)
        length = self._damped(length, along, decrement)
        self.theta += length * move
        self.b += length * change
        self.room, self.slack = room + length * widen, slack + length * loosen
        self.u = self.u + length * along
        self.e = self.objective.design @ self.theta - self.hinges.target
        self._update()
        missed = self.e - self.hinges.softness * self.b + self._by_row(sign * self.slack)
        return self.complementarity + decrement + float(np.abs(self.b) @ np.abs(missed))

    def finished(self, error: float) -> Result:
        """The iterate with clear multipliers on their bounds, and the others making up for it."""
        objective, value = self.objective, self.value()
        weights = 1 / (self.softness + self._by_row(self.slack / self.room))
        factor = (self.hessian + objective.design.normal(weights)).factored()
        clear = self.room < _CLEAR**2 * self.unit * self.slack
        # A faint force may still hold a row that is fainter, such as f″ on a very short piece.
        released = objective.design.pull(self._by_row(self.sign * self.room * clear))
        clear &= np.abs(objective.design @ factor.solve(released))[self.row] < _CLEAR * self.slack
        self.b[self.row[clear]], weights[self.row[clear]] = self.bound[clear], 0.0
        slopes = self.slopes
        for _ in range(3):
            move, change = self._solved(factor, weights, self._gradient(slopes, self.b), 0.0)
            self.theta += move
            self.rooted = self.rooted + objective.root @ move
            self.b = np.clip(self.b + change, self.hinges.lower, self.hinges.upper)
            slopes = slopes + self.curvature * (objective.smooth.design @ move)
        return Result(self.theta, slopes, self.b, value, error)

    @cached_property
    def _penalty(self) -> Normal:
        root, links = self.objective.root, self.objective.links
        normal = root.normal(np.ones(root.rows))
        return normal if links is None else normal.with_band(links)

    def _update(self) -> None:
        self.rooted = self.objective.root @ self.theta
        self.slopes, curvature = self.objective.smooth.derivatives(self.u)
        fresh = np.abs(curvature - self.curvature) <= _STALE * self.curvature
        if not (fresh.all() and hasattr(self, "hessian")):
            self.curvature = curvature
            self.hessian: Normal = self._penalty + self.objective.smooth.design.normal(curvature)

    def _gradient(self, slopes: Array, b: Array) -> Array:
        objective = self.objective
        penalty = objective.root.pull(self.rooted) + objective.linear
        if objective.links is not None:
            penalty[: objective.root.banded] += (
                objective.links @ self.theta[: objective.root.banded]
            )
        return penalty + objective.smooth.design.pull(slopes) + objective.design.pull(b)

    def _solved(
        self, factor: Factored, weights: Array, gradient: Array, miss: Array | float
    ) -> tuple[Array, Array]:
        design = self.objective.design
        move = -factor.solve(gradient + design.pull(weights * miss))
        return move, weights * (design @ move + miss)

    def _damped(self, length: float, along: Array, decrement: float) -> float:
        """Armijo's rule, for the part of the objective that the step takes to be quadratic."""
        value, rate = self.objective.smooth.value, float(self.slopes @ along)
        before = value(self.u)
        for _ in range(60):
            excess = value(self.u + length * along) - before - length * rate
            if excess <= 0.75 * length * decrement + 1e3 * EPS * abs(before):
                break
            length /= 2
        return length

    def _by_row(self, values: Array) -> Array:
        return np.bincount(self.row, values, len(self.b))
