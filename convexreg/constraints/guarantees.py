"""What was proved about each constraint, and the warning for predictions beyond it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg._data.schema import Column, Schema
from convexreg._runtime.arrays import EPS, Matrix, dense
from convexreg._runtime.report import printable
from convexreg.constraints.base import Constraint, Rule
from convexreg.errors import OutsideGuaranteeWarning

# A row counts as outside only past this share of the ends' size, which spares rescaled ends.
_SLACK = 16 * EPS


@dataclass(frozen=True, eq=False, repr=False)
class Guarantee:
    """Where one constraint holds.

    Attributes
    ----------
    constraint : Constraint
        The constraint, as declared.
    column : int, str or None
        The column of a slope or a curvature, by name if the columns have names.
    box : dict or None
        ``{column: (low, high), ...}`` if the shape holds everywhere within these ranges, whatever
        the other columns are.
    interval : (float, float) or None
        The box's range, if it has one column.
    points : table or None
        The rows at which it holds, if there is no box.
    multiplier_points : table or None
        For a solution's shape, the row at which each of its multipliers acts.
    holds : bool
        False if the solve ended before the constraints were met.
    """

    constraint: Constraint
    column: Column | None
    box: dict[Column, tuple[float, float]] | None
    points: Any
    multiplier_points: Any
    holds: bool

    @classmethod
    def of(
        cls, constraint: Constraint, rules: Sequence[Rule], schema: Schema, holds: bool
    ) -> "Guarantee":
        """The guarantee of a constraint's rules. Its rows are as the schema encodes them."""

        def named(position: int) -> Column:
            return schema.names[position] if schema.names else position

        (column, order), extent = rules[0].extent()
        box = {named(position): (low, high) for position, low, high in rules[0].ranges()} or None
        acting = [rule.multiplier_points() for rule in rules]
        places = acting[0] if len(acting) == 1 else np.vstack(acting)
        return cls(constraint, named(column) if order else None, box, extent, places, holds)

    @property
    def interval(self) -> tuple[float, float] | None:
        return next(iter(self.box.values())) if self.box and len(self.box) == 1 else None

    def decoded(self, schema: Schema) -> "Guarantee":
        """With its rows as the user would give them."""
        both = self.points, self.multiplier_points
        points, places = (None if rows is None else schema.decode(rows) for rows in both)
        return replace(self, points=points, multiplier_points=places)

    def for_model(self) -> "Guarantee":
        """A shape's guarantee as plain data, which a model file can hold."""
        shape: Any = self.constraint
        if not isinstance(shape.over, dict | tuple | None):
            shape = replace(shape, over=self.points)
        return replace(self, constraint=shape, multiplier_points=None)

    def __repr__(self) -> str:
        subject = type(self.constraint).__name__
        if by := getattr(self.constraint, "by", 0):
            subject += f" by at least {by:g}"
        if self.column is not None:
            subject += f" in column {self.column!r}"
        verb = "holds" if self.holds else "is NOT shown to hold"
        if not self.box:
            return f"{subject} {verb} at {self.points.shape[0]:,} stated points only"
        where = " × ".join(f"[{low:.6g}, {high:.6g}]" for low, high in self.box.values())
        if list(self.box) != [self.column]:
            where += f" of column{'s' * (len(self.box) > 1)} {', '.join(map(repr, self.box))}"
        return printable(f"{subject} {verb} everywhere on {where}")


def warn_if_outside(
    guarantees: Sequence[Guarantee], schema: Schema, points: Matrix, stacklevel: int
) -> bool:
    """Warn of the first guarantee whose box misses some of these rows, if there is one."""
    for guarantee in guarantees:
        for column, (low, high) in (guarantee.box or {}).items() if guarantee.holds else ():
            cells = dense(points[:, [schema.position(column)]])
            beyond = np.maximum(low - cells, cells - high)[:, 0]
            if count := int((beyond > _SLACK * max(abs(low), abs(high))).sum()):
                warnings.warn(
                    f"{guarantee!r}, but {count:,} of these rows lie outside, as far as "
                    f"{cells[beyond.argmax(), 0]:.6g} in column {column!r}. The shape may fail "
                    "there. Fit with a wider over=, or clip the column. This model warns only once.",
                    OutsideGuaranteeWarning,
                    stacklevel=stacklevel + 1,
                )
                return True
    return False
