"""The active-set method's compiled loops: Newton steps, each of which fixes what blocks it.

With the Hessian U'U of the free variables, a step d and the change Δβ in the multipliers solve

    U'U·d + normals·Δβ = right,    normals'·d = missing

by the Schur complement of U'U. U'⁻¹·[right, normals] is kept in the columns after U, where the
Givens rotations that remove a variable from U update it too.
"""

import math

import numpy as np

from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.compilation import compiled, inner
from convexreg._runtime.fortran import LOWER, PLAIN, TRANSPOSED, potrf, trsv


@inner
def remove_from_factor(factor: Array, size: int, columns: int, removed: int) -> None:
    """Update an upper Cholesky factor in place, for the loss of one row and column.

    Its rows have ``columns`` entries, which may go on past the triangle.
    """
    for i in range(size):
        row = factor[i, max(removed, i - 1) : columns]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(removed, size - 1):
        top, bottom = factor[i, i : columns - 1], factor[i + 1, i : columns - 1]
        length = math.hypot(top[0], bottom[0])
        cosine, sine = top[0] / length, bottom[0] / length
        for j in range(len(top)):
            upper = cosine * top[j] + sine * bottom[j]
            bottom[j] = cosine * bottom[j] - sine * top[j]
            top[j] = upper


@inner
def _multiplier_step(
    factor: Array, size: int, missing: Array, floor: float, schur: Array, out: Array
) -> None:
    """Write Δβ to ``out``. ``floor`` is added to the Schur complement's diagonal."""
    count = len(missing)
    for _ in range(16):
        for a in range(count):
            out[a] = -missing[a]
            for b in range(count):
                schur[a, b] = floor if a == b else 0.0
        for i in range(size):
            solved = factor[i, size + 1 : size + 1 + count]
            for a in range(count):
                out[a] += solved[a] * factor[i, size]
                for b in range(count):
                    schur[a, b] += solved[a] * solved[b]
        if not potrf(LOWER, count, schur, count):
            break
        floor *= 100
    trsv(LOWER, PLAIN, PLAIN, count, schur, count, out, 1)
    trsv(LOWER, TRANSPOSED, PLAIN, count, schur, count, out, 1)


@compiled
def step_to_minimum(
    factor: Array,
    part: Array,
    positions: Array,
    beta: Array,
    missing: Array,
    floor: float,
    most_steps: int,
) -> tuple[int, int, bool]:
    """Gives the number of variables still free, the steps taken, and whether the last was whole.

    ``part`` has the rows w, lower and upper. ``positions`` lists the free variables' columns in it,
    in the order of the factor. All the arrays are updated.
    """
    w, lower, upper = part[0], part[1], part[2]
    size, equalities = len(positions), len(beta)
    scratch, schur = np.empty((2, size)), np.empty((equalities + 1, equalities))
    direction, room, beta_step = scratch[0], scratch[1], schur[equalities]
    for step in range(most_steps):
        if equalities:
            _multiplier_step(factor, size, missing, floor, schur, beta_step)
        for i in range(size):
            direction[i] = factor[i, size]
            for a in range(equalities):
                direction[i] -= factor[i, size + 1 + a] * beta_step[a]
        if size:
            trsv(LOWER, TRANSPOSED, PLAIN, size, factor, factor.shape[1], direction, 1)

        length = 1.0
        for i in range(size):
            k = positions[i]
            end = upper[k] if direction[i] > 0 else lower[k]
            room[i] = max((end - w[k]) / direction[i], 0.0) if direction[i] else np.inf
            length = min(length, room[i])
        for i in range(size):
            k = positions[i]
            w[k] = min(max(w[k] + length * direction[i], lower[k]), upper[k])
            factor[i, size] *= 1 - length
        for a in range(equalities):
            beta[a] += length * beta_step[a]
            missing[a] *= 1 - length
        if not length < 1:
            return size, step + 1, True

        for i in range(size - 1, -1, -1):
            if room[i] <= length:
                k = positions[i]
                w[k] = upper[k] if direction[i] > 0 else lower[k]
                remove_from_factor(factor, size, size + 1 + equalities, i)
                size -= 1
                for later in range(i, size):
                    positions[later] = positions[later + 1]
    return size, most_steps, False


