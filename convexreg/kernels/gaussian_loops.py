"""The compiled loops behind ``gaussian_tiles``. ``Gaussian.gram`` is their numpy twin."""

import math
from typing import Any

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import compiled, prefer_wide_vectors

_TILE_ROWS = 128
# A strip holds some rows of every panel at once.
_STRIP_BYTES = 2**20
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
    left: Any, right: Any, gamma: Array, far: float, top: int, panel: int, buffer: Array
) -> Array:
    """The tile of one panel of columns, and as many rows from ``top`` as fill ``buffer``."""
    columns, width = right[0][panel], right[0].shape[2]
    rows, start = left[0][top : top + len(buffer) // width], panel * width
    flat = buffer[: len(rows) * columns.shape[1]]
    tile = flat.reshape((len(rows), columns.shape[1]))
    np.dot(rows, columns, tile)
    doubt = rows.shape[1] * (1e-6 if rows.itemsize == 4 else 1e-15)
    for i in range(len(rows)):
        if rows[i, -2] < -far:
            for j in range(columns.shape[1]):
                # Between far points the product has lost digits: take differences where it counts.
                if (
                    columns[-1, j] < -far
                    and tile[i, j] > doubt * (rows[i, -2] + columns[-1, j]) - 40
                ):
                    x, z = left[1][left[2][top + i]], right[1][right[2][start + j]]
                    square = 0.0
                    for k in range(len(x)):
                        square += gamma[k] * (x[k] - z[k]) ** 2
                    tile[i, j] = -square
    exponentiate(flat)
    return tile


@compiled
def fill(
    left: Any, right: Any, gamma: Array, far: float, matrix: Array, coef: Array, product: Array
) -> None:
    """Write the Gram matrix to ``matrix``, if that has room; add it times coef' to ``product``."""
    prefer_wide_vectors()
    panels, _, width = right[0].shape
    buffer = np.empty(_TILE_ROWS * width, left[0].dtype)
    for panel in range(panels):
        start = panel * width
        for top in range(0, len(left[0]), _TILE_ROWS):
            tile = _tile(left, right, gamma, far, top, panel, buffer)
            for i in range(len(tile)):
                row = tile[i]
                if matrix.size:
                    target = matrix[top + i, start : start + width]
                    for j in range(len(target)):
                        target[j] = row[j]
                for output in range(len(coef)):
                    weights = coef[output, start : start + width]
                    total = row[0] - row[0]  # A zero of the tile's precision.
                    for j in range(len(weights)):
                        total += row[j] * weights[j]
                    product[top + i, output] += total


@compiled
def normal_product(
    left: Any, right: Any, gamma: Array, far: float, coef: Array, weights: Array, values: Array
) -> Array:
    """Add K·coef to ``values``, and give K'·(weights·values), computing K only once.

    ``coef`` and the result have a row for each panel.
    """
    prefer_wide_vectors()
    panels, width = coef.shape
    height = max(_STRIP_BYTES // coef.nbytes // 16, 1) * 16
    strip, total = np.empty((panels, height * width), coef.dtype), np.zeros(coef.shape)
    pulls, sums = np.empty(height, coef.dtype), np.empty(width, coef.dtype)
    for top in range(0, len(values), height):
        count = min(height, len(values) - top)
        for panel in range(panels):
            tile, own = _tile(left, right, gamma, far, top, panel, strip[panel]), coef[panel]
            for i in range(count):
                row, value = tile[i], own[0] - own[0]  # A zero of the tile's precision.
                for j in range(width):
                    value += row[j] * own[j]
                values[top + i] += value
        for i in range(count):
            pulls[i] = weights[top + i] * values[top + i]
        for panel in range(panels):
            np.dot(pulls[:count], strip[panel, : count * width].reshape((count, width)), sums)
            for j in range(width):
                total[panel, j] += sums[j]
    return total
