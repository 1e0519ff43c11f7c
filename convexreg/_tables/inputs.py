"""How a table's columns become an estimator's X: learned by ``fit``, and kept with the model."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from convexreg._data.categories import CategoryReader
from convexreg._data.cells import Context
from convexreg._data.numbers import NumberReader
from convexreg._data.readers import Reader
from convexreg._runtime.arrays import Array, Matrix
from convexreg._runtime.memory import require_memory
from convexreg._tables.libsvm import require_features
from convexreg._tables.table import Table, listed
from convexreg.errors import InputError
from convexreg.estimators._table.categories import Category, OrderedCategory
from convexreg.estimators._table.numbers import Number, moments

FileColumn: TypeAlias = Number | Category
#: A LIBSVM file with more features than this stays sparse, and so cannot be centred.
MOST_DENSE_FEATURES = 1000


def plain_column(name: str, reader: Reader, centre: float = 0.0, scale: float = 1.0) -> FileColumn:
    """A value enters a matrix as (x − centre) / scale, and a category as indicators."""
    if isinstance(reader, CategoryReader):
        return Category(name, reader.levels)
    return Number(name, reader, centre, scale)


@dataclass(frozen=True)
class RawColumns:
    """Inputs as a typed frame, with its gaps and unseen categories, for the table estimators."""

    columns: tuple[FileColumn, ...]

    @property
    def readers(self) -> dict[str, Reader]:
        return {str(column.name): column.reader for column in self.columns}

    @property
    def widths(self) -> list[int]:
        return [1] * len(self.columns)

    @property
    def width(self) -> int:
        return sum(self.widths)

    def ordered(self) -> dict[int, FileColumn]:
        """The columns that have an order, by their position in X."""
        pairs = zip(accumulate(self.widths, initial=0), self.columns, strict=False)
        return {j: column for j, column in pairs if isinstance(column, Number | OrderedCategory)}

    def usable(self, table: Table, drop: bool) -> Array:
        """The rows that can be predicted: here, all."""
        table.require_inputs(list(self.readers))
        return np.ones(len(table), dtype=bool)

    def encode(self, table: Table) -> Any:
        typed = {name: table.typed(name, reader) for name, reader in self.readers.items()}
        return self.from_frame(pd.DataFrame(typed, index=range(len(table))))

    def from_frame(self, frame: pd.DataFrame) -> Any:
        """X, from the typed columns."""
        return frame[list(self.readers)]


class CompleteColumns(RawColumns):
    """For the models that take no gap and no unseen category. Such rows need ``drop``."""

    def usable(self, table: Table, drop: bool) -> Array:
        kept = super().usable(table, drop) & table.complete_rows(self.readers, drop)
        for name, reader in self.readers.items():
            if isinstance(reader, CategoryReader):
                unseen = ~table.typed(name, reader).isin(reader.levels)
                kept &= ~unseen
                if unseen.any() and not drop:
                    cell = table.cells(name)[unseen].iloc[0]
                    fault = f"{cell!r} is not among the training categories {listed(reader.levels)}"
                    raise table.unusable(unseen, name, f"{fault}. Correct it")
        return kept


class NamedColumns(CompleteColumns):
    """Inputs as a numeric matrix with no gaps, for the estimators that need one."""

    @property
    def widths(self) -> list[int]:
        return [column.width for column in self.columns]

    def from_frame(self, frame: pd.DataFrame) -> Matrix:
        _require_room(len(frame), self.width, "Use fewer rows or text columns")
        encoded = [column.encode(frame[column.name], Context()) for column in self.columns]
        return np.hstack([each.features for each in encoded])


@dataclass(frozen=True, eq=False)
class IndexedColumns:
    """The features of a LIBSVM file, from the index ``first``. Those not written are 0."""

    first: int
    width: int
    #: Both None if the features are used as they are, and stay sparse.
    centre: Array | None = None
    scale: Array | None = None
    readers: ClassVar[dict[str, Reader]] = {}

    @classmethod
    def learn(cls, table: Table, standardize: bool) -> "IndexedColumns":
        require_features(table)
        first = 0 if (table.features.indices == 0).any() else 1
        plain = cls(first, max(table.features.shape[1] - first, 1))
        if plain.width > MOST_DENSE_FEATURES:
            return plain
        unscaled = cls(first, plain.width, np.zeros(plain.width), np.ones(plain.width))
        if not standardize:
            return unscaled
        return cls(first, plain.width, *moments(unscaled.encode(table)))

    def ordered(self) -> dict[int, FileColumn]:
        if self.centre is None or self.scale is None:
            return {}
        return {
            j: Number(str(self.first + j), NumberReader(), self.centre[j], self.scale[j])
            for j in range(self.width)
        }

    def usable(self, table: Table, drop: bool) -> Array:
        """The rows that use only the training features. Others need ``drop``."""
        if table.features is None:
            raise InputError(f"This model reads LIBSVM files, and {table.source} is not one.")
        entries = table.features.tocoo()
        last = self.first + self.width - 1
        unseen = (entries.data != 0) & ((entries.col < self.first) | (entries.col > last))
        rows = np.isin(np.arange(len(table)), entries.row[unseen])
        if rows.any() and not drop:
            fault = f"the training features run from {self.first} to {last}. Remove this one"
            raise table.unusable(rows, str(entries.col[unseen][0]), fault)
        return ~rows

    def encode(self, table: Table) -> Matrix:
        features = table.features.copy()
        features.resize(len(table), self.first + self.width)
        matrix = sparse.csr_array(features[:, self.first :])
        if self.centre is None:
            return matrix
        _require_room(len(table), self.width, "Use fewer rows")
        return (matrix.toarray() - self.centre) / self.scale


def _require_room(rows: int, width: int, advice: str) -> None:
    require_memory(8.0 * rows * width, f"A table of {rows:,} rows and {width:,} inputs", advice)
