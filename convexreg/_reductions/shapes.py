"""A shape on a whole region, as a sequence of problems with finitely many constraints.

This is the exchange method of semi-infinite programming: impose the shape at a few points, solve,
add the points where it is most violated, and repeat. That alone never reaches feasibility, so each
round also tightens its constraints by a margin, which covers the violations between the points.
To first order a margin costs margin × Σ multipliers. It is as large as the tolerance allows.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._certify.judge import Graded
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.base import Reduction
from convexreg._shapes.rule import Fitted, Rule
from convexreg._shapes.shape_rule import ShapeRule
from convexreg._solvers.base import Settings, Solver, SolverFailure, best_proposal
from convexreg.errors import TooLargeError

_MOST_ROUNDS = 50
# The share of the tolerance that the margins may cost.
_MARGIN_SHARE = 0.2
# Once the objective has settled, so many rounds only add points. Later ones also widen the margins.
_PATIENCE, _MOST_STALLS = 8, 12


class ShapesOnRegions(Reduction):
    def accepts(self, form: Form) -> bool:
        return not all(rule.finite for rule in form.constraints)

    def apply(self, form: Form, margins: list[float] | None = None) -> Form:
        return working_form(form, margins or [0.0] * len(form.constraints))

    def invert(self, form: Form, candidate: Candidate) -> Candidate:
        return replace(candidate, selections=form.selections)

    def propose(
        self, inner: Solver, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        finer = replace(settings, tol=settings.tol / 4)
        if start is not None:
            form = form.selecting(start.selections)
        margins = [0.0] * len(form.constraints)
        share = _MARGIN_SHARE
        # The rounds since the objective settled or the shapes first held.
        stalls = 0
        previous = np.inf
        for round_ in range(_MOST_ROUNDS):
            settings.tell(f"shapes: round {round_}, {form.size - form.rows:,} points")
            try:
                graded = best_proposal(inner, self.apply(form, margins), finer, start)
            except (SolverFailure, TooLargeError):
                if not round_:
                    raise
                graded = None
            if graded is None or graded.broken:
                if any(margins) and not settings.expired:
                    # There may be no room, as when a model must both rise and fall.
                    margins, share = [0.0] * len(margins), 0.0
                    continue
                last = graded.candidate if graded else start
                yield self.invert(form, last or Candidate.zero(form))
                return
            objective = graded.certificate.primal
            candidate = self.invert(form, graded.candidate)
            model = Fitted(graded.function, graded.form.kernel, graded.evaluation.norm)
            # With no margin, violations at the level of rounding cannot be avoided.
            rounding = graded.evaluation.rounding
            floors = [0.0 if share else 4 * rounding[span].max() for span in form.spans[1:]]
            violations = [_violation(rule, model) for rule in form.constraints]
            holds = bool(np.less_equal(violations, floors).all())
            settled = abs(objective - previous) <= 1e-2 * settings.tol * abs(objective)
            if stalls or settled or holds:
                stalls += 1
            if stalls or settings.expired or round_ == _MOST_ROUNDS - 1:
                yield candidate
            patched = None if holds else _patched(form, candidate, model)
            if patched is not None:
                yield patched
            if stalls >= _MOST_STALLS or (holds and stalls > 2):
                return
            affordable = affordable_margins(graded, share * settings.tol)
            if stalls > _PATIENCE and share:
                # Feasibility comes first. The certificate will show what the margin has cost.
                wider = np.add(margins, 1.5 * np.array(violations))
                affordable = np.maximum(affordable, wider).tolist()
            form, start = _refined(form, candidate, model, floors)
            margins, previous = affordable, objective


def _violation(rule: Rule, model: Fitted) -> float:
    """The largest violation on a shape's region. The inner solver has met the finite rules."""
    return rule.violation(model) if isinstance(rule, ShapeRule) else 0.0


def working_form(form: Form, margins: list[float]) -> Form:
    """The finite problem at the shapes' current points, each tightened by its margin."""
    rules = []
    for rule, span, margin in zip(form.constraints, form.spans[1:], margins, strict=True):
        changeable = (form.norms[span] > 0) | form.offset.basis[span].any(axis=1)
        rules.append(rule.tightened(margin, changeable) if isinstance(rule, ShapeRule) else rule)
    return replace(form, constraints=tuple(rules))


def affordable_margins(graded: Graded, share: float) -> list[float]:
    """For each rule, the margin that costs its part of this share of the objective."""
    certificate = graded.certificate
    objective = min(abs(certificate.primal), abs(certificate.dual))
    budget = share * objective / len(graded.form.constraints)
    margins = []
    for span, multipliers in zip(graded.form.spans[1:], graded.candidate.multipliers, strict=True):
        price = np.abs(multipliers).sum()
        size = np.abs(graded.evaluation.values[span]).max()
        # Multipliers price a margin only to first order, so it is capped.
        margin = min(budget / price, 1e3 * share * size) if price > 0 else 1e-2 * share * size
        margins.append(float(margin))
    return margins


def _refined(
    form: Form, solved: Candidate, model: Fitted, floors: list[float]
) -> tuple[Form, Candidate]:
    """The form with new points wherever a shape fails, and a start for it."""
    pairs = [
        rule.refined(model, floor, old) if isinstance(rule, ShapeRule) else (rule, old)
        for rule, floor, old in zip(form.constraints, floors, solved.multipliers, strict=True)
    ]
    rules, multipliers = zip(*pairs, strict=True)
    form = form.with_constraints(rules)
    coef = form.with_lam(solved.lam).expand(solved.dual, multipliers)
    return form, replace(solved, coef=coef, multipliers=multipliers, selections=form.selections)


def _patched(form: Form, candidate: Candidate, model: Fitted) -> Candidate | None:
    """The model plus a local correction at each violation, which costs less than a margin."""
    selections, coef, offset = [], [candidate.coef[: form.rows]], candidate.offset
    for rule, span in zip(form.constraints, form.spans[1:], strict=True):
        coef.append(candidate.coef[span])
        if isinstance(rule, ShapeRule):
            rule, own, line = rule.patched(model)
            coef += own
            offset = offset + line
        selections.append(rule.selection)
    if sum(map(len, coef)) == form.size:
        return None
    return replace(candidate, coef=np.vstack(coef), offset=offset, selections=tuple(selections))
