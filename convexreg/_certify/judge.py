"""The duality gap of a candidate, and the certificate that follows from it.

For any feasible dual point v, with subgradients a, P − D(v) is a sum of terms that are never
negative, so that nothing cancels:

    Σ q_i·[ℓ(u_i) + ℓ*(a_i) − a_i·u_i] + lam·‖f − f_v‖² + lam·‖γ − absorbed' v‖² + the rules' slack
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from convexreg._certify import conditions
from convexreg._certify.caveats import assumptions, basis_errors, inexact_objective, on_the_floor
from convexreg._certify.conditions import Breaches
from convexreg._certify.evaluation import IN_QUADRATURE, ONE_PROBLEM, Evaluation, Sums
from convexreg._certify.far_rows import far_rows_gap
from convexreg._certify.floor import rounding_floor
from convexreg._certify.tolerances import STRICT, is_known, relative_gap
from convexreg._form.candidate import Candidate
from convexreg._form.dual_set import feasible_dual
from convexreg._form.form import Form
from convexreg._form.regularizers import KernelRange
from convexreg._form.stack import Stack
from convexreg._runtime.arrays import EPS, RESOLUTION, Array
from convexreg.certificate import Certificate
from convexreg.offsets.expansion import Expansion


@dataclass(frozen=True, eq=False)
class Graded:
    """A candidate, with its dual point made feasible, and its certificate."""

    #: The declared form, completed by the candidate's choices.
    form: Form
    candidate: Candidate
    evaluation: Evaluation
    certificate: Certificate
    subgradients: Array
    #: The conditions of each rule, followed by those of lam = 0 and of max_norm.
    breaches: tuple[Breaches, ...]
    #: The part of the gap that allows for rounding errors.
    rounding_gap: float

    @property
    def feasible(self) -> bool:
        """Whether the model is proved to meet the constraints."""
        return all(each.met for each in self.breaches)

    @property
    def broken(self) -> bool:
        """Whether the model surely violates a constraint. If rounding hides that, it is False."""
        return any(each.broken for each in self.breaches)

    @property
    def function(self) -> Expansion:
        return self.form.function(self.candidate.coef, self.candidate.offset)

    def beats(self, other: "Graded | None") -> bool:
        return other is None or self._rank() < other._rank()

    def _rank(self) -> tuple[bool, bool, bool, float]:
        certificate = self.certificate
        # At lam = 0 the gap says nothing of how well the rows are fitted.
        if not self.feasible and (self.form.hard or not self.broken):
            return True, True, self.broken, certificate.constraint_residual
        return not certificate.optimal, not self.feasible, self.broken, certificate.gap


@np.errstate(over="ignore", invalid="ignore")
def grade(declared: Form, given: Candidate, tol: float) -> Graded:
    """Judge a solver's numbers against the problem as it was declared."""
    form = given.completed(declared)
    given = replace(given, lam=form.lam, kernel=form.kernel)
    at = Evaluation.of(form, given.coef, given.offset)
    repaired = feasible_dual(form, given.dual, given.multipliers)
    candidate = replace(given, dual=repaired[0], multipliers=repaired[1]) if repaired else given
    dual_coef = form.expand(candidate.dual, candidate.multipliers)

    breaches = (
        *conditions.of_the_rules(form, candidate, at, tol),
        *conditions.of_the_rows(form, at),
        *conditions.of_the_norm(form, candidate.coef, at),
    )
    of_basis = None
    if form.offset.bound.noise:
        of_basis = basis_errors(form.offset, given.offset, conditions.target_spreads(form))
    if of_basis is not None:
        at = replace(at, rounding=at.rounding + of_basis)

    rows = _row_terms(form, at, candidate.dual, given.offset, dual_coef)
    distance = _distance(form, candidate.coef - dual_coef, at.objective)
    norm_gap, growth = form.regularizer.gap(_Pairing(form, at, dual_coef, at.norm, distance, tol))
    gap = rows.gap + _rules_gap(form, at, candidate.multipliers) + norm_gap
    gap += far_rows_gap(form, dual_coef, at.objective)
    gap *= 1 + STRICT  # Its own terms are rounded too, which shows where it is far above P.
    residue = form.offset.residue
    if not repaired or math.isnan(gap) or (residue and not residue.is_noise_to(dual_coef)):
        gap = math.inf
    rounding_gap = float((form.weights * (rows.padded_slack - rows.slack)).sum())
    error = _objective_error(form, at, given.coef, rows.subgradients)
    # In these two cases rounding changes the space of functions, and so min P, to first order.
    moves_optimum = of_basis is not None or _is_off_the_centres(form, given.coef)
    is_precise = is_known(at.objective, error)
    if not is_precise:
        is_precise = is_known(at.objective, _likely_error(form, at, given.coef, rows.subgradients))
    if gap < math.inf and (moves_optimum or not is_precise):
        gap += error
        rounding_gap += error

    assumed = list(assumptions(form))
    notes = [*assumed, form.regularizer.note]
    relative = relative_gap(gap, at.objective)
    if relative > tol:
        gap = min(gap, _gap_to_zero_dual(form, given, at))
        relative = relative_gap(gap, at.objective)
    if relative > tol:
        floor = rounding_floor(form, given, at, dual_coef, tol)
        if gap <= floor:
            relative = 0.0
            notes.append(on_the_floor(floor, at.objective))
    elif error > tol * abs(at.objective) > 0:
        notes.append(inexact_objective(error / abs(at.objective)))

    feasible = all(each.met for each in breaches)
    if form.hard and form.loss.targets == "real":
        growth = 0.0  # The optimum may be far from that of targets one rounding error away.
    lower = at.objective - gap - error
    certificate = Certificate(
        optimal=feasible and relative <= tol,
        primal=at.objective,
        dual=-math.inf if math.isnan(lower) else lower,
        gap=gap,
        relative_gap=relative,
        error_bound=math.sqrt(gap / growth) if growth and feasible else math.inf,
        subgradient_residual=max(float(rows.slack.max()), 0.0),
        representer_residual=distance,
        offset_residual=_offset_residual(form, given),
        constraint_residual=max((each.largest for each in breaches), default=0.0),
        rigorous=not assumed,
        tol=tol,
        note="; ".join(filter(None, notes)),
    )
    return Graded(form, candidate, at, certificate, rows.subgradients, breaches, rounding_gap)


