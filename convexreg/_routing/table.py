"""The one ordered table of solvers. The driver tries its rows from the top.

A solver's ``why_not`` says what it can solve. The table says what it should: its order and its
conditions follow the expected cost.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._form.form import Form
from convexreg._linalg.low_rank import is_tall
from convexreg._reductions.base import Chain, Reduction
from convexreg._reductions.far_bounds import FarBounds
from convexreg._reductions.hull import alternating, conic, newton, smoothing
from convexreg._reductions.hull.task_barrier import TaskBarrier
from convexreg._reductions.hull.trace_norm import TraceNorm
from convexreg._reductions.max_norm import MaxNorm
from convexreg._reductions.outputs import SeparateOutputs
from convexreg._reductions.quadratic_models import QuadraticModels
from convexreg._reductions.shapes import ShapesOnRegions
from convexreg._reductions.shift import DiagonalShift
from convexreg._reductions.unsquared_norm import UnsquaredNorm
from convexreg._reductions.zero_lam import ZeroLam
from convexreg._routing.polish import polished
from convexreg._runtime.blocks import Partitioned
from convexreg._solvers import basis
from convexreg._solvers.base import Solver
from convexreg._solvers.batch import StackedSmo
from convexreg._solvers.conic.solver import Conic, is_conic
from convexreg._solvers.dual.linear_system import LinearSystem
from convexreg._solvers.dual.native import Native
from convexreg._solvers.low_rank import SmoothedNewton, Squares
from convexreg._solvers.smooth.closed_form import ClosedForm
from convexreg._solvers.smooth.newton import Newton
from convexreg._solvers.sparse.coordinates import DualCoordinates
from convexreg._solvers.sparse.newton import SparseNewton

#: A test of the form as the row's solver would see it.
Condition = Callable[[Form], bool]


@dataclass(frozen=True)
class Route:
    """A row of the table: a solver, the reductions in front of it, and when to try it."""

    solver: Solver
    reductions: tuple[Reduction, ...]
    #: For a specialist: the row is passed over in silence unless this holds and the solver applies.
    when: Condition | None = None
    #: For a general solver: the row is passed over if this holds, unless its name leaves no other.
    unless: Condition | None = None
    #: For a first attempt: the ``Settings.budget`` at which the solver gives up. The next row then
    #: starts from its best point, if that is near the solution.
    budget: Callable[[Form], float] | None = None
    #: A name that selects the row, besides the solver's own.
    alias: str | None = None
    #: A version of the solver for many problems at once, such as all the pairs of classes.
    batch: StackedSmo | None = None
    for_hulls: bool = False

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.reductions, self.solver)


# The reductions that each kind of solver needs, the outermost first.
_SHIFT, _SHAPES, _OUTPUTS = DiagonalShift(), ShapesOnRegions(), SeparateOutputs()
_LAM_SEARCHES = MaxNorm(), UnsquaredNorm(), ZeroLam()
#: For a solver of one output, with a positive lam and finitely many constraints.
PLAIN = _SHIFT, FarBounds(), _SHAPES, *_LAM_SEARCHES, _OUTPUTS
#: For one that shares work among the outputs.
ALL_OUTPUTS = _SHIFT, _SHAPES, *_LAM_SEARCHES
#: The basis solver refines a shape's points together with its own knots.
OWN_SHAPES = _SHIFT, *_LAM_SEARCHES, _OUTPUTS
#: CVXPY states max_norm and lam = 0 as constraints; under a hull, only max_norm.
CVXPY = _SHIFT, _SHAPES
CVXPY_HULL = _SHAPES, ZeroLam()


def _is_sparse(form: Form) -> bool:
    """Whether the kernel is linear on wide, sparse rows, so that K must not be formed."""
    return not form.constraints and form.gram.wide_and_sparse and form.loss.has_native_solver


def _is_tall(form: Form) -> bool:
    """Whether there are so many more rows than features that the primal is the cheaper."""
    if form.kernel.has_centres:
        return True
    return is_tall(form.gram.rank, form.rows)


def _is_short(form: Form) -> bool:
    return not _is_tall(form)


def _is_short_and_narrow(form: Form) -> bool:
    """A loss with kinks takes hundreds of Newton steps, and each factors a rank × rank matrix."""
    return _is_short(form) and (form.loss.smooth or form.gram.rank <= 1000)


def _is_huge(form: Form) -> bool:
    return form.rows > 50_000 or isinstance(form.gram.X, Partitioned)


def _suits_smo_first(form: Form) -> bool:
    """Whether to try SMO before Newton's method, on data with many rows and few features.

    SMO wins up to some number of rows and some C. Both limits grow with the rank, as Newton's cost
    does. SMO's steps grow with C·K(x, x) over the spread of the targets.
    """
    if form.kernel.has_centres or form.constraints or not _is_tall(form) or _is_huge(form):
        return False
    rank = form.gram.rank
    if not form.loss.piecewise_quadratic or form.loss.smooth or form.rows > 10_000 + 200 * rank:
        return False
    spread = np.std(form.loss.dual_pieces(form.y).target)
    reach = np.median(form.dual_scale[:, 0] * form.gram.norms**2)
    # With equal targets, as in a nu-SVM or one class, C only scales the solution.
    return bool(spread == 0 or reach <= 10 * rank * spread)


def _first_steps(form: Form) -> float:
    """SMO's budget of steps before Newton's method takes over: about the latter's time."""
    return 100_000 + 30 * form.rows


