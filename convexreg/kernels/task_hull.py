"""Several tasks that share one kernel, and a learned matrix of how alike they are."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._data.schema import Column, Sample, as_columns
from convexreg._runtime.arrays import EPS, Array, Matrix, blocks, dense, require_instance
from convexreg._runtime.memory import require_memory
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel, OnColumns, Partial
from convexreg.kernels.hull import (
    MEMBER_ROUNDING,
    KernelSet,
    square_rounding,
    squares_by_features,
    term_sizes,
)
from convexreg.kernels.mixture import alike, products
from convexreg.kernels.sites import Sites


@dataclass(frozen=True, eq=False, repr=False)
class TaskKernel(Kernel):
    """task_matrix[s, t]·kernel(x, x′) for rows of the tasks s and t: what ``TaskHull`` learns."""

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
        if (unknown := cells[self.codes[numbers] != cells]).size:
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
        return self.task_matrix.diagonal()[self.task_numbers(X)] * self.kernel.diagonal_bound(X)

    def feature_count(self, width: int) -> float:
        return self.task_factor.shape[1] and self.task_factor.shape[1] * self.kernel.feature_count(
            width
        )

    def feature_map(self, X: Matrix) -> Array:
        pairs = (
            self.task_factor[self.task_numbers(X)][:, :, None]
            * self.kernel.feature_map(X)[:, None, :]
        )
        return pairs.reshape(X.shape[0], int(self.feature_count(X.shape[1])))

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        if self.task_factor.shape[1] > 64 and self.kernel.feature_count(X.shape[1]) > Z.shape[0]:
            return super().gram_product(X, Z, coef)
        left, right = self.task_factor[self.task_numbers(X)], self.task_factor[self.task_numbers(Z)]
        values = np.zeros((X.shape[0], *coef.shape[1:]))
        for output in np.ndindex(coef.shape[1:]):
            spread = right * coef[:, *output, None]
            values[:, *output] = (left * self.kernel.gram_product(X, Z, spread)).sum(axis=1)
        return values

    def unpenalized_values(self, X: Matrix) -> list[Array]:
        own = self.task_numbers(X)[:, None] == np.arange(len(self.tasks))
        return [own * f[:, None] for values in self.kernel.unpenalized_values(X) for f in values.T]

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        if any(side.order and side.column == self.column for side in (left, right)):
            raise InputError(f"Column {self.column} holds tasks, so it has no shape. Name another.")
        return self._between(X, Z) * self.kernel._derivative(X, Z, left, right)


@dataclass(frozen=True)
class TaskHull(KernelSet):
    """Every kernel A[s, t]·kernel(x, x′) with A ⪰ 0 and trace A ≤ 1, for rows of tasks s and t.

    This penalizes the squared trace norm of the tasks' functions, so that they share a few
    directions. ``task`` is the column of labels, and ``kernel`` reads the others.
    ``solution.kernel`` has ``.task_matrix``, and ``.tasks``: the labels, sorted.

    >>> TaskHull(Linear(), task="school")
    """

    kernel: Kernel
    _: KW_ONLY
    task: Column

    def __post_init__(self) -> None:
        require_instance("The kernel of a TaskHull", self.kernel, Kernel, "kernels.Linear()")
        object.__setattr__(self, "task", as_columns([self.task])[0])

    def on(self, columns: object) -> "TaskHull":
        return TaskHull(self.kernel.on(columns), task=self.task)

    def bound_to(self, sample: Sample) -> "TaskHull":
        schema, kernel = sample.schema, self.kernel
        column = schema.position(self.task)
        if schema.width > 1 and not any(
            isinstance(part, OnColumns) for part in kernel.subkernels()
        ):
            kernel = kernel.on([other for other in range(schema.width) if other != column])
        kernel = kernel.bound_to(sample)
        if column in kernel.columns_read(schema.width):
            raise InputError(
                f"The kernel of {self!r} reads the column of tasks. Give X other columns, and "
                "put each of the kernel's terms on those with .on([...])."
            )
        codes, levels = np.unique(sample.column(column)), dict(schema.levels).get(column)
        what = f"A task matrix for the {len(codes):,} values of column {schema.label(column)}"
        size = 32.0 * len(codes) * (len(sample.weights) + len(codes))
        require_memory(size, what, "Name a column of few labels")
        tasks = tuple(
            levels[int(code)] if levels else int(code) if code.is_integer() else code
            for code in codes.tolist()
        )
        even = TaskKernel(kernel, column, tasks, codes, np.eye(len(codes)) / len(codes))
        return BoundTaskHull(kernel, task=column, even=even)

    def first_member(self) -> TaskKernel:
        raise NotImplementedError("the hull is not bound")

    def subkernels(self) -> list[Kernel]:
        return OnColumns(self.kernel, ()).subkernels()  # It chooses its own columns.

    def untested_kernels(self) -> list[Kernel]:
        return [self.kernel]

    def mixed(self, matrix: Array) -> TaskKernel:
        return replace(
            self.first_member(), task_matrix=(matrix + matrix.T) / (2 * np.trace(matrix))
        )

    def as_member(self, kernel: Kernel, sample: Sample) -> TaskKernel:
        if isinstance(kernel, TaskKernel):
            start, A = self.first_member(), np.asarray(kernel.task_matrix, dtype=np.float64)
            if (
                alike((kernel.kernel, kernel.column), (start.kernel, start.column))
                and (kernel.tasks, A.shape) == (start.tasks, start.task_matrix.shape)
                and np.abs(A - A.T).max() <= 64 * EPS
                and np.linalg.eigvalsh(A).min() >= -64 * EPS
                and np.trace(A) <= 1 + MEMBER_ROUNDING
            ):
                return replace(start, task_matrix=A / max(np.trace(A), 1.0))
        raise InputError(
            f"{kernel!r} is not a member of this TaskHull. Give solution.kernel, or "
            "dataclasses.replace(solution.kernel, task_matrix=A) with A ⪰ 0 and trace A ≤ 1."
        )

    def task_numbers(self, sites: Sequence[Sites]) -> Array:
        return np.concatenate([self.first_member().task_numbers(each.points) for each in sites])

    def by_task(self, sites: Sequence[Sites], coef: Array) -> Array:
        """K @ (the coefficients of one task alone), of shape (sites, tasks, outputs)."""
        spread = np.zeros((len(coef), len(self.first_member().tasks), coef.shape[1]))
        spread[np.arange(len(coef)), self.task_numbers(sites)] = coef
        return products([self.kernel], sites, spread.reshape(len(coef), -1)).reshape(spread.shape)

    def task_alignments(self, sites: Sequence[Sites], coef: Array) -> Array:
        """H with v'Kv = trace(A·H) for the member with the task matrix A."""
        places = self.task_numbers(sites), np.arange(len(coef))
        shape = len(self.first_member().tasks), len(coef)
        gathers = [sparse.csc_array((v, places), shape) for v in coef.T]
        if squares_by_features(self.kernel, sites):
            sums = np.zeros(())
            for rows in blocks(len(coef), 4096):
                features = self.kernel.feature_map(sites[0].points[rows])
                sums = sums + np.hstack([gather[:, rows] @ features for gather in gathers])
            return sums @ sums.T
        by_task = self.by_task(sites, coef)
        squares = sum((gather @ by_task[:, :, t] for t, gather in enumerate(gathers)), np.zeros(()))
        return (squares + squares.T) / 2

    def largest_alignment(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        squares, sizes = self.task_alignments(sites, coef), term_sizes(self.kernel, sites, coef)
        if not np.isfinite(squares).all():
            return np.inf
        top = max(float(np.linalg.eigvalsh(squares)[-1]), 0.0) * (1 + len(squares) * EPS)
        if squares_by_features(self.kernel, sites):
            return float((top**0.5 + EPS * sizes.sum()) ** 2)
        return top + square_rounding(sizes)


@dataclass(frozen=True, kw_only=True)
class BoundTaskHull(TaskHull):
    """A task hull that knows its tasks."""

    #: The member that keeps the tasks apart, with equal weights.
    even: TaskKernel

    def first_member(self) -> TaskKernel:
        return self.even
