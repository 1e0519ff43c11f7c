"""Small compiled loops that SMO's two drivers and the row cache share."""

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import compiled, inner, prefer_wide_vectors


@inner
def slopes_at(
    w: float, gradient: float, lower: float, upper: float, width: float
) -> tuple[float, float]:
    """The objective's slope just above and just below a variable; infinite at a bound."""
    above = gradient + (width if w >= 0 else -width)
    below = gradient + (width if w > 0 else -width)
    return above if w < upper else np.inf, below if w > lower else -np.inf


@inner
def centre(low: float, high: float) -> float:
    """The middle between the least slope above a variable and the greatest below one.

    If no variable can move in one direction, it is the other slope.
    """
    if high == -np.inf:
        return low
    return high if low == np.inf else (low + high) / 2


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
def survey(
    gradient: Array,
    w: Array,
    lower: Array,
    upper: Array,
    width: Array,
    keeps_sum: bool,
    violations: Array,
    marks: Array,
) -> float:
    """The largest KKT violation of any pair of variables.

    ``violations`` gets each variable's own, upward and downward. ``marks`` gets whether it is free,
    and whether it is active: shrinking may leave out one that its slope holds firmly at a bound.
    """
    prefer_wide_vectors()
    up, down, free, active = violations[0], violations[1], marks[0], marks[1]
    count, total = 0, 0.0
    for k in range(len(w)):
        up[k], down[k] = slopes_at(w[k], gradient[k], lower[k], upper[k], width[k])
        free[k] = (lower[k] < w[k]) & (w[k] < upper[k]) & ((w[k] != 0) | (width[k] == 0))
        count += free[k]
        total += up[k] if free[k] else 0.0
    low, high, lowest, highest = np.inf, -np.inf, 0, 0
    for k in range(len(w)):
        if up[k] < low:
            low, lowest = up[k], k
        if down[k] > high:
            high, highest = down[k], k
    # Under the equality, slopes are measured from an estimate of its multiplier.
    middle = total / count if count else (low + high) / 2
    if not keeps_sum:
        low, high, middle = min(low, 0.0), max(high, 0.0), 0.0

    count, total = 0, 0.0
    for k in range(len(w)):
        up[k] = middle - up[k]
        down[k] -= middle
        worst = up[k] if up[k] > down[k] else down[k]
        count += worst >= 0
        total += worst if worst > 0 else 0.0
    # Active variables are those within twice the mean violation of becoming violators.
    floor = -min(2 * total / max(count, 1), high - low)
    for k in range(len(w)):
        active[k] = (up[k] >= floor) | (down[k] >= floor)
    active[lowest] = active[highest] = True
    return high - low
