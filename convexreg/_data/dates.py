"""Dates, periods and times as people write them. pandas parses; this module picks the formats."""

import re
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from convexreg._data.cells import Context, Convention, ValueReader, sample
from convexreg._data.numbers import symbol_of
from convexreg._data.schema import is_real
from convexreg._runtime.arrays import Array

_EPOCH = pd.Timestamp("1970-01-01").as_unit("s")
_DAY = pd.Timedelta(days=1).as_unit("s")
_MICROSECONDS_A_DAY = 86_400e6
# Codes such as 7031-2 parse as months. Only texts of the years 1600 to 2200 resemble dates.
_PLAUSIBLE_DAYS = (-370 * 365, 230 * 365)

_QUARTERS = {"1": "jan", "2": "apr", "3": "jul", "4": "oct"}
#: 20240131, as text or as a number.
COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\.0)?")
_CLOCK = r"\d+:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[ap]\.?m\.?)?|\d\d?\s?[ap]\.?m\.?"
_TIME = rf"-?(?:{_CLOCK})|-?\d+ days?(?:,? \+?(?:{_CLOCK}))?|(?:\d+ ?(?:h|min|m|s) ?){{2,3}}"
_DATE_AND_TIME = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>.{5,30}?)"
    rf"(?:(?:t|,? +(?:at )?)(?P<clock>{_CLOCK}) ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d:?\d\d)?)?$"
)


def _season(match: re.Match[str]) -> str:
    """Rewrite a season or fiscal year such as 2012-13 as December of its first year."""
    is_season = int(match[3]) == (int(match[2]) + 1) % 100 and not 1 <= int(match[3]) <= 12
    return f"{match[1]} 12" if is_season else match[0]


# These leave a date as words and numbers with one space between them, and a year of four digits.
_DATE_REWRITES: dict[str, Any] = {
    r"(?<=\d)(?:st|nd|rd|th)\b(?: of)?": "",
    r"\b([a-z]{3})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)\b": r"\1",  # A month's full name.
    r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$": r"\1",  # How pandas prints a week.
    r"^(\d{4})-?w(\d\d)$": r"\1 w\2 1",
    r"^(\d{4})[-/ ]*(q[1-4])$": r"\2 \1",
    r"^q([1-4])[-/ ']*(\d+)$": lambda match: f"1 {_QUARTERS[match[1]]} {match[2]}",
    r"^(\d\d(\d\d))[-/](\d\d)$": _season,
    r"^([a-z]{3})(?:-| ?')(\d\d)$": r"1 \1 \2",  # A spreadsheet's Jan-24.
    r"^(\d\d?)([a-z]{3})(\d+)$": r"\1 \2 \3",
    r"[-/.,\s年月日]+|(?<=\d)m(?=\d)": " ",
    # A year of two digits lies in 1940 to 2039.
    r"^(\w{1,3} \w{1,3}) (\d\d)$": lambda match: f"{match[1]} {(int(match[2]) - 40) % 100 + 1940}",
}
# No text fits two formats, so one column may mix them. Only the order of 01 02 2024 is a choice.
_FORMATS = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%G w%V %u"]
_FORMATS += ["%Y %m", "%m %Y", "%b %Y", "%Y %b"]
# These leave a time as pandas reads it: 3 pm becomes 15:00:00.
_TIME_REWRITES: dict[str, Any] = {
    r"^(-?\d+)(?=\s?[ap])": r"\1:00",
    r"^(-?\d+:\d\d)(?!:)": r"\1:00",
    r"^(\d+)(\S+)\s?a\.?m\.?": lambda match: f"{int(match[1]) % 12}{match[2]}",
    r"^(\d+)(\S+)\s?p\.?m\.?": lambda match: f"{int(match[1]) % 12 + 12}{match[2]}",
}


