"""Gaussian Gram matrices, computed tile by tile so that each tile stays in the CPU's cache."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._runtime.arrays import Array, blocks
from convexreg._runtime.threads import out_of_turn, parallel_map
from convexreg.kernels.gaussian_loops import fill, normal_product

FAR = 16.0

# Entries for one thread's task: enough to hide its start, few enough for Ctrl-C to get through.
_SMALLEST_TASK, _LARGEST_TASK = 2**17, 2**26
_PANEL_WIDTH = 384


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
    def of(cls, gamma: Array, points: Array, centre: Array, dtype: Any = np.float64) -> "Lifted":
        rows = np.empty((len(points), points.shape[1] + 2))
        scaled = np.subtract(points, centre, out=rows[:, :-2])
        scaled *= np.sqrt(2 * gamma)
        rows[:, -2], rows[:, -1] = -0.5 * np.einsum("ij,ij->i", scaled, scaled), 1.0
        if rows[:, -2].min(initial=0.0) < -1e30:
            dtype = np.float64
        points = np.require(points, np.float64, ["C", "W", "E"])
        return cls(rows.astype(dtype, copy=False), points, np.arange(len(points)))

    def take(self, index: Array) -> "Lifted":
        return Lifted(self.rows.take(index, axis=0), self.points, self.numbers[index])

    @cached_property
    def panels(self) -> Array:
        """The rows, last two entries swapped, as the columns of equal panels, padded with zeros."""
        (size, length), count = self.rows.shape, -(-len(self.rows) // _PANEL_WIDTH)
        width = 16 * -(-size // (16 * count))
        padded = np.zeros((count * width, length), self.rows.dtype)
        padded[:size] = self.rows
        padded[:size, -2], padded[:size, -1] = self.rows[:, -1], self.rows[:, -2]
        return np.ascontiguousarray(padded.reshape(count, width, length).transpose(0, 2, 1))


@dataclass(frozen=True, eq=False)
class Tiles:
    """The Gram matrix between two sets of lifted points, in their precision."""

    gamma: Array
    left: Lifted
    right: Lifted

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", np.full(self.left.points.shape[1], self.gamma, float))

    @classmethod
    def between(cls, gamma: Array, X: Array, Z: Array) -> "Tiles":
        centre = Z.mean(axis=0)
        return cls(gamma, Lifted.of(gamma, X, centre), Lifted.of(gamma, Z, centre))

    def __len__(self) -> int:
        return len(self.left.rows)

    def normal_product(self, coef: Array, weights: Array, start: Array) -> tuple[Array, Array]:
        """v = start + K·coef and K'·(weights·v), for vectors, on one thread."""
        left, right, values = self.left, self.right, np.array(start)
        padded = np.zeros(right.panels.shape[::2], left.rows.dtype)
        padded.flat[: len(coef)] = coef
        own, other = (
            (left.rows, left.points, left.numbers),
            (right.panels, right.points, right.numbers),
        )
        total = normal_product(own, other, self.gamma, FAR, padded, weights, values)
        return values, total.ravel()[: len(coef)]

    def matrix(self) -> Array:
        shape, dtype = (len(self.left.rows), len(self.right.rows)), self.left.rows.dtype
        out = np.empty(shape, dtype)
        self._run(out, np.empty((0, shape[1]), dtype), np.empty((shape[0], 0)))
        return out

    def product(self, coef: Array) -> Array:
        """The matrix times ``coef``, summed in float64."""
        count, dtype = len(self.left.rows), self.left.rows.dtype
        columns = np.array(np.atleast_2d(coef.T), dtype=dtype, order="C")
        out = np.zeros((count, len(columns)))
        self._run(np.empty((count, 0), dtype), columns, out)
        return out.reshape(count, *coef.shape[1:])

    def _run(self, matrix: Array, coef: Array, product: Array) -> None:
        left, right = self.left, self.right
        count, cost = len(left.rows), len(right.rows) * (1 + right.rows.shape[1] // 32)
        if not (count and cost):
            return
        other = right.panels, right.points, right.numbers

        def task(rows: slice) -> None:
            own = left.rows[rows], left.points, left.numbers[rows]
            fill(own, other, self.gamma, FAR, matrix[rows], coef, product[rows])

        entries = min(max(count * cost // 16, _SMALLEST_TASK), _LARGEST_TASK)
        with out_of_turn():
            parallel_map(task, blocks(count, 128 * -(-entries // (128 * cost))))
