"""Linear combinations of sites, each of which then counts as one site.

If the rows of A combine the sites of a function with the Gram matrix K, their Gram matrix is
A·K·A'. Solvers see it as a kernel on row numbers, as they see a precomputed matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from convexreg._gram.joint import JointGram
from convexreg._runtime.arrays import Array, Matrix, blocks, read_only
from convexreg._runtime.memory import fits
from convexreg._runtime.threads import parallel_map
from convexreg.kernels.base import BaseKernel

# From this share of non-zeros, products with A are faster in BLAS.
_DENSE = 0.05
# The rows of A that are multiplied at once, if it is sparse and if it is dense.
_SPARSE_ROWS, _DENSE_ROWS = 64, 512
# The entries of K that are computed at once.
_CHUNK = 2**20
# With up to this many rows for each site, A·K·A' is worth holding beside K.
_ROWS_PER_SITE = 1.5


@dataclass(frozen=True, eq=False)
class Combinations:
    """A·K·A', where the rows of the matrix A combine the sites of one function."""

    sites: JointGram
    matrix: sparse.csr_array

    @cached_property
    def norms(self) -> Array:
        """Σ_j |A_ij|·‖site j‖, which bounds each combination's norm and scales its rounding."""
        return abs(self.matrix) @ self.sites.norms

    def add_block(self, rows: Array, columns: Array, factor: float, total: Array) -> None:
        """Add a multiple of some entries to ``total``."""
        right, right_sites = _on_used_sites(self.matrix[columns])
        # Most rows read one function only, and are 0 in the others' parts.
        reading = np.flatnonzero(np.diff(self.matrix.indptr)[rows])
        height = _SPARSE_ROWS if sparse.issparse(right) else _DENSE_ROWS

        def add(part: slice) -> None:
            half = self._times_sites(self.matrix[rows[reading[part]]], right_sites)
            total[reading[part]] += (right @ np.ascontiguousarray(factor * half.T)).T

        if right_sites.size:
            parallel_map(add, blocks(len(reading), height))

    def add_whole(self, factor: float, total: Array) -> None:
        """Add a multiple of all the entries to ``total``, computing one triangle only."""
        reading = np.flatnonzero(np.diff(self.matrix.indptr))
        rows = self.matrix[reading]
        is_dense = rows.nnz > _DENSE * rows.shape[0] * rows.shape[1]

        def add(part: slice) -> None:
            right, right_sites = _on_used_sites(rows[part.start :])
            half = self._times_sites(rows[part], right_sites)
            strip = right @ np.ascontiguousarray(factor * half.T)
            own, later = reading[part], reading[part.start :]
            total[_mesh(later, own)] += strip
            total[_mesh(own, later[len(own) :])] += strip[len(own) :].T

        parallel_map(add, blocks(len(reading), _DENSE_ROWS if is_dense else _SPARSE_ROWS))

    def __matmul__(self, coef: Array) -> Array:
        """A·K·A' @ coef, for a vector ``coef``."""
        return self.matrix @ (self.sites @ (self.matrix.T @ coef))

    def _times_sites(self, rows: sparse.csr_array, columns: Array) -> Array:
        """rows @ K[:, columns], without holding more of K than a chunk."""
        left, used = _on_used_sites(rows)
        height = _CHUNK // len(columns) + 1
        if len(used) <= height:
            return left @ self.sites.block(used, columns)
        product = np.zeros((rows.shape[0], len(columns)))
        for part in blocks(len(used), height):
            product += left[:, part] @ self.sites.block(used[part], columns)
        return product


