"""Excel's xlsx workbooks: which sheet holds the table, and its rows."""

import io
import re
import unicodedata
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from convexreg._data.categories import folded
from convexreg._runtime.memory import require_memory
from convexreg._tables.grid import GridRow, as_table
from convexreg._tables.header import ROWS_EXAMINED, find_header
from convexreg._tables.table import Table, listed
from convexreg.errors import ConvexRegError, InputError

# Cells, as Python's objects, take up to this many times the room of their XML.
_GROWTH = 8
# Rows are padded to one width, and an empty cell takes this many bytes in all their copies.
_BYTES_A_CELL = 32
_MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def is_workbook(content: bytes) -> bool:
    """Whether the bytes are a ZIP archive that names an Excel workbook among its members."""
    return content.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in content


def read_workbook(
    content: bytes, source: str, wanted: set[str], sheet: str | None, has_header: bool | None
) -> Table:
    """Read one sheet of a workbook. A formula counts as the value last saved for it."""
    try:
        rows, notes = _read_sheet(content, source, wanted, sheet)
    except ConvexRegError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each raise many kinds.
        raise InputError(f"{source} is a damaged workbook ({error}). Save it again.") from error
    table = as_table(rows, source, wanted, has_header, doubtful_marks=",")
    empty = [name for name, cells in table.frame.items() if (cells == "").all()]
    if empty and len(table):
        warnings.warn(
            f"{source} has no values in {listed(empty)}. Formulas that a program wrote have none "
            "until a spreadsheet has opened and saved the workbook.",
            stacklevel=2,
        )
    return replace(table, notes=(*notes, *table.notes))


def _read_sheet(
    content: bytes, source: str, wanted: set[str], name: str | None
) -> tuple[list[GridRow], list[str]]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename)
    require_memory(_GROWTH * size, f"Reading {source}", "Save the table alone, as CSV")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it would not save.
        options = {"read_only": True, "data_only": True, "keep_links": False}
        with closing(openpyxl.load_workbook(io.BytesIO(content), **options)) as book:
            sheets = book.worksheets
            sheet = _likeliest(sheets, source, wanted) if name is None else _named(sheets, name)
            notes = [f"read the sheet {sheet.title!r}"] if len(sheets) > 1 else []
            return _filled(list(_rows(sheet, source)), sheet), notes


def _filled(rows: list[GridRow], sheet: Any) -> list[GridRow]:
    """The rows at one width. A cell that is merged over several rows stands in each of them."""
    from openpyxl.utils import range_boundaries

    width = max((len(row.cells) for row in rows), default=0)
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    with sheet._get_source() as xml:  # openpyxl lists merged cells only if it holds every cell.
        ranges = _MERGED_RANGE.findall(xml.read())
    lines = [row.line for row in rows]
    for reference in ranges:
        column, first, _, last = range_boundaries(reference.decode())
        spanned = rows[bisect_left(lines, first) : bisect_right(lines, last)]
        for row in spanned[1:]:
            row.cells[column - 1 : column] = spanned[0].cells[column - 1 : column]
    return rows


def _named(sheets: list[Any], name: str) -> Any:
    titles = [sheet.title for sheet in sheets]
    numbers = [str(position + 1) for position in range(len(sheets))]
    for spellings in (titles, numbers):
        for sheet, spelling in zip(sheets, spellings, strict=True):
            if folded(spelling) == folded(name):
                return sheet
    raise InputError(f"There is no sheet {name!r}. Give --sheet one of {listed(titles)}.")


def _likeliest(sheets: list[Any], source: str, wanted: set[str]) -> Any:
    """The visible sheet with the most wanted names in its header. Notes are no table."""
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    merits = []
    for sheet in visible:
        rows = [row.texts for row in islice(_rows(sheet, source), ROWS_EXAMINED)]
        is_table = sum(sum(map(bool, cells)) > 1 for cells in rows) > 1
        merits.append((find_header(rows, wanted).matches if rows else -1, is_table))
    best = [sheet for sheet, merit in zip(visible, merits, strict=True) if merit == max(merits)]
    if len(best) > 1 and max(merits)[0] >= 0:
        titles = listed([sheet.title for sheet in best])
        raise InputError(f"{source} has several tables. Choose one with --sheet: {titles}.")
    return best[0]


def _rows(sheet: Any, source: str) -> Iterator[GridRow]:
    """The rows that are not empty."""
    sheet.reset_dimensions()  # Some programs state a wrong size, at which reading would stop.
    count = 0
    width = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        row = GridRow(line, [_cell(value) for value in values])
        del row.cells[row.width :]
        if row.cells:
            count += 1
            width = max(width, len(row.cells))
            what = f"{source}, whose sheet {sheet.title!r} reaches column {width:,},"
            require_memory(_BYTES_A_CELL * count * width, what, "Delete what lies beside the table")
            yield row


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    return "" if value is None else value
