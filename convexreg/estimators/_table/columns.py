"""How each raw column becomes numbers. What is learned is plain data, so that it can be saved."""

import datetime
import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from convexreg._data import dates, numbers
from convexreg._runtime.arrays import LARGEST, Array
from convexreg.errors import InputError
from convexreg.kernels import Gaussian, Kernel, Linear, Matern

# Rarer categories than these many count as unseen.
_MOST_LEVELS = 250
# Text is read as numbers, or as dates, if this share of it is such, with more than a few values.
_READABLE_SHARE, _FEW_VALUES = 0.9, 10
# A column is compressed if that raises a normal likelihood by this many nats for each value.
_WORTH_COMPRESSING = 0.1
# New values are held within this many standard deviations, where every kernel has long faded.
_FARTHEST = 1e6
_EPOCH = pd.Timestamp("1970-01-01").as_unit("s")


@dataclass(frozen=True)
class Unused:
    name: str | int
    reason: str
    width: ClassVar[int] = 0
    direction: ClassVar[int] = 0
    is_continuous: ClassVar[bool] = False

    def with_direction(self, direction: int) -> Self:
        return self

    def encode(self, cells: pd.Series) -> Array:
        return np.zeros((len(cells), 0))

    def width_groups(self, places: list[int]) -> list[int]:
        return []

    def own_kernels(self, places: list[int], X: Array, only_term: bool) -> list[Kernel]:
        return []

    def typical(self, encoded: Array) -> Array:
        return np.zeros(0)

    def grid(self, encoded: Array, size: int) -> NoReturn:
        raise InputError(f"Column {self.name!r} has no effect: it is {self.treatment()}.")

    def treatment(self) -> str:
        return f"unused: {self.reason}"


@dataclass(frozen=True)
class Category:
    """An indicator for each level. None stands for a missing cell; any other cell has all 0."""

    name: str | int
    levels: tuple[Any, ...]
    direction: ClassVar[int] = 0
    is_continuous: ClassVar[bool] = False

    @property
    def width(self) -> int:
        return len(self.levels)

    def with_direction(self, direction: int) -> Self:
        if direction:
            raise InputError(
                f"Column {self.name!r} holds categories, which have no direction. Give it as "
                "numbers, such as its codes, or leave it out of increasing and decreasing."
            )
        return self

    def width_groups(self, places: list[int]) -> list[int]:
        """The indicators share a kernel width."""
        return places[:1] * len(places)

    def own_kernels(self, places: list[int], X: Array, only_term: bool) -> list[Kernel]:
        return [Linear().on(places)]

    def encode(self, cells: pd.Series) -> Array:
        codes, labels = _labels(cells)
        places = {level: place for place, level in enumerate(self.levels)}
        # A code such as 7 is read from one file as a number, and from another as text.
        spelled = {_spelled(level): place for level, place in places.items() if level is not None}
        found = [places.get(label, spelled.get(_spelled(label), -1)) for label in labels]
        return self.indicators(np.array(found)[codes])

    def indicators(self, places: Array) -> Array:
        levels = [np.arange(self.width)]
        encoder = OneHotEncoder(categories=levels, handle_unknown="ignore", sparse_output=False)
        return encoder.fit_transform(places[:, None])

    def typical(self, encoded: Array) -> Array:
        return np.eye(self.width)[encoded.sum(axis=0).argmax()]

    def grid(self, encoded: Array, size: int) -> tuple[Any, Array, Array]:
        """Values to show, their encodings, and the nearest of them to each row, or −1."""
        nearest = np.where(encoded.any(axis=1), encoded.argmax(axis=1), -1)
        return np.array(self.levels, dtype=object), np.eye(self.width), nearest

    def treatment(self) -> str:
        return f"{self.width} categories" + ", one for gaps" * (None in self.levels)


