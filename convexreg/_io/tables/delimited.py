"""CSV as people save it: which separator it has, and which row is its header."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from convexreg._io.tables import numbers
from convexreg._io.tables.table import Table, folded
from convexreg.errors import InputError

# In a tie the comma loses, since it is also a decimal mark.
_SEPARATORS = "\t;|,"
_ROWS_EXAMINED = 100


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_csv(
    text: str,
    source: str,
    expected: Collection[str],
    separator: str | None = None,
    decimal: str | None = None,
    missing: Collection[str] = (),
) -> Table:
    """``expected`` holds names that the header should have, which tell it from a title."""
    lines = io.StringIO(text, newline="").readlines()
    wanted = set(map(folded, expected))
    layouts = {mark: _layout(lines, source, mark, wanted) for mark in separator or _SEPARATORS}
    separator = max(layouts, key=lambda mark: layouts[mark][0])
    skipped = layouts[separator][1]
    rows = list(islice(_rows(lines, source, separator, check_quotes=True), skipped, None))
    if not (rows and any(rows[0].cells)):
        raise InputError(f"{source} is empty. Give a table with a header row.")
    header, *body = rows
    names = _names(header, source, wanted)
    notes = [f"took row {header.line} as the header, and skipped what is above it"] * bool(skipped)
    if len(names) > 1:
        body = [row for row in body if any(row.cells)]
    elif body and any(not line.strip() for line in lines[header.line : body[-1].line]):
        notes.append('skipped the empty lines; in one column, write a missing value as ""')
    grid = [_fitted(row, names, source) for row in body]
    columns = {}
    for position, name in enumerate(names):
        cells = ["" if row[position] in missing else row[position] for row in grid]
        if name:
            columns[name] = cells
        elif any(cells):
            notes.append(f"left out column {position + 1}, which has no name")
    doubtful = ".," if separator == ";" and len(names) > 1 else ","
    places = np.array([row.line for row in body], dtype=np.int64)
    return Table(source, columns, places, decimal, doubtful, tuple(notes))


def _rows(lines: list[str], source: str, separator: str, check_quotes: bool) -> Iterator[_Row]:
    """The rows that are not empty. A lone pair of quotes is a cell with no value."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
    done = 0
    try:
        for cells in reader:
            # A stray quote would swallow the rows after it, so a long row must be well formed.
            if check_quotes and reader.line_num > done + 1:
                spanned = lines[done : reader.line_num]
                list(csv.reader(spanned, reader.dialect, strict=True))
            if any(cells := [cell.strip() for cell in cells]) or lines[done].strip() == '""':
                yield _Row(done + 1, cells)
            done = reader.line_num
    except csv.Error as error:
        if check_quotes:
            raise InputError(
                f"{source}, row {done + 1}: a quoted cell does not end where it should ({error}). "
                'Close the quote, and write a quote inside a cell as "".'
            ) from None


def _layout(
    lines: list[str], source: str, separator: str, wanted: set[str]
) -> tuple[tuple[int, ...], int]:
    """How well a separator explains the first rows, and how many of them precede the header."""
    rows = [row.cells for row in islice(_rows(lines, source, separator, False), _ROWS_EXAMINED)]
    if not rows:
        return (), 0
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = max(Counter(filled).items(), key=lambda item: (item[1], item[0]))[0]
    merits = [
        (len(wanted & set(map(folded, cells))), min(count, usual // 2 + 1))
        for cells, count in zip(rows, filled, strict=True)
    ]
    best = merits.index(max(merits))
    agreeing = sum(len(cells) == len(rows[best]) for cells in rows[best:])
    return (merits[best][0], filled[best] > 1, agreeing), best


def _names(header: _Row, source: str, wanted: set[str]) -> list[str]:
    names = header.cells
    given = [name for name in names if name]
    if all(map(numbers.is_number, given)) and not wanted & set(map(folded, given)):
        raise InputError(
            f"{source} has no header: row {header.line} holds only numbers. Add a first row that "
            "names the columns."
        )
    name, count = Counter(given).most_common(1)[0]
    if count > 1:
        raise InputError(f"{source} has {count} columns named {name!r}. Rename all but one.")
    return names


def _fitted(row: _Row, names: list[str], source: str) -> list[str]:
    """A row's cells, one for each column."""
    named = len(names)
    while not names[named - 1]:
        named -= 1
    if any(row.cells[named:]) or len(row.cells) < named:
        raise InputError(
            f"{source}, row {row.line}: the header names {named} columns, but this row, which "
            f"begins {row.cells[0][:40]!r}, has {len(row.cells)}. Give it one cell for each "
            "column, quoting any that holds the separator, or delete it."
        )
    return row.cells + [""] * (len(names) - len(row.cells))
