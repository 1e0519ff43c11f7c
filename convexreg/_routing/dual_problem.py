"""The dual of a form, as a CVXPY problem for people to read and solve.

With a subgradient a_i for each row, and multipliers for the constraints, let g hold the
Lagrangian's coefficient on each value: q_i·a_i at a row. For K = F·F' and the penalty lam·‖f‖²,
the dual is

    maximize  −Σ q_i·ℓ*(y_i, a_i) − bound·multipliers − ‖F'g‖² / (4·lam)    subject to  Ψ'g = 0

with each a_i in the domain of the conjugate ℓ*.
"""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from convexreg._form.form import Form
from convexreg._form.program.atoms import rewritten, spelled
from convexreg._reductions.hull.formulations import gram_factors
from convexreg._reductions.hull.members import hull_of
from convexreg._runtime.arrays import EPS, Array
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel


class DualProblem(cp.Problem):
    """A ``cvxpy.Problem`` that prints with the names of its arrays."""

    def __str__(self) -> str:
        lines = [f"{self.objective.NAME:<10} {spelled(self.objective.expr)}"]
        for number, constraint in enumerate(self.constraints):
            lines.append(f"{'' if number else 'subject to':<10} {spelled(constraint)}")
        return "\n".join(lines)


def dual_problem(
    form: Form, unit: float = 1.0, constant: float = 0.0, sign: float = 1.0
) -> cp.Problem:
    """Its optimal value is sign·(unit·min P + constant). The rules must be finite."""
    if not all(rule.linear for rule in form.constraints):
        raise InputError(
            "dual() needs the constraints to be linear. Use to_cvxpy() for the primal."
        )
    shown = _squeezed if form.outputs == 1 else np.asarray
    a = cp.Variable(shown(form.y).shape, name="a")
    q = cp.Constant(shown(np.broadcast_to(form.weights, form.y.shape)), name="q")
    value = -cp.sum(cp.multiply(q, _conjugate(form, a)))
    coefficients = [cp.multiply(q, a)]
    if np.any(form.shift):
        shift = cp.Constant(shown(np.asarray(form.shift)), name="shift")
        value += cp.sum(cp.multiply(shift, coefficients[0]))
    conditions = _between(a, *map(shown, form.loss.slopes(form.y)))
    if not form.loss.separable:
        conditions.append(cp.sum(a, axis=1) == 0)

    for number, rule in enumerate(form.constraints):
        suffix = str(number) if len(form.constraints) > 1 else ""
        multipliers = cp.Variable(len(rule.bound), name=f"mu{suffix}")
        conditions += _between(multipliers, np.where(rule.equal, -np.inf, 0.0), np.inf)
        value -= cp.Constant(rule.bound, name=f"bound{suffix}") @ multipliers
        own = cp.Constant(rule.matrix.T, name=f"A{suffix}.T") @ multipliers
        coefficients.append(own if a.ndim == 1 else cp.reshape(own, (-1, form.outputs), order="F"))
    stack = cp.hstack if a.ndim == 1 else cp.vstack
    g = stack(coefficients) if len(coefficients) > 1 else coefficients[0]

    factors = gram_factors(form, _kernels(form))
    names = [f"F{number}.T" for number in range(len(factors))] if len(factors) > 1 else ["F.T"]
    images = [cp.Constant(F.T, name=name) @ g for F, name in zip(factors, names, strict=True)]
    penalty, limits = form.regularizer.conjugate_expression(images)
    of_offset, balance = _offset_terms(form, g)
    for term in (*penalty, *of_offset):
        value -= term
    if abs(unit - 1) > 16 * EPS:
        value = unit * value
    if constant:
        value = value + constant
    objective = cp.Maximize(value) if sign > 0 else cp.Minimize(-value)
    objective, *conditions = _named([objective, *conditions, *balance, *limits], shown(form.y))
    return DualProblem(objective, conditions)


def _squeezed(column: Array) -> Array:
    return np.asarray(column)[:, 0]


def _conjugate(form: Form, a: cp.Variable) -> cp.Expression:
    conjugate = form.loss.conjugate_expression(form.y.reshape(a.shape), a)
    if conjugate is None:
        raise InputError(
            f"dual() needs the conjugate of {form.loss!r} in CVXPY, which only the built-in losses "
            "have. Write the loss in a Program, or use to_cvxpy() for the primal."
        )
    return conjugate


def _between(variable: cp.Variable, lower: Array, upper: Array | float) -> list[cp.Constraint]:
    """The constraints lower ≤ variable ≤ upper, for the bounds that are finite."""
    conditions = []
    for name, limit in ("lower", lower), ("upper", np.broadcast_to(upper, variable.shape)):
        finite = np.isfinite(limit)
        if finite.any():
            entries = variable if finite.all() else variable[finite]
            values = limit if finite.all() else limit[finite]
            bound = values.flat[0] if np.ptp(values) == 0 else cp.Constant(values, name=name)
            conditions.append(entries >= bound if name == "lower" else entries <= bound)
    return conditions


def _kernels(form: Form) -> Sequence[Kernel]:
    """The kernel, or those that span the hull."""
    subsets = form.regularizer.subsets
    if any(each.bases.continuous or each.tasks is not None for each in subsets):
        raise InputError(
            "The dual has a constraint for each kernel of a hull, so dual() needs a finite one. "
            "List its kernels, as GaussianHull(low, high).grid(20) does, or use solution.kernel."
        )
    if not subsets:
        return [form.kernel]
    hull = hull_of(form)
    return hull.kernels_at(hull.first_parameters())


def _offset_terms(form: Form, g: cp.Expression) -> tuple[list[cp.Expression], list[cp.Constraint]]:
    """What a penalized offset costs the dual, and the equalities that a free one asks for."""
    frame = form.offset
    basis, linear, costs = frame.basis, frame.bound.linear, []
    if frame.absorbed.size:
        image = cp.Constant(frame.absorbed.T, name="Psi_penalized.T") @ g
        costs.append(cp.sum_squares(image) / (4 * form.lam))
        basis, linear = frame.normals, 2 * frame.rhs
    if not basis.size:
        return costs, []
    if basis.shape[1] == 1 and (basis == 1).all():
        total = cp.sum(g, axis=0)
    else:
        total = cp.Constant(basis.T, name="Psi.T") @ g
    if not linear.any():
        return costs, [total == 0]
    return costs, [total == (-form.lam * linear[:, None] if g.ndim == 2 else -form.lam * linear)]


def _named(trees: Sequence[cp.Constraint], y: Array) -> list[cp.Constraint]:
    """The constraints with each constant that equals the targets renamed "y", for printing."""

    def named(node: cp.Expression) -> cp.Expression | None:
        is_y = type(node) is cp.Constant and "[" in node.name() and np.array_equal(node.value, y)
        return cp.Constant(y, name="y") if is_y else None

    return rewritten(trees, named)
