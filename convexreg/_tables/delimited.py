"""CSV as people save it: which separator it has, and its rows with their line numbers."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from convexreg._tables.grid import GridRow, as_table
from convexreg._tables.header import ROWS_EXAMINED, find_header
from convexreg._tables.table import Table
from convexreg.errors import InputError

# In a tie the comma loses, since it is also a decimal mark.
_SEPARATORS = "\t;|,"
# The separator hints at the decimal mark: a spreadsheet that writes 1,5 separates by semicolons.
_DOUBTFUL_MARKS = {",": "", ";": ".,"}
# R's write.table puts spaces between quoted names.
_SPACED_HEADER = re.compile(r'"[^"]*"( "[^"]*")+\s*')


def read_csv(
    text: str, source: str, wanted: set[str], separator: str | None, has_header: bool | None
) -> Table:
    lines = io.StringIO(text, newline="").readlines()
    if separator is None and lines and _SPACED_HEADER.fullmatch(lines[0]):
        separator = " "
    if separator is None:
        separator = max(_SEPARATORS, key=lambda mark: _merit(lines, source, mark, wanted))
    rows = list(_rows(lines, source, separator, check_quotes=True))
    if has_header is not False and _has_row_names(rows, lines):
        rows[0].cells.insert(0, "")
    is_one_column = all(len(row.cells) == 1 for row in rows)
    doubtful_marks = "," if is_one_column else _DOUBTFUL_MARKS.get(separator, ",")
    return as_table(rows, source, wanted, has_header, doubtful_marks)


def _rows(lines: list[str], source: str, separator: str, check_quotes: bool) -> Iterator[GridRow]:
    """The rows that are not empty. A lone pair of quotes is a cell with no value."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
    done = 0
    try:
        for raw_cells in reader:
            # A stray quote would swallow the rows after it, so a long row must be well formed.
            if check_quotes and reader.line_num > done + 1:
                spanned = lines[done : reader.line_num]
                list(csv.reader(spanned, reader.dialect, strict=True))
            cells = list(map(str.strip, raw_cells))
            if any(cells) or lines[done].strip() == '""':
                yield GridRow(done + 1, cells)
            done = reader.line_num
    except csv.Error as error:
        if check_quotes:
            raise InputError(
                f"{source}, row {done + 1}: a quoted cell does not end where it should ({error}). "
                'Close the quote, and write a quote inside a cell as "".'
            ) from None


def _merit(lines: list[str], source: str, separator: str, wanted: set[str]) -> tuple[int, ...]:
    """How well a separator explains the first rows: names found, several columns, equal widths."""
    first_rows = islice(_rows(lines, source, separator, check_quotes=False), ROWS_EXAMINED)
    rows = [row.cells for row in first_rows]
    if not rows:
        return ()
    position, matches = find_header(rows, wanted)
    has_columns = sum(map(bool, rows[position])) > 1
    agreeing = sum(len(cells) == len(rows[position]) for cells in rows[position:])
    return matches, has_columns, agreeing


def _has_row_names(rows: list[GridRow], lines: list[str]) -> bool:
    """Whether each row begins with a quoted name that has no header, as R's write.table does."""
    body = rows[1:]
    return (
        all(lines[row.line - 1].startswith('"') for row in rows)
        and all(len(row.cells) == len(rows[0].cells) + 1 for row in body)
        and len({row.cells[0] for row in body}) == len(body)
        and any(row.cells[-1] for row in body)
    )
