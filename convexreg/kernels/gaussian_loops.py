"""The compiled loops behind ``gaussian_tiles``. ``Gaussian.gram`` is their numpy twin."""

import math
from typing import Any

import numpy as np

from convexreg._arrays import Array
from convexreg._compile import compiled, prefer_wide_vectors

_TILE_ROWS, _TILE_COLUMNS = 128, 384
_LOG2_E, _LN_2 = math.log2(math.e), math.log(2)
# Taylor coefficients of 2^r on |r| ≤ 1/2, highest degree first, for each precision.
_DOUBLE = tuple(_LN_2**k / math.factorial(k) for k in range(12, -1, -1))
_SINGLE = tuple(np.float32(coefficient) for coefficient in _DOUBLE[-7:])


@compiled
def _series(coefficients: Any, r: Any) -> Any:
    """A polynomial of even degree. Its even and odd terms are two chains that run side by side."""
    even, odd = coefficients[0], coefficients[1]
    for k in range(2, len(coefficients) - 1, 2):
        even, odd = even * (r * r) + coefficients[k], odd * (r * r) + coefficients[k + 1]
    return even * (r * r) + coefficients[-1] + odd * r


@compiled
def exponentiate(values: Array) -> None:
    """exp in place, for values ≤ 0, as 2^k·2^r: unlike a call to exp, this vectorizes.

    Results are floored far below rounding error, clear of slow subnormal numbers.
    """
    prefer_wide_vectors()
    if values.itemsize == 4:
        for i in range(len(values)):
            power = max(np.float32(values[i]), np.float32(-40.0)) * np.float32(_LOG2_E)
            whole = np.rint(power)
            scale = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
            values[i] = _series(_SINGLE, power - whole) * scale
    else:
        for i in range(len(values)):
            exponent = max(values[i], -300.0) * _LOG2_E
            nearest = np.rint(exponent)
            factor = np.int64((np.int32(nearest) + 1023) << 52).view(np.float64)
            values[i] = _series(_DOUBLE, exponent - nearest) * factor


@compiled
def _tile(
    left: Any, right: Any, gamma: float, far: float, top: int, start: int, buffer: Array
) -> Array:
    """The tile whose first entry is (top, start), held in ``buffer``."""
    rows, columns = left[0][top : top + _TILE_ROWS], right[0][start : start + _TILE_COLUMNS]
    flat = buffer[: len(rows) * len(columns)]
    tile = flat.reshape((len(rows), len(columns)))
    np.dot(rows, columns.T, tile)
    doubt = rows.shape[1] * (1e-6 if rows.itemsize == 4 else 1e-15)
    for j in range(len(columns)):
        if columns[j, -1] < -far:
            for i in range(len(rows)):
                # Between far points the product has lost digits: take differences where it counts.
                if rows[i, -2] < -far and tile[i, j] > doubt * (rows[i, -2] + columns[j, -1]) - 40:
                    x, z = left[1][left[2][top + i]], right[1][right[2][start + j]]
                    square = 0.0
                    for k in range(len(x)):
                        square += (x[k] - z[k]) ** 2
                    tile[i, j] = -gamma * square
    exponentiate(flat)
    return tile


@compiled
def fill_matrix(left: Any, right: Any, gamma: float, far: float, out: Array) -> None:
    prefer_wide_vectors()
    buffer = np.empty(_TILE_ROWS * _TILE_COLUMNS, left[0].dtype)
    for top in range(0, len(left[0]), _TILE_ROWS):
        for start in range(0, len(right[0]), _TILE_COLUMNS):
            tile = _tile(left, right, gamma, far, top, start, buffer)
            for i in range(len(tile)):
                source, target = tile[i], out[top + i, start:]
                for j in range(len(source)):
                    target[j] = source[j]


@compiled
def fill_product(left: Any, right: Any, gamma: float, far: float, out: Array, coef: Array) -> None:
    """Add the Gram matrix times the transpose of ``coef`` to ``out``."""
    prefer_wide_vectors()
    buffer = np.empty(_TILE_ROWS * _TILE_COLUMNS, left[0].dtype)
    for top in range(0, len(left[0]), _TILE_ROWS):
        for start in range(0, len(right[0]), _TILE_COLUMNS):
            tile = _tile(left, right, gamma, far, top, start, buffer)
            for i in range(len(tile)):
                for output in range(len(coef)):
                    row, weights = tile[i], coef[output, start:]
                    total = row[0] - row[0]  # A zero of the tile's precision.
                    for j in range(len(row)):
                        total += row[j] * weights[j]
                    out[top + i, output] += total
