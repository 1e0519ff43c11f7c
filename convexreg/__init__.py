"""Kernel regularization networks: declare one, solve it, and get the proof that it is solved.

The public interface is what the reference lists. Other modules, and names that begin with an
underscore, are internal.
"""

from convexreg import constraints, errors, kernels, losses, networks, offsets
from convexreg._memory import memory_budget
from convexreg.certificate import Certificate
from convexreg.model import Model
from convexreg.problem import Problem
from convexreg.solution import Solution

__version__ = "0.1.0"

__all__ = [
    "Certificate",
    "Model",
    "Problem",
    "Solution",
    "constraints",
    "errors",
    "kernels",
    "losses",
    "memory_budget",
    "networks",
    "offsets",
]
