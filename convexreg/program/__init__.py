"""Any convex problem that CVXPY can state, over unknown functions."""

from convexreg.program.function import Function
from convexreg.program.program import Program

__all__ = ["Function", "Program"]