def _primal_only(form: Form) -> bool:
    """Whether a sparse or low-rank solver applies, and K is too large for any other."""
    if _is_sparse(form):
        return True
    return _is_huge(form) and _is_tall(form) and not _LOW_RANK_NEWTON.why_not(form)


def _too_slow_for_smo(form: Form) -> bool:
    """In a smooth regression nearly every row is a support vector, and SMO moves two at a time."""
    dense_solution = form.loss.targets == "real" and not form.constraints
    return _primal_only(form) or (_is_huge(form) and dense_solution and form.loss.smooth)


def _is_linear_system(form: Form) -> bool:
    return form.loss.quadratic and not form.constraints


def _basis_for_squares(form: Form) -> bool:
    return _is_linear_system(form) and basis.is_fastest(form)


def _basis_for_others(form: Form) -> bool:
    return not _is_linear_system(form) and basis.is_fastest(form)


def _has_equalities(form: Form) -> bool:
    """Whether the problem needs more than ``ClosedForm``'s ridge regression."""
    return not _is_linear_system(form)


def _needs_quadratic_models(form: Form) -> bool:
    """A smooth loss beside kinks or constraints. The basis solver is far faster, if it applies."""
    if not QuadraticModels().accepts(form) or _primal_only(form):
        return False
    return not basis.is_fastest(form) or bool(basis.BasisSolver("native").why_not(form))


def _by_name_only(form: Form) -> bool:
    return True


_LOW_RANK_NEWTON = SmoothedNewton()
_NEWTON = Chain([_OUTPUTS], Newton())
_CLOSED_FORM = ClosedForm(interruptible=_NEWTON)
_CLARABEL, _SCS = Conic("clarabel", polished), Conic("scs", polished)

#: The solvers that those of a hull call at each fixed kernel: the first that applies.
INNER_SOLVERS = _CLOSED_FORM, Chain([_OUTPUTS], Native()), _NEWTON, _CLARABEL, _SCS
_HULL_NEWTON = newton.HullNewton(INNER_SOLVERS)


def _cvxpy_route(name: str, for_hulls: bool, unless: Condition | None = None) -> Route:
    if for_hulls:
        return Route(conic.HullConic(name, _HULL_NEWTON), CVXPY_HULL, for_hulls=True)
    return Route(Conic(name, polished), CVXPY, unless=unless)


