"""The compiled route: a separable program, solved and judged as a ``Problem`` is."""

import math
from dataclasses import dataclass, replace

import numpy as np

from convexreg._certify.judge import Graded, grade
from convexreg._certify.program import GradedProgram, ProgramJudge
from convexreg._certify.tolerances import RESOLUTION
from convexreg._compiler.affine import NotSeparable
from convexreg._compiler.compiler import Compiled, Compiler
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.program.form import ProgramForm
from convexreg._routing import driver, solving
from convexreg._runtime.arrays import EPS
from convexreg._solvers.base import Settings
from convexreg.errors import InfeasibleError, NoMinimizerError
from convexreg.program.solving import Answer

#: The solvers of this route, in the order that "auto" tries them.
NAMES = "closed_form", "native"
# The compiled cost and the user's may differ by this share of their terms, through rounding alone.
_SAME_COST = 1e-10
# A solver leaves this share of the fitted values in a variable that should be 0.
_NOISE = 1e-13


@dataclass(frozen=True, eq=False, kw_only=True)
class CompiledAnswer(Answer):
    compiled: Compiled
    #: The same answer as a solution of the compiled form.
    solution: Graded

    @property
    def growth(self) -> float:
        form, own, unit = self.solution.form, self.solution.certificate, self.compiled.standard.unit
        if form.regularizer.strongly_convex:
            return unit * form.lam
        return unit * own.gap / own.error_bound**2 if 0 < own.error_bound < math.inf else 0.0


class CompiledRoute:
    """Solves a program by the native solvers; raises ``NotSeparable`` if it does not compile."""

    def __init__(self, program: ProgramForm) -> None:
        self.compiler = Compiler(program)
        #: The last solution of the whole form, under None, and of each independent block.
        self._last: dict[int | None, Candidate] = {}

    def solve(self, name: str, settings: Settings) -> CompiledAnswer:
        compiled = self.compiler.compile()
        form = compiled.form
        name = applicable_solver(form, name, settings)

        def solve(block: int | None, part: Form) -> Graded:
            solution = _solution(part, name, settings, _fitting(self._last.get(block), part))
            self._last[block] = solution.candidate
            return solution

        joined = compiled.by_blocks(solve)
        solution = grade(form, joined, settings.tol) if joined else None
        if not (solution and (solution.certificate.optimal or settings.expired)):
            self.compiler.grams.prepare()
            solution = solve(None, form)
        graded = certified(compiled, solution, settings.tol)
        # The cost is the form's objective plus a constant, so tol may ask for more of that.
        own, finer = solution.certificate, graded.certificate.relative_gap
        if own.optimal and settings.tol < finer < math.inf and not settings.expired:
            self.compiler.grams.prepare()
            tighter = replace(settings, tol=own.relative_gap * settings.tol / finer / 4 + EPS)
            solution = _solution(form, name, tighter, solution.candidate)
            graded = certified(compiled, solution, settings.tol)
        if graded.measured.violated and solution.feasible:
            cleaned = _without_noise(solution)
            regraded = certified(compiled, cleaned, settings.tol)
            if regraded.certificate.optimal:
                solution, graded = cleaned, regraded
        return CompiledAnswer(graded, name, settings.expired, compiled=compiled, solution=solution)


def _fitting(last: Candidate | None, form: Form) -> Candidate | None:
    """The last solution as a warm start, if its arrays still have the right shapes."""
    if last is None or not last.is_finite():
        return None
    zero = Candidate.zero(form)
    shapes = [[part.shape for part in (each.coef, each.dual, each.offset)] for each in (last, zero)]
    return last if shapes[0] == shapes[1] else None


def _without_noise(solution: Graded) -> Graded:
    """Set to 0 the variables that move the fitted values by no more than rounding.

    A constraint between two such variables is broken by much of their own size.
    """
    offset = solution.candidate.offset
    is_noise = np.abs(offset) <= _NOISE * np.abs(solution.evaluation.values).max()
    cleaned = replace(solution.candidate, offset=np.where(is_noise, 0.0, offset))
    return grade(solution.form, cleaned, solution.certificate.tol)


def with_true_multipliers(solution: Graded) -> Graded:
    """The judge may have proved a perfect fit by the dual point 0, and not by the solver's.

    The solver's multipliers are then noise, or price a norm whose bound is slack.
    """
    form, candidate = solution.form, solution.candidate
    is_exact = solution.certificate.relative_gap == 0
    if not (is_exact or form.regularizer.is_slack(solution.evaluation.norm)):
        return solution
    multipliers = tuple(0 * each for each in candidate.multipliers)
    zero = replace(candidate, dual=0 * candidate.dual, multipliers=multipliers)
    regraded = grade(form, zero, solution.certificate.tol)
    return regraded if regraded.certificate.optimal else solution


def certified(compiled: Compiled, solution: Graded, tol: float) -> GradedProgram:
    """The form's lower bound, against the cost and the constraints as the user wrote them."""
    program, own, unit = compiled.compiler.program, solution.certificate, compiled.standard.unit
    judge = ProgramJudge(program, tol)
    measured = judge.measure(compiled.invert(solution))
    cost, terms = measured.cost, abs(unit * own.primal) + abs(compiled.standard.constant)
    difference = abs(cost - compiled.cost(own.primal))
    # The variable that stands for a maximum may lie below it, by as much as constraints are broken.
    prices = sum(float(np.abs(each).sum()) for each in solution.candidate.multipliers)
    explained = unit * (own.gap + prices * own.constraint_residual) + measured.allowance
    # A cost near 0 may be written as a difference of terms as large as the rows' values.
    sizes = np.abs(solution.form.y) + np.abs(solution.evaluation.fitted)
    explained += 8 * RESOLUTION * unit * float((solution.form.weights * sizes).sum())
    if solution.feasible and difference > explained + _SAME_COST * terms:
        raise NotSeparable("its compiled cost differs from its own at the answer")

    gap = unit * own.gap + difference + 2 * EPS * abs(compiled.standard.constant)
    if math.isfinite(gap):
        evaluation_error = unit * max(own.primal - own.gap - own.dual, 0.0)
        evidence = replace(own, dual=cost - gap - evaluation_error, gap=gap)
    else:
        evidence = replace(own, dual=-math.inf, gap=math.inf)
    graded = judge.verdict(measured, evidence)
    return graded if solution.feasible else graded.in_doubt()


def applicable_solver(form: Form, name: str, settings: Settings) -> str:
    """The first solver that takes the form, of those that the name asks for."""
    reason = None
    for each in NAMES if name == "auto" else [name]:
        reason = driver.why_not(form, each, settings)
        if reason is None:
            return each
    if name == "closed_form":
        reason = "a closed form needs fixed kernels, and squares, linear terms and equalities only"
    raise NotSeparable(reason)


def _solution(form: Form, name: str, settings: Settings, start: Candidate | None) -> Graded:
    try:
        return with_true_multipliers(solving.solve(form, name, settings, start).graded)
    except NoMinimizerError:
        raise NoMinimizerError(
            "The objective improves without end along a variable or a free offset. Penalize or "
            "bound it; program.existence() gives the direction."
        ) from None
    except InfeasibleError:
        raise InfeasibleError(
            "The constraints contradict each other, or ask for more than these kernels and offsets "
            "can do. Drop or loosen one."
        ) from None
