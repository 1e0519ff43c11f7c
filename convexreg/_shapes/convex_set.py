"""A nonlinear constraint on the values at some points, given as CVXPY constraints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import EPS, Array, dense
from convexreg._runtime.cvxpy_call import run
from convexreg._shapes.rule import Fitted, Rule


@dataclass(frozen=True, eq=False)
class ConvexSet(Rule):
    """Values in a set given by CVXPY constraints. The multipliers are a normal to the set."""

    fn: Callable[[Any], list[Any]]
    linear = False

    @classmethod
    def of(cls, sites: Sites, size: int, fn: Callable[[Any], list[Any]]) -> "ConvexSet":
        """The set that ``fn`` constrains ``size`` values to: one for each site and output."""
        identity = sparse.eye_array(size, format="csr")
        return cls(sites, identity, np.zeros(size), np.ones(size, bool), fn)

    def slack(self, multipliers: Array, values: Array) -> float:
        """The set's support function at the multipliers, less their product with the values."""
        import cvxpy as cp

        size = float(np.abs(multipliers).sum())
        if size == 0:
            return 0.0
        # The window keeps the search finite when rounding tilts the normal off an unbounded face.
        span = 16 * (np.abs(values).max() or 1.0)
        step = cp.Variable(values.shape)
        gain = cp.Maximize(cp.sum(cp.multiply(self.adjoint(multipliers) / size, step)))
        search = cp.Problem(gain, [*self.fn(values + step), cp.abs(step) <= span])
        # An answer that misses its accuracy bounds nothing, so a coarser one is asked for.
        for accuracy in (1e-11, 1e-10, 1e-8):
            if not run(search, "CLARABEL", accuracy) and search.status == cp.OPTIMAL:
                return size * (abs(float(search.value)) + accuracy * span)
        return np.inf

    def breaches(self, model: Fitted, values: Array, floor: float) -> Array:
        return self._breaches_at([values])[0]

    def error(self, values: Array, errors: Array) -> Array:
        """How far these errors can move each condition, estimated from a few random signs."""
        signs = [np.sign(values), *np.random.default_rng(0).choice([-1, 1], (2, *values.shape))]
        moved = [values + way * errors * each for each in signs for way in (1, -1)]
        here, *there = self._breaches_at([values, *moved])
        changes = np.nan_to_num(np.array(there) - here, posinf=0.0, neginf=0.0)
        return np.abs(changes).max(axis=0)

    def with_room(self, margins: Array) -> Rule:
        return self

    def implied_at(self, points: Array) -> list[Rule]:
        return []

    def tangents(self, values: Array) -> list[Rule]:
        import cvxpy as cp

        variable, found = cp.Variable(values.shape, value=values), []
        for condition in self.fn(variable):
            equal = isinstance(condition, cp.constraints.Equality)
            if not (equal or isinstance(condition, cp.constraints.Inequality)):
                continue
            breach, gradient = np.ravel(condition.expr.value, "F"), condition.expr.grad[variable]
            if gradient is not None and np.isfinite(breach).all() and np.any(condition.violation()):
                matrix = sparse.csr_array(np.atleast_2d(dense(gradient)).T)
                bound = matrix @ values.ravel("F") - breach
                # An inequality's plane is moved out by its rounding error.
                rounding = 8 * EPS * (abs(matrix) @ np.abs(values).ravel("F") + np.abs(breach))
                bound += 0.0 if equal else rounding
                found.append(Rule(self.sites, matrix, bound, np.full(len(bound), equal)))
        return found

    def _breaches_at(self, points: list[Array]) -> list[Array]:
        import cvxpy as cp

        variable = cp.Variable(points[0].shape)
        conditions = self.fn(variable)

        def breach(condition: cp.Constraint) -> Array:
            signed = isinstance(condition, cp.constraints.Inequality)
            return np.ravel(condition.expr.value if signed else condition.violation())

        found = []
        for point in points:
            variable.save_value(point)
            found.append(np.concatenate([breach(each) for each in conditions]))
        return found

    def conditions(self, values: Any) -> list[Any]:
        return self.fn(values)

    def multipliers(self, conditions: list[Any], gradient: Array) -> Array:
        return gradient.ravel("F")
