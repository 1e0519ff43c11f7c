"""A table's columns as a typed data frame, for the estimators that encode their own inputs."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._io.tables import numbers
from convexreg._io.tables.encoding import Category, Number
from convexreg._io.tables.table import Table, listed
from convexreg._runtime.arrays import Array
from convexreg.errors import InputError

# Only ISO 8601, since 01/02/2024 is two different days.
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


@dataclass(frozen=True)
class Date:
    """A column of ISO dates or times. Those with no time zone are taken for UTC."""

    name: str


@dataclass(frozen=True)
class RawColumns:
    """The inputs of a CSV file, matched by name, with their gaps and in their own units."""

    columns: tuple[Number | Category | Date, ...]

    @classmethod
    def learn(cls, table: Table, numeric: dict[str, bool], text: Collection[str]) -> "RawColumns":
        """``numeric`` has each input's type; ``text`` names those that the user called text."""
        columns: list[Number | Category | Date] = []
        for name, is_numeric in numeric.items():
            cells = table.columns[name]
            filled = [cell for cell in cells if cell.lower() not in numbers.NO_NUMBER]
            dates = sum(bool(_DATE.fullmatch(cell)) for cell in filled)
            if is_numeric:
                columns.append(Number(name))
            elif name not in text and 2 * dates >= len(filled) > 0:
                columns.append(Date(name))
            else:
                columns.append(Category(name, tuple(sorted(set(cells) - {""}))))
        return cls(tuple(columns))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def width(self) -> int:
        return len(self.columns)

    def positions(self) -> dict[str, int]:
        return {c.name: place for place, c in enumerate(self.columns) if isinstance(c, Number)}

    def number(self, name: str) -> Number:
        return Number(name)

    def usable(self, table: Table, drop: bool) -> Array:
        """Every row: the estimator takes gaps and unseen categories."""
        if table.features is not None:
            raise InputError(f"{table.source} is a LIBSVM file, but this model reads CSV columns.")
        if len({table.find(name, "input column") for name in self.names}) < self.width:
            raise InputError(f"{table.source} lacks one of the columns {listed(self.names)}.")
        return np.ones(len(table), dtype=bool)

    def encode(self, table: Table) -> Any:
        import pandas as pd

        readers: dict[type, Any] = {Number: _numbers, Category: _texts, Date: _dates}
        return pd.DataFrame({c.name: readers[type(c)](c, table) for c in self.columns})


def _numbers(column: Number, table: Table) -> Array:
    name = table.find(column.name)
    way_out = f"Correct the cell, declare it --missing, or fit with --text {name!r}."
    return table.numbers(name, way_out, gaps=True)


def _texts(column: Category, table: Table) -> Any:
    import pandas as pd

    cells = zip(table.columns[table.find(column.name)], column.codes(table), strict=True)
    known = [column.levels[code] if code >= 0 else cell or None for cell, code in cells]
    return pd.Series(known, dtype=object)


def _dates(column: Date, table: Table) -> Any:
    import pandas as pd

    name = table.find(column.name)
    cells = table.columns[name]
    written = [cell if _DATE.fullmatch(cell) else None for cell in cells]
    times = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce")
    if (bad := np.flatnonzero(times.isna() & ~table.missing(name, numeric=True))).size:
        message = f"{cells[bad[0]][:60]!r} is no date like 2024-01-31. Correct the cell."
        raise table.fault(bad[0], name, message)
    return times.tz_localize(None)
