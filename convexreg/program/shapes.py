"""Shapes in a program: the exchange method, around whichever route solves the finite programs.

A shape imposed at finitely many locations is a relaxation, so its dual bound holds for the shape.
``Problem``'s provers then search the region, and the locations where the answer fails are added.
Once the failures are slight, a solve with a margin at each location gives a function that keeps the
shape everywhere. The certificate is that function's cost, against the best bound with no margin.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import cast

import cvxpy as cp
import numpy as np

from convexreg._certify.program import GradedProgram, Measured, ProgramJudge
from convexreg._compiler.affine import NotSeparable
from convexreg._compiler.compiler import Compiler
from convexreg._form.program.form import Guess, ProgramCandidate, ProgramForm
from convexreg._gram.sites import Sites, Term
from convexreg._routing import solving
from convexreg._runtime.arrays import EPS, Array
from convexreg._shapes.shape_rule import ShapeRule
from convexreg._solvers.base import Settings
from convexreg.constraints.shapes import ShapeOn
from convexreg.errors import ConvexRegError, InputError, NoMinimizerError
from convexreg.program.binding import Objective, bind_program, spaces_of
from convexreg.program.imposed import Finding, Imposed, certified
from convexreg.program.routes import Routes
from convexreg.program.solving import Answer

_MOST_ROUNDS = 20
_MOST_LOCATIONS = 800
# The rounds that may pass, once bound and breach stop improving, before the shape comes first.
_PATIENCE = 2
_WIDENINGS = 4


@dataclass(frozen=True, eq=False)
class _Round:
    answer: Answer
    findings: list[Finding]
    #: For each shape, the multipliers of each rule's rows.
    multipliers: list[list[Array]]

    @property
    def excess(self) -> float:
        return float(np.max([each.excess.max() for each in self.findings]))

    @property
    def holds(self) -> bool:
        return self.excess == 0

    @property
    def margins(self) -> list[Array]:
        """For each shape's lines, enough to cover this answer's failures between the locations."""
        return [1.5 * each.excess for each in self.findings]

    def price(self, margins: list[Array]) -> float:
        """To first order, what these margins would add to the cost."""
        total = 0.0
        for each, group, margin in zip(self.findings, self.multipliers, margins, strict=True):
            for rule, multipliers in zip(each.imposed.rules, group, strict=True):
                total += float(multipliers @ margin[rule.chosen.lines])
        return total

    def refined(self) -> list[Imposed]:
        """The shapes with locations added where this answer breaks them."""
        return [
            each.imposed.refined(self.answer.graded, group[0])
            if each.excess.any()
            else each.imposed
            for each, group in zip(self.findings, self.multipliers, strict=True)
        ]


class ShapeExchange:
    """Solves a program that has shapes. It has the interface of ``Routes``."""

    def __init__(
        self, objective: Objective, constraints: Sequence[cp.Constraint], shapes: Sequence[ShapeOn]
    ) -> None:
        self.objective = objective
        self.spaces = spaces_of(objective, constraints)
        #: The program without its shapes.
        self.form = bind_program(objective, constraints, self.spaces)
        self.first = [Imposed.of(each, self.spaces[each.functions[0]]) for each in shapes]
        self.default_tol = max(
            self.form.default_tol, *(each.rules[0].tolerance for each in self.first)
        )

    @cached_property
    def _compiler(self) -> Compiler:
        return Compiler(self.form)

    def solve(self, name: str, settings: Settings) -> Answer:
        if name in ("auto", "native"):
            with suppress(NotSeparable):
                return self._as_problem(name, settings)
        return self._by_exchange(name, settings)

    def _as_problem(self, name: str, settings: Settings) -> Answer:
        """A program that compiles to losses of its one function's values takes the shapes whole."""
        if len(self.form.unknowns) > 1 or self.form.variables or self.form.has_continuum:
            raise NotSeparable
        compiled, (unknown,) = self._compiler.compile(), self.form.unknowns
        plain = compiled.form
        if plain.offset.bound.space is not unknown.space.offset.space or len(unknown.grams) > 1:
            raise NotSeparable
        rules = tuple(rule for each in self.first for rule in each.rules)
        outcome = solving.solve(plain.with_constraints(rules), name, settings)
        solution = outcome.graded

        form, coef = solution.form, solution.candidate.coef
        of_rows = replace(solution.candidate, coef=coef[: form.rows], multipliers=())
        candidate = compiled.invert(replace(solution, candidate=of_rows))
        pairs = zip(form.sites[1:], form.spans[1:], strict=True)
        terms = [Term(form.kernel, sites, coef[span]) for sites, span in pairs]
        lam = compiled.standard.unit * form.lam
        measured = self._with_terms(self.form, candidate, self.first[0], terms, lam, settings)

        findings, breaches = [], iter(solution.breaches)
        final = cast(Iterator[ShapeRule], iter(form.constraints))
        for each in self.first:
            own = list(islice(breaches, len(each.rules)))
            excess = max(0.0 if part.met else part.largest + EPS**2 for part in own)
            imposed = replace(each, rules=tuple(islice(final, len(each.rules))))
            findings.append(Finding(imposed, np.array([excess])))
        answer = Answer(GradedProgram(measured, solution.certificate), outcome.solver)
        return certified(answer, findings, compiled.cost(solution.certificate.dual), settings)

    def _by_exchange(self, name: str, settings: Settings) -> Answer:
        imposed, stalls = self.first, 0
        bound, least_excess = -math.inf, math.inf
        rounds: list[_Round] = []
        relaxed: _Round | None = None
        for number in range(_MOST_ROUNDS):
            locations = sum(len(rule.bound) for each in imposed for rule in each.rules)
            settings.tell(f"shapes: round {number}, {locations:,} locations")
            latest = self._round(imposed, [0.0] * len(imposed), name, settings)
            certificate = latest.answer.graded.certificate
            if relaxed and certificate.relative_gap > math.sqrt(settings.tol):
                break  # So many close locations have defeated the solver.
            relaxed = latest
            dual, allowed = (
                self.form.sign * certificate.dual,
                settings.tol * abs(certificate.primal),
            )
            if not (dual > bound + allowed / 10 or relaxed.excess < least_excess / 2):
                stalls += 1
            bound, least_excess = max(bound, dual), min(least_excess, relaxed.excess)
            rounds += [relaxed, *self._patched(relaxed, settings)]
            if relaxed.holds or _best(rounds, bound, settings).graded.certificate.optimal:
                break
            imposed = relaxed.refined()
            if relaxed.price(relaxed.margins) < allowed:
                rounds += self._with_margins(imposed, relaxed.margins, name, settings)
                if _best(rounds, bound, settings).graded.certificate.optimal:
                    break
            if stalls >= _PATIENCE or locations > _MOST_LOCATIONS or settings.expired:
                break
        if relaxed and not any(each.holds for each in rounds):
            # In the end the shape comes first, and the gap says what it cost.
            imposed = [each.imposed for each in relaxed.findings]
            rounds += self._with_margins(imposed, relaxed.margins, name, settings)
        return _best(rounds, bound, settings)

    def _with_margins(
        self, imposed: list[Imposed], margins: list[Array], name: str, settings: Settings
    ) -> Iterator[_Round]:
        """Widen the margins until the shapes hold."""
        for _ in range(_WIDENINGS):
            if settings.expired:
                return
            try:
                solved = self._round(imposed, margins, name, settings)
            except ConvexRegError:  # There is no room, as when f must both rise and fall.
                return
            yield solved
            if solved.holds:
                return
            pairs = zip(margins, solved.findings, strict=True)
            margins = [2 * (old + each.excess) for old, each in pairs]

    def _round(
        self,
        imposed: list[Imposed],
        margins: Sequence[Array | float],
        name: str,
        settings: Settings,
    ) -> _Round:
        rows = [each.rows(margin) for each, margin in zip(imposed, margins, strict=True)]
        form = self._with_rows(self.form, [row for group in rows for row in group])
        routes, finer = Routes(form), replace(settings, tol=settings.tol / 10)
        try:
            answer = _solved(routes, name, finer)
        except NoMinimizerError:
            raise ConvexRegError(
                "There may be no minimizer: the objective improves without end when the shapes are "
                "imposed at finitely many points. Penalize or bound the functions' norms, and look "
                "for a variable or a free offset that nothing holds back."
            ) from None
        duals = answer.graded.measured.at.candidate.multipliers
        multipliers = [[np.abs(np.ravel(duals[row.id])) for row in group] for group in rows]
        findings = [Finding(each, each.excess(answer.graded)) for each in imposed]
        return _Round(answer, findings, multipliers)

    def _patched(self, solved: _Round, settings: Settings) -> Iterator[_Round]:
        """Fill each dip of a spline where it is, which costs far less than a margin everywhere."""
        graded = solved.answer.graded
        for each in solved.findings:
            if not (each.imposed.rules[0].piecewise and each.excess.any()):
                continue
            model, at = each.imposed.model(graded), graded.measured.at
            rule, coefs, offset = each.imposed.rules[0].patched(model)
            pairs = zip(rule.selection.unread, coefs, strict=True)
            terms = [Term(model.kernel, Sites(points), coef) for points, coef in pairs]
            measured = self._with_terms(
                at.form, at.candidate, each.imposed, terms, 0.0, settings, offset
            )
            graded = replace(graded, measured=measured)
        if graded is not solved.answer.graded:
            findings = [
                Finding(each.imposed, each.imposed.excess(graded)) for each in solved.findings
            ]
            yield _Round(replace(solved.answer, graded=graded), findings, solved.multipliers)

    def _with_rows(self, form: ProgramForm, rows: list[cp.Constraint]) -> ProgramForm:
        extended = bind_program(self.objective, [*form.constraints, *rows], self.spaces)
        return replace(extended, proved_elsewhere=form.proved_elsewhere | {row.id for row in rows})

    def _with_terms(
        self,
        form: ProgramForm,
        candidate: ProgramCandidate,
        imposed: Imposed,
        terms: list[Term],
        lam: float,
        settings: Settings,
        offset: Array | float = 0.0,
    ) -> Measured:
        """A candidate with more terms in a shape's functions, measured afresh."""
        schema, unmixing = imposed.space.schema, np.linalg.inv(imposed.mixing).T
        # These rows are never solved. They only make the terms' sites part of the form.
        rows = [
            f._at_sites(t.sites, schema) <= np.inf for t in terms for f in imposed.shape.functions
        ]
        coefs = np.vstack([np.empty((0, len(unmixing))), *(t.coef for t in terms)]) @ unmixing
        moves = np.zeros((imposed.space.offset.space.size, len(unmixing))) + offset
        guesses, subgradients = list(candidate.functions), list(candidate.subgradients)
        for number, coef, move in zip(
            imposed.components(form), coefs.T, (moves @ unmixing).T, strict=True
        ):
            old = guesses[number]
            guesses[number] = Guess(old.weights, np.append(old.coef, coef), old.offset + move)
            subgradients[number] = np.append(subgradients[number], -2 * lam * coef)
        extended = replace(candidate, functions=tuple(guesses), subgradients=tuple(subgradients))
        judge = ProgramJudge(self._with_rows(form, rows), settings.tol)
        return judge.measure(extended)


def _solved(routes: Routes, name: str, settings: Settings) -> Answer:
    """A compiled answer that narrowly misses tol will do, where "auto" would solve again."""
    if name == "auto":
        with suppress(InputError):
            answer = routes.solve("native", settings)
            if answer.graded.certificate.relative_gap < 10 * settings.tol or answer.expired:
                return answer
    return routes.solve(name, settings)


def _best(rounds: list[_Round], bound: float, settings: Settings) -> Answer:
    answers = [certified(each.answer, each.findings, bound, settings) for each in rounds]
    return min(answers, key=lambda answer: answer.graded.rank())
