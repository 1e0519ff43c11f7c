"""Sums of Gaussians on one column, to rounding error, in time linear in the number of points.

With s and t measured from the centre of a short bin, in units of 1/√gamma,

    exp(−(s − t)²) = Σ_k φ_k(s)·φ_k(t),    φ_k(t) = exp(−t²)·(√2·t)^k / √k!,    Σ_k φ_k² = 1.

By Cauchy-Schwarz the terms from k = p on add up to at most √((2s²)^p / p!), wherever t is. So the
sources in a bin act through p moments. Derivatives in t obey the same bound, in their own units.

This is the fast Gauss transform for one width, any targets and any derivative, and needs no numba.
``_hulls.width_line`` has one for many widths at once, whose cost does not grow as they narrow.
"""

import math

import numpy as np

from convexreg._runtime.arrays import Array

# With |s| ≤ ½, 28 terms leave 1.1e-19 of each coefficient, a two-thousandth of its rounding error.
_BIN, _TERMS = 1.0, 28
# Targets farther than this from a bin's centre get less than exp(−64) = 2e-28 of it.
_REACH = 8.5
#: With fewer sources than this, the series never repays.
FEWEST = 256


def repays(gamma: float, x: Array, z: Array) -> bool:
    """Whether the series is faster than an exponential for each pair of points."""
    bins = min(math.sqrt(gamma) * np.ptp(z) / _BIN + 1, len(z))
    # In steps of Horner's rule on one number: an exponential is worth about 8, and a call 800.
    return bool(8 * len(x) * len(z) > _TERMS * (len(x) * min(bins, 2 * _REACH) + 2400 * bins))


def product(gamma: float, x: Array, z: Array, coef: Array, order: int = 0) -> Array:
    """A derivative at each x of Σ_j coef_j·exp(−gamma·(x − z_j)²)."""
    root, columns = math.sqrt(gamma), coef.reshape(len(z), -1)
    by_x, by_z = np.argsort(x), np.argsort(z)
    x, z, columns = x[by_x], z[by_z], columns[by_z]
    total = np.zeros((columns.shape[1], len(x)))
    starts = np.flatnonzero(np.diff(np.floor((z - z[0]) * (root / _BIN)), prepend=-1.0))
    for sources, weights in zip(
        np.split(z, starts[1:]), np.split(columns, starts[1:]), strict=True
    ):
        centre = (sources[0] + sources[-1]) / 2
        series = _differentiated(_moments(root * (sources - centre), weights), order)
        low = np.searchsorted(x, centre - _REACH / root, "left")
        high = np.searchsorted(x, centre + _REACH / root, "right")
        t = root * (x[low:high] - centre)
        values = np.zeros((len(total), len(t)))
        for row in series[::-1, :, None]:
            values *= t
            values += row
        total[:, low:high] += values * np.exp(-t * t)
    result = np.empty(total.T.shape)
    result[by_x] = root**order * total.T
    return result.reshape(len(x), *coef.shape[1:])


def _moments(s: Array, weights: Array) -> Array:
    """The polynomial in t that, times exp(−t²), is the bin's sum. Its lowest power comes first."""
    powers = np.empty((_TERMS, len(s)))
    powers[0] = np.exp(-s * s)
    for k in range(1, _TERMS):
        np.multiply(powers[k - 1], s * (2 / k), out=powers[k])
    return powers @ weights


def _differentiated(series: Array, order: int) -> Array:
    """(p·exp(−t²))′ = (p′ − 2t·p)·exp(−t²)."""
    for _ in range(order):
        derivative = np.zeros((len(series) + 1, series.shape[1]))
        derivative[:-2] = series[1:] * np.arange(1, len(series))[:, None]
        derivative[1:] -= 2 * series
        series = derivative
    return series
