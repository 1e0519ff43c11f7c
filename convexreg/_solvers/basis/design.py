"""Matrices with a banded part and a border, and the normal equations that they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from convexreg._runtime.arrays import EPS, Array, Matrix, blocks, dense
from convexreg._runtime.threads import parallel_map
from convexreg._solvers.base import SolverFailure

# Rows of the border that are weighted at a time, so that the copy stays in the cache.
_BLOCK_ROWS = 2048
# The multiplications that are worth a thread, and the most threads that are used.
_TASK_WORK, _MOST_TASKS = 30_000_000, 4


@dataclass(frozen=True, eq=False)
class BorderedMatrix:
    """A matrix [band, border]: columns with few, adjacent entries in each row; then the rest."""

    band: sparse.csr_array | None
    border: Matrix

    @classmethod
    def stacked(cls, parts: Sequence["BorderedMatrix"]) -> "BorderedMatrix":
        if len(parts) == 1:
            return parts[0]
        bands, borders = [part.band for part in parts], [part.border for part in parts]
        return cls(
            None if bands[0] is None else sparse.vstack(bands, "csr"),
            sparse.vstack(borders, "csr") if sparse.issparse(borders[0]) else np.vstack(borders),
        )

    @property
    def rows(self) -> int:
        return int(self.border.shape[0])

    @cached_property
    def banded(self) -> int:
        """The number of banded columns."""
        return 0 if self.band is None else int(self.band.shape[1])

    def combined(self, matrix: sparse.csr_array) -> "BorderedMatrix":
        """matrix @ self, for a sparse matrix."""
        return BorderedMatrix(
            None if self.band is None else matrix @ self.band, matrix @ self.border
        )

    def __matmul__(self, theta: Array) -> Array:
        values = self.border @ theta[self.banded :]
        return values if self.band is None else values + self.band @ theta[: self.banded]

    def transposed_times(self, values: Array) -> Array:
        on_border = values @ self.border
        return np.concatenate([self._transposed @ values, on_border]) if self.banded else on_border

    def __neg__(self) -> "BorderedMatrix":
        return BorderedMatrix(None if self.band is None else -self.band, -self.border)

    def empty(self) -> "BorderedMatrix":
        """A matrix with the same columns and no rows."""
        return BorderedMatrix(None if self.band is None else self.band[:0], self.border[:0])

    def squared(self) -> "BorderedMatrix":
        return BorderedMatrix(None if self.band is None else self.band.power(2), self.border**2)

    def normal(self, weights: Array) -> "NormalMatrix":
        """A'·diag(weights)·A, for weights that are not negative."""
        border, size = self.border, self.border.shape[1]
        if sparse.issparse(border):
            corner = dense(border.T @ (border * weights[:, None]).tocsr())
        else:
            tasks = min(1 + self.rows * size**2 // _TASK_WORK, _MOST_TASKS)
            parts = zip(np.array_split(border, tasks), np.array_split(weights, tasks), strict=True)
            corner = np.sum(parallel_map(lambda part: _squared(*part), list(parts)), axis=0)
        if not self.banded:
            return NormalMatrix(np.zeros((1, 0)), np.zeros((0, size)), corner)
        cross = dense(self._transposed @ (border * weights[:, None]))
        return NormalMatrix((self._products @ weights).reshape(-1, self.banded), cross, corner)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        assert self.band is not None
        return self.band.T

    @cached_property
    def _products(self) -> sparse.csc_array:
        """The matrix that takes the rows' weights to the diagonals of the normal matrix."""
        assert self.band is not None
        band = self.band.sorted_indices()
        band.eliminate_zeros()
        counts = np.diff(band.indptr)
        # List the pairs (left, right) of entries in the same row, with left ≤ right.
        partners = np.arange(band.nnz) - np.repeat(band.indptr[:-1], counts) + 1
        right = np.repeat(np.arange(band.nnz), partners)
        left = right - np.arange(len(right)) + np.repeat(np.cumsum(partners) - partners, partners)
        below = (band.indices[right] - band.indices[left]).astype(np.intp)
        starts = np.append(0, np.cumsum(counts * (counts + 1) // 2))
        entries = band.data[left] * band.data[right], below * self.banded + band.indices[left]
        shape = (below.max(initial=0) + 1) * self.banded, self.rows
        return sparse.csc_array((*entries, starts), shape=shape)


def _squared(matrix: Array, weights: Array) -> Array:
    total, roots = np.zeros((matrix.shape[1],) * 2), np.sqrt(weights)[:, None]
    for rows in blocks(len(matrix), _BLOCK_ROWS):
        weighted = matrix[rows] * roots[rows]
        total += weighted.T @ weighted
    return total


@dataclass(frozen=True, eq=False)
class NormalMatrix:
    """[[B, cross], [cross', corner]], where ``diagonals`` holds B as LAPACK's lower band.

    B may be indefinite, but its Schur complement is not.
    """

    diagonals: Array
    cross: Array
    corner: Array

    def with_band(self, symmetric: sparse.csr_array) -> "NormalMatrix":
        """With a sparse matrix added to B."""
        lower = sparse.tril(symmetric, format="coo")
        diagonals = np.zeros(((lower.row - lower.col).max() + 1, len(self.cross)))
        diagonals[lower.row - lower.col, lower.col] = lower.data
        return self + NormalMatrix(diagonals, 0 * self.cross, 0 * self.corner)

    def __add__(self, other: "NormalMatrix") -> "NormalMatrix":
        narrow, wide = sorted([self.diagonals, other.diagonals], key=len)
        diagonals = wide.copy()
        diagonals[: len(narrow)] += narrow
        return NormalMatrix(diagonals, self.cross + other.cross, self.corner + other.corner)

    @property
    def diagonal(self) -> Array:
        return np.concatenate([self.diagonals[0], self.corner.diagonal()])

    def factored(self) -> "NormalFactor":
        """The factor, with the diagonal raised by the least share that lets it exist."""
        for share in (0.0, *(EPS * 16.0 ** np.arange(1, 11))):
            factor = self._factored(share)
            if factor:
                return factor
        raise SolverFailure("its normal equations are singular")

    def _factored(self, share: float) -> "NormalFactor | None":
        """A banded LU of B, then Cholesky on the Schur complement; None if either fails."""
        corner = self.corner.copy()
        corner.flat[:: len(corner) + 1] *= 1 + share
        width, size = len(self.diagonals) - 1, self.diagonals.shape[1]
        band, cross = None, self.cross
        if size:
            # LAPACK's general band has both triangles, and room for the pivoting's fill-in.
            whole = np.zeros((3 * width + 1, size), order="F")
            whole[2 * width :] = self.diagonals
            whole[2 * width] *= 1 + share
            for k in range(1, width + 1):
                whole[2 * width - k, k:] = self.diagonals[k, :-k]
            whole, pivots, failed = lapack.dgbtrf(whole, width, width, overwrite_ab=1)
            if failed:
                return None
            band = partial(lapack.dgbtrs, whole, width, width, ipiv=pivots)
            cross = band(cross)[0]
            corner -= self.cross.T @ cross
        corner, failed = lapack.dpotrf(corner.T, lower=1, overwrite_a=1)
        return None if failed else NormalFactor(band, cross, corner)


@dataclass(frozen=True, eq=False)
class NormalFactor:
    """A factored ``NormalMatrix``: a solver for B, B⁻¹·cross, and the Schur complement's factor."""

    band: Callable[[Array], tuple[Array, int]] | None
    cross: Array
    corner: Array

    def solve(self, right: Array) -> Array:
        first, rest = right[: len(self.cross)], right[len(self.cross) :]
        rest = lapack.dpotrs(self.corner, rest - first @ self.cross, lower=1)[0]
        return np.append(self.band(first)[0] - self.cross @ rest, rest) if self.band else rest
