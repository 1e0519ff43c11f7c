"""A constraint once it is bound to the data: a rule on the model's values at some sites."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from convexreg._data.schema import Sample
from convexreg._formulas.partials import Partial
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import EPS, Array, Matrix
from convexreg._shapes.regions import Ranges
from convexreg.kernels.base import Kernel
from convexreg.losses.base import Loss
from convexreg.offsets.expansion import Expansion
from convexreg.offsets.spaces import Space


@dataclass(frozen=True, eq=False)
class Setting:
    """The rest of the problem, as a constraint needs to know it."""

    sample: Sample
    kernel: Kernel
    space: Space
    loss: Loss
    outputs: int
    several: bool


class Fitted(NamedTuple):
    """A model, as a rule needs to know it."""

    function: Expansion
    kernel: Kernel
    norm: float


@dataclass(frozen=True, eq=False)
class Rule:
    """matrix @ p ≤ bound, with equality in the ``equal`` rows.

    p holds the model's values at the sites, one output after another. A shape has infinitely many
    rows, of which its rule holds a selection. The defaults here are those of a finite rule.
    """

    sites: Sites
    matrix: sparse.csr_array
    bound: Array
    equal: Array
    #: Whether the rows are linear, and whether they are all that the constraint asks.
    linear: ClassVar[bool] = True
    finite: ClassVar[bool] = True

    @property
    def selection(self) -> Any:
        """Plain numbers that say which of a constraint's infinitely many rows these are."""
        return None

    @property
    def tolerance(self) -> float:
        """The least relative gap that a solve with this rule aims for by default."""
        return 0.0

    @property
    def partial(self) -> Partial:
        """The derivative that the constraint is about."""
        return self.sites.partial

    @property
    def piecewise(self) -> bool:
        """Whether it is a shape on a cubic spline, whose rows must line up with the knots."""
        return False

    @property
    def least_rates(self) -> Array:
        """For each line of a shape, the slope or curvature that it asks for ``by``; else 0."""
        return np.zeros(())

    def ranges(self) -> Ranges:
        """The box on all of which the constraint holds, or nothing."""
        return ()

    def stated_points(self) -> Matrix | None:
        """The rows at which the constraint holds, if it has no box."""
        return self.sites.points

    def multiplier_points(self) -> Matrix | None:
        """For a shape, the row at which each multiplier acts."""
        return None

    def unit(self, X: Matrix) -> Array | float:
        """The size of the rule's rows for a function that varies by 1 over X."""
        return np.maximum(abs(self.matrix).sum(axis=1), EPS)

    def selecting(self, selection: Any) -> "Rule":
        """The same constraint with another ``selection`` of its rows."""
        return self

    def current(self) -> "Rule":
        """The rule at the values that its CVXPY Parameters have now."""
        return self

    def companions(self) -> tuple["Rule", ...]:
        """Further rules of the same constraint, as at the ends of a spline's interval."""
        return ()

    def read(self, columns: Array) -> Array:
        """matrix @ columns."""
        return self.matrix @ columns

    def rows(self, values: Array) -> Array:
        """matrix @ p, for values with a column for each output."""
        return self.read(values.ravel("F"))

    def adjoint(self, multipliers: Array) -> Array:
        """matrix' @ multipliers, with a row for each site and a column for each output."""
        outputs = self.matrix.shape[1] // len(self.sites)
        return (self.matrix.T @ multipliers).reshape((len(self.sites), outputs), order="F")

    def slack(self, multipliers: Array, values: Array) -> float:
        """The rule's term of the duality gap: Σ |multiplier|·|slack|."""
        return float(np.abs(multipliers) @ np.abs(self.bound - self.rows(values)))

    def breaches(self, model: Fitted, values: Array, floor: float) -> Array:
        """By how much a model, with these values at the sites, breaks each scalar condition.

        It is negative where there is room. A search need not tell apart what lies below ``floor``.
        """
        over = self.rows(values) - self.bound
        return np.where(self.equal, np.abs(over), over)

    def error(self, values: Array, errors: Array) -> Array:
        """How far these errors in the values can move each condition."""
        return abs(self.matrix) @ errors.ravel("F")

    def allowance(self, values: Array, allowed: Array) -> Array:
        """What each condition is allowed, given what each value is."""
        return self.error(values, allowed)

    def with_room(self, margins: Array) -> "Rule":
        """The rule with each inequality tightened by its margin."""
        return replace(self, bound=self.bound - margins * ~self.equal)

    def implied_at(self, points: Array) -> list["Rule"]:
        """Linear rules that hold wherever this one does, on its own sites and on these points."""
        return [self]

    def tangents(self, values: Array) -> list["Rule"]:
        """For a rule that is not linear, its linear relaxation at values that break it."""
        return []

    def surely_recedes(self, direction: Fitted) -> bool:
        """Whether a recession direction of the selected rows is one of the whole constraint."""
        return self.linear

    def for_offset(self) -> "Rule":
        """The same constraint, for a model with no kernel."""
        return self

    def conditions(self, values: Any) -> list[Any]:
        """The rule as CVXPY constraints."""
        over = self.matrix @ values.flatten("F") - self.bound
        at_most, exactly = np.flatnonzero(~self.equal), np.flatnonzero(self.equal)
        found = []
        if at_most.size:
            found.append(over[at_most] <= 0)
        if exactly.size:
            found.append(over[exactly] == 0)
        return found

    def multipliers(self, conditions: list[Any], gradient: Array) -> Array:
        """The multipliers, given the solved ``conditions`` and their ``adjoint``."""
        found = np.zeros(len(self.bound))
        duals = [np.ravel(condition.dual_value) for condition in conditions]
        found[np.argsort(self.equal, kind="stable")] = np.concatenate([np.zeros(0), *duals])
        return found
