"""The one place that decides what a column holds, for the estimators and the command line.

The decision is made for a whole column, and is a reader: plain data that a model keeps, so that
new rows are read as the training rows were.
"""

import warnings
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from convexreg._data.categories import CategoryReader
from convexreg._data.cells import Context, ValueReader, sample, shown
from convexreg._data.dates import COMPACT_DATE, DateReader, TimeReader
from convexreg._data.numbers import NumberReader, symbol_of
from convexreg.errors import InputError

Reader: TypeAlias = ValueReader | CategoryReader

# In a tie the first wins: "3 pm" is a time, and not 3 of a unit.
_VALUE_READERS: tuple[type[ValueReader], ...] = (TimeReader, DateReader, NumberReader)
# A column's kind is judged from this many cells, or from fewer if those are all digits.
_SAMPLE_SIZE, _SMALL_SAMPLE = 500, 30
# Stray texts count as gaps if at least this share of a column's cells can be read.
_READABLE_SHARE = 0.9
# Up to this many values beside recurring words, as in 1, 2, 3, "4+", are the labels of a scale.
_FEW_VALUES = 10
# Text with more levels than this for each filled cell is taken for names or free text.
_MOST_LEVELS_A_CELL = 0.9


def infer_reader(cells: pd.Series, context: Context, *, strict: bool = False) -> Reader:
    """The reader of a training column.

    A few stray texts among values become gaps, with a warning. If ``strict``, they are left for
    the reader to refuse.
    """
    kind = value_kind(cells)
    if kind is None:
        return CategoryReader.learn(cells)
    reader = kind.learn(cells, context)
    values, strays = reader.read(cells)
    if not strays.any():
        return reader
    counts = cells[strays].astype(str).str.strip().value_counts()
    read = values[~np.isnan(values)]
    are_labels = counts.min() > 1 and not counts.index.str.startswith("#").any()
    if are_labels and len(np.unique(read)) <= _FEW_VALUES:
        return CategoryReader.learn(cells)
    share = len(read) / (len(read) + strays.sum())
    if strict and share >= 0.5:
        return reader
    example = shown(cells[strays].iloc[0])
    if share < _READABLE_SHARE:
        warnings.warn(
            f"Column {cells.name!r} looks like {kind.unit}s, but {strays.sum():,} cells such as "
            f"{example} do not fit, so it is taken as categories, with no order. If it holds "
            f"{kind.unit}s, correct those cells or leave them empty.",
            stacklevel=2,
        )
        return CategoryReader.learn(cells)
    warnings.warn(
        f"Column {cells.name!r} holds {kind.unit}s, so text such as {example} counts as missing, "
        f"in {strays.sum():,} of {len(cells):,} rows.",
        stacklevel=2,
    )
    return replace(reader, gaps=tuple(sorted(counts.index)))


def value_kind(cells: pd.Series) -> type[ValueReader] | None:
    """The kind of value that at least half of the filled cells resemble, or None for categories."""
    if cells.dtype.kind == "c":
        raise InputError("Complex data not supported. Give real and imaginary parts as columns.")
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    few = sample(cells, _SMALL_SAMPLE)
    if few and all(COMPACT_DATE.fullmatch(str(cell)) for cell in few):
        return DateReader
    for kind in _VALUE_READERS:
        if cells.dtype.kind in kind.dtype_kinds:
            return kind
    examples = sample(cells, _SAMPLE_SIZE)
    if _are_codes(examples):
        return None
    if all(symbol_of(cell) == "" for cell in few):
        return NumberReader
    shares = [kind.resembles(examples).mean() for kind in _VALUE_READERS]
    return _VALUE_READERS[np.argmax(shares)] if max(shares) >= 0.5 else None


def why_unused(reader: Reader, cells: pd.Series) -> str | None:
    """Why a training column can tell a model nothing, if it cannot. Losing text is warned of."""
    if isinstance(reader, ValueReader):
        distinct = np.unique(reader.read(cells)[0])
        if len(distinct) > 1:
            return None
        return "empty" if np.isnan(distinct).all() else "constant"
    counts = np.bincount(reader.codes(cells))
    if np.count_nonzero(counts) < 2:
        return "constant" if reader.levels else "empty"
    counts = counts[: len(reader.levels)]
    if len(counts) <= _MOST_LEVELS_A_CELL * counts.sum():
        return None
    reason = "no value occurs twice" if counts.max() == 1 else "few values occur twice"
    warnings.warn(
        f"Column {cells.name!r} is not used: it holds text such as {shown(reader.levels[0])}, and "
        f"{reason}. If it is more than a name, write it as numbers, or as dates like 2024-01-31.",
        stacklevel=2,
    )
    return reason


def _are_codes(cells: list[Any]) -> bool:
    """Whether digit strings are codes, such as postal ones, as their leading zeros show."""
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    digits = list(filter(str.isdecimal, texts))
    padded = sum(len(text) > 1 and text[0] == "0" for text in digits)
    if not padded or 2 * len(digits) < len(texts):
        return False
    return 10 * padded >= len(digits) or len(set(map(len, digits))) == 1
