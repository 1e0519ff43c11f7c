"""The elimination of a variable that shifts one row and pays for it in another.

The mean-shift model of outliers has one for each observation. Minimizing (r − v)² + c·|v| over v
leaves Huber's loss of r. In general the two rows φ and χ become their infimal convolution,

    the least φ(u − z) + χ(z) over z,

whose conjugate is the sum of theirs: the intervals of slopes intersect, and the softnesses add. One
of the two must be a square, so that z is unique.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from convexreg._compiler.affine import Affine
from convexreg._compiler.presolve import Step
from convexreg._compiler.rows import SQUARE, Point, Separable
from convexreg._compiler.slacks import Triplets, variable_entries
from convexreg._form.row_losses import Curve
from convexreg._runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Convolution(Step):
    #: Each variable's entry in the row that it shifts, and in the row that reads it alone.
    shifted: Triplets
    own: Triplets
    #: The own row's share of the two softnesses.
    own_share: Array

    @classmethod
    def apply(cls, program: Separable) -> "Convolution | None":
        table = program.rows
        shifted, own = _pairs_of_entries(program)
        if not own.rows.size:
            return None
        main, penalty = table.take(shifted.rows), table.take(own.rows)

        # The penalty's argument is factor·z. Its slopes and softness are taken with their weights.
        factors = -own.coefficients / shifted.coefficients
        tilts = program.linear[own.columns] / own.coefficients
        ends = [(penalty.weight * end + tilts) * factors for end in (penalty.lower, penalty.upper)]
        lower = np.maximum(main.weight * main.lower, np.minimum(*ends))
        upper = np.minimum(main.weight * main.upper, np.maximum(*ends))
        own_softness = penalty.softness / (penalty.weight * factors**2)
        softness = main.softness / main.weight + own_softness

        # The other steps expect every curved row to have the softness of a square.
        weights = SQUARE / softness
        rows = table.with_argument(_at_no_shift(table.argument, shifted, own))
        rows = rows.changed(own.rows, weight=0.0).changed(
            shifted.rows,
            weight=weights,
            lower=lower / weights,
            upper=upper / weights,
            softness=SQUARE,
        )
        linear = program.linear.copy()
        linear[own.columns] = 0.0
        constant = program.constant - float(tilts @ penalty.argument.shift)
        reduced = replace(program.without(own.columns), rows=rows, linear=linear, constant=constant)
        return cls(program, reduced, shifted, own, own_softness / softness)

    def invert(self, point: Point) -> Point:
        shifted, own, table = self.shifted, self.own, self.original.rows
        joined = self.reduced.rows.take(shifted.rows)
        u = joined.argument(point.x)
        # The rows share the quadratic part of u, and the one that is no square takes the rest.
        quadratic = np.clip(u, SQUARE * joined.lower, SQUARE * joined.upper)
        z = self.own_share * quadratic + table.is_square[shifted.rows] * (u - quadratic)
        x = point.x.copy()
        centres = -table.argument.shift[own.rows] / own.coefficients
        x[own.columns] = centres - z / shifted.coefficients

        slopes = point.slopes.copy()
        gradient = self.original.linear[own.columns] + shifted.coefficients * slopes[shifted.rows]
        slopes[own.rows] = -gradient / own.coefficients
        return Point(x, slopes)

    def invert_moves(self, point: Point, moves: Array) -> Array:
        # The argument of a square is the same at every solution.
        shifted = self.shifted.where(self.original.rows.is_square[self.shifted.rows])
        values = self.reduced.rows.argument.take(shifted.rows).scaled(-1 / shifted.coefficients)
        moved = moves.copy()
        moved[shifted.columns] = values.changes(moves)
        return moved


def _pairs_of_entries(program: Separable) -> tuple[Triplets, Triplets]:
    """The two entries of each variable that can be eliminated, with one variable to a row."""
    table, size = program.rows, len(program.linear)
    entries = variable_entries(program)
    alone = table.argument.entry_counts[entries.rows] == 1
    shifted, own = entries.where(~alone), entries.where(alone)
    paired = (shifted.sums(None, size) == 1) & (own.sums(None, size) == 1)
    shifted, own = (each.of_columns(paired) for each in (shifted, own))
    shifted, own = (each.where(np.argsort(each.columns)) for each in (shifted, own))

    is_piecewise = table.curve == Curve.NONE
    fits = is_piecewise[shifted.rows] & is_piecewise[own.rows]
    fits &= table.is_square[shifted.rows] | table.is_square[own.rows]
    # A linear cost moves the slopes of a kink, but it would move the centre of a square too.
    fits &= (program.linear[own.columns] == 0) | (table.softness[own.rows] == 0)
    shifted, own = shifted.where(fits), own.where(fits)
    first = np.unique(shifted.rows, return_index=True)[1]
    return shifted.where(first), own.where(first)


def _at_no_shift(argument: Affine, shifted: Triplets, own: Triplets) -> Affine:
    """The arguments, with each variable at the value that makes its own row's argument 0."""
    entries = shifted.coefficients, (shifted.rows, shifted.columns)
    removed = sparse.csr_array(entries, shape=argument.matrix.shape)
    centres = np.zeros(argument.matrix.shape[1])
    centres[own.columns] = -argument.shift[own.rows] / own.coefficients
    return argument + Affine(-removed, removed @ centres)
