"""Arrays, sparse matrices, data frames and Dask collections, read into one numeric matrix."""

import numbers
import sys
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import (
    LARGEST,
    Array,
    Matrix,
    as_floats,
    dense,
    not_finite,
    require_finite,
)
from convexreg._runtime.blocks import Partitioned, Window
from convexreg.errors import InputError

Column: TypeAlias = int | str

# Up to this many entries, cutting a matrix into blocks costs more than the work on it.
_ONE_BLOCK = 2**18
_NEEDS_NYSTROM = (
    "Dask input needs kernel=kernels.Nystrom(kernel, rank), a built-in loss and no constraints, "
    "so that its rows can stay on the workers. For any other problem, give X.compute()."
)


def as_columns(columns: Any) -> tuple[Column, ...]:
    """One column or several, as a tuple of positions and names."""
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    listed = list(columns) if several else [columns]
    if not listed or any(
        isinstance(column, bool) or not isinstance(column, str | numbers.Integral)
        for column in listed
    ):
        raise InputError(f"Give columns by position or name, such as [0, 2], got {columns!r}.")
    return tuple(str(column) if isinstance(column, str) else int(column) for column in listed)


@dataclass(frozen=True)
class Schema:
    """The columns of the training inputs. A text column is held as indices into its levels."""

    width: int
    names: tuple[str, ...] | None = None
    levels: tuple[tuple[int, tuple[Any, ...]], ...] = ()
    #: The columns that the model does not read. A gap or an unseen category there becomes 0.
    unread: tuple[int, ...] = ()

    @classmethod
    def read(cls, X: Any, *, in_place: bool = False, gaps: bool = False) -> tuple["Schema", Matrix]:
        """The schema of ``X`` and its matrix.

        ``in_place`` leaves a memory map or a Dask collection where it is, as a ``Partitioned``.
        With ``gaps``, missing values pass for now: ``reading`` later checks the columns in use.
        """
        X = as_pandas(X)
        if is_dask(X):
            if not in_place:
                raise InputError(_NEEDS_NYSTROM)
            from convexreg._runtime.dask_blocks import partition

            schema = cls._of_frame(X) if _is_frame(X) else cls(_width(X))
            return schema, partition(X, schema.encode, schema.width)
        if _is_frame(X):
            unread = tuple(range(X.shape[1])) if gaps else ()
            schema = replace(cls._of_frame(X), unread=unread)
            return schema, schema.encode(X)
        if in_place and is_mapped(X):
            return cls(X.shape[1]), mapped_rows(X)
        gaps = gaps and not sparse.issparse(X)
        matrix = _numeric_matrix(X, range(sys.maxsize) if gaps else ())
        unread = tuple(range(matrix.shape[1])) if gaps else ()
        return cls(matrix.shape[1], unread=unread), matrix

    def reading(self, columns: Collection[int], X: Any) -> "Schema":
        """The schema of a model that reads just these columns, in which X must have no gap."""
        if not self.unread:
            return self
        schema = replace(self, unread=tuple(c for c in self.unread if c not in columns))
        schema.encode(X)
        return schema

    @classmethod
    def _of_frame(cls, X: Any) -> "Schema":
        named = all(isinstance(name, str) for name in X.columns)
        if named and not X.columns.is_unique:
            twice = X.columns[X.columns.duplicated()][0]
            raise InputError(f"X has two columns named {twice!r}. Rename one.")
        levels = []
        for position, dtype in enumerate(X.dtypes):
            if dtype.kind not in "biuf":
                found = _levels(X.iloc[:, [position]])
                if not (dtype.name == "object" and all(map(is_real, found))):
                    levels.append((position, found))
        return cls(len(X.columns), tuple(X.columns) if named else None, tuple(levels))

    def encode(self, X: Any) -> Matrix:
        """New rows as a matrix with these columns. A data frame is matched by name."""
        if is_dask(X):
            raise InputError("Only predict takes new rows from Dask. Give X.compute() here.")
        X = as_pandas(X)
        if _is_frame(X) and self.names is not None:
            missing = [name for name in self.names if name not in X.columns]
            if missing:
                raise InputError(
                    f"X lacks the training column {missing[0]!r}; it has {list(X.columns)[:20]}. "
                    "Add or rename it."
                )
            X = X[list(self.names)]
        elif not _is_frame(X):
            if self.levels:
                raise InputError("The training data has text columns, so give a data frame.")
            X = _numeric_matrix(X, set(self.unread))
        if X.shape[1] != self.width:
            raise InputError(
                f"X has {X.shape[1]} columns, but the training data has {self.width}. "
                f"Give an array of shape (rows, {self.width})."
            )
        if not _is_frame(X):
            return X
        matrix = np.empty(X.shape)
        for position in range(self.width):
            matrix[:, position] = self._encode_column(position, X.iloc[:, position])
        return matrix

    def decode(self, matrix: Matrix) -> Any:
        """The rows as the user would give them: a data frame if the training data was one."""
        if self.names is None and not self.levels:
            return matrix.toarray() if isinstance(matrix, Partitioned) else matrix.copy()
        import pandas as pd

        frame = pd.DataFrame(dense(matrix), columns=self.names, copy=True)
        for position, levels in self.levels:
            frame[frame.columns[position]] = [levels[int(code)] for code in frame.iloc[:, position]]
        return frame

    def position(self, column: Column) -> int:
        if isinstance(column, str):
            if self.names is not None and column in self.names:
                return self.names.index(column)
            known = f"its columns are {list(self.names)}" if self.names else "it has no names"
            raise InputError(f"X has no column {column!r}: {known}. Give a name or a position.")
        if not -self.width <= column < self.width:
            raise InputError(f"X has no column {column}: positions run from 0 to {self.width - 1}.")
        return column % self.width

    def numeric_positions(self, columns: Sequence[Column] | None = None) -> tuple[int, ...]:
        """The positions of ``columns``, which must hold numbers; by default, of all that do."""
        text = dict(self.levels)
        if columns is None:
            return tuple(position for position in range(self.width) if position not in text)
        positions = tuple(self.position(column) for column in columns)
        for position in positions:
            if position in text:
                raise InputError(
                    f"Column {self.label(position)} holds text where numbers are needed (dates "
                    "count as text). Encode it, leave it out with kernel.on([...]), or use it "
                    "in offsets.Groups."
                )
        return positions

    def label(self, position: int) -> str:
        return repr(self.names[position]) if self.names else str(position)

    def _encode_column(self, position: int, cells: Any) -> Array:
        levels = dict(self.levels).get(position)
        if levels is None:
            name = f"X[{self.label(position)}]"
            filled = cells.to_numpy(object, na_value=np.nan) if cells.hasnans else cells
            column = as_floats(name, filled, finite=position not in self.unread)
            return np.where(np.abs(column) < LARGEST, column, 0.0)
        codes = {level: code for code, level in enumerate(levels)}
        unknown = 0 if position in self.unread else -1
        encoded = np.array([codes.get(cell, unknown) for cell in cells.tolist()])
        if (encoded < 0).any():
            row = int(np.argmin(encoded))
            raise InputError(
                f"Row {row} of column {self.label(position)} is {cells.iloc[row]!r}, which is "
                f"missing or not among the training values {list(levels[:10])}. Drop that row."
            )
        return encoded


