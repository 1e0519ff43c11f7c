"""Constraints on a model: shapes on whole intervals and boxes, and conditions at points."""

from convexreg.constraints.shapes import (
    Bounded,
    Concave,
    Convex,
    Decreasing,
    Increasing,
    NonCrossing,
)
from convexreg.constraints.values import At, Parity

__all__ = [
    "At",
    "Bounded",
    "Concave",
    "Convex",
    "Decreasing",
    "Increasing",
    "NonCrossing",
    "Parity",
]
