"""The theory's equivalent forms of a problem, as experiments to run on your own.

Each function solves the problem as declared, solves the other form separately, and reports the
difference. The problem needs a fixed kernel, a positive ``lam``, and no constraints.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from convexreg._certify.judge import Graded
from convexreg._form.form import Form
from convexreg._form.offset_frame import OffsetFrame
from convexreg._form.variables import value, variable
from convexreg._gram.sites import Sites
from convexreg._routing import solving
from convexreg._runtime.arrays import EPS, Array, Matrix, require_instance
from convexreg._runtime.cvxpy_call import run
from convexreg._runtime.memory import require_memory
from convexreg._runtime.report import report
from convexreg._solvers.base import Settings
from convexreg._solvers.conic.primal import factor_gram
from convexreg.errors import ConvexRegError, InputError
from convexreg.kernels import Custom
from convexreg.offsets.spaces import BoundOffset, Span
from convexreg.problem import Problem, standard_form

if TYPE_CHECKING:
    import cvxpy as cp

__all__ = ["Equivalence", "absorbed_offset", "enlarged_kernel", "seminorm_form", "slack_form"]

_AGREEMENT = 1e-6
# What CVXPY and Clarabel spend on each entry of a dense constraint matrix, in bytes.
_ENTRY_BYTES = 120.0


@dataclass(frozen=True, eq=False, repr=False)
class Equivalence:
    """Two forms of one problem, each solved on its own.

    The optimal objective and f are compared, since they are unique where the offset may not be.

    Attributes
    ----------
    statement : str
        The result that is put to the test.
    holds : bool
        Whether ``difference`` and lam·distance² are both within a relative 1e-6 of P.
    objective, other_objective : float
        The least P of the problem as declared, and that of the other form, on the same scale.
    distance : float
        ‖f − f_other‖ in the kernel's norm.
    quantities : mapping
        What the statement speaks of, by name, such as "C".

    Examples
    --------
    >>> from convexreg import equivalences, kernels, networks
    >>> X, y = [0.0, 1.0, 2.0, 3.0], [-1, 1, -1, -1]
    >>> problem = networks.svm(X, y, kernel=kernels.Gaussian(1.0), C=10)
    >>> equivalences.slack_form(problem).difference < 1e-8
    True
    """

    statement: str
    holds: bool
    objective: float
    other_objective: float
    distance: float
    quantities: Mapping[str, Any]

    @property
    def difference(self) -> float:
        """The distance between ``objective`` and ``other_objective``."""
        return abs(self.objective - self.other_objective)

    def __repr__(self) -> str:
        fields = [
            ("statement", self.statement),
            ("objective", f"{self.objective:.10g}"),
            ("in the other form", f"{self.other_objective:.10g}"),
            ("difference", f"{self.difference:.1e}"),
            ("‖f − f_other‖", f"{self.distance:.1e}"),
            *self.quantities.items(),
        ]
        return report(f"Equivalence: the two forms {'agree' if self.holds else 'DIFFER'}", fields)


def seminorm_form(problem: Problem) -> Equivalence:
    """Theorem 17: a free offset is the penalty lam·‖Qs‖² on the whole function s = f + g.

    ‖Qs‖ is the least ‖f‖ for which s − f is an offset. The other form has no offset variable,
    and its Qs is the optimal f. It goes through dense matrices, which suits a few hundred rows.

    Parameters
    ----------
    problem : Problem
        With a fixed kernel, a positive ``lam``, no constraints, and an offset with no penalty.

    Returns
    -------
    Equivalence
        ``quantities`` has "‖f‖" and "‖Qs‖".

    Examples
    --------
    >>> from convexreg import equivalences, kernels, networks
    >>> X, y = [0.0, 1.0, 2.0, 3.0], [-1, 1, -1, -1]
    >>> problem = networks.svm(X, y, kernel=kernels.Gaussian(1.0), C=10)
    >>> found = equivalences.seminorm_form(problem)
    >>> found.holds, round(found.quantities["‖Qs‖"], 3)
    (True, 2.274)
    """
    import cvxpy as cp

    form = _with_free_offset(problem)
    what = f"The seminorm form on {form.rows:,} rows"
    require_memory(2 * _ENTRY_BYTES * form.outputs * form.rows**2, what, "Use fewer rows")
    declared = _solved(form)
    factor = factor_gram(form)[0]
    s = cp.Variable(form.y.shape)
    theta = variable(factor.shape[1], form.outputs)
    # s − f is an offset exactly when every vector orthogonal to the offsets annihilates it.
    complement = linalg.null_space(form.offset.normals.T).T
    conditions = [complement @ s == (complement @ factor) @ theta] if len(complement) else []
    risk = cp.sum(cp.multiply(form.weights, form.loss.expression(form.y, s)))
    least = _minimum(form.rows * (risk + form.lam * _square(theta)), conditions) / form.rows
    return _compared(
        "Theorem 17: a free offset equals the seminorm penalty lam·‖Qs‖² on s = f + g.",
        declared,
        least,
        float(np.linalg.norm(value(theta) - factor.T @ declared.candidate.coef)),
        {"‖f‖": declared.evaluation.norm, "‖Qs‖": float(np.linalg.norm(value(theta)))},
    )


def enlarged_kernel(problem: Problem) -> Equivalence:
    """Theorem 17: adding h(x)·h(x′) to the kernel changes no solution, if h is a free offset.

    The other form adds such a term for each h in an orthonormal basis of the offset.

    Parameters
    ----------
    problem : Problem
        With a fixed kernel, a positive ``lam``, no constraints, and an offset with no penalty.

    Returns
    -------
    Equivalence
        ``quantities`` has ``"|Σ c·h|"``, the other solution's largest coordinate along h: 0.

    Examples
    --------
    >>> from convexreg import equivalences, kernels, networks
    >>> X, y = [0.0, 1.0, 2.0, 3.0], [-1, 1, -1, -1]
    >>> problem = networks.svm(X, y, kernel=kernels.Gaussian(1.0), C=10)
    >>> found = equivalences.enlarged_kernel(problem)
    >>> found.holds, round(found.quantities["|Σ c·h|"], 6)
    (True, 0.0)
    """
    form = _with_free_offset(problem)
    declared = _solved(form)
    other = _solved(_enlarged(form, form.offset.free))
    coef = other.candidate.coef
    return _compared(
        "Theorem 17: adding h(x)·h(x′) to the kernel, for free offsets h, changes no solution.",
        declared,
        other.certificate.primal,
        math.sqrt(form.joint.square(coef - declared.candidate.coef)),
        {"|Σ c·h|": float(np.abs(form.offset.normals.T @ coef).max())},
    )


def absorbed_offset(problem: Problem) -> Equivalence:
    """Theorem 18: the penalty lam·b² on the intercept is the kernel K + 1 with no offset.

    In general, lam·d'Rd with R positive definite is K + ψ(x)'R⁻¹ψ(x′).

    Parameters
    ----------
    problem : Problem
        With a fixed kernel, a positive ``lam``, no constraints, and a squared offset penalty.

    Returns
    -------
    Equivalence
        ``quantities`` has the declared "offset", and the "offset from c": b = Σc, or d = R⁻¹Ψ'c.

    Examples
    --------
    >>> from convexreg import equivalences, kernels, networks
    >>> X, y = [0.0, 1.0, 2.0, 3.0], [-1, 1, -1, -1]
    >>> problem = networks.modified_svm(X, y, kernel=kernels.Gaussian(1.0), C=10)
    >>> found = equivalences.absorbed_offset(problem)
    >>> found.holds, round(found.quantities["offset from c"], 3)
    (True, -0.445)
    """
    form = _plain_form(problem)
    frame = form.offset
    if frame.rhs.size or frame.bound.linear.any() or not frame.penalized.size:
        raise InputError(
            f"Theorem 18 needs an offset that is wholly under a squared penalty, got "
            f'{problem.offset!r}. Use offsets.Constant("square"), as networks.modified_svm does.'
        )
    no_offset = OffsetFrame.of(
        BoundOffset.free(Span()), np.zeros((form.rows, 0)), form.weights[:, 0]
    )
    declared = _solved(form)
    other = _solved(_enlarged(form, frame.penalized).observing(offset=no_offset))
    coef = other.candidate.coef

    def shown(offset: Array) -> Array | float:
        values = standard_form(problem)[1].shown(frame.bound.space.to_declared() @ offset)
        return values.item() if values.size == 1 else values

    return _compared(
        "Theorem 18: the penalty lam·b² equals the kernel K + 1 with no offset, and b = Σc.",
        declared,
        other.certificate.primal,
        math.sqrt(form.joint.square(coef - declared.candidate.coef)),
        {
            "offset": shown(declared.candidate.offset),
            "offset from c": shown(frame.penalized @ (frame.absorbed.T @ coef)),
        },
    )


def slack_form(problem: Problem) -> Equivalence:
    """The textbook form: minimize ½‖f‖² + C·Σ s_i·ξ_i, with slack variables ξ in place of the loss.

    For the hinge loss the conditions are y_i·u_i ≥ 1 − ξ_i and ξ_i ≥ 0. With weights s_i that sum
    to S, C = 1 / (2·lam·S), and the minimum is P / (2·lam). It goes through dense matrices,
    which suits a few hundred rows.

    Parameters
    ----------
    problem : Problem
        With a fixed kernel, a positive ``lam``, no constraints, and any offset.

    Returns
    -------
    Equivalence
        ``quantities`` has "C" and the other form's "minimum".

    Examples
    --------
    >>> from convexreg import equivalences, kernels, networks
    >>> X, y = [0.0, 1.0, 2.0, 3.0], [-1, 1, -1, -1]
    >>> problem = networks.svm(X, y, kernel=kernels.Gaussian(1.0), C=10)
    >>> found = equivalences.slack_form(problem)
    >>> found.holds, round(found.quantities["C"], 6)
    (True, 10.0)
    """
    import cvxpy as cp

    form = _plain_form(problem)
    frame = form.offset
    total = float(standard_form(problem)[1].sample.weights.sum())
    C = 1 / (2 * form.lam * total)
    declared = _solved(form)
    factor = factor_gram(form)[0]
    theta = variable(factor.shape[1], form.outputs)
    beta = variable(frame.normals.shape[1], form.outputs)  # The free part of the offset.
    gamma = variable(frame.absorbed.shape[1], form.outputs)  # Its part under a squared penalty.
    u = cp.Variable(form.y.shape)
    costs, conditions = _slacks(form, u)
    conditions.append(
        u == factor @ theta + frame.normals @ beta + frame.absorbed @ gamma + form.shift
    )
    penalty = (_square(theta) + _square(gamma)) / 2 + cp.sum(frame.rhs @ beta)
    cost = penalty + C * cp.sum(cp.multiply(total * form.weights, costs))
    # Solvers' tolerances are partly absolute, so they get a cost whose size does not follow C.
    scale = 2 * form.lam * form.rows
    least = _minimum(scale * cost, conditions) / scale
    return _compared(
        f"The form {_textbook(form)} with slack variables ξ has the minimum P / (2·lam).",
        declared,
        2 * form.lam * least,
        float(np.linalg.norm(value(theta) - factor.T @ declared.candidate.coef)),
        {"C": C, "minimum": least},
    )


def _textbook(form: Form) -> str:
    """The slack form's objective as textbooks write it, for printing."""
    bound = form.offset.bound
    terms = ["½‖f‖²"]
    if bound.root.size:
        constant = form.offset.basis.shape[1] == 1 and np.ptp(form.offset.basis) == 0
        terms.append("½b²" if constant else "½d'Rd")
    if bound.linear.any():
        terms.append("½b")
    weight = "s·" if np.ptp(form.weights) > 0 else ""
    return " + ".join([*terms, f"C·Σ {weight}{_slack_cost(form)}"])


