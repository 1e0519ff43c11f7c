"""Targets so far from the others that they must be slips, such as 999 for "missing".

One of them ruins a fit under the square, Poisson or Gamma loss. A long tail is not a slip, so the
test is for a gap that the tail's own spacing cannot explain.
"""

import re

import numpy as np
from scipy import stats

from convexreg._runtime.arrays import Array

# At most this share of the rows can be slips, and smaller tables than this have none.
_MOST_SHARE, _LEAST_ROWS = 0.02, 20
# The tail's index is estimated from this many rows, and is taken to be at least that of this law.
_TAIL_ROWS, _LIGHTEST_TAIL = 20, 0.25
# A Pareto tail shows so wide a gap in about one table of exp(8) = 3,000.
_GAP = 8.0
_STRONG_CORRELATION = 0.5
# A code for "missing", such as -999 or 99.9, may fill up to this share of the rows.
_MISSING_CODE, _MOST_CODED_SHARE = re.compile(r"-?99+(\.9+)?"), 1 / 3
# Rows with one far value are judged together, by this many of them.
_ROWS_JUDGED = 25


class FarTargetWarning(UserWarning):
    """Warns of targets that seem to be slips. ``rows`` lets the command line name their lines."""

    rows: Array


def far_targets(y: Array, weights: Array) -> Array:
    """The rows beyond a gap in the distances from the median, in order."""
    distances = np.abs(y - np.median(y)) * np.sqrt(np.minimum(weights / np.median(weights), 1.0))
    order = np.argsort(-distances)[: np.count_nonzero(distances)]
    if len(order) < _LEAST_ROWS:
        return np.arange(0)
    logs = np.log(distances[order])
    tail_rows = min(_TAIL_ROWS, len(order) // 3)
    most = max(_MOST_SHARE * len(order), 1)
    farthest = y[order[0]]
    if _MISSING_CODE.fullmatch(f"{farthest:.12g}"):
        coded = float(np.count_nonzero(y == farthest))
        most = max(most, min(coded, _MOST_CODED_SHARE * len(order)))
    for count in range(int(most), 0, -1):
        tail = logs[count : count + tail_rows + 1]
        hill_index = max((tail[:-1] - tail[-1]).mean(), _LIGHTEST_TAIL)
        if logs[count - 1] - logs[count] > _GAP * hill_index:
            return np.sort(order[:count])
    return np.arange(0)


def unexplained(rows: Array, X: Array, y: Array) -> Array:
    """Those of the far rows that the features do not account for.

    A row is accounted for if its nearest neighbour is far too, or if it is the most extreme in a
    feature that moves y in its direction. Among rows with the same y, the majority decides.
    """
    ranks = stats.zscore(stats.rankdata(X[:, np.ptp(X, axis=0) > 0], axis=0))
    correlations = stats.zscore(stats.rankdata(y)) @ ranks / len(y)
    drivers = (ranks * np.sign(correlations))[:, np.abs(correlations) > _STRONG_CORRELATION]

    def is_explained(row: int) -> bool:
        distances = ((X - X[row]) ** 2).sum(axis=1)
        distances[row] = np.inf
        ordered = np.sign(y[row] - np.median(y)) * drivers
        is_extreme = ((ordered >= ordered[row]).sum(axis=0) <= len(rows)).any()
        return bool(is_extreme or distances.argmin() in rows)

    slips = []
    for value in np.unique(y[rows]):
        judged = rows[y[rows] == value][:_ROWS_JUDGED]
        if np.mean([is_explained(row) for row in judged]) <= 0.5:
            slips.append(value)
    return rows[np.isin(y[rows], slips)]
