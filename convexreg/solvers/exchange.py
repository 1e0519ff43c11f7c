"""Shapes on whole regions: solve at a few places, add those where the shape fails, and repeat."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg.constraints.base import Rule
from convexreg.constraints.shape_rule import ShapeRule
from convexreg.form.grading import Graded
from convexreg.form.standard import Candidate, Form
from convexreg.solvers.base import Settings, Solver, SolverFailure, best_proposal

_MOST_ROUNDS = 30


class Exchange(Solver):
    """Each round asks for a margin at its places, which covers the dips between them.

    The margin is as large as the tolerance can pay for: it costs margin × Σ multipliers.
    """

    def __init__(self, inner: Solver) -> None:
        self.inner, self.name = inner, inner.name

    def why_not(self, form: Form) -> str | None:
        return self.inner.why_not(form)

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        finer = replace(settings, tol=settings.tol / 4)
        if start is not None:
            form = form.with_rules(start.form.rules)
        margins, share, stalls = [0.0] * len(form.rules), 0.5, 0
        candidate, previous = Candidate.zero(form), np.inf
        for round_ in range(_MOST_ROUNDS):
            settings.tell(f"shapes: round {round_}, {form.size - form.rows:,} places")
            try:
                graded = best_proposal(self.inner, working_form(form, margins), finer, start)
            except SolverFailure:
                if not round_:
                    raise
                graded = None
            if (graded is None or not graded.feasible) and any(margins):
                # The shapes may leave no room, as when a model must both rise and fall.
                margins, share = [0.0] * len(margins), 0.0
                continue
            if graded is None:  # The new places may have shown the shapes to be contradictory.
                yield Candidate.zero(form)
                return
            start = graded.candidate
            candidate = replace(start, form=replace(start.form, rules=form.rules))
            refined = form.with_rules(_refined(form, graded, rounding=not share))
            objective = graded.certificate.primal
            stalled = stalls or abs(objective - previous) <= 1e-2 * settings.tol * abs(objective)
            if refined.size == form.size or stalled or settings.expired or not graded.feasible:
                yield candidate
                if (stalls := stalls + 1) == 8 or not graded.feasible:
                    return
            previous = objective
            affordable = affordable_margins(graded, share * settings.tol)
            if stalls > 3 and share:
                # New places no longer help: the shape comes first, and the gap says what it cost.
                dips = _dips(form, graded)
                margins = [
                    max(a, m + 1.5 * dip)
                    for a, m, dip in zip(affordable, margins, dips, strict=True)
                ]
            else:
                margins = affordable
            form = refined
        yield candidate


def working_form(form: Form, margins: list[float]) -> Form:
    """The finite problem at the shapes' current places."""
    rules = []
    for rule, span, margin in zip(form.rules, form.spans[1:], margins, strict=True):
        live = (form.reach[span] > 0) | form.offset.basis[span].any(axis=1)
        rules.append(rule.tightened(margin, live) if isinstance(rule, ShapeRule) else rule)
    return replace(form, rules=tuple(rules))


def affordable_margins(graded: Graded, share: float) -> list[float]:
    """For each rule, the margin that costs its part of this share of the objective."""
    spend = share * abs(graded.certificate.primal) / len(graded.form.rules)
    margins = []
    for span, multipliers in zip(graded.form.spans[1:], graded.candidate.multipliers, strict=True):
        force, size = np.abs(multipliers).sum(), np.abs(graded.evaluation.values[span]).max()
        margins.append(float(spend / force if force > 0 else 1e-2 * share * size))
    return margins


def _refined(form: Form, graded: Graded, rounding: bool) -> tuple[Rule, ...]:
    """The rules, extended wherever a shape fails. With no margin to spend, rounding is forgiven."""
    function, at = graded.candidate.function, graded.evaluation
    return tuple(
        rule.refined(function, graded.form.kernel, at.norm, 4 * rounding * at.rounding[span].max())
        if isinstance(rule, ShapeRule)
        else rule
        for rule, span in zip(form.rules, form.spans[1:], strict=True)
    )


def _dips(form: Form, graded: Graded) -> list[float]:
    model = graded.candidate.function, graded.form.kernel, graded.evaluation.norm
    return [
        rule.excess_anywhere(*model) if isinstance(rule, ShapeRule) else 0.0 for rule in form.rules
    ]
