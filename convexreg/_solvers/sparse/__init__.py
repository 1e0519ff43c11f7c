"""The linear kernel on wide, sparse rows, in memory proportional to the non-zeros."""

from convexreg._solvers.sparse.coordinates import Coordinates
from convexreg._solvers.sparse.newton import SparseNewton
from convexreg._solvers.sparse.scope import is_wide_and_sparse

__all__ = ["Coordinates", "SparseNewton", "is_wide_and_sparse"]
