"""The duality gap of a candidate, and the certificate that follows from it.

For any feasible dual point v, with subgradients a, P − D(v) is a sum of terms that are never
negative, so that nothing cancels:

    Σ q_i·[ℓ(u_i) + ℓ*(a_i) − a_i·u_i] + lam·‖f − f_v‖² + lam·‖γ − absorbed' v‖² + the rules' slack
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from convexreg._core.dual_set import feasible_dual
from convexreg._core.form import Candidate, Form
from convexreg._runtime.arrays import EPS, Array
from convexreg.certificate import Certificate
from convexreg.constraints.base import ConvexSet
from convexreg.constraints.shape_rule import ShapeRule
from convexreg.kernels.nystrom import Projected


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's values, with bounds on their rounding errors."""

    #: f at all the sites, and f + g.
    kernel_values: Array
    values: Array
    rounding: Array
    #: u, at the training rows.
    fitted: Array
    losses: Array
    norm: float
    objective: float

    @classmethod
    def of(cls, form: Form, coef: Array, offset: Array) -> "Evaluation":
        kernel_values, basis = form.apply(coef), form.offset.basis
        values = kernel_values + basis @ offset
        terms = form.rounding_scale(coef) + np.abs(basis) @ np.abs(offset)
        fitted = values[: form.rows] + form.shift
        losses = form.loss.value(form.y, fitted)
        square = max(float((coef * kernel_values).sum()), 0.0)
        objective = float((form.weights * losses).sum())
        if form.max_norm is None:
            objective += form.lam * (square + form.offset.penalty(offset))
        return cls(kernel_values, values, EPS * terms, fitted, losses, math.sqrt(square), objective)


@dataclass(frozen=True, eq=False)
class Graded:
    """A candidate, with its dual point made feasible, and its certificate."""

    candidate: Candidate
    evaluation: Evaluation
    certificate: Certificate
    subgradients: Array
    feasible: bool
    #: The part of the gap that allows for rounding errors in the fitted values.
    rounding_gap: float

    @property
    def form(self) -> Form:
        return self.candidate.form

    def beats(self, other: "Graded | None") -> bool:
        def rank(graded: Graded) -> tuple[bool, bool, float]:
            return not graded.certificate.optimal, not graded.feasible, graded.certificate.gap

        return other is None or rank(self) < rank(other)


def grade(candidate: Candidate, tol: float) -> Graded:
    """Judge a candidate from the form and its coefficients alone."""
    with np.errstate(over="ignore", invalid="ignore"):
        return _grade(candidate, tol)


def _grade(given: Candidate, tol: float) -> Graded:
    form = given.form
    at = Evaluation.of(form, given.coef, given.offset)
    repaired = feasible_dual(form, given.dual, given.multipliers)
    candidate = replace(given, dual=repaired[0], multipliers=repaired[1]) if repaired else given
    subgradients = np.clip(-candidate.dual / form.dual_scale, *form.loss.slopes(form.y)) + 0.0
    dual_coef = form.expand(candidate.dual, candidate.multipliers)

    slack, padded_slack = _loss_slack(form, at, subgradients)
    distance = _distance(form, candidate.coef - dual_coef, at.objective)
    gap = float((form.weights * padded_slack).sum()) + _offset_gap(candidate, dual_coef)
    for rule, span, multipliers in zip(
        form.constraints, form.spans[1:], candidate.multipliers, strict=True
    ):
        gap += rule.slack(multipliers, at.values[span])
        gap += float((np.abs(rule.pull(multipliers)) * at.rounding[span]).sum())
    norm_gap, growth = _norm_gap(form, at, dual_coef, distance, tol)
    gap = gap + norm_gap if repaired and not math.isnan(gap + norm_gap) else math.inf

    floor = _objective_rounding(form, at, given.offset)
    if not (given.coef.any() or given.offset.any() or at.objective):
        # The zero model's P is exactly 0, and only the dual point's own rounding is left.
        floor += form.lam * float(((16 * EPS * form.norms @ np.abs(dual_coef)) ** 2).sum())
    if gap > max(tol * abs(at.objective), floor):
        gap = min(gap, _gap_to_zero_dual(form, at))
    relative = 0.0 if gap <= floor else _relative(gap, at.objective)
    excess, feasible = _excess(candidate, at, tol)
    numerical = (
        any(isinstance(rule, ConvexSet) for rule in form.constraints)
        or not form.loss.exact_conjugate
    )
    own = form.offset.basis.T @ form.expand(given.dual, given.multipliers)
    root, linear = form.offset.bound.root, form.offset.bound.linear[:, None]
    certificate = Certificate(
        optimal=feasible and relative <= tol,
        primal=at.objective,
        dual=at.objective - gap if gap < math.inf else -math.inf,
        gap=gap,
        relative_gap=relative,
        error_bound=math.sqrt(gap / growth) if growth and feasible else math.inf,
        subgradient_residual=max(float(slack.max()), 0.0),
        representer_residual=distance,
        offset_residual=float(
            np.abs(own - root.T @ root @ given.offset - linear / 2).max(initial=0)
        ),
        constraint_residual=excess,
        rigorous=form.noise <= EPS and not numerical,
        tol=tol,
        note=_note(form),
    )
    rounding_gap = float((form.weights * (padded_slack - slack)).sum())
    return Graded(candidate, at, certificate, subgradients, feasible, rounding_gap)


