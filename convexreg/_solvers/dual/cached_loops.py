"""The compiled solver of dual programs whose rows of K are in a ``StackedGram``'s cache.

Each round does one of three things: it asks for the rows of the worst KKT violators that are not
cached, it runs SMO on the variables whose rows are, or it takes Newton steps on the free variables.
The gradient is exact throughout, so each round refines the single precision of the one before.

A problem keeps the sum of its variables. A nu model keeps two sums, each with an intercept of its
own: that of the variables before its ``split``, and that of the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from convexreg._gram.stacked_loops import add_rows, list_support, locate
from convexreg._linalg.summation_loops import kahan_step
from convexreg._runtime.addresses import call_at
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.compilation import compiled, inner, inner_in_order, prefer_wide_vectors
from convexreg._solvers.dual.loops import centre, slopes_at
from convexreg._solvers.dual.pair_steps import INDEX_MASK

#: The columns of a problem's record: its status, its counts of pair steps and of rounds that
#: needed no new rows, the work that it may spend on Newton steps, its largest target, and then the
#: intercept of each sum.
STATUS, STEPS, ROUNDS, CREDIT, TARGET, INTERCEPTS = range(6)
RECORD_LENGTH = INTERCEPTS + 2
NEW, RUNNING, SOLVED, STUCK = range(4)
# Work is counted in visits to one variable by a pair step. This much takes a few hundredths of a
# second, after which the caller looks at the clock and at Ctrl-C.
_PAUSE = 5e7
_MOST_ROUNDS = 150
# A variable this close to a bound, as a share of its size, is there but for rounding.
_AT_BOUND = 64 * EPS
# A variable this far inside its interval, as a share of the largest, pins the intercept.
_INSIDE = 1e-6
_INFINITY = int(np.float64(np.inf).view(np.int64))


class _Variables(NamedTuple):
    """One problem's vectors, named as in ``DualProgram``."""

    w: Array
    gradient: Array
    lower: Array
    upper: Array
    width: Array
    ridge: Array
    norms: Array
    #: The objective's slope just above and just below each variable.
    above: Array
    below: Array


class _Survey(NamedTuple):
    """The state of the variables of one sum, which run from ``start`` to ``stop``."""

    start: int
    stop: int
    #: The least slope above a variable and the greatest below one: of all, and of the cached.
    low: float
    high: float
    cached_low: float
    cached_high: float
    #: Where the slopes are expected to meet, which is minus the intercept.
    middle: float
    #: The KKT violation among the cached variables, among the others, and among the free.
    cached_violation: float
    uncached_violation: float
    free_violation: float
    free: int
    #: Σ |w|·norm, and the largest norm of a free variable. Rounding errors grow with both.
    mass: float
    largest_norm: float


