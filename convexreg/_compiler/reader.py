"""From a program's CVXPY expressions to a table of rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import cvxpy as cp
import numpy as np

from convexreg._compiler.affine import Affine, AffineExpressions, NotSeparable
from convexreg._compiler.atoms import CostReader, affine_pieces, is_square
from convexreg._compiler.extremes import Extremes
from convexreg._compiler.rows import Rows, Separable
from convexreg._form.program.atoms import Functional, Norm, brief, rewritten
from convexreg._form.program.form import ProgramForm
from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import spans_of

#: For each kind of constraint: the sign that makes it "≤ 0" or "= 0", and its least multiplier.
_CONSTRAINTS = {
    cp.constraints.Inequality: (1, 0.0),
    cp.constraints.NonPos: (1, 0.0),
    cp.constraints.NonNeg: (-1, 0.0),
    cp.constraints.Equality: (1, -np.inf),
    cp.constraints.Zero: (1, -np.inf),
}
_BOUNDS = "nonneg", "nonpos", "pos", "neg", "bounds"


@dataclass(frozen=True)
class NormTerms:
    """How a program uses one function's norm: lam·‖f‖² + weight·‖f‖, and ‖f‖ ≤ radius."""

    lam: float
    weight: float
    radius: float = math.inf
    #: The row that states the bound, and the row's multiplier for each unit of that of ‖f‖².
    row: int | None = None
    multiplier_unit: float = 0.0


class Reader:
    """A program's structure. It is found once, and ``read`` fills in the Parameters' values.

    x holds each function's values as they were written, and then the variables.
    """

    def __init__(self, program: ProgramForm) -> None:
        self.program = program
        # ‖f‖ and ‖f‖² are read as two more variables, which follow x.
        self._norms = [
            [cp.Variable(name=f"{unknown.name}.{name}") for name in ("norm", "norm_squared")]
            for unknown in program.unknowns
        ]
        extremes, costs = Extremes(), CostReader()
        written = [program.cost, *map(_left_side, program.constraints)]
        cost, *sides = extremes.replaced(rewritten(written, self._norm_variable))
        cost = costs.read(cost)
        self._terms = costs.terms
        #: The user's variables, and those that stand for atoms.
        self.variables = variables = [*program.variables, *extremes.levels, *costs.levels]
        added = [*extremes.constraints, *costs.constraints, *_bounds(variables)]
        self._conditions = [*program.constraints, *added]
        sides += map(_left_side, added)
        self._pieces = [affine_pieces(side) for side in sides]

        functionals = [atom for unknown in program.unknowns for atom in unknown.functionals]
        self._values = sum(atom.size for atom in functionals)
        self.size = self._values + sum(each.size for each in variables)
        norms = [variable for pair in self._norms for variable in pair]
        stand_ins = [term.value for term in self._terms]
        leaves = [*functionals, *variables, *norms, *stand_ins]
        spans = spans_of(leaf.size for leaf in leaves)
        self._spans = dict(zip(map(_number, leaves), spans, strict=True))
        if not self._spans:
            raise NotSeparable("it has no unknowns")
        x = cp.Variable(max(span.stop for span in self._spans.values()))
        groups = [[cost], *self._pieces, *(term.arguments for term in self._terms)]
        expressions = [expression for group in groups for expression in group]
        in_x = rewritten(expressions, lambda node: self._part_of(x, node))
        self._expressions = AffineExpressions(in_x, x)

    def span(self, leaf: cp.Expression) -> slice:
        """Where a variable, or a function's values, lie in x."""
        return self._spans[_number(leaf)]

    def read(self) -> tuple[Separable, list[NormTerms]]:
        """The program at its Parameters' values, constraints' rows first; and its norms' terms."""
        maps = iter(self._expressions.maps())
        cost = _finite(next(maps))
        coefficients = cost.matrix.toarray()[0]
        parts = [Rows.of(cost.take(slice(0)), 0.0)]
        for condition, pieces in zip(self._conditions, self._pieces, strict=True):
            lowest = _CONSTRAINTS[type(condition)][1]
            parts += [Rows.of(each, 1.0, lowest, np.inf) for each in islice(maps, len(pieces))]
        constraints = _without_infinite_bounds(Rows.stacked(parts))
        nonnegative = constraints.bounds[0] >= 0

        parts, constant = [constraints], float(cost.shift[0])
        for term in self._terms:
            arguments = list(map(_finite, islice(maps, len(term.arguments))))
            own, added = term.rows(arguments, coefficients[self.span(term.value)], nonnegative)
            parts += own
            constant += added
        rows = Rows.stacked(parts)
        if (rows.weight < 0).any():
            raise NotSeparable("a convex term has a negative weight")

        norms = [self._norm_terms(rows, coefficients, pair) for pair in self._norms]
        return self._separable(rows, coefficients, constant), norms

    def multipliers(self, slopes: Array) -> dict[int, Array]:
        """Each constraint's dual value, by its id, from the slopes of the rows."""
        found, start = {}, 0
        for condition, pieces in zip(self._conditions, self._pieces, strict=True):
            stop = start + len(pieces) * condition.size
            total = slopes[start:stop].reshape(len(pieces), -1).sum(axis=0)
            found[condition.id] = total.reshape(condition.shape, order="F")
            start = stop
        return found

    def _norm_variable(self, node: cp.Expression) -> cp.Variable | None:
        atom = node.args[0] if is_square(node) else node
        if not isinstance(atom, Norm) or (atom.squared and atom is not node):
            return None
        for unknown, (norm, square) in zip(self.program.unknowns, self._norms, strict=True):
            if any(atom is own for own in unknown.norms):
                return square if atom.squared or atom is not node else norm
        return None

    def _part_of(self, x: cp.Variable, node: cp.Expression) -> cp.Expression | None:
        if node.is_zero():  # CVXPY calls 0·|x| affine, and still gives |x| its cone.
            return cp.Constant(np.zeros(node.shape))
        if _number(node) not in self._spans:
            return None
        part = x[self.span(node)]
        return part if node.ndim == 1 else cp.reshape(part, node.shape, order="F")

    def _norm_terms(self, rows: Rows, coefficients: Array, pair: list[cp.Variable]) -> NormTerms:
        first = self.span(pair[0]).start
        weight, lam = coefficients[first : first + 2]
        entries = rows.argument.matrix[:, first : first + 2].tocoo()
        if not entries.nnz:
            return NormTerms(lam, weight)
        row, squared, factor = entries.row[0], entries.col[0], entries.data[0]
        limit = -rows.argument.shift[row] / factor
        alone = entries.nnz == rows.argument.entry_counts[row] == 1
        if not (alone and rows.is_inequality[row] and factor > 0 and limit > 0):
            name = pair[squared].name()
            raise NotSeparable(f"{name} is neither a term of the cost nor under one fixed bound")
        radius = math.sqrt(limit) if squared else limit
        return NormTerms(lam, weight, radius, row, (1.0 if squared else 2 * radius) / factor)

    def _separable(self, rows: Rows, coefficients: Array, constant: float) -> Separable:
        """The rows as a ``Separable``, less those on norms, and with linear ones in the cost."""
        own = Affine(rows.argument.matrix[:, : self.size], rows.argument.shift)
        on_norm = own.entry_counts < rows.argument.entry_counts
        linear = rows.is_linear
        weights = rows.weight * np.where(linear, rows.lower, 0.0)
        kept = rows.with_argument(own).changed(on_norm | linear, weight=0.0)
        is_value = np.arange(self.size) < self._values
        program = Separable(kept, coefficients[: self.size], constant, is_value, ~is_value)
        return program.plus(own, weights) if linear.any() else program


