"""Widths for the losses that have no criterion: those of the square loss on winsorized targets."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexreg._fitting.tuning.criteria import RowSet, left_out_values
from convexreg._fitting.tuning.search import TunedPoint, TuningSearch
from convexreg._fitting.tuning.smoothers import Covariance
from convexreg._runtime.arrays import Array
from convexreg.losses import Loss

# A target is clipped to this many standard deviations from its prediction by the other rows.
_OUTLIER = 3.0
#: The standard deviation of a normal variable over the median of its size.
DEVIATIONS_PER_MEDIAN = 1.4826
# After each tuning, the targets are predicted and clipped this many times.
_CLIPPINGS = 4


class Resistant(NamedTuple):
    point: TunedPoint
    #: A robust standard deviation of the noise.
    noise: float


def quantile_levels(loss: Loss) -> Array:
    """The level of each output, or the median's if the loss is not a quantile's."""
    return np.atleast_1d(getattr(loss, "quantile", 0.5))


def winsorized(y: Array) -> Array:
    """Each column, clipped to a range somewhat wider than its bulk."""
    low, high = np.quantile(y, [0.15, 0.85], axis=0)
    room = np.where(high > low, 1.5 * (high - low), np.inf)
    return y.clip(low - room, high + room)


def resistant_point(search: TuningSearch, quantiles: list[float]) -> Resistant:
    """Tunes on winsorized targets, clips them around that fit, and tunes again.

    A quantile also moves with the size of the noise, which the mean does not show. So for
    ``quantiles``, the second tuning reads targets whose mean is about that quantile.
    """
    stage = search.stages[1]
    rows = [
        task[0][: len(part.y)] for task, part in zip(search.data.tasks, stage.parts, strict=True)
    ]
    point = _tuned(search, [(at, winsorized(p.y)) for at, p in zip(rows, stage.parts, strict=True)])

    tasks, errors = [], []
    for at, part in zip(rows, stage.parts, strict=True):
        y, left_out = _clipped(part, stage.covariance(point.terms, point.theta, part.X))
        errors.append(part.y - left_out)
        sizes = np.abs(y - left_out)
        # For errors that differ only in scale, the quantile is a multiple of their mean size.
        multiples = np.quantile(errors[-1], quantiles) / (sizes.mean() or 1.0)
        targets = [y + multiple * sizes for multiple in multiples] or [y]
        tasks += [(at, target) for target in targets]
    return Resistant(_tuned(search, tasks), _deviation(np.concatenate(errors)))


def _tuned(search: TuningSearch, tasks: list[tuple[Array, Array]]) -> TunedPoint:
    return replace(search, data=replace(search.data, tasks=tasks)).run()


def _clipped(part: RowSet, covariance: Covariance) -> tuple[Array, Array]:
    """The targets clipped around their predictions by the other rows, and those predictions."""
    y = winsorized(part.y)
    for _ in range(_CLIPPINGS):
        left_out = left_out_values(replace(part, y=y), covariance)
        limit = _OUTLIER * _deviation(part.y - left_out)
        y = part.y.clip(left_out - limit, left_out + limit)
    return y, left_out


def _deviation(errors: Array) -> float:
    """A robust standard deviation: from the median error or, if that is near 0, the tail."""
    median, upper = np.quantile(np.abs(errors), [0.5, 0.9])
    return float(max(DEVIATIONS_PER_MEDIAN * median, upper / 1000)) or 1.0