@compiled
def advance(
    arrays: tuple[Array, ...],
    wanted: Array,
    span: tuple[int, int],
    terms: Array,
    splits: Array,
    totals: Array,
    records: Array,
    loops: tuple[int, int, int],
) -> None:
    """Run each problem of a range until it ends or needs rows.

    ``terms`` has a column for each variable, and the rows lower, upper, width, ridge, target, norm,
    w and gradient. ``totals`` has a row for each problem, with the values of its sums. ``loops``
    are the addresses of ``dense_descent``, ``steps_keeping_sums`` and a ``step_loop``.
    """
    cache, bounds, work = arrays[0], arrays[4], 0.0
    for problem in range(span[0], span[1]):
        record, own = records[problem], slice(bounds[problem], bounds[problem + 1])
        if record[STATUS] >= SOLVED:
            continue
        size, split = bounds[problem + 1] - bounds[problem], splits[problem]
        starts, scratch = np.empty((4, size), np.int64), np.empty((3, size + 2))
        chosen, change, missing = starts[2], scratch[2][:size], scratch[2][size:]
        box = terms[0][own], terms[1][own], terms[2][own], terms[3][own]
        v = _Variables(terms[6][own], terms[7][own], *box, terms[5][own], scratch[0], scratch[1])
        first_group = locate(arrays, problem, starts)
        cached = starts[3][: _list_cached(starts)]
        cut = _count_before(cached, split)
        moved = 0
        if record[STATUS] == NEW:
            _fill(v, 0, split, totals[problem, 0])
            _fill(v, split, size, totals[problem, -1])
            moved = list_support(arrays, problem, v.w, chosen, change)
            if _request(arrays, problem, first_group, chosen[:moved], wanted):
                continue
            _start_gradient(v, terms[4][own], record)
        while True:
            add_rows(cache, starts, first_group, chosen[:moved], change, v.gradient)
            one = _survey(v, starts, cached[:cut], 0, split)
            two = _survey(v, starts, cached[cut:], split, size)
            record[INTERCEPTS] = -centre(one.low, one.high)
            record[INTERCEPTS + 1] = -centre(two.low, two.high)
            largest = max(one.largest_norm, two.largest_norm)
            noise = 4 * EPS * (largest * (one.mass + two.mass) + record[TARGET])
            is_optimal = max(one.high - one.low, two.high - two.low) <= noise
            if is_optimal or not record[ROUNDS] < _MOST_ROUNDS or len(cached) > INDEX_MASK:
                is_solved = is_optimal and _pins_intercepts(v, cached, cut, one, two)
                record[STATUS] = SOLVED if is_solved else STUCK
                break
            if work > _PAUSE:
                break
            violation = max(one.cached_violation, two.cached_violation)
            outside = max(one.uncached_violation, two.uncached_violation)
            if violation <= noise / 2 or outside > 1.5 * violation:
                for found in (one, two):
                    count = _draw_violators(v, starts, found, 20 + len(cached) // 5, change)
                    _request(arrays, problem, first_group, chosen[:count], wanted)
                break

            record[ROUNDS] += 1 if outside < violation / 2 else 0.25
            free = one.free + two.free
            newton_cost = free**2 * (6 + free / 6)
            # Newton steps pay once the free variables are known, and are the worst violators.
            is_settled = outside < violation / 2 < 2 * max(one.free_violation, two.free_violation)
            if is_settled and record[CREDIT] > newton_cost / 2:
                count = _choose_free(v, cached, chosen)
                part, hessian, unit = np.empty((5, count)), np.empty((2, count, count)), 1.0
                _copy_out(v, chosen[:count], one, two, 1.0, unit, part)
                _gather(cache, starts, first_group, chosen[:count], v.ridge, 1.0, hessian[0])
                missing[0] = _missing(v.w[:split], totals[problem, 0])
                missing[1] = _missing(v.w[split:], totals[problem, -1])
                most = 8 + int(record[CREDIT] / count**2 / 2)
                steps = call_at(loops[1], (hessian, part, one.free, missing, most))
                record[CREDIT] = 0.0
                work += newton_cost + 4 * steps * count**2
            else:
                in_first = _choose_active(v, cached[:cut], one, violation, chosen)
                count = in_first + _choose_active(
                    v, cached[cut:], two, violation, chosen[in_first:]
                )
                part, block = np.empty((5, count)), np.empty((count, count), np.float32)
                # Scaling by powers of two keeps float32 in range, and the bounds exact.
                slope = 2.0 ** math.frexp(violation)[1]
                curvature = 2.0 ** math.frexp(_largest_diagonal(v, chosen[:count]))[1]
                unit = slope / curvature
                _copy_out(v, chosen[:count], one, two, slope, unit, part)
                _gather(cache, starts, first_group, chosen[:count], v.ridge, 1 / curvature, block)
                goal = max(violation / 2000, outside / 4, noise / 2) / slope
                vectors = part[0], part[1], part[2], part[3], part[4]
                options = goal, 32 * count + 256, np.bool_(True), in_first, loops[2]
                steps = call_at(loops[0], (block, *vectors, *options))
                cost = steps * (count + 64) + count**2
                record[STEPS] += steps
                record[CREDIT] += cost
                work += cost
            moved = _copy_in(v, chosen[:count], part[1], unit, change)
            work += moved * size


@inner
def _is_cached(starts: Array, k: int) -> bool:
    return (starts[0, k] | starts[1, k]) >= 0  # type: ignore[no-any-return]


@inner
def _list_cached(starts: Array) -> int:
    """List the variables whose rows are cached in ``starts[3]``, and give their count."""
    count = 0
    for k in range(starts.shape[1]):
        starts[3, count] = k
        count += _is_cached(starts, k)
    return count


@inner
def _count_before(rising: Array, end: int) -> int:
    count = 0
    for k in rising:
        count += k < end
    return count


@inner
def _fill(v: _Variables, start: int, stop: int, total: float) -> None:
    """Give a range of w this sum, as LIBSVM does: one variable after another crosses its box.

    The first variables end up the highest.
    """
    for k in range(start, stop):
        origin = v.lower[k] if total > 0 else v.upper[k]
        at_bound = total != 0 and v.width[k] == v.ridge[k] == 0 and abs(origin) < np.inf
        v.w[k] = origin if at_bound else min(max(v.lower[k], 0.0), v.upper[k])
    missing = _missing(v.w[start:stop], total)
    if not missing:
        return
    rising = missing > 0
    for turn in range(stop - start):
        k = start + turn if rising else stop - 1 - turn
        origin, end = v.w[k], v.upper[k] if rising else v.lower[k]
        if abs(missing) > abs(end - origin):
            missing -= end - origin
            v.w[k] = end
            continue
        # The running sum has gathered rounding errors. Those of the total must not free a variable.
        wanted = min(max(origin + _missing(v.w[start:stop], total), v.lower[k]), v.upper[k])
        rounding = 0.0
        for other in v.w[start:stop]:
            rounding += 4 * EPS * abs(other)
        v.w[k] = end if abs(wanted - end) < rounding else wanted
        v.w[k] = origin if abs(wanted - origin) < rounding else v.w[k]
        return


@inner
def _start_gradient(v: _Variables, target: Array, record: Array) -> None:
    """The gradient without K·w."""
    record[STATUS] = RUNNING
    for k in range(len(v.w)):
        record[TARGET] = max(record[TARGET], abs(target[k]))
        v.gradient[k] = v.ridge[k] * v.w[k] - target[k]


@inner
def _ordered(bits: int) -> int:
    """Turns a float's bits into an integer in the same order, and back."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@inner
def _uncached_slopes(v: _Variables, starts: Array, start: int, stop: int) -> tuple[float, float]:
    """Write the slopes of a range, and give the extremes among those that are not cached."""
    prefer_wide_vectors()
    low, high = _INFINITY, ~_INFINITY  # Only for integers does min vectorize.
    for k in range(max(start, 0), stop):
        above, below = slopes_at(v.w[k], v.gradient[k], v.lower[k], v.upper[k], v.width[k])
        v.above[k], v.below[k] = above, below
        absent = not _is_cached(starts, k)
        low = min(low, _ordered(np.float64(above if absent else np.inf).view(np.int64)))
        high = max(high, _ordered(np.float64(below if absent else -np.inf).view(np.int64)))
    return np.int64(_ordered(low)).view(np.float64), np.int64(_ordered(high)).view(np.float64)


@inner
def _survey(v: _Variables, starts: Array, cached: Array, start: int, stop: int) -> _Survey:
    far_low, far_high = _uncached_slopes(v, starts, start, stop)
    cached_low, cached_high, free_low, free_high = np.inf, -np.inf, np.inf, -np.inf
    free, mass, largest_norm = 0, 0.0, 0.0
    for k in cached:
        cached_low, cached_high = min(cached_low, v.above[k]), max(cached_high, v.below[k])
        mass += abs(v.w[k]) * v.norms[k]
        if v.above[k] == v.below[k]:
            free_low, free_high = min(free_low, v.above[k]), max(free_high, v.above[k])
            largest_norm = max(largest_norm, v.norms[k])
            free += 1
    low, high = min(cached_low, far_low), max(cached_high, far_high)
    if free:
        middle = (free_low + free_high) / 2
    elif cached_high - cached_low > -np.inf:
        middle = (cached_low + cached_high) / 2
    else:
        middle = (low + high) / 2
    if low < high:
        middle = min(max(middle, low), high)
        outside = max(middle - far_low, far_high - middle)
    else:
        middle, outside = centre(low, high), 0.0
    violations = cached_high - cached_low, outside, free_high - free_low
    extremes = low, high, cached_low, cached_high
    return _Survey(start, stop, *extremes, middle, *violations, free, mass, largest_norm)


@inner
def _pins_intercepts(v: _Variables, cached: Array, cut: int, one: _Survey, two: _Survey) -> bool:
    """Whether the middle of each sum's slopes is the intercept that ``solve`` would choose."""
    if two.start == two.stop:
        return _shows_range(v, cached)
    is_bounded = max(one.low - one.high, two.low - two.high) < np.inf
    return is_bounded and _shows_range(v, cached[:cut]) and _shows_range(v, cached[cut:])


@inner
def _shows_range(v: _Variables, cached: Array) -> bool:
    """Whether the intercept is reliable: False if all free variables nearly touch a bound."""
    inside, largest = 0.0, 0.0
    for k in cached:
        to_kink = abs(v.w[k]) if v.width[k] else np.inf
        inside = max(inside, min(v.w[k] - v.lower[k], v.upper[k] - v.w[k], to_kink))
        largest = max(largest, abs(v.w[k]))
    return not 0 < inside < _INSIDE * largest


@inner
def _draw_violators(v: _Variables, starts: Array, found: _Survey, quota: int, odds: Array) -> int:
    """List about ``quota`` uncached violators in each direction in ``starts[2]``; gives the count.

    The worst violators are neighbours, so others are drawn too, by systematic sampling with odds in
    proportion to the squared violation.
    """
    drawn, count = starts[2], 0
    if not found.high > found.low:
        return 0
    for falling in range(2):
        first = end = count
        for k in range(found.start, found.stop):
            excess = v.below[k] - found.middle if falling else found.middle - v.above[k]
            if excess >= 0 and not _is_cached(starts, k) and end < len(drawn):
                drawn[end] = k
                odds[end] = (excess / (found.high - found.low)) ** 2 + EPS
                end += 1
        worst, total = first, 0.0
        for i in range(first, end):
            total += odds[i]
            worst = i if odds[i] > odds[worst] else worst
        position = 0.5
        for i in range(first, end):
            position += odds[i] * (quota / total)
            if position >= 1 or i == worst or end - first <= quota:
                drawn[count] = drawn[i]
                count += 1
                position -= int(position)
    return count


@inner
def _request(
    arrays: tuple[Array, ...], problem: int, first_group: int, variables: Array, wanted: Array
) -> bool:
    """Mark in ``wanted`` the entries of K that these variables need; say if the cache lacks any.

    A problem has two groups of rows, one for each class. ``first_group`` is the size of the first.
    """
    _, locations, bounds, groups, _ = arrays
    first, second = groups[problem, 0], groups[problem, 1]
    lacking = False
    for k in variables:
        row = bounds[first] + k if k < first_group else bounds[second] + k - first_group
        for group in (first, second):
            if locations[group, row] < 0:
                wanted[group, row] = lacking = True
    return lacking


@inner
def _choose_free(v: _Variables, cached: Array, chosen: Array) -> int:
    count = 0
    for k in cached:
        chosen[count] = k
        count += v.above[k] == v.below[k]
    return count


@inner
def _choose_active(
    v: _Variables, cached: Array, found: _Survey, violation: float, chosen: Array
) -> int:
    """Shrinking: leave out the variables that their slope holds firmly at a bound.

    A sum that is solved for now keeps those that the other's steps may soon disturb.
    """
    ceiling, floor = found.middle + violation / 10, found.middle - violation / 10
    if found.cached_violation == violation:
        ceiling, floor = min(found.cached_high, ceiling), max(found.cached_low, floor)
    count = 0
    for k in cached:
        chosen[count] = k
        count += (v.above[k] <= ceiling) | (v.below[k] >= floor)
    return count


@inner
def _largest_diagonal(v: _Variables, chosen: Array) -> float:
    largest = 0.0
    for k in chosen:
        largest = max(largest, v.norms[k] ** 2 + v.ridge[k])
    return largest


@inner_in_order
def _missing(w: Array, total: float) -> float:
    """total − Σ w by Kahan's summation, since the errors of many equal terms all lean one way."""
    excess = 0.0
    for k in range(len(w)):
        total, excess = kahan_step(total, excess, -w[k])
    return total


@inner
def _gather(
    cache: Array,
    starts: Array,
    first_group: int,
    chosen: Array,
    ridge: Array,
    factor: float,
    out: Array,
) -> None:
    """out = factor·(K + diag(ridge))[chosen][:, chosen], for rising numbers."""
    first = _count_before(chosen, first_group)
    for i in range(len(chosen)):
        row, left, right = out[i], starts[0, chosen[i]], starts[1, chosen[i]] - first_group
        for j in range(i + 1):  # Reading the cache is what takes the time.
            at = np.uint64((left if j < first else right) + chosen[j])
            row[j] = out[j, i] = factor * cache[at]
        row[i] += factor * ridge[chosen[i]]


@inner
def _copy_out(
    v: _Variables, chosen: Array, one: _Survey, two: _Survey, slope: float, unit: float, part: Array
) -> None:
    """Fill the rows gradient, w, lower, upper and width, in units of ``slope`` and ``unit``."""
    for i in range(len(chosen)):
        k = chosen[i]
        part[0, i] = (v.gradient[k] - (one.middle if k < one.stop else two.middle)) / slope
        part[1, i] = v.w[k] / unit
        part[2, i] = v.lower[k] / unit
        part[3, i] = v.upper[k] / unit
        part[4, i] = v.width[k] / slope


@inner
def _copy_in(v: _Variables, chosen: Array, values: Array, unit: float, change: Array) -> int:
    """Store new values of w. ``chosen`` and ``change`` then list those that moved, and how."""
    moved = 0
    for i in range(len(chosen)):
        k, new = chosen[i], values[i] * unit
        near = _AT_BOUND * max(abs(new), abs(v.w[k]))
        new = 0.0 if abs(new) < near else new
        new = v.lower[k] if new < v.lower[k] + near else new
        new = v.upper[k] if new > v.upper[k] - near else new
        if new != v.w[k]:
            chosen[moved], change[moved] = k, new - v.w[k]
            v.gradient[k] += v.ridge[k] * change[moved]
            v.w[k] = new
            moved += 1
    return moved
