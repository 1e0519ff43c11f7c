"""The CVXPY problem that ``to_cvxpy`` hands to the user."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from convexreg._analysis.optimal_offsets import settled
from convexreg._certify.judge import Graded
from convexreg._form.binding import Layout
from convexreg._form.form import Form
from convexreg._reductions.hull.conic import bracketing_parameters, statement
from convexreg._reductions.hull.formulations import Formulation
from convexreg._reductions.hull.members import HullMembers, has_continuum
from convexreg._reductions.shapes import affordable_margins, working_form
from convexreg._reductions.shift import unshifted
from convexreg._routing import driver, learned_kernel, solving
from convexreg._routing.driver import Outcome
from convexreg._routing.polish import polished
from convexreg._runtime.arrays import dense
from convexreg._runtime.report import report
from convexreg._solvers.base import Settings, best_graded
from convexreg._solvers.conic.primal import Primal
from convexreg.errors import InfeasibleError, InputError, NoMinimizerError

Answer = TypeVar("Answer")


def at_enough_locations(form: Form, settings: Settings) -> tuple[Form, Form]:
    """Find by a first solve the points at which each shape must be imposed.

    Gives the form with those points, and the same with finite, slightly tightened constraints.
    """
    if all(rule.finite for rule in form.constraints):
        return form, form
    graded = solving.solve(form, "auto", settings).graded
    finite = form.selecting(graded.candidate.selections)
    return finite, working_form(finite, affordable_margins(graded, settings.tol / 2))


def _statement(form: Form, settings: Settings) -> Primal | Formulation:
    """The form in CVXPY. A continuum of kernels is stated on those that a first solve finds."""
    if not form.regularizer.learns_kernel:
        return Primal(form)
    if not has_continuum(form):
        return statement(form, settings.formulation)
    member = driver.solve(form, "auto", Settings(settings.tol / 10)).graded.form.kernel
    parameters = bracketing_parameters(HullMembers(form, settings.tol), member)
    return statement(form, settings.formulation, parameters)


class HandedProblem:
    """A ``cvxpy.Problem`` that the user solves, and whose answer is then read back."""

    def __init__(self, problem: Any) -> None:
        #: The ``cvxpy.Problem``.
        self.problem = problem
        self._handed = problem

    def __repr__(self) -> str:
        fields = [
            ("scalar variables", sum(each.size for each in self.problem.variables())),
            ("scalar constraints", sum(each.size for each in self.problem.constraints)),
            ("status", self.problem.status or "unsolved: call .problem.solve(), then .solution()"),
        ]
        return report("CVXPY problem", fields)

    def _require_solved(self) -> None:
        problem = self._handed
        changed = InputError(
            "These values are not those of the problem as it was handed over: it is unsolved, or "
            "a changed copy was solved. Call .problem.solve() first. Constraints of your own go "
            "in constraints.At(...) or in a Program, where the certificate covers them."
        )
        if problem is not self.problem or problem.status is None:
            raise changed
        if problem.status.startswith("infeasible"):
            raise InfeasibleError("CVXPY's solver found the constraints contradictory. Loosen one.")
        if problem.status.startswith("unbounded"):
            raise NoMinimizerError("CVXPY's solver found no minimizer: see existence().")
        # A later solve of a changed copy overwrites the variables, but not this record.
        recorded = problem.solution.primal_vars
        for each in problem.variables():
            if not np.array_equal(dense(recorded.get(each.id)), dense(each.value)):
                raise changed


class CvxpyProblem(HandedProblem, Generic[Answer]):
    """A problem's primal in CVXPY, and the way back to a ``Solution``.

    It minimizes n·P, for the n rows of positive weight, since solvers do better on a sum than on
    a mean. A shape is imposed at the locations that a first solve found to be enough.
    """

    #: The ``cvxpy.Problem``.
    problem: Any
    #: The model's values at the rows of X that have positive weight.
    fitted: Any

    def __init__(
        self,
        form: Form,
        layout: Layout,
        formulation: str | None,
        finish: Callable[[Graded, str], Answer],
    ) -> None:
        learned_kernel.require_formulation(form, formulation)
        self._settings = Settings(solving.tolerance(form, None), formulation=formulation)
        self._finish = finish
        self._declared, form = at_enough_locations(form, self._settings)
        self._form = unshifted(form)
        self._primal = _statement(self._form, self._settings)
        super().__init__(self._primal.problem)
        self.fitted = layout.shown(self._primal.values[: form.rows] + form.shift)

    def solution(self, *, polish: bool = True) -> Answer:
        """The certified solution, once ``problem`` has been solved as it was handed over.

        Parameters
        ----------
        polish : bool, default=True
            False keeps the solver's own answer.
        """
        self._require_solved()
        form, declared = self._form.current(), self._declared.current()
        raw = self._primal.candidates()
        finished = polish and raw[0].is_finite()
        stream = chain(polished(form, raw[0], self._settings) if finished else (), raw)
        selected = (replace(each, selections=declared.selections) for each in stream)
        graded = best_graded(declared, selected, self._settings)
        solver = self.problem.solver_stats.solver_name.lower()
        outcome = Outcome(settled(graded) if polish else graded, solver)
        solving.warn_if_doubtful(outcome, replace(self._settings, polish=polish), stacklevel=2)
        return self._finish(outcome.graded, outcome.solver)
