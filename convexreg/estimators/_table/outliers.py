"""Targets so far from the others that they must be slips, such as 999 for "missing".

One of them ruins a fit under the square, Poisson or Gamma loss. A long tail is not a slip, so the
test is for a gap that the tail's own spacing cannot explain.
"""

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
    for count in range(max(int(_MOST_SHARE * len(order)), 1), 0, -1):
        tail = logs[count : count + tail_rows + 1]
        hill_index = max((tail[:-1] - tail[-1]).mean(), _LIGHTEST_TAIL)
        if logs[count - 1] - logs[count] > _GAP * hill_index:
            return np.sort(order[:count])
    return np.arange(0)


def unexplained(rows: Array, X: Array, y: Array) -> Array:
    """Those of the far rows that the features do not account for.

    A row is accounted for if its nearest neighbour is far too, or if it is the most extreme in a
    feature that moves y in its direction.
    """
    ranks = stats.zscore(stats.rankdata(X[:, np.ptp(X, axis=0) > 0], axis=0))
    correlations = stats.zscore(stats.rankdata(y)) @ ranks / len(y)
    drivers = (ranks * np.sign(correlations))[:, np.abs(correlations) > _STRONG_CORRELATION]
    slips = []
    for row in rows:
        distances = ((X - X[row]) ** 2).sum(axis=1)
        distances[row] = np.inf
        ordered = np.sign(y[row] - np.median(y)) * drivers
        is_extreme = ((ordered >= ordered[row]).sum(axis=0) <= len(rows)).any()
        if not is_extreme and distances.argmin() not in rows:
            slips.append(row)
    return np.array(slips, dtype=np.intp)
