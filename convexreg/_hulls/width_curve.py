"""h(s) = v'Gv as a function of s = ln gamma, and a proved bound on its maximum over an interval.

Each entry exp(−eˢ·d) of G is analytic and bounded in the strip |Im s| < π/2. So h's Chebyshev
interpolant has an error that is known in advance and falls geometrically with the degree. Branch
and bound then runs on the interpolant, where a value costs no pass over the data, with

    |h″| ≤ 0.31·Σ|v_i·v_j| over i ≠ j        and        h″ ≥ −c·h.

In p dimensions, c is (2p + 1)/4 for Gaussians and p for Laplacians. That follows from h's Fourier
integral, and so holds for derivative sites too.

With tasks, h is the largest a'H(s)a over unit vectors a. Each a has the curve of coefficients no
larger than v, so all these bounds hold for it; and at the ends of a cell it is at most h.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from convexreg._formulas.formula import BLOCK_ENTRIES
from convexreg._hulls.alignment import Alignment, AlignmentCurve, local_maxima, top_eigenvalues
from convexreg._hulls.base_kernels import Continuum
from convexreg._hulls.term_table import TermTable
from convexreg._hulls.widths import Metric
from convexreg._runtime.arrays import EPS, Array, blocks
from convexreg.kernels.base import Kernel

# The half-width of the strip that the error bound uses.
_STRIP = 1.5
# What a product with many Gaussians at once may leave out of each entry.
_TRUNCATION = 2e-18
_MOST_CELLS = 2**17
# A mixture of two kernels this far apart in s matches any between them to about a percent.
_COARSE_SPACING = 0.4


@dataclass(frozen=True, eq=False)
class Widths(Continuum):
    """The Gaussians or Laplacians exp(−gamma·d), for every gamma of an interval."""

    metric: Metric

    def varying(self, parameter: float) -> Kernel:
        return self.metric.kernel(parameter)

    @property
    def narrowest(self) -> float | None:
        return self.high if self.high >= 1.25 * self.low else None

    def locate(self, terms: TermTable, width: int) -> Array:
        gammas = [key.numbers[0] for key in terms if type(key.base) is self.metric.kind]
        return np.unique([gamma for gamma in gammas if self.low <= gamma <= self.high])

    def largest(self, alignment: Alignment, accuracy: float) -> float:
        return WidthCurve(self, alignment, accuracy / 4).upper_bound(accuracy / 2)

    def curve(self, alignment: Alignment, accuracy: float) -> AlignmentCurve:
        return WidthCurve(self, alignment, accuracy)


class WidthCurve(AlignmentCurve):
    """The Chebyshev interpolant of v'Kv in s = ln gamma, to within ``accuracy`` or rounding."""

    def __init__(self, bases: Widths, alignment: Alignment, accuracy: float) -> None:
        self.bases = bases
        self.low, self.high = bases.ends
        half = (self.high - self.low) / 2
        # Off the real line, a derivative's entries are at most those of this narrower kernel,
        # times cos^(−1/2) for each column that is differentiated, on either side.
        narrow = bases.varying(bases.high * math.exp(_STRIP) / math.cos(_STRIP))
        totals = alignment.term_sizes(narrow).sum(axis=0)
        columns = max(len(each.partial.columns) for each in alignment.sites)
        ceiling = float(totals @ totals) / math.cos(_STRIP) ** columns
        rounding = alignment.rounding(bases.kernel(bases.high))
        rho = (_STRIP + math.hypot(_STRIP, half)) / max(half, EPS)  # Bernstein's ellipse
        constant = 4 * ceiling / (rho - 1)
        wanted = max(accuracy, rounding, EPS**2 * constant, 1e-300)
        degree = max(math.ceil(math.log(max(constant / wanted, 1.0), rho)), 2)

        nodes = self.low + half * (1 + np.cos(np.linspace(0, np.pi, degree + 1)))
        self._products = alignment.products([bases.varying(math.exp(s)) for s in nodes])
        if bases.added is not None:
            self._products += alignment.products([bases.added])
        self.series = _series(alignment.matrices(self._products))
        lebesgue, sizes = 1 + 2 / math.pi * math.log(degree + 1), np.abs(self.series).sum(axis=0)
        #: A bound on |h − its interpolant|.
        self.error = constant * rho**-degree + lebesgue * (rounding + _TRUNCATION * totals @ totals)
        self.error += 4 * degree * EPS * float(sizes.sum(axis=0).max())
        #: The bound on |h″|, and the one on −h″/h.
        self.curvature = 0.31 * max(float(totals @ totals - (alignment.coef**2).sum()), 0.0)
        self.curvature += 8 * rounding
        if any(each.partial.order for each in alignment.sites):
            self.curvature = math.inf
        width = alignment.sites[0].points.shape[1]
        self.relative_curvature = bases.metric.relative_curvature(width)

    def products(self, parameters: Array) -> Array:
        shares = self._basis(self.bases.to_axis(parameters)) @ self._to_series
        return np.tensordot(shares, self._products, 1)

    def matrices(self, parameters: Array) -> Array:
        return np.tensordot(self._basis(self.bases.to_axis(parameters)), self.series, 1)

    def coarse_grid(self) -> Array:
        return self.bases.grid(2 + int((self.high - self.low) / _COARSE_SPACING))

    def peaks(self) -> Array:
        count = 3 + int(20 * (self.high - self.low))
        s, step = np.linspace(self.low, self.high, count, retstep=True)
        found = s[local_maxima(self._along(s))[:8]]
        for _ in range(4):
            near = (found[:, None] + np.linspace(-step, step, 21)).clip(self.low, self.high)
            best = self._along(near.ravel()).reshape(near.shape).argmax(axis=1)
            found, step = near[np.arange(len(near)), best], step / 10
        return self.bases.from_axis(found[np.argsort(-self._along(found), kind="stable")])

    def upper_bound(self, accuracy: float) -> float:
        """An upper bound on max h, by branch and bound on intervals of s."""
        edges, width = np.linspace(self.low, self.high, 257, retstep=True)
        values = self._along(edges) + self.error
        starts, left, right = edges[:-1], values[:-1], values[1:]
        best = bound = float(values.max())
        while width and math.isfinite(best):
            ends, shrink = np.maximum(left, right), 1 - self.relative_curvature * width**2 / 8
            tops = ends + self.curvature * width**2 / 8
            if shrink > 0:
                tops = np.minimum(tops, ends / shrink)
            open_ = tops > best + max(accuracy, self.error, 4 * EPS * abs(best))
            if not 0 < np.count_nonzero(open_) <= _MOST_CELLS:
                return max(bound, float(tops.max()))
            bound = float(tops.max(initial=bound, where=~open_))
            starts, left, right, width = starts[open_], left[open_], right[open_], width / 2
            middles = self._along(starts + width) + self.error
            best = max(best, float(middles.max()))
            starts = np.append(starts, starts + width)
            left, right = np.append(left, middles), np.append(middles, right)
        return bound

    @cached_property
    def _to_series(self) -> Array:
        return _series(np.eye(len(self.series)))

    def _along(self, s: Array) -> Array:
        """h at these points of the axis."""
        parts = blocks(len(s), BLOCK_ENTRIES // max(self.series[0].size, len(self.series)))
        matrices = (np.tensordot(self._basis(s[part]), self.series, 1) for part in parts)
        return np.concatenate([top_eigenvalues(each) for each in matrices])

    def _basis(self, s: Array) -> Array:
        """The Chebyshev polynomials, with a row for each s."""
        unit = np.clip(2 * (s - self.low) / (self.high - self.low or 1.0) - 1, -1.0, 1.0)
        return np.cos(np.outer(np.arccos(unit), np.arange(len(self.series))))


def _series(values: Array) -> Array:
    """Chebyshev coefficients from the values at cos(π·j / degree), along the first axis."""
    series = fft.dct(values, type=1, axis=0) / (len(values) - 1)
    series[[0, -1]] /= 2
    return series
