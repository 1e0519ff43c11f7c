"""Multi-task kernels A[s, t]·K(x, x′), which are what ``TaskHull`` learns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._data.schema import Sample
from convexreg._formulas.formula import NoDerivativeError
from convexreg._formulas.normal_form import paired_features
from convexreg._formulas.partials import Partial
from convexreg._hulls.mixture import Mixture
from convexreg._runtime.arrays import EPS, Array, Matrix, dense
from convexreg.errors import InputError
from convexreg.kernels.base import BaseKernel, Kernel


@dataclass(frozen=True, eq=False, repr=False)
class TaskKernel(BaseKernel):
    """task_matrix[s, t]·kernel(x, x′) for rows of the tasks s and t."""

    kernel: Kernel
    column: int
    #: The tasks' labels, in the order of the matrix, and the numbers that stand for them in X.
    tasks: tuple[Any, ...]
    codes: Array
    task_matrix: Array

    def __repr__(self) -> str:
        size, rank = self.task_factor.shape
        return f"<{size} x {size} task matrix of rank {rank}> * ({self.kernel!r})"

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        return self._between(X, Z) * self.kernel.gram(X, Z)

    def diagonal(self, X: Matrix) -> Array:
        return self.task_matrix.diagonal()[self.task_numbers(X)] * self.kernel.diagonal(X)

    def task_numbers(self, X: Matrix) -> Array:
        """Each row's task, as a row number of the matrix."""
        cells, order = dense(X[:, [self.column]])[:, 0], np.argsort(self.codes)
        numbers = order[np.searchsorted(self.codes, cells, sorter=order).clip(max=len(order) - 1)]
        unknown = cells[self.codes[numbers] != cells]
        if unknown.size:
            raise InputError(
                f"Column {self.column} holds the task {unknown[0]:g}, which had no training row "
                f"of positive weight; the tasks are {list(self.tasks[:10])}. Drop those rows."
            )
        return numbers

    def _between(self, X: Matrix, Z: Matrix) -> Array:
        return self.task_matrix[self.task_numbers(X)][:, self.task_numbers(Z)]

    @cached_property
    def task_factor(self) -> Array:
        """W with W W' = the task matrix, and as few columns as its rank."""
        sizes, vectors = np.linalg.eigh(self.task_matrix)
        kept = sizes > 16 * EPS * sizes.max()
        return vectors[:, kept] * np.sqrt(sizes[kept])

    def bound_to(self, sample: Sample) -> Kernel:
        # Another table numbers its text in its own way.
        levels = dict(sample.schema.levels).get(sample.schema.position(self.column))
        if levels is None:
            return self
        codes = [levels.index(t) if t in levels else -1 - k for k, t in enumerate(self.tasks)]
        return replace(self, codes=np.array(codes, dtype=np.float64))

    def _children(self) -> tuple[Kernel, ...]:
        return (self.kernel,)

    def columns_read(self, width: int) -> set[int]:
        return self.kernel.columns_read(width) | {self.column}

    def diagonal_bound(self, X: Matrix) -> Array:
        of_tasks = self.task_matrix.diagonal()[self.task_numbers(X)]
        return of_tasks * self.kernel.normal_form.diagonal_bound(X)

    def known_semidefinite(self) -> bool:
        return self.kernel.normal_form.known_semidefinite()

    def cancelled_norm(self, X: Matrix, coef: Array, partial: Partial) -> float:
        inner = self.kernel.normal_form.cancelled_norm(X, coef, partial)
        return float(np.sqrt(self.task_matrix.diagonal().max(initial=0.0))) * inner

    def feature_count(self, width: int) -> float:
        rank = self.task_factor.shape[1]
        return rank * self.kernel.normal_form.feature_count(width) if rank else 0

    def feature_map(self, X: Matrix) -> Array:
        own = self.task_factor[self.task_numbers(X)]
        return paired_features(own, self.kernel.normal_form.feature_map(X)) if own.shape[1] else own

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        inner = self.kernel.normal_form
        if self.task_factor.shape[1] > 64 and inner.feature_count(X.shape[1]) > Z.shape[0]:
            return super().gram_product(X, Z, coef)
        left, right = self.task_factor[self.task_numbers(X)], self.task_factor[self.task_numbers(Z)]
        values = np.zeros((X.shape[0], *coef.shape[1:]))
        for output in np.ndindex(coef.shape[1:]):
            spread = right * coef[:, *output, None]
            values[:, *output] = (left * inner.gram_product(X, Z, spread)).sum(axis=1)
        return values

    def unpenalized_values(self, X: Matrix) -> list[Array]:
        own = self.task_numbers(X)[:, None] == np.arange(len(self.tasks))
        return [
            own * f[:, None]
            for values in self.kernel.normal_form.unpenalized_values(X)
            for f in values.T
        ]

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        if left.along(self.column) or right.along(self.column):
            raise NoDerivativeError(
                f"Column {self.column} holds tasks, so it has no slope or shape. Name another."
            )
        return self._between(X, Z) * self.kernel.normal_form.differentiate(X, Z, left, right)


@dataclass(frozen=True, eq=False, repr=False)
class TaskMixture(Mixture):
    """A mixture of task kernels, each with a task matrix of its own."""

    components: tuple[TaskKernel, ...]

    @property
    def tasks(self) -> tuple[Any, ...]:
        return self.components[0].tasks

    @property
    def task_matrix(self) -> Array:
        """The weighted sum of the components' matrices."""
        return np.tensordot(self.weights, [each.task_matrix for each in self.components], 1)
