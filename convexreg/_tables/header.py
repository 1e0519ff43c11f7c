"""Which of a table's first rows holds the names of its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse, islice
from typing import NamedTuple

from convexreg._data.categories import folded
from convexreg._data.cells import is_missing
from convexreg._data.numbers import BOOLEANS, symbol_of

ROWS_EXAMINED = 100
_CELLS_EXAMINED = 20
#: A name or two, such as a target's, can match cells of data by chance. A whole model's cannot.
MOST_CHANCE_MATCHES = 2


class Header(NamedTuple):
    position: int
    #: How many of the wanted names it holds.
    matches: int


def find_header(rows: Sequence[list[str]], wanted: set[str]) -> Header:
    """The first row with the most ``wanted`` names, among those too wide to be a title."""
    filled = [sum(map(bool, cells)) for cells in rows]
    frequencies = Counter(filled)
    usual = max(frequencies, key=lambda count: (frequencies[count], count))
    merits = []
    for position, cells in enumerate(rows):
        matches = len(wanted & set(map(folded, cells)))
        if 0 < matches <= MOST_CHANCE_MATCHES:
            others = [*rows[:position], *rows[position + 1 :]]
            matches = 0 if looks_like_data(cells, others) else matches
        merits.append((matches, min(filled[position], usual // 2 + 1)))
    best = max(merits)
    return Header(merits.index(best), best[0])


def looks_like_data(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether each column of numbers begins with a number, or most texts come again below."""
    above_numbers = []
    repeated = 0
    for position, cell in enumerate(first):
        if is_missing(cell):
            continue
        below = [row[position] for row in rows if position < len(row)]
        if _are_numbers(below or [cell]):
            above_numbers.append(_is_number(cell))
        elif cell in below:
            repeated += 1
    if above_numbers:
        return all(above_numbers) and not _numbered_by_pandas(first, rows)
    return 2 * repeated > len(first) or all(symbol_of(cell) == "" for cell in first if cell)


def looks_like_units(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether the row below a header has words such as kg above all the columns of numbers."""
    units = 0
    others = 0
    for cell, below in zip(first, zip(*rows, strict=False), strict=False):
        if _are_numbers(below) and symbol_of(cell) is not None:
            return False
        if not is_missing(cell):
            is_unit = _are_numbers(below) and not cell.startswith("#")
            units += is_unit
            others += not is_unit
    return units > 1 or (units == 1 and not others and len(first) > 2)


def _are_numbers(cells: Sequence[str]) -> bool:
    filled = list(islice(filterfalse(is_missing, cells), _CELLS_EXAMINED))
    return bool(filled) and 2 * sum(map(_is_number, filled)) >= len(filled)


def _is_number(text: str) -> bool:
    """Whether the text is a number with no unit in letters: 850nm may well be a name."""
    symbol = symbol_of(text)
    return symbol is not None and not re.search(r"[^\W\d]", symbol) and text.lower() not in BOOLEANS


def _numbered_by_pandas(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether the header is 0, 1, 2, ... above fractions, as pandas writes an array."""
    names = [cell for cell in first if cell]
    counted = len(names) > 2 and names == [str(position) for position in range(len(names))]
    fractions = [any("." in cell and symbol_of(cell) == "" for cell in row) for row in rows]
    return counted and 2 * sum(fractions) > len(rows)
