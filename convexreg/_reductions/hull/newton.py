"""Projected Newton's method on J(K), the optimal objective as a function of the kernel.

Each step fits exactly at the current kernel, minimizes a quadratic model of J over the whole hull,
and backtracks towards that minimizer.

With a singular K and a loss with kinks, the dual point is not unique, and J has a kink wherever a
weight is 0. If the steps stall, a share of the uniform mixture is therefore kept in the kernel. It
selects a dual point that suits all the members, and it shrinks with the gap.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from convexreg._certify.judge import Graded
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.hull.curvature import hessian_root
from convexreg._reductions.hull.search import KernelSearch, SearchPoint
from convexreg._solvers.base import Settings, Solver

_MOST_STEPS, _MOST_CANDIDATES, _MOST_RESTARTS = 150, 3, 4
# Steps in a row that may make little progress before a restart.
_MOST_STALLS = 3
_STEP_LENGTHS = 1.0, 0.5, 0.2, 0.05, 0.01, 1e-3, 1e-4


class HullNewton(Solver):
    name = "native"

    def __init__(self, inner_solvers: Sequence[Solver]) -> None:
        self.inner_solvers = [solver for solver in inner_solvers if not solver.uses_cvxpy]

    def why_not(self, form: Form) -> str | None:
        if not form.loss.has_native_solver:
            return f"Newton's method on the weights needs a built-in loss, got {form.loss!r}"
        if all(solver.why_not(form) for solver in self.inner_solvers):
            return "Newton's method on the weights needs linear constraints, or none if smooth"
        return None

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        search = KernelSearch(form, settings, self.inner_solvers, "Newton on the weights")
        members, tol = search.members, settings.tol
        point = search.visit(search.fit(start.kernel if start else members.uniform, start))
        uniform_share = 0.0
        offered = stalls = restarts = 0
        for _ in range(_MOST_STEPS):
            if point.gap <= 0.8 * tol:
                yield from search.candidates(point, 100 * uniform_share)
                offered += 1
                if offered == _MOST_CANDIDATES:
                    return
            if settings.expired:
                break
            # Once the uniform share explains the whole gap, it is the share that must shrink.
            explained = point.alignment >= (1 - 2 * uniform_share) * point.gradient.largest
            if uniform_share and explained:
                uniform_share = max(uniform_share / 30, tol / 30)
            fit, length = _step(search, point, uniform_share)
            if fit is not None:
                previous, point = point, search.visit(fit)
                stalls = 0 if _progressed(previous, point) and length > 0.1 else stalls + 1
            if fit is None or stalls > _MOST_STALLS:
                restarts += 1
                if restarts > _MOST_RESTARTS:
                    break
                wanted = max(min(point.gap / 10, 1e-2), 100 * uniform_share, tol / 30)
                uniform_share, stalls = min(wanted, 0.1), 0
                member = members.blend(point.member, members.uniform, uniform_share)
                point = search.visit(search.fit(member, point.fit.candidate))
        yield from search.candidates(search.best)


def _progressed(before: SearchPoint, after: SearchPoint) -> bool:
    decrease = (before.objective - after.objective) / (abs(before.objective) or 1.0)
    return after.gap < 0.7 * before.gap or decrease > 1e-2 * min(before.gap, 0.1) ** 2


def _step(search: KernelSearch, point: SearchPoint, share: float) -> tuple[Graded | None, float]:
    """One Newton step with backtracking: the new fit, or None if none is better, and its length.

    The new kernel keeps this ``share`` of the uniform mixture.
    """
    members = search.members
    uniform_values = np.zeros(point.values.shape)
    if share:
        uniform_values = members.fixed(members.uniform).joint @ point.coef
    own_values = (point.values - share * uniform_values) / (1 - share)
    columns = np.concatenate([point.gradient.columns(point.member), own_values[None]])
    root = hessian_root(point.fit, columns)
    target, alignment = point.gradient.minimize(root[:, :-1], root[:, -1], 1 / (1 - share))
    if share:
        target = members.blend(target, members.uniform, share)
        alignment += share * (float((point.coef * uniform_values).sum()) - alignment)

    # Armijo's rule.
    predicted = search.form.lam * max(alignment - point.alignment, 0.0)
    for length in _STEP_LENGTHS:
        member = target if length == 1 else members.blend(point.member, target, length)
        fit = search.improved(member, point.fit, 0.05 * length * predicted)
        if fit is not None or search.settings.expired:
            return fit, length
    return None, 0.0
