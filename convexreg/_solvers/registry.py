"""Every solver, in the order in which the automatic choice tries them."""

from typing import Any

from convexreg._core.form import Form
from convexreg._solvers import hull, low_rank
from convexreg._solvers.base import Settings, Solver
from convexreg._solvers.conic.primal import Primal
from convexreg._solvers.conic.solver import Conic, is_conic
from convexreg._solvers.dual.native import Native
from convexreg._solvers.smooth.closed_form import ClosedForm
from convexreg._solvers.smooth.newton import Newton

#: The solvers for a fixed kernel. A new one is a subclass of ``Solver``, listed here.
FIXED: list[Solver] = [ClosedForm(), Native(), Newton(), Conic("clarabel"), Conic("scs")]
#: Solvers in the primal, for kernels with few features. They go first where the data is tall.
_LOW_RANK: list[Solver] = [low_rank.Squares("closed_form"), low_rank.SmoothedNewton("native")]


def automatic(form: Form) -> list[Solver]:
    return _ordered(form, _LOW_RANK, FIXED) if form.hull is None else hull.automatic(FIXED)


def named(form: Form, name: str) -> list[Solver]:
    """The solvers of this name: ours, or else one of CVXPY's. Empty if there is none."""
    if form.hull is not None:
        return hull.named(name, FIXED)
    streaming = [low_rank.Squares("native"), *_LOW_RANK]
    ours = _ordered(form, *([s for s in group if s.name == name] for group in (streaming, FIXED)))
    return ours or ([Conic(name)] if is_conic(name) else [])


def primal(form: Form, settings: Settings) -> Any:
    """The CVXPY statement that ``to_cvxpy`` hands over."""
    return Primal(form) if form.hull is None else hull.primal(form, settings, FIXED)


def _ordered(form: Form, streaming: list[Solver], others: list[Solver]) -> list[Solver]:
    streaming = [solver for solver in streaming if not solver.why_not(form)]
    if streaming and low_rank.is_tall(form):
        return streaming if low_rank.is_huge(form) else streaming + others
    ours = [solver for solver in others if not isinstance(solver, Conic)]
    return ours + streaming + [solver for solver in others if isinstance(solver, Conic)]
