"""A convex problem over unknown functions."""

import math
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import cvxpy as cp

from convexreg._compiler.affine import NotSeparable
from convexreg._form.program.atoms import IdReservation, brief, own_variables, terms
from convexreg._routing.comparison import Comparison
from convexreg._routing.dual_problem import dual_problem
from convexreg._runtime.arrays import require_instance, require_number
from convexreg._runtime.cvxpy_call import require_values
from convexreg._runtime.docstrings import shares_parameters
from convexreg._runtime.progress import progress_line
from convexreg._runtime.report import report
from convexreg._solvers.base import Settings
from convexreg.certificate import Certificate
from convexreg.constraints.guarantees import decoded
from convexreg.constraints.shapes import ShapeOn
from convexreg.errors import InputError
from convexreg.program.binding import atoms_by_function, bind_program
from convexreg.program.checks import comparison, existence, grading
from convexreg.program.checks.handover import CvxpyProgram
from convexreg.program.checks.solved import Solved
from convexreg.program.checks.state import values_kept
from convexreg.program.compiled import NAMES
from convexreg.program.convexity import require_convex, require_well_formed
from convexreg.program.function import Function
from convexreg.program.result import FittedFunction, ProgramResult
from convexreg.program.routes import LIST_THEM, Routes
from convexreg.program.shapes import ShapeExchange
from convexreg.program.solving import Answer, warn_if_doubtful

_MOST_LINES = 12


