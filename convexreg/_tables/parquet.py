"""Parquet files, whose columns already have names and types."""

import io
from typing import TYPE_CHECKING

import pandas as pd

from convexreg._data.cells import Context
from convexreg._runtime.memory import require_memory
from convexreg._tables.grid import require_distinct
from convexreg._tables.table import Table
from convexreg.errors import InputError

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

# On the way from Arrow to a model's inputs, a cell takes this many bytes in all its copies,
# and an unpacked page is copied this many times.
_BYTES_A_CELL = 32
_PAGE_COPIES = 4


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1\x15")


def read_parquet(content: bytes, source: str) -> Table:
    try:
        import pyarrow.parquet
    except ImportError as error:
        message = f'{source} is Parquet, which needs pyarrow: pip install "convexreg[parquet]".'
        raise ImportError(message) from error
    try:
        frame = _frame(pyarrow.parquet.ParquetFile(io.BytesIO(content)), content, source)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{source} is a damaged Parquet file ({error}). Copy it again.") from None
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    kept = frame.dropna(how="all") if frame.shape[1] > 1 else frame
    empty_rows = tuple(frame.index.difference(kept.index))
    return Table(source, kept, Context(doubtful_marks=","), skipped=empty_rows)


def _frame(file: "ParquetFile", content: bytes, source: str) -> pd.DataFrame:
    metadata = file.metadata
    schema = file.schema_arrow
    require_distinct(schema.names, source)
    size = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        cells = sum(group.column(j).num_values for j in range(group.num_columns))
        size += _BYTES_A_CELL * cells + _PAGE_COPIES * group.total_byte_size
    require_memory(size, f"Reading {source}", "Save fewer rows or columns")
    # Text is read as a dictionary, so that a long text in many rows is held once.
    texts = [field.name for field in schema if str(field.type) in ("string", "large_string")]
    frame = pd.read_parquet(io.BytesIO(content), engine="pyarrow", read_dictionary=texts)
    named_index = [name for name in frame.index.names if name and name not in frame.columns]
    if named_index:
        frame = frame.reset_index(named_index)
    frame = frame.rename(columns=str)
    frame = frame.astype({name: object for name in texts if name in frame.columns})
    # Parquet keeps only categories of text, and pandas records the others beside the data.
    for column in (schema.pandas_metadata or {}).get("columns", []):
        name = column["name"]
        if column["pandas_type"] == "categorical" and name in frame.columns:
            frame[name] = pd.Categorical(frame[name], ordered=column["metadata"]["ordered"])
    return frame
