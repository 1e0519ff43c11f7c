"""The compiled steps of recipes. Each is compiled when a kernel first needs it.

A profile changes ``values`` in place; ``other`` is the next tile of the stack.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import compiled, inner_in_order, prefer_wide_vectors
from convexreg._tiles.recipe import PIECE_BITS, PIECE_TERMS

_LOG2_E = math.log2(math.e)
_PIECE_SHIFT, _SINGLE_TERMS = 52 - PIECE_BITS, 5


def _power_of_two(degree: int, real: type) -> tuple[float, ...]:
    """A polynomial for 2^r on |r| ≤ 1/2, highest degree first, that is exact at 0."""
    slope = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    economized = slope.convert([-0.5, 0.5], Chebyshev).truncate(degree).convert(kind=Polynomial)
    return tuple(map(real, [*economized.coef[::-1], 1.0]))


_DOUBLE, _SINGLE = _power_of_two(11, float), _power_of_two(5, np.float32)
# Adding one of these rounds to a whole number, and leaves that in the last bits.
_ROUND_DOUBLE, _ROUND_SINGLE = 1.5 * 2**52, np.float32(1.5 * 2**23)


@inner_in_order
def _polynomial(series: tuple[float, ...], r: Any) -> Any:
    """Horner's rule in r², on pairs of terms, halves the chain of dependent operations."""
    total, square = series[0] * r + series[1], r * r
    for k in range(2, len(series), 2):
        total = total * square + (series[k] * r + series[k + 1])
    return total


@inner_in_order
def _decay(s: Any) -> Any:
    """exp(−s) as 2^k·2^r: unlike a call to exp, this vectorizes.

    Results are floored far below rounding error, clear of slow subnormal numbers.
    """
    if isinstance(s, np.float32):
        single = (s if s < 40 else np.float32(40)) * np.float32(-_LOG2_E)
        whole = np.float32(single + _ROUND_SINGLE)
        mantissa = np.float32(_polynomial(_SINGLE, single - (whole - _ROUND_SINGLE)))
        return np.int32(mantissa.view(np.int32) + (whole.view(np.int32) << 23)).view(np.float32)
    double = (s if s < 300 else 300.0) * -_LOG2_E
    rounded = np.float64(double + _ROUND_DOUBLE)
    fraction = np.float64(_polynomial(_DOUBLE, double - (rounded - _ROUND_DOUBLE)))
    return np.int64(fraction.view(np.int64) + (rounded.view(np.int64) << 52)).view(np.float64)


@compiled
def scaled_decays(distances: Array, gammas: Array, factors: Array, out: Array) -> None:
    """out[k] = factors[k]·exp(−gammas[k]·distances), in one pass for each k."""
    prefer_wide_vectors()
    for k in range(len(gammas)):
        gamma, factor, row = gammas[k], factors[k], out[k]
        for i in range(len(distances)):
            row[i] = factor * _decay(gamma * distances[i])


@compiled
def decay(values: Array, other: Array, constants: Array) -> None:
    prefer_wide_vectors()
    for i in range(len(values)):
        values[i] = _decay(values[i])


@compiled
def root_decay(values: Array, other: Array, constants: Array) -> None:
    prefer_wide_vectors()
    real = values.dtype.type
    linear, quadratic, zero, most = real(constants[0]), real(constants[1]), real(0), real(300**2)
    for i in range(len(values)):
        s = values[i] if values[i] > zero else zero
        r = np.sqrt(s if s < most else most)
        values[i] = (real(1) + r * (linear + quadratic * r)) * _decay(r)


@compiled
def power(values: Array, other: Array, constants: Array) -> None:
    """Raise each value to the whole power ``constants[0]``, in place."""
    prefer_wide_vectors()
    degree, one = int(constants[0]), values.dtype.type(1)
    for i in range(len(values) if degree > 3 else 0):
        other[i] = values[i]
    for i in range(len(values) if degree > 1 else 0):
        values[i] *= values[i] * (values[i] if degree > 2 else one)
    for _ in range(3, degree):
        for i in range(len(values)):
            values[i] *= other[i]


@compiled
def interpolate(values: Array, other: Array, constants: Array) -> None:
    """Evaluate a tabulated piecewise polynomial at each value, in place.

    A value's leading bits choose its piece, and its other bits the point within that piece.
    """
    low, high = constants[0], constants[1]
    first = np.float64(low).view(np.int64) >> _PIECE_SHIFT
    terms = PIECE_TERMS if isinstance(values[0], np.float64) else _SINGLE_TERMS
    for i in range(len(values)):
        s = np.float64(values[i]) if values[i] > low else low
        bits = np.float64(s if s < high else high).view(np.int64)
        t = (bits & (2**_PIECE_SHIFT - 1)) * 2.0 ** (1 - _PIECE_SHIFT) - 1
        last = 1 + ((bits >> _PIECE_SHIFT) - first) * PIECE_TERMS + terms
        total = constants[np.uint64(last)]
        for k in range(1, terms):
            total = total * t + constants[np.uint64(last - k)]
        values[i] = total


@compiled
def scale(values: Array, other: Array, constants: Array) -> None:
    factor = values.dtype.type(constants[0])
    for i in range(len(values)):
        values[i] *= factor


@compiled
def add(values: Array, other: Array, constants: Array) -> None:
    for i in range(len(values)):
        values[i] += other[i]


@compiled
def multiply(values: Array, other: Array, constants: Array) -> None:
    for i in range(len(values)):
        values[i] *= other[i]


@compiled
def correct(
    row: Array, limit: Array, x: Array, points: Array, numbers: Array, constants: Array
) -> None:
    """Recompute, from differences, each squared distance in ``row`` that is below the limit.

    ``constants`` holds the weights of the columns, and then their positions.
    """
    prefer_wide_vectors()
    width, least, near = len(constants) // 2, limit[0], 0
    for j in range(len(row)):
        near += not row[j] > least
    j = 0
    while near:
        if not row[j] > least:
            square, near = 0.0, near - 1
            for k in range(width):
                column = int(constants[width + k])
                step = x[column] - points[numbers[j], column]
                square += constants[k] * step * step
            row[j] = square
        j += 1


@compiled
def absolute(row: Array, x: Array, columns: Array, weights: Array) -> None:
    """Σ weight·|x − z|, four columns at a time. The last four are padded with zero weights."""
    prefer_wide_vectors()
    real, last = row.dtype.type, len(x) - 1
    for j in range(len(row)):
        row[j] = 0
    for a in range(0, len(x), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        xa, xb, xc, xd = x[a], x[b], x[c], x[d]
        wa, wb = real(weights[a]), real(weights[b] * (b > a))
        wc, wd = real(weights[c] * (c > b)), real(weights[d] * (d > c))
        for j in range(len(row)):
            row[j] += (wa * abs(xa - columns[a, j]) + wb * abs(xb - columns[b, j])) + (
                wc * abs(xc - columns[c, j]) + wd * abs(xd - columns[d, j])
            )


@compiled
def chords(row: Array, x: Array, columns: Array, weights: Array) -> None:
    """Σ weight·‖x − z‖², where each weight has two lifted columns: a cosine and a sine."""
    prefer_wide_vectors()
    for j in range(len(row)):
        row[j] = 0
    for k in range(len(weights)):
        weight, cosine, sine = row.dtype.type(weights[k]), x[2 * k], x[2 * k + 1]
        for j in range(len(row)):
            across, up = cosine - columns[2 * k, j], sine - columns[2 * k + 1, j]
            row[j] += weight * (across * across + up * up)
