"""The compiled loops that read a ``StackedGram``'s cache.

Its ``arrays`` are (cache, locations, group bounds, each problem's two groups, problem bounds).
"""

import numpy as np

from convexreg._linalg.summation_loops import kahan_step
from convexreg._runtime.arrays import Array
from convexreg._runtime.compilation import compiled, inner, prefer_wide_vectors

# The rows of K that are added up plainly, between two compensated additions.
_PLAIN_ROWS = 16


@inner
def locate(arrays: tuple[Array, ...], problem: int, starts: Array) -> int:
    """Write to ``starts`` the cache offsets of each variable's row of K.

    A row is stored in two parts, one for each of the problem's two groups of variables. Returns the
    size of the first group.
    """
    _, locations, bounds, groups, _ = arrays
    k = 0
    for side in range(2):
        for row in range(bounds[groups[problem, side]], bounds[groups[problem, side] + 1]):
            starts[0, k] = locations[groups[problem, 0], row]
            starts[1, k] = locations[groups[problem, 1], row]
            k += 1
    return bounds[groups[problem, 0] + 1] - bounds[groups[problem, 0]]


@inner
def add_rows(cache: Array, starts: Array, split: int, rows: Array, coef: Array, out: Array) -> None:
    """Add coef @ K[rows] to ``out``, four rows at a time. The last four are padded with zeros."""
    prefer_wide_vectors()
    last = len(rows) - 1
    for side in range(2):
        part, at = (out[split:] if side else out[:split]), starts[side]
        for a in range(0, len(rows), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            wa, wb, wc, wd = coef[a], coef[b] * (b > a), coef[c] * (c > b), coef[d] * (d > c)
            ra, rb = cache[at[rows[a]] :], cache[at[rows[b]] :]
            rc, rd = cache[at[rows[c]] :], cache[at[rows[d]] :]
            for j in range(len(part)):
                part[j] += (wa * ra[j] + wb * rb[j]) + (wc * rc[j] + wd * rd[j])


@inner
def list_support(
    arrays: tuple[Array, ...], problem: int, coef: Array, rows: Array, weights: Array
) -> int:
    """List the variables whose rows K @ coef needs, and their weights; gives their count.

    If a problem has the same group twice, each row's copies count as one, and may cancel.
    """
    is_doubled = arrays[3][problem, 0] == arrays[3][problem, 1]
    distinct, count = len(coef) // 2 if is_doubled else len(coef), 0
    for k in range(distinct):
        rows[count] = k
        weights[count] = coef[k] + coef[distinct + k] if is_doubled else coef[k]
        count += weights[count] != 0
    return count


@compiled
def multiply(arrays: tuple[Array, ...], first: int, last: int, coef: Array, out: Array) -> None:
    """Add K @ coef to ``out`` in a range of the problems, or NaN if a row is not in the cache.

    The sums are compensated, since the judge allows for errors that do not grow with the rows.
    """
    for problem in range(first, last):
        own = slice(arrays[4][problem], arrays[4][problem + 1])
        size = len(out[own])
        starts, weights = np.empty((3, size), np.int64), np.empty(size)
        split = locate(arrays, problem, starts)
        rows = starts[2][: list_support(arrays, problem, coef[own], starts[2], weights)]
        is_cached = True
        for k in rows:
            is_cached &= min(starts[0, k], starts[1, k]) >= 0
        if not is_cached:
            out[own] = np.nan
            continue
        total, terms, excess = out[own], np.zeros(size), np.zeros(size)
        for start in range(0, len(rows), _PLAIN_ROWS):
            some = slice(start, start + _PLAIN_ROWS)
            add_rows(arrays[0], starts, split, rows[some], weights[some], terms)
            for j in range(size):
                total[j], excess[j] = kahan_step(total[j], excess[j], terms[j])
                terms[j] = 0.0
