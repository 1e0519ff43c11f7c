"""h(s) = v'Gv as a function of s = ln gamma, and a proved bound on its maximum over an interval.

Each entry exp(−eˢ·d²) of G is analytic and bounded in the strip |Im s| < π/2. So h's Chebyshev
interpolant has an error that is known in advance and falls geometrically with the degree. Branch
and bound then runs on the interpolant, where a value costs no pass over the data, with

    |h″| ≤ 0.31·Σ|v_i·v_j| over i ≠ j        and        h″ ≥ −(2p + 1)·h / 4 in p dimensions.

The second follows from h's Fourier integral, and so holds for derivative sites too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev
from scipy import fft

from convexreg._runtime.arrays import EPS, Array
from convexreg.kernels.base import Kernel
from convexreg.kernels.hull import square_rounding, term_sizes
from convexreg.kernels.mixture import products
from convexreg.kernels.sites import Sites

# The half-width of the strip that the error bound uses.
_STRIP = 1.5
_MOST_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class WidthProfile:
    """Chebyshev series on [low, high] in s, with the degree on the first axis."""

    low: float
    high: float
    #: The series of G @ v, as ``products`` gives it, and of h.
    columns: Array
    series: Array
    #: A bound on |h − its series|.
    error: float
    #: The bound on |h″|, and the one on −h″ / h.
    curvature: float
    relative_curvature: float

    @classmethod
    def of(
        cls,
        atom: Callable[[float], Kernel],
        interval: tuple[float, float],
        sites: Sequence[Sites],
        coef: Array,
        accuracy: float,
    ) -> "WidthProfile":
        """The profile of the Gaussians ``atom(gamma)``, to within ``accuracy`` or rounding."""
        low, high = map(math.log, interval)
        half, widest = (high - low) / 2, atom(interval[0])
        # Off the real line, a derivative's entries are at most those of this narrower Gaussian,
        # times a factor for each of the two columns that may be differentiated.
        narrow = atom(interval[1] * math.exp(_STRIP) / math.cos(_STRIP))
        totals = term_sizes(narrow, sites, coef).sum(axis=0)
        ceiling = float(totals @ totals) / math.cos(_STRIP)
        rounding = square_rounding(term_sizes(atom(interval[1]), sites, coef))
        rho = (_STRIP + math.hypot(_STRIP, half)) / max(half, EPS)  # Bernstein's ellipse
        constant = 4 * ceiling / (rho - 1)
        wanted = max(accuracy, rounding, EPS**2 * constant, 1e-300)
        degree = max(math.ceil(math.log(max(constant / wanted, 1.0), rho)), 2)

        nodes = low + half * (1 + np.cos(np.linspace(0, np.pi, degree + 1)))
        values = products([atom(math.exp(s)) for s in nodes], sites, coef)
        columns, series = _series(values), _series(np.tensordot(values, coef))
        lebesgue = 1 + 2 / math.pi * math.log(degree + 1)
        error = constant * rho**-degree + lebesgue * rounding + degree * EPS * np.abs(series).sum()
        curvature = 0.31 * max(float(totals @ totals - (coef**2).sum()), 0.0) + 8 * rounding
        if any(each.partial.order for each in sites):
            curvature = math.inf
        dimension = len(widest.columns_read(sites[0].points.shape[1]))
        return cls(low, high, columns, series, float(error), curvature, (2 * dimension + 1) / 4)

    def __call__(self, s: Array) -> Array:
        return chebyshev.chebval(self._unit(s), self.series)

    def basis(self, s: Array) -> Array:
        """The Chebyshev polynomials, with a column for each s."""
        return np.cos(np.outer(np.arange(len(self.series)), np.arccos(self._unit(s))))

    def peaks(self) -> tuple[Array, Array]:
        """The places and heights of h's local maxima. They guide solvers, and prove nothing."""
        places = np.linspace(self.low, self.high, 3 + int(20 * (self.high - self.low)))
        heights = np.pad(self.series @ self.basis(places), 1, constant_values=-np.inf)
        tops = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
        found, step = places[tops[np.argsort(-heights[1:-1][tops])[:32]]], places[1] - places[0]
        for _ in range(4):
            near = (found[:, None] + np.linspace(-step, step, 21)).clip(self.low, self.high)
            best = (self.series @ self.basis(near.ravel())).reshape(near.shape).argmax(axis=1)
            found, step = near[np.arange(len(near)), best], step / 10
        return found, self.series @ self.basis(found)

    def upper_bound(self, accuracy: float) -> float:
        """A number that h exceeds nowhere, by halving each cell that might hold the maximum."""
        edges, width = np.linspace(self.low, self.high, 257, retstep=True)
        values = self(edges) + self.error
        starts, left, right = edges[:-1], values[:-1], values[1:]
        best = bound = float(values.max())
        while width and math.isfinite(best):
            ends, shrink = np.maximum(left, right), 1 - self.relative_curvature * width**2 / 8
            tops = ends + self.curvature * width**2 / 8
            if shrink > 0:
                tops = np.minimum(tops, np.maximum(ends, 0.0) / shrink)
            open_ = tops > best + max(accuracy, self.error, 4 * EPS * abs(best))
            if not 0 < np.count_nonzero(open_) <= _MOST_CELLS:
                return max(bound, float(tops.max()))
            bound = float(tops.max(initial=bound, where=~open_))
            starts, left, right, width = starts[open_], left[open_], right[open_], width / 2
            middles = self(starts + width) + self.error
            best = max(best, float(middles.max()))
            starts = np.append(starts, starts + width)
            left, right = np.append(left, middles), np.append(middles, right)
        return bound

    def _unit(self, s: Array) -> Array:
        return np.clip(2 * (s - self.low) / (self.high - self.low or 1.0) - 1, -1.0, 1.0)


def _series(values: Array) -> Array:
    """Chebyshev coefficients from the values at cos(π·j / degree), along the first axis."""
    series = fft.dct(values, type=1, axis=0) / (len(values) - 1)
    series[[0, -1]] /= 2
    return series
