"""Kernels made of cubic splines, and their functions as piecewise polynomials."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexreg._runtime.arrays import Array, dense
from convexreg.kernels.base import Kernel
from convexreg.kernels.piecewise_cubic import PiecewiseCubic
from convexreg.kernels.sites import Sites
from convexreg.kernels.spline import AnchoredSpline
from convexreg.kernels.summands import Summand, summands


class Cubic(NamedTuple):
    """A term weight·Spline().on(column), whose functions vanish at two anchors."""

    weight: float
    column: int
    anchors: Array

    def cells(self, sites: Sites) -> Array:
        return dense(sites.points[:, [self.column]])[:, 0]

    def order(self, sites: Sites) -> int | None:
        """The order of the sites' derivative, or None if it is along another column."""
        column, order = sites.partial
        return None if order and column != self.column else order

    def function(self, parts: Iterable[tuple[Sites, Array]]) -> PiecewiseCubic:
        """The function with these coefficients on these sites, without the weight."""
        places, values, slopes = [], [], []
        for sites, coef in parts:
            used = np.flatnonzero(coef.any(axis=1) & (self.order(sites) is not None))
            places.append(self.cells(sites)[used])
            values.append(coef[used] * (self.order(sites) == 0))
            slopes.append(coef[used] * (self.order(sites) == 1))
        return PiecewiseCubic.of(self.anchors, *map(np.concatenate, (places, values, slopes)))


def split_cubics(kernel: Kernel, width: int) -> tuple[list[Cubic], list[Summand]]:
    """The kernel's cubic splines, and its other terms."""
    cubics, others = [], []
    for term in summands(kernel, width):
        if isinstance(term.base, AnchoredSpline) and len(term.columns) == 1:
            cubics.append(Cubic(term.weight, term.columns[0], term.base.anchors[:, 0]))
        else:
            others.append(term)
    return cubics, others


@dataclass(frozen=True, eq=False)
class SplineSum:
    """A function of a kernel that has only cubic splines.

    All its sections are added up before anything is rounded, so it is accurate however much the
    rows' terms and the constraints' cancel.
    """

    terms: tuple[tuple[Cubic, PiecewiseCubic], ...]

    @classmethod
    def of(cls, kernel: Kernel, parts: list[tuple[Sites, Array]]) -> "SplineSum | None":
        """None for another kernel, or for sites other than values and slopes."""
        cubics, others = split_cubics(kernel, parts[0][0].points.shape[1])
        if others or not cubics or any(sites.partial.order not in (0, 1) for sites, _ in parts):
            return None
        return cls(tuple((cubic, cubic.function(parts)) for cubic in cubics))

    def at(self, sites: Sites) -> Array:
        return self._total(PiecewiseCubic.at, sites)

    def rounding_scale(self, sites: Sites) -> Array:
        return self._total(PiecewiseCubic.rounding_scale, sites)

    def square(self) -> float:
        """An upper bound on ‖f‖²."""
        return math.fsum(cubic.weight * piece.norm_bound() ** 2 for cubic, piece in self.terms)

    def _total(self, method: Callable[..., Array], sites: Sites) -> Array:
        total = np.zeros((len(sites), len(self.terms[0][1].cancelled)))
        for cubic, piece in self.terms:
            if (order := cubic.order(sites)) is not None:
                total += cubic.weight * method(piece, cubic.cells(sites), order)
        return total
