"""Values and derivatives at points: the linear functionals that a model is expanded on."""

from dataclasses import dataclass

import numpy as np

from convexreg._runtime.arrays import Array, Matrix, blocks
from convexreg.kernels.base import BLOCK_ENTRIES, VALUE, Kernel, Partial


@dataclass(frozen=True, eq=False)
class Sites:
    """One derivative (by default none), taken at each of some points."""

    points: Matrix
    partial: Partial = VALUE

    def __len__(self) -> int:
        return int(self.points.shape[0])

    def take(self, index: Array | slice) -> "Sites":
        return Sites(self.points[index], self.partial)

    def gram(self, kernel: Kernel, other: "Sites") -> Array:
        return kernel._derivative(self.points, other.points, self.partial, other.partial)

    def diagonal(self, kernel: Kernel) -> Array:
        if not self.partial.order:
            return kernel.diagonal(self.points)
        parts = [self.take(rows) for rows in blocks(len(self), 128)]
        return np.concatenate([np.empty(0), *(np.diag(part.gram(kernel, part)) for part in parts)])

    def apply(self, kernel: Kernel, other: "Sites", coef: Array) -> Array:
        """These functionals of the function with ``coef`` on the ``other`` sites."""
        if not (self.partial.order or other.partial.order):
            return kernel.gram_product(self.points, other.points, coef)
        values = np.zeros((len(self), *coef.shape[1:]))
        for rows in blocks(len(self), BLOCK_ENTRIES // max(len(other), 1)):
            values[rows] = self.take(rows).gram(kernel, other) @ coef
        return values


@dataclass(frozen=True, eq=False)
class Term:
    """Σ coef_j K(sites_j, ·), with one column of ``coef`` for each output."""

    kernel: Kernel
    sites: Sites
    coef: Array

    @classmethod
    def compact(cls, kernel: Kernel, sites: Sites, coef: Array) -> "Term":
        """The term with only the sites that it needs."""
        used = np.flatnonzero(coef.any(axis=1))
        if len(used) < len(coef):
            sites, coef = sites.take(used), coef[used]
        if sites.partial.order:
            return cls(kernel, sites, coef)
        kernel, points, coef = kernel._expansion(sites.points, coef)
        return cls(kernel, Sites(points), coef)
