"""A table read from a file: a frame of raw cells, which can name any cell's row and column."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from convexreg._data.categories import CategoryReader, folded
from convexreg._data.cells import ADVICE, CellError, Context, factorize, is_missing, shown
from convexreg._data.frames import as_frame
from convexreg._data.numbers import NumberReader
from convexreg._data.readers import Reader
from convexreg._runtime.arrays import Array, Matrix
from convexreg.errors import InputError

_FEW_LEVELS = 10
_LONGEST_MARKER = 60
_FLAGS = {
    "number": "State the decimal mark, with --decimal point or --decimal comma.",
    "date": "State the order, with --day-first or --month-first, or write the dates as 2024-01-31.",
}


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    #: The cells as the file has them, text or typed. The index is each row's number in the file.
    frame: pd.DataFrame
    context: Context = field(default_factory=Context)
    #: What was left out on reading.
    notes: tuple[str, ...] = ()
    #: The numbers of the rows below the header that hold units, totals or Parquet's nulls.
    skipped: tuple[int, ...] = ()
    #: The features of a LIBSVM file, column j holding index j. Its frame has only the labels.
    features: Matrix = None
    #: The index of a LIBSVM file's first feature, if the file or the user states it.
    first_index: int | None = None
    #: False for a data frame given in Python, whose errors must not advise flags.
    is_file: bool = True

    @classmethod
    def of_frame(cls, X: Any) -> "Table":
        frame = as_frame(X) if len(X) else pd.DataFrame(columns=list(X.columns))
        frame = frame.rename(columns=lambda name: str(name).strip()).reset_index(drop=True)
        return cls("X", frame, Context(frame), is_file=False)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    @property
    def lines(self) -> Array:
        return self.frame.index.to_numpy()

    def find(self, name: str, role: str = "column") -> str:
        """The table's own spelling of a column's name."""
        alike = spellings(name, self.frame.columns)
        if len(alike) == 1:
            return alike[0]
        names = self.names
        close = alike or get_close_matches(name, names, n=1)
        hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
        if len(names) == 1 and " " in names[0]:
            hint = " If spaces separate its cells, pass --separator ' '."
        if all(part.strip() in names for part in name.split(",")):
            hint = " Repeat the option for each column."
        raise InputError(
            f"{self.source} has no {role} {name!r}. Its header names {listed(names)}.{hint}"
        )

    def require_inputs(self, names: Sequence[str]) -> None:
        """Each of a model's inputs needs a column of its own."""
        if self.features is not None:
            raise InputError(f"{self.source} is a LIBSVM file, but this model reads named columns.")
        if len({self.find(name, "input column") for name in names}) < len(names):
            raise InputError(f"{self.source} lacks one of the columns {listed(names)}.")

    def cells(self, name: str) -> pd.Series:
        return self.frame[self.find(name)]

    def renamed(self, names: Sequence[str]) -> "Table":
        return replace(self, frame=self.frame.set_axis(list(names), axis=1))

    def take(self, kept: Array) -> "Table":
        """The rows marked in a mask."""
        if kept.all():
            return self
        features = None if self.features is None else self.features[np.flatnonzero(kept)]
        return replace(self, frame=self.frame[kept], features=features)

    def allows_levels(self, count: int) -> bool:
        """Whether so many different cells can be categories, and not names."""
        return count <= max(len(self) / 2, _FEW_LEVELS)

    def complete_rows(self, readers: Mapping[str, Reader], drop: bool) -> Array:
        """The rows with a cell in each of these columns. Others are an error, unless ``drop``."""
        kept = np.ones(len(self), dtype=bool)
        for name, reader in readers.items():
            gaps = self.missing(name, reader)
            kept &= ~gaps
            if gaps.any() and not drop:
                fault = "the value is missing. A fit with no model options takes gaps. Fill it in"
                if gaps.all():
                    fault = f"the whole column is empty. Fill it in, or fit with --ignore {name!r}."
                    raise self.error(0, name, fault)
                raise self.unusable(gaps, name, fault)
        return kept

    def missing(self, name: str, reader: Reader) -> Array:
        """Which cells are empty. Among numbers, dates or times, so are NA and its like."""
        codes, distinct = factorize(self.cells(name))
        if isinstance(reader, CategoryReader):
            return np.array([not str(cell).strip() for cell in distinct])[codes]
        return np.array([is_missing(cell) for cell in distinct])[codes]

    def typed(self, name: str, reader: Reader, advice: str = "") -> Any:
        """A column as a model's reader reads it. ``advice`` says how to get categories."""
        cells = self.cells(name)
        # A new file may come from a machine that writes the other decimal mark.
        mark = self.context.shown(NumberReader())
        if isinstance(reader, NumberReader) and mark not in (None, reader.convention):
            reader = replace(reader, convention=None)
        with self.naming_lines(advice):
            return reader.settled(cells, self.context).typed(cells)

    @contextmanager
    def naming_lines(self, advice: str = "") -> Iterator[None]:
        """Restate a ``CellError`` with the row's number in the file, and the flag that helps."""
        try:
            yield
        except CellError as error:
            if not self.is_file:
                raise
            name, row, fault, doubt = error.args
            cells = self.cells(name)
            cell = str(cells.iloc[row])
            stray = f"Correct the cell, or pass --missing {cell!r} if it means no value."
            if len(cell) > _LONGEST_MARKER or doubt:
                stray = ADVICE[doubt]
            if self.allows_levels(cells.nunique()):
                stray += advice
            raise self.error(row, name, f"{fault}. {_FLAGS.get(doubt, stray)}") from None

    def unusable(self, rows: Array, name: str, fault: str) -> InputError:
        """The error for the first of the rows in a mask, all of which could be left out."""
        way_out = "pass --drop-incomplete to leave out" if self.is_file else "drop"
        message = f"{fault}, or {way_out} such rows ({rows.sum():,} of {len(self):,})."
        return self.error(int(rows.argmax()), name, message)

    def error(self, row: int, name: str, message: str) -> InputError:
        return InputError(f"{self.source}, row {self.lines[row]}, column {name!r}: {message}")


def spellings(name: str, names: Collection[str]) -> list[str]:
    """The name itself if it is among the names, and else those that differ only in case."""
    return [name] if name in names else [own for own in names if folded(own) == folded(name)]


def numbered_names(count: int) -> tuple[str, ...]:
    """The names of the columns of a file that has no header."""
    return tuple(str(position + 1) for position in range(count))


def listed(items: Collection[Any], most: int = 12) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(shown, islice(items, most))) + rest
