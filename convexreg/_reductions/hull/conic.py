"""A hull as one conic problem, for CVXPY's solvers.

A continuum is solved by column generation: each round states the problem on finitely many base
kernels, and then adds those at which the alignment v'Kv peaks.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._certify.judge import Graded, grade
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._hulls.base_kernels import Weighting
from convexreg._reductions.hull.formulations import (
    Formulation,
    Qcqp,
    Sdp,
    Socp,
    TaskSdp,
    with_values,
)
from convexreg._reductions.hull.gradient import HullGradient
from convexreg._reductions.hull.members import HullMembers, has_continuum, has_tasks, hull_of
from convexreg._runtime.arrays import Array
from convexreg._runtime.cvxpy_call import run
from convexreg._runtime.memory import require_memory
from convexreg._runtime.spans import split_into
from convexreg._solvers.base import Settings, Solver, SolverFailure
from convexreg._solvers.conic.solver import Conic
from convexreg.errors import InputError, TooLargeError
from convexreg.kernels.base import Kernel

_FORMULATIONS: dict[str, type[Socp | Qcqp | Sdp]] = {"socp": Socp, "qcqp": Qcqp, "sdp": Sdp}
_MOST_ROUNDS = 16
# An interior-point method holds a dense square over the entries of each semidefinite block, and a
# factor of it. This is what Clarabel was measured to take for each entry of that square.
_INTERIOR_POINT_BYTES = 48.0


def statement(
    form: Form, formulation: str | None, parameters: list[Array] | None = None
) -> Formulation:
    """The problem in CVXPY, on each subset's kernels at these parameters or its first ones."""
    hull = hull_of(form)
    parameters = parameters or hull.first_parameters()
    pairs = list(zip(hull.subsets, parameters, strict=True))

    def mix(entries: Array) -> Kernel:
        sizes = [len(own) * subset.order**2 for subset, own in pairs]
        weightings = [
            Weighting(own, part.reshape(-1, subset.order, subset.order))
            for (subset, own), part in zip(pairs, split_into(entries, sizes), strict=True)
        ]
        return hull.assemble(hull.normalized(weightings))

    if has_tasks(form):
        return TaskSdp(form, parameters, mix)
    return _FORMULATIONS[formulation or "socp"](form, hull.kernels_at(parameters), mix)


def bracketing_parameters(members: HullMembers, member: Kernel) -> list[Array]:
    pairs = zip(members.subsets, members.weightings(member), strict=True)
    return [subset.bases.bracketing(weighting, members.tol**0.5) for subset, weighting in pairs]


