"""How a model reads the cells of each column."""

from convexreg._data.categories import CategoryReader
from convexreg._data.cells import ValueReader
from convexreg._data.dates import DateReader, TimeReader
from convexreg._data.numbers import NumberReader
from convexreg._model_files.archive import require
from convexreg._model_files.fields import FLAG, LABEL, NONE, TEXT, Field, Kind, several

_MARK = Field("a point or a comma", lambda value: value in (".", ","))


def reader_of_unit(unit: str, gaps: tuple[str, ...]) -> ValueReader:
    """The reader of a version 2 column, which stored only its unit and its missing values."""
    readers = {reader.unit: reader for reader in (NumberReader, DateReader, TimeReader)}
    require(unit in readers and several(TEXT).accepts(gaps), "a column's unit or gaps are wrong")
    return readers[unit](gaps)


# fmt: off
KINDS = [
    Kind("reader.number", NumberReader, gaps=several(TEXT),
         decimal=(_MARK | NONE).held_in("convention"), symbol=TEXT),
    Kind("reader.date", DateReader, gaps=several(TEXT),
         day_first=(FLAG | NONE).held_in("convention")),
    Kind("reader.time", TimeReader, gaps=several(TEXT)),
]
RETIRED = [
    Kind("reader.category", CategoryReader, levels=several(LABEL), ordered=FLAG, ignores_case=FLAG),
]
# fmt: on
