"""SMO's inner loops, on a block of the Hessian that is held in float32. They

    minimize  ½ w'·matrix·w + linear·w + width·|w|   subject to  lower ≤ w ≤ upper

by moving two variables at a time, chosen by second-order working set selection. That is the rule of
LIBSVM's solver, whose svm.cpp credits it to Fan et al., JMLR 6 (2005), 1889-1918.

The steps may keep the sum of w, or two sums as in the nu models: that of the variables before
``split``, and that of the rest. For one sum, ``split`` is the number of variables.
"""

import numpy as np

from convexreg._runtime.addresses import address_of, call_at
from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import compiled, inner, prefer_wide_vectors
from convexreg._solvers.dual.loops import centre, combine_rows, gather, slopes_at

# A score and its index share one int32, so that an argmax is a max, which vectorizes.
INDEX_MASK = 2**13 - 1
# A finite stand-in for the infinite slope at a bound.
_BLOCKED = 1e30
# Over-relaxation: going past the minimum along each pair saves about a quarter of the steps.
_OVERSHOOT = 1.4
# The least curvature of a pair, as a share of its diagonal entries: float32's rounding error.
_FLAT = np.float32(1e-7)
# The least diagonal entry, where the largest is about 1.
_TINY = np.float32(1e-20)


def step_loop(keeps_sum: bool) -> int:
    """The address of the loop for ``dense_descent``. Only the one that is needed is compiled."""
    vector, whole = ("float64", 1), ("int64", 0)
    arguments = ("float32", 2), ("float32", 1), *[vector] * 3, ("float64", 0), whole, whole
    return address_of(sum_steps if keeps_sum else box_steps, *arguments)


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
    keeps_sum: bool,
    split: int,
    loop: int,
) -> int:
    """Run a ``step_loop`` with shrinking; w and its float64 gradient are both updated.

    During each run of the loop, a variable stays on one side of its kink. So the loop sees a smooth
    objective, whose slopes near the solution are small enough for float32.
    """
    size, steps = len(w), 0
    above, below, active = np.empty(size), np.empty(size), np.empty(size, np.int64)
    while True:
        for k in range(size):
            above[k], below[k] = slopes_at(w[k], gradient[k], lower[k], upper[k], width[k])
        first = _extremes(above[:split], below[:split], keeps_sum)
        second = _extremes(above[split:], below[split:], keeps_sum)
        violation = max(first[1] - first[0], second[1] - second[0])
        if steps >= most_steps or not violation > tolerance:
            return steps

        # Shrinking leaves out the variables that violate the KKT conditions with no partner.
        count = 0
        for k in range(size):
            low, high = first if k < split else second
            active[count] = k
            count += (above[k] < high) | (below[k] > low)
        block, goal, limit = matrix, 0.0, size // 2 + 16
        if count < 0.4 * size:
            block, goal, limit = np.empty((count, count), np.float32), violation / 100, 8 * size
            gather(matrix, active[:count], active[:count], block)
        else:
            count = size
            for k in range(size):
                active[k] = k

        part, slopes = np.empty((3, count)), np.empty(count, np.float32)
        point, bottom, top = part[0], part[1], part[2]
        middles = (centre(*first), centre(*second)) if keeps_sum else (0.0, 0.0)
        in_first = 0
        for i in range(count):
            k = active[i]
            in_first += k < split
            middle = middles[0] if k < split else middles[1]
            point[i], bottom[i], top[i] = w[k], lower[k], upper[k]
            if width[k] == 0:
                slopes[i] = gradient[k] - middle
            elif w[k] > 0 or (w[k] == 0 and middle - above[k] > below[k] - middle):
                slopes[i] = gradient[k] + width[k] - middle
                bottom[i] = max(lower[k], 0.0)
            else:
                slopes[i] = gradient[k] - width[k] - middle
                top[i] = min(upper[k], 0.0)
        goal, limit = max(goal, 0.9 * tolerance), min(limit, most_steps - steps)
        arguments = block, slopes, point, bottom, top, goal, limit, in_first or count
        steps += 1 + call_at(loop, arguments)

        moved, change = 0, above
        for i in range(count):
            k = active[i]
            if point[i] != w[k]:
                active[moved], change[moved] = k, point[i] - w[k]
                w[k] = point[i]
                moved += 1
        if not moved:
            return steps
        combine_rows(matrix, active[:moved], change[:moved], gradient)