def _loss_slack(form: Form, at: Evaluation, subgradients: Array) -> tuple[Array, Array]:
    """Each row's Fenchel-Young slack, and its largest value within the rounding error of u."""
    slack = form.loss.fenchel_young_gap(form.y, at.fitted, subgradients)
    moves = at.rounding[: form.rows], -at.rounding[: form.rows]
    if form.loss.exact_conjugate:
        moved = [
            form.loss.fenchel_young_gap(form.y, at.fitted + move, subgradients) for move in moves
        ]
    else:  # Spares two more searches for the conjugate.
        rises = (
            form.loss.value(form.y, at.fitted + m) - at.losses - subgradients * m for m in moves
        )
        moved = [slack + np.where(np.isfinite(rise), rise, 0.0) for rise in rises]
    return slack, np.maximum(np.maximum(*moved), np.maximum(slack, 0.0))


def _distance(form: Form, difference: Array, objective: float) -> float:
    """A bound on ‖f − f_v‖; the triangle inequality spares a product when that is enough."""
    square = float(((form.norms @ np.abs(difference)) ** 2).sum())
    if form.lam * square > EPS * abs(objective):
        square = min(square, form.square(difference))
    return math.sqrt(square)


def _offset_gap(candidate: Candidate, dual_coef: Array) -> float:
    frame, offset = candidate.form.offset, candidate.offset
    gamma = frame.bound.root @ offset
    # The equalities hold to rounding only, and what is left of them counts against the model.
    missing = frame.basis.T @ dual_coef - frame.bound.linear[:, None] / 2
    leftover = abs(float((missing * (offset - frame.penalized @ gamma)).sum()))
    return candidate.form.lam * (
        float(((gamma - frame.absorbed.T @ dual_coef) ** 2).sum()) + 2 * leftover
    )


def _norm_gap(
    form: Form, at: Evaluation, dual_coef: Array, distance: float, tol: float
) -> tuple[float, float]:
    """The kernel's share of the gap, and a ``growth`` with growth·‖f − f*‖² ≤ gap."""
    if form.hull is None and form.max_norm is None:
        return form.lam * distance**2, form.lam
    square = form.square(dual_coef)
    if form.max_norm is not None and at.norm < form.max_norm / 1.01:
        square = min(square, _square_of_merged(form, dual_coef))
    largest = square
    if form.hull is not None:
        accuracy = tol * abs(at.objective) / (8 * form.lam)
        largest = max(form.hull.largest_alignment(form.sites, dual_coef, accuracy), square)
    if form.max_norm is None:
        own = min(max(float((dual_coef * form.apply(dual_coef)).sum()), 0.0), square)
        return form.lam * (distance**2 + largest - own), 0.0
    reached = float((dual_coef * at.kernel_values).sum())
    gap = 2 * form.lam * abs(form.max_norm * math.sqrt(largest) - reached)
    # Both f and f* are within √(gap / multiplier) of the dual point's function.
    multiplier = form.lam * math.sqrt(square) / form.max_norm
    binding = form.hull is None and at.norm >= form.max_norm * (1 - 1e-4)
    return gap, multiplier / 4 if binding else 0.0


