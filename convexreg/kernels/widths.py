"""Gaussians of many widths at once: each tile of distances is computed once, for them all."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from convexreg._arrays import Array, Matrix, blocks
from convexreg._threads import parallel_map
from convexreg.kernels.geometry import distances, inner_products, squared_norms

_TILE = 224
# The number of exponentials from which the compiled loop repays the import of numba.
_COMPILED = 2 * 10**6


def squared_distances(X: Matrix, Z: Matrix) -> Array:
    """‖x − z‖² to a small relative error, which every width needs: by a product where that is."""
    if X.shape[1] <= 12 or not (X.shape[0] and Z.shape[0]):
        return distances(X, Z, "sqeuclidean")
    left, right = X, Z
    if not (sparse.issparse(X) or sparse.issparse(Z)):
        left, right = X - (centre := Z.mean(axis=0)), Z - centre
    sizes = squared_norms(left)[:, None] + squared_norms(right)
    squares = sizes - 2 * inner_products(left, right)
    rows, columns = np.nonzero(32 * squares < sizes)
    if len(rows) > 4 * sum(squares.shape) or sparse.issparse(X) != sparse.issparse(Z):
        return distances(X, Z, "sqeuclidean")
    squares[rows, columns] = squared_norms(X[rows] - Z[columns])
    return squares


def width_products(gammas: Array, X: Matrix, coef: Array) -> Array:
    """exp(−gamma·D) @ coef for each gamma, D being the squared distances among the rows of X."""
    parts, compiled = blocks(len(coef), _TILE), len(gammas) * len(coef) ** 2 >= _COMPILED

    def strips(share: int) -> Array:
        values = np.zeros((len(gammas), *coef.shape))
        pairs = [(rows, columns) for i, rows in enumerate(parts) for columns in parts[i:]]
        for rows, columns in pairs[share::shares]:
            squares = squared_distances(X[rows], X[columns])
            for chosen, tiles in _exponentials(gammas, squares, compiled):
                values[chosen, rows] += tiles @ coef[columns]
                if rows != columns:
                    values[chosen, columns] += tiles.transpose(0, 2, 1) @ coef[rows]
        return values

    shares = min(max(len(parts) - 1, 1), 8)
    return sum(parallel_map(strips, range(shares)), np.zeros(()))


def width_sum(gammas: Array, weights: Array, X: Matrix, Z: Matrix) -> Array:
    """Σ weight·exp(−gamma·‖x − z‖²)."""
    total = np.zeros((X.shape[0], Z.shape[0]))
    compiled = total.size >= _TILE**2 * 2
    for rows in blocks(len(total), _TILE):
        for columns in blocks(total.shape[1], _TILE**2 // (rows.stop - rows.start)):
            squares = squared_distances(X[rows], Z[columns])
            tile = np.zeros(squares.size)
            for chosen, tiles in _exponentials(gammas, squares, compiled):
                tile += np.dot(weights[chosen], tiles.reshape(len(tiles), -1))
            total[rows, columns] = tile.reshape(squares.shape)
    return total


def _exponentials(gammas: Array, squares: Array, compiled: bool) -> Iterator[tuple[slice, Array]]:
    """The tile of each gamma, as many at a time as stay in the CPU's cache."""
    for chosen in blocks(len(gammas), _TILE**2 // squares.size):
        with np.errstate(over="ignore"):
            tiles = -gammas[chosen, None, None] * squares
        if compiled:
            from convexreg.kernels.gaussian_loops import exponentiate

            exponentiate(tiles.reshape(-1))
        else:  # The floor keeps clear of slow subnormal numbers.
            np.exp(np.maximum(tiles, -300.0, out=tiles), out=tiles)
        yield chosen, tiles
