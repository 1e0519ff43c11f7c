"""Reductions of a separable program that leave the native solvers less to do.

Each keeps the optimal value, and the numbers of the rows and columns. New rows go at the end.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import sparse

from convexreg._compiler.affine import Affine
from convexreg._compiler.atoms import square_root
from convexreg._compiler.rows import SQUARE, Point, Rows, Separable
from convexreg._form.row_losses import Curve
from convexreg._runtime.arrays import Array

# A substitution may add this many entries to the matrix.
_MOST_FILL = 400
# Squares are worth compressing if there are this many for each column that they read.
_SQUARES_PER_COLUMN, _FEWEST_SQUARES = 1.5, 200


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """A reduction that has been applied: ``reduced`` is equivalent to ``original``."""

    original: Separable
    reduced: Separable
    #: Whether ``invert`` needs the functions' values, which cost a product with the Gram matrix.
    reads_values: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def apply(cls, program: Separable) -> "Step | None":
        """The step, or None if the program has nothing for it to do."""

    @abstractmethod
    def invert(self, point: Point) -> Point:
        """A solution of the reduced program, as one of the original."""

    def invert_moves(self, point: Point, moves: Array) -> Array:
        """The same for columns of moves of x, along which ``point`` stays a solution."""
        return moves


@dataclass(frozen=True, eq=False)
class Substitution(Step):
    """Solves equalities for a variable that is in no other, as in ``e == y - f(X)``."""

    #: All of x, as a function of the entries that remain.
    whole: Affine
    #: The equalities' rows, the variable that each was solved for, and its coefficient there.
    rows: Array
    columns: Array
    pivots: Array

    @classmethod
    def apply(cls, program: Separable) -> "Substitution | None":
        table, size = program.rows, len(program.linear)
        if not (table.is_equality.any() and program.is_variable.any()):
            return None
        entries = table.argument.matrix.tocoo()
        in_equality = table.is_equality[entries.row]
        equalities = np.bincount(entries.col[in_equality], minlength=size)
        uses = np.bincount(entries.col, minlength=size)[entries.col]
        fill = (uses - 1) * (table.argument.entry_counts[entries.row] - 1)
        private = program.is_variable[entries.col] & (equalities[entries.col] == 1)
        chosen = np.flatnonzero(in_equality & private & (fill <= _MOST_FILL))
        if not chosen.size:
            return None
        chosen = chosen[np.argsort(uses[chosen], kind="stable")]
        rows, first = np.unique(entries.row[chosen], return_index=True)
        columns, pivots = entries.col[chosen[first]], entries.data[chosen[first]]

        # x − row(x) / pivot is x itself on the equality, and no longer reads the pivot's column.
        to_columns = sparse.csr_array((-1 / pivots, (columns, rows)), shape=(size, len(table)))
        correction = Affine(to_columns, np.zeros(size)).after(table.argument)
        whole = Affine(sparse.eye_array(size, format="csr"), np.zeros(size)) + correction
        reduced = substituted(replace(program, rows=table.changed(rows, weight=0.0)), whole)
        return cls(program, reduced.without(columns), whole, rows, columns, pivots)

    def invert(self, point: Point) -> Point:
        # Each equality's multiplier cancels the gradient in the variable that it was solved for.
        slopes = point.slopes.copy()
        gradient = self.original.gradient(slopes)
        slopes[self.rows] = -gradient[self.columns] / self.pivots
        return Point(self.whole(point.x), slopes)

    def invert_moves(self, point: Point, moves: Array) -> Array:
        return self.whole.changes(moves)


@dataclass(frozen=True, eq=False)
class Compression(Step):
    """Replaces many squares of few columns, such as a graph's edges, by one for each column."""

    rows: Array

    @classmethod
    def apply(cls, program: Separable) -> "Compression | None":
        table = program.rows
        rows = np.flatnonzero(table.is_square & (program.value_counts() > 1))
        if len(rows) < _FEWEST_SQUARES:
            return None
        squares = table.argument.take(rows).scaled(np.sqrt(table.weight[rows]))
        used = np.unique(squares.matrix.indices)
        if len(rows) < _SQUARES_PER_COLUMN * len(used):
            return None
        # The shift is the coefficient of one more entry of x, which is 1.
        matrix = sparse.hstack([squares.matrix[:, used], squares.shift[:, None]], format="csr")
        root = square_root(matrix.T @ matrix, np.append(program.is_value[used], 0.0))
        if root is None:
            return None
        spreading = sparse.eye_array(len(program.linear), format="csr")[used]
        argument = Affine(root[:, :-1] @ spreading, root[:, [-1]].toarray()[:, 0])
        fewer = Rows.of(argument, 1.0, -np.inf, np.inf, softness=SQUARE)
        reduced = replace(program, rows=Rows.stacked([table.changed(rows, weight=0.0), fewer]))
        return cls(program, reduced, rows)

    def invert(self, point: Point) -> Point:
        table = self.original.rows
        slopes = point.slopes[: len(table)].copy()
        slopes[self.rows] = 2 * table.weight[self.rows] * table.argument.take(self.rows)(point.x)
        return Point(point.x, slopes)


