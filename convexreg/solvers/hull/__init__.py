"""Internal: the solvers that also choose the kernel."""

from typing import Any

import numpy as np

from convexreg.form.standard import Form
from convexreg.kernels.gaussian_hull import GaussianHull
from convexreg.solvers.base import Settings, Solver, best_proposal
from convexreg.solvers.closed_form import ClosedForm
from convexreg.solvers.conic import is_conic
from convexreg.solvers.hull.alternating import Alternating
from convexreg.solvers.hull.conic import HullConic, statement
from convexreg.solvers.hull.formulations import Statement
from convexreg.solvers.hull.newton import HullNewton
from convexreg.solvers.native import Native
from convexreg.solvers.newton import Newton
from convexreg.solvers.norm_search import NormSearch


def automatic(fixed: list[Solver]) -> list[Solver]:
    """The automatic choice under a hull, given the one for a fixed kernel."""
    newton = HullNewton(fixed)
    return [newton, HullConic("clarabel", newton), HullConic("scs", newton)]


def named(name: str, fixed: list[Solver]) -> list[Solver]:
    """The solvers of this name under a hull. Empty if there is none."""
    # The closed form is listed so that it can say why it declines.
    known = [*automatic(fixed), Alternating(fixed), ClosedForm()]
    ours = [solver for solver in known if solver.name == name]
    return ours or ([HullConic(name, HullNewton(fixed))] if is_conic(name) else [])


def primal(form: Form, settings: Settings) -> Statement:
    """The CVXPY statement. A continuum is stated on the atoms that a first solve finds."""
    if not isinstance(form.hull, GaussianHull):
        return statement(form, settings.formulation)
    solver = next(s for s in automatic([ClosedForm(), Native(), Newton()]) if not s.why_not(form))
    if form.max_norm is not None and not solver.takes_max_norm:
        solver = NormSearch(solver)
    member: Any = best_proposal(solver, form, Settings(settings.tol / 10), None).form.kernel
    # With a neighbour on each side, the dual point must have a peak at each atom.
    near = form.hull._places(member)[:, None] + np.array([-1, 0, 1]) * settings.tol**0.5
    return statement(form, settings.formulation, np.unique(near.clip(*np.log(form.hull._interval))))