TABLE = [
    # Splines, additive kernels and shapes.
    Route(basis.BasisSolver("closed_form"), OWN_SHAPES, when=_basis_for_squares, alias="native"),
    Route(basis.BasisSolver("native"), OWN_SHAPES, when=_basis_for_others),
    # Explicit features.
    Route(SparseNewton(), PLAIN, when=_is_sparse),
    Route(DualCoordinates(), PLAIN, when=_is_sparse),
    Route(Native(), PLAIN, when=_suits_smo_first, budget=_first_steps),
    Route(Squares(), ALL_OUTPUTS, when=_is_tall, alias="native"),
    Route(_LOW_RANK_NEWTON, ALL_OUTPUTS, when=_is_tall),
    # Any kernel.
    Route(_CLOSED_FORM, ALL_OUTPUTS, unless=_primal_only),
    Route(LinearSystem(), PLAIN, when=_has_equalities),
    Route(Native(), PLAIN, unless=_too_slow_for_smo, batch=StackedSmo()),
    Route(Chain([QuadraticModels()], Native()), PLAIN, when=_needs_quadratic_models),
    Route(Newton(), PLAIN, unless=_primal_only),
    # Explicit features again: they lose fewer digits than the Gram matrix when lam is tiny.
    Route(Squares(), ALL_OUTPUTS, when=_is_short, alias="native"),
    Route(_LOW_RANK_NEWTON, ALL_OUTPUTS, when=_is_short_and_narrow),
    # Any loss and constraints.
    _cvxpy_route("clarabel", for_hulls=False, unless=_primal_only),
    _cvxpy_route("scs", for_hulls=False, unless=_primal_only),
    # Hulls of kernels.
    Route(TraceNorm(INNER_SOLVERS), ALL_OUTPUTS, for_hulls=True),
    Route(TaskBarrier(), ALL_OUTPUTS, for_hulls=True),
    Route(_HULL_NEWTON, ALL_OUTPUTS, unless=smoothing.is_needed, for_hulls=True),
    Route(smoothing.Smoothing(_HULL_NEWTON), ALL_OUTPUTS, for_hulls=True),
    Route(
        alternating.Alternating(INNER_SOLVERS), ALL_OUTPUTS, unless=_by_name_only, for_hulls=True
    ),
    _cvxpy_route("clarabel", for_hulls=True),
    _cvxpy_route("scs", for_hulls=True),
]


def routes(form: Form, name: str = "auto") -> Iterator[Route]:
    """The rows to try, in order. Conditions are tested lazily, since the first row usually does."""
    for_hulls = form.regularizer.learns_kernel
    rows = [row for row in TABLE if row.for_hulls == for_hulls]
    if name != "auto":
        rows = [row for row in rows if name in (row.solver.name, row.alias)]
    # Many rows share their reductions, and a small fit would feel repeating them.
    reduced: dict[int, Form] = {}
    found = False
    for row in rows:
        key = id(row.reductions)
        if key not in reduced:
            reduced[key] = row.chain.reduced(form)
        if _is_worth_trying(row, reduced[key]):
            found = True
            yield row
    if not found:
        yield from (row for row in rows if row.when is None)
    if not rows and name != "closed_form" and is_conic(name):
        yield _cvxpy_route(name, for_hulls)


def batch_solver(form: Form, name: str) -> StackedSmo | None:
    """The first batch solver of this name that takes problems on subsets of the form's rows.

    The rows' conditions do not count: they weigh the cost of one problem on all the rows.
    """
    for row in TABLE:
        if row.batch and name in ("auto", row.solver.name) and row.batch.applies(form):
            return row.batch
    return None


def _is_worth_trying(row: Route, reduced: Form) -> bool:
    if row.when is not None:
        return row.when(reduced) and not row.solver.why_not(reduced)
    return not (row.unless and row.unless(reduced))