@dataclass(frozen=True)
class Number:
    """(asinh((x − anchor)/knee) − centre)/scale, or with no knee, ((x − anchor) − centre)/scale.

    asinh is a logarithm far from the anchor and a straight line near it, so one smooth, rising
    map serves skewed columns, zeros and outliers on either side.
    """

    name: str | int
    #: "number", or "date" or "duration", which are counted in days.
    unit: str
    low: float
    high: float
    #: The median, which stands in for a missing cell.
    fill: float
    #: Whether training cells were missing, so that a second column marks them.
    flagged: bool
    #: Texts that stood among the numbers, such as "?", and count as missing.
    gaps: tuple[str, ...]
    anchor: float
    knee: float | None
    centre: float = 0.0
    scale: float = 1.0
    #: 1 or −1 for a monotone effect, which stays level beyond the training range.
    direction: int = 0

    @property
    def width(self) -> int:
        return 1 + self.flagged

    @property
    def is_continuous(self) -> bool:
        return self.low < self.high

    def with_direction(self, direction: int) -> Self:
        return replace(self, direction=direction) if self.is_continuous else self

    def width_groups(self, places: list[int]) -> list[int]:
        return places

    def own_kernels(self, places: list[int], X: Array, only_term: bool) -> list[Kernel]:
        """Those of a term that holds this column alone, at these places of the encoded X."""
        if only_term and not self.direction:
            return [joint_kernel(places, X)]
        # One column's Gaussian has a low rank, so that any number of rows can be solved exactly.
        curved = len(np.unique(X[:, places[0]])) > 2
        value = (Gaussian() if curved else Linear()).on(places[0])
        return [value, *(Linear().on(flag) for flag in places[1:])]

    def encode(self, cells: pd.Series) -> Array:
        values, unread = _read(cells, self.unit)
        wrong = unread & ~cells.astype(str).isin(self.gaps).to_numpy() if unread.any() else unread
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(
                f"Row {row} of column {self.name!r} is {cells.iloc[row]!r}, but the training "
                f"column holds {self.unit}s. Correct that cell, or leave it empty."
            )
        _require_finite(self.name, values, math.inf)
        missing = np.isnan(values)
        both = np.column_stack([self.standardized(np.where(missing, self.fill, values)), missing])
        return both[:, : self.width]

    def standardized(self, values: Array) -> Array:
        values = values.clip(self.low, self.high) if self.direction else values
        with np.errstate(over="ignore"):
            warped = _warp(values, self.anchor, self.knee)
            return ((warped - self.centre) / self.scale).clip(-_FARTHEST, _FARTHEST)

    def typical(self, encoded: Array) -> Array:
        return np.append(self.standardized(np.array([self.fill])), 0.0)[: self.width]

    def grid(self, encoded: Array, size: int) -> tuple[Any, Array, Array]:
        """Values to show, their encodings, and the nearest of them to each row, or −1."""
        present = ~encoded[:, 1:].any(axis=1)
        seen = np.unique(encoded[present, 0])
        places = seen if len(seen) == 2 else np.linspace(seen[0], seen[-1], size)
        nearest = np.searchsorted((places[1:] + places[:-1]) / 2, encoded[:, 0])
        warped = self.centre + self.scale * places
        values = self.anchor + (self.knee * np.sinh(warped) if self.knee else warped)
        values[[0, -1]] = self.low, self.high
        shown: Any = values if self.unit == "number" else pd.to_timedelta(values, unit="D")
        shown = _EPOCH + shown.round("s").as_unit("s") if self.unit == "date" else shown
        encodings = np.column_stack([places, 0 * places])[:, : self.width]
        return shown, encodings, np.where(present, nearest, -1)

    def treatment(self) -> str:
        gaps = f"gaps {' '.join(map(repr, self.gaps[:3]))}".strip()
        notes = {
            "tails compressed": self.knee,
            f"{gaps} marked": self.flagged,
            "increasing": self.direction > 0,
            "decreasing": self.direction < 0,
        }
        return ", ".join([self.unit, *(note for note, applies in notes.items() if applies)])


Column = Unused | Category | Number


def joint_kernel(places: list[int], X: Array) -> Kernel:
    return Matern(2.5) if places == list(range(X.shape[1])) else Matern(2.5).on(places)


def learn_column(name: str | int, cells: pd.Series, weights: Array) -> Column:
    unit = _unit(cells)
    if unit is None:
        return _learn_category(name, cells)
    values, unread = _read(cells, unit)
    _require_finite(name, values, LARGEST)
    present = ~np.isnan(values)
    distinct = np.unique(values[present])
    if len(distinct) + (not present.all()) < 2:
        return Unused(name, "constant" if present.any() else "empty")
    fill = float(np.quantile(values[present], 0.5, method="inverted_cdf", weights=weights[present]))
    gaps = tuple(sorted(set(cells[unread].astype(str))))
    low, high = float(distinct[0]), float(distinct[-1])
    anchor, knee = _compression(distinct)
    warped = _warp(distinct, anchor, knee)
    size = float(np.abs(warped).max()) or 1.0  # Keeps the squares of tiny values from underflowing.
    scaler = StandardScaler().fit(warped[:, None] / size)
    column = Number(name, unit, low, high, fill, not present.all(), gaps, anchor, knee)
    return replace(
        column, centre=size * float(scaler.mean_[0]), scale=size * float(scaler.scale_[0])
    )


def _learn_category(name: str | int, cells: pd.Series) -> Column:
    codes, labels = _labels(cells)
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        _warn_of_lost_order(name, [str(label).strip() for label in labels[:-1]])
    counts = np.bincount(codes, minlength=len(labels))
    ranked = sorted(zip(labels, counts, strict=True), key=lambda pair: (-pair[1], repr(pair[0])))
    levels = list(dict.fromkeys(label for label, count in ranked[:_MOST_LEVELS] if count > 1))
    if not levels or ranked[0][1] == len(cells):
        return Unused(name, "constant" if levels else "no value occurs twice")
    declared = cells.cat.categories.tolist() if isinstance(cells.dtype, pd.CategoricalDtype) else []
    order = {_label(level): place for place, level in enumerate(declared)}
    levels.sort(key=lambda v: (v is None, order.get(v, 0), isinstance(v, str), v))
    return Category(name, tuple(levels))


