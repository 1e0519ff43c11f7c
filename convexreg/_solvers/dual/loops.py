"""The compiled loops of the native solver."""

import math
from typing import Any

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import compiled, inner, prefer_wide_vectors

# A score and its index share one int32, so that an argmax is a max, which vectorizes.
INDEX_MASK = 2**13 - 1
_BLOCKED = 1e30
# Over-relaxation: going past the minimum along each pair saves about a quarter of the steps.
_OVERSHOOT = 1.4


@inner
def _ranked(score: np.float32, index: int) -> np.int32:
    bits = np.float32(score).view(np.int32)
    ordered = np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
    return np.int32((ordered & ~INDEX_MASK) | index)


@inner
def _walls(w: float, lower: float, upper: float, width: float) -> tuple[float, float]:
    """What |w| and the bounds add to the slope just above and just below a variable."""
    above = _BLOCKED if w >= upper else width if w >= 0 else -width
    return above, -_BLOCKED if w <= lower else width if w > 0 else -width


@inner
def slopes_at(w: float, gradient: float, lower: float, upper: float, width: float) -> Any:
    """The objective's slope just above and just below a variable; infinite at a bound."""
    above, below = gradient + (width if w >= 0 else -width), gradient + (width if w > 0 else -width)
    return above if w < upper else np.inf, below if w > lower else -np.inf


@compiled
def pair_steps(
    matrix: Array,
    gradient: Array,
    w: Array,
    lower: Array,
    upper: Array,
    width: Array,
    tolerance: float,
    most_steps: int,
) -> int:
    """SMO with second-order selection on a float32 matrix, keeping the sum of w. Returns the steps.

    ``w`` is updated. The gradient is float32, and ends up shifted by a constant.
    """
    prefer_wide_vectors()
    size, zero = len(w), np.float32(0.0)
    diagonal = np.empty(size, np.float32)
    above, below = np.empty(size, np.float32), np.empty(size, np.float32)
    for k in range(size):
        diagonal[k] = matrix[k, k]
        above[k], below[k] = _walls(w[k], lower[k], upper[k], width[k])
    i, j, move, shift = 0, 0, zero, zero
    for step in range(most_steps):
        row, other, best = matrix[i], matrix[j], np.int32(-(2**31))
        for k in range(size):
            gradient[k] += move * (row[k] - other[k]) - shift
            best = max(best, _ranked(-(gradient[k] + above[k]), k))
        i = int(best) & INDEX_MASK
        # Centring the gradient on the next pair keeps the scores' leading bits meaningful.
        row, shift, own = matrix[i], gradient[i] + above[i], diagonal[i]
        best, worst = np.int32(0), np.int32(0)
        for k in range(size):
            fall = max(gradient[k] + below[k] - shift, zero)
            curvature = max(own + diagonal[k] - row[k] - row[k], np.float32(1e-7))
            best = max(best, _ranked(fall * fall / curvature, k))
            worst = max(worst, np.float32(fall).view(np.int32))
        if np.int32(worst).view(np.float32) <= tolerance:
            return step
        j = int(best) & INDEX_MASK
        top = 0.0 if w[i] < 0 < width[i] else upper[i]
        bottom = 0.0 if w[j] > 0 and width[j] > 0 else lower[j]
        curvature = max(own + diagonal[j] - row[j] - row[j], np.float32(1e-7))
        ideal = _OVERSHOOT * (gradient[j] + below[j] - shift) / curvature
        length = min(ideal, top - w[i], w[j] - bottom)
        w[i] = top if length >= top - w[i] else w[i] + length
        w[j] = bottom if length >= w[j] - bottom else w[j] - length
        move = np.float32(length)
        for k in (i, j):
            above[k], below[k] = _walls(w[k], lower[k], upper[k], width[k])
    return most_steps


@compiled
def combine_rows(matrix: Array, rows: Array, coef: Array, out: Array) -> None:
    """Add coef @ matrix[rows] to ``out``, without copying the rows."""
    prefer_wide_vectors()
    for k in range(len(rows)):
        row, weight = matrix[rows[k]], coef[k]
        for j in range(len(out)):
            out[j] += weight * row[j]


@compiled
def gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """out = matrix[rows][:, columns], but for negative ``rows``, which are left as they are."""
    for i in range(len(rows)):
        if rows[i] >= 0:
            source, target = matrix[rows[i]], out[i]
            for j in range(len(columns)):
                target[j] = source[np.uint32(columns[j])]


