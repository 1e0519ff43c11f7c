"""Inner products and distances between rows, dense or sparse."""

import numpy as np
from scipy import sparse

from convexreg._data.schema import Sample
from convexreg._runtime.arrays import Array, Matrix, blocks, dense

# Between two rows with gamma·‖x‖² above this, ‖x‖² + ‖z‖² − 2x·z cancels too many digits.
FAR = 16.0


def inner_products(X: Matrix, Z: Matrix) -> Array:
    return dense(X @ Z.T)


def squared_norms(X: Matrix) -> Array:
    return X.multiply(X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)


def distances(X: Matrix, Z: Matrix, metric: str) -> Array:
    """Distances from the differences themselves, so that near rows lose no digits."""
    from scipy.spatial.distance import cdist

    if not (sparse.issparse(X) or sparse.issparse(Z)):
        return cdist(X, Z, metric)
    X, Z = sparse.csr_array(X), sparse.csr_array(Z)
    result = np.zeros((X.shape[0], Z.shape[0]))
    for rows in blocks(X.shape[0], 128):
        for columns in blocks(Z.shape[0], 128):
            left, right = X[rows], Z[columns]
            used = np.union1d(left.indices, right.indices)
            result[rows, columns] = cdist(dense(left[:, used]), dense(right[:, used]), metric)
    return result


def scale_gamma(sample: Sample) -> float:
    """scikit-learn's gamma="scale", 1 / (columns × the variance of all entries), with weights."""
    mean, variance = sample.moments()
    return 1 / (sample.schema.width * variance) if variance > (1e-14 * mean) ** 2 else 1.0
