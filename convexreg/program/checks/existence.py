"""Whether a program has a minimizer."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from convexreg._analysis.existence import Existence, existence_by_dual_point, is_coercive
from convexreg._compiler.affine import NotSeparable
from convexreg._compiler.compiler import Compiled, Subprogram
from convexreg._compiler.escape import escape_as_written
from convexreg._compiler.standard import standard_form
from convexreg._routing import solving
from convexreg._routing.existence import decide_existence
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg.errors import ConvexRegError, InfeasibleError, NoMinimizerError, TooLargeError
from convexreg.program.budget import BudgetAnswer
from convexreg.program.checks.readouts import offsets_by_function
from convexreg.program.checks.state import values_kept
from convexreg.program.checks.structure import (
    coercive_relaxation,
    has_free_part,
    is_strongly_convex,
)
from convexreg.program.compiled import applicable_solver
from convexreg.program.function import Function
from convexreg.program.routes import Routes
from convexreg.program.shapes import ShapeExchange

# The share of its weight at which a norm that is not squared is tested.
_WEAKER = 1 - 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class ProgramExistence(Existence):
    """The answer of ``program.existence()``."""

    #: The move of each variable, and of each function's offset coefficients, that escapes.
    direction: dict[Function | cp.Variable, Array] | None = None  # type: ignore[assignment]

    def _direction_fields(self) -> list[tuple[str, str]]:
        fields = []
        for moved, move in (self.direction or {}).items():
            name = f"offset of {moved.name}" if isinstance(moved, Function) else moved.name()
            if move.any():
                shown = np.array2string(move, precision=4, threshold=12)
                fields.append((f"direction of {name}", shown))
        return fields


def existence(routes: Routes | ShapeExchange) -> ProgramExistence:
    with values_kept(routes.form):
        if isinstance(routes, Routes):
            with suppress(NotSeparable):
                return _of_compiled(routes)
        return _by_solving(routes)


def _of_compiled(routes: Routes) -> ProgramExistence:
    compiled = routes.compiled.compiler.compile()
    settings = Settings(routes.default_tol)
    applicable_solver(compiled.form, "auto", settings)
    verdict = decide_existence(compiled.form)
    escape = escape_as_written(compiled) if verdict.exists is None else None
    if escape:
        reason = "Recession test: a smooth term falls forever along a direction that raises none."
        return ProgramExistence(False, reason, _named_moves(compiled, *escape))
    if verdict.exists is None:
        # Rounding in one block's terms can hide an escape that another block has by itself.
        for block in compiled.blocks():
            own = decide_existence(block.standard.form)
            if own.exists is False:
                return _in_program_terms(compiled, block, own)
        with suppress(ConvexRegError):
            solution = solving.solve(compiled.form, "auto", settings).graded
            verdict = existence_by_dual_point(solving.exact(solution)) or verdict
    has_no_clue = verdict.exists is None and verdict.direction is None
    if has_no_clue or (verdict.exists and not _norm_holds_function(compiled)):
        return _by_solving(routes)
    return _in_program_terms(compiled, compiled.as_one_block(), verdict)


def _in_program_terms(
    compiled: Compiled, block: Subprogram, verdict: Existence
) -> ProgramExistence:
    if verdict.direction is None:
        return ProgramExistence(verdict.exists, verdict.reason)
    offsets, x = compiled.direction(block, verdict.direction[:, 0])
    return ProgramExistence(verdict.exists, verdict.reason, _named_moves(compiled, offsets, x))


def _norm_holds_function(compiled: Compiled) -> bool:
    """Whether the cost is known to grow with ‖f‖, which a form's verdict takes for granted.

    The term mu·‖f‖ grows only linearly, so a loss that falls without bound can outweigh it. It
    does not if the cost is still bounded below with a smaller mu.
    """
    form, terms = compiled.form, compiled.penalty.terms
    lowest, highest = form.loss.slopes(form.y)
    if not terms.weight or ((lowest <= 0).all() and (highest >= 0).all()):
        return True
    weaker = replace(compiled.penalty, terms=replace(terms, weight=_WEAKER * terms.weight))
    compiler = compiled.compiler
    standard = standard_form(compiled.standard.program, compiler.functions, weaker, compiler.grams)
    solution = solving.solve(standard.form, "auto", Settings(1 - _WEAKER)).graded
    return math.isfinite(solution.certificate.dual)


def _named_moves(
    compiled: Compiled, offsets: list[Array], x: Array
) -> dict[Function | cp.Variable, Array]:
    program = compiled.compiler.program
    moves: dict[Function | cp.Variable, Array] = {}
    moves |= offsets_by_function(program, offsets)
    for variable in program.variables:
        span = compiled.compiler.reader.span(variable)
        moves[variable] = x[span].reshape(variable.shape, order="F")
    largest = max(np.abs(each).max(initial=0.0) for each in moves.values()) or 1.0
    return {moved: each / largest + 0.0 for moved, each in moves.items()}


def _by_solving(routes: Routes | ShapeExchange) -> ProgramExistence:
    """Decide by solving. A feasible program that is coercive, or a bounded QP, has one."""
    program = routes.form
    try:
        answer = routes.solve("auto", Settings(routes.default_tol))
    except (InfeasibleError, NoMinimizerError) as error:
        return ProgramExistence(False, str(error))
    except ConvexRegError as error:
        return ProgramExistence(None, str(error))
    graded = answer.graded
    if graded.measured.violated or not math.isfinite(graded.measured.cost):
        return ProgramExistence(None, "No point was shown to meet the constraints.")
    if is_strongly_convex(program) and not has_free_part(program):
        reason = "Proposition 5: with no free offset or variable, the penalty bounds the model."
        return ProgramExistence(True, reason)
    # Where the constraints hold, a Lagrangian is a lower bound on the objective.
    priced = isinstance(answer, BudgetAnswer) and is_coercive(answer.lagrangian.solution.form)
    if priced or coercive_relaxation(program):
        reason = "The constraints leave a closed set of models, on which the objective is coercive."
        return ProgramExistence(True, reason)
    if graded.certificate.optimal and isinstance(routes, Routes) and _is_quadratic(routes):
        reason = (
            "The objective is bounded below, and a piecewise-quadratic one attains its infimum."
        )
        return ProgramExistence(True, reason)
    return ProgramExistence(None, "No direction of escape was found, and none is ruled out.")


def _is_quadratic(routes: Routes) -> bool:
    """Whether the program is known to be a QP. A native solve may be too large to ask CVXPY."""
    try:
        return bool(routes.general.primal.problem.is_qp())
    except TooLargeError:
        return False