def _square_of_merged(form: Form, coef: Array) -> float:
    """``form.square`` with equal rows added up first. Under a slack bound they cancel to 0."""
    merged = coef.copy()
    merged[: form.rows] = 0.0
    np.add.at(merged, form.gram.first_equal, coef[: form.rows])
    return (math.sqrt(form.square(merged)) + EPS * float((form.norms @ np.abs(coef)).sum())) ** 2


def _gap_to_zero_dual(form: Form, at: Evaluation) -> float:
    """The gap to the dual point 0, which proves a perfect fit optimal."""
    lowest, highest = form.loss.slopes(form.y)
    if form.offset.bound.linear.any() or (lowest > 0).any() or (highest < 0).any():
        return math.inf
    slack = _loss_slack(form, at, np.zeros(form.y.shape))[1]
    penalty = at.objective - float((form.weights * at.losses).sum())
    gap = float((form.weights * slack).sum()) + max(penalty, 0.0)
    return math.inf if math.isnan(gap) else gap


def _objective_rounding(form: Form, at: Evaluation, offset: Array) -> float:
    """The change in P when each fitted value moves by a few units in the last place."""
    size = np.abs(at.fitted) + np.abs(form.shift)
    typical = (form.weights * size).sum(axis=0) / form.weights.sum()

    def change(terms: Array) -> float:
        # The cap stops huge terms that cancel each other from excusing a large gap.
        move = 4 * EPS * (size + typical + np.minimum(terms, 64 * typical))
        up, down = (
            np.abs(form.loss.value(form.y, at.fitted + m) - at.losses) for m in (move, -move)
        )
        total = float((form.weights * np.maximum(up, down)).sum())
        return total if math.isfinite(total) else 0.0

    # A perfect fit has no penalty under max_norm, so all that is left of P is f's rounding.
    if form.max_norm is not None:
        whole = change(at.rounding[: form.rows] / EPS)
        if abs(at.objective) <= whole:
            return whole
    return change(np.abs(form.offset.basis[: form.rows]) @ np.abs(offset))


def _relative(gap: float, primal: float) -> float:
    return gap / max(abs(primal), abs(primal - gap)) if gap < math.inf else math.inf


def _excess(candidate: Candidate, at: Evaluation, tol: float) -> tuple[float, bool]:
    """The most by which a constraint is broken, and whether each is within its allowance."""
    form = candidate.form
    pairs = [(0.0, 0.0)]
    if form.max_norm is not None:
        pairs.append((at.norm - form.max_norm, 16 * EPS * form.max_norm))
    for rule, span in zip(form.constraints, form.spans[1:], strict=True):
        rounding = 8 * float(at.rounding[span].max())
        if isinstance(rule, ShapeRule):
            pairs.append((rule.excess_anywhere(candidate.function, form.kernel, at.norm), rounding))
        else:
            size = max(float(np.abs(at.values).max()), float(np.abs(form.y).max()))
            gain = float(abs(rule.matrix).sum(axis=1).max())
            pairs.append((rule.excess(at.values[span]), gain * min(tol, 1e-8) * size))
    return max(excess for excess, _ in pairs), all(excess <= limit for excess, limit in pairs)


def _note(form: Form) -> str:
    if any(isinstance(part, Projected) for part in form.kernel.subkernels()):
        return "exact for the Nyström problem, not for the full kernel"
    return "covers every kernel of the hull, and bounds the objective only" if form.hull else ""
