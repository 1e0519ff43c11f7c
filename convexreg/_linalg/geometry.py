"""Inner products and distances between rows, dense or sparse."""

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array, Matrix, blocks, dense
from convexreg._runtime.memory import fits

# A dense product beats a sparse one up to this many columns, plus this many per non-zero in a row.
_DENSE_WIDTH = 512
_DENSE_PER_ENTRY = 32


def is_nearly_dense(X: Matrix) -> bool:
    """Whether X is dense, or would be faster as dense and its dense copies fit in memory."""
    if isinstance(X, np.ndarray) or not sparse.issparse(X):
        return isinstance(X, np.ndarray)
    rows, width = X.shape
    faster = width * rows <= _DENSE_WIDTH * rows + _DENSE_PER_ENTRY * X.nnz
    return faster and fits(128.0 * rows * width)


def scale_columns(X: Matrix, factors: Array) -> Matrix:
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        return sparse.csr_array((X.data * factors[X.indices], X.indices, X.indptr), X.shape)
    return X * factors


def column_means(X: Array) -> Array:
    """``X.mean(axis=0)`` by a matrix product, which is several times faster on short rows."""
    return np.ones(len(X)) @ X / len(X)


def inner_products(X: Matrix, Z: Matrix) -> Array:
    return dense(X @ Z.T)


def squared_norms(X: Matrix) -> Array:
    return np.einsum("ij,ij->i", X, X) if isinstance(X, np.ndarray) else X.multiply(X).sum(axis=1)


def distances(X: Matrix, Z: Matrix, metric: str, weights: Array | None = None) -> Array:
    """Distances from the differences themselves, so that near rows lose no digits.

    ``weights`` multiply each column's term of the sum.
    """
    from scipy.spatial.distance import cdist

    if not (sparse.issparse(X) or sparse.issparse(Z)):
        return cdist(X, Z, metric, w=weights)
    X, Z = sparse.csr_array(X), sparse.csr_array(Z)
    result = np.zeros((X.shape[0], Z.shape[0]))
    for rows in blocks(X.shape[0], 128):
        for columns in blocks(Z.shape[0], 128):
            left, right = X[rows], Z[columns]
            used = np.union1d(left.indices, right.indices)
            if used.size:
                pair = dense(left[:, used]), dense(right[:, used])
                own = None if weights is None else weights[used]
                result[rows, columns] = cdist(*pair, metric, w=own)
    return result
