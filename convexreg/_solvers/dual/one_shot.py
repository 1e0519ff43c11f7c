"""A Gaussian problem of a few thousand rows in one compiled call and one linear solve.

Among hundreds of pairs of classes, the general solver's bookkeeping would cost more than the
arithmetic. Here SMO runs until the free variables are known, and one Newton step makes them exact.
"""

import numpy as np
from scipy.linalg import lapack

from convexreg._core.candidate import Candidate
from convexreg._core.form import Form
from convexreg._core.gram import GaussianGram
from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import compiled, prefer_wide_vectors
from convexreg._runtime.threads import out_of_turn
from convexreg._solvers.dual.loops import combine_rows, gather, pair_steps
from convexreg._solvers.dual.program import DualProgram, to_candidate
from convexreg._solvers.dual.rough_path import is_one_working_set
from convexreg.kernels.gaussian_loops import exponentiate

_TOLERANCE = 2e-5
_ROUNDS = 200


def one_shot(form: Form) -> Candidate | None:
    """A candidate that is nearly always exact, or None if the form is not of this kind."""
    if not (
        isinstance(form.gram, GaussianGram)
        and form.loss.targets == "labels"
        and is_one_working_set(form)
    ):
        return None
    program, points = DualProgram.of(form), form.gram.lifted(np.float64).rows
    if points[:, -2].min() < -100:  # Too far out for float32.
        return None
    feasible, w, gradient = program.feasible, np.zeros(form.rows), -program.target
    limits = feasible.lower, feasible.upper, program.width, program.ridge
    with out_of_turn():
        _descend(points.astype(np.float32), w, gradient, *limits, _TOLERANCE)

    free, support = np.flatnonzero(program.is_free(w)), np.flatnonzero(w)
    if not (free.size and w[free].all()):
        return None
    rows = form.gram.block(free, support)
    hessian = rows[:, np.searchsorted(support, free)]
    # The shift lets repeated rows be factored, and the second step takes its bias out.
    hessian[np.diag_indices(len(free))] += program.ridge[free] + 1e-11
    factor, failed = lapack.dpotrf(hessian)
    if failed:
        return None
    fixed = program.width[free] * np.sign(w[free]) - program.target[free]
    response, intercept = lapack.dpotrs(factor, np.ones(len(free)))[0], 0.0
    for _ in range(2):
        slopes = rows @ w[support] + program.ridge[free] * w[free] + fixed + intercept
        step = lapack.dpotrs(factor, -slopes)[0]
        rise = (w.sum() + step.sum()) / response.sum()
        w[free] += step - rise * response
        intercept += rise
    w = np.clip(w, feasible.lower, feasible.upper)
    return to_candidate(form, w, np.array([intercept / form.offset.normals[0, 0]]))


@compiled
def _descend(
    points: Array,
    w: Array,
    gradient: Array,
    lower: Array,
    upper: Array,
    width: Array,
    ridge: Array,
    tolerance: float,
) -> None:
    """SMO on the free variables and the worst offenders, with rows of K made as they are needed."""
    prefer_wide_vectors()
    size, swapped = len(w), points.T.copy()
    swapped[-2], swapped[-1] = points[:, -1], points[:, -2]
    store, slot, stored = np.empty((size, size), np.float32), np.full(size, -1), 0
    above, below = np.empty(size), np.empty(size)
    for _ in range(_ROUNDS):
        for k in range(size):
            rising = gradient[k] + (width[k] if w[k] >= 0 else -width[k])
            falling = gradient[k] + (width[k] if w[k] > 0 else -width[k])
            above[k] = rising if w[k] < upper[k] else np.inf
            below[k] = falling if w[k] > lower[k] else -np.inf
        low, high = above.min(), below.max()
        if not high - low > tolerance:
            return
        wanted = above == below
        count = 12 + wanted.sum() // 4
        _mark_least(above, high, count, wanted)
        _mark_least(-below, -low, count, wanted)
        chosen = np.flatnonzero(wanted)
        new = chosen[slot[chosen] < 0]
        if len(new):
            fresh = store[stored : stored + len(new)]
            np.dot(points[new], swapped, fresh)
            exponentiate(fresh.reshape(-1))
            for k in new:
                store[stored, k] = 1 + ridge[k]
                slot[k], stored = stored, stored + 1
        part, slopes = w[chosen], (gradient[chosen] - low).astype(np.float32)
        goal = max(tolerance / 2, (high - low) / 16)
        block = np.empty((len(chosen), len(chosen)), np.float32)
        gather(store, slot[chosen], chosen, block)
        pair_steps(block, slopes, part, lower[chosen], upper[chosen], width[chosen], goal, 8 * size)
        moved = np.flatnonzero(part != w[chosen])
        combine_rows(store, slot[chosen[moved]], part[moved] - w[chosen[moved]], gradient)
        w[chosen] = part


@compiled
def _mark_least(values: Array, limit: float, count: int, marks: Array) -> None:
    """Mark the ``count`` least of the unmarked values that are below ``limit``."""
    least, places = np.full(count, limit), np.full(count, -1)
    for k in range(len(values)):
        if values[k] < least[-1] and not marks[k]:
            at = count - 1
            while at and least[at - 1] > values[k]:
                least[at], places[at], at = least[at - 1], places[at - 1], at - 1
            least[at], places[at] = values[k], k
    for k in places:
        if k >= 0:
            marks[k] = True
