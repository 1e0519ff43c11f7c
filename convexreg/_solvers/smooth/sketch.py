"""A Nyström approximation of the Gram matrix, and the preconditioner that it gives.

Centres are added in blocks by randomly pivoted Cholesky: each row is drawn with a chance in
proportion to what is left of its diagonal entry, times its curvature.
"""

from collections.abc import Callable
from itertools import islice, product

import numpy as np
from scipy import linalg

from convexreg._gram.operator import Gram
from convexreg._linalg.cholesky import shifted_cholesky
from convexreg._runtime.arrays import Array, blocks
from convexreg._runtime.threads import parallel_map
from convexreg._solvers.smooth.hessian import Hessian

# Rows are left out of the preconditioner while their total curvature is below this share of the
# penalty's, which costs the same share in the condition number.
_NEGLECTED = 0.5
_CHUNK = 1024

Precision = type[np.float32] | type[np.float64]


class Sketch:
    """K + absorbed·absorbed' ≈ F·F' + diag(``rest``), grown by randomly pivoted Cholesky."""

    def __init__(self, gram: Gram, absorbed: Array, dtype: Precision) -> None:
        self.gram, self.dtype, self.rank = gram, dtype, 0
        #: F: ``rank`` columns for K, and then ``absorbed``.
        self.features, self.rest = absorbed.astype(dtype), np.maximum(gram.diagonal, 0.0)
        self._squares = self.rest + (absorbed**2).sum(axis=1)
        self._draws = np.random.default_rng(0)

    def grow(self, count: int, importance: Array) -> None:
        """Add up to ``count`` centres, drawn by ``importance`` times the diagonal that is left."""
        precision, old = float(np.finfo(self.dtype).eps), self.rank
        noise = precision * (64 + old + count)
        eligible = np.flatnonzero((self.rest > noise * self.gram.norms**2) & (self.gram.norms > 0))
        if not eligible.size:
            return
        # The smallest of Exp(1)/chance are a weighted sample without replacement.
        chances = np.maximum((importance * self.rest)[eligible], 1e-300)
        times = self._draws.standard_exponential(len(eligible)) / chances
        centres = np.sort(eligible[np.argsort(times)[:count]])

        # Factor the centres' Schur complement, scaled to a unit diagonal.
        known = self.features[centres, :old].astype(float)
        unit = 1 / self.gram.norms[centres]
        corner = (self.gram.block(centres, centres) - known @ known.T) * unit * unit[:, None]
        if not corner.diagonal().max() > noise:
            return
        # A centre that the others nearly span would spread its rounding errors over all rows.
        floor = max(noise, precision**0.5 * corner.diagonal().max())
        lower, order, added, _ = linalg.lapack.dpstrf(corner, floor, True)
        kept = order[:added] - 1
        whitener = linalg.solve_triangular(lower[:added, :added], np.diag(unit[kept]), 0, True)
        self._append(centres[kept], known[kept].T.astype(self.dtype), whitener.T.astype(self.dtype))

    def _append(self, centres: Array, known: Array, whitener: Array) -> None:
        """Add the columns (K[:, centres] − F·known)·whitener to F."""
        old, added = self.rank, len(centres)
        grown = np.empty((self.gram.size, self.features.shape[1] + added), self.dtype)

        # Through explicit features a product is cheaper than entries, and fetches no rows.
        whole = self.gram.product(None, centres, np.eye(added)) if self.gram.thin else None

        def fill(rows: slice) -> None:
            if whole is None:
                columns = self.gram.block(np.arange(rows.start, rows.stop), centres, self.dtype)
            else:
                columns = whole[rows].astype(self.dtype, copy=False)
            before = self.features[rows]
            new = (columns - before[:, :old] @ known) @ whitener
            np.concatenate([before[:, :old], new, before[:, old:]], axis=1, out=grown[rows])
            self.rest[rows] = np.maximum(self.rest[rows] - np.einsum("ij,ij->i", new, new), 0.0)

        parallel_map(fill, blocks(self.gram.size, _CHUNK))
        self.features, self.rank = grown, old + added

    def preconditioner(self, exact: Hessian) -> Callable[[Array], Array]:
        """The map ρ ↦ c that solves (F·F' + diag(rest) + H⁻¹)·c + normals·β = ρ, normals'c = 0."""
        hessian = exact.softened(self.rest)
        features = self.features
        if not features.size:
            return lambda residual: hessian.diagonal * hessian.beyond_offset(residual)
        capacitance = self._capacitance(hessian, features)
        factor = shifted_cholesky(capacitance.copy, 0.0)[0]

        def apply(residual: Array) -> Array:
            weighted = hessian.diagonal * hessian.beyond_offset(residual)
            unit = float(np.abs(weighted).max())  # Single precision has a narrow range.
            right = features.T @ (weighted / (unit or 1.0)).astype(features.dtype)
            weights = linalg.cho_solve((factor, True), right.ravel("F"), check_finite=False)
            fitted = features @ weights.reshape(right.shape, order="F").astype(features.dtype)
            return hessian.diagonal * hessian.beyond_offset(residual - unit * fitted.astype(float))

        return apply

    def _capacitance(self, hessian: Hessian, features: Array) -> Array:
        """I + F'·H·F, with the free offset eliminated: the matrix of Woodbury's identity."""
        outputs, rank = hessian.diagonal.shape[1], features.shape[1]

        def square(task: tuple[Array, Array, slice]) -> Array:
            """F'·diag(weights)·F over a block of rows, less those of negligible curvature."""
            weights, _, part = task
            curvatures = weights[part] * self._squares[part]
            ordered = np.sort(curvatures)
            neglected = ordered.cumsum().searchsorted(_NEGLECTED / outputs / len(parts))
            rows = np.flatnonzero(curvatures >= np.append(ordered, np.inf)[neglected])
            scaled = features[part].take(rows, axis=0)
            scaled *= np.sqrt(weights[part][rows, None]).astype(features.dtype)
            return scaled.T @ scaled

        grid, size = np.zeros((outputs, rank, outputs, rank)), len(features)
        # Threads share the pairs of outputs, or with few of those, the rows.
        parts = blocks(size, -(-size // 2) if outputs < 4 and size > _CHUNK else size)
        tasks = ((*pair, part) for pair in hessian.pairs() for part in parts)
        while wave := list(islice(tasks, 16)):
            for (_, direction, _), block in zip(wave, parallel_map(square, wave), strict=True):
                for j, k in product(np.flatnonzero(direction), repeat=2):
                    grid[j, :, k] += direction[j] * direction[k] * block
        matrix = grid.reshape(outputs * rank, outputs * rank)
        # Erring upwards keeps the preconditioner positive definite.
        rounding = 4 * np.finfo(features.dtype).eps * matrix.diagonal()
        matrix[np.diag_indices(len(matrix))] += 1 + _NEGLECTED / 2 + rounding
        if hessian.normals.size:
            border = hessian.with_offset(features).T
            half = linalg.solve_triangular(hessian.offset_factor, border, lower=True)
            matrix -= half.T @ half
        return matrix
