"""Columns of numbers, dates and durations as features."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from convexreg._data.cells import Context, ValueReader
from convexreg._runtime.arrays import LARGEST, Array
from convexreg.estimators._table.columns import DIRECTION_NOTES, Column, Encoded, Grid
from convexreg.estimators._table.cycles import Cycle, cycles_shown

# A column is compressed if that raises a normal likelihood by this many nats for each value.
_WORTH_COMPRESSING = 0.1
# A knee is at least this share of the column's range, so that nothing overflows.
_LEAST_KNEE = 1e-100
#: New values are held within this many standard deviations, so that nothing overflows.
FARTHEST = 1e6
# An effect is shown at this many points: of one column, of one with cycles, and of each of a pair.
_POINTS, _POINTS_WITH_CYCLES, _POINTS_IN_PAIR = 100, 1000, 30


@dataclass(frozen=True)
class Number(Column):
    """(asinh((x − anchor)/knee) − centre)/scale, or with no knee, ((x − anchor) − centre)/scale.

    asinh is a logarithm far from the anchor and a straight line near it, so one smooth, rising
    map serves skewed columns, zeros and outliers on either side. An indicator of gaps and the
    features of a date's cycles come after it.
    """

    name: str | int
    reader: ValueReader
    centre: float = 0.0
    scale: float = 1.0
    low: float = 0.0
    high: float = 0.0
    #: The median, which stands in for a missing cell.
    fill: float = 0.0
    #: Whether training cells were missing, so that a second feature marks them.
    flagged: bool = False
    anchor: float = 0.0
    knee: float | None = None
    direction: int = 0
    cycles: tuple[Cycle, ...] = ()

    @property
    def blocks(self) -> list[tuple[str, int]]:
        trend = "dates" if self.reader.unit == "date" else "numbers"
        cycles = [(cycle.name, cycle.width) for cycle in self.cycles]
        return [(trend, 1)] * (2 if self.flagged else 1) + cycles

    @property
    def is_continuous(self) -> bool:
        return self.low < self.high

    def with_direction(self, direction: int) -> Self:
        if not (direction and self.is_continuous):
            return self
        return replace(self, direction=direction, cycles=())

    def encode(self, cells: pd.Series, context: Context) -> Encoded:
        values = self.reader.settled(cells, context).values(cells)
        missing = np.isnan(values)
        values = np.where(missing, self.fill, values)
        ignorance = self._extrapolation(values) + (0.0 if self.flagged else missing)
        return Encoded(self._features(values, missing), ignorance)

    def shares(self, encoded: Array, weights: Array) -> Array:
        """A histogram on evenly spaced encoded values, or on the two that occur."""
        present = encoded[:, 1] == 0 if self.flagged else np.ones(len(encoded), bool)
        values = encoded[present, 0]
        points = self._spaced(2 if len(np.unique(values)) == 2 else _POINTS)
        nearest = np.searchsorted((points[1:] + points[:-1]) / 2, values)
        return np.bincount(nearest, weights[present], len(points))

    def typical(self, shares: Array) -> Array:
        return self._features(np.array([self.fill]), np.zeros(1))[0]

    def grid(self, shares: Array, alone: bool) -> Grid:
        size = len(shares)
        if not alone:
            size = min(size, _POINTS_IN_PAIR)
        elif self.cycles:
            size = _POINTS_WITH_CYCLES
        warped = self.centre + self.scale * self._spaced(size)
        values = self.anchor + (self.knee * np.sinh(warped) if self.knee else warped)
        if self.cycles and all(cycle.name != "day" for cycle in self.cycles):
            values = np.unique(self.low + np.rint(values - self.low))  # Whole days, as in the data.
        values[[0, -1]] = self.low, self.high
        # The histogram, moved onto these points.
        cumulative = np.append(0.0, np.cumsum(shares))
        edges = np.linspace(0, len(shares), len(values) + 1)
        moved = np.diff(np.interp(edges, np.arange(len(cumulative)), cumulative))
        features = self._features(values, np.zeros(len(values)))
        return Grid(self.reader.to_dtype(values), features, moved)

    def treatment(self) -> str:
        notes = [self.reader.unit]
        if self.knee:
            notes.append("tails compressed")
        if self.flagged:
            notes.append(" ".join(["gaps", *map(repr, self.reader.gaps[:3]), "marked"]))
        if self.cycles:
            notes.append("cycles of the " + " and ".join(cycle.name for cycle in self.cycles))
        return ", ".join(notes + DIRECTION_NOTES[self.direction])

    def _features(self, values: Array, missing: Array) -> Array:
        flag = [missing] if self.flagged else []
        cycles = [cycle.encode(values) for cycle in self.cycles]
        return np.column_stack([self._standardized(values), *flag, *cycles])

    def _standardized(self, values: Array) -> Array:
        if self.direction:  # A monotone effect stays level beyond the training range.
            values = values.clip(self.low, self.high)
        with np.errstate(over="ignore"):
            return (_warp(values, self.anchor, self.knee) - self.centre) / self.scale

    def _extrapolation(self, values: Array) -> Array:
        """The extra uncertainty of values beyond the training range, which grows with distance.

        The model's own standard error is trusted for one length of the training range. A monotone
        column's features do not move beyond that range, so its standard error cannot be.
        """
        with np.errstate(over="ignore"):
            beyond = np.maximum(self.low - values, values - self.high)
            lengths = beyond / (self.high - self.low or math.inf)
        trusted = 0.0 if self.direction else 1.0
        # For a straight effect, a 90 % interval then holds both its levelling off and its going on.
        return 3 * (lengths - trusted).clip(0, FARTHEST) ** 2

    def _spaced(self, size: int) -> Array:
        first, last = self._standardized(np.array([self.low, self.high]))
        return np.linspace(first, last, size)


def learn_number(name: str | int, reader: ValueReader, cells: pd.Series, weights: Array) -> Number:
    values = reader.values(cells, LARGEST)
    present = ~np.isnan(values)
    distinct = np.unique(values[present])
    fill = float(np.quantile(values[present], 0.5, method="inverted_cdf", weights=weights[present]))
    anchor, knee = _compression(distinct)
    centre, scale = moments(_warp(distinct, anchor, knee))
    return Number(
        name,
        reader,
        float(centre),
        float(scale),
        low=float(distinct[0]),
        high=float(distinct[-1]),
        fill=fill,
        flagged=not present.all(),
        anchor=anchor,
        knee=knee,
        cycles=cycles_shown(reader.unit, distinct),
    )


def moments(values: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation; 1 for that of a constant."""
    size = np.abs(values).max(axis=0)
    unit = np.ldexp(1.0, np.frexp(size)[1])  # Keeps the squares of tiny values from underflowing.
    spread = (values / unit).std(axis=0) * unit
    return values.mean(axis=0), np.where(spread > 1e-14 * size, spread, 1.0)


def _warp(values: Array, anchor: float, knee: float | None) -> Array:
    return values - anchor if knee is None else np.arcsinh((values - anchor) / knee)


def _compression(distinct: Array) -> tuple[float, float | None]:
    """The anchor and knee that make the distinct values likeliest under a normal law.

    Distinct values, since a heap of equal ones would draw the knee down to nothing.
    """
    values = distinct[np.unique(np.linspace(0, len(distinct) - 1, 2000).round().astype(int))]
    middle, span = float(np.median(values)), float(np.ptp(values))
    best: tuple[float, float | None] = middle, None
    if len(values) < 5:
        return best
    most = _WORTH_COMPRESSING + 2 / len(values) - math.log(np.std((values - middle) / span))
    for anchor in (float(values[0]), middle, float(values[-1])):
        distances = np.abs(values - anchor)
        for knee in np.quantile(
            distances[distances > _LEAST_KNEE * span], [0.1, 0.25, 0.5, 0.9]
        ).tolist():
            slopes = span / np.hypot(knee, values - anchor)
            likelihood = np.log(slopes).mean() - math.log(np.std(_warp(values, anchor, knee)))
            if likelihood > most:
                best, most = (anchor, knee), likelihood
    return best
