"""A program that would compile but for one constraint, such as a bound on a sum of losses.

    minimize  cost(x)    subject to  excess(x) ≤ 0, and constraints that compile

For a multiplier mu ≥ 0 the Lagrangian cost + mu·excess compiles, and its lower bound is also the
program's. The excess of its solution falls as mu grows, so false position on log mu closes in on
its root. Two solutions on either side have a convex combination that meets the constraint, even
where the excess jumps. That is the answer, and it is graded against the program as written.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
from cvxpy.atoms.pnorm import Pnorm

from convexreg._certify.judge import Graded
from convexreg._certify.program import GradedProgram, ProgramJudge
from convexreg._compiler.affine import NotSeparable
from convexreg._form.program.atoms import Norm, brief
from convexreg._form.program.form import Guess, ProgramCandidate, ProgramForm
from convexreg._reductions.max_norm import Bracket
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg.errors import NoMinimizerError
from convexreg.program.compiled import CompiledAnswer, CompiledRoute
from convexreg.program.solving import Answer

# Each curved constraint costs a compilation to try, so a program with more is not tried.
_MOST_CURVED = 3
_MOST_SOLVES = 40
# Each Lagrangian is solved to this share of tol. One whose gap is far above tol ends the search.
_FINER, _ROUGHEST = 0.05, 1e3
# Until the root is bracketed, log mu moves by this much, and then by half as much more each time.
_FIRST_STEP, _LARGEST_LOG = 1.5, 50.0
_BASIS = "the bound is the Lagrangian's, at the best multiplier of {}"


def budgets(program: ProgramForm) -> list[cp.Constraint]:
    """The constraints that are worth moving into the cost."""
    if any(len(unknown.grams) > 1 for unknown in program.unknowns):
        return []  # Functions with different kernels do not combine by their coefficients.
    curved = [
        each
        for each in program.constraints
        if type(each) is cp.constraints.Inequality and each.size == 1 and not each.expr.is_affine()
    ]
    return curved if len(curved) <= _MOST_CURVED else []


@dataclass(frozen=True, eq=False)
class _Trial:
    """The Lagrangian's solution at one multiplier."""

    excess: float
    candidate: ProgramCandidate
    answer: CompiledAnswer


@dataclass(frozen=True, eq=False, kw_only=True)
class BudgetAnswer(Answer):
    #: The Lagrangian's solution that gave the bound.
    lagrangian: CompiledAnswer

    @property
    def growth(self) -> float:
        """A feasible point and the optimum are both near the Lagrangian's minimizer."""
        return self.lagrangian.growth / 4

    def enclosing(self) -> Graded:
        """That solution, with a gap so wide that it covers both this answer and the optimum.

        At any feasible point the Lagrangian is at most the cost.
        """
        solution, own = self.lagrangian.solution, self.lagrangian.solution.certificate
        gap = self.graded.certificate.gap / self.lagrangian.compiled.standard.unit + own.gap
        radius = math.inf
        if solution.form.regularizer.strongly_convex and not self.graded.measured.violated:
            radius = own.error_bound + math.sqrt(gap / solution.form.lam)
        return replace(solution, certificate=replace(own, gap=gap, error_bound=radius))


