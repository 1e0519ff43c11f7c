"""The standard form to which CVXPY compiles a problem:

minimize ½x'Px + c'x + constant    subject to  Ax + s = b,  s in a product of cones
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array


class Cones:
    """Which rows lie in which cone: zero, nonnegative, second-order, PSD, exponential, power."""

    def __init__(self, dims: Any) -> None:
        """``dims`` is CVXPY's ``ConeDims``."""
        self.size = 0
        self.zero = self._next_rows(1, dims.zero)[0]
        self.nonneg = self._next_rows(1, dims.nonneg)[0]
        # The other cones are held as tables, with the rows of one cone to a line.
        soc = [self._next_rows(1, size)[0] for size in dims.soc]
        self.soc = [np.array([r for r in soc if len(r) == size]) for size in sorted(set(dims.soc))]
        self.psd = [self._next_rows(1, n * (n + 1) // 2) for n in dims.psd]
        self.exp = self._next_rows(dims.exp, 3)
        exponents = [np.array([[a, 1 - a] for a in dims.p3d]).reshape(-1, 2)]
        exponents += [np.reshape(each, (1, -1)) for each in dims.pnd]
        self.power = [(self._next_rows(len(a), a.shape[1] + 1), a) for a in exponents]

    def _next_rows(self, count: int, size: int) -> Array:
        rows = self.size + np.arange(count * size).reshape(count, size)
        self.size += rows.size
        return rows

    @property
    def curved(self) -> list[Array]:
        """The tables of all the cones that are not polyhedral."""
        tables = [*self.soc, *self.psd, self.exp, *(rows for rows, _ in self.power)]
        return [rows for rows in tables if rows.size]

    @cached_property
    def off_diagonal(self) -> Array:
        """For each entry off the diagonal of a PSD cone, the rows of (i, i), (j, j) and (i, j)."""
        triples = [np.empty((0, 3), int)]
        for (rows,) in self.psd:
            i, j = np.tril_indices(math.isqrt(2 * len(rows)))
            diagonal = rows[i == j]
            triples.append(np.column_stack([diagonal[i], diagonal[j], rows])[i != j])
        return np.vstack(triples)

    @cached_property
    def rotation(self) -> sparse.csr_array:
        """The symmetric matrix that takes (t, x₁) of each second-order cone to (t + x₁, t − x₁).

        Calling those p and q, the cone is p·q ≥ ‖the other entries‖², with p, q ≥ 0.
        """
        pairs = [rows[:, :2] for rows in self.soc if rows.shape[1] > 1]
        first, second = np.vstack([np.empty((0, 2), int), *pairs]).T
        every = np.arange(self.size)
        rows, columns = np.hstack([every, first, second]), np.hstack([every, second, first])
        entries = np.ones(len(rows))
        entries[second] = -1.0
        return sparse.csr_array((entries, (rows, columns)), (self.size, self.size))

    def moved_inside(self, point: Array, *, dual: bool = False) -> Array:
        """A nearby point of the cone, or of its dual cone. A point inside stays as it is."""
        point = point.copy()
        if not dual:
            point[self.zero] = 0.0
        point[self.nonneg] = np.maximum(point[self.nonneg], 0.0)
        for rows in self.soc:
            lengths = np.linalg.norm(point[rows[:, 1:]], axis=1)
            point[rows[:, 0]] = np.maximum(point[rows[:, 0]], lengths)
        for (rows,) in self.psd:
            point[rows] = _semidefinite(point[rows])
        if dual:  # (u, v, w) is in the dual cone iff (−v, −u, e·w) is in the cone.
            u, v, w = point[self.exp.T]
            x, y, z = _exponential(-v, -u, math.e * w)
            point[self.exp.T] = -y, -x, z / math.e
        else:
            point[self.exp.T] = _exponential(*point[self.exp.T])
        for rows, exponents in self.power:
            bases = np.maximum(point[rows[:, :-1]], 0.0)
            mean = np.prod((bases / exponents if dual else bases) ** exponents, axis=1)
            point[rows[:, :-1]] = bases
            point[rows[:, -1]] = np.clip(point[rows[:, -1]], -mean, mean)
        return point


@dataclass(frozen=True, eq=False)
class ConeProgram:
    P: sparse.csr_array
    c: Array
    constant: float
    A: sparse.csr_array
    b: Array
    cones: Cones

    def objective(self, x: Array) -> float:
        return float(x @ (self.P @ x) / 2 + self.c @ x + self.constant)

    def without_objective(self) -> "ConeProgram":
        return replace(self, P=sparse.csr_array(self.P.shape), c=0 * self.c, constant=0.0)


def rescaled(
    matrix: sparse.csr_array, *, rows: Array | None = None, columns: Array | None = None
) -> sparse.csr_array:
    """diag(rows) @ matrix @ diag(columns), at a tenth of the cost of those products."""
    matrix = matrix.astype(float)
    if rows is not None:
        matrix.data *= np.repeat(rows, np.diff(matrix.indptr))
    if columns is not None:
        matrix.data *= columns[matrix.indices]
    matrix.eliminate_zeros()
    return matrix


def _exponential(x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
    """A nearby point of the exponential cone, the closure of y·exp(x/y) ≤ z, y > 0."""
    positive = y > 0
    least = np.where(positive, y * np.exp(x / np.where(positive, y, np.inf)), 0.0)
    return np.where(positive, x, np.minimum(x, 0.0)), np.maximum(y, 0.0), np.maximum(z, least)


def _semidefinite(packed: Array) -> Array:
    """Clip the eigenvalues. Clarabel packs the upper triangle by columns, times √2 off diagonal."""
    size = math.isqrt(2 * len(packed))
    rows, columns = np.tril_indices(size)
    factors = np.where(rows == columns, 1.0, math.sqrt(2))
    matrix = np.zeros((size, size))
    matrix[rows, columns] = packed / factors
    eigenvalues, eigenvectors = np.linalg.eigh(matrix, UPLO="L")
    negative = (eigenvectors * np.minimum(eigenvalues, 0.0)) @ eigenvectors.T
    return packed - negative[rows, columns] * factors