@compiled
def steps_keeping_sums(
    matrices: Array, part: Array, split: int, missing: Array, most_steps: int
) -> int:
    """Factor and step in one call, for ``cached``, whose equalities are one or two sums of w.

    ``matrices`` is the Hessian and room for its factor. ``part`` has the rows gradient, w, lower,
    upper and width; w is updated. Its sums before and after ``split`` rise by the two entries of
    ``missing``. Returns the steps taken.
    """
    factor, size = matrices[1], part.shape[1]
    gradient, w, lower, upper, width = part[0], part[1], part[2], part[3], part[4]
    vectors, order = np.empty((6, size)), np.empty(size, np.int64)
    residual, step, shifts, ends = vectors[0], vectors[1], vectors[2], vectors[3]
    for i in range(size):
        order[i] = i
        residual[i] = gradient[i] + (width[i] if w[i] > 0 else -width[i])
        if width[i] and w[i] > 0:  # It stays on its side of the kink.
            lower[i] = max(lower[i], 0.0)
        elif width[i]:
            upper[i] = min(upper[i], 0.0)
    if not _factor(matrices[0], factor, shifts, split):
        return 0

    count, in_first, whole_steps = size, split, 0
    for taken in range(most_steps):
        for i in range(count):
            step[i] = -residual[i]
        _solve_keeping_sums(factor, step[:count], in_first, missing, vectors[4], vectors[5])

        length, blocked = 1.0, -1
        for i in range(count):
            k = order[i]
            ends[i] = upper[k] if step[i] > 0 else lower[k]
            if step[i] and (ends[i] - w[k]) / step[i] < length:
                length, blocked = max((ends[i] - w[k]) / step[i], 0.0), i
        for i in range(count):
            k = order[i]
            new = ends[i] if i == blocked else w[k] + length * step[i]
            residual[i] = (1 - length) * residual[i] - length * shifts[k] * step[i]
            missing[int(k >= split)] -= new - w[k]
            w[k] = new
        if blocked >= 0:
            remove_from_factor(factor, count, count, blocked)
            count -= 1
            in_first -= blocked < in_first
            for i in range(blocked, count):
                order[i], residual[i] = order[i + 1], residual[i + 1]
        # A second whole step takes out the bias of the shifts.
        whole_steps += blocked < 0
        if whole_steps > 1 or count < 1:
            return taken + 1
    return most_steps


@inner
def _solve_keeping_sums(
    factor: Array, step: Array, split: int, missing: Array, normal: Array, previous: Array
) -> None:
    """Turn ``step`` from the right-hand side into d, whose sums are ``missing``.

    Between the two triangular solves it is projected onto each equality in turn. Gram-Schmidt makes
    the second normal orthogonal to the first. ``normal`` and ``previous`` are scratch space.
    """
    count, stride = len(step), len(factor)
    trsv(LOWER, PLAIN, PLAIN, count, factor, stride, step, 1)
    previous_square = previous_goal = 0.0
    for side in range(2):
        if split == (count if side else 0):  # No free variable is in this sum.
            continue
        for i in range(count):
            normal[i] = (i >= split) == side
        trsv(LOWER, PLAIN, PLAIN, count, factor, stride, normal, 1)
        goal = missing[side]
        if previous_square:
            overlap = _dot(normal, previous, count) / previous_square
            goal -= overlap * previous_goal
            for i in range(count):
                normal[i] -= overlap * previous[i]
        square = _dot(normal, normal, count)
        excess = (_dot(step, normal, count) - goal) / square
        for i in range(count):
            step[i] -= excess * normal[i]
            previous[i] = normal[i]
        previous_square, previous_goal = square, goal
    trsv(LOWER, TRANSPOSED, PLAIN, count, factor, stride, step, 1)


@inner
def _dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


@inner
def _factor(hessian: Array, factor: Array, shifts: Array, split: int) -> bool:
    """Factor a Hessian that may be singular, with ``shifts`` on its diagonal; False on failure.

    A constant is added to the block of each sum too, which changes no step that keeps the sums.
    """
    size, constant = len(hessian), np.inf
    for i in range(size):
        if hessian[i, i] > 0:
            constant = min(constant, hessian[i, i])
    if constant == np.inf:
        constant = 1.0
    share = EPS * (8 + size / 4)
    while share <= 1:
        for i in range(size):
            shifts[i] = share * (hessian[i, i] + constant)
            source, target = hessian[i, i:], factor[i, i:]
            in_block = (split if i < split else size) - i
            for j in range(len(source)):
                target[j] = source[j] + (constant if j < in_block else 0.0)
            target[0] += shifts[i]
        if not potrf(LOWER, size, factor, size):
            return True
        share *= 100
    return False
