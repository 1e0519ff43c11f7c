"""Alternating minimization: the best function for the kernel, then the best kernel for it.

For a fixed function, the best weights are μ_k ← μ_k·√(v'K_k v), normalized. That update never
raises the objective. Its factor is raised to a power for as long as the objective still falls,
which saves most of the rounds. On a continuum, every other round adds the best base kernels.
"""

from collections.abc import Iterator, Sequence

from convexreg._certify.judge import Graded
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.hull.search import KernelSearch, SearchPoint
from convexreg._solvers.base import Settings, Solver

_MOST_ROUNDS = 1000


class Alternating(Solver):
    name = "alternating"

    def __init__(self, inner_solvers: Sequence[Solver]) -> None:
        self.inner_solvers = inner_solvers

    def why_not(self, form: Form) -> str | None:
        reasons = [solver.why_not(form) for solver in self.inner_solvers]
        return reasons[-1] if all(reasons) else None

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        search = KernelSearch(form, settings, self.inner_solvers, self.name)
        goal = 0.8 * settings.tol
        member = search.members.uniform
        if start is not None:  # A multiplicative update cannot revive a weight of 0.
            member = search.members.blend(start.kernel, member, goal / 8)
        point = search.visit(search.fit(member, start))
        power, share = 1.0, 0.1
        for round_ in range(_MOST_ROUNDS):
            if point.gap <= goal:
                yield from search.candidates(point, 10 * settings.tol)
                goal /= 4
                if goal < settings.tol / 50:
                    return
            if settings.expired:
                break
            fit = None
            added = point.gradient.with_best_kernels(point.member, share) if round_ % 2 else None
            if added is not None:
                fit = search.improved(added, point.fit)
                share = min(2 * share, 0.5) if fit else max(share / 4, 1e-8)
            if fit is None:
                fit, power = _reweighted(search, point, power)
            point = search.visit(fit)
            power = min(2 * power, 1e6)
        yield from search.candidates(search.best)


def _reweighted(search: KernelSearch, point: SearchPoint, power: float) -> tuple[Graded, float]:
    """Update the weights, lowering ``power`` until the objective falls; give the fit and power."""
    while power > 1:
        fit = search.improved(point.gradient.reweighted(point.member, power), point.fit)
        if fit is not None:
            return fit, power
        power = max(power / 8, 1.0)
    return search.fit(point.gradient.reweighted(point.member, 1.0), point.fit.candidate), power
