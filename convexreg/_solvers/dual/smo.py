"""Sequential minimal optimization, in single precision, on working sets of a dual program."""

from dataclasses import dataclass, field, replace

import numpy as np

from convexreg._core.dual_set import DualSet
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import budget_bytes
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.loops import INDEX_MASK, dense_descent
from convexreg._solvers.dual.program import DualProgram


@dataclass
class Allowance:
    """The pair steps that are left, and the seeded draws that choose working sets."""

    steps: int
    settings: Settings
    draws: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __bool__(self) -> bool:
        return self.steps > 0 and not self.settings.expired


def descend(
    program: DualProgram, w: Array, gradient: Array, tolerance: float, allowance: Allowance
) -> Array:
    """Improve w and its gradient in place, until slopes differ by ``tolerance``. Returns β."""
    normals = program.feasible.normals
    if normals.shape[1] > 1 or (normals.size and np.ptp(normals) > 1e-13 * np.abs(normals).max()):
        return _with_multipliers(program, w, gradient, tolerance, allowance)
    if not normals.size:
        _descend(program, w, gradient, tolerance, allowance)
        return np.zeros(0)
    gradient += _restore_sum(program, w)
    _descend(program, w, gradient, tolerance, allowance)
    above, below = program.slopes(w, gradient)
    ends = [end for end in (above.min(), below.max()) if np.isfinite(end)]
    return np.array([-np.mean(ends or [0.0]) / normals[0, 0]])


def _restore_sum(program: DualProgram, w: Array) -> Array | float:
    """Meet the one equality by moving few variables; returns the change in the gradient."""
    feasible = program.feasible
    missing = feasible.residual(w)[0] / feasible.normals[0, 0]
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
    normals = feasible.normals
    penalty = np.mean(program.norms**2 + program.ridge) / np.mean((normals**2).sum(axis=1))
    relaxed = replace(
        program,
        absorbed=np.hstack([program.absorbed, np.sqrt(penalty) * normals]),
        feasible=DualSet(feasible.lower, feasible.upper, normals[:, :0], np.zeros(0)),
    )
    free = program.is_free(w) & w.any()
    rows = free if free.sum() >= normals.shape[1] else np.ones(len(w), bool)
    beta = np.linalg.lstsq(normals[rows], -(gradient + program.width * np.sign(w))[rows])[0]
    for slack in 3.0 ** np.arange(4, -16, -1).clip(0):
        pull = normals @ (beta - penalty * feasible.residual(w))
        gradient += pull
        _descend(relaxed, w, gradient, slack * tolerance, allowance)
        change = -penalty * feasible.residual(w)
        beta += change
        gradient -= normals @ beta
        if not allowance or (slack == 1 and np.abs(normals @ change).max() <= tolerance):
            break
    return beta