def _number(node: cp.Expression) -> int | None:
    """CVXPY's id of a variable or of a function's values, which survives pickling."""
    leaf = node.args[0] if isinstance(node, Functional) else node
    return leaf.id if isinstance(leaf, cp.Variable) else None


def _finite(affine: Affine) -> Affine:
    if not np.isfinite(affine.shift).all():
        raise NotSeparable("one of its constants is infinite")
    return affine


def _without_infinite_bounds(constraints: Rows) -> Rows:
    """The constraints, less those that say u ≤ ∞."""
    argument = constraints.argument
    is_void = constraints.is_inequality & (argument.shift == -np.inf)
    finite = _finite(Affine(argument.matrix, np.where(is_void, 0.0, argument.shift)))
    return constraints.with_argument(finite.scaled(1.0 * ~is_void)).changed(is_void, weight=0.0)


def _left_side(condition: cp.Constraint) -> cp.Expression:
    if type(condition) not in _CONSTRAINTS:
        raise NotSeparable(f"{brief(condition)} is not a linear constraint")
    return condition.expr if _CONSTRAINTS[type(condition)][0] > 0 else -condition.expr


def _bounds(variables: Sequence[cp.Variable]) -> Iterator[cp.Constraint]:
    """The signs and bounds that variables were declared with."""
    for variable in variables:
        for name, value in variable.attributes.items():
            if name not in _BOUNDS and value is not False and value is not None:
                raise NotSeparable(f"the variable {variable.name()} has the attribute {name}")
        yield from variable.domain
