"""A solve whose steps of SMO are counted, and stop at a limit."""

import numpy as np

from convexreg._certify.judge import grade
from convexreg._runtime.threads import serial_blas
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.program import DualProgram, to_candidate
from convexreg.problem import Problem, solution_of, solve_from, standard_form
from convexreg.solution import Solution

# LIBSVM's default stopping rule. From there an exact finish takes a few linear solves.
_VIOLATION = 1e-3


def solve_within(problem: Problem, most_steps: int, tol: float) -> tuple[Solution, int]:
    """The solution and the steps taken; or ``most_steps`` and the point reached, as graded."""
    from convexreg._solvers.dual.smo import Allowance, descend

    form, _ = standard_form(problem)
    program, settings = DualProgram.of(form), Settings(tol)
    w, allowance = np.zeros(len(program)), Allowance(most_steps, settings)
    with serial_blas():
        gradient = program.gradient(w, np.float32)
        beta = descend(program, w, gradient, _VIOLATION * program.scale, allowance)
    reached = to_candidate(form, w, beta)
    if not allowance:
        return solution_of(problem, grade(form, reached, tol), "native"), most_steps
    return solve_from(problem, reached, settings), max(most_steps - allowance.steps, 1)
