"""Rows that sum up other rows. One such row would outweigh all the data.

The numbers decide, since Total can be a firm, and a total can have any label or none. A label only
lowers the evidence that is needed.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from convexreg._data.cells import Context, factorize, sample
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
# With no label, chance is ruled out by this many sums, or by a large sum of this many terms.
_ENOUGH = 5
# A group's end is first sought among this many rows, so that many groups take linear time.
_SHORT_GROUP = 100


def without_totals(table: Table) -> Table:
    """The table less its totals, subtotals and closing statistics, with a note of them."""
    mentions, labels = _labels(table.frame)
    is_labelled = (mentions != "") | (labels != "")
    if len(table) < 3 or not (is_labelled.any() or _may_end_in_sums(table)):
        return table
    numbers = _numbers(table.frame, table.context)
    totals = _sums_of_all_groups(numbers, is_labelled)
    if not totals.any():  # A sum may also stand above its terms.
        totals = _sums_of_all_groups(numbers[::-1], is_labelled[::-1])[::-1]
    if not totals.any():
        totals = _labelled_totals(numbers, mentions)

    is_data = ~totals & ~is_labelled
    notes = list(table.notes)
    row = len(table) - 1
    while row > 0 and (totals[row] or (labels[row] and labels[row] not in labels[:row])):
        if totals[row] or _is_footer(table, numbers, row, is_data):
            totals[row] = True
        else:
            notes.append(f"kept row {table.lines[row]}, {labels[row]!r}: its numbers are no totals")
        row -= 1
    if totals.any():
        notes.append(f"left out the totals in row {listed(table.lines[totals].tolist())}")
    skipped = (*table.skipped, *table.lines[totals].tolist())
    return replace(table.take(~totals), notes=tuple(notes), skipped=skipped)


def _may_end_in_sums(table: Table) -> bool:
    """Whether a row near either end is large. If none is, a long table need not be read twice."""
    if len(table) <= _SHORT_GROUP:
        return True
    sizes = np.abs(_numbers(table.frame.iloc[np.r_[:30, -30:0]], table.context))
    is_large = sizes > 3 * np.median(np.nan_to_num(sizes), axis=0)
    return bool((2 * is_large.sum(axis=1) >= (sizes > 0).sum(axis=1)).any())


def _numbers(frame: pd.DataFrame, context: Context) -> Array:
    """The columns of numbers, with NaN for any other cell."""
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
    for _, cells in frame.select_dtypes(exclude="number").items():
        if not re.search(r"[^0-9eE.,+-]", "".join(map(str, cells.tolist()))):
            continue  # Numbers alone.
        texts = [cell for cell in factorize(cells)[1] if isinstance(cell, str)]
        for found, test in ((mentions, _MENTIONS_TOTAL.search), (labels, _SUMMARY_LABEL.fullmatch)):
            rows = cells.isin(list(filter(test, texts))).to_numpy() & (found == "")
            found[rows] = cells[rows]
    return mentions, labels


def _sums_of_all_groups(numbers: Array, is_labelled: Array) -> Array:
    """The totals of a table in which every group of rows is followed by its sums; else none.

    After the last group there may be a grand total, a mean, and rows labelled as statistics.
    """
    totals = np.zeros(len(numbers), dtype=bool)
    start = 0
    while size := _group_size(numbers[start:][:_SHORT_GROUP]) or _group_size(numbers[start:]):
        totals[start + size] = True
        start += size + 1
    data = numbers[:start][~totals[:start]]
    if not start or not _are_beyond_chance(numbers[totals], data):
        return np.zeros_like(totals)
    sum_and_mean = _statistics(data)[:2]
    for row in range(start, len(numbers)):
        if not (is_labelled[row] or _agreement(numbers[row], sum_and_mean).max() >= 0.5):
            return np.zeros_like(totals)
        totals[row] = True
    return totals


def _group_size(numbers: Array) -> int:
    """The number of rows before the first that holds their sums, or 0 if none does."""
    sums = np.nancumsum(numbers[:-1], axis=0)
    # Small whole numbers often equal a sum by chance, but then seldom exceed all of its terms.
    sums[np.abs(sums) <= np.fmax.accumulate(np.abs(numbers[:-1]))] = np.nan
    is_sum = _agreement(numbers[1:], sums) >= 0.5
    return int(is_sum.argmax()) + 1 if is_sum.any() else 0


def _are_beyond_chance(sums: Array, data: Array) -> bool:
    has_many_terms = (np.abs(data) > 0).sum(axis=0) >= _ENOUGH
    stand_out = np.abs(sums) > 2 * np.fmax.reduce(np.abs(data))
    return len(sums) >= _ENOUGH or bool((has_many_terms & stand_out).any())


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
    shares = _agreement(numbers[row], _statistics(numbers[is_data]))
    return bool(shares[0] > 0 or shares.sum() >= 1)


def _statistics(numbers: Array) -> Array:
    """A row of sums, and one for each other statistic that a spreadsheet's footer shows."""
    names = ["sum", "mean", "count", "median", "std", "min", "max"]
    return pd.DataFrame(numbers).agg(names).to_numpy()


def _agreement(rows: Array, expected: Array) -> Array:
    """The share of each row's non-zero numbers that are as expected."""
    is_filled = np.abs(rows) > 0
    is_equal = np.isclose(rows, expected, rtol=_TOLERANCE, atol=0)
    return (is_equal & is_filled).sum(axis=-1) / is_filled.sum(axis=-1).clip(1)
