"""The Gram matrix of rows drawn from another's, such as a fold's, or rows that are repeated."""

from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import DTypeLike

from convexreg._gram.operator import Gram
from convexreg._runtime.arrays import Array
from convexreg.kernels.base import Kernel


class IndexedGram(Gram):
    """Row i is row ``origin[i]`` of ``source``.

    A product first sums the coefficients of each row's copies, so those that cancel cost nothing.
    """

    def __init__(self, source: Gram, origin: Array) -> None:
        super().__init__(source.kernel, source.X[origin])
        self.source = source
        self.origin = origin

    def on_rows(self, rows: Array) -> Gram:
        return self.source.on_rows(self.origin[rows])

    def with_kernel(self, kernel: Kernel) -> Gram:
        return indexed(self.source.with_kernel(kernel), self.origin)

    def holding(self, matrix: Array) -> Gram:
        return Gram(self.kernel, self.X).holding(matrix)

    @property
    def cheap(self) -> bool:
        return self.source.cheap

    def between_products(self) -> AbstractContextManager[object]:
        return self.source.between_products()

    def product(
        self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike = np.float64
    ) -> Array:
        if self.held is not None and self.size > self.source.size:
            # A held matrix has a column for each copy, so the first copy takes their sum.
            origins, first = np.unique(self.origin[columns], return_index=True)
            coef = self._summed_by_origin(columns, coef)[origins]
            columns = columns[first]
        return super().product(rows, columns, coef, dtype)

    def _compute(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> Array:
        return self.source.block(self._origins(rows), self._origins(columns), dtype)

    def _stream(self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike) -> Array:
        merged = self._summed_by_origin(columns, coef)
        support = np.flatnonzero(merged.reshape(len(merged), -1).any(axis=1))
        wanted = self._origins(rows)
        if len(wanted) < self.source.size:
            return self.source.product(wanted, support, merged[support], dtype)
        return self.source.product(None, support, merged[support], dtype)[wanted]

    def _summed_by_origin(self, columns: Array, coef: Array) -> Array:
        """For each row of ``source``, the sum of its copies' coefficients."""
        merged = np.zeros((self.source.size, *coef.shape[1:]))
        np.add.at(merged, self.origin[columns], coef)
        return merged

    def _origins(self, rows: Array | None) -> Array:
        return self.origin if rows is None else self.origin[rows]


def indexed(source: Gram, origin: Array) -> Gram:
    """An ``IndexedGram``, except under Nyström's kernel, whose solver reads the tiles itself."""
    return source.on_rows(origin) if source.kernel.has_centres else IndexedGram(source, origin)
