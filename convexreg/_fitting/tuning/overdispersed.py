"""Tuning for Poisson and Gamma targets that are overdispersed.

The criterion takes the excess for a signal of its own at each row, and interpolates. The errors at
rows that a fit did not see cannot be lowered that way, so they give the dispersion.
"""

from dataclasses import replace

import numpy as np

from convexreg._fitting.tuning.criteria import RowSet, mode
from convexreg._fitting.tuning.search import TunedPoint, TuningSearch
from convexreg._runtime.arrays import Array

# An error or a dispersion has clearly fallen once it is below this share of another.
_FALL = 0.75
_MOST_TUNINGS = 5


def point_for_counts(search: TuningSearch) -> TunedPoint:
    """Tune for counts, alternating with estimates of the dispersion from the left-out errors.

    The first estimate is that of a constant fit.
    """
    stage = search.stages[1]
    parts = stage.parts
    dispersion = _excess(parts, [part.null_fit.fitted for part in parts])
    for _ in range(_MOST_TUNINGS):
        point = _at_dispersion(search, dispersion).run()
        last = dispersion
        dispersion = _excess(parts, stage.left_out(point))
        if not dispersion < _FALL * last:
            break
    return point


def point_for_amounts(search: TuningSearch) -> TunedPoint:
    """Tune for the Gamma loss. If that overfits, try a fixed dispersion; keep the better."""
    point = search.run()
    stage = search.stages[1]
    parts = stage.parts
    left_out = stage.left_out(point)
    seen = [mode(p, stage.covariance(point.terms, point.theta, p.X), 1e-6)[0].fitted for p in parts]
    if _loss(parts, seen) >= _FALL * _loss(parts, left_out):
        return point
    dispersion = min(_pearson(parts, left_out), _pearson(parts, [p.null_fit.fitted for p in parts]))
    rival = _at_dispersion(search, dispersion).run()
    return rival if _loss(parts, stage.left_out(rival)) < _loss(parts, left_out) else point


def _at_dispersion(search: TuningSearch, dispersion: float) -> TuningSearch:
    likelihood = replace(search.data.likelihood, given_dispersion=dispersion)
    return replace(search, data=replace(search.data, likelihood=likelihood))


def _loss(parts: list[RowSet], values: list[Array]) -> float:
    pairs = zip(parts, values, strict=True)
    return float(sum(p.weights @ p.likelihood.loss.value(p.y, u) for p, u in pairs))


def _pearson(parts: list[RowSet], values: list[Array]) -> float:
    pairs = zip(parts, values, strict=True)
    squares = [p.weights * (p.y / p.likelihood.loss.mean(u) - 1) ** 2 for p, u in pairs]
    return max(float(np.mean(squares)), 1e-30)


def _excess(parts: list[RowSet], values: list[Array]) -> float:
    """The counts' dispersion: Σ squared errors / Σ means, with a floor.

    The floor is 1, or the least positive count if that is smaller. Pearson's mean of ratios would
    be dominated by one event at a row of little exposure.
    """
    squares, means, event = 0.0, 0.0, 1.0
    for part, u in zip(parts, values, strict=True):
        counts = part.weights * part.y
        expected = part.weights * part.likelihood.loss.mean(u)
        squares += ((counts - expected) ** 2).sum()
        means += expected.sum()
        event = counts[counts > 0].min(initial=event)
    return float(max(squares / means, event))
