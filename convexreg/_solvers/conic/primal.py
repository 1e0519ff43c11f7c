"""The problem in CVXPY. This is its definition, and the oracle for every faster solver."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from convexreg._core.candidate import Candidate
from convexreg._core.form import Form
from convexreg._linalg.cholesky import pivoted_cholesky, pivoted_cholesky_of
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import fits

# What CVXPY and its solvers spend on each entry of the factor, in bytes.
_ENTRY_BYTES = 120


@dataclass(frozen=True, eq=False)
class Skeleton:
    """All of the primal but the kernel's part: the loss, the offset and the rules.

    It minimizes rows·P, a sum and not a mean, since solvers' tolerances are partly absolute.
    """

    form: Form
    #: The model's values at all the sites, without the shift.
    values: Any
    beta: Any
    gamma: Any
    cost: Any
    #: The equation of the values, whose dual variables are the kernel coefficients.
    link: Any
    conditions: list[list[Any]]

    @classmethod
    def of(cls, form: Form, kernel_values: Any) -> "Skeleton":
        import cvxpy as cp

        frame, rows = form.offset, form.rows
        values = cp.Variable((form.size, form.outputs))
        beta, gamma = (variable(m.shape[1], form.outputs) for m in (frame.normals, frame.absorbed))
        losses = form.loss.expression(form.y, values[:rows] + form.shift)
        cost = cp.sum(cp.multiply(rows * form.weights, losses))
        if frame.rhs.any():
            cost += rows * form.lam * 2 * cp.sum(frame.rhs @ beta)
        if gamma.size:
            cost += rows * form.lam * cp.sum_squares(gamma)
        link = values == kernel_values + frame.normals @ beta + frame.absorbed @ gamma
        pairs = zip(form.constraints, form.spans[1:], strict=True)
        conditions = [rule.conditions(values[span]) for rule, span in pairs]
        return cls(form, values, beta, gamma, cost, link, conditions)

    @property
    def constraints(self) -> list[Any]:
        return [self.link, *(condition for each in self.conditions for condition in each)]

    def read(self, form: Form) -> Candidate:
        """The candidate of the solved problem, for ``form``, which may have a new lam or kernel.

        Kernel coefficients come from the dual variables: the primal ones do not determine them
        when K is singular.
        """
        pulls = -np.reshape(self.link.dual_value, self.values.shape) / form.rows
        multipliers = tuple(
            rule.multipliers(conditions, form.rows * pulls[span]) / form.rows
            for rule, conditions, span in zip(
                form.constraints, self.conditions, form.spans[1:], strict=True
            )
        )
        dual = pulls[: form.rows] / (-2 * form.lam)
        offset = form.offset.free @ value(self.beta) + form.offset.penalized @ value(self.gamma)
        return Candidate.of(form, form.expand(dual, multipliers), offset, dual, multipliers)


class Primal:
    """With K = F F', the values of f are F·θ and its norm is ‖θ‖."""

    def __init__(self, form: Form) -> None:
        import cvxpy as cp

        self.form = form
        self.factor, self.pivots = factor_gram(form)
        self.theta = variable(len(self.pivots), form.outputs)
        self.skeleton = Skeleton.of(form, sparse.csc_array(self.factor) @ self.theta)
        self.values = self.skeleton.values
        theta = self.theta if self.theta.size else cp.Variable((1, 1))
        norm, square = cp.norm(theta, "fro"), cp.sum_squares(theta)
        self.term = form.regularizer.cvxpy_term(form.rows, norm=norm, square=square)
        conditions = self.skeleton.constraints + self.term.conditions
        self.problem = cp.Problem(cp.Minimize(self.skeleton.cost + self.term.cost), conditions)

    def candidates(self) -> list[Candidate]:
        """The model of the dual variables, then the same dual point with the model of θ.

        The second has no cancellation among its coefficients when lam is tiny.
        """
        form, theta = self.form.with_lam(self.term.lam()), value(self.theta)
        first = self.skeleton.read(form)
        coef = np.zeros(first.coef.shape)
        coef[self.pivots] = linalg.solve_triangular(self.factor[self.pivots], theta, 1, True)
        return [each.within_radius(form) for each in (first, replace(first, coef=coef))]


def factor_gram(form: Form) -> tuple[Array, Array]:
    """F over all the sites, and its pivots."""
    entry_bytes = _ENTRY_BYTES * form.outputs
    full = not form.constraints and 200 < form.rows <= min(form.gram.rank, 2000)
    if full and fits(float(entry_bytes) * form.rows**2):
        return pivoted_cholesky_of(form.gram.block(None, None), form.observations.noise)
    kernel, starts = form.kernel, [span.start for span in form.spans]

    def column(j: int) -> Array:
        block = int(np.searchsorted(starts, j, side="right")) - 1
        site = form.sites[block].take(np.array([j - starts[block]]))
        return np.concatenate([site.gram(kernel, sites)[0] for sites in form.sites])

    diagonal = np.concatenate([sites.diagonal(kernel) for sites in form.sites])
    return pivoted_cholesky(column, diagonal, form.observations.noise, entry_bytes)


def variable(rows: int, columns: int) -> Any:
    """A CVXPY variable, or an empty array where CVXPY would refuse one."""
    import cvxpy as cp

    return cp.Variable((rows, columns)) if rows else np.zeros((0, columns))


def value(solved: Any) -> Array:
    return np.asarray(solved.value) if solved.size else solved