class HullConic(Conic):
    def __init__(self, name: str, polisher: Solver) -> None:
        super().__init__(name, self._polished)
        self.polisher = polisher

    def why_not(self, form: Form) -> str | None:
        return self._lacks(form, has_tasks(form))

    def require_affordable(self, form: Form, retry: bool) -> None:
        """Once another solver has answered, refuse steps of more than 1e9 operations."""
        if not retry:
            return
        ranks, cones = 0.0, 0.0
        for subset in hull_of(form).subsets:
            for kernel in subset.bases.at(subset.bases.starts()):
                rank = min(kernel.normal_form.feature_count(form.gram.X.shape[1]), form.size)
                if subset.tasks is None:
                    ranks += rank
                else:
                    cones += (subset.order + rank * form.outputs) ** 6 / 16
        work = cones + form.outputs * form.size * ranks * min(ranks, form.size)
        work *= _MOST_ROUNDS if has_continuum(form) else 1
        if work > 1e9:
            raise TooLargeError("a second try through CVXPY would take too long")

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        if settings.formulation == "sdp" and self._lacks(form, True):
            raise InputError(f'{self.name} has no semidefinite cone. Use "clarabel" or "scs".')
        if has_continuum(form):
            yield from self._add_kernels(form, settings, start)
            return
        stated = statement(form, settings.formulation)
        for tol in self._tolerances(stated, settings):
            raw = self._solve(stated, replace(settings, tol=tol))
            yield from self._polished(form, raw[-1], settings)
            yield from raw

    def _tolerances(self, stated: Formulation, settings: Settings) -> list[float]:
        """The tolerances to solve at, in turn.

        SCS needs hundreds of eigendecompositions for each digit of an SDP, so it is first asked for
        few digits, and for very few if Newton's method will finish.
        """
        if self.name != "scs" or not stated.block_orders:
            return [settings.tol]
        first = 0.3 if self._can_polish(stated.form, settings) else 100 * settings.tol
        return [first, settings.tol]

    def _lacks(self, form: Form, semidefinite: bool) -> str | None:
        import cvxpy as cp

        if semidefinite:
            name, cone = "the hull's semidefinite cone", cp.Variable((3, 3)) >> 0
        else:
            name, cone = "the hull's second-order cone", cp.norm(cp.Variable(3)) <= 1
        return self.lacks_cones(form, {name: [cone]})

    def _solve(self, stated: Formulation, settings: Settings) -> list[Candidate]:
        """Run the solver; give the model of its primal values, then that of its dual point."""
        if self.name != "scs":
            entries = [order * (order + 1) / 2 for order in stated.block_orders]
            size = _INTERIOR_POINT_BYTES * sum(count**2 for count in entries)
            way_out = 'Use solver="scs", or solver="native" with no formulation'
            require_memory(size, f"Solving the SDP by {self.name}", way_out)
        settings.tell(f"{self.name}: solving")
        # An interior-point method can break down in its last steps, and then returns nothing.
        for accuracy in (1e-3 * settings.tol, 0.1 * settings.tol, 10 * settings.tol):
            failure = run(stated.problem, self.name.upper(), accuracy, settings.seconds_left)
            if not failure:
                return stated.candidates()[::-1]
            if settings.expired or failure != "numerical failure":
                break
        raise SolverFailure(f"it reported: {failure}")

    def _can_polish(self, form: Form, settings: Settings) -> bool:
        penalized = form.regularizer.radius == np.inf
        return settings.polish and penalized and not self.polisher.why_not(form)

    def _polished(self, form: Form, raw: Candidate, settings: Settings) -> Iterator[Candidate]:
        """The answer finished by Newton's method, with exact zeros among the weights."""
        if self._can_polish(form, settings) and raw.is_finite() and not settings.expired:
            member = HullMembers(form, settings.tol).pruned(raw.kernel, 100 * settings.tol)
            start = replace(raw, kernel=member)
            yield from self.polisher.propose(form, replace(settings, formulation=None), start)

    def _add_kernels(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        members = HullMembers(form, settings.tol)
        weightings = members.weightings(start.kernel if start else members.uniform)
        pairs = zip(hull_of(form).first_parameters(), weightings, strict=True)
        parameters = [np.union1d(first, weighting.parameters) for first, weighting in pairs]
        history, best = [], None
        for _ in range(_MOST_ROUNDS):
            try:
                raw = self._solve(statement(form, settings.formulation, parameters), settings)
            except SolverFailure:
                if best is None:
                    raise
                break
            grades = [grade(form, each, settings.tol) for each in raw]
            graded = min(grades, key=lambda each: each.certificate.gap)
            history.append((graded.certificate.primal, graded.certificate.relative_gap))
            best = graded if graded.beats(best) else best
            if graded.certificate.optimal or settings.expired or not raw[0].is_finite():
                break
            parameters = _next_parameters(members, graded, parameters)
            if not any(map(len, parameters)):  # Rounding errors swamp v'Kv.
                break
        assert best is not None
        found = replace(best.candidate, history=tuple(history))
        yield from self._polished(form, found, settings)
        pruned = replace(found, kernel=members.pruned(found.kernel, 10 * settings.tol))
        yield with_values(pruned.completed(form), pruned, best.evaluation.kernel_values)
        yield found


def _next_parameters(members: HullMembers, graded: Graded, parameters: list[Array]) -> list[Array]:
    """Add the peaks of v'Kv and near neighbours, and drop kernels that are far from the best."""
    form, candidate = graded.form, graded.candidate
    coef = form.expand(candidate.dual, candidate.multipliers)
    accuracy = members.tol * abs(graded.certificate.primal) / (32 * form.lam)
    gradient = HullGradient(members, coef, accuracy)
    alignments = [p.alignments(own) for p, own in zip(gradient.parts, parameters, strict=True)]
    best = float(np.concatenate(alignments).max())
    least = best - 8 * (gradient.largest - best) - 1e-5 * best
    refined = []
    for part, own, values in zip(gradient.parts, parameters, alignments, strict=True):
        peaks = part.peaks[part.peak_values > best]
        refined.append(part.bases.refined(own, values >= least, peaks, members.resolution / 16))
    return refined
