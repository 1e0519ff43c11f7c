"""Shape constraints.

``over`` is an interval (low, high), by default the data's range, or a table of points. A shape
holds on the whole interval when the model is smooth and additive in the column. Otherwise it holds
at the training rows within the interval. ``solution.guarantees`` says which.
"""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from convexreg._data.schema import Column, as_columns
from convexreg._runtime.arrays import Array, as_floats, dense
from convexreg.constraints.base import Constraint, Rule, Setting
from convexreg.constraints.regions import Interval, Points, Region
from convexreg.constraints.shape_rule import Shape
from convexreg.constraints.spline_regions import SplineSlopes, SplineValues
from convexreg.errors import InputError
from convexreg.kernels.base import Partial
from convexreg.kernels.sites import Sites


@dataclass(frozen=True)
class _SignedDerivative(Constraint):
    column: Column
    _: KW_ONLY
    over: Any = None
    _order: ClassVar[int]
    _sign: ClassVar[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "column", as_columns([self.column])[0])
        object.__setattr__(self, "over", _own_copy(self.over))

    def bound_to(self, setting: Setting) -> Rule:
        (column,) = setting.sample.schema.numeric_positions([self.column])
        if column not in _columns_read(setting):
            raise InputError(
                f"{self!r} is about a column that neither the kernel nor the offset reads. "
                "Name a column of the model."
            )
        region = _region(setting, self.over, Partial(column, self._order), column)
        mix = -self._sign * np.eye(setting.outputs)
        return Shape(region, mix, np.zeros(len(mix))).first_rule()


class Increasing(_SignedDerivative):
    """The prediction never falls as the column grows: ∂u/∂x ≥ 0."""

    _order, _sign = 1, 1.0


class Decreasing(_SignedDerivative):
    """The prediction never rises as the column grows: ∂u/∂x ≤ 0."""

    _order, _sign = 1, -1.0


class Convex(_SignedDerivative):
    """The prediction is convex in the column: ∂²u/∂x² ≥ 0."""

    _order, _sign = 2, 1.0


class Concave(_SignedDerivative):
    """The prediction is concave in the column: ∂²u/∂x² ≤ 0."""

    _order, _sign = 2, -1.0


@dataclass(frozen=True)
class Bounded(Constraint):
    """lower ≤ u ≤ upper: on an interval if the model reads one column, and else at points."""

    lower: float | None = None
    upper: float | None = None
    _: KW_ONLY
    over: Any = None

    def __post_init__(self) -> None:
        for name, unbounded in (("lower", -np.inf), ("upper", np.inf)):
            if np.array_equal(getattr(self, name), unbounded):
                object.__setattr__(self, name, None)
        given = [limit for limit in (self.lower, self.upper) if limit is not None]
        if not given or as_floats("lower and upper", given).ndim != 1:
            raise InputError(f"Bounded needs a number as lower, as upper or as both, got {given}.")
        object.__setattr__(self, "over", _own_copy(self.over))

    def bound_to(self, setting: Setting) -> Rule:
        sides = [(s, v) for s, v in ((-1.0, self.lower), (1.0, self.upper)) if v is not None]
        mix = np.vstack([sign * np.eye(setting.outputs) for sign, _ in sides])
        limits = np.repeat([sign * limit for sign, limit in sides], setting.outputs)
        return Shape(_value_region(setting, self.over), mix, limits).first_rule()


@dataclass(frozen=True)
class NonCrossing(Constraint):
    """A lower quantile's curve never lies above a higher one's: u_s ≤ u_t for τ_s < τ_t."""

    _: KW_ONLY
    over: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "over", _own_copy(self.over))

    def bound_to(self, setting: Setting) -> Rule:
        if setting.outputs < 2:
            raise InputError(
                "NonCrossing needs several outputs, as in losses.Pinball([0.1, 0.5, 0.9])."
            )
        ranked = np.eye(setting.outputs)[setting.loss.output_order(setting.outputs)]
        mix = ranked[:-1] - ranked[1:]
        return Shape(_value_region(setting, self.over), mix, np.zeros(len(mix))).first_rule()


def _own_copy(over: Any) -> Any:
    """``over``, checked and out of the caller's reach: tuples, or a copy of an array or frame."""
    if _interval(over) is not None:
        return tuple(np.asarray(over).tolist())
    return tuple(map(tuple, over)) if isinstance(over, list | tuple) else deepcopy(over)


def _interval(over: Any) -> Array | None:
    """``over`` as (low, high), or None if it is the default or a table of points."""
    if over is None or np.ndim(over) == 2:
        return None
    ends = as_floats("over", over)
    if ends.shape != (2,) or ends[0] > ends[1]:
        raise InputError(
            f"over must be an interval (low, high) or a 2-D table of points, got {over!r}."
        )
    return ends


def _columns_read(setting: Setting) -> set[int]:
    width = setting.sample.schema.width
    return setting.kernel.columns_read(width) | setting.space.columns_read(width)


def _value_region(setting: Setting, over: Any) -> Region:
    read = _columns_read(setting)
    if len(read) == 1:
        return _region(setting, over, Partial(min(read), 0), min(read))
    if _interval(over) is not None:
        raise InputError(
            f"over={over!r} is an interval of one column, but the model reads {len(read)}. Give a "
            "table of points, or leave it out to use the training rows."
        )
    return _region(setting, over, Partial(), None)


def _region(setting: Setting, over: Any, partial: Partial, column: int | None) -> Region:
    sample, ends = setting.sample, _interval(over)
    points = sample.X if over is None or ends is not None else sample.schema.encode(over)
    if column is not None and points is sample.X:
        cells = sample.column(column)
        low, high = (cells.min(), cells.max()) if ends is None else ends
        interval = Interval(dense(sample.X[[0]])[0], partial, float(low), float(high))
        if interval.nodes(setting.kernel, setting.space):
            return _fitted_to_splines(interval, setting, cells)
        points = points[np.flatnonzero((low <= cells) & (cells <= high))]
    if not points.shape[0]:
        raise InputError(
            "This model can keep the shape only at stated points, and over holds none of the "
            "training rows. Give over a table of points."
        )
    return Points(Sites(points, partial))


def _fitted_to_splines(interval: Interval, setting: Setting, cells: Array) -> Interval:
    anchor, partial, low, high = interval.anchor, interval.partial, interval.low, interval.high
    ends = interval.at(np.array([low, high])).points
    on_spline = any(
        np.ptp(lines, axis=0).any() for lines in setting.kernel.unpenalized_values(ends)
    )
    if not on_spline or partial.order > 1:  # The kernel refuses second derivatives itself.
        return interval
    knots = np.unique(np.append(cells, [low, high]).clip(low, high))
    return (SplineSlopes if partial.order else SplineValues)(anchor, partial, low, high, knots)