@dataclass(frozen=True)
class DateReader(ValueReader):
    """Reads dates. A period is its first day, and a time with no zone is taken for UTC."""

    unit: ClassVar[str] = "date"
    dtype_kinds: ClassVar[str] = "M"
    conventions: ClassVar = {True: "with the day first", False: "with the month first"}
    dependent: ClassVar = re.compile(r"^\s*(?:\D+ )?\d\d?[-/. ]+\d\d?[-/. ]+\d\d")

    @classmethod
    def resembles(cls, cells: list[Any]) -> Array:
        cells = ["" if symbol_of(cell) == "" else cell for cell in cells]
        days = np.fmax(*(cls(convention=order).parse(cells) for order in cls.conventions))
        is_text = np.array([isinstance(cell, str) for cell in cells], dtype=bool)
        is_plausible = (_PLAUSIBLE_DAYS[0] < days) & (days < _PLAUSIBLE_DAYS[1])
        return np.where(is_text, is_plausible, ~np.isnan(days))

    def settled(self, cells: pd.Series, context: Context) -> Self:
        """Refuses dates such as 24-01-31, 24-02-15, ... that seem to begin with a short year."""
        if context.stated.get(self.unit, self.convention) is None and cells.dtype.kind == "O":
            texts = _texts(sample(cells, 500))
            texts = texts[texts.str.match(self.dependent)]
            parts = texts.str.extract(r"^(\d\d)\D\d\d\D([0-2]\d|3[01])\b")
            firsts, lasts = parts.nunique()
            if parts.notna().all(axis=None) and lasts > max(firsts, 12):
                cause = "may begin with its year, which would need four digits"
                raise self.doubt(cells, texts.iloc[0], cause)
        return super().settled(cells, context)

    def parse(self, cells: list[Any]) -> Array:
        texts = _texts(cells)
        # pandas would take "today" and "now" from the clock, so a date must have digits.
        dated = texts[texts.str.contains(r"\d\d")]
        days = _days(dated, "ISO8601")
        if days.hasnans:
            days = days.fillna(_written_days(dated[days.isna()], bool(self.convention)))
        return days.reindex(texts.index).to_numpy()

    def from_dtype(self, cells: pd.Series) -> Array:
        return _days(cells).to_numpy()

    def to_dtype(self, values: Array) -> Array:
        return np.rint(values * _MICROSECONDS_A_DAY).astype("datetime64[us]")

    def presumed(self, cells: pd.Series, unclear: list[str], context: Context) -> Convention:
        cause = "may have the day or the month first, and no other date shows which"
        raise self.doubt(cells, unclear[0], cause)


@dataclass(frozen=True)
class TimeReader(ValueReader):
    """Durations, and times of day as the time since midnight."""

    unit: ClassVar[str] = "duration"
    dtype_kinds: ClassVar[str] = "m"
    convention: None = field(default=None, init=False)

    @classmethod
    def resembles(cls, cells: list[Any]) -> Array:
        return _texts(cells).str.fullmatch(_TIME, case=False).to_numpy(dtype=bool)

    def parse(self, cells: list[Any]) -> Array:
        texts = _texts(cells).str.lower()
        if (texts.str.count(":") == 2).any():
            # Beside 1:02:30, the cell 58:10 is minutes and seconds, and must not pass for hours.
            texts = texts.mask(texts.str.fullmatch(r"(?:2[4-9]|[3-9]\d):\d\d"), "")
        return _durations(texts).to_numpy()

    def from_dtype(self, cells: pd.Series) -> Array:
        return (cells / _DAY).to_numpy(dtype=np.float64, na_value=np.nan)

    def to_dtype(self, values: Array) -> Array:
        return np.rint(values * _MICROSECONDS_A_DAY).astype("timedelta64[us]")

    def expected(self) -> str:
        return "a time such as 15:37 or 0:58:10"


def _texts(cells: list[Any]) -> pd.Series:
    return pd.Series(map(_text, cells), dtype=object)


def _text(cell: Any) -> str:
    """A period is spelled as its start. A number is left empty, unless it is a compact date."""
    if is_real(cell):
        return str(int(cell)) if COMPACT_DATE.fullmatch(str(cell)) else ""
    return str(cell.start_time if isinstance(cell, pd.Period) else cell).strip()


def _written_days(texts: pd.Series, day_first: bool) -> pd.Series:
    parts = texts.str.lower().str.extract(_DATE_AND_TIME).fillna("")
    codes, dates = pd.factorize(parts["date"])  # Many times share a date.
    dates = _rewritten(pd.Series(dates), _DATE_REWRITES).str.strip()
    days = _days(dates, "%d %m %Y" if day_first else "%m %d %Y")
    for pattern in _FORMATS:
        days = days.fillna(_days(dates[days.isna()], pattern))
    clocks = _durations(parts["clock"].replace("", "0:00"))
    zones = _durations(parts["zone"].str.replace(r"\+?(\d\d):?(\d\d)", r"\1:\2", regex=True))
    return days.to_numpy()[codes] + clocks - zones.fillna(0.0)


def _days(dates: pd.Series, pattern: str | None = None) -> pd.Series:
    """Since 1970, with NaN where a text does not fit the pattern."""
    moments = pd.to_datetime(dates, format=pattern, errors="coerce", utc=True)
    return ((moments.dt.tz_localize(None) - _EPOCH) / _DAY).astype(np.float64)


def _durations(texts: pd.Series) -> pd.Series:
    """Durations or times of day in days, with NaN where a text is neither."""
    codes, times = pd.factorize(texts.where(texts.str.contains(r"\d\s?[:a-z]"), ""))
    spans = pd.to_timedelta(_rewritten(pd.Series(times), _TIME_REWRITES), errors="coerce")
    return pd.Series((spans / _DAY).to_numpy()[codes], texts.index)


def _rewritten(texts: pd.Series, rewrites: dict[str, Any]) -> pd.Series:
    """With the dtype object, pandas uses Python's regular expressions, and not Arrow's."""
    texts = texts.astype(object)
    for pattern, replacement in rewrites.items():
        texts = texts.str.replace(pattern, replacement, regex=True)
    return texts
