"""Gaussian Gram matrices, computed tile by tile so that each tile stays in the CPU's cache."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._arrays import Array, blocks
from convexreg._threads import parallel_map
from convexreg.kernels.gaussian_loops import fill_matrix, fill_product
from convexreg.kernels.geometry import FAR

# Entries for one thread's task: enough to hide its start, few enough for Ctrl-C to get through.
_SMALLEST_TASK, _LARGEST_TASK = 2**19, 2**26


@dataclass(frozen=True, eq=False)
class Lifted:
    """Points as rows (s, −‖s‖²/2, 1) with s = √(2·gamma)·(x − centre).

    The inner product of one such row with another, last two entries swapped, is the exponent
    −gamma·‖x − z‖², so one matrix product gives a whole tile of exponents.
    """

    rows: Array
    #: The points themselves, and the number in them of each row.
    points: Array
    numbers: Array

    @classmethod
    def of(cls, gamma: float, points: Array, centre: Array, dtype: Any = np.float64) -> "Lifted":
        rows = np.empty((len(points), points.shape[1] + 2))
        scaled = np.subtract(points, centre, out=rows[:, :-2])
        scaled *= np.sqrt(2 * gamma)
        rows[:, -2], rows[:, -1] = -0.5 * np.einsum("ij,ij->i", scaled, scaled), 1.0
        if rows[:, -2].min(initial=0.0) < -1e30:
            dtype = np.float64
        points = np.require(points, np.float64, "CWE")
        return cls(rows.astype(dtype, copy=False), points, np.arange(len(points)))

    def take(self, index: Array | slice) -> "Lifted":
        return Lifted(self.rows[index], self.points, self.numbers[index])


@dataclass(frozen=True, eq=False)
class Tiles:
    """The Gram matrix between two sets of lifted points, in their precision."""

    gamma: float
    left: Lifted
    right: Lifted

    @classmethod
    def between(cls, gamma: float, X: Array, Z: Array) -> "Tiles":
        centre = Z.mean(axis=0)
        return cls(gamma, Lifted.of(gamma, X, centre), Lifted.of(gamma, Z, centre))

    def matrix(self, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty((len(self.left.rows), len(self.right.rows)), self.left.rows.dtype)
        self._run(fill_matrix, out)
        return out

    def product(self, coef: Array) -> Array:
        """The matrix times ``coef``, summed in float64."""
        columns = np.array(np.atleast_2d(coef.T), dtype=self.left.rows.dtype, order="C")
        out = np.zeros((len(self.left.rows), len(columns)))
        self._run(fill_product, out, columns)
        return out.reshape(len(out), *coef.shape[1:])

    def _run(self, loop: Any, out: Array, *arguments: Array) -> None:
        left, right = self.left, self.right
        swapped = right.rows.copy()
        swapped[:, -2], swapped[:, -1] = right.rows[:, -1], right.rows[:, -2]
        other = swapped, right.points, right.numbers

        def task(rows: slice) -> None:
            own = left.rows[rows], left.points, left.numbers[rows]
            loop(own, other, self.gamma, FAR, out[rows], *arguments)

        count, cost = len(out), len(swapped) * (1 + swapped.shape[1] // 32)
        if count and cost:
            entries = min(max(count * cost // 8, _SMALLEST_TASK), _LARGEST_TASK)
            tasks = -(-count * cost // entries)
            parallel_map(task, blocks(count, max(-(-count // tasks), 64)))
