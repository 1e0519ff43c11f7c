"""LIBSVM's kernels as convexreg's."""

from functools import partial

import numpy as np
from scipy import sparse

from convexreg import kernels
from convexreg._runtime.arrays import Array, Matrix
from convexreg.errors import InputError


def kernel_of(
    name: str, gamma: float | str, degree: int, coef0: float, X: Matrix
) -> kernels.Kernel:
    if name == "sigmoid" or (name == "poly" and coef0 < 0 < degree):
        given = f"kernel={name!r}"
        if name == "poly":
            given += f" with coef0={coef0:g}"
        raise InputError(
            f"{given} is indefinite: its Gram matrices need not be positive semidefinite, so the "
            'problem is not convex and no solution can be certified. Use kernel="rbf", or "poly" '
            "with coef0 >= 0."
        )
    if name == "linear":
        return kernels.Linear()
    if isinstance(gamma, str):
        with np.errstate(over="ignore", invalid="ignore"):  # The problem refuses such values.
            variance = _variance(X) if gamma == "scale" else 1.0
        gamma = 1 / (X.shape[1] * variance) if 0 < variance < np.inf else 1.0
    if name == "rbf":
        return kernels.Gaussian(float(gamma)) if gamma else kernels.Custom(partial(_constant, 1.0))
    if not (gamma and degree):
        return kernels.Custom(partial(_constant, coef0**degree))
    return kernels.Polynomial(int(degree), gamma=float(gamma), coef0=float(coef0))


def _variance(X: Matrix) -> float:
    """The variance of all the entries of X, without sample weights, as in scikit-learn."""
    if not sparse.issparse(X):
        return float(X.var())
    size = X.shape[0] * X.shape[1]
    mean = X.data.sum() / size
    return float((((X.data - mean) ** 2).sum() + (size - X.nnz) * mean**2) / size)


def _constant(value: float, X: Matrix, Z: Matrix) -> Array:
    return np.full((X.shape[0], Z.shape[0]), value, dtype=np.float64)