@compiled
def dense_descent(
    matrix: Array,
    gradient: Array,
    w: Array,
    lower: Array,
    upper: Array,
    width: Array,
    tolerance: float,
    most_steps: int,
) -> int:
    """``pair_steps`` with shrinking; w and its float64 gradient are both updated."""
    size, steps = len(w), 0
    above, below, active = np.empty(size), np.empty(size), np.empty(size, np.int64)
    while True:
        low, high = np.inf, -np.inf
        for k in range(size):
            rise, fall = _walls(w[k], lower[k], upper[k], width[k])
            above[k], below[k] = gradient[k] + rise, gradient[k] + fall
            low, high = min(low, above[k]), max(high, below[k])
        if steps >= most_steps or not high - low > tolerance:
            return steps
        # A variable whose slope holds it at a bound, against every partner, can rest for a while.
        count = 0
        for k in range(size):
            active[count] = k
            count += (above[k] < high) | (below[k] > low)
        block, goal, limit = matrix, 0.0, size // 2 + 16
        if count < 0.4 * size:
            block, goal, limit = np.empty((count, count), np.float32), (high - low) / 100, 8 * size
            gather(matrix, active[:count], active[:count], block)
        else:
            count = size
            for k in range(size):
                active[k] = k
        part, slopes = np.empty((4, count)), np.empty(count, np.float32)
        for i in range(count):
            k = active[i]
            part[0, i], part[1, i], part[2, i], part[3, i] = w[k], lower[k], upper[k], width[k]
            slopes[i] = gradient[k] - low
        goal, limit = max(goal, 0.9 * tolerance), min(limit, most_steps - steps)
        steps += 1 + pair_steps(block, slopes, part[0], part[1], part[2], part[3], goal, limit)
        moved = 0
        for i in range(count):
            k = active[i]
            if part[0, i] != w[k]:
                active[moved], above[moved], w[k] = k, part[0, i] - w[k], part[0, i]
                moved += 1
        combine_rows(matrix, active[:moved], above[:moved], gradient)


@compiled
def survey(
    gradient: Array,
    w: Array,
    lower: Array,
    upper: Array,
    width: Array,
    keeps_sum: bool,
    urges: Array,
    marks: Array,
) -> float:
    """The largest violation of the KKT conditions, and who violates them.

    ``urges`` gets how much each variable wants to rise, and to fall. ``marks`` gets whether it is
    free, and whether it is active: one that its slope holds firmly at a bound can rest for a while.
    """
    prefer_wide_vectors()
    rise, fall, free, active = urges[0], urges[1], marks[0], marks[1]
    count, total = 0, 0.0
    for k in range(len(w)):
        rise[k], fall[k] = slopes_at(w[k], gradient[k], lower[k], upper[k], width[k])
        free[k] = (lower[k] < w[k]) & (w[k] < upper[k]) & ((w[k] != 0) | (width[k] == 0))
        count, total = count + free[k], total + (rise[k] if free[k] else 0.0)
    low, high, lowest, highest = np.inf, -np.inf, 0, 0
    for k in range(len(w)):
        if rise[k] < low or fall[k] > high:
            low, lowest = (rise[k], k) if rise[k] < low else (low, lowest)
            high, highest = (fall[k], k) if fall[k] > high else (high, highest)
    middle = total / count if count else (low + high) / 2
    if not keeps_sum:
        low, high, middle = min(low, 0.0), max(high, 0.0), 0.0
    count, total = 0, 0.0
    for k in range(len(w)):
        rise[k], fall[k] = middle - rise[k], fall[k] - middle
        worst = rise[k] if rise[k] > fall[k] else fall[k]
        count, total = count + (worst >= 0), total + (worst if worst > 0 else 0.0)
    floor = -min(2 * total / max(count, 1), high - low)
    for k in range(len(w)):
        active[k] = (rise[k] >= floor) | (fall[k] >= floor)
    active[lowest] = active[highest] = True
    return high - low


@compiled
def remove_from_factor(factor: Array, size: int, removed: int) -> None:
    """Update an upper Cholesky factor in place, for the loss of one row and column."""
    for i in range(size):
        row = factor[i, max(removed, i - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(removed, size - 1):
        top, bottom = factor[i, i : size - 1], factor[i + 1, i : size - 1]
        length = math.hypot(top[0], bottom[0])
        cosine, sine = top[0] / length, bottom[0] / length
        for j in range(len(top)):
            top[j], bottom[j] = (
                cosine * top[j] + sine * bottom[j],
                cosine * bottom[j] - sine * top[j],
            )