class BudgetRoute:
    """Solves a program by moving one constraint into the cost, and searching its multiplier.

    It raises ``NotSeparable`` for a program that it cannot take.
    """

    def __init__(self, program: ProgramForm, budget: cp.Constraint) -> None:
        self.program, self.budget = program, budget
        self._multiplier = cp.Parameter(nonneg=True, value=1.0)
        spent, limit = budget.args
        # A length does not compile, but its square does.
        self._is_squared = _is_length(spent) and limit.is_constant() and limit.is_nonneg()
        excess = cp.square(spent) - cp.square(limit) if self._is_squared else budget.expr
        self._excess = cp.sum(excess)
        others = tuple(each for each in program.constraints if each is not budget)
        cost = program.cost + self._multiplier * self._excess
        self._lagrangian = CompiledRoute(replace(program, cost=cost, constraints=others))
        self._start = 0.0

    def solve(self, name: str, settings: Settings) -> Answer:
        judge = ProgramJudge(self.program, settings.tol)
        judge.basis = _BASIS.format(brief(self.budget))
        seen: list[GradedProgram] = []
        rigorous = True
        for trial, candidate in self._search(name, replace(settings, tol=_FINER * settings.tol)):
            own = trial.answer.graded.certificate
            if not seen or self.program.sign * own.dual > judge.bound:
                judge.bound, lagrangian = self.program.sign * float(own.dual), trial.answer
            rigorous = rigorous and own.rigorous
            seen.append(judge.grade(judge.measure(candidate)))
            is_lost = own.relative_gap > _ROUGHEST * settings.tol
            if seen[-1].certificate.optimal or is_lost or settings.expired:
                break
        best = min((judge.grade(each.measured) for each in seen), key=GradedProgram.rank)
        if best.measured.violated and not settings.expired:
            raise NotSeparable(f"no multiplier was found at which it meets {brief(self.budget)}")
        if best.certificate.optimal:
            self._start = math.log(self._multiplier.value)
        answer = BudgetAnswer(best, trial.answer.solver, settings.expired, lagrangian=lagrangian)
        radius = 2 * answer.enclosing().certificate.error_bound
        certificate = replace(best.certificate, rigorous=rigorous, error_bound=radius)
        return replace(answer, graded=replace(best, certificate=certificate))

    def _search(self, name: str, settings: Settings) -> Iterator[tuple[_Trial, ProgramCandidate]]:
        """Each trial, with the best candidate that is known after it."""
        # The nearest trials that break and that meet the constraint.
        ends: dict[bool, _Trial] = {}
        bracket, position, step = Bracket(), self._start, _FIRST_STEP
        for _ in range(_MOST_SOLVES):
            trial = self._trial(position, name, settings)
            meets = trial.excess <= 0
            ends[meets] = trial
            secant_root = bracket.next_point(position, trial.excess)
            if len(ends) == 2:
                broken, met = ends[False], ends[True]
                share = met.excess / (met.excess - broken.excess)
                yield trial, _combined(met.candidate, broken.candidate, share)
                position = secant_root
                continue
            # The excess is in the user's units, so it says nothing of how far to go.
            yield trial, trial.candidate
            position += -step if meets else step
            step *= 1.5
            if abs(position) > _LARGEST_LOG:
                return

    def _trial(self, log_multiplier: float, name: str, settings: Settings) -> _Trial:
        multiplier = self._multiplier.value = math.exp(log_multiplier)
        try:
            answer = self._lagrangian.solve(name, settings)
        except NoMinimizerError:
            raise NotSeparable(f"it has no minimizer with {brief(self.budget)} priced") from None
        at = answer.graded.measured.at
        at.assign()
        excess = float(self._excess.value)
        if not math.isfinite(excess):
            raise NotSeparable(f"{brief(self.budget)} overflows on the way to its multiplier")
        if self._is_squared:
            multiplier *= 2 * np.sum(self.budget.args[1].value)
        multipliers = {
            **at.candidate.multipliers,
            self.budget.id: np.full(self.budget.shape, multiplier),
        }
        return _Trial(excess, replace(at.candidate, multipliers=multipliers), answer)


def _is_length(node: cp.Expression) -> bool:
    return (isinstance(node, Pnorm) and node.p == 2) or (
        isinstance(node, Norm) and not node.squared
    )


def _between(first: Array, second: Array, share: float) -> Array:
    return first + share * (second - first)


def _combined(first: ProgramCandidate, second: ProgramCandidate, share: float) -> ProgramCandidate:
    """The point at this share of the way from the first to the second."""

    def by_key(mine: Mapping[int, Array], theirs: Mapping[int, Array]) -> dict[int, Array]:
        return {key: np.asarray(_between(mine[key], theirs[key], share)) for key in mine}

    functions = [
        Guess(a.weights, _between(a.coef, b.coef, share), _between(a.offset, b.offset, share))
        for a, b in zip(first.functions, second.functions, strict=True)
    ]
    subgradients = [
        _between(a, b, share) for a, b in zip(first.subgradients, second.subgradients, strict=True)
    ]
    return ProgramCandidate(
        tuple(functions),
        tuple(subgradients),
        by_key(first.variables, second.variables),
        by_key(first.multipliers, second.multipliers),
    )