@dataclass(frozen=True, eq=False)
class Sample:
    """The training rows of positive weight: what declarations are bound to."""

    schema: Schema
    X: Matrix
    weights: Array

    @classmethod
    def unweighted(cls, X: Any) -> "Sample":
        schema, matrix = Schema.read(X)
        return cls(schema, matrix, np.ones(matrix.shape[0]))

    @property
    def observations(self) -> float:
        """The number of observations: whole weights count as repeated rows."""
        whole = (self.weights == np.rint(self.weights)).all()
        return float(self.weights.sum() if whole else len(self.weights))

    def column(self, position: int) -> Array:
        return dense(self.X[:, [position]])[:, 0]

    def moments(self) -> tuple[float, float]:
        """The weighted mean and variance of all the entries together."""
        if type(self.X) is np.ndarray and self.X.size <= _ONE_BLOCK:
            share = self.weights / (self.weights.sum() * self.X.shape[1])
            mean = _weighted_sum(self.X, share)
            return mean, _weighted_squares(self.X, share, mean)
        X = Partitioned.of(self.X)
        shares = X.split(self.weights / self.weights.sum() / X.width)
        mean = float(X.windows.sum(_weighted_sum, each=shares))
        return mean, float(X.windows.sum(_weighted_squares, mean, each=shares))

    def select(self, positions: Sequence[int]) -> "Sample":
        """The sample of these numeric columns alone."""
        names = self.schema.names and tuple(self.schema.names[position] for position in positions)
        return Sample(Schema(len(positions), names), self.X[:, list(positions)], self.weights)


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def in_step(*inputs: Any) -> tuple[Any, ...]:
    """Persist Dask inputs together: after a shuffle, each computation has its own row order."""
    if sum(map(is_dask, inputs)) < 2:
        return inputs
    import dask

    return dask.persist(*inputs, traverse=False)


