"""Affine maps as sparse matrices, and CVXPY's affine expressions read as such maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.spans import spans_of

# A sum this small beside its terms is taken as 0, as 0.1 + 0.2 − 0.3 is meant to be.
_CANCELLED = 16 * EPS
# With more entries of Parameters than this, compiling afresh is faster than CVXPY's cached map.
_MOST_CACHED_PARAMETERS = 1000


class NotSeparable(Exception):
    """The compiler cannot take a program. The message names the part at fault."""


@dataclass(frozen=True, eq=False)
class Affine:
    """The map x ↦ matrix @ x + shift. The matrix stores no zeros."""

    matrix: sparse.csr_array
    shift: Array

    @classmethod
    def stacked(cls, parts: Sequence["Affine"]) -> "Affine":
        matrix = sparse.vstack([part.matrix for part in parts], format="csr")
        return cls(matrix, np.concatenate([part.shift for part in parts]))

    def __len__(self) -> int:
        return len(self.shift)

    def __call__(self, x: Array) -> Array:
        return self.matrix @ x + self.shift

    def __add__(self, other: "Affine") -> "Affine":
        matrix = cleaned(self.matrix + other.matrix, abs(self.matrix) + abs(other.matrix))
        shift = cleaned_vector(self.shift + other.shift, abs(self.shift) + abs(other.shift))
        return Affine(matrix, shift)

    @property
    def entry_counts(self) -> Array:
        """How many entries of x each row reads."""
        return np.diff(self.matrix.indptr)

    def changes(self, moves: Array) -> Array:
        """matrix @ moves. Terms that cancel give exactly 0, since a move may have no end."""
        return cleaned_vector(self.matrix @ moves, abs(self.matrix) @ np.abs(moves))

    def take(self, rows: Array | slice) -> "Affine":
        return Affine(self.matrix[rows], self.shift[rows])

    def shifted(self, amounts: Array | float) -> "Affine":
        return Affine(self.matrix, self.shift + amounts)

    def scaled(self, factors: Array | float) -> "Affine":
        """Each row times its factor."""
        each = np.broadcast_to(factors, len(self))
        matrix = self.matrix.copy()
        matrix.data *= np.repeat(each, self.entry_counts)
        matrix.eliminate_zeros()
        return Affine(matrix, self.shift * each)

    def after(self, inner: "Affine") -> "Affine":
        """The map x ↦ self(inner(x))."""
        sizes = abs(self.matrix) @ abs(inner.shift) + abs(self.shift)
        return Affine(product(self.matrix, inner.matrix), cleaned_vector(self(inner.shift), sizes))


def product(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """left @ right, without the entries that are only the rounding of terms that cancel."""
    return cleaned(left @ right, abs(left) @ abs(right))


def cleaned(sums: sparse.csr_array, sizes: sparse.csr_array) -> sparse.csr_array:
    """The sums, with 0 for those that cancel. ``sizes`` adds up their terms' absolute values."""
    kept = sparse.csr_array(sums.multiply(abs(sums) > _CANCELLED * sizes))
    kept.eliminate_zeros()
    kept.sort_indices()
    return kept


def cleaned_vector(sums: Array, sizes: Array) -> Array:
    """As ``cleaned``, for dense arrays."""
    return np.where(np.abs(sums) > _CANCELLED * sizes, sums, 0.0)


class AffineExpressions:
    """Expressions that are affine in one vector variable x, and may hold Parameters."""

    def __init__(self, expressions: Sequence[cp.Expression], x: cp.Variable) -> None:
        # The last equation keeps x in the problem if the expressions are all constant.
        equations = [cp.constraints.Zero(each) for each in (*expressions, x[0])]
        self._problem = cp.Problem(cp.Minimize(0), equations)
        self._sizes = [each.size for each in expressions]
        self._columns = x.size
        entries = sum(each.size for each in self._problem.parameters())
        self._cached = 0 < entries <= _MOST_CACHED_PARAMETERS and self._problem.is_dpp()

    def maps(self) -> list[Affine]:
        """Each expression at the Parameters' present values, flattened in Fortran's order."""
        data = self._problem.get_problem_data(cp.SCS, ignore_dpp=not self._cached)[0]
        # SCS is given the equations as A·x = b.
        whole = Affine(sparse.csr_array(data["A"]), -data["b"])
        if whole.matrix.shape != (sum(self._sizes) + 1, self._columns):
            raise NotSeparable("CVXPY writes one of its affine atoms with further variables")
        whole.matrix.eliminate_zeros()
        return [whole.take(span) for span in spans_of(self._sizes)]