def _slack_cost(form: Form) -> str:
    """A row's cost, in the slack variables of ``_slacks``."""
    if not form.loss.piecewise_quadratic:
        return "ξ"
    slopes = np.abs(form.loss.slopes(form.y))
    linear = slopes[(slopes > 0) & (slopes < np.inf)]
    has_square = form.loss.dual_pieces(form.y).softness
    if not linear.size:
        return "ξ²"
    if (linear == 1).all():
        return "(ξ² + ξ)" if has_square else "ξ"
    return "(ξ² + slope·ξ′)" if has_square else "slope·ξ"


def _slacks(form: Form, u: "cp.Variable") -> tuple["cp.Expression", list["cp.Constraint"]]:
    """Each row's cost in slack variables, and their constraints, which are linear if possible."""
    import cvxpy as cp

    if not form.loss.piecewise_quadratic:
        slack = cp.Variable(u.shape)
        return slack, [form.loss.expression(form.y, u) <= slack]
    pieces = form.loss.dual_pieces(form.y)
    lowest, highest = form.loss.slopes(form.y)
    error = u - pieces.target
    costs = np.zeros(u.shape)
    conditions = []
    if pieces.softness:  # Part of the error is paid for quadratically.
        squared = cp.Variable(u.shape)
        error = error - squared
        costs = cp.square(squared) / (2 * pieces.softness)
    for side, slope in ((1, highest), (-1, -lowest)):
        # With slope 0 this side is unconstrained, and with an infinite slope it allows no slack.
        slack = cp.Variable(u.shape, nonneg=True)
        has_slack = (slope > 0) & (slope < np.inf)
        costs = costs + cp.multiply(np.where(has_slack, slope, 1.0), slack)
        if slope.any():
            excess = side * error - cp.multiply(has_slack.astype(float), slack)
            conditions.append(excess[slope > 0] <= pieces.width)
    return costs, conditions


