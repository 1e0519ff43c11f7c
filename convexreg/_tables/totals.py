"""Rows that sum up other rows. One such row would outweigh all the data."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from convexreg._data.cells import factorize, sample
from convexreg._data.numbers import NumberReader
from convexreg._data.readers import value_kind
from convexreg._runtime.arrays import Array
from convexreg._tables.table import Table, listed

_TOTAL = r"(?:sub-?|grand )?(?:totals?|totale|totaal|sum|summe|gesamt|all|overall|合计|合計)"
_STATISTIC = r"average|avg|mean|median|min|minimum|max|maximum|count|std|st\.? ?dev"
_MENTIONS_TOTAL = re.compile(rf"\b{_TOTAL}\b", re.IGNORECASE)
_SUMMARY_LABEL = re.compile(rf"(?:{_TOTAL}|{_STATISTIC})\W*", re.IGNORECASE)
# The cells, and so their sum, may be rounded.
_TOLERANCE = 2e-3
# If the last row does not stand out among this many, it is no total, and no more need be read.
_ROWS_GLANCED = 30


def without_totals(table: Table) -> Table:
    """The table less its rows of totals. Their numbers decide, since Total can be a firm."""
    if len(table) < 3:
        return table
    mentions, labels = _labels(table.frame)
    is_data = (mentions == "") & (labels == "")
    if is_data.all() and not _stands_out(_numbers(table, table.frame.tail(_ROWS_GLANCED))).any():
        return table
    numbers = _numbers(table, table.frame)
    totals = _labelled_totals(numbers, mentions)
    notes = list(table.notes)
    row = len(table) - 1
    while row > 0 and (totals[row] or (labels[row] and labels[row] not in labels[:row])):
        if totals[row] or _is_footer(table, numbers, row, is_data):
            totals[row] = True
        else:
            notes.append(f"kept row {table.lines[row]}, {labels[row]!r}: its numbers are no totals")
        row -= 1
    if not totals.any():
        totals[-1] = _is_unlabelled_total(numbers)
    if totals.any():
        notes.append(f"left out the totals in row {listed(table.lines[totals].tolist())}")
    skipped = (*table.skipped, *table.lines[totals].tolist())
    return replace(table.take(~totals), notes=tuple(notes), skipped=skipped)


def _numbers(table: Table, frame: pd.DataFrame) -> Array:
    """The columns of numbers, with NaN for any other cell."""
    context = table.context
    columns = [np.full(len(frame), np.nan)]
    for _, cells in frame.items():
        if value_kind(cells) is NumberReader:
            own, _ = NumberReader().compare(sample(cells, 100))
            mark = context.stated.get("number") or own or context.shown(NumberReader())
            columns.append(NumberReader(convention=mark).read(cells)[0])
    numbers = np.column_stack(columns)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _labels(frame: pd.DataFrame) -> tuple[Array, Array]:
    """For each row, a cell that mentions a total and a cell that is a summary's label, or ""."""
    mentions = np.full(len(frame), "", dtype=object)
    labels = mentions.copy()
    for _, cells in frame.items():
        if cells.dtype.kind != "O" or not re.search(
            r"[^0-9eE.,+-]", "".join(map(str, cells.tolist()))
        ):
            continue  # Numbers alone.
        texts = [cell for cell in factorize(cells)[1] if isinstance(cell, str)]
        for found, test in ((mentions, _MENTIONS_TOTAL.search), (labels, _SUMMARY_LABEL.fullmatch)):
            rows = cells.isin(list(filter(test, texts))).to_numpy() & (found == "")
            found[rows] = cells[rows]
    return mentions, labels


def _labelled_totals(numbers: Array, labels: Array) -> Array:
    """The labelled rows that hold the sums of all the data, or of the group just above them."""
    is_data = labels == ""
    whole = np.nansum(numbers[is_data], axis=0)
    agrees = np.zeros(len(numbers), dtype=bool)
    start = 0
    for row in np.flatnonzero(~is_data).tolist():
        group = np.nansum(numbers[start:row], axis=0)
        share = _agreement(numbers[row], group)
        agrees[row] = share == 1 or (share >= 0.5 and row - start > 1)
        agrees[row] |= _agreement(numbers[row], whole) >= 0.5
        start = row + 1
    # A category such as "Total loss" may agree in a few of its rows by chance.
    shares = pd.Series(agrees).groupby(labels).transform("mean").to_numpy()
    return agrees & (shares > 0.5)


def _is_footer(table: Table, numbers: Array, row: int, is_data: Array) -> bool:
    """Whether a last row labelled Total or Average is unlike the data, or holds their statistic."""
    if not is_data.any():
        return False
    for name, cells in table.frame.items():
        missing = table.missing(str(name), NumberReader())
        is_label = bool(_SUMMARY_LABEL.fullmatch(str(cells.iloc[row]).strip()))
        if missing[row] and missing[is_data].mean() < 0.1:
            return True
        if is_label and value_kind(cells[is_data]) is not None:
            return True
    statistics = pd.DataFrame(numbers[is_data]).describe().loc[["count", "mean", "std", "50%"]]
    extremes = [np.fmin.reduce(numbers[is_data]), np.fmax.reduce(numbers[is_data])]
    candidates = [np.nansum(numbers[is_data], axis=0), *statistics.to_numpy(), *extremes]
    agreeing = [_agreement(numbers[row], candidate) for candidate in candidates]
    return agreeing[0] > 0 or sum(agreeing) >= 1


def _is_unlabelled_total(numbers: Array) -> bool:
    """Whether the last row holds the sums of many rows, whatever its label and language."""
    last = numbers[-1]
    above = numbers[:-1]
    has_many_terms = (np.abs(above) > 0).sum(axis=0) >= 5
    sums = np.where(has_many_terms & _stands_out(numbers), np.nansum(above, axis=0), np.nan)
    return _agreement(last, sums) >= 0.5


def _stands_out(numbers: Array) -> Array:
    """The columns in which the last row is far larger than all the others."""
    return np.abs(numbers[-1]) > 2 * np.fmax.reduce(np.abs(numbers[:-1]))


def _agreement(row: Array, expected: Array) -> float:
    """The share of a row's non-zero numbers that are as expected."""
    filled = np.abs(row) > 0
    equal = np.isclose(row, expected, rtol=_TOLERANCE, atol=0)
    return float(equal[filled].mean()) if filled.any() else 0.0
