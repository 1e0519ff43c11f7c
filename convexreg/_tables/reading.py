"""From a file to a table: one reader for each format, and then the same steps for all."""

import bz2
import gzip
import io
import lzma
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import pandas as pd

from convexreg._data.categories import UNSEEN, CategoryReader, folded
from convexreg._data.cells import Context
from convexreg._runtime.memory import require_memory
from convexreg._tables.delimited import read_csv
from convexreg._tables.foreign import refuse_foreign
from convexreg._tables.libsvm import is_libsvm, read_libsvm
from convexreg._tables.parquet import is_parquet, read_parquet
from convexreg._tables.table import Table
from convexreg._tables.totals import without_totals
from convexreg._tables.workbook import is_workbook, read_workbook
from convexreg.errors import InputError

# Cells, as Python's strings, take about this many times the room of their text.
_GROWTH = 15
_COMPRESSIONS: list[tuple[bytes, str, Callable[[IO[bytes]], Any]]] = [
    (rb"\x1f\x8b", "gzip", gzip.open),
    (rb"BZh[1-9]1AY&SY", "bzip2", bz2.open),
    (rb"\xfd7zXZ\x00", "xz", lzma.open),
]


@dataclass(frozen=True)
class FileFormat:
    """What the user stated about a file. None leaves the choice to its contents."""

    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    has_header: bool | None = None
    first_index: int | None = None
    decimal: str | None = None
    day_first: bool | None = None
    #: Further cells that mean a missing value.
    missing: tuple[str, ...] = ()


def read_table(path: Path, expected: Collection[str], stated: FileFormat) -> Table:
    """Read a file, or standard input for "-". ``expected`` names tell a header from a title."""
    source = "standard input" if str(path) == "-" else str(path)
    content = _unpacked(_content(path, source), source)
    wanted = set() if stated.has_header is False else set(map(folded, expected))
    if is_workbook(content):
        table = read_workbook(content, source, wanted, stated.sheet, stated.has_header)
    elif stated.sheet is not None:
        raise InputError(f"{source} is no workbook, and has no sheets. Leave --sheet out.")
    elif is_parquet(content):
        table = read_parquet(content, source)
    else:
        refuse_foreign(content, source)
        text = _text(content, source, stated.encoding)
        if stated.separator is None and is_libsvm(text):
            return read_libsvm(text, source, stated.first_index)
        table = read_csv(text, source, wanted, stated.separator, stated.has_header)
    frame = _emptied(table.frame, stated.missing)
    conventions = {"number": stated.decimal, "date": stated.day_first}
    given = {unit: choice for unit, choice in conventions.items() if choice is not None}
    context = Context(frame, given, table.context.doubtful_marks)
    return without_totals(replace(table, frame=frame, context=context))


def _content(path: Path, source: str) -> bytes:
    if str(path) == "-":
        return _read_within_budget(sys.stdin.buffer, source)
    with path.open("rb") as file:
        return _read_within_budget(file, source)


def _unpacked(content: bytes, source: str) -> bytes:
    for opening, name, unpack in _COMPRESSIONS:
        if re.match(opening, content):
            try:
                return _read_within_budget(unpack(io.BytesIO(content)), source)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                message = f"{source} is a damaged {name} file ({error}). Copy it again."
                raise InputError(message) from None
    return content


def _read_within_budget(file: IO[bytes], source: str) -> bytes:
    content = bytearray()
    for piece in iter(lambda: file.read(2**20), b""):
        content += piece
        require_memory(_GROWTH * len(content), f"Reading on in {source}", "Split the file")
    return bytes(content)


def _text(content: bytes, source: str, encoding: str) -> str:
    advice = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = content.decode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is no known encoding. {advice}") from None
    except UnicodeError as error:
        raise InputError(f"{source} is not {encoding} text ({error}). {advice}") from None
    if "\0" in text:
        raise InputError(f"{source} is not {encoding} text: it holds zero bytes. {advice}")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


def _emptied(frame: pd.DataFrame, markers: tuple[str, ...]) -> pd.DataFrame:
    """The frame with gaps for the markers. They match as levels do, so -999 is also -999.0."""
    if not markers:
        return frame
    reader = CategoryReader(markers)
    return frame.apply(lambda cells: cells.mask(_is_level(reader, cells)))


def _is_level(reader: CategoryReader, cells: pd.Series) -> Any:
    codes = reader.codes(cells)
    return (codes != UNSEEN) & (codes < len(reader.levels))
