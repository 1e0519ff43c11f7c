"""What the readers of numbers, dates and times have in common.

A *convention* is what a cell alone may not show: the decimal mark of 1,234, or the order of
01/02/2024. It is chosen for a whole column, by reading the cells under both.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd

from convexreg._runtime.arrays import LARGEST, Array
from convexreg.errors import InputError

Convention: TypeAlias = str | bool | None

# Among numbers, dates or times, these texts are missing values.
_MISSING = re.compile(r"(?i)|--?|\.+|[–—:?]|#?n[./]?a\.?|<na>|nan|nat|null|none|\\n|\(blank\)")
# More different strays than this are another way of writing the column, and not slips.
_MOST_SLIPS = 5
#: The way out for a few strays, for many, and for a doubt about the convention of each unit.
ADVICE = {
    None: "Correct that cell, or leave it empty.",
    "spelling": "Write the column's cells in one way, the same for training and for prediction.",
    "number": "Convert the column to numbers, as pandas.read_csv does with decimal and thousands.",
    "date": "Convert the column with pandas.to_datetime, and give its dayfirst or its format.",
}


class CellError(InputError):
    """A cell that cannot be read. It keeps its parts, so that a file's own line can be named."""

    def __init__(self, column: Any, row: int, fault: str, doubt: str | None = None) -> None:
        super().__init__(column, row, fault, doubt)

    def __str__(self) -> str:
        column, row, fault, doubt = self.args
        return f"Row {row} of column {column!r}: {fault}. {ADVICE[doubt]}"


