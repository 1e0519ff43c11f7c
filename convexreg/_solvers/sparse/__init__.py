"""The linear kernel on wide, sparse rows, in memory proportional to the non-zeros."""

from convexreg._solvers.base import Solver
from convexreg._solvers.sparse.coordinates import Coordinates
from convexreg._solvers.sparse.newton import SparseNewton

SPARSE: list[Solver] = [SparseNewton(), Coordinates()]
