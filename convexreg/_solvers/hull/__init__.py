"""Internal: the solvers that also choose the kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convexreg._core.form import Candidate, Form
from convexreg._solvers.base import Settings, Solver, SolverFailure, best_proposal
from convexreg._solvers.conic.solver import is_conic
from convexreg._solvers.hull.alternating import Alternating
from convexreg._solvers.hull.conic import HullConic, statement
from convexreg._solvers.hull.formulations import Statement
from convexreg._solvers.hull.newton import HullNewton
from convexreg._solvers.hull.smoothing import Smoothing, is_kinked
from convexreg._solvers.hull.trace_norm import TraceNorm
from convexreg._solvers.smooth.closed_form import ClosedForm
from convexreg._solvers.wrappers.norm_search import NormSearch
from convexreg.errors import InputError
from convexreg.kernels.gaussian_hull import GaussianHull
from convexreg.kernels.task_hull import TaskHull


class _Direct(HullNewton):
    """Newton's method on the loss as it is, except where smoothing it first is known to pay."""

    def why_not(self, form: Form) -> str | None:
        if isinstance(form.hull, TaskHull) and is_kinked(form):
            return "a task matrix needs a smooth loss"
        return super().why_not(form)


class _Unformulated(Solver):
    """One of our own solvers. It has no use for a ``formulation``, and raises ``error`` at one."""

    def __init__(self, inner: Solver, error: type[Exception]) -> None:
        self.inner, self.name, self.error = inner, inner.name, error

    def why_not(self, form: Form) -> str | None:
        return self.inner.why_not(form)

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        if settings.formulation:
            raise self.error(
                f"formulation={settings.formulation!r} is for CVXPY's solvers, such as "
                f"'clarabel', and not for {self.name!r}. Leave one of the two out"
            )
        return self.inner.propose(form, settings, start)


def _native(fixed: list[Solver]) -> list[Solver]:
    newton = HullNewton(fixed)
    return [TraceNorm(fixed), _Direct(fixed), Smoothing(newton)]


def automatic(fixed: list[Solver]) -> list[Solver]:
    """The automatic choice under a hull, given the one for a fixed kernel."""
    newton = HullNewton(fixed)
    ours = [_Unformulated(solver, SolverFailure) for solver in _native(fixed)]
    return [*ours, HullConic("clarabel", newton), HullConic("scs", newton)]


def named(name: str, fixed: list[Solver]) -> list[Solver]:
    """The solvers of this name under a hull. Empty if there is none."""
    # The closed form is listed so that it can say why it declines.
    known = *_native(fixed), Alternating(fixed), ClosedForm()
    ours: list[Solver] = [_Unformulated(each, InputError) for each in known if each.name == name]
    return ours or ([HullConic(name, HullNewton(fixed))] if is_conic(name) else [])


def primal(form: Form, settings: Settings, fixed: list[Solver]) -> Statement:
    """The CVXPY statement. A continuum is stated on the atoms that a first solve finds."""
    if not isinstance(form.hull, GaussianHull):
        return statement(form, settings.formulation)
    solver = next(s for s in automatic(fixed) if not s.why_not(form))
    if form.max_norm is not None and not solver.takes_max_norm:
        solver = NormSearch(solver)
    member: Any = best_proposal(solver, form, Settings(settings.tol / 10), None).form.kernel
    # With a neighbour on each side, the dual point must have a peak at each atom.
    near = form.hull.log_gammas(member)[:, None] + np.array([-1, 0, 1]) * settings.tol**0.5
    return statement(
        form, settings.formulation, np.unique(near.clip(*np.log(form.hull.gamma_range)))
    )
