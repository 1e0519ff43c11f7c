"""Functions Σ c_j·K(x_j, ·) whose one-column terms are evaluated in about linear time.

A cubic spline becomes a piecewise polynomial, and a Gaussian on one column a short series.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexreg._gram import gaussian_series
from convexreg._gram.piecewise_cubic import PiecewiseCubic
from convexreg._gram.sites import INTEGRAL, Sites, Term
from convexreg._gram.summands import Summand, summands
from convexreg._runtime.arrays import Array, dense
from convexreg.kernels.base import Kernel
from convexreg.kernels.gaussian import Gaussian
from convexreg.kernels.spline import AnchoredSpline


class Cubic(NamedTuple):
    """A term weight·Spline().on(column), whose functions vanish at two anchors."""

    weight: float
    column: int
    anchors: tuple[float, ...]

    def cells(self, sites: Sites) -> Array:
        return dense(sites.points[:, [self.column]])[:, 0]

    def order(self, sites: Sites) -> int | None:
        """The order of the sites' derivative, or None if it is along another column."""
        order = sites.partial.order
        return order if sites.partial.along(self.column) == order else None

    def function(self, parts: Iterable[tuple[Sites, Array]]) -> PiecewiseCubic:
        """The spline that has these coefficients on these sites, not yet times ``weight``."""
        points, values, slopes = [], [], []
        for sites, coef in parts:
            order = self.order(sites)
            # A derivative along another column has no section in this term.
            used = np.flatnonzero(coef.any(axis=1) & (order is not None))
            nothing = np.zeros((len(used), coef.shape[1]))
            points.append(self.cells(sites)[used])
            values.append(coef[used] if order == 0 else nothing)
            slopes.append(coef[used] if order == 1 else nothing)
        return PiecewiseCubic.of(
            np.array(self.anchors), *map(np.concatenate, (points, values, slopes))
        )


def split_cubics(kernel: Kernel, width: int) -> tuple[list[Cubic], list[Summand]]:
    """The kernel's cubic splines, and its other terms."""
    cubics, others = [], []
    for term in summands(kernel, width):
        if isinstance(term.base, AnchoredSpline) and len(term.columns) == 1:
            cubics.append(Cubic(term.weight, term.columns[0], tuple(term.base.anchors[:, 0])))
        else:
            others.append(term)
    return cubics, others


@dataclass(frozen=True, eq=False)
class SectionSum:
    """The sum of some ``Term``s, with a part for each summand of their kernels.

    A spline's terms are all added up before anything is rounded. So it stays accurate even when
    those of the rows cancel those of the constraints.
    """

    cubics: list[tuple[Cubic, PiecewiseCubic]]
    others: list[tuple[Summand, Term]]
    outputs: int

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "SectionSum | None":
        """The sum of these terms, or None if none of their kernels has a fast evaluation."""
        if any(term.sites.partial == INTEGRAL for term in terms):
            return None
        parts: dict[Cubic, list[tuple[Sites, Array]]] = {}
        others = []
        for term in terms:
            cubics, rest = split_cubics(term.kernel, term.sites.points.shape[1])
            for cubic in cubics:
                parts.setdefault(cubic, []).append((term.sites, term.coef))
            others += [(each, term) for each in rest if len(term.sites)]
        if not (parts or any(_has_series(*pair) for pair in others)):
            return None
        pieces = [(cubic, cubic.function(own)) for cubic, own in parts.items()]
        return cls(pieces, others, terms[0].coef.shape[1])

    def at(self, sites: Sites) -> Array:
        """The function's values or derivatives at the sites."""
        total = self._of_splines(PiecewiseCubic.at, sites)
        for summand, term in self.others:
            sides = sites.partial, term.sites.partial
            if len(sites) and all(side.within(summand.columns) for side in sides):
                total += _product(summand, term, sites)
        return total

    def rounding_scale(self, sites: Sites) -> Array:
        """An estimate of the splines' rounding error at each site, in units of EPS."""
        return self._of_splines(PiecewiseCubic.rounding_scale, sites)

    def square(self) -> float:
        """An upper bound on the splines' part of ‖f‖²."""
        return math.fsum(cubic.weight * piece.norm_bound() ** 2 for cubic, piece in self.cubics)

    def _of_splines(self, method: Callable[..., Array], sites: Sites) -> Array:
        total = np.zeros((len(sites), self.outputs))
        for cubic, piece in self.cubics:
            order = cubic.order(sites)
            if order is not None:
                total += cubic.weight * method(piece, cubic.cells(sites), order)
        return total


def _has_series(summand: Summand, term: Term) -> bool:
    many = len(term.sites) >= gaussian_series.FEWEST
    return many and type(summand.base) is Gaussian and len(summand.columns) == 1


def _product(summand: Summand, term: Term, sites: Sites) -> Array:
    term = Term.compact(term.kernel, term.sites, term.coef)
    if not len(term.sites):
        return np.zeros((len(sites), term.coef.shape[1]))
    if len(summand.columns) == 1 and type(summand.base) is Gaussian:
        gamma = float(summand.base.gammas(1)[0])
        x, z = (dense(each.points[:, list(summand.columns)])[:, 0] for each in (sites, term.sites))
        if gaussian_series.repays(gamma, x, z):
            # The kernel depends on x − z, so a derivative in z is one in x with the other sign.
            in_x, in_z = sites.partial.order, term.sites.partial.order
            series = gaussian_series.product(gamma, x, z, term.coef, in_x + in_z)
            return (-1) ** in_z * summand.weight * series
    return sites.apply(summand.kernel, term.sites, term.coef)
