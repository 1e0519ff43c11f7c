"""The certificate of a program: its cost at the candidate, against the bound of a relaxation."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from convexreg._certify.program_values import Breach, ProgramValues
from convexreg._certify.relaxation import relaxations
from convexreg._certify.tolerances import FEASIBILITY, relative_gap
from convexreg._form.program.form import ProgramCandidate, ProgramForm
from convexreg.certificate import Certificate

# The relaxation is solved this much finer than tol.
_FINER = 1e-2


@dataclass(frozen=True, eq=False)
class Measured:
    """All that a certificate needs of a candidate, but a lower bound."""

    at: ProgramValues
    cost: float
    #: For the rounding errors of the cost, and for what it gains from breaches.
    allowance: float
    breaches: list[Breach]

    @property
    def violated(self) -> list[Breach]:
        return [each for each in self.breaches if not each.excused]


@dataclass(frozen=True, eq=False)
class GradedProgram:
    measured: Measured
    certificate: Certificate

    def in_doubt(self) -> "GradedProgram":
        """A copy that is marked not optimal, for a reason that the gap does not show."""
        return replace(self, certificate=replace(self.certificate, optimal=False))

    def rank(self) -> tuple[bool, float, float, float]:
        """A sort key, lowest for the best: by verdict, gross violation, gap, and then cost."""
        measured = self.measured
        gross = max((each.size for each in measured.breaches if each.gross), default=0.0)
        merit = measured.cost + measured.allowance
        return not self.certificate.optimal, gross, self.certificate.gap, merit


class ProgramJudge:
    """Grades candidates for one set of values of the Parameters, keeping the best lower bound."""

    def __init__(
        self, form: ProgramForm, tol: float, seconds: Callable[[], float] = lambda: 0.0
    ) -> None:
        """``seconds`` gives the time that a search for a bound may take."""
        self.form, self.tol, self._seconds = form, tol, seconds
        self.bound = -math.inf
        #: What the bound rests on, for the certificate's note.
        self.basis = "not rigorous: the bound trusts CVXPY's conic form of the program"

    @np.errstate(all="ignore")
    def best(
        self, candidates: Iterable[ProgramCandidate], known: float = -math.inf
    ) -> GradedProgram:
        """The first certified candidate, or else the best. The first one's dual bounds them all."""
        measured = map(self.measure, candidates)
        seen = [next(measured)]
        for bound in self._bounds(seen[0], known):
            self.bound = max(self.bound, bound)
            for each in _replayed(seen, measured):
                graded = self.grade(each)
                if graded.certificate.optimal:
                    return graded
        return min(map(self.grade, seen), key=GradedProgram.rank)

    @np.errstate(all="ignore")
    def grade(self, measured: Measured) -> GradedProgram:
        """The certificate of a measured candidate, against the best lower bound so far."""
        # A cost below the bound is as bad as one above it: the candidate is not feasible.
        cost = measured.cost
        gap = abs(cost - self.bound) + measured.allowance if cost or self.bound else 0.0
        gap = gap if math.isfinite(gap) else math.inf
        notes = [self.basis]
        kernels = (gram.kernel for unknown in self.form.unknowns for gram in unknown.grams)
        if any(kernel.uses_centres() for kernel in kernels):
            notes.append("for the Nyström problem, not for the full kernel")
        representer, orthogonality = measured.at.residuals
        evidence = Certificate(
            optimal=False,
            primal=cost,
            dual=self.bound,
            gap=gap,
            relative_gap=math.inf,
            error_bound=math.inf,
            subgradient_residual=gap,
            representer_residual=representer,
            offset_residual=orthogonality,
            constraint_residual=0.0,
            rigorous=False,
            tol=self.tol,
            note="; ".join(notes),
        )
        return self.verdict(measured, evidence)

    @np.errstate(all="ignore")
    def verdict(self, measured: Measured, evidence: Certificate) -> GradedProgram:
        """Decide from ``evidence``, whose ``dual`` and ``gap`` are those of the cost."""
        cost, sign, tol = measured.cost, self.form.sign, self.tol
        bound, gap, notes = evidence.dual, evidence.gap, [evidence.note]
        relative = relative_gap(gap, cost)
        if tol < relative < math.inf:
            floor = measured.at.allowed_gap(tol)
            if gap <= floor:
                relative = 0.0
                notes.append(f"the gap is within the objective's rounding error, {floor:.1e}")
        if sign < 0:
            notes.append("for a maximum, dual is an upper bound")
        certificate = replace(
            evidence,
            optimal=bool(relative <= tol and not measured.violated),
            primal=sign * cost,
            dual=sign * (min(bound, cost) if relative <= tol else bound),
            relative_gap=relative,
            constraint_residual=max((each.size for each in measured.breaches), default=0.0),
            tol=tol,
            note="; ".join(filter(None, notes)),
        )
        return GradedProgram(measured, certificate)

    def _bounds(self, near: Measured, known: float) -> Iterator[float]:
        at = near.at
        if at.left_out:  # A bound over the offset functions that remain says nothing of the rest.
            yield -math.inf
            return
        if known > -math.inf:
            yield known
        deadline, accuracy = time.monotonic() + self._seconds(), _FINER * self.tol
        for relaxed in relaxations(self.form, at.candidate.subgradients, at.undetermined):
            least = 0.0 if relaxed.problem.objective.expr.is_nonneg() else -math.inf
            for reply in relaxed.attempts(accuracy, deadline, objective=abs(near.cost)):
                bound = reply.scaled.units.objective * reply.dual_point.bound
                yield max(bound, least)
                # No other units can give a better bound than this relaxation's own minimum.
                reached = abs(reply.objective - bound) < 10 * accuracy * abs(near.cost)
                if reached and reply.status == "optimal":
                    break

    @np.errstate(all="ignore")
    def measure(self, candidate: ProgramCandidate) -> Measured:
        at = ProgramValues.of(self.form, candidate)
        cost, breaches = at.cost(), at.breaches(min(self.tol, FEASIBILITY))
        rounding = abs(at.cost(padded=True) - cost) + at.cost_of_values_rounding()
        return Measured(at, cost, rounding + sum(each.price for each in breaches), breaches)


def _replayed(seen: list[Measured], rest: Iterable[Measured]) -> Iterator[Measured]:
    """Iterate over ``seen`` and then, lazily, over ``rest``, whose items join ``seen``."""
    yield from list(seen)
    for each in rest:
        seen.append(each)
        yield each
