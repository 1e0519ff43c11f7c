"""Finding fine detail that a smooth fit has taken for noise.

A criterion has no gradient toward a much shorter length scale. But detail that the fit missed
leaves neighbouring rows with similar residuals, and neighbours in one or two columns are cheap to
find.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import spatial

from convexreg._runtime.arrays import Array

# Each residual is compared with this many of the next ones along a column.
_WINDOWS = 1, 2, 4, 8, 16, 32
# Pairs of columns are searched, with this many neighbours, while pairs × rows is within this limit.
_NEIGHBOURS, _MOST_PAIR_ROWS = 3, 25_000
# Detail is worth a new descent at this many standard errors, and at this correlation.
_SIGNIFICANT, _LEAST_CORRELATION = 3.5, 0.1


class Detail(NamedTuple):
    #: The correlation of neighbours' residuals, in standard errors and as it is.
    score: float
    correlation: float
    #: For each column, the distance between those neighbours, in its own units.
    lengths: tuple[tuple[int, float], ...]


def missed_detail(X: Array, residuals: Array, groups: list[list[int]]) -> Detail | None:
    """The column or pair along which neighbours' residuals are most correlated, if any clearly is.

    Pairs are tried only within each of ``groups``, the columns of one kernel.
    """
    residuals = residuals - residuals.mean()
    residuals = (residuals / (residuals.std() or 1.0)).clip(-3, 3)
    varied = {j for j in set().union(*groups) if len(np.unique(X[:, j])) > 2}
    found = [detail for j in sorted(varied) for detail in _along_column(X, residuals, j)]
    pairs = {pair for group in groups for pair in combinations(sorted(varied & {*group}), 2)}
    if len(X) > 8 * _NEIGHBOURS and len(pairs) * len(X) <= _MOST_PAIR_ROWS:
        found += [_in_plane(X, residuals, pair) for pair in pairs]
    clear = [d for d in found if d.score > _SIGNIFICANT and d.correlation > _LEAST_CORRELATION]
    return max(clear, default=None)


def _along_column(X: Array, residuals: Array, column: int) -> Iterator[Detail]:
    order = np.argsort(X[:, column], kind="stable")
    values, ordered = X[order, column], residuals[order]
    steps, sums = np.diff(values), np.cumsum(ordered)
    least = np.median(steps[steps > 0])
    for window in [each for each in _WINDOWS if 8 * each < len(X)]:
        count = (len(X) - window) * window
        correlation = ordered[:-window] @ (sums[window:] - sums[:-window]) / count
        length = max(np.median(values[window:] - values[:-window]), least)
        yield Detail(correlation * np.sqrt(count), correlation, ((column, length),))


def _in_plane(X: Array, residuals: Array, pair: tuple[int, int]) -> Detail:
    deviations = X[:, pair].std(axis=0)
    points = X[:, pair] / deviations
    distances, neighbours = spatial.KDTree(points).query(points, _NEIGHBOURS + 1)
    # Each pair of rows counts once, and no row is its own neighbour.
    rows, ranks = np.nonzero(neighbours > np.arange(len(X))[:, None])
    if not distances[:, -1].all():  # Many rows share a point, so the plane has no finer scale.
        return Detail(0.0, 0.0, ())
    correlation = np.mean(residuals[rows] * residuals[neighbours[rows, ranks]])
    lengths = np.median(distances[:, -1]) * deviations
    return Detail(
        correlation * np.sqrt(len(rows)), correlation, tuple(zip(pair, lengths, strict=True))
    )