def weakness(certificate: Certificate) -> tuple[bool, bool, bool, float]:
    """A key that is largest for the certificate that proves the least."""
    size = max(abs(certificate.primal), abs(certificate.primal - certificate.gap))
    on_floor = certificate.optimal and certificate.gap > certificate.tol * size
    gap = certificate.gap if on_floor else certificate.relative_gap
    return not certificate.optimal, on_floor, not certificate.rigorous, gap


def weakest(certificates: Sequence[Certificate]) -> Certificate:
    """The certificate to show for several problems. It is rigorous only if all of them are."""
    worst = max(certificates, key=weakness)
    doubtful = next((each for each in certificates if not each.rigorous), None)
    if doubtful is None or not worst.rigorous:
        return worst
    note = "; ".join(filter(None, [worst.note, doubtful.note]))
    return replace(worst, rigorous=False, note=note)


@dataclass(frozen=True, eq=False)
class StackGrades:
    """The verdict on each problem of a stack."""

    optimal: Array
    evaluation: Evaluation
    subgradients: Array
    #: The certificate with the largest relative gap among some problems, if there are any.
    worst: Callable[[Array], Certificate | None]


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def grade_stack(stack: Stack, dual: Array, intercepts: Array, tol: float) -> StackGrades:
    """Judge many problems at once, by ``grade``'s terms. Each model's coefficients are its dual.

    No point is repaired and no rounding excused, so one that fails here may still pass ``grade``.
    """
    form: Any = stack
    at = Evaluation.of(form, dual, intercepts, stack)
    terms = _row_terms(form, at, dual, intercepts, dual, stack)
    norm_gap, growth = form.regularizer.gap(_Pairing(form, at, dual, at.norm, 0.0, tol))
    gaps = terms.gap + norm_gap
    primals = np.asarray(at.objective)
    errors = _objective_error(form, at, dual, terms.subgradients, stack)
    relative = gaps / np.maximum(np.abs(primals), np.abs(primals - gaps))
    optimal = stack.is_feasible(dual) & (relative <= tol) & is_known(primals, errors)

    def worst(among: Array) -> Certificate | None:
        k = int(np.where(among, relative, -np.inf).argmax())
        if not among[k]:
            return None
        assumed = list(assumptions(stack.form))
        imbalance = stack.offset.imbalance(dual).reshape(stack.totals.shape)[k]
        rows = slice(stack.gram.bounds[k], stack.gram.bounds[k + 1])
        gap, primal = float(gaps[k]), float(primals[k])
        return Certificate(
            optimal=bool(optimal[k]),
            primal=primal,
            dual=primal - gap - float(errors[k]),
            gap=gap,
            relative_gap=float(relative[k]),
            error_bound=math.sqrt(gap / growth),
            subgradient_residual=max(float(terms.slack[rows].max()), 0.0),
            representer_residual=0.0,
            offset_residual=max(map(abs, imbalance.tolist())),
            constraint_residual=0.0,
            rigorous=not assumed,
            tol=tol,
            note="; ".join(assumed),
        )

    return StackGrades(optimal, at, terms.subgradients, worst)