def _plain_form(problem: Problem) -> Form:
    require_instance("problem", problem, Problem, "networks.svm(X, y, kernel=kernel, C=1)")
    form = standard_form(problem)[0]
    if form.constraints or form.hard or not form.regularizer.strongly_convex:
        raise InputError(
            "The equivalences are for a fixed kernel, lam > 0 and no constraints. Declare the "
            "problem with solution.kernel and solution.lam, and without constraints."
        )
    return form


def _with_free_offset(problem: Problem) -> Form:
    form = _plain_form(problem)
    frame = form.offset
    if frame.penalized.size or frame.bound.linear.any() or not frame.rhs.size:
        raise InputError(
            f"Theorem 17 needs an offset with no penalty, got {problem.offset!r}. Use one such as "
            "offsets.Constant() or offsets.Polynomial(1)."
        )
    return form


def _enlarged(form: Form, mixing: Array) -> Form:
    """The form with Σ h(x)·h(x′) added to its kernel, for the offset functions h = ψ·mixing."""

    def functions(X: Matrix) -> Array:
        return form.offset.bound.space.at(Sites(X)) @ mixing

    return form.with_kernel(form.kernel + Custom(lambda X, Z: functions(X) @ functions(Z).T))


def _solved(form: Form) -> Graded:
    settings = Settings(solving.tolerance(form, None))
    outcome = solving.solve(form, "auto", settings)
    solving.warn_if_doubtful(outcome, settings, stacklevel=3)
    return outcome.graded


def _square(values: "cp.Expression") -> "cp.Expression | float":
    import cvxpy as cp

    return cp.sum_squares(values) if values.size else 0.0


def _minimum(cost: "cp.Expression", conditions: list["cp.Constraint"]) -> float:
    import cvxpy as cp

    problem = cp.Problem(cp.Minimize(cost), conditions)
    failure = run(problem, "CLARABEL", 1e-11)
    if failure:
        raise ConvexRegError(
            f"Clarabel failed on the other form: {failure}. Standardize the data, or raise lam."
        )
    return float(problem.value)


def _compared(
    statement: str, declared: Graded, other: float, distance: float, quantities: dict[str, Any]
) -> Equivalence:
    form = declared.form
    objective = declared.certificate.primal
    at_zero = float((form.weights * form.loss.value(form.y, np.zeros(form.y.shape))).sum())
    # A perfect fit has P = 0, so a small share of the zero model's loss sets the scale there.
    perfect = abs(objective) <= EPS * at_zero < math.inf
    allowed = _AGREEMENT * (1e-4 * at_zero if perfect else abs(objective))
    holds = max(abs(objective - other), form.lam * distance**2) <= allowed
    return Equivalence(statement, holds, objective, other, distance, quantities)
