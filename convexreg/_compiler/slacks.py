"""The elimination of slack variables, with which the textbooks write a hinge.

A slack ξ is bounded below by one or two affine functions g_k, and by a constant, its floor. It is
in no other row, and costs c·ξ or c·ξ². Its best value is then floor + Σ pos(g_k − floor), as long
as the two are never above the floor at once. So each constraint ξ ≥ g_k becomes a hinge, or a
squared hinge, in its own row, and its multiplier is that row's slope.

A slack with a linear cost and no floor, as in −ξ ≤ r ≤ ξ, is first given one by ``Flooring``.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from convexreg._compiler.affine import Affine
from convexreg._compiler.maxima import opposing_ratio
from convexreg._compiler.presolve import Step, substituted
from convexreg._compiler.rows import SQUARE, Point, Separable
from convexreg._runtime.arrays import Array

# A hinge whose slope is below this share of its weight is not active.
_INACTIVE = 1e-9


@dataclass(frozen=True, eq=False)
class Triplets:
    """Some entries of the rows' matrix, each as its row, column and coefficient."""

    rows: Array
    columns: Array
    coefficients: Array

    def where(self, kept: Array) -> "Triplets":
        return Triplets(self.rows[kept], self.columns[kept], self.coefficients[kept])

    def of_columns(self, chosen: Array) -> "Triplets":
        return self.where(chosen[self.columns])

    def sums(self, values: Array | None, size: int) -> Array:
        """The total of ``values`` in each column; with None, the number of entries."""
        return np.bincount(self.columns, values, minlength=size)


@dataclass(frozen=True, eq=False)
class Flooring(Step):
    """Writes a slack with the two bounds ξ ≥ g and ξ ≥ h as h + η, where η ≥ g − h and η ≥ 0."""

    #: All of x, as a function of x with η in the place of ξ.
    whole: Affine

    @classmethod
    def apply(cls, program: Separable) -> "Flooring | None":
        table, size = program.rows, len(program.linear)
        if not (table.is_inequality.any() and program.is_variable.any()):
            return None
        hinges, *rest = _entries_by_role(program)
        is_slack = (program.linear > 0) & (hinges.sums(None, size) == 2)
        for entries in rest:
            is_slack[entries.columns] = False
        hinges = _of_slacks_that_share_no_row(hinges, is_slack)
        if not hinges.rows.size:
            return None

        floors = hinges.where(np.unique(hinges.columns, return_index=True)[1])
        heights = _as_excesses(table.argument, floors, np.zeros(size))
        ones = np.ones(len(floors.rows))
        to_columns = sparse.csr_array(
            (ones, (floors.columns, floors.rows)), shape=(size, len(table))
        )
        identity = Affine(sparse.eye_array(size, format="csr"), np.zeros(size))
        whole = identity + Affine(to_columns, np.zeros(size)).after(heights)
        return cls(program, substituted(program, whole), whole)

    def invert(self, point: Point) -> Point:
        return Point(self.whole(point.x), point.slopes)

    def invert_moves(self, point: Point, moves: Array) -> Array:
        return self.whole.changes(moves)


