"""The subsets that span a hull.

A subset holds the kernels A[s, t]·K(x, x′) + fixed(x, x′), for each of its base kernels K and each
task matrix A ⪰ 0 of trace 1. A member of the hull is given by a weighting of each subset.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convexreg._gram.sites import Sites
from convexreg._hulls.alignment import Alignment
from convexreg._hulls.base_kernels import BaseKernels, Weighting
from convexreg._hulls.task_kernel import TaskKernel
from convexreg._runtime.arrays import LARGEST, Array
from convexreg.kernels.base import Kernel

Weightings = tuple[Weighting, ...]


@dataclass(frozen=True, eq=False)
class Subset:
    bases: BaseKernels
    #: A task kernel, of which only the column and the labels are read; None without tasks.
    tasks: TaskKernel | None = None
    fixed: Kernel | None = None

    @property
    def order(self) -> int:
        """The order of the task matrices."""
        return 1 if self.tasks is None else len(self.tasks.tasks)

    def start(self) -> Weighting:
        """A first weighting: 1 for each listed kernel, or 1 spread over an interval."""
        parameters = self.bases.starts()
        weight = 1 / len(parameters) if self.bases.continuous else 1.0
        matrix = weight / self.order * np.eye(self.order)
        return Weighting(parameters, np.tile(matrix, (len(parameters), 1, 1)))

    def plus(self, kernel: Kernel) -> "Subset":
        return replace(self, fixed=kernel if self.fixed is None else self.fixed + kernel)

    def largest_alignment(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        if not np.abs(coef).max() < LARGEST**0.5:
            return np.inf
        fixed = 0.0 if self.fixed is None else Alignment(sites, coef).largest([self.fixed])
        return fixed + self.bases.largest(Alignment(sites, coef, self.tasks), accuracy)


def is_searched(subsets: Sequence[Subset]) -> bool:
    """Whether max v'Kv is found by sampling some family, and so is not a proved bound."""
    return any(subset.bases.searched for subset in subsets)


def total_weight(weightings: Sequence[Weighting]) -> float:
    return sum(float(weighting.weights.sum()) for weighting in weightings)