@dataclass(frozen=True, eq=False)
class Context:
    """What settles a column's convention if its own cells do not."""

    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: The conventions that the user stated, by unit. They overrule the cells.
    stated: Mapping[str, Convention] = field(default_factory=dict)
    #: In a file, a cell such as 1,234 with one of these marks is refused. None for a data frame.
    doubtful_marks: str | None = None
    _shown: dict[str, Convention] = field(default_factory=dict, init=False)

    def shown(self, reader: "ValueReader") -> Convention:
        """The convention that the whole table shows."""
        if reader.unit not in self._shown:
            rows = self.table.iloc[:: self.table.size // 5000 + 1]
            self._shown[reader.unit] = reader.compare(rows.to_numpy(object).ravel())[0]
        return self._shown[reader.unit]


@dataclass(frozen=True)
class ValueReader(ABC):
    """Reads a column of numbers, dates or times, whether its cells are typed or are text."""

    #: Texts that stood among the training values, such as "pending", and count as missing.
    gaps: tuple[str, ...] = ()
    #: None if training did not show it.
    convention: Convention = None
    unit: ClassVar[str]
    #: The kinds of numpy dtype that hold such values.
    dtype_kinds: ClassVar[str]
    #: The two conventions with their descriptions, and a pattern of the texts that depend on one.
    conventions: ClassVar[dict[Convention, str]] = {}
    dependent: ClassVar[re.Pattern[str]]

    @classmethod
    @abstractmethod
    def resembles(cls, cells: list[Any]) -> Array:
        """Which cells could be such a value, under some convention."""

    @abstractmethod
    def parse(self, cells: list[Any]) -> Array:
        """The values of cells of any type, with NaN where a cell is no such value."""

    @abstractmethod
    def from_dtype(self, cells: pd.Series) -> Array:
        """The values of a column that has one of the ``dtype_kinds``."""

    @classmethod
    def learn(cls, cells: pd.Series, context: Context) -> Self:
        return cls().settled(cells, context)

    def to_dtype(self, values: Array) -> Array:
        return values

    def presumed(self, cells: pd.Series, unclear: list[str], context: Context) -> Convention:
        """The convention for these texts, when nothing shows it. Raises if there is no safe one."""
        raise NotImplementedError

    def doubt(self, cells: pd.Series, text: str, cause: str) -> CellError:
        """The error for a text whose convention the user must state."""
        row = int(cells.isin([text]).argmax())
        return CellError(cells.name, row, f"{text!r} {cause}", self.unit)

    def expected(self) -> str:
        """What a cell should be, for a message."""
        return f"a {self.unit}"

    def compare(self, cells: Any) -> tuple[Convention, list[str]]:
        """The convention that reads more cells, if any, and the texts that the two read apart."""
        texts = [cell for cell in cells if isinstance(cell, str) and self.dependent.search(cell)]
        values = [type(self)(convention=each).parse(texts) for each in self.conventions]
        failures = np.isnan(values).sum(axis=1)
        best = list(self.conventions)[failures.argmin()] if np.ptp(failures) else None
        return best, list(compress(texts, np.abs(values[0] - values[1]) > 0))

    def settled(self, cells: pd.Series, context: Context) -> Self:
        """The reader with the convention that is stated, kept, shown or presumed, in that order."""
        if not self.conventions or cells.dtype.kind != "O":
            return self
        convention = context.stated.get(self.unit, self.convention)
        if convention is None:  # A few cells usually show it.
            convention, _ = self.compare(sample(cells, 20))
        if convention is None:
            convention, unclear = self.compare(factorize(cells)[1])
            if convention is None and unclear:
                convention = context.shown(self)
            if convention is None and unclear:
                convention = self.presumed(cells, unclear, context)
        return replace(self, convention=convention)

    def read(self, cells: pd.Series) -> tuple[Array, Array]:
        """The values, and a mask of the strays: cells that are neither a value nor a gap."""
        if cells.dtype.kind in self.dtype_kinds:
            return self.from_dtype(cells), np.zeros(len(cells), dtype=bool)
        codes, distinct = factorize(cells)
        values = self.parse(distinct)
        strays = np.isnan(values)
        strays[strays] = [not is_missing(cell) for cell in compress(distinct, strays)]
        if self.gaps:  # What was a gap in training stays one, even if it can be read.
            gaps = {gap.strip() for gap in self.gaps}
            is_gap = np.array([str(cell).strip() in gaps for cell in distinct])
            values = np.where(is_gap, np.nan, values)
            strays &= ~is_gap
        return values[codes], strays[codes]

    def values(self, cells: pd.Series, limit: float = math.inf) -> Array:
        """Floats, with NaN in the gaps. Dates are days since 1970 in UTC, and times are days."""
        values, strays = self.read(cells)
        if strays.any():
            row = int(strays.argmax())
            fault = f"{shown(cells.iloc[row])} is not {self.expected()}"
            if any(not replace(self, convention=c).read(cells)[1].any() for c in self.conventions):
                fault += f" {self.conventions.get(self.convention, 'like the others')}"
                raise CellError(cells.name, row, fault, self.unit)
            more = f" ({strays.sum() - 1:,} more like it)" if strays.sum() > 1 else ""
            are_varied = cells[strays].astype(str).nunique() > _MOST_SLIPS
            raise CellError(cells.name, row, fault + more, "spelling" if are_varied else None)
        if (np.abs(values) >= limit).any():
            row = int(np.nanargmax(np.abs(values)))
            raise CellError(cells.name, row, f"{shown(cells.iloc[row])} is too large")
        return values

    def typed(self, cells: pd.Series) -> Any:
        """The values, in a dtype that says what they are."""
        return self.to_dtype(self.values(cells, LARGEST))


def factorize(cells: pd.Series) -> tuple[Array, list[Any]]:
    """Each cell's index in a list of the distinct ones. NaN gets −1, and the list ends in ""."""
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:  # Lists and the like cannot be hashed.
        codes, distinct = pd.factorize(cells.map(repr, na_action="ignore"))
    return codes, [*distinct.tolist(), ""]


def sample(cells: pd.Series, size: int) -> list[Any]:
    """Some of the filled cells, drawn at random with a fixed seed."""
    shuffled = cells.to_numpy()[np.random.default_rng(0).permutation(len(cells))]
    filled = (cell for cell in shuffled if not (is_missing(cell) or pd.isna(cell) is True))
    return list(islice(filled, size))


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and _MISSING.fullmatch(cell.strip()) is not None


def shown(cell: Any) -> str:
    """A cell, for a message."""
    return repr(cell[:60]) if isinstance(cell, str) else str(cell)[:60]