@dataclass(frozen=True, eq=False)
class SlackElimination(Step):
    #: Each slack's entries in the rows ξ ≥ g_k, in the rows ξ ≥ constant, and in its squares.
    hinges: Triplets
    floors: Triplets
    squares: Triplets
    #: For each column of x, the floor if it is a slack.
    floor: Array
    #: For each hinge, its share of a combination of the slack's g_k that is constant.
    shares: Array

    @classmethod
    def apply(cls, program: Separable) -> "SlackElimination | None":
        table, size = program.rows, len(program.linear)
        if not (table.is_inequality.any() and program.is_variable.any()):
            return None
        hinges, floors, squares, others = _entries_by_role(program)
        square_weights = table.weight[squares.rows] * squares.coefficients**2
        quadratic = squares.sums(square_weights, size)
        floor = table.bounds[0]
        is_linear = (program.linear > 0) & (quadratic == 0) & np.isfinite(floor)
        is_squared = (program.linear == 0) & (quadratic > 0) & (floor <= 0)
        is_slack = (is_linear | is_squared) & np.isin(hinges.sums(None, size), (1, 2))
        is_slack[others.columns] = False
        hinges = _of_slacks_that_share_no_row(hinges, is_slack)
        is_slack = hinges.sums(None, size) > 0

        nonnegative = floor >= 0
        floor = np.where(is_linear, floor, 0.0)
        shares = _opposing_shares(_as_excesses(table.argument, hinges, floor), hinges, nonnegative)
        is_slack[hinges.columns[shares == 0]] = False
        if not is_slack.any():
            return None
        hinges, shares = hinges.where(shares > 0), shares[shares > 0]
        floor = np.where(is_slack, floor, 0.0)

        floors, squares = floors.of_columns(is_slack), squares.of_columns(is_slack)
        squared = is_squared[hinges.columns]
        rows = table.with_argument(_as_excesses(table.argument, hinges, floor)).changed(
            hinges.rows,
            weight=(program.linear + quadratic)[hinges.columns],
            upper=np.where(squared, np.inf, 1.0),
            softness=SQUARE * squared,
        )
        reduced = replace(
            program.without(is_slack),
            rows=rows.changed(np.concatenate([floors.rows, squares.rows]), weight=0.0),
            linear=np.where(is_slack, 0.0, program.linear),
            constant=program.constant + float(program.linear @ floor),
        )
        return cls(program, reduced, hinges, floors, squares, floor, shares)

    def invert(self, point: Point) -> Point:
        table, hinges, size = self.original.rows, self.hinges, len(point.x)
        excesses = self.reduced.rows.argument.take(hinges.rows)(point.x)
        x = point.x.copy()
        x[hinges.columns] = (self.floor + hinges.sums(excesses.clip(0.0), size))[hinges.columns]

        slopes = point.slopes.copy()
        squares = self.squares
        slopes[squares.rows] = (
            2 * table.weight[squares.rows] * squares.coefficients * x[squares.columns]
        )
        # The floor's multiplier takes what the hinges leave of a linear cost. They can take too
        # much only if both are at their kinks, where a constant combination can be taken off.
        left = self.original.linear - hinges.sums(slopes[hinges.rows], size)
        left = np.where(self.original.linear > 0, left, 0.0)
        slopes[hinges.rows] += self.shares * left.clip(max=0.0)[hinges.columns]
        slopes[hinges.rows] = slopes[hinges.rows].clip(0.0) / -hinges.coefficients
        floors = self._binding_floors()
        slopes[floors.rows] = left.clip(0.0)[floors.columns] / -floors.coefficients
        return Point(x, slopes)

    def invert_moves(self, point: Point, moves: Array) -> Array:
        # A hinge with a slope stays at or above its kink at every solution, and any other below.
        table, hinges = self.reduced.rows, self.hinges
        active = hinges.where(point.slopes[hinges.rows] > _INACTIVE * table.weight[hinges.rows])
        moved = moves.copy()
        np.add.at(moved, active.columns, table.argument.take(active.rows).changes(moves))
        return moved

    def _binding_floors(self) -> Triplets:
        """One row for each slack, of those that state its floor."""
        floors = self.floors
        limits = -self.original.rows.argument.shift[floors.rows] / floors.coefficients
        floors = floors.where(limits == self.floor[floors.columns])
        return floors.where(np.unique(floors.columns, return_index=True)[1])


def variable_entries(program: Separable) -> Triplets:
    """The entries of the variables that remain, in the rows that remain."""
    matrix = program.rows.argument.matrix.tocoo()
    entries = Triplets(matrix.row, matrix.col, matrix.data)
    return entries.where(program.is_variable[matrix.col] & (program.rows.weight[matrix.row] > 0))


def _of_slacks_that_share_no_row(hinges: Triplets, is_slack: Array) -> Triplets:
    hinges = hinges.of_columns(is_slack)
    sharing = hinges.columns[np.bincount(hinges.rows)[hinges.rows] > 1]
    return hinges.where(~np.isin(hinges.columns, sharing))


def _entries_by_role(program: Separable) -> tuple[Triplets, Triplets, Triplets, Triplets]:
    """The variables' entries in four groups: ξ ≥ g(x), ξ ≥ constant, ξ², and all other rows."""
    table, entries = program.rows, variable_entries(program)
    alone = table.argument.entry_counts[entries.rows] == 1
    bounds_below = table.is_inequality[entries.rows] & (entries.coefficients < 0)
    squared = (table.is_square & (table.argument.shift == 0))[entries.rows] & alone
    roles = bounds_below & ~alone, bounds_below & alone, squared, ~(bounds_below | squared)
    hinges, floors, squares, others = map(entries.where, roles)
    return hinges, floors, squares, others


def _as_excesses(argument: Affine, hinges: Triplets, floor: Array) -> Affine:
    """The arguments, with g − floor in each row that stated g ≤ ξ."""
    shape = argument.matrix.shape
    slacks = sparse.csr_array((hinges.coefficients, (hinges.rows, hinges.columns)), shape=shape)
    scales, floors = np.ones(len(argument)), np.zeros(len(argument))
    scales[hinges.rows] = -1 / hinges.coefficients
    floors[hinges.rows] = floor[hinges.columns]
    return Affine(argument.matrix - slacks, argument.shift).scaled(scales).shifted(-floors)


def _opposing_shares(excesses: Affine, hinges: Triplets, nonnegative: Array) -> Array:
    """1 for a slack's only hinge. For two, their shares of a sum that is never positive, or 0."""
    order = np.argsort(hinges.columns, kind="stable")
    paired = np.flatnonzero(np.diff(hinges.columns[order]) == 0)
    first, second = order[paired], order[paired + 1]
    shares = np.ones(len(order))
    if paired.size:
        pair = excesses.take(hinges.rows[first]), excesses.take(hinges.rows[second])
        ratio = opposing_ratio(*pair, nonnegative)
        shares[first] = (ratio > 0) / (1 + ratio)
        shares[second] = ratio / (1 + ratio)
    return shares
