"""What was proved about each constraint, and the warning for predictions beyond it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg._console import printable
from convexreg._data.schema import Column, Schema
from convexreg._runtime.arrays import EPS, Matrix, dense
from convexreg._shapes.rule import Rule
from convexreg.constraints.base import Constraint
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
    points : table or None
        The rows at which it holds, if there is no box. A model keeps them, as a matrix, only if
        ``over`` stated them.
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

    @property
    def interval(self) -> tuple[float, float] | None:
        """The box's range, if it has one column."""
        return next(iter(self.box.values())) if self.box and len(self.box) == 1 else None

    def __repr__(self) -> str:
        subject = type(self.constraint).__name__
        by = getattr(self.constraint, "by", 0)
        if by:
            subject += f" by at least {by:g}"
        if self.column is not None:
            subject += f" in column {self.column!r}"
        verb = "holds" if self.holds else "is NOT shown to hold"
        if not self.box:
            rows = (
                "training rows"
                if self.points is None
                else f"{self.points.shape[0]:,} stated points"
            )
            return printable(f"{subject} {verb} at {rows} only")
        where = " × ".join(f"[{low:.6g}, {high:.6g}]" for low, high in self.box.values())
        if list(self.box) != [self.column]:
            where += f" of column{'s' * (len(self.box) > 1)} {', '.join(map(repr, self.box))}"
        return printable(f"{subject} {verb} everywhere on {where}")


def guarantee_of(
    constraint: Constraint, rules: Sequence[Rule], schema: Schema, holds: bool
) -> Guarantee:
    """The guarantee of a constraint's rules. Its rows are as the schema encodes them."""

    def named(position: int) -> Column:
        return schema.names[position] if schema.names else position

    rule, *companions = rules
    column = named(rule.partial.column) if rule.partial.order else None
    box = {named(position): (low, high) for position, low, high in rule.ranges()}
    acting: list[Any] = [each.multiplier_points() for each in rules]
    locations = np.vstack(acting) if companions else acting[0]
    return Guarantee(constraint, column, box or None, rule.stated_points(), locations, holds)


def decoded(guarantee: Guarantee, schema: Schema) -> Guarantee:
    """The guarantee, with its points turned back into the user's columns and labels."""
    both = guarantee.points, guarantee.multiplier_points
    points, locations = (None if rows is None else schema.decode(rows) for rows in both)
    return replace(guarantee, points=points, multiplier_points=locations)


def kept_by_model(guarantees: Sequence[Guarantee]) -> tuple[Guarantee, ...]:
    """The shapes' guarantees as plain data, with no training row."""

    def plain(guarantee: Guarantee) -> Guarantee:
        shape: Any = guarantee.constraint
        points = guarantee.points if np.ndim(shape.over) == 2 else None
        shape = shape if points is None else replace(shape, over=points)
        return replace(guarantee, constraint=shape, points=points, multiplier_points=None)

    return tuple(plain(each) for each in guarantees if each.multiplier_points is not None)


def warn_if_outside(guarantees: Sequence[Guarantee], schema: Schema, points: Matrix) -> bool:
    """Warn of the first guarantee whose box misses some of these rows, if there is one."""
    for guarantee in guarantees:
        if not (guarantee.holds and guarantee.box):
            continue
        for column, (low, high) in guarantee.box.items():
            cells = dense(points[:, [schema.position(column)]])
            beyond = np.maximum(low - cells, cells - high)[:, 0]
            count = int((beyond > _SLACK * max(abs(low), abs(high))).sum())
            if count:
                warnings.warn(
                    f"{guarantee!r}, but {count:,} of these rows lie outside, as far as "
                    f"{cells[beyond.argmax(), 0]:.6g} in column {column!r}. The shape may fail "
                    "there. Fit with a wider over=, or clip the column. This is said only once.",
                    OutsideGuaranteeWarning,
                    stacklevel=4,
                )
                return True
    return False