@inner
def _extremes(above: Array, below: Array, keeps_sum: bool) -> tuple[float, float]:
    """The least slope above a variable, and the greatest below one. With no sum, 0 counts too."""
    low, high = (np.inf, -np.inf) if keeps_sum else (0.0, 0.0)
    for k in range(len(above)):
        low, high = min(low, above[k]), max(high, below[k])
    return low, high


@inner
def _ranked(score: np.float32, index: int) -> np.int32:
    """An integer that is ordered like the score, and whose last bits are the index."""
    bits = np.float32(score).view(np.int32)
    ordered = np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
    return np.int32((ordered & ~INDEX_MASK) | index)


@inner
def _ranked_if_positive(score: np.float32, index: int) -> np.int32:
    """As ``_ranked``, where the order among negative scores does not matter."""
    return np.int32((np.float32(score).view(np.int32) & ~INDEX_MASK) | index)


@inner
def _relaxation(curvature: float, uncoupled: float) -> float:
    """The over-relaxation factor of a step: 1 if the two variables are nearly uncoupled."""
    return _OVERSHOOT if curvature < 0.9 * uncoupled else 1.0


@inner
def _bound_masks(w: float, lower: float, upper: float) -> tuple[float, float]:
    """What the bounds add to the slope just above and just below a variable."""
    return _BLOCKED if w >= upper else 0.0, -_BLOCKED if w <= lower else 0.0


@compiled
def _diagonal_and_masks(
    matrix: Array, w: Array, lower: Array, upper: Array
) -> tuple[Array, Array, Array]:
    """The diagonal, kept positive, and each variable's ``_bound_masks``, in float32."""
    size = len(w)
    diagonal = np.empty(size, np.float32)
    above, below = np.empty(size, np.float32), np.empty(size, np.float32)
    for k in range(size):
        diagonal[k] = max(matrix[k, k], _TINY)
        above[k], below[k] = _bound_masks(w[k], lower[k], upper[k])
    return diagonal, above, below


@inner
def _update_and_select(
    matrix: Array,
    i: int,
    j: int,
    move: float,
    shift: float,
    gradient: Array,
    above: Array,
    span: tuple[int, int],
) -> int:
    """Apply the last step to a range of the gradient, and find the least slope in that range."""
    prefer_wide_vectors()
    own = slice(span[0], span[1])
    row, other, slopes, masks = matrix[i][own], matrix[j][own], gradient[own], above[own]
    best = np.int32(-(2**31))
    for k in range(len(slopes)):
        slopes[k] += move * (row[k] - other[k]) - shift
        best = max(best, _ranked(-(slopes[k] + masks[k]), k))
    return span[0] + (int(best) & INDEX_MASK)


@inner
def _select_partner(
    matrix: Array,
    i: int,
    slope: float,
    gradient: Array,
    below: Array,
    halves: Array,
    span: tuple[int, int],
) -> tuple[int, np.float32]:
    """The variable of a range that gains most by falling as i rises, and the largest violation.

    ``halves`` is half the diagonal.
    """
    prefer_wide_vectors()
    own = slice(span[0], span[1])
    row, slopes, masks, others = matrix[i][own], gradient[own], below[own], halves[own]
    best, worst = np.int32(0), np.int32(0)
    first, least = halves[i], np.float32(2 * _FLAT * halves[i])
    for k in range(len(slopes)):
        violation = max(slopes[k] + masks[k] - slope, np.float32(0.0))
        curvature = max(first + others[k] - row[k], least)  # Half of the pair's.
        best = max(best, _ranked_if_positive(violation * violation / curvature, k))
        worst = max(worst, np.float32(violation).view(np.int32))
    return span[0] + (int(best) & INDEX_MASK), np.int32(worst).view(np.float32)


