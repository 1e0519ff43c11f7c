"""Whether a program's solution is the only one, and the ranges of its variables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np

from convexreg._analysis.existence import existence_by_dual_point
from convexreg._analysis.uniqueness import (
    are_points,
    function_verdict,
    optimal_moves,
    pinned_by_rows,
)
from convexreg._certify.judge import Graded
from convexreg._certify.program_values import ProgramValues
from convexreg._routing.solving import exact
from convexreg._runtime.arrays import Array
from convexreg._runtime.report import report
from convexreg.errors import InputError
from convexreg.program.checks.level_set import LevelSet
from convexreg.program.checks.readouts import Readout, readouts
from convexreg.program.checks.state import ParameterValues, values_kept
from convexreg.program.checks.structure import (
    coercive_relaxation,
    has_free_part,
    is_strongly_convex,
)
from convexreg.program.compiled import CompiledAnswer, with_true_multipliers
from convexreg.program.function import Function
from convexreg.program.solving import Answer

_WORDS = {True: "unique", False: "not unique", None: "undecided"}
_MOST_SHOWN = 6


@dataclass(frozen=True, eq=False, repr=False)
class ProgramUniqueness:
    """The answer of ``result.uniqueness()``. None means undecided.

    Attributes
    ----------
    unique : bool or None
        Whether the functions, their offsets and the variables are all unique.
    function_unique : bool or None
        The same for the functions' kernel parts alone.
    reason : str
        The result that the verdict rests on.
    """

    unique: bool | None
    function_unique: bool | None
    reason: str
    _readouts: list[Readout]
    #: How far each row of a matrix, times the free part, can fall and rise.
    _moves: Callable[[Array], Array]

    def range(self, x: Function | cp.Variable) -> tuple[Array, Array]:
        """The least and the greatest optimal values. Not every combination of them is optimal.

        Parameters
        ----------
        x : cvxpy.Variable or Function
            One of the program's. A function stands for its offset coefficients.

        Returns
        -------
        low, high : ndarray
            In the shape of the variable, or of ``offset_coef``. NaN where undecided.
        """
        for readout in self._readouts:
            if readout.subject is x:
                # Many entries move alike, as slacks do, or not at all.
                rows, copies = np.unique(readout.matrix, axis=0, return_inverse=True)
                moves = self._moves(rows)[copies.ravel()].reshape(*readout.value.shape, 2)
                return readout.value + moves[..., 0], readout.value + moves[..., 1]
        names = ", ".join(readout.name for readout in self._readouts) or "none"
        raise InputError(
            f"range takes one of the program's variables or functions ({names}), got {x!r}."
        )

    def __repr__(self) -> str:
        fields = [("reason", self.reason), ("functions", _WORDS[self.function_unique])]
        for readout in self._readouts:
            if self.unique is False and 0 < readout.value.size <= _MOST_SHOWN:
                pairs = zip(*map(np.ravel, self.range(readout.subject)), strict=True)
                fields.append((readout.name, ", ".join(f"[{a:.6g}, {b:.6g}]" for a, b in pairs)))
        return report(f"Uniqueness: {_WORDS[self.unique]}", fields)


def of_compiled(answer: CompiledAnswer) -> ProgramUniqueness:
    """Uniqueness for a compiled program, where only the form's offset can vary."""
    compiled, solution = answer.compiled, with_true_multipliers(exact(answer.solution))
    program, reader = compiled.compiler.program, compiled.compiler.reader
    identity = np.eye(len(solution.candidate.offset))
    x_moves = compiled.variable_moves(solution, identity)
    of_variables = [x_moves[reader.span(variable)] for variable in program.variables]
    own = readouts(
        program, compiled.invert(solution), compiled.offset_moves(identity), of_variables
    )
    verdict = function_verdict(solution, exists=existence_by_dual_point(solution) is not None)

    moves = partial(_offset_moves, solution) if verdict.ranges_hold else partial(_all, np.nan)
    # The slacks follow from the rest, whose rows span theirs.
    everything = np.vstack([identity[:0], *(readout.matrix for readout in own)])
    if len(everything) > len(identity):
        everything = identity[everything.any(axis=0)]
    unique = verdict.weights_unique and verdict.function_unique and are_points(moves(everything))
    return ProgramUniqueness(unique, verdict.function_unique, verdict.reason, own, moves)


def of_general(answer: Answer, parameters: ParameterValues) -> ProgramUniqueness:
    """Uniqueness for any program: with f fixed, look for other optimal offsets and variables."""
    at: ProgramValues = answer.graded.measured.at
    program = at.form
    with values_kept(program, parameters):
        level_set = LevelSet(answer.graded)
        fixed_kernels = all(len(unknown.grams) == 1 for unknown in program.unknowns)
        function_unique = (fixed_kernels and is_strongly_convex(program)) or None
        relaxation = coercive_relaxation(program)
    own = readouts(program, at.candidate, *level_set.coordinates())
    optimal = answer.graded.certificate.optimal
    if optimal and relaxation and pinned_by_rows(relaxation):
        reason = "Proposition 8: the objective is strictly convex in f, the offsets and variables."
        return ProgramUniqueness(True, True, reason, own, partial(_all, 0.0))
    undecided = partial(_all, np.nan)
    if not function_unique:
        reason = "f is known to be unique only for a fixed kernel, under lam·‖f‖² in the cost."
        return ProgramUniqueness(None, None, reason, own, undecided)
    if not has_free_part(program):
        reason = "Proposition 5: with no free offset or variable, the objective is strictly convex."
        return ProgramUniqueness(True, True, reason, own, partial(_all, 0.0 if optimal else np.nan))
    reason = "Proposition 8 makes f unique. No second solution was found, and none is ruled out."
    if not optimal or answer.guarantees:
        return ProgramUniqueness(None, True, reason, own, undecided)
    # If the solutions are more than a point, they have a width along almost every direction.
    direction = np.random.default_rng(0).standard_normal(level_set.size)
    with values_kept(program, parameters):
        unique = False if level_set.has_width(direction) else None
    if unique is False:
        reason = "f is unique, but other offsets or variables do as well, to within the gap."
    return ProgramUniqueness(unique, True, reason, own, partial(_extents, level_set, parameters))


def _all(move: float, matrix: Array) -> Array:
    return np.full((len(matrix), 2), move)


def _offset_moves(solution: Graded, matrix: Array) -> Array:
    return optimal_moves(solution, matrix)[:, :, 0]


def _extents(level_set: LevelSet, parameters: ParameterValues, matrix: Array) -> Array:
    with values_kept(level_set.at.form, parameters):
        return np.reshape([level_set.extent(row) for row in matrix], (-1, 2))
