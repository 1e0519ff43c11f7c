"""CVXPY's solvers under a hull. A continuum is solved on a growing set of its atoms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from convexreg._certify.judge import Graded, grade
from convexreg._core.candidate import Candidate
from convexreg._core.form import Form
from convexreg._runtime.arrays import Array
from convexreg._runtime.cvxpy_call import run
from convexreg._solvers.base import Settings, Solver, SolverFailure
from convexreg._solvers.conic.solver import Conic
from convexreg._solvers.hull.continuum import Continuum
from convexreg._solvers.hull.formulations import Qcqp, Sdp, Socp, Statement, TaskSdp, with_values
from convexreg._solvers.hull.search import space_of
from convexreg._solvers.hull.space import hull_of
from convexreg.errors import InputError, TooLargeError
from convexreg.kernels.finite_hull import Hull
from convexreg.kernels.gaussian_hull import GaussianHull
from convexreg.kernels.mixture import Mixture
from convexreg.kernels.task_hull import TaskHull

_FORMULATIONS: dict[str | None, Any] = {None: Socp, "socp": Socp, "qcqp": Qcqp, "sdp": Sdp}
_MOST_ROUNDS = 16


def statement(form: Form, formulation: str | None, places: Array | None = None) -> Statement:
    """The problem in CVXPY; for a continuum, on the atoms with these values of ln gamma."""
    hull = hull_of(form)
    if isinstance(hull, TaskHull):
        if formulation not in (None, "sdp"):
            raise InputError(
                f"A TaskHull has no {formulation.upper()}: its task matrix is semidefinite. "
                'Use formulation="sdp", or leave it out.'
            )
        return TaskSdp(form, hull)
    if isinstance(hull, Hull):
        return _FORMULATIONS[formulation](form, hull.kernels, hull.mixed)
    assert isinstance(hull, GaussianHull) and places is not None
    atoms = [hull.atom(gamma) for gamma in np.exp(places).tolist()]
    return _FORMULATIONS[formulation](form, atoms, lambda weights: hull.mixed(places, weights))


class HullConic(Conic):
    def __init__(self, name: str, polisher: Solver) -> None:
        super().__init__(name)
        self.polisher = polisher

    def why_not(self, form: Form) -> str | None:
        return self._lacks(form, isinstance(hull_of(form), TaskHull))

    def require_affordable(self, form: Form, retry: bool) -> None:
        if not retry:
            return
        width = form.gram.X.shape[1]
        if isinstance(hull_of(form), TaskHull):
            rank = min(hull_of(form).kernel.feature_count(width), form.size) * form.outputs
            work = (len(hull_of(form).first_member().tasks) + rank) ** 6 / 16
        else:
            assert isinstance(form.kernel, Mixture)
            ranks = sum(
                min(kernel.feature_count(width), form.size) for kernel in form.kernel.components
            )
            rounds = 16 if isinstance(hull_of(form), GaussianHull) else 1
            work = rounds * form.outputs * form.size * ranks * min(ranks, form.size)
        if work > 1e9:
            raise TooLargeError("a second try through CVXPY would take too long")

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        if settings.formulation == "sdp" and self._lacks(form, True):
            raise InputError(f'{self.name} has no semidefinite cone. Use "clarabel" or "scs".')
        if isinstance(hull_of(form), GaussianHull):
            yield from self._add_atoms(form, settings, start)
            return
        raw = self._solve(statement(form, settings.formulation), settings)
        yield from self._polished(form, raw[-1], settings)
        yield from raw

    def _lacks(self, form: Form, semidefinite: bool) -> str | None:
        import cvxpy as cp

        cone = cp.Variable((3, 3)) >> 0 if semidefinite else cp.norm(cp.Variable(3)) <= 1
        return self.lacks_cones(form, cone)

    def _solve(self, stated: Statement, settings: Settings) -> list[Candidate]:
        settings.tell(f"{self.name}: solving")
        # An interior-point method can break down in its last steps, and then returns nothing.
        for accuracy in (1e-3 * settings.tol, 0.1 * settings.tol, 10 * settings.tol):
            failure = run(stated.problem, self.name.upper(), accuracy, settings.seconds_left)
            if not failure:
                return stated.candidates()[::-1]
            if settings.expired or failure != "numerical failure":
                break
        raise SolverFailure(f"it reported: {failure}")

    def _polished(self, form: Form, rough: Candidate, settings: Settings) -> Iterator[Candidate]:
        """The answer finished by Newton's method, with exact zeros among the weights."""
        if not settings.polish or not rough.is_finite() or settings.expired:
            return
        if form.regularizer.radius == np.inf and not self.polisher.why_not(form):
            member = space_of(form, settings.tol).pruned(rough.kernel, 100 * settings.tol)
            start = replace(rough, kernel=member)
            yield from self.polisher.propose(form, replace(settings, formulation=None), start)

    def _add_atoms(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        """Each round adds the peaks of v'Gv, with near neighbours, and drops the idle atoms."""
        space, history, best = Continuum(form, settings.tol), [], None
        seeds: Any = space.start, start.kernel if start else space.start
        places = np.union1d(*map(space.hull.log_gammas, seeds))
        for _ in range(_MOST_ROUNDS):
            try:
                raw = self._solve(statement(form, settings.formulation, places), settings)
            except SolverFailure:
                if best is None:
                    raise
                break
            graded = min(
                (grade(form, each, settings.tol) for each in raw), key=lambda g: g.certificate.gap
            )
            history.append((graded.certificate.primal, graded.certificate.relative_gap))
            best = graded if graded.beats(best) else best
            if graded.certificate.optimal or settings.expired or not raw[0].is_finite():
                break
            # None are left if rounding errors swamp v'Gv.
            if not (places := _next_places(space, graded, places)).size:
                break
        assert best is not None
        found = replace(best.candidate, history=tuple(history))
        yield from self._polished(form, found, settings)
        member: Any = found.kernel
        fewer = replace(found, kernel=space.pruned(member, 10 * settings.tol))
        yield with_values(fewer.completed(form), fewer, best.evaluation.kernel_values)
        yield found


def _next_places(space: Continuum, graded: Graded, places: Array) -> Array:
    form, candidate = graded.form, graded.candidate
    coef = form.expand(candidate.dual, candidate.multipliers)
    peaks = space.slope(coef, space.tol * abs(graded.certificate.primal) / (32 * form.lam))
    alignments = peaks.profile(places)
    level = float(alignments.max())
    new = peaks.places[peaks.alignments > level]
    # Midpoints towards the old atoms on both sides narrow the bracket around each optimal atom.
    after = np.searchsorted(places, new)
    sides = [(new + places[each.clip(0, len(places) - 1)]) / 2 for each in (after - 1, after)]
    kept = places[alignments >= level - 8 * (peaks.largest - level) - 1e-5 * level]
    joined = np.unique(np.concatenate([kept, new, *sides]))
    return joined[np.diff(joined, prepend=-np.inf) > space.resolution / 16]