class _RowTerms(NamedTuple):
    subgradients: Array
    #: Each row's Fenchel-Young slack, and its largest value within the rounding error of u.
    slack: Array
    padded_slack: Array
    #: The part of the gap that comes from the loss and the offset; for a stack, an array.
    gap: Any


def _row_terms(
    form: Form,
    at: Evaluation,
    dual: Array,
    offset: Array,
    dual_coef: Array,
    sums: Sums = ONE_PROBLEM,
) -> _RowTerms:
    lowest, highest = form.loss.slopes(form.y)
    subgradients = np.minimum(np.maximum(-dual / form.dual_scale, lowest), highest) + 0.0
    slack, padded = _loss_slack(form, at, subgradients)
    gap = sums.over_rows(form.weights * padded) + _offset_gap(form, at, offset, dual_coef, sums)
    return _RowTerms(subgradients, slack, padded, gap)


def _rules_gap(form: Form, at: Evaluation, multipliers: tuple[Array, ...]) -> float:
    """The constraints' complementary slackness, with the rounding errors of their values."""
    gap = 0.0
    for rule, span, own in zip(form.constraints, form.spans[1:], multipliers, strict=True):
        gap += rule.slack(own, at.values[span])
        gap += float((np.abs(rule.adjoint(own)) * at.rounding[span]).sum())
    return gap


def _objective_error(
    form: Form, at: Evaluation, coef: Array, subgradients: Array, sums: Sums = ONE_PROBLEM
) -> Any:
    """The rounding error that primal − gap, the reported dual value, takes from computing P.

    In that difference ℓ(u) cancels, so an error δ in the values counts as q·a·δ + lam·c·δ.
    """
    in_rows = np.abs(subgradients) * at.rounding[: form.rows] + RESOLUTION * np.abs(at.losses)
    of_risk = sums.over_rows(form.weights * in_rows)
    of_square = sums.over_rows(np.abs(coef) * at.rounding) + RESOLUTION * at.norm**2
    of_penalty = form.regularizer.value_error(at.norm**2, of_square)
    return of_risk + of_penalty + RESOLUTION * abs(at.objective)


def _likely_error(form: Form, at: Evaluation, coef: Array, subgradients: Array) -> float:
    """The error of P if those of the rows are independent, apart from each value's last digit.

    ``_objective_error`` gives them all one sign, which can overstate their sum √rows times.
    """
    last_digits = EPS / 2 * form.weights * np.abs(subgradients * at.fitted)
    return _objective_error(form, at, coef, subgradients, IN_QUADRATURE) + float(last_digits.sum())


def _is_off_the_centres(form: Form, coef: Array) -> bool:
    """Whether a Nyström model has terms at other sites than its centres."""
    if not (form.constraints and form.kernel.uses_centres()):
        return False
    kernel = form.kernel.normal_form
    pairs = zip(form.sites, form.spans, strict=True)
    return any(kernel.cancelled_norm(own.points, coef[span], own.partial) for own, span in pairs)


def _offset_residual(form: Form, given: Candidate) -> float:
    """The largest entry of Ψ'c − R·d − r/2, at the solver's own dual point."""
    bound = form.offset.bound
    moments = form.offset.basis.T @ form.expand(given.dual, given.multipliers)
    wanted = bound.root.T @ bound.root @ given.offset + bound.linear[:, None] / 2
    return float(np.abs(moments - wanted).max(initial=0))


def _loss_slack(form: Form, at: Evaluation, subgradients: Array) -> tuple[Array, Array]:
    """Each row's Fenchel-Young slack, and its largest value within the rounding error of u."""
    slack, worst = form.loss.gap_within(form.y, at.fitted, subgradients, at.rounding[: form.rows])
    return slack, np.maximum(worst, np.maximum(slack, 0.0))


