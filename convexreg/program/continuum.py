"""A function with a continuum of kernels, by column generation over finite hulls.

Each round solves the compiled program on a list of kernels. The judge then grades that answer
against the whole continuum, by the largest v'Kv of its dual point v. The kernels at the peaks of
v'Kv join the list, and those with no weight leave it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from convexreg._certify.judge import Graded, grade
from convexreg._compiler.affine import NotSeparable
from convexreg._compiler.compiler import Compiled
from convexreg._form.program.form import ProgramForm, Unknown
from convexreg._form.regularizers import Learned, Measurements
from convexreg._gram.joint import JointGram
from convexreg._gram.sites import Sites
from convexreg._hulls.alignment import Alignment
from convexreg._hulls.hull_form import HullForm
from convexreg._hulls.subsets import is_searched
from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import split_into
from convexreg._solvers.base import Settings
from convexreg.kernels import Hull
from convexreg.program.compiled import CompiledRoute, certified
from convexreg.program.solving import Answer

_MOST_ROUNDS = 30
# A kernel with less weight than this leaves the list.
_UNUSED = 1e-9
_SEARCHED = "a Family's parameter was searched, so a narrow peak of v'Kv may have been missed"


def solve_over_continuum(program: ProgramForm, name: str, settings: Settings) -> Answer:
    numbers = [n for n, unknown in enumerate(program.unknowns) if unknown.space.continuum]
    if len(numbers) > 1:
        raise NotSeparable("more than one of its functions has a continuum of kernels")
    (number,) = numbers
    hull = program.unknowns[number].space.continuum
    assert hull is not None
    parameters = hull.first_parameters()
    finer, answers = replace(settings, tol=settings.tol / 8), []
    for _ in range(_MOST_ROUNDS):
        unknowns = list(program.unknowns)
        unknowns[number] = _with_kernels(unknowns[number], hull, parameters)
        listed = CompiledRoute(replace(program, unknowns=tuple(unknowns))).solve(name, finer)
        solution = _against_all_kernels(listed.compiled, listed.solution, settings.tol)
        graded = certified(listed.compiled, solution, settings.tol)
        answers.append(Answer(graded, listed.solver, settings.expired))
        settings.tell(f"kernels: relative gap {graded.certificate.relative_gap:.1e}")
        if graded.certificate.optimal or settings.expired:
            break
        weights = graded.measured.at.candidate.functions[number].weights
        parameters = _refined(listed.compiled, solution, number, parameters, weights)
    best = min(answers, key=lambda answer: answer.graded.rank())
    if not is_searched(hull.subsets):
        return best
    certificate = replace(best.graded.certificate, rigorous=False, note=_SEARCHED)
    return replace(best, graded=replace(best.graded, certificate=certificate))


def _with_kernels(unknown: Unknown, hull: HullForm, parameters: list[Array]) -> Unknown:
    kernels = hull.kernels_at(parameters)
    space = replace(unknown.space, kernel=Hull(kernels))
    grams = tuple(JointGram(kernel, unknown.sites, space.noise) for kernel in kernels)
    return replace(unknown, space=space, grams=grams)


@dataclass(frozen=True, eq=False)
class _AllKernels:
    """What the judge asks of a hull, answered for every kernel that the functions may have."""

    compiled: Compiled

    def largest_alignment(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        compiled, total = self.compiled, 0.0
        for unknown, matrix, share in zip(
            compiled.compiler.program.unknowns,
            compiled.standard.to_sites,
            compiled.penalty.shares,
            strict=True,
        ):
            hull = unknown.space.continuum
            if hull:
                largest = hull.largest_alignment(unknown.sites, matrix @ coef, accuracy / share)
            else:
                largest = Alignment(unknown.sites, matrix @ coef).largest(unknown.space.members)
            total += share * largest
        return total


class _LearnedFromAll(Learned):
    """A regularizer that learns from a finite list, but is judged against the whole continuum."""

    def __init__(self, listed: Learned, everything: _AllKernels) -> None:
        super().__init__(listed.inner, listed.hull, listed.sample)
        self.everything = everything

    def gap(self, pairing: Measurements) -> tuple[float, float]:
        return self.inner.gap_in(self.everything, pairing), 0.0

    def with_multiplier(self, lam: float) -> "_LearnedFromAll":
        """The solver's lam is already in place."""
        return self


def _against_all_kernels(compiled: Compiled, solution: Graded, tol: float) -> Graded:
    listed = solution.form.regularizer
    assert isinstance(listed, Learned)
    regularizer = _LearnedFromAll(listed, _AllKernels(compiled))
    return grade(replace(solution.form, regularizer=regularizer), solution.candidate, tol)


def _refined(
    compiled: Compiled, solution: Graded, number: int, parameters: list[Array], weights: Array
) -> list[Array]:
    form, candidate, tol = solution.form, solution.candidate, solution.certificate.tol
    unknown = compiled.compiler.program.unknowns[number]
    coef = compiled.standard.to_sites[number] @ form.expand(candidate.dual, candidate.multipliers)
    alignment = Alignment(unknown.sites, coef)
    accuracy = (
        tol * abs(solution.certificate.primal) / (32 * form.lam * compiled.penalty.shares[number])
    )
    used = split_into(weights > _UNUSED, map(len, parameters))
    assert unknown.space.continuum is not None
    refined = []
    for subset, own, useful in zip(unknown.space.continuum.subsets, parameters, used, strict=True):
        peaks = subset.bases.curve(alignment, accuracy).peaks()[:3]
        refined.append(subset.bases.refined(own, useful, peaks, tol**0.5 / 16))
    return refined