def as_pandas(X: Any) -> Any:
    """A polars frame or an Arrow table as a pandas frame, and anything else as it is."""
    if type(X).__name__ == "LazyFrame":
        raise InputError("X is a lazy frame, which has no rows yet. Give X.collect().")
    if not (hasattr(type(X), "to_pandas") and hasattr(type(X), "schema")):
        return X
    import pandas as pd

    # Column by column, since polars' own conversion needs pyarrow.
    names = X.column_names if hasattr(type(X), "column_names") else X.columns
    if len(set(names)) < len(names):
        raise InputError("X has two columns of the same name. Rename one.")
    return pd.DataFrame({name: _pandas_column(X[name]) for name in names})


def _pandas_column(column: Any) -> Any:
    """A polars or Arrow column for pandas, with the categories and nulls that numpy would lose."""
    import pandas as pd

    if hasattr(column, "type"):  # Arrow
        return column.to_pandas()
    dtype = type(column.dtype).__name__
    if dtype == "Enum":
        return pd.Categorical(column.to_list(), column.dtype.categories.to_list(), ordered=True)
    return pd.Categorical(column.to_list()) if dtype == "Categorical" else np.asarray(column)


def is_real(cell: Any) -> bool:
    # numpy counts a duration as an integer.
    real = isinstance(cell, numbers.Real | Decimal | np.bool_)
    return real and not isinstance(cell, np.timedelta64)


def is_mapped(X: Any) -> bool:
    return isinstance(X, np.memmap) and X.ndim == 2 and X.dtype.kind in "biuf"


def mapped_rows(X: Any) -> Partitioned:
    """A memory map of any real type, checked but not copied."""
    _width(X)
    matrix = Partitioned.of(X)
    for span in matrix.spans:
        part = np.asarray(X[span], dtype=np.float64)
        finite = np.abs(part) < LARGEST
        if not finite.all():
            row, column = np.argwhere(~finite)[0]
            raise not_finite(f"X[{span.start + row}, {column}]", part[row, column])
    return matrix


def _weighted_sum(window: Window | Array, shares: Array) -> float:
    return float((shares @ window[:]).sum())


def _weighted_squares(window: Window | Array, shares: Array, mean: float) -> float:
    X: Any = window[:]
    if sparse.issparse(X):
        zeros = X.shape[1] - np.diff(X.indptr)
        stored = np.repeat(shares, np.diff(X.indptr)) @ (X.data - mean) ** 2
        return float(stored + mean**2 * (shares @ zeros))
    return float((shares @ (X - mean) ** 2).sum())


def _is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2


def _levels(column: Any) -> tuple[Any, ...]:
    distinct = column.dropna().drop_duplicates()
    present = (distinct.compute() if is_dask(distinct) else distinct).iloc[:, 0].tolist()
    return tuple(sorted(present, key=lambda level: (type(level).__name__, level)))


def _numeric_matrix(X: Any, unread: Container[int]) -> Matrix:
    if sparse.issparse(X):
        return _sparse_matrix(X)
    if isinstance(X, np.memmap) and X.dtype == np.float64:
        matrix: Array = X
    else:
        matrix = as_floats("X", X, finite=False)
        if unread and matrix.ndim == 2:
            skipped = [column in unread for column in range(matrix.shape[1])]
            matrix[~(np.abs(matrix) < LARGEST) & skipped] = 0.0
    require_finite("X", matrix)
    return matrix.reshape(-1, _width(matrix))


def _width(X: Any) -> int:
    if X.ndim not in (1, 2) or 0 in X.shape[1:]:
        raise InputError(f"X must have shape (rows, columns), got shape {X.shape}.")
    return int(X.shape[1]) if X.ndim == 2 else 1


def _sparse_matrix(X: Any) -> Matrix:
    if X.ndim != 2 or X.dtype.kind == "c":
        raise InputError(f"Sparse X must be real and 2-D, got {X.dtype} of shape {X.shape}.")
    matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    bad = np.flatnonzero(~(np.abs(matrix.data) < LARGEST))
    if bad.size:
        row = np.searchsorted(matrix.indptr, bad[0], side="right") - 1
        raise not_finite(f"X[{row}, {matrix.indices[bad[0]]}]", matrix.data[bad[0]])
    return matrix