def _distance(form: Form, difference: Array, objective: float) -> float:
    """A bound on ‖f − f_v‖; the triangle inequality spares a product when that is enough."""
    square = triangle = float(((form.norms @ np.abs(difference)) ** 2).sum())
    if form.lam * square > EPS * abs(objective):
        square = min(square, form.joint.square(difference))
    # A square this far below its terms is mostly their rounding error, which equal rows can cause.
    is_noise = RESOLUTION**2 * triangle < square < 8 * RESOLUTION * triangle
    if is_noise and form.lam * square > STRICT * abs(objective):
        square = min(square, _merged_square(form, difference))
    return math.sqrt(square)


def _merged_square(form: Form, coef: Array) -> float:
    """A bound on coef'K·coef that is spared the rounding of terms on equal rows that cancel."""
    merged = form.joint.merged(coef)
    rounding = EPS * float((form.norms @ np.abs(coef)).sum())
    return (math.sqrt(form.joint.square(merged)) + rounding) ** 2


def _offset_gap(form: Form, at: Evaluation, offset: Array, dual_coef: Array, sums: Sums) -> Any:
    """The offset's term. The dual's equalities hold to rounding only, which counts too."""
    frame = form.offset
    missing = frame.imbalance(dual_coef)
    if not frame.has_quadratic_penalty:
        leftover = abs(sums.over_offset(missing * offset))
        is_regression = form.loss.targets == "real" and form.loss.link == "identity"
        if is_regression and sums is ONE_PROBLEM and not frame.has_penalty:
            leftover = min(leftover, _leftover_about_targets(form, at, dual_coef))
        return 2 * form.lam * leftover
    gamma = frame.bound.root @ offset
    leftover = abs(sums.over_offset(missing * (offset - frame.penalized @ gamma)))
    distance = np.abs(gamma - frame.absorbed.T @ dual_coef)
    distance += EPS * np.abs(frame.absorbed).T @ np.abs(dual_coef)
    return form.lam * (float((distance**2).sum()) + 2 * leftover)


def _leftover_about_targets(form: Form, at: Evaluation, dual_coef: Array) -> float:
    """A bound on what the dual's unmet equalities add to the gap, whatever constant y holds.

    The residual multiplies g − g*, and each g is y + (u − y) − f.
    """
    rest = np.abs(at.fitted - form.y) + np.abs(at.kernel_values[: form.rows])
    distance = 2 * math.sqrt(float((form.weights * rest**2).sum()))
    return float(np.abs(form.offset.normals.T @ dual_coef).sum()) * distance


@dataclass(eq=False)
class _Pairing:
    """The measurements that a regularizer may ask for; each costs a product with K."""

    form: Form
    at: Evaluation
    dual_coef: Array
    norm: float
    distance: float
    tol: float

    def inner_product(self) -> tuple[float, float]:
        rounding = float(np.linalg.norm(self.dual_coef * self.at.rounding))
        return float((self.dual_coef * self.at.kernel_values).sum()), rounding

    def square(self, *, cancelling: bool = False) -> float:
        plain = self.form.joint.square(self.dual_coef)
        return min(plain, _merged_square(self.form, self.dual_coef)) if cancelling else plain

    def shortfall(self, hull: KernelRange) -> tuple[float, float]:
        form, coef = self.form, self.dual_coef
        accuracy = self.tol * abs(self.at.objective) / (8 * form.lam)
        own = min(max(float((coef * (form.joint @ coef)).sum()), 0.0), form.joint.square(coef))
        return hull.largest_alignment(form.sites, coef, accuracy), own


def _gap_to_zero_dual(form: Form, model: Candidate, at: Evaluation) -> float:
    """The gap to the dual point 0, which proves a perfect fit optimal."""
    lowest, highest = form.loss.slopes(form.y)
    if form.offset.bound.linear.any() or (lowest > 0).any() or (highest < 0).any():
        return math.inf
    slack = _loss_slack(form, at, np.zeros(form.y.shape))[1]
    # The computed ‖f‖² will not do: where its terms cancel, it can be far too small.
    penalty = form.regularizer.value(
        form.joint.square(model.coef) + form.offset.penalty(model.offset)
    )
    gap = float((form.weights * slack).sum()) + max(penalty, 0.0)
    return math.inf if math.isnan(gap) else gap