def _descend(
    program: DualProgram, w: Array, gradient: Array, tolerance: float, allowance: Allowance
) -> None:
    keeps_sum, carried = bool(program.feasible.rhs.size), np.flatnonzero(program.is_free(w))
    while allowance:
        above, below = program.slopes(w, gradient)
        low, high = float(above.min()), float(below.max())
        if not keeps_sum:
            low, high = min(low, 0.0), max(high, 0.0)
        if not high - low > tolerance:
            return
        allowance.settings.tell(f"SMO: violation {high - low:.1e} among {len(w):,} rows")
        size = _working_set_size(len(w), len(carried))
        if len(w) <= size:
            _solve_working_set(program, None, w, gradient, (low, high), tolerance, allowance)
            continue
        threshold = 0.0
        if keeps_sum:
            threshold = float(np.median(above[carried])) if carried.size else (low + high) / 2
        rise, fall = threshold - above, below - threshold
        # A variable that its slope holds firmly at a bound can rest for a while.
        violation = np.maximum(rise, fall)
        active = violation >= -min(2 * float(violation[violation >= 0].mean()), high - low)
        active[[above.argmin(), below.argmax()]] = True
        if np.count_nonzero(active) < max(len(w) // 2, size):
            # The more free variables, the more each new working set costs, and must achieve.
            goal = max(tolerance, (high - low) / (16 + len(carried) ** 2 / 1e5))
            _descend_on(program, active, w, gradient, goal, allowance)
            carried = np.flatnonzero(program.is_free(w))
            continue
        chosen = _working_set(rise, fall, carried, size, allowance.draws)
        goal = max(tolerance / 2, (high - low) / 8)
        _solve_working_set(program, chosen, w, gradient, (low, high), goal, allowance)
        carried = np.flatnonzero(program.is_free(w))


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


def _working_set_size(variables: int, free: int) -> int:
    """Room for the free variables and many more; or for all, if that is not much larger."""
    most = int(np.clip((budget_bytes() / 16) ** 0.5, 32, INDEX_MASK))
    size = max(640 + 3 * free // 2, min(variables // 12, 1536))
    return min(variables if variables <= 2 * size - free else size, most)


def _working_set(
    rise: Array, fall: Array, carried: Array, size: int, draws: np.random.Generator
) -> Array:
    """Variables that want to rise or fall, and the free ones, against zigzags.

    The very worst offenders tend to be neighbours, whom a few steps satisfy together. Scaling
    each violation by a random factor spreads the set over the data.
    """
    carried = draws.permutation(carried)[: 2 * size // 3]
    count, chosen = (size - len(carried)) // 2 - 1, [carried]
    luck = np.exp(-draws.standard_exponential(len(rise)).clip(max=4) * 16)
    for violation in (rise, fall):
        score = np.minimum(violation, violation * luck)
        best = np.argpartition(score, -count)[-count:]
        chosen += [best[violation[best] > -np.inf], np.array([violation.argmax()])]
    return np.unique(np.concatenate(chosen))


def _solve_working_set(
    program: DualProgram,
    chosen: Array | None,
    w: Array,
    gradient: Array,
    ends: tuple[float, float],
    tolerance: float,
    allowance: Allowance,
) -> None:
    """Run pair steps on some variables, or on all; ``ends`` are the extreme slopes."""
    feasible, taken = program.feasible, slice(None) if chosen is None else chosen
    matrix = program.block(chosen, chosen, np.float32)
    size = len(matrix)
    matrix.ravel()[:: size + 1] += program.ridge[taken]
    columns = np.array(
        [x[taken] for x in (gradient, w, feasible.lower, feasible.upper, program.width)]
    )
    if not feasible.rhs.size:
        # A variable with no cost and no bounds absorbs the sum, so that others can move alone.
        matrix = np.pad(matrix, (0, 1))
        columns = np.column_stack([columns, [0.0, 0.0, -np.inf, np.inf, 0.0]])
    # Scaling by powers of two keeps float32 in range, and bounds exact.
    curvature, spread = (
        _power_of_two(float(matrix.diagonal().max())),
        _power_of_two(ends[1] - ends[0]),
    )
    if 2**-8 <= curvature <= 2**8:
        curvature = 1.0
    else:
        matrix /= curvature
    unit = spread / curvature
    slopes, point, *limits = columns / np.array([[spread], [unit], [unit], [unit], [spread]])
    goal, steps = max(tolerance / spread, 1e-6), min(allowance.steps, 64 * size)
    allowance.steps -= dense_descent(matrix, slopes, point, *limits, goal, steps) + size // 4 + 1
    w[taken] = point[:size] * unit
    if chosen is None:
        gradient[:] = slopes[:size] * spread
    else:
        change = w[chosen] - columns[1, :size]
        moved = np.flatnonzero(change)
        gradient += program.response(None, chosen[moved], change[moved], np.float32)


def _power_of_two(value: float) -> float:
    return float(np.ldexp(1.0, np.frexp(value)[1]))
