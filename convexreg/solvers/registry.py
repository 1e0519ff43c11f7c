"""Every solver, in the order in which the automatic choice tries them."""

from typing import Any

from convexreg.form.standard import Form
from convexreg.solvers import hull
from convexreg.solvers.base import Settings, Solver
from convexreg.solvers.closed_form import ClosedForm
from convexreg.solvers.conic import Conic, is_conic
from convexreg.solvers.native import Native
from convexreg.solvers.newton import Newton
from convexreg.solvers.primal import Primal

#: The solvers for a fixed kernel. A new one is a subclass of ``Solver``, listed here.
FIXED: list[Solver] = [ClosedForm(), Native(), Newton(), Conic("clarabel"), Conic("scs")]


def automatic(form: Form) -> list[Solver]:
    return FIXED if form.hull is None else hull.automatic(FIXED)


def named(form: Form, name: str) -> list[Solver]:
    """The solvers of this name: ours, or else one of CVXPY's. Empty if there is none."""
    if form.hull is not None:
        return hull.named(name, FIXED)
    ours = [solver for solver in FIXED if solver.name == name]
    return ours or ([Conic(name)] if is_conic(name) else [])


def primal(form: Form, settings: Settings) -> Any:
    """The CVXPY statement that ``to_cvxpy`` hands over."""
    return Primal(form) if form.hull is None else hull.primal(form, settings)
