"""What a user may not expect of the way a column was read."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from convexreg._data.categories import CategoryReader
from convexreg._data.cells import is_missing, sample
from convexreg._data.readers import Reader
from convexreg._tables.table import Table, listed

# Numbers with a decimal point and ISO dates need no comment.
_PLAIN = re.compile(r"[-+]?\d*\.?\d*(e[-+]?\d+)?|\d{4}-\d\d-\d\d.*|true|false", re.IGNORECASE)


def reading_notes(table: Table, name: str, reader: Reader) -> list[str]:
    cells = table.cells(name)
    if isinstance(reader, CategoryReader):
        return _category_notes(name, reader.settled(cells, table.context), cells)
    texts = [cell for cell in sample(cells, 200) if isinstance(cell, str)]
    if reader.convention != ",":
        texts = [text for text in texts if not _PLAIN.fullmatch(text)]
    if not texts:
        return []
    example = min(texts, key=lambda text: (-len(text), text))
    value = pd.Series(reader.typed(pd.Series([example])))[0]
    written = f"{value:.12g}" if reader.unit == "number" else str(value).removeprefix("0 days ")
    return [f"read {example!r} in {name!r} as {written.removesuffix(' 00:00:00')}"]


def _category_notes(name: str, reader: CategoryReader, cells: pd.Series) -> list[str]:
    counts = np.bincount(reader.codes(cells))
    lone = [level for level, count in zip(reader.levels, counts, strict=False) if count == 1]
    markers = [level for level in reader.levels if is_missing(level)]
    spellings = Counter(map(reader.key, reader.levels))
    alike = [level for level in reader.levels if spellings[reader.key(level)] > 1]
    notes = []
    if lone:
        notes.append(f"only one row has {listed(lone, 5)} in {name!r}")
    if markers:
        notes.append(f"kept {listed(markers)} in {name!r} as text (or: --missing {markers[0]!r})")
    if alike:
        notes.append(f"kept {listed(alike)} in {name!r} apart")
    return notes
