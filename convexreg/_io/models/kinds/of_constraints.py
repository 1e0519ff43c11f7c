"""Constraints, which are saved as the parameters of estimators."""

from convexreg import constraints
from convexreg._io.models.fields import (
    ANYTHING,
    COLUMN,
    NONE,
    NUMBER,
    Kind,
)

# fmt: off
KINDS = [
    Kind("constraint.increasing", constraints.Increasing, column=COLUMN, over=ANYTHING),
    Kind("constraint.decreasing", constraints.Decreasing, column=COLUMN, over=ANYTHING),
    Kind("constraint.convex", constraints.Convex, column=COLUMN, over=ANYTHING),
    Kind("constraint.concave", constraints.Concave, column=COLUMN, over=ANYTHING),
    Kind("constraint.bounded", constraints.Bounded, lower=NUMBER | NONE, upper=NUMBER | NONE,
         over=ANYTHING),
    Kind("constraint.non_crossing", constraints.NonCrossing, over=ANYTHING),
    Kind("constraint.parity", constraints.Parity, column=COLUMN, tolerance=NUMBER),
]
# fmt: on
