"""The linear kernel on wide, sparse rows, in memory proportional to the non-zeros."""

from convexreg._solvers.base import Solver
from convexreg._solvers.sparse.coordinates import Coordinates
from convexreg._solvers.sparse.newton import SparseNewton
from convexreg._solvers.sparse.scope import is_wide_and_sparse

SPARSE: list[Solver] = [SparseNewton(), Coordinates()]

__all__ = ["SPARSE", "is_wide_and_sparse"]
