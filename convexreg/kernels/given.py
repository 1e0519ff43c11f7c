"""Kernels whose values the user supplies. Their Gram matrices are tested before use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._data.schema import Sample
from convexreg._runtime.arrays import Array, Matrix, as_floats, dense
from convexreg.errors import InputError
from convexreg.kernels.base import BaseKernel, Kernel


@dataclass(frozen=True)
class Precomputed(BaseKernel):
    """X is the Gram matrix, as in scikit-learn: n × n to fit, and test rows × n to predict.

    Examples
    --------
    >>> from convexreg import kernels, networks
    >>> K = [[2.0, 1.0], [1.0, 2.0]]
    >>> solution = networks.svm(K, [-1, 1], kernel=kernels.Precomputed(), C=10).solve()
    >>> solution.predict([[0.5, 1.0]]).round(3)
    array([0.5])
    """

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        """Pick columns of X, which holds kernel values. Z holds the training rows' numbers."""
        return dense(X[:, Z[:, 0].astype(np.intp)])

    def diagonal(self, X: Matrix) -> Array:
        raise InputError(
            "This needs K(x, x) at the test points, which kernels.Precomputed() does not have. "
            "Use kernels.Lookup(K) with a matrix over the training and test points."
        )

    def bound_to(self, sample: Sample) -> Kernel:
        raise InputError(
            "kernels.Precomputed() must be a problem's whole kernel, since X is its Gram matrix. "
            "To combine given matrices, use kernels.Lookup(K) with row numbers as X."
        )

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        return self.gram(X, Z) @ coef


@dataclass(frozen=True, eq=False, repr=False)
class Lookup(Kernel):
    """K[i, j] of a given matrix. X is one column of row numbers, so matrices can be combined.

    Parameters
    ----------
    K : array of shape (points, points)
        The Gram matrix of all the points, those to be predicted too.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import kernels
    >>> kernel = kernels.Lookup(np.eye(3)) + kernels.Lookup(np.ones((3, 3)))
    >>> kernel([[0]], [[0], [2]])
    array([[2., 1.]])
    """

    K: Array

    def __post_init__(self) -> None:
        matrix = as_floats("K", self.K)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise InputError(f"A Gram matrix must be square, got shape {matrix.shape}.")
        object.__setattr__(self, "K", matrix)

    def __repr__(self) -> str:
        return f"Lookup(<{len(self.K)} x {len(self.K)}>)"

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        return self.K[np.ix_(self._numbers(X), self._numbers(Z))]

    def diagonal(self, X: Matrix) -> Array:
        return self.K.diagonal()[self._numbers(X)]

    def _numbers(self, X: Matrix) -> Array:
        if X.shape[1] != 1:
            raise InputError(
                f"Lookup reads one column of row numbers, got {X.shape[1]} columns. "
                "Choose it with .on(column)."
            )
        numbers = dense(X)[:, 0]
        wrong = (numbers != np.floor(numbers)) | (numbers < 0) | (numbers >= len(self.K))
        if wrong.any():
            raise InputError(
                f"Lookup needs row numbers from 0 to {len(self.K) - 1}, got {numbers[wrong][0]:g}."
            )
        return numbers.astype(np.intp)


@dataclass(frozen=True)
class Custom(Kernel):
    """A kernel given by a function.

    Parameters
    ----------
    fn : callable
        ``fn(X, Z)`` gives the Gram matrix of two arrays of rows.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import kernels
    >>> brownian = kernels.Custom(lambda X, Z: np.minimum(X, Z.T))
    >>> brownian([[2.0]], [[1.0], [3.0]])
    array([[1., 2.]])
    """

    fn: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"Custom takes a function (X, Z) -> Gram matrix, got {self.fn!r}.")

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        shape = X.shape[0], Z.shape[0]
        if 0 in shape:
            return np.zeros(shape)
        values = as_floats("The custom kernel's Gram matrix", self.fn(X.copy(), Z.copy()))
        if values.shape != shape:
            raise InputError(
                f"The custom kernel returned shape {values.shape} for {shape[0]} and {shape[1]} "
                f"rows. It must take two arrays of rows and return shape {shape}."
            )
        return values