@compiled
def sum_steps(
    matrix: Array,
    gradient: Array,
    w: Array,
    lower: Array,
    upper: Array,
    tolerance: float,
    most_steps: int,
    split: int,
) -> int:
    """Steps that raise one variable and lower another by as much. Returns their number.

    The first has the least slope, and the second gains most with it. Two sums take turns. ``w`` is
    updated. The gradient is float32, and ends up shifted by a constant within each sum.
    """
    prefer_wide_vectors()
    size, zero = len(w), np.float32(0.0)
    diagonal, above, below = _diagonal_and_masks(matrix, w, lower, upper)
    halves = np.empty(size, np.float32)
    for k in range(size):
        halves[k] = diagonal[k] / 2
    # The variables whose turn it is, and the others.
    turn, idle = (0, split), (split, size)
    i, j, move, shift = 0, 0, zero, zero
    others_done = split == size
    for step in range(most_steps):
        if split < size:
            turn, idle = idle, turn
            _update_and_select(matrix, i, j, move, shift, gradient, above, idle)
            shift = zero
        i = _update_and_select(matrix, i, j, move, shift, gradient, above, turn)
        # Centring the gradient on the next pair keeps the scores' leading bits meaningful.
        shift = gradient[i] + above[i]
        j, violation = _select_partner(matrix, i, shift, gradient, below, halves, turn)
        if violation <= tolerance:
            if others_done:
                return step
            move, shift, others_done = zero, zero, True
            continue
        others_done = split == size

        both = diagonal[i] + diagonal[j]
        curvature = max(both - matrix[i, j] - matrix[i, j], _FLAT * both)
        ideal = _relaxation(curvature, both) * (gradient[j] + below[j] - shift) / curvature
        length = min(ideal, upper[i] - w[i], w[j] - lower[j])
        w[i] = upper[i] if length >= upper[i] - w[i] else w[i] + length
        w[j] = lower[j] if length >= w[j] - lower[j] else w[j] - length
        move = np.float32(length)
        for k in (i, j):
            above[k], below[k] = _bound_masks(w[k], lower[k], upper[k])
    return most_steps


@compiled
def box_steps(
    matrix: Array,
    gradient: Array,
    w: Array,
    lower: Array,
    upper: Array,
    tolerance: float,
    most_steps: int,
    split: int,
) -> int:
    """Steps under no equality, in which the two variables move in any ratio. Returns their number.

    The first has the largest KKT violation, and goes to its own minimum. The second is the one that
    then gains most, while the first follows it so as to stay at that minimum.
    """
    prefer_wide_vectors()
    size, zero = len(w), np.float32(0.0)
    diagonal, above, below = _diagonal_and_masks(matrix, w, lower, upper)
    i, j, move_i, move_j = 0, 0, zero, zero
    for step in range(most_steps):
        row, other, best = matrix[i], matrix[j], np.int32(0)
        for k in range(size):
            gradient[k] += move_i * row[k] + move_j * other[k]
            violation = max(-(gradient[k] + above[k]), gradient[k] + below[k])
            best = max(best, _ranked_if_positive(violation, k))
        if np.int32(best).view(np.float32) <= tolerance / 2:
            return step
        i = int(best) & INDEX_MASK
        ideal = w[i] - gradient[i] / diagonal[i]
        new_i = min(max(ideal, lower[i]), upper[i])
        move_i = np.float32(new_i - w[i])
        # A variable that a bound has stopped does not follow.
        follows = np.float32(1 / diagonal[i]) if new_i == ideal else zero

        row, best = matrix[i], np.int32(0)
        for k in range(size):
            slope = gradient[k] + move_i * row[k]
            violation = max(max(-(slope + above[k]), slope + below[k]), zero) if k != i else zero
            curvature = max(diagonal[k] - follows * row[k] * row[k], _FLAT * diagonal[k])
            best = max(best, _ranked_if_positive(violation * violation / curvature, k))
        j, move_j = int(best) & INDEX_MASK, zero

        if best > INDEX_MASK:
            slope = gradient[j] + move_i * row[j]
            curvature = max(diagonal[j] - follows * row[j] * row[j], _FLAT * diagonal[j])
            ideal = w[j] - _relaxation(curvature, diagonal[j]) * slope / curvature
            new_j = min(max(ideal, lower[j]), upper[j])
            ratio = -np.float64(follows * row[j])
            ideal = new_i + ratio * (new_j - w[j])
            reached = min(max(ideal, lower[i]), upper[i])
            if reached != ideal:
                new_j = min(max(w[j] + (reached - new_i) / ratio, lower[j]), upper[j])
            new_i = reached
            move_j = np.float32(new_j - w[j])
            w[j] = new_j
        move_i = np.float32(new_i - w[i])
        w[i] = new_i
        for k in (i, j):
            above[k], below[k] = _bound_masks(w[k], lower[k], upper[k])
    return most_steps
