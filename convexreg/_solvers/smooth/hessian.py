"""The Hessian H of the weighted loss in the fitted values: a small block for each row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import linalg

from convexreg._linalg.cholesky import shifted_cholesky
from convexreg._runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Hessian:
    """H = diag(``diagonal``), for one output. ``normals`` are the free offset's functions."""

    diagonal: Array
    normals: Array

    def centred(self, values: Array) -> Array:
        """Fitted values, less their component in the null space of H."""
        return values

    def pairs(self) -> Iterator[tuple[Array, Array]]:
        """Pairs (w, e) such that row i's block is the sum of the rank-one terms w_i·e·e'."""
        yield self.diagonal[:, 0], np.ones(1)

    @cached_property
    def row_traces(self) -> Array:
        return self.diagonal.sum(axis=1)

    def softened(self, ridge: Array) -> "Hessian":
        """(H⁻¹ + diag(ridge))⁻¹."""
        return replace(self, diagonal=self.diagonal / (1 + self.diagonal * ridge[:, None]))

    def __matmul__(self, values: Array) -> Array:
        return self.diagonal * self.centred(values)

    def with_offset(self, basis: Array) -> Array:
        """The Hessian's block between the columns of ``basis`` and the free offset's functions.

        It has the precision of ``basis``. With several outputs, it is ordered by output first.
        """
        return basis.T @ (self.diagonal * self.normals).astype(basis.dtype)

    def offset_step(self, right: Array) -> Array:
        """β with normals'·H·normals·β = right."""
        solved = linalg.cho_solve((self.offset_factor, True), right.ravel("F"), check_finite=False)
        return solved.reshape(right.shape, order="F")

    def beyond_offset(self, values: Array) -> Array:
        """Fitted values less their projection on the free offset, in H's norm."""
        beta = self.offset_step(self.normals.T @ (self @ values))
        return self.centred(values - self.normals @ beta)

    def balanced(self, coef: Array, rhs: Array) -> Array:
        """The nearest coefficients, in H⁻¹'s norm, that meet the dual's equalities."""
        return coef + self @ (self.normals @ self.offset_step(rhs[:, None] - self.normals.T @ coef))

    @cached_property
    def offset_factor(self) -> Array:
        return shifted_cholesky(self._offset_block, 0.0)[0]

    def _offset_block(self) -> Array:
        return self.with_offset(self.normals)


class CoupledHessian(Hessian):
    """The multinomial loss's Hessian, in which each row's block is diag(d) − d·d'/Σd."""

    def centred(self, values: Array) -> Array:
        return values - np.einsum("it,it->i", self._shares, values)[:, None]

    def pairs(self) -> Iterator[tuple[Array, Array]]:
        """The blocks as sums over pairs of outputs, which avoids cancellation."""
        unit = np.eye(self.diagonal.shape[1])
        diagonal, shares = self.diagonal.T.copy(), self._shares.T.copy()
        for j, k in combinations(range(len(unit)), 2):
            yield diagonal[j] * shares[k], unit[j] - unit[k]

    @cached_property
    def row_traces(self) -> Array:
        return (self.diagonal * (1 - self._shares)).sum(axis=1)

    def with_offset(self, basis: Array) -> Array:
        outputs, free = self.diagonal.shape[1], self.normals.shape[1]
        blocks = np.empty((outputs, basis.shape[1], outputs, free))
        weighted = (self.diagonal[:, :, None] * self.normals[:, None]).reshape(len(basis), -1)
        weighted, shares = weighted.astype(basis.dtype), self._shares.astype(basis.dtype)
        for output, block in enumerate(blocks):
            block[:] = -(basis.T @ (weighted * shares[:, [output]])).reshape(block.shape)
            # Each row of blocks sums to 0, which gives the diagonal without cancellation.
            block[:, output] = 0.0
            block[:, output] = -block.sum(axis=1)
        return blocks.reshape(outputs * basis.shape[1], outputs * free)

    def balanced(self, coef: Array, rhs: Array) -> Array:
        return super().balanced(coef - self._shares * coef.sum(axis=1, keepdims=True), rhs)

    @cached_property
    def _shares(self) -> Array:
        return self.diagonal / self.diagonal.sum(axis=1, keepdims=True)

    def _offset_block(self) -> Array:
        """The offset's Hessian, made definite by a cost on a shift common to all outputs."""
        outputs = self.diagonal.shape[1]
        common = self.normals.T @ (self.row_traces[:, None] / outputs**2 * self.normals)
        return self.with_offset(self.normals) + np.kron(np.ones((outputs, outputs)), common)
