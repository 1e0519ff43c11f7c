"""The Gram matrix of the training rows as an operator, held whole only on request."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from convexreg._formulas.formula import BLOCK_ENTRIES
from convexreg._gram.sites import Sites
from convexreg._gram.summands import summands
from convexreg._linalg.geometry import column_means, is_nearly_dense
from convexreg._linalg.summation import transposed_product
from convexreg._runtime.arrays import Array, Matrix, blocks, dense, read_only
from convexreg._runtime.memory import counted, fits, require_memory
from convexreg._runtime.threads import parallel_map, serial_blas
from convexreg._tiles.recipe import Recipe
from convexreg.kernels.base import Kernel
from convexreg.kernels.dot_product import Linear, Polynomial

if TYPE_CHECKING:
    from convexreg._tiles.matrix import Lifted, Panels, TilePlan, Tiles

# Up to this many rows, the compiled loops do not repay the import of numba.
_FEW_ROWS = 300
# Up to this many, numpy has a dot-product kernel's entries before the tiles are set up.
_TINY = 160
# From this many columns, a product computes only half of their own block.
_MIRRORED = 1000
# Up to this cost of an entry, in exponentials, tiles on all cores beat a cache of rows.
_CHEAP_COST = 4
# Up to this many rows, reading even a cheap kernel's matrix is faster than computing it.
_HELD = 2400
# The range of √K(x, x) in which float32 has room for the entries and their products.
_SINGLE_RANGE = 1e-6, 1e6
# Up to this many rows or columns, or from this share of non-zeros, dense blocks are faster.
_SHORT, _NARROW, _DENSE = 1000, 128, 0.25


class Gram:
    """K(X, X). ``rows`` and ``columns`` are arrays of distinct row numbers; None is every row.

    A ``dtype`` of float32 permits single precision, for proposals that float64 will check.
    The judge reads the same object as the solvers, so all that it keeps is read-only.
    """

    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        self.kernel, self.X, self.size = kernel, X, int(X.shape[0])
        self.rank = kernel.normal_form.feature_count(X.shape[1])
        self._held: Array | None = None
        self._last: tuple[Array, Array] | None = None

    @staticmethod
    def of(kernel: Kernel, X: Matrix) -> "Gram":
        """The fastest operator for this kernel."""
        tiled = TiledGram(kernel, X)
        return tiled if is_nearly_dense(X) and tiled._recipe else Gram(kernel, X)

    def on_rows(self, rows: Array) -> "Gram":
        return type(self)(self.kernel, self.X[rows])

    def with_kernel(self, kernel: Kernel) -> "Gram":
        return Gram.of(kernel, self.X)

    def holding(self, matrix: Array) -> "Gram":
        """A copy that uses this matrix unchecked. It is for solvers, and never for the judge."""
        other = type(self)(self.kernel, self.X)
        other._held = read_only(matrix)
        other.magnification = read_only(np.zeros(self.size))  # Only a certificate needs it.
        return other

    @property
    def held(self) -> Array | None:
        return self._held

    @property
    def sites(self) -> Sites:
        """The rows as sites: K[i, j] is the inner product of sites i and j."""
        return Sites(self.X)

    @cached_property
    def diagonal(self) -> Array:
        return read_only(self.kernel.diagonal(self.X))

    @cached_property
    def first_equal(self) -> Array:
        """For each row, the index of the first row that equals it in the kernel's columns.

        Sparse rows are not compared, and all count as distinct.
        """
        if not isinstance(self.X, np.ndarray):
            return np.arange(self.size)
        read = self.X[:, sorted(self.kernel.columns_read(self.X.shape[1]))]
        _, first, group = np.unique(read, axis=0, return_index=True, return_inverse=True)
        return first[group.ravel()]

    @cached_property
    def norms(self) -> Array:
        """A bound on √K(x, x) for each row."""
        return read_only(np.sqrt(np.maximum(self.kernel.normal_form.diagonal_bound(self.X), 0.0)))

    @cached_property
    def magnification(self) -> Array:
        """For each row, about how many EPS of relative error its entries have beyond the first."""
        largest = np.full(self.size, self._power_magnification())
        with np.errstate(over="ignore", invalid="ignore"):
            for step in self._recipe.steps if self._recipe else ():
                np.fmax(largest, step.magnification(self.X), out=largest)
        return read_only(largest)

    def most_magnification(self) -> float:
        """A bound on ``magnification`` that reads no rows."""
        steps = self._recipe.steps if self._recipe else ()
        return max([self._power_magnification(), *(step.most_magnification() for step in steps)])

    def _power_magnification(self) -> float:
        """A power multiplies the relative error of its base by the degree."""
        parts = self.kernel.subkernels()
        return max([0.0, *(part.degree + 1.0 for part in parts if isinstance(part, Polynomial))])

    @property
    def cheap(self) -> bool:
        """Whether computing a product afresh is as fast as reading it from a cache."""
        return self.rank <= 32 or self.wide_and_sparse

    @property
    def repays_holding(self) -> bool:
        """Whether several solves are faster with the whole matrix at hand."""
        small = self.size <= _HELD and self.rank > 32 and not self.wide_and_sparse
        return small or not self.cheap

    @property
    def thin(self) -> bool:
        """Whether products through explicit features beat working with the entries."""
        return self.kernel.has_centres or 8 * self.rank <= self.size

    @cached_property
    def sparse_features(self) -> Matrix | None:
        """A sparse F with K = F·F', if X is sparse and each term is linear; else None."""
        if not sparse.issparse(self.X):
            return None
        if self.kernel == Linear():
            return self.X
        terms = summands(self.kernel, self.X.shape[1])
        if not terms or any(term.base != Linear() for term in terms):
            return None
        return sparse.hstack([t.weight**0.5 * self.X[:, list(t.columns)] for t in terms], "csr")

    @property
    def wide_and_sparse(self) -> bool:
        """Whether its ``sparse_features`` are large, so that K is best never formed."""
        if self.size <= _SHORT or self.sparse_features is None:
            return False
        features = self.sparse_features
        columns = features.shape[1]
        return bool(columns > _NARROW and features.nnz < _DENSE * self.size * columns)

    def between_products(self) -> AbstractContextManager[object]:
        """A context in which BLAS uses one thread, if its idle threads would slow the tiles."""
        return nullcontext()

    def hold(self) -> Array:
        """The whole matrix, kept for later calls."""
        if self._held is None:
            require_memory(8.0 * self.size**2, f"The Gram matrix of {self.size:,} rows")
            self._held = counted(read_only(self._compute(None, None, np.float64)))
        return self._held

    def hold_if_room(self, share: float) -> None:
        if fits(8.0 * self.size**2 / share):
            self.hold()

    def block(
        self, rows: Array | None, columns: Array | None, dtype: DTypeLike = np.float64
    ) -> Array:
        """A new array of some entries."""
        if self.held is None:
            return self._compute(rows, columns, dtype)
        if columns is None:
            chosen = self.held if rows is None else self.held[rows]
            return chosen.astype(dtype, copy=rows is None)
        if rows is None:
            return self.block(columns, None, dtype).T
        return self.held.take(rows, axis=0).take(columns, axis=1).astype(dtype, copy=False)

    def columns(
        self, members: Array, dtype: DTypeLike = np.float64
    ) -> Callable[[Array, Array], object]:
        """A function that writes K[rows, members] to an array, for a cache to call many times."""
        return lambda rows, out: np.copyto(out, self.block(rows, members, dtype))

    def product(
        self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike = np.float64
    ) -> Array:
        """K[rows, columns] @ coef, in float64."""
        if self.held is None:
            return self._stream(rows, columns, coef, dtype)
        if 4 * len(columns) < self.size:
            values = transposed_product(self.held[columns], coef)
        else:
            spread = np.zeros((self.size, *coef.shape[1:]))
            spread[columns] = coef
            values = self.held @ spread
        return values if rows is None else values[rows]

    def __matmul__(self, coef: Array) -> Array:
        """K @ coef for a 2-D ``coef``. Solvers and certificates often ask for the same one."""
        last = self._last
        if last is None or not np.array_equal(last[0], coef):
            support = np.flatnonzero(coef.any(axis=1))
            self._last = last = coef.copy(), self.product(None, support, coef[support])
        return last[1].copy()

    @cached_property
    def _recipe(self) -> Recipe | None:
        return self.kernel.normal_form.recipe(self.X.shape[1])

    def _points(self, rows: Array | None) -> Matrix:
        return self.X if rows is None or _is_everything(rows, self.size) else self.X[rows]

    def _compute(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> Array:
        left, right = self._points(rows), self._points(columns)
        out = np.empty((left.shape[0], right.shape[0]), dtype)

        def fill(part: slice) -> None:
            out[part] = self.kernel.gram(left[part], right)

        parallel_map(fill, blocks(len(out), max(BLOCK_ENTRIES // max(out.shape[1], 1), 128)))
        return out

    def _stream(self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike) -> Array:
        return self.kernel.normal_form.gram_product(self._points(rows), self._points(columns), coef)


class TiledGram(Gram):
    """A Gram matrix whose entries come from the compiled loops of ``_tiles``."""

    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        super().__init__(kernel, X)
        self._lifted: dict[DTypeLike, Lifted] = {}
        #: The last columns asked for, since a pass over the rows asks for the same many times.
        self._recent: tuple[Lifted, Array, Panels] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the caches, which hold addresses that are valid in this process only."""
        return vars(self) | {"_lifted": {}, "_recent": None}

    @property
    def cheap(self) -> bool:
        return super().cheap or (self.size > _FEW_ROWS and bool(self._plan.cost <= _CHEAP_COST))

    def between_products(self) -> AbstractContextManager[object]:
        return serial_blas() if self.held is None and self.size > _SHORT else nullcontext()

    def _compute(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> Array:
        if self.size <= _FEW_ROWS:
            return super()._compute(rows, columns, dtype)
        return self.tiles(rows, columns, dtype).matrix().astype(dtype, copy=False)

    def _stream(self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike) -> Array:
        by_features = self.rank <= min(len(columns) // 8, 256) or self.rank == self.X.shape[1]
        if by_features or self.size <= _FEW_ROWS:
            return super()._stream(rows, columns, coef, dtype)
        one_vector = coef.size == len(columns)
        if rows is not None or not one_vector or len(columns) < max(_MIRRORED, self.size / 8):
            return self.tiles(rows, columns, dtype).product(coef)
        # K[columns, columns] is symmetric, so half of its tiles are enough.
        values, others = np.empty(self.size), np.delete(np.arange(self.size), columns)
        values[columns] = self.tiles(columns, columns, dtype).symmetric_product(coef.ravel())
        values[others] = self.tiles(others, columns, dtype).product(coef.ravel())
        return values.reshape(-1, *coef.shape[1:])

    def columns(
        self, members: Array, dtype: DTypeLike = np.float64
    ) -> Callable[[Array, Array], object]:
        if self.held is not None:
            return super().columns(members, dtype)
        if self.size <= _TINY and self.rank < math.inf:
            return lambda rows, out: np.copyto(out, self.kernel.gram(self.X[rows], self.X[members]))
        from convexreg._tiles.matrix import Tiles

        lifted = self._lift(dtype)
        if lifted.rows.dtype != dtype:
            return super().columns(members, dtype)
        panels = lifted.panels(members)
        return lambda rows, out: Tiles(lifted, rows, panels).matrix(out)

    def tiles(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> "Tiles":
        from convexreg._tiles.matrix import Tiles

        lifted = self._lift(dtype)
        panels = lifted.all_panels if columns is None else self._panels(lifted, columns)
        return Tiles(lifted, np.arange(self.size) if rows is None else rows, panels)

    def _panels(self, lifted: "Lifted", columns: Array) -> "Panels":
        recent = self._recent
        if recent is None or recent[0] is not lifted or not np.array_equal(recent[1], columns):
            self._recent = recent = lifted, columns.copy(), lifted.panels(columns)
        return recent[2]

    @cached_property
    def _plan(self) -> "TilePlan":
        from convexreg._tiles.matrix import TilePlan

        assert self._recipe is not None
        return TilePlan(self._recipe)

    def _lift(self, dtype: DTypeLike) -> "Lifted":
        if dtype not in self._lifted:
            if dtype == np.float64 or _SINGLE_RANGE[0] < self.norms.max() < _SINGLE_RANGE[1]:
                points = next((each.points for each in self._lifted.values()), None)
                points = dense(self.X) if points is None else points
                self._lifted[dtype] = self._plan.lift(points, column_means(points), dtype)
            else:
                self._lifted[dtype] = self._lift(np.float64)
        return self._lifted[dtype]


def _is_everything(rows: Array, size: int) -> bool:
    return len(rows) == size and bool((np.diff(rows) > 0).all())
