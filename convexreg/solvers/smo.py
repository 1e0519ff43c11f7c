"""Sequential minimal optimization, in single precision, on working sets of a dual program."""

from dataclasses import dataclass, replace

import numpy as np

from convexreg._arrays import Array
from convexreg.form.dual_set import DualSet
from convexreg.solvers.base import Settings
from convexreg.solvers.dual_program import DualProgram
from convexreg.solvers.loops import pair_steps

_WORKING_SET = 512
# A program this small is one working set.
_WHOLE = 1024


@dataclass
class Allowance:
    """The pair steps that are left."""

    steps: int
    settings: Settings

    def __bool__(self) -> bool:
        return self.steps > 0 and not self.settings.expired


def descend(
    program: DualProgram, w: Array, gradient: Array, tolerance: float, allowance: Allowance
) -> Array:
    """Improve w and its gradient in place, until slopes differ by ``tolerance``. Returns β."""
    flat = program.feasible.flat
    if flat.shape[1] > 1 or (flat.size and np.ptp(flat) > 1e-13 * np.abs(flat).max()):
        return _with_multipliers(program, w, gradient, tolerance, allowance)
    if not flat.size:
        _descend(program, w, gradient, tolerance, allowance)
        return np.zeros(0)
    gradient += _restore_sum(program, w)
    _descend(program, w, gradient, tolerance, allowance)
    above, below = program.slopes(w, gradient)
    ends = [end for end in (above.min(), below.max()) if np.isfinite(end)]
    return np.array([-np.mean(ends or [0.0]) / flat[0, 0]])


def _restore_sum(program: DualProgram, w: Array) -> Array | float:
    """Meet the one equality by moving few variables; returns the change in the gradient."""
    feasible = program.feasible
    missing = feasible.residual(w)[0] / feasible.flat[0, 0]
    if not missing:
        return 0.0
    order = np.argsort(~program.is_free(w), kind="stable")
    ends = (feasible.upper if missing > 0 else feasible.lower)[order]
    room = np.minimum(np.abs(ends - w[order]), abs(missing))
    taken = np.clip(abs(missing) - (np.cumsum(room) - room), 0.0, room)
    moved, full = order[taken > 0], (taken == np.abs(ends - w[order]))[taken > 0]
    change = np.sign(missing) * taken[taken > 0]
    w[moved] = np.where(full, ends[taken > 0], w[moved] + change)
    return program.response(None, moved, change, np.float32)


def _with_multipliers(
    program: DualProgram, w: Array, gradient: Array, tolerance: float, allowance: Allowance
) -> Array:
    """Pair steps cannot keep general equalities, so the method of multipliers approaches them."""
    feasible = program.feasible
    flat = feasible.flat
    penalty = np.mean(program.reach**2 + program.ridge) / np.mean((flat**2).sum(axis=1))
    relaxed = replace(
        program,
        bump=np.hstack([program.bump, np.sqrt(penalty) * flat]),
        feasible=DualSet(feasible.lower, feasible.upper, flat[:, :0], np.zeros(0)),
    )
    free = program.is_free(w) & w.any()
    rows = free if free.sum() >= flat.shape[1] else np.ones(len(w), bool)
    beta = np.linalg.lstsq(flat[rows], -(gradient + program.width * np.sign(w))[rows])[0]
    for slack in 3.0 ** np.arange(4, -16, -1).clip(0):
        pull = flat @ (beta - penalty * feasible.residual(w))
        gradient += pull
        _descend(relaxed, w, gradient, slack * tolerance, allowance)
        change = -penalty * feasible.residual(w)
        beta += change
        gradient -= flat @ beta
        if not allowance or (slack == 1 and np.abs(flat @ change).max() <= tolerance):
            break
    return beta