def _warn_of_lost_order(name: str | int, labels: list[str]) -> None:
    """Amounts, dates and times that cannot be read for certain would pass for categories."""
    if len(labels) <= _FEW_VALUES or all(map(str.isdigit, labels)):  # Digits alone are codes.
        return
    sample = labels[:: len(labels) // 1000 + 1]
    for resembles, kind, way_out in (
        (dates.mostly_dates, "dates", "Convert it with pandas.to_datetime and its format"),
        (dates.mostly_clock_times, "times of day", "Give it as a number of hours"),
        (numbers.mostly_numbers, "numbers", "Give plain numbers, with no unit, comma or word"),
    ):
        if resembles(sample):
            example = sample[int(_read(pd.Series(sample), "number")[1].argmax())]
            warnings.warn(
                f"Column {name!r} looks like {kind}, but cells such as {example[:40]!r} are text, "
                f"so it is taken as categories, with no order. {way_out}; or, if they are "
                'categories, say so with .astype("category").',
                stacklevel=2,
            )
            return


def _labels(cells: pd.Series) -> tuple[Array, list[Any]]:
    """Each cell's place in a list of plain labels, the last of which is None for a missing one."""
    try:
        codes, distinct = pd.factorize(cells.mask(cells.isin([""])))
    except TypeError:  # A list or the like.
        codes, distinct = pd.factorize(cells.map(repr, na_action="ignore"))
    return codes % (len(distinct) + 1), [*map(_label, distinct.tolist()), None]


def _label(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    return cell if type(cell) in (bool, int, float) else str(cell)


def _spelled(label: Any) -> str | None:
    return None if label is None else str(label).removesuffix(".0")


def _unit(cells: pd.Series) -> str | None:
    """What a column counts, or None for categories."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    if cells.dtype.kind == "c":
        raise InputError(
            "Complex data not supported. Give the real and imaginary parts as columns."
        )
    if unit := {"M": "date", "m": "duration"}.get(cells.dtype.kind):
        return unit
    present = cells.dropna()
    if cells.dtype.kind in "biuf" or present.empty:
        return "number"
    if isinstance(present.iloc[0], datetime.date | np.datetime64 | pd.Period):
        return "date"
    text = present[present.map(lambda cell: isinstance(cell, str)).astype(bool)].astype(str)
    if text.str.match(r"0\d").any():  # A leading zero marks a code, such as a postal one.
        return None
    for unit in ("number", "date"):
        values, unread = _read(present, unit)
        varied = text.empty or len(np.unique(values[~np.isnan(values)])) > _FEW_VALUES
        if varied and unread.mean() <= 1 - _READABLE_SHARE:
            return unit
    return None


def _read(cells: pd.Series, unit: str) -> tuple[Array, Array]:
    """The values, NaN where there is none; and which cells hold something else."""
    native = {"number": "biuf", "date": "M", "duration": "m"}[unit]
    absent = cells.isna().to_numpy()
    if cells.dtype.kind not in native and cells.dtype.kind in "biufMm":
        return np.full(len(cells), np.nan), ~absent
    if cells.dtype.kind not in native:
        cells = cells.astype(object if unit == "number" else str).mask(absent)
        absent = absent | (cells.astype(str).str.strip() == "").to_numpy(dtype=bool, na_value=True)
    if unit == "number":
        found = pd.to_numeric(cells, errors="coerce")
    elif unit == "date":
        dates = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
        found = (dates.dt.tz_localize(None) - _EPOCH) / pd.Timedelta(days=1)
    else:
        found = pd.to_timedelta(cells, errors="coerce") / pd.Timedelta(days=1)
    values = found.to_numpy(dtype=np.float64, na_value=np.nan)
    return values, np.isnan(values) & ~absent


def _require_finite(name: str | int, values: Array, limit: float) -> None:
    if (wrong := np.abs(values) >= limit).any():
        raise InputError(
            f"Row {wrong.argmax()} of column {name!r} is {values[wrong.argmax()]:g}, which is "
            "infinite or too large. Correct that cell, or leave it empty."
        )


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
        for knee in np.quantile(distances[distances > 0], [0.1, 0.25, 0.5, 0.9]).tolist():
            slopes = span / np.hypot(knee, values - anchor)
            likelihood = np.log(slopes).mean() - math.log(np.std(_warp(values, anchor, knee)))
            if likelihood > most:
                best, most = (anchor, knee), likelihood
    return best
