"""From the rows of a CSV file or a sheet to a table: its titles, header and footnotes."""

import re
from collections import Counter
from typing import Any, NamedTuple

import pandas as pd

from convexreg._data.cells import Context
from convexreg._tables.header import (
    MOST_CHANCE_MATCHES,
    ROWS_EXAMINED,
    find_header,
    looks_like_data,
    looks_like_units,
)
from convexreg._tables.table import Table, listed, numbered_names
from convexreg.errors import InputError

# Three words, a label with a colon, or a note's sign.
_FOOTNOTE = re.compile(r"(?:[^\W\d]+\W+){2}[^\W\d]|[^\W\d]: |^[*#©†(]")


class GridRow(NamedTuple):
    line: int
    #: Stripped text, or a workbook's typed values. An empty cell is "".
    cells: list[Any]

    @property
    def texts(self) -> list[str]:
        return [str(cell) for cell in self.cells]

    @property
    def width(self) -> int:
        """The number of cells up to the last filled one."""
        width = len(self.cells)
        while width and self.cells[width - 1] == "":
            width -= 1
        return width


def as_table(
    rows: list[GridRow], source: str, wanted: set[str], has_header: bool | None, doubtful_marks: str
) -> Table:
    """The named columns, without titles, a row of units, repeated headers and footnotes.

    ``wanted`` names tell a header from a title. Unless ``has_header`` says which it is, a first
    row that may be data is an error.
    """
    header, body, notes = _split_at_header(rows, source, wanted, has_header)
    require_distinct(header.cells, source)
    skipped = []
    if sum(map(bool, header.cells)) > 1:
        body = [row for row in body if row.cells != [""]]
        first_rows = [row.texts for row in body[:ROWS_EXAMINED]]
        if len(body) > 2 and looks_like_units(first_rows[0], first_rows[1:]):
            skipped.append(body.pop(0).line)
            notes.append(f"left out the units in row {skipped[0]}")
        repeats = [row.line for row in body if row.cells == header.cells]
        if repeats and not looks_like_data(header.cells, []):
            body = [row for row in body if row.cells != header.cells]
            skipped += repeats
            notes.append(f"left out the header's repeats, in row {listed(repeats)}")
        end = _end_of_data(body, header.width)
        if end < len(body):
            notes.append(f"left out the text below the table, from row {body[end].line}")
        body = body[:end]
    width = len(header.cells)
    for row in body:
        if len(row.cells) != width:
            _require_width(row, header, source)
            row.cells[:] = (row.cells + [""] * width)[:width]
    lines = pd.Index([row.line for row in body], dtype="int64")
    frame = pd.DataFrame([row.cells for row in body], lines, header.cells, dtype=object)
    for position, (name, cells) in enumerate(frame.items(), start=1):
        if not name and (cells != "").any():
            notes.append(f"left out column {position}, which has no name")
    named = frame.drop(columns="", errors="ignore")
    context = Context(doubtful_marks=doubtful_marks)
    return Table(source, named, context, tuple(notes), tuple(skipped))


def _split_at_header(
    rows: list[GridRow], source: str, wanted: set[str], has_header: bool | None
) -> tuple[GridRow, list[GridRow], list[str]]:
    """The header, the rows below it, and notes."""
    if not rows or (has_header is not False and not any(row.width for row in rows)):
        raise InputError(f"{source} is empty. Give a table with a header row.")
    if has_header is False:
        width = max(max(row.width for row in rows), 1)
        header = GridRow(rows[0].line - 1, list(numbered_names(width)))
        return header, rows, [f"named the columns 1 to {width}"]
    texts = [row.texts for row in rows[:ROWS_EXAMINED]]
    position, matches = find_header(texts, wanted)
    header = GridRow(rows[position].line, texts[position])
    is_certain = has_header or matches == len(wanted) > MOST_CHANCE_MATCHES
    if not is_certain and looks_like_data(header.cells, texts[position + 1 :]):
        raise InputError(
            f"{source} seems to have no header: row {header.line} ({listed(header.cells, 5)}) "
            "looks like data. Pass --no-header, which numbers the columns from 1, or --header if "
            "these are their names."
        )
    notes = [f"took row {header.line} as the header, and skipped what is above it"]
    return header, rows[position + 1 :], notes if position else []


def require_distinct(names: list[str], source: str) -> None:
    for name, count in Counter(filter(None, names)).most_common(1):
        if count > 1:
            raise InputError(f"{source} has {count} columns named {name!r}. Rename all but one.")


def _end_of_data(body: list[GridRow], width: int) -> int:
    """Where the footnotes begin: last rows of text alone, set apart or like a sentence."""
    start = len(body)
    while start > 1 and _note(body[start - 1], width):
        start -= 1
    for position in range(start, len(body)):
        row = body[position]
        text = _note(row, width)
        is_apart = row.line > body[position - 1].line + 1
        is_level = any(text in other.cells for other in body[:start])
        if (is_apart or _FOOTNOTE.search(text)) and not is_level:
            return position
    return len(body)


def _note(row: GridRow, width: int) -> str:
    """The text of a row that may be a note: one cell, or a short line split by separators."""
    filled = [cell for cell in row.cells if cell != ""]
    is_split = 2 * len(row.cells) <= width
    if not (is_split or (len(filled) == 1 and isinstance(filled[0], str))):
        return ""
    text = ", ".join(map(str, filled))
    return text if re.search(r"[^\W\d]{2}", text) else ""


def _require_width(row: GridRow, header: GridRow, source: str) -> None:
    """Refuse a row of the wrong length, whose cells would land in other columns."""
    count = len(row.cells)
    if row.width <= header.width <= count:
        return
    from_r = " If it begins with R's row name, use write.csv." if count == header.width + 1 else ""
    raise InputError(
        f"{source}, row {row.line}: the table has {header.width} columns, but this row, which "
        f"begins {row.cells[0][:40]!r}, has {count}. Give it one cell for each column, quoting "
        f"any that holds the separator, or delete it.{from_r}"
    )