class Program:
    """A convex problem over ``Function`` objects, CVXPY variables and Parameters.

    It is written as a ``cvxpy.Problem`` is. By the representer theorem a solution lies in the span
    of the values, derivatives and integrals that it uses, so the solve is exact over the whole
    space of functions. That needs a smaller norm never to be worse, which CVXPY's rules check.

    Parameters
    ----------
    objective : cvxpy.Minimize or cvxpy.Maximize
        Convex to minimize, or concave to maximize.
    constraints : iterable of cvxpy.Constraint or shape.on(f), default=()
        Convex constraints, which hold at their points; and shapes, which hold on their regions.

    Raises
    ------
    InputError
        If a term is not convex, or rewards a larger norm.

    Examples
    --------
    The least curvature with given ends and a given area:

    >>> import cvxpy as cp
    >>> from convexreg import Function, Program, kernels, offsets
    >>> f = Function(kernels.Spline(), offset=offsets.Polynomial(1))
    >>> ends, area = f([0, 1]) == 0, f.integral(0, 1) == 1
    >>> result = Program(cp.Minimize(f.norm_squared), [ends, area]).solve()
    >>> result.certificate.optimal, round(result.objective, 4), result[f].predict([0.5]).round(4)
    (True, 120.0, array([1.5625]))
    """

    def __init__(self, objective: Any, constraints: Iterable[Any] = ()) -> None:
        require_instance("objective", objective, cp.Minimize | cp.Maximize, "cvxpy.Minimize(cost)")
        given = () if constraints is None else constraints
        given = tuple(given) if isinstance(given, Iterable) else (given,)
        self._shapes = [each for each in given if isinstance(each, ShapeOn)]
        listed = tuple(each for each in given if not isinstance(each, ShapeOn))
        for each in listed:
            require_instance("Each constraint", each, cp.Constraint, "f(X) >= 0, or shape.on(f)")
        require_well_formed(objective, listed)
        require_convex(objective, listed)
        self._objective, self._constraints = objective, tuple({c.id: c for c in listed}.values())
        self._functions = list(atoms_by_function(objective, listed))
        for shape in self._shapes:
            if not any(shape.functions[0] is each for each in self._functions):
                raise InputError(
                    f"{brief(shape)} is about no Function that this program reads. Give on() the "
                    "Function itself, and use its values too, as in f(X)."
                )

    @property
    def objective(self) -> Any:
        """The ``cvxpy.Minimize`` or ``cvxpy.Maximize``; its ``expr`` is the expression."""
        return self._objective

    @property
    def constraints(self) -> list[Any]:
        """A new list of the constraints."""
        return [*self._constraints, *self._shapes]

    @property
    def functions(self) -> list[Function]:
        """The functions that the program uses, in the order they were made."""
        return list(self._functions)

    def variables(self) -> list[Any]:
        """The CVXPY variables that the program has beside its functions."""
        return own_variables([self._objective, *self._constraints])

    def solve(
        self,
        solver: str = "auto",
        *,
        tol: float | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> ProgramResult:
        """Solve, and certify the functions that are returned.

        Variables and expressions get their ``.value``, and constraints their ``.dual_value``. After
        a Parameter changes, the next solve reuses the Gram matrix, and starts from this answer.

        Parameters
        ----------
        solver : str, default="auto"
            "closed_form" or "native" for a program that compiles, or any solver that CVXPY has
            installed. "auto" takes the first of those two that applies, or Clarabel, then SCS.
        tol : float, default=None
            The relative gap to certify: 1e-8, or more with a hull or a box. A constraint
            counts as met within min(tol, 1e-8) of the size of its terms.
        time_limit : float, default=None
            Seconds, checked between steps. The certificate may take a quarter more.
        progress : bool, default=None
            Whether to show progress on standard error. None shows it in a terminal, after 1.5 s.

        Returns
        -------
        ProgramResult
            With ``objective``, ``certificate``, ``solver`` and ``result[f]``. One that misses
            ``tol`` is the best point found, and comes with a ``ConvergenceWarning``.

        Raises
        ------
        InfeasibleError, NoMinimizerError
            If a checked witness shows that no point is feasible, or that none is optimal.
        TooLargeError
            If the Gram factors would pass the memory budget, or far pass ``time_limit``.
        """
        form = self._route.form
        try:
            answer = self._answer(_solver_name(solver), tol, time_limit, progress)
        except BaseException:
            form.clear_values()
            raise
        return self._result(answer)

    def existence(self) -> existence.ProgramExistence:
        """Whether a minimizer exists, why, and if not, a direction in which the objective improves.

        It is decided for a program that compiles. For any other, ``exists`` may be None.
        """
        require_values(self._route.form.declared, "The program")
        return existence.existence(self._route)

    def compare(self, *, time_limit: float | None = None) -> Comparison:
        """Each solver's own answer, side by side, or the reason that it has none.

        Parameters
        ----------
        time_limit : float, default=None
            Seconds for each solver.

        Returns
        -------
        Comparison
        """
        require_values(self._route.form.declared, "The program")
        with values_kept(self._route.form):
            return comparison.compare(lambda name: self._answer(name, None, time_limit, None))

    @shares_parameters(solve)
    def certify(self, answers: Mapping[Any, Any], *, tol: float | None = None) -> Certificate:
        """Grade anyone's answer. Its functions may be built on other points than the program's.

        Parameters
        ----------
        answers : dict
            For each function, a ``Solution``, a ``Model``, a ``result[f]`` or
            ``(points, coef, offset_coef)``; and for each variable, its value.

        Returns
        -------
        Certificate
            ``representer_residual`` is the distance, in the kernel's norm, from the expansion that
            the representer theorem makes of the best dual point.
        """
        routes = self._finite_routes("certify")
        with values_kept(routes.form):
            return grading.certify(routes, answers, self._tolerance(tol))

    def dual(self) -> cp.Problem:
        """The dual of a program that compiles, whose optimal value is the program's.

        Its variable ``a`` has a subgradient for each term of the cost, and ``mu`` a multiplier for
        each constraint that is left once slacks are eliminated. F is a factor of those rows' Gram
        matrix, and Psi holds their coefficients on the offsets and variables.

        Returns
        -------
        cvxpy.Problem
        """
        routes = self._finite_routes("dual")
        try:
            standard = routes.compiled.compiler.compile().standard
        except NotSeparable as error:
            raise InputError(
                f"dual() needs a program that compiles, but {error}. Use to_cvxpy() for the primal."
            ) from None
        return dual_problem(standard.form, standard.unit, standard.constant, routes.form.sign)

    def to_cvxpy(self) -> CvxpyProgram:
        """The primal as a ``cvxpy.Problem``, to solve with a solver and options of your own.

        Returns
        -------
        CvxpyProgram
            With ``problem``, and ``solution()`` for the result once that is solved.
        """
        return CvxpyProgram(self._finite_routes("to_cvxpy"), self._result)

    def _finite_routes(self, method: str) -> Routes:
        """The routes, for a method that needs finitely many conditions and kernels."""
        if self._shapes:
            raise InputError(
                f"{method}() takes no shape such as {brief(self._shapes[0])}, which has infinitely "
                "many rows. State it at points, as in f.derivative(grid, 0) >= 0."
            )
        require_values(self._routes.form.declared, "The program")
        if self._routes.form.has_continuum:
            raise InputError(f"{method}() takes no continuum of kernels. {LIST_THEM}")
        return self._routes

    def _tolerance(self, tol: float | None) -> float:
        return self._route.default_tol if tol is None else require_number("tol", tol, at_most=0.5)

    def _answer(
        self, name: str, tol: float | None, time_limit: float | None, progress: bool | None
    ) -> Answer:
        seconds = math.inf if time_limit is None else require_number("time_limit", time_limit)
        deadline = time.monotonic() + seconds
        require_values(self._route.form.declared, "The program")
        with progress_line(progress) as tell:
            return self._route.solve(
                name, Settings(self._tolerance(tol), deadline=deadline, tell=tell)
            )

    def _result(self, answer: Answer) -> ProgramResult:
        warn_if_doubtful(answer, stacklevel=3)
        solved = Solved(answer)
        at, certificate = answer.graded.measured.at, answer.graded.certificate
        at.assign()
        for each in self._constraints:
            if each.id in at.candidate.multipliers:
                each.save_dual_value(at.candidate.multipliers[each.id])
        fitted = {}
        for function in self._functions:
            own = [each for functions, each in answer.guarantees if functions == (function,)]
            fitted[function] = FittedFunction._of(function, at, certificate, own, solved)
        guarantees = tuple(
            decoded(each, self._exchange.spaces[functions[0]].schema)
            for functions, each in answer.guarantees
        )
        return ProgramResult(fitted, certificate, answer.solver, guarantees, solved)

    def __getstate__(self) -> dict[str, Any]:
        """What was declared, without what is cached: that refers to expressions by ``id()``."""
        cached = {name for name, kind in vars(Program).items() if isinstance(kind, cached_property)}
        declared = {name: value for name, value in vars(self).items() if name not in cached}
        return declared | {"_ids": IdReservation()}

    def __repr__(self) -> str:
        first, *rest = map(brief, terms(self._objective.expr))
        groups = [
            [
                (self._objective.NAME, first),
                *(("", f"+ {term}".replace("+ -", "- ")) for term in rest),
            ],
            [("subject to", brief(each)) for each in self.constraints],
            [(each.name, f"{each.kernel!r}, offset {each.offset!r}") for each in self._functions],
        ]
        fields = []
        for lines in groups:
            more = len(lines) - _MOST_LINES
            fields += lines[:_MOST_LINES]
            if more > 0:
                fields.append(("", f"and {more:,} more"))
        return report("Program", fields)

    @cached_property
    def _exchange(self) -> ShapeExchange:
        return ShapeExchange(self._objective, self._constraints, self._shapes)

    @property
    def _route(self) -> Routes | ShapeExchange:
        return self._exchange if self._shapes else self._routes

    @cached_property
    def _routes(self) -> Routes:
        return Routes(bind_program(self._objective, self._constraints))


def _solver_name(solver: Any) -> str:
    known = ["auto", *NAMES, "clarabel", "scs"]  # CVXPY requires those two.
    if solver not in known:  # Listing CVXPY's solvers imports them all.
        known += [name.lower() for name in cp.installed_solvers()]
    if not isinstance(solver, str) or solver.lower() not in known:
        listed = ", ".join(map(repr, dict.fromkeys(known)))
        raise InputError(f"There is no solver {solver!r} for a Program. Use one of {listed}.")
    return solver.lower()