class CombinedKernel(BaseKernel):
    """Σ_j factors[j]·A_j·K_j·A_j', over several functions. X is one column of row numbers."""

    on_row_numbers = True

    def __init__(
        self, parts: Sequence[Combinations], factors: Sequence[float], share: float
    ) -> None:
        """It may keep matrices in up to this ``share`` of the memory budget."""
        self.parts, self.factors = parts, factors
        self._size = int(parts[0].matrix.shape[0])
        self._share = share
        self._held: Array | None = None
        self._prepared = False

    def __repr__(self) -> str:
        return " + ".join(repr(part.sites.kernel) for part in self.parts)

    def prepare(self) -> None:
        """Store matrices for a solver that reads many entries. Products alone don't need them."""
        if self._prepared:
            return
        self._prepared = True
        parts, half = self.parts, self._share / 2
        is_compact = self._size <= _ROWS_PER_SITE * sum(len(part.sites) for part in parts)
        holds_whole = is_compact and fits(8.0 * self._size**2 / half)
        for part in parts:
            # Where each site is in one row only, the whole matrix needs no entry of K twice. But
            # the judge's product with derivatives would compute them all again.
            has_derivatives = any(sites.partial.order for sites in part.sites.sites)
            if not holds_whole or has_derivatives or part.matrix.nnz > len(part.sites):
                part.sites.hold_if_room((half if holds_whole else self._share) / len(parts))
        if holds_whole:
            whole = np.zeros((self._size, self._size))
            for factor, part in zip(self.factors, parts, strict=True):
                part.add_whole(factor, whole)
            self._held = read_only(whole)

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        rows, columns = _numbers(X), _numbers(Z)
        if self._held is not None:
            return self._held.take(rows, axis=0).take(columns, axis=1)
        if len(rows) > len(columns):
            return self._block(columns, rows).T
        return self._block(rows, columns)

    def diagonal(self, X: Matrix) -> Array:
        rows = _numbers(X)
        if self._held is not None:
            return self._held.diagonal()[rows]
        squares = [self._block(rows[part], rows[part]) for part in blocks(len(rows), 256)]
        return np.concatenate([np.empty(0), *map(np.diagonal, squares)])

    def diagonal_bound(self, X: Matrix) -> Array:
        squares = [part.norms[_numbers(X)] ** 2 for part in self.parts]
        return np.array(self.factors) @ squares

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        spread = np.zeros((self._size, *coef.shape[1:]))
        np.add.at(spread, _numbers(Z), coef)
        if self._held is not None:
            return (self._held @ spread)[_numbers(X)]
        values = np.zeros(spread.shape)
        for factor, part in zip(self.factors, self.parts, strict=True):
            values += factor * np.apply_along_axis(part.__matmul__, 0, spread)
        return values[_numbers(X)]

    def known_semidefinite(self) -> bool:
        """True, since each function's own kernel was tested when it was bound."""
        return True

    def uses_centres(self) -> bool:
        return any(part.sites.kernel.uses_centres() for part in self.parts)

    def _block(self, rows: Array, columns: Array) -> Array:
        entries = np.zeros((len(rows), len(columns)))
        for factor, part in zip(self.factors, self.parts, strict=True):
            part.add_block(rows, columns, factor, entries)
        return entries


def _numbers(X: Matrix) -> Array:
    return X[:, 0].astype(np.intp)


def _mesh(rows: Array, columns: Array) -> tuple[Array | slice, ...]:
    """``np.ix_`` for sorted indices; or slices, which are far faster, if both are contiguous."""
    if all(len(each) and each[-1] - each[0] < len(each) for each in (rows, columns)):
        return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return np.ix_(rows, columns)


def _on_used_sites(matrix: sparse.csr_array) -> tuple[Array | sparse.csr_array, Array]:
    """The matrix without its empty columns, and the numbers of the others."""
    is_used = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0
    renumbered = (np.cumsum(is_used) - 1)[matrix.indices]
    shape = matrix.shape[0], np.count_nonzero(is_used)
    narrow = sparse.csr_array((matrix.data, renumbered, matrix.indptr), shape=shape)
    is_dense = narrow.nnz > _DENSE * shape[0] * shape[1]
    return narrow.toarray() if is_dense else narrow, np.flatnonzero(is_used)
