"""Matrices with a banded part and a border, and the normal equations that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from convexreg._runtime.arrays import EPS, Array, Matrix, blocks, dense
from convexreg._solvers.base import SolverFailure

# Rows of the border that are weighted at a time, so that the copy stays in the cache.
_BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Design:
    """[band, border]. A row of ``band`` has a few entries close together; None has no columns."""

    band: Any
    border: Matrix

    @classmethod
    def stacked(cls, parts: Sequence["Design"]) -> "Design":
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

    def combined(self, matrix: Any) -> "Design":
        """matrix @ self, for a sparse matrix."""
        return Design(None if self.band is None else matrix @ self.band, matrix @ self.border)

    def __matmul__(self, theta: Array) -> Array:
        values = self.border @ theta[self.banded :]
        return values + self.band @ theta[: self.banded] if self.banded else values

    def pull(self, forces: Array) -> Array:
        """The transpose's product."""
        on_border = forces @ self.border
        return np.concatenate([self._transposed @ forces, on_border]) if self.banded else on_border

    def __neg__(self) -> "Design":
        return Design(None if self.band is None else -self.band, -self.border)

    def empty(self) -> "Design":
        """No rows, of the same columns."""
        return Design(None if self.band is None else self.band[:0], self.border[:0])

    def squared(self) -> "Design":
        return Design(None if self.band is None else self.band.power(2), self.border**2)

    def normal(self, weights: Array) -> "Normal":
        """A'·diag(weights)·A, for weights that are not negative."""
        border, size = self.border, self.border.shape[1]
        if sparse.issparse(border):
            corner = dense(border.T @ (border * weights[:, None]).tocsr())
        else:
            corner, roots = np.zeros((size, size)), np.sqrt(weights)[:, None]
            for rows in blocks(self.rows, _BLOCK_ROWS):
                weighted = border[rows] * roots[rows]
                corner += weighted.T @ weighted
        if not self.banded:
            return Normal(np.zeros((1, 0)), np.zeros((0, size)), corner)
        cross = dense(self._transposed @ (border * weights[:, None]))
        return Normal((self._products @ weights).reshape(-1, self.banded), cross, corner)

    @cached_property
    def _transposed(self) -> Any:
        return self.band.T

    @cached_property
    def _products(self) -> Any:
        """The matrix that takes the rows' weights to the diagonals of the normal matrix."""
        band = self.band.sorted_indices()
        band.eliminate_zeros()
        counts = np.diff(band.indptr)
        partners = np.arange(band.nnz) - np.repeat(band.indptr[:-1], counts) + 1
        right = np.repeat(np.arange(band.nnz), partners)
        left = right - np.arange(len(right)) + np.repeat(np.cumsum(partners) - partners, partners)
        below = (band.indices[right] - band.indices[left]).astype(np.intp)
        starts = np.append(0, np.cumsum(counts * (counts + 1) // 2))
        entries = band.data[left] * band.data[right], below * self.banded + band.indices[left]
        shape = (below.max(initial=0) + 1) * self.banded, self.rows
        return sparse.csc_array((*entries, starts), shape=shape)


@dataclass(frozen=True, eq=False)
class Normal:
    """[[B, cross], [cross', corner]], where ``diagonals`` holds B as LAPACK's lower band."""

    diagonals: Array
    cross: Array
    corner: Array

    def __add__(self, other: "Normal") -> "Normal":
        narrow, wide = sorted([self.diagonals, other.diagonals], key=len)
        diagonals = wide.copy()
        diagonals[: len(narrow)] += narrow
        return Normal(diagonals, self.cross + other.cross, self.corner + other.corner)

    @property
    def diagonal(self) -> Array:
        return np.concatenate([self.diagonals[0], self.corner.diagonal()])

    def factored(self) -> "Cholesky":
        """The factor, with the diagonal raised by the least share that lets it exist."""
        for share in (0.0, *(EPS * 16.0 ** np.arange(1, 11))):
            if factor := self._factored(share):
                return factor
        raise SolverFailure("its normal equations are singular")

    def _factored(self, share: float) -> "Cholesky | None":
        band, cross, corner = self.diagonals.copy(), self.cross, self.corner.copy()
        corner.flat[:: len(corner) + 1] *= 1 + share
        if band.size:
            band[0] *= 1 + share
            band, failed = lapack.dpbtrf(band, lower=1)
            if failed:
                return None
            cross = lapack.dtbtrs(band, cross, "L")[0]
            corner -= cross.T @ cross
        corner, failed = lapack.dpotrf(corner.T, lower=1, overwrite_a=1)
        return None if failed else Cholesky(band, cross, corner)


@dataclass(frozen=True, eq=False)
class Cholesky:
    band: Array
    cross: Array
    corner: Array

    def solve(self, right: Array) -> Array:
        if not (size := len(self.cross)):
            return lapack.dpotrs(self.corner, right, lower=1)[0]
        width = len(self.band) - 1
        half = blas.dtbsv(width, self.band, right[:size], lower=1)
        rest = lapack.dpotrs(self.corner, right[size:] - half @ self.cross, lower=1)[0]
        first = blas.dtbsv(width, self.band, half - self.cross @ rest, lower=1, trans=1)
        return np.concatenate([first, rest])
