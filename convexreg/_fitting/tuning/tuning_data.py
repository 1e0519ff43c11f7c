"""The rows that tuning reads, shuffled so that each prefix is a random subsample."""

from dataclasses import dataclass

import numpy as np

from convexreg._analysis.likelihoods import Likelihood
from convexreg._fitting.tuning.criteria import RowSet
from convexreg._linalg.geometry import distances
from convexreg._runtime.arrays import Array

# Each class is paired with this many others: the nearest, which are the hardest to tell from it.
_NEIGHBOURS = 2


@dataclass(frozen=True, eq=False)
class TuningData:
    X: Array
    weights: Array
    offset_values: Array
    likelihood: Likelihood
    #: For each target or pair of classes, its rows in order, and their y.
    tasks: list[tuple[Array, Array]]

    @property
    def longest(self) -> int:
        return max(len(rows) for rows, _ in self.tasks)

    def subsample(self, size: int) -> list[RowSet]:
        parts = []
        for rows, y in self.tasks:
            chosen = rows[:size]
            offsets = self.offset_values[chosen]
            parts.append(
                RowSet(self.X[chosen], y[:size], self.weights[chosen], offsets, self.likelihood)
            )
        return parts


def target_tasks(y: Array) -> list[tuple[Array, Array]]:
    order = np.random.default_rng(0).permutation(len(y))
    return [(order, column[order]) for column in y.T]


def label_task(rows: Array, signs: Array) -> tuple[Array, Array]:
    """Order a binary task's rows so that its classes alternate, and each prefix is balanced.

    Sampling by label changes only the intercept of the log-odds.
    """
    shuffled = np.random.default_rng(0).permutation(len(rows))
    positive = signs[shuffled] > 0
    turn = np.where(positive, np.cumsum(positive), np.cumsum(~positive))
    order = shuffled[np.argsort(turn, kind="stable")]
    return rows[order], signs[order]


def pair_tasks(X: Array, classes: Array) -> list[tuple[Array, Array]]:
    """A binary task for each class and each of its nearest classes.

    Between two classes, the multinomial loss is the logistic loss of the scores' difference.
    """
    present, deviations = np.unique(classes), X.std(axis=0)
    means = np.array([X[classes == each].mean(axis=0) for each in present])
    means /= np.where(deviations > 0, deviations, 1.0)
    apart = distances(means, means, "sqeuclidean") + np.diag(np.full(len(present), np.inf))
    nearest = np.argsort(apart, axis=1)[:, : min(_NEIGHBOURS, len(present) - 1)]
    pairs = {tuple(sorted((a, b))) for a, others in enumerate(nearest.tolist()) for b in others}
    tasks = []
    for first, second in present[sorted(pairs)]:
        rows = np.flatnonzero((classes == first) | (classes == second))
        tasks.append(label_task(rows, np.where(classes[rows] == first, -1.0, 1.0)))
    return tasks
