"""The offsets and variables that do as well as a program's answer, with its functions fixed."""

import math

import cvxpy as cp
import numpy as np

from convexreg._certify.program import GradedProgram, ProgramJudge
from convexreg._form.program.atoms import rewritten
from convexreg._form.program.form import Guess, ProgramCandidate
from convexreg._runtime.arrays import EPS, Array, dense
from convexreg._runtime.cvxpy_call import run
from convexreg._runtime.spans import spans_of

# The search admits costs this many gaps above the answer's. Halfway to its end, a cost that rises
# at all is still far more than one gap above.
_GAPS = 1e3
# It looks this many times the size of the answer's numbers away, and calls that unbounded.
_REACH = 1e3
# A move below this share of that size may be only a solver's inaccuracy.
_LEAST_MOVE = 1e-4


class LevelSet:
    """The coordinates are each function's unpenalized offset, and then the variables."""

    def __init__(self, graded: GradedProgram) -> None:
        self.graded, self.at = graded, graded.measured.at
        program = self.at.form
        self._bases = [np.hstack([each.frame.free, each.frame.idle]) for each in program.unknowns]
        sizes = [basis.shape[1] for basis in self._bases] + [v.size for v in program.variables]
        self.size = sum(sizes)
        self._spans = spans_of(sizes)

    def coordinates(self) -> tuple[list[Array], list[Array]]:
        """The moves of each offset and of each variable, for each coordinate."""
        return self._split(np.eye(self.size))

    def extent(self, row: Array) -> tuple[float, float]:
        """How far row @ coordinates was shown to fall and to rise. NaN if neither was."""
        if not row.any():
            return 0.0, 0.0
        fall, rise = self._farthest(-row), self._farthest(row)
        return (-fall, rise) if fall or rise else (math.nan, math.nan)

    def _farthest(self, row: Array) -> float:
        measured, candidate = self.graded.measured, self.at.candidate
        gap = max(self.graded.certificate.gap, 1e3 * EPS * abs(measured.cost))
        numbers = [*(each.values for each in self.at.functions), *candidate.variables.values()]
        unit = max(float(np.abs(dense(each)).max(initial=0.0)) for each in numbers) or 1.0
        move = cp.Variable(self.size)
        cost, conditions = self._moved_by(move)
        within = [cost <= measured.cost + _GAPS * gap, cp.abs(move) <= _REACH * unit]
        search = cp.Problem(cp.Maximize(row @ move), conditions + within)
        if run(search, "CLARABEL", 1e-9) or move.value is None:
            return 0.0
        farthest = float(row @ move.value)
        if farthest < _LEAST_MOVE * unit * np.abs(row).max():
            return 0.0
        judge = ProgramJudge(self.at.form, self.graded.certificate.tol)
        halfway = judge.measure(self._candidate(move.value / 2))
        if halfway.violated or not halfway.cost <= measured.cost + gap + halfway.allowance:
            return 0.0
        return math.inf if np.abs(move.value[row != 0]).max() > 0.99 * _REACH * unit else farthest

    def _split(self, move: Array) -> tuple[list[Array], list[Array]]:
        parts = [move[span] for span in self._spans]
        offsets = [
            basis @ part if basis.size else np.zeros((len(basis), *move.shape[1:]))
            for basis, part in zip(self._bases, parts, strict=False)
        ]
        return offsets, parts[len(offsets) :]

    def _moved_by(self, move: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The cost and the conditions, as functions of the move."""
        program, (offsets, variables) = self.at.form, self._split(move)
        stand_ins, links = {}, []
        for unknown, at, offset in zip(program.unknowns, self.at.functions, offsets, strict=True):
            values = cp.Constant(at.values)
            linear = cp.Constant(at.linear)
            if offset.size:
                values += unknown.frame.basis @ offset
                linear += unknown.space.offset.linear @ offset
            for atom, span in zip(unknown.functionals, unknown.spans, strict=True):
                stand_ins[id(atom)] = cp.reshape(values[unknown.index[span]], atom.shape, order="F")
            for norm in unknown.norms:
                size = at.square + linear if unknown.space.offset.linear.any() else at.square
                stand_ins[id(norm)] = (
                    size + cp.Constant(0) if norm.squared else cp.Constant(at.square**0.5)
                )
        for variable, own in zip(program.variables, variables, strict=True):
            value = dense(self.at.candidate.variables[variable.id])
            links.append(variable == value + cp.reshape(own, variable.shape, order="F"))
        trees = [program.cost, *program.constraints]
        cost, *conditions = rewritten(trees, lambda node: stand_ins.get(id(node)))
        # A constraint on f alone holds as well as the judge asked, which a solver may not accept.
        return cost, [each for each in conditions if each.variables()] + links

    def _candidate(self, move: Array) -> ProgramCandidate:
        old, (offsets, moves) = self.at.candidate, self._split(move)
        pairs = zip(old.functions, offsets, strict=True)
        functions = tuple(Guess(each.weights, each.coef, each.offset + own) for each, own in pairs)
        variables = {
            each.id: dense(old.variables[each.id]) + own.reshape(each.shape, order="F")
            for each, own in zip(self.at.form.variables, moves, strict=True)
        }
        return ProgramCandidate(functions, old.subgradients, variables, old.multipliers)
