"""The offsets and variables that do as well as a program's answer, with its functions fixed.

A curved term can rise too slowly for any gap to show, as v¹² does near 0. So a move counts as a
second solution only if it leaves the arguments of the curved terms as they are.
"""

import math
from functools import cached_property

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.atom import Atom

from convexreg._certify.program import GradedProgram, ProgramJudge
from convexreg._certify.program_values import ProgramValues
from convexreg._form.program.atoms import rewritten, terms
from convexreg._form.program.form import Guess, ProgramCandidate
from convexreg._runtime.arrays import EPS, Array, dense
from convexreg._runtime.cvxpy_call import run
from convexreg._runtime.spans import spans_of

# Where the cost rises at all, a search within this many gaps goes far beyond one within 1.
_GAPS = 1e3
# It looks this many times the size of the answer's numbers away, and calls that unbounded.
_REACH = 1e3
# A move below this share of that size may be only a solver's inaccuracy.
_LEAST_MOVE = 1e-4
# An end of a range is known if freeing the curved terms adds less than this share of the range.
_SAME_END = 1e-3
# A term of the cost that changes by less than this share of itself has not changed.
_SAME_TERM = 1e-8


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

    def has_width(self, row: Array) -> bool:
        """Whether a second solution was found, at which row @ coordinates differs."""
        return bool(self._reached(row) or self._reached(-row))

    def extent(self, row: Array) -> tuple[float, float]:
        """How far row @ coordinates can fall and rise. An end that is not known is NaN."""
        if not row.any():
            return 0.0, 0.0
        reached = np.array([self._reached(-row), self._reached(row)])
        if not reached.any():
            return math.nan, math.nan
        cost, conditions = self._moved
        limits = [
            self._size_of(self._farthest(each, cost, conditions, _GAPS), each)
            for each in (-row, row)
        ]
        margin = _SAME_END * (reached[np.isfinite(reached)].sum() or self._unit * np.abs(row).max())
        fall, rise = np.where(
            (reached == math.inf) | (limits <= reached + margin), reached, math.nan
        )
        return -fall, rise

    @cached_property
    def _unit(self) -> float:
        numbers = [
            *(each.values for each in self.at.functions),
            *self.at.candidate.variables.values(),
        ]
        return max(float(np.abs(dense(each)).max(initial=0.0)) for each in numbers) or 1.0

    @property
    def _gap(self) -> float:
        return max(self.graded.certificate.gap, 1e3 * EPS * abs(self.graded.measured.cost))

    def _reached(self, row: Array) -> float:
        """How far row @ coordinates was shown to rise among the solutions."""
        cost, conditions = self._moved
        self.at.assign()
        self._move.value = np.zeros(self.size)
        holds: list[cp.Constraint] = []
        cost = _with_curved_terms_held(cost, holds)
        move = self._farthest(row, cost, conditions + holds, 1.0)
        if move is None or row @ move < _LEAST_MOVE * self._unit * np.abs(row).max():
            return 0.0
        further = self._farthest(row, cost, conditions + holds, _GAPS)
        is_level = further is not None and row @ further < 2 * (row @ move)
        return self._size_of(move, row) if is_level and self._is_solution(move / 2) else 0.0

    def _is_solution(self, move: Array) -> bool:
        """Whether the cost stays within the gap, and the changes of its terms cancel."""
        judge = ProgramJudge(self.at.form, self.graded.certificate.tol)
        moved = judge.measure(self._candidate(move))
        allowed = self.graded.measured.cost + self._gap + moved.allowance
        if moved.violated or not moved.cost <= allowed:
            return False
        # A term with a tiny weight changes by less than any gap.
        before = _term_values(self.at)
        changes = _term_values(moved.at) - before
        changes[np.abs(changes) <= _SAME_TERM * np.abs(before)] = 0.0
        return bool(abs(changes.sum()) <= np.abs(changes).sum() / 2)

    def _farthest(
        self, row: Array, cost: cp.Expression, conditions: list[cp.Constraint], gaps: float
    ) -> Array | None:
        """The move that raises row @ coordinates most, at a cost this many gaps higher."""
        move, level = self._move, self.graded.measured.cost + gaps * self._gap
        within = [cost <= level, cp.abs(move) <= _REACH * self._unit]
        search = cp.Problem(cp.Maximize(row @ move), conditions + within)
        return None if run(search, "CLARABEL", 1e-9) else move.value

    def _size_of(self, move: Array | None, row: Array) -> float:
        """row @ move; infinite if the search failed, or was stopped only by its reach."""
        if move is None or np.abs(move[row != 0]).max() > 0.99 * _REACH * self._unit:
            return math.inf
        return float(row @ move)

    def _split(self, move: Array) -> tuple[list[Array], list[Array]]:
        parts = [move[span] for span in self._spans]
        offsets = [
            basis @ part if basis.size else np.zeros((len(basis), *move.shape[1:]))
            for basis, part in zip(self._bases, parts, strict=False)
        ]
        return offsets, parts[len(offsets) :]

    @cached_property
    def _move(self) -> cp.Variable:
        return cp.Variable(self.size)

    @cached_property
    def _moved(self) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The cost and the conditions, as functions of the move."""
        program, (offsets, variables) = self.at.form, self._split(self._move)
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
        stand_ins |= {id(each): cp.Constant(each.value) for each in program.declared.parameters()}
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


def _term_values(at: ProgramValues) -> Array:
    at.assign()
    return np.array([np.sum(term.value) for term in terms(at.form.evaluable_cost)])


def _with_curved_terms_held(cost: cp.Expression, holds: list[cp.Constraint]) -> cp.Expression:
    """A piecewise-linear bound on the cost, under the constraints that are added to ``holds``.

    It equals the cost at the variables' present values.
    """

    def held(node: cp.Expression) -> cp.Expression | None:
        if not isinstance(node, Atom) or node.is_constant() or node.is_pwl():
            return node
        if isinstance(node, AffAtom):
            return None
        if isinstance(node, cp.log_sum_exp) and node.args[0].is_affine():
            # It is linear along a shift of all its entries.
            (entries,) = node.args
            shift = cp.Variable(cp.sum(entries, axis=node.axis, keepdims=True).shape)
            holds.append(entries == entries.value + shift)
            return node.value + cp.reshape(shift, node.shape, order="F")
        for argument in node.args:
            change = _with_curved_terms_held(argument, holds) - argument.value
            if argument.is_affine():
                holds.append(change == 0)
            else:  # By CVXPY's rules, the cost is no worse if a convex argument falls.
                holds.append(change <= 0 if argument.is_convex() else change >= 0)
        return cp.Constant(node.value)

    return rewritten([cost], held)[0]
