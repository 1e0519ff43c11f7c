"""The general route: any program, through CVXPY, on the factors of its Gram matrices."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import cvxpy as cp
import numpy as np

from convexreg._analysis.program_verdicts import Escape, escape, is_infeasible, rows_contradict
from convexreg._certify import diagnosis
from convexreg._certify.caveats import BASIS_NOISE
from convexreg._certify.factored_bound import bound_from_factors
from convexreg._certify.program import GradedProgram, ProgramJudge
from convexreg._certify.tolerances import FEASIBILITY
from convexreg._cones.compiled import CompiledProblem, Reply
from convexreg._cones.witnesses import conic
from convexreg._form.program.atoms import brief
from convexreg._form.program.form import ProgramForm
from convexreg._solvers.conic.program import ProgramPrimal
from convexreg.constraints.guarantees import Guarantee
from convexreg.errors import (
    ConvexRegError,
    InfeasibleError,
    InputError,
    NoMinimizerError,
)
from convexreg.program.convexity import require_finite_cost
from convexreg.program.function import Function

# The solver is asked for this share of tol, and of the constraints' own tolerance.
_FINER = 0.1
# When the solver has used up the time, the certificate gets this share of the limit more.
_GRACE = 0.25
# Past this many entries, SCS's thousands of steps are spent only if there is no answer at all.
_MOST_FOR_SCS = 50_000
_HOLD = (
    "Penalize or bound the functions' norms, and look for a variable or a free offset that "
    "nothing holds back."
)


@dataclass(frozen=True, eq=False)
class Answer:
    """The best point that a route found."""

    graded: GradedProgram
    solver: str
    #: Whether the time limit ended the search.
    expired: bool = False
    #: Why there may be no minimizer, which the certificate does not show.
    doubt: str = ""
    #: For each shape, its functions and what was proved.
    guarantees: tuple[tuple[tuple[Function, ...], Guarantee], ...] = ()

    @property
    def growth(self) -> float:
        """A number with growth·‖f − f*‖² ≤ cost − bound at every feasible point, or 0."""
        return 0.0


class GeneralRoute:
    """Solves any program through CVXPY, keeping its factors and compilation between solves."""

    def __init__(self, form: ProgramForm) -> None:
        self.form = form
        self._primal: ProgramPrimal | None = None

    @property
    def primal(self) -> ProgramPrimal:
        return self._affordable(math.inf)

    def _affordable(self, seconds: float) -> ProgramPrimal:
        if self._primal is None:
            self._primal = ProgramPrimal(self.form, seconds)
        else:
            self._primal.require_affordable(seconds)
        return self._primal

    @np.errstate(all="ignore")
    def solve(self, solver: str, tol: float, seconds: float) -> Answer:
        """The first certified answer, or else the best. "auto" is Clarabel, and then SCS."""
        deadline = time.monotonic() + seconds
        return _Attempts(self._affordable(seconds), tol, deadline, _GRACE * seconds).run(solver)


class _Attempts:
    """One solve. Nothing that a solver reports is believed until its witness has been checked."""

    def __init__(self, primal: ProgramPrimal, tol: float, deadline: float, grace: float) -> None:
        self.primal, self.deadline = primal, deadline
        self.judge = ProgramJudge(primal.form, tol, lambda: max(deadline - time.monotonic(), grace))
        constrained = primal.form.constraints or primal.form.conditions
        self.accuracy = _FINER * (min(tol, FEASIBILITY) if constrained else tol)
        self.answers: list[Answer] = []

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self.deadline

    @cached_property
    def clarabel(self) -> CompiledProblem:
        """The problem compiled for Clarabel, in which witnesses are sought under any solver."""
        return self.primal.compiled("CLARABEL")

    def run(self, solver: str) -> Answer:
        status, found = "", Escape.NONE
        for compiled, reply in self._replies(solver):
            status, may_escape = reply.status, bool(compiled.program.cones.curved)
            if reply.has_point:
                known = bound_from_factors(self.primal.form, self.primal.factored, compiled, reply)
                graded = self.judge.best(self.primal.candidates(compiled, reply), known)
                self.answers.append(Answer(graded, compiled.solver.lower()))
                if may_escape and known > -math.inf and self._is_first_of_clarabel(compiled, reply):
                    program = reply.scaled.program
                    may_escape = not conic.rules_out_level_direction(program, reply.dual_point)
            elif status.startswith("infeasible") and self._infeasible:
                raise _infeasible()
            elif "unbounded" in status and self._unbounded:
                self._raise_no_minimizer("The objective improves without limit")
            found = self._escape if may_escape else Escape.NONE
            if found is Escape.PROVED:
                self._raise_no_minimizer("The objective improves forever along a free direction")
            if self.answers and self.answers[-1].graded.certificate.optimal:
                break
        if not self._has_feasible_point() and not self.expired and self._infeasible:
            raise _infeasible()
        if not self.answers:
            require_finite_cost(self.primal.form.cost)
            raise _no_answer(status, self.expired)
        regraded = [
            replace(each, graded=self.judge.grade(each.graded.measured)) for each in self.answers
        ]
        best = replace(min(regraded, key=lambda each: each.graded.rank()), expired=self.expired)
        measured = best.graded.measured
        is_broken = bool(measured.breaches)
        if is_broken and rows_contradict(self.clarabel, self.primal.statements, measured.at):
            raise _infeasible()
        if found is Escape.NONE:
            return best
        doubt = "its objective still falls along a free direction"
        return replace(best, graded=best.graded.in_doubt(), doubt=doubt)

    def _replies(self, solver: str) -> Iterator[tuple[CompiledProblem, Reply]]:
        try:
            first = (
                self.clarabel
                if solver in ("auto", "clarabel")
                else self.primal.compiled(solver.upper())
            )
        except cp.SolverError as error:
            raise InputError(f'{str(error).rstrip(".")}. Use solver="auto".') from None
        for reply in first.attempts(self.accuracy, self.deadline):
            yield first, reply
        affordable = not self.answers or first.program.A.nnz < _MOST_FOR_SCS
        if solver == "auto" and affordable and not self.expired:
            second = self.primal.compiled("SCS")
            for reply in islice(second.attempts(self.accuracy, self.deadline), 2):
                yield second, reply

    @staticmethod
    def _is_first_of_clarabel(compiled: CompiledProblem, reply: Reply) -> bool:
        """Whether it answers the very program in which ``escape`` would search."""
        return compiled.solver == "CLARABEL" and reply.scaled is compiled.in_data_units

    def _has_feasible_point(self) -> bool:
        measured = (each.graded.measured for each in self.answers)
        return any(each.cost < math.inf and not each.violated for each in measured)

    @cached_property
    def _infeasible(self) -> bool:
        for reply in self.clarabel.attempts(self.accuracy, self.deadline, feasibility=True):
            if reply.status.startswith("infeasible"):
                ray = self.primal.subgradients(self.clarabel.values(reply)[1])
                if is_infeasible(self.primal.form, ray, self.deadline):
                    return True
            elif reply.has_point:
                self._keep_best(reply)
                if self._has_feasible_point():
                    break
        return False

    @cached_property
    def _unbounded(self) -> bool:
        replies = self.clarabel.attempts(self.accuracy, self.deadline)
        return any(conic.proves_unbounded(each.scaled.program, each.x) for each in replies)

    @cached_property
    def _escape(self) -> Escape:
        return escape(self.clarabel, self.deadline)

    def _keep_best(self, reply: Reply) -> None:
        """Record the points of a feasibility solve, graded against the bound found so far."""
        for candidate in self.primal.candidates(self.clarabel, reply):
            graded = self.judge.grade(self.judge.measure(candidate))
            self.answers.append(Answer(graded, "clarabel"))

    def _raise_no_minimizer(self, reason: str) -> None:
        """Given a direction of descent, raise, unless feasibility is undecided."""
        if not self._has_feasible_point() and self._infeasible:
            raise _infeasible()
        if self._has_feasible_point():
            raise NoMinimizerError(f"{reason}, so there is no minimizer. {_HOLD}")


def _infeasible() -> InfeasibleError:
    return InfeasibleError(
        "The constraints contradict each other, or ask for more than these kernels, offsets and "
        "bounds on the norms can do. Drop or loosen one."
    )


def _no_answer(status: str, expired: bool) -> ConvexRegError:
    if expired:
        return ConvexRegError("The time limit ended the solve with no point. Raise time_limit.")
    return ConvexRegError(
        f"The solver found no point, and reported: {status}. No witness confirms that, so it is "
        "undecided whether there is a solution. The constraints may need a function too large for "
        "float64: use a narrower or rougher kernel, or put the residuals' squares in the cost."
    )


def warn_if_doubtful(answer: Answer, stacklevel: int) -> None:
    best = answer.graded
    for name in dict.fromkeys(unknown.name for unknown in best.measured.at.undetermined):
        warnings.warn(
            f"The norm of {name} is neither penalized nor bounded, so {name} is not determined "
            "between the program's points, and there may be no minimizer. Add "
            f"lam * {name}.norm_squared to the cost, or bound {name}.norm.",
            stacklevel=stacklevel + 1,
        )
    if not best.certificate.optimal:
        diagnosis.warn_not_proved(best.certificate, _fault(answer), _cause(answer), stacklevel + 1)


def _fault(answer: Answer) -> str | None:
    certificate, measured = answer.graded.certificate, answer.graded.measured
    if measured.violated:
        worst = max(measured.violated, key=lambda each: each.size)
        if not worst.size:
            return f"rounding errors hide whether it meets {brief(worst.condition)}"
        return f"it breaks {brief(worst.condition)} by {worst.size:.1e}"
    if answer.doubt:
        return answer.doubt
    form = measured.at.form
    is_past = form.sign * (certificate.dual - certificate.primal) > certificate.gap / 2
    if is_past and form.conditions:
        return f"its objective is past the bound by {certificate.gap:.1e}, so it is not feasible"
    return None


def _cause(answer: Answer) -> str:
    certificate, measured = answer.graded.certificate, answer.graded.measured
    if answer.doubt:
        return f"There may be no minimizer. {_HOLD}"
    if answer.expired:
        return diagnosis.OUT_OF_TIME
    for unknown in measured.at.form.unknowns:
        dependent = diagnosis.dependent_offset(unknown.frame, unknown.name)
        if dependent:
            return dependent
        if unknown.frame.bound.noise > max(BASIS_NOISE, certificate.relative_gap / 1e3):
            return diagnosis.noisy_offset(unknown.frame)
    if measured.violated:
        return (
            "The constraints may need a function too large for float64. Use a narrower or rougher "
            "kernel, or fewer points, or put the residuals' squares in the cost."
        )
    if measured.allowance > certificate.gap / 4:
        return (
            "The coefficients are so large that rounding errors swamp the gap. Standardize the "
            "data, regularize more, or use a narrower or rougher kernel."
        )
    if math.isinf(certificate.dual) and measured.at.form.variables:
        return f"No bound was found, so there may be no minimizer. {_HOLD}"
    if certificate.dual * certificate.primal <= 0 and certificate.gap < math.inf:
        return (
            "The optimum may be 0, and no gap is small relative to that. Read certificate.gap, "
            f"which is {certificate.gap:.1e}."
        )
    return diagnosis.solver_limit(answer.solver, "regularize more")
