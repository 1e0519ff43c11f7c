"""The argument ``over`` of a shape: its checks, and the region that it stands for."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from convexreg._data.schema import as_columns
from convexreg._formulas.partials import Partial
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import LARGEST, dense
from convexreg._shapes import boxes
from convexreg._shapes.intervals import Interval
from convexreg._shapes.regions import Points, Region
from convexreg._shapes.rule import Setting
from convexreg._shapes.spline_regions import SplineInterval
from convexreg.errors import InputError

_KINDS = "an interval (low, high), a box {column: (low, high), ...} or a 2-D table of points"


def own_copy(over: Any) -> Any:
    """``over``, checked and out of the caller's reach: tuples, a dict, or an array or frame."""
    if isinstance(over, Mapping):
        pairs = zip(as_columns(list(over)) if over else (), over.values(), strict=True)
        return {column: _ends(ends, f"over[{column!r}]") for column, ends in pairs}
    if over is None or not _is_table(over):
        return over if over is None else _ends(over, "over")
    return tuple(map(tuple, over)) if isinstance(over, list | tuple) else deepcopy(over)


def columns_read(setting: Setting) -> set[int]:
    width = setting.sample.schema.width
    return setting.kernel.columns_read(width) | setting.space.columns_read(width)


def value_region(setting: Setting, over: Any) -> Region:
    """The region of a shape on the model's values."""
    read = columns_read(setting)
    if len(read) == 1:
        return region(setting, over, Partial(min(read), 0))
    if read and isinstance(over, Mapping):
        return _box(setting, over, Partial())
    if over is None or isinstance(over, Mapping):
        return Points(Sites(setting.sample.X))
    if not _is_table(over):
        raise InputError(
            f"over={over!r} is an interval of one column, but the model reads {len(read)}. Give a "
            "box {column: (low, high), ...} or a table of points, or leave it out to use the "
            "training rows."
        )
    return region(setting, over, Partial())


def region(setting: Setting, over: Any, partial: Partial) -> Region:
    """The region of a shape on a derivative along one column."""
    sample, column = setting.sample, partial.column
    if isinstance(over, Mapping):
        low, high = _ranges(setting, over, (column,))[0]
        return _interval(setting, partial, low, high) or _box(setting, over, partial)
    if over is None or not _is_table(over):
        cells = sample.column(column)
        low, high = (cells.min(), cells.max()) if over is None else over
        found = _interval(setting, partial, float(low), float(high))
        if found:
            return found
        points = sample.X[np.flatnonzero((low <= cells) & (cells <= high))]
    else:
        points = sample.schema.encode(over)
    if not points.shape[0]:
        raise InputError(
            "This model can keep the shape only at stated points, and over holds none of the "
            "training rows. Give over a table of points, or a box {column: (low, high), ...}."
        )
    return Points(Sites(points, partial))


def _interval(setting: Setting, partial: Partial, low: float, high: float) -> Interval | None:
    """The region [low, high] of one column, or None if the shape cannot be proved on all of it.

    The proof needs a model that is additive and smooth enough in the column. Under a spline kernel
    the result is a ``SplineInterval``, with knots at both ends and at the training values between.
    """
    anchor, cells = dense(setting.sample.X[[0]])[0], setting.sample.column(partial.column)
    interval = Interval(anchor, partial, low, high)
    if not interval.nodes(setting.kernel, setting.space):
        return None
    ends = interval.along(np.array([low, high])).points
    if not any(
        np.ptp(lines, axis=0).any() for lines in setting.kernel.normal_form.unpenalized_values(ends)
    ):
        return interval
    cells = np.append(cells, [low, high])
    knots = np.unique(cells.clip(low, high))
    return SplineInterval(anchor, partial, low, high, knots, float(np.ptp(cells)))


def _box(setting: Setting, over: Mapping, partial: Partial) -> boxes.Box:
    schema, model = setting.sample.schema, (partial, setting.kernel, setting.space)
    columns = boxes.interacting(*model, schema.width)
    at_points = "or give over a table of points, or leave it out to use the training rows"
    part = boxes.unproved(*model, schema.width)
    if part:
        raise InputError(
            f"A shape cannot be proved on a box under {part}. Use Gaussian kernels, their sums and "
            f"products, and polynomials up to degree 7 on the columns it depends on; {at_points}."
        )
    if len(columns) > boxes.MOST_INPUTS:
        names = ", ".join(map(schema.label, columns[:10])) + ", ..." * (len(columns) > 10)
        advice = (
            "Use additive terms, as in kernel.on([0, 1]) + kernel.on([2, 3, 4]), so that few "
            "columns share a term with the shape's"
            if partial.order
            else "Bounds depend on every column, in additive terms too: let the model read fewer"
        )
        raise InputError(
            f"A shape can be proved on a box of up to {boxes.MOST_INPUTS} interacting inputs, and "
            f"this one depends on {len(columns)} ({names}). {advice}; {at_points}."
        )
    low, high = np.array(_ranges(setting, over, columns)).T
    return boxes.Box(dense(setting.sample.X[[0]])[0], partial, columns, low, high)


def _ranges(setting: Setting, box: Mapping, columns: tuple[int, ...]) -> list[tuple[float, float]]:
    """Each column's ends: those that the box gives, and else the data's."""
    sample = setting.sample
    given = dict(zip(sample.schema.numeric_positions(list(box)), box.values(), strict=True))
    if len(given) < len(box):
        raise InputError(f"over={box!r} names a column twice. Name each once.")
    ends = (given.get(column, sample.column(column)) for column in columns)
    return [(float(np.min(each)), float(np.max(each))) for each in ends]


def _is_table(over: Any) -> bool:
    try:
        return np.ndim(over) == 2
    except ValueError:  # A ragged list, which is then refused as an interval.
        return False


def _ends(given: Any, name: str) -> tuple[float, float]:
    try:
        ends = np.asarray(given)
    except ValueError:
        ends = np.zeros(0)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or ends[0] > ends[1]:
        kinds = _KINDS if name == "over" else "an interval (low, high)"
        raise InputError(f"{name} must be {kinds}, got {given!r}.")
    if not (np.abs(ends) < LARGEST).all():
        raise InputError(
            f"{name} must have finite ends, got {given!r}: a shape is proved on a bounded region "
            "only. Give the range in which you will predict."
        )
    return tuple(ends.tolist())
