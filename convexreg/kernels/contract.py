"""The contract that every kernel must meet."""

from typing import Any

import numpy as np

from convexreg._data.schema import Sample
from convexreg._linalg.cholesky import semidefinite_noise
from convexreg._runtime.arrays import Array, require_finite, require_instance
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel


def check_kernel(kernel: Kernel, X: Any = None, *, seed: int = 0) -> None:
    """Test a kernel on the rows of X, and raise ``InputError`` at the first fault.

    The tests are symmetry, positive semidefiniteness, the diagonal, and that an entry depends on
    its two rows alone.

    Parameters
    ----------
    kernel : Kernel
        The kernel to test.
    X : array, sparse matrix or data frame, default=None
        At most 500 of its rows are used. None is 60 random points in the plane.
    seed : int, default=0
        Draws the points, or chooses among the rows.

    Examples
    --------
    >>> from convexreg import kernels
    >>> kernels.check_kernel(kernels.Gaussian(0.5) + kernels.Linear())
    """
    require_instance("kernel", kernel, Kernel, "kernels.Gaussian()")
    rng = np.random.default_rng(seed)
    sample = Sample.unweighted(rng.normal(size=(60, 2)) if X is None else X)
    bound = kernel.bound_to(sample)
    points = sample.X[rng.permutation(sample.X.shape[0])[:500]]
    size, name = points.shape[0], f"The Gram matrix of {kernel!r}"
    gram = np.asarray(bound.gram(points, points))
    if gram.shape != (size, size):
        raise InputError(f"{name} has shape {gram.shape} for {size} rows. It must be square.")
    require_finite(name, gram)
    tolerance = max(1e-9, 100 * semidefinite_noise(gram, name)) * np.abs(gram).max()

    def require(found: Array, expected: Array, fault: str) -> None:
        if found.shape != expected.shape or not np.allclose(found, expected, 0, tolerance):
            raise InputError(f"{kernel!r}: {fault}.")

    require(bound.diagonal(points), np.diag(gram), "diagonal differs from that of gram")
    rows, columns = slice(size // 3 + 1), slice(size // 2, size)
    block = np.asarray(bound.gram(points[rows], points[columns]))
    require(block, gram[rows, columns], "an entry depends on rows other than its own two")
