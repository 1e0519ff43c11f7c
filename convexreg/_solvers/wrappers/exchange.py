"""Shapes on whole regions: solve at a few places, add those where the shape fails, and repeat."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._certify.judge import Graded
from convexreg._core.form import Candidate, Form
from convexreg._solvers.base import Settings, Solver, SolverFailure, best_proposal
from convexreg.constraints.base import Rule
from convexreg.constraints.regions import Probe
from convexreg.constraints.shape_rule import ShapeRule
from convexreg.errors import TooLargeError

_MOST_ROUNDS = 50
# Rounds after the objective has settled: first with new places alone, then with wider margins.
_PATIENCE, _MOST_STALLS = 8, 12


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
            form = form.with_constraints(start.form.constraints)
        margins, share, stalls, previous = [0.0] * len(form.constraints), 0.2, 0, np.inf
        for round_ in range(_MOST_ROUNDS):
            settings.tell(f"shapes: round {round_}, {form.size - form.rows:,} places")
            try:
                graded = best_proposal(self.inner, working_form(form, margins), finer, start)
            except (SolverFailure, TooLargeError):
                if not round_:
                    raise
                graded = None
            if graded is None or not graded.feasible:
                if any(margins) and not settings.expired:
                    # There may be no room, as when a model must both rise and fall.
                    margins, share = [0.0] * len(margins), 0.0
                    continue
                last = graded.candidate if graded else start
                yield _as_declared(last or Candidate.zero(form), form)
                return
            objective, candidate = graded.certificate.primal, _as_declared(graded.candidate, form)
            stalls += stalls > 0 or abs(objective - previous) <= 1e-2 * settings.tol * abs(
                objective
            )
            # With no margin to spend, dips at the level of rounding are forgiven.
            floors = [4 * (not share) * graded.evaluation.rounding[s].max() for s in form.spans[1:]]
            dips = [_dip(rule, graded) for rule in form.constraints]
            holds = all(dip <= floor for dip, floor in zip(dips, floors, strict=True))
            stalls += holds and not stalls
            if stalls or settings.expired or round_ == _MOST_ROUNDS - 1:
                yield candidate
            if not holds and (patched := _patched(candidate, graded.evaluation.norm)):
                yield patched
            if stalls >= _MOST_STALLS or (holds and stalls > 2):
                return
            affordable = affordable_margins(graded, share * settings.tol)
            if stalls > _PATIENCE and share:  # The shape comes first; the gap says what it cost.
                affordable = np.maximum(affordable, np.add(margins, 1.5 * np.array(dips))).tolist()
            form, start = _refined(form, graded, floors)
            margins, previous = affordable, objective


def working_form(form: Form, margins: list[float]) -> Form:
    """The finite problem at the shapes' current places."""
    rules = []
    for rule, span, margin in zip(form.constraints, form.spans[1:], margins, strict=True):
        live = (form.norms[span] > 0) | form.offset.basis[span].any(axis=1)
        rules.append(rule.tightened(margin, live) if isinstance(rule, ShapeRule) else rule)
    return replace(form, constraints=tuple(rules))


def affordable_margins(graded: Graded, share: float) -> list[float]:
    """For each rule, the margin that costs its part of this share of the objective."""
    certificate = graded.certificate
    spend = (
        share * min(abs(certificate.primal), abs(certificate.dual)) / len(graded.form.constraints)
    )
    margins = []
    for span, multipliers in zip(graded.form.spans[1:], graded.candidate.multipliers, strict=True):
        force, size = np.abs(multipliers).sum(), np.abs(graded.evaluation.values[span]).max()
        # A small force holds only for a small margin: a larger one meets new resistance.
        margin = min(spend / force, 1e3 * share * size) if force > 0 else 1e-2 * share * size
        margins.append(float(margin))
    return margins


def _as_declared(candidate: Candidate, form: Form) -> Candidate:
    return replace(candidate, form=replace(candidate.form, constraints=form.constraints))


def _dip(rule: Rule, graded: Graded) -> float:
    if not isinstance(rule, ShapeRule):
        return 0.0
    return rule.excess_anywhere(
        graded.candidate.function, graded.form.kernel, graded.evaluation.norm
    )


def _probe(rule: ShapeRule, candidate: Candidate, norm: float) -> Probe:
    return rule.shape.probe(candidate.function, candidate.form.kernel, norm)


def _refined(form: Form, graded: Graded, floors: list[float]) -> tuple[Form, Candidate]:
    """The form with new places wherever a shape fails, and a start for it."""
    solved, norm = graded.candidate, graded.evaluation.norm
    pairs = (
        rule.refined(_probe(rule, solved, norm), floor, old)
        if isinstance(rule, ShapeRule)
        else (rule, old)
        for rule, floor, old in zip(form.constraints, floors, solved.multipliers, strict=True)
    )
    rules, multipliers = zip(*pairs, strict=True)
    form = form.with_constraints(rules)
    moved = replace(solved.form, constraints=form.constraints, offset=form.offset)
    coef = moved.expand(solved.dual, multipliers)
    return form, replace(solved, form=moved, coef=coef, multipliers=multipliers)


def _patched(candidate: Candidate, norm: float) -> Candidate | None:
    """The model with each dip filled where it is, which costs far less than a margin everywhere."""
    form, offset = candidate.form, candidate.offset
    rules, coef = [], [candidate.coef[: form.rows]]
    for rule, span in zip(form.constraints, form.spans[1:], strict=True):
        coef.append(candidate.coef[span])
        if isinstance(rule, ShapeRule):
            for sites, own, line in rule.patches(_probe(rule, candidate, norm)):
                rule, offset = rule.with_sites(sites), offset + line
                coef.append(own)
        rules.append(rule)
    if offset is candidate.offset:
        return None
    return replace(
        candidate, form=form.with_constraints(tuple(rules)), coef=np.vstack(coef), offset=offset
    )