@dataclass(frozen=True, eq=False)
class Tilting(Step):
    """Moves a term that is linear in one value into a row that reads no other value.

    So pos(u) − τ·u is one row, the pinball loss, and exp(u) − y·u is Poisson's.
    """

    rows: Array
    #: What each of those rows gains in its weighted slope.
    slopes: Array
    reads_values = False

    @classmethod
    def apply(cls, program: Separable) -> "Tilting | None":
        table = program.rows
        if not program.linear[program.is_value].any():
            return None
        rows = np.flatnonzero(table.is_loss & (program.value_counts() == 1))
        # Values come first in x, so a row's one value is its first entry.
        entries = table.argument.matrix.indptr[rows]
        columns, first = np.unique(table.argument.matrix.indices[entries], return_index=True)
        rows = rows[first]
        slopes = program.linear[columns] / table.argument.matrix.data[entries[first]]
        tilted = table.changed(rows, tilt=slopes / table.weight[rows])
        reduced = replace(program, rows=tilted).plus(table.argument.take(rows), -slopes)
        return cls(program, reduced, rows, slopes)

    def invert(self, point: Point) -> Point:
        slopes = point.slopes.copy()
        slopes[self.rows] -= self.slopes
        return Point(point.x, slopes)


@dataclass(frozen=True, eq=False)
class Pairing(Step):
    """Joins pos(u − ε) and pos(−u − ε) into one row, which halves the size of an SVR.

    It acts only if every loss row finds a partner, so that the rows stay alike.
    """

    rising: Array
    falling: Array
    reads_values = False

    @classmethod
    def apply(cls, program: Separable) -> "Pairing | None":
        table = program.rows
        rows = np.flatnonzero(table.is_loss)
        is_hinge = (table.lower == 0) & (table.curve == Curve.NONE) & (table.tilt == 0)
        if len(rows) % 2 or not is_hinge[rows].all():
            return None
        # Opposite rows have opposite products with any vector.
        vector = np.random.default_rng(0).uniform(1.0, 2.0, len(program.linear))
        products = (table.argument.matrix @ vector)[rows]
        rising, falling = (
            rows[side][np.argsort(np.abs(products[side]), kind="stable")]
            for side in (products > 0, products < 0)
        )
        if not len(rising) == len(falling) == len(rows) // 2 > 0:
            return None
        up, down = table.take(rising), table.take(falling)
        sums = up.argument + down.argument
        same_curvature = (up.softness == down.softness) & (
            (up.softness == 0) | (up.weight == down.weight)
        )
        if sums.matrix.nnz or (sums.shift > 0).any() or not same_curvature.all():
            return None
        widths = -sums.shift / 2
        joined = table.changed(rising, lower=-down.upper * down.weight / up.weight, width=widths)
        joined = joined.with_argument(table.argument.shifted(joined.width))
        joined = joined.changed(falling, weight=0.0)
        return cls(program, replace(program, rows=joined), rising, falling)

    def invert(self, point: Point) -> Point:
        slopes = point.slopes.copy()
        slopes[self.falling] = np.maximum(-slopes[self.rising], 0.0)
        slopes[self.rising] = np.maximum(slopes[self.rising], 0.0)
        return Point(point.x, slopes)


def substituted(program: Separable, whole: Affine) -> Separable:
    """The program in x′, where x = whole(x′)."""
    rows = program.rows.with_argument(program.rows.argument.after(whole))
    without_linear = replace(program, rows=rows, linear=np.zeros(len(program.linear)))
    return without_linear.plus(whole, program.linear)
