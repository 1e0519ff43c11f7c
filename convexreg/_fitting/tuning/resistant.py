"""The square loss's criterion, made to resist the outliers for which a robust loss is chosen."""

from dataclasses import replace

import numpy as np

from convexreg._fitting.tuning.criteria import left_out_values
from convexreg._fitting.tuning.search import Point, Search
from convexreg._runtime.arrays import Array

# A target is drawn in to this many standard deviations from its prediction by the other rows.
_OUTLIER = 3.0
# The standard deviation of a normal variable over the median of its size.
_DEVIATIONS_PER_MEDIAN = 1.4826
# The widths are tuned this many times, and between two the targets are drawn in this many.
_TUNINGS, _CLEANINGS = 2, 4


def fenced(y: Array) -> Array:
    """Each column, with the values far outside its bulk drawn in."""
    low, high = np.quantile(y, [0.15, 0.85], axis=0)
    room = np.where(high > low, 1.5 * (high - low), np.inf)
    return y.clip(low - room, high + room)


def resistant_point(search: Search, choose_smoothness: bool) -> tuple[Point, float]:
    """The best point for the targets with outliers drawn in, and the noise's standard deviation."""
    stage = search.stages[1]
    rows = [
        at[: len(part.y)] for (at, _), part in zip(search.evidence.tasks, stage.parts, strict=True)
    ]
    cleaned = [fenced(part.y) for part in stage.parts]
    for _ in range(_TUNINGS):
        evidence = replace(search.evidence, tasks=list(zip(rows, cleaned, strict=True)))
        point, errors = replace(search, evidence=evidence).run(choose_smoothness), []
        for number, part in enumerate(stage.parts):
            covariance, y = stage.covariance(point.terms, point.theta, part.X), cleaned[number]
            for _ in range(_CLEANINGS):
                unseen = left_out_values(replace(part, y=y), covariance)
                limit = _OUTLIER * _deviation(part.y - unseen)
                y = part.y.clip(unseen - limit, unseen + limit)
            cleaned[number] = y
            errors.append(part.y - unseen)
    return point, _deviation(np.concatenate(errors))


def _deviation(errors: Array) -> float:
    """Where most errors are all but 0, the others must set the scale."""
    median, upper = np.quantile(np.abs(errors), [0.5, 0.9])
    return float(max(_DEVIATIONS_PER_MEDIAN * median, upper / 1000)) or 1.0