def _descend(
    program: DualProgram, w: Array, gradient: Array, tolerance: float, allowance: Allowance
) -> None:
    keeps_sum, carried = bool(program.feasible.level.size), np.zeros(0, np.intp)
    while allowance:
        above, below = program.slopes(w, gradient)
        low, high = float(above.min()), float(below.max())
        if not keeps_sum:
            low, high = min(low, 0.0), max(high, 0.0)
        if not high - low > tolerance:
            return
        allowance.settings.tell(f"SMO: violation {high - low:.1e} among {len(w):,} rows")
        if len(w) <= _WHOLE:
            _solve_working_set(
                program, np.arange(len(w)), w, gradient, low, high, tolerance, allowance
            )
            continue
        # A variable whose slope holds it at a bound, against every partner, can rest for a while.
        active = (above < high) | (below > low)
        if 2 * np.count_nonzero(active) < len(w):
            _descend_on(program, active, w, gradient, max(tolerance, (high - low) / 32), allowance)
            carried = carried[:0]
            continue
        chosen = _working_set(above, below, low, high, carried)
        goal = max(tolerance / 2, (high - low) / 8)
        moved = _solve_working_set(program, chosen, w, gradient, low, high, goal, allowance)
        carried = moved[program.is_free(w)[moved]]


def _descend_on(
    program: DualProgram,
    active: Array,
    w: Array,
    gradient: Array,
    tolerance: float,
    allowance: Allowance,
) -> None:
    inside, outside = np.flatnonzero(active), np.flatnonzero(~active)
    part, slopes = w[inside], gradient[inside]
    _descend(program.restricted(inside, w), part, slopes, tolerance, allowance)
    change = part - w[inside]
    moved = np.flatnonzero(change)
    w[inside], gradient[inside] = part, slopes
    gradient[outside] += program.response(outside, inside[moved], change[moved], np.float32)
    allowance.steps -= 1


def _working_set(above: Array, below: Array, low: float, high: float, carried: Array) -> Array:
    """The worst offenders on each side, and free variables of the last set, against zigzags."""
    carried = carried[: _WORKING_SET // 2]
    count = (_WORKING_SET - len(carried)) // 2
    rising, falling = np.argpartition(above, count)[:count], np.argpartition(-below, count)[:count]
    fresh = rising[above[rising] < high], falling[below[falling] > low]
    return np.unique(np.concatenate([carried, *fresh]))


def _solve_working_set(
    program: DualProgram,
    chosen: Array,
    w: Array,
    gradient: Array,
    low: float,
    high: float,
    tolerance: float,
    allowance: Allowance,
) -> Array:
    """Run pair steps on some variables; returns those that moved."""
    size, feasible = len(chosen), program.feasible
    matrix = program.block(chosen, chosen, np.float32)
    matrix[np.diag_indices(size)] += program.ridge[chosen]
    columns = (
        gradient[chosen],
        w[chosen],
        feasible.lower[chosen],
        feasible.upper[chosen],
        program.width[chosen],
    )
    if not feasible.level.size:
        # A variable with no cost and no bounds absorbs the sum, so that others can move alone.
        matrix = np.pad(matrix, (0, 1))
        columns = tuple(map(np.append, columns, (0.0, 0.0, -np.inf, np.inf, 0.0)))
    slopes, start, lower, upper, width = columns
    # Scaling by powers of two keeps float32 in range, and bounds exact.
    curvature, spread = (_power_of_two(x) for x in (float(matrix.diagonal().max()), high - low))
    if not 2**-8 <= curvature <= 2**8:
        matrix /= curvature
    else:
        curvature = 1.0
    unit = spread / curvature
    point = start / unit
    centred = np.clip((slopes - (low + high) / 2) / spread, -1e15, 1e15).astype(np.float32)
    steps = min(allowance.steps, 16 * size)
    goal = max(tolerance / spread, 1e-5)
    taken = pair_steps(
        matrix, centred, point, lower / unit, upper / unit, width / spread, goal, steps
    )
    allowance.steps -= taken + size // 4 + 1
    change = point[:size] * unit - start[:size]
    changed = np.flatnonzero(change)
    moved = chosen[changed]
    w[moved] = point[changed] * unit
    if size == len(w):
        gradient += curvature * (matrix[:size, :size] @ change.astype(np.float32))
    else:
        gradient += program.response(None, moved, change[changed], np.float32)
    return moved


def _power_of_two(value: float) -> float:
    return float(np.ldexp(1.0, np.frexp(value)[1]))
