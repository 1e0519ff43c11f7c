"""Values, derivatives and integrals: the linear functionals that a model is expanded on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from convexreg._formulas.formula import BLOCK_ENTRIES
from convexreg._formulas.integrals import ColumnFunctional, Functionals, at_points
from convexreg._formulas.partials import VALUE, Partial
from convexreg._runtime.arrays import Array, Matrix, blocks, dense
from convexreg._runtime.blocks import stack
from convexreg.kernels.base import Kernel
from convexreg.kernels.nystrom import Projected

#: The ``partial`` of ``Boxes``. Its order of −1 marks an integral over every column.
INTEGRAL = Partial(0, -1)


@dataclass(frozen=True, eq=False)
class Sites:
    """One derivative (by default none), taken at each of some points."""

    points: Matrix
    partial: Partial = VALUE

    def __len__(self) -> int:
        return int(self.points.shape[0])

    def take(self, index: Array | slice) -> "Sites":
        return Sites(self.points[index], self.partial)

    @property
    def coordinates(self) -> Matrix:
        """A row of numbers that identifies each site: its point, and for a box its size too."""
        return self.points

    def followed_by(self, others: Sequence["Sites"]) -> "Sites":
        """These sites and then the others, which must be of the same kind."""
        return Sites(stack([each.points for each in (self, *others)]), self.partial)

    def gram(self, kernel: Kernel, other: "Sites") -> Array:
        if INTEGRAL in (self.partial, other.partial):
            means = kernel.normal_form.gram_mean(self.functionals, other.functionals)
            return means * np.outer(self.volumes, other.volumes)
        if not (self.partial.order or other.partial.order):
            return kernel.gram(self.points, other.points)
        return kernel.normal_form.differentiate(
            self.points, other.points, self.partial, other.partial
        )

    @property
    def functionals(self) -> Functionals:
        """These sites as a product of functionals, one for each column."""
        return at_points(self.points, self.partial)

    def functional(self, column: int) -> ColumnFunctional:
        """The factor of ``functionals`` that acts on one column."""
        order = self.partial.along(column)
        return ColumnFunctional(dense(self.points[:, [column]])[:, 0], None, order)

    @property
    def volumes(self) -> Array:
        """Each box's volume, which turns a mean into an integral; 1 for a point."""
        return np.ones(len(self))

    def diagonal(self, kernel: Kernel) -> Array:
        """The diagonal of ``gram`` with itself: each functional's squared norm."""
        if not self.partial.order:
            return kernel.diagonal(self.points)
        return _paired(kernel, self, self)

    def of_diagonal(self, kernel: Kernel) -> Array:
        """Evaluate at these sites the function x ↦ K(x, x)."""
        if not self.partial.order:
            return kernel.diagonal(self.points)
        total = np.zeros(len(self))
        for ways, in_x, in_z in self.partial.splits():
            total += ways * _paired(kernel, Sites(self.points, in_x), Sites(self.points, in_z))
        return total

    def apply(self, kernel: Kernel, other: "Sites", coef: Array) -> Array:
        """Evaluate at these sites the function Σ coef_j·K(other_j, ·)."""
        if not (self.partial.order or other.partial.order):
            return kernel.normal_form.gram_product(self.points, other.points, coef)
        values = np.zeros((len(self), *coef.shape[1:]))
        if isinstance(kernel, Projected) and INTEGRAL not in (self.partial, other.partial):
            # Through the features, so that the work is linear in the sites of each side.
            weights = np.zeros((len(kernel.rows), *coef.shape[1:]))
            for rows in blocks(len(other), BLOCK_ENTRIES // max(len(weights), 1)):
                weights += kernel.feature_map(other.points[rows], other.partial).T @ coef[rows]
            for rows in blocks(len(self), BLOCK_ENTRIES // max(len(weights), 1)):
                values[rows] = kernel.feature_map(self.points[rows], self.partial) @ weights
            return values
        for rows in blocks(len(self), BLOCK_ENTRIES // max(len(other), 1)):
            values[rows] = self.take(rows).gram(kernel, other) @ coef
        return values


@dataclass(frozen=True, eq=False)
class Boxes(Sites):
    """The integral over each box points ± half_widths."""

    partial: Partial = field(default=INTEGRAL, init=False)
    half_widths: Array = field(kw_only=True)

    def take(self, index: Array | slice) -> "Boxes":
        return Boxes(self.points[index], half_widths=self.half_widths[index])

    @property
    def coordinates(self) -> Matrix:
        return np.hstack([self.points, self.half_widths])

    def followed_by(self, others: Sequence[Sites]) -> "Boxes":
        points, half_widths = np.hsplit(np.vstack([b.coordinates for b in (self, *others)]), 2)
        return Boxes(points, half_widths=half_widths)

    @property
    def functionals(self) -> Functionals:
        return list(map(self.functional, range(self.points.shape[1])))

    def functional(self, column: int) -> ColumnFunctional:
        # A flat box has no mean, and its volume of 0 cancels whatever stands in for one.
        half = self.half_widths[:, column]
        return ColumnFunctional(self.points[:, column], np.where(half > 0, half, 1.0))

    @property
    def volumes(self) -> Array:
        return (2 * self.half_widths).prod(axis=1)


@dataclass(frozen=True, eq=False)
class Term:
    """Σ coef_j K(sites_j, ·), with one column of ``coef`` for each output."""

    kernel: Kernel
    sites: Sites
    coef: Array

    @classmethod
    def compact(cls, kernel: Kernel, sites: Sites, coef: Array) -> "Term":
        """The term without its zero coefficients. A Nyström term is moved onto its centres."""
        used = np.flatnonzero(coef.any(axis=1))
        if len(used) < len(coef):
            sites, coef = sites.take(used), coef[used]
        if sites.partial.order or not isinstance(kernel, Projected):
            return cls(kernel, sites, coef)
        kernel, points, coef = kernel.as_expansion(sites.points, coef)
        return cls(kernel, Sites(points), coef)


def _paired(kernel: Kernel, left: Sites, right: Sites) -> Array:
    """The diagonal of left.gram(kernel, right), without the rest of it."""
    parts = [left.take(rows).gram(kernel, right.take(rows)) for rows in blocks(len(left), 128)]
    return np.concatenate([np.empty(0), *map(np.diag, parts)])
