"""From the user's file to the X and y of a fit, with a note of each decision."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from convexreg._data.categories import CategoryReader
from convexreg._data.readers import Reader, infer_reader, why_unused
from convexreg._runtime.arrays import Array, Matrix
from convexreg._tables import libsvm
from convexreg._tables.inputs import (
    FileColumn,
    IndexedColumns,
    NamedColumns,
    RawColumns,
    plain_column,
)
from convexreg._tables.reading import FileFormat, read_table
from convexreg._tables.table import Table, listed, spellings
from convexreg._tables.table_model import Classes, Inputs, Quantity
from convexreg.cli import targets
from convexreg.cli.notes import reading_notes
from convexreg.cli.options import FileOptions, Options
from convexreg.errors import InputError
from convexreg.estimators._table.categories import OrderedCategory
from convexreg.estimators._table.numbers import moments
from convexreg.losses import Loss


@dataclass(frozen=True, eq=False)
class TrainingData:
    inputs: Inputs
    target: Classes | Quantity
    X: Matrix
    #: None for one class.
    y: Array | None
    task: str
    #: The number in the file of each row of X, and of each row that was incomplete.
    lines: Array
    dropped_rows: list[int]
    notes: list[str]
    header: tuple[str, ...]

    def monotone_positions(self, names: Collection[str] | None) -> list[int]:
        """Where the columns of ``--increasing`` or ``--decreasing`` stand in X."""
        positions = {str(column.name): j for j, column in self.inputs.ordered().items()}
        found = []
        for name in names or ():
            alike = spellings(name, positions)
            if len(alike) != 1:
                raise InputError(
                    f"A monotone column must be an input that holds numbers, and {name!r} is "
                    f"not among those: {listed(positions)}."
                )
            found.append(positions[alike[0]])
        if found and len(self.target.labels) > 2:
            raise InputError(
                "A monotone column needs a target of numbers, or of two classes, and this one has "
                f"{len(self.target.labels)} classes. Drop --increasing and --decreasing."
            )
        return found


def read(
    path: Path, options: FileOptions, expected: Collection[str], first_index: int | None = None
) -> Table:
    separator = "\t" if options.separator in ("tab", "\\t") else options.separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"--separator must be one character, or tab, got {separator!r}.")
    stated = FileFormat(
        encoding=options.encoding,
        separator=separator,
        sheet=options.sheet,
        has_header=options.has_header,
        first_index=first_index,
        decimal={"point": ".", "comma": ",", None: None}[options.decimal],
        day_first=options.day_first,
        missing=tuple(options.missing or ()),
    )
    return read_table(path, expected, stated)


def prepare(
    table: Table, options: Options, task: str | None, *, tuned: bool, loss: Loss | None = None
) -> TrainingData:
    """Turn a table into X and y. With no ``task``, the target decides it.

    If a ``loss`` is given, the target is left unscaled.
    """
    target = _target_name(table, options, task)
    as_text = {table.find(name) for name in options.text or ()}
    readers = {
        name: _reader(table, name, name in as_text, tuned)
        for name in _input_names(table, options, target)
    }
    required = {} if tuned and not options.drop_incomplete else dict(readers)
    if target:
        required[target] = targets.target_reader(table, target, task, target in as_text)
        if len(table) and table.missing(target, required[target]).all():
            raise InputError(f"{table.source} has no value in {target!r}. Check --target.")
    kept = table.complete_rows(required, drop=tuned or options.drop_incomplete)
    dropped = table.lines[~kept].tolist()
    table = table.take(kept)
    if not len(table):
        raise InputError(
            f"{table.source} has no complete row below its header. Add rows, or --ignore a column "
            "that is empty."
        )

    notes = list(table.notes)
    decoded: Classes | Quantity = Classes("prediction", ("outlier", "inlier"))
    y = None
    if target:
        decoded, y = targets.learn(table, target, required[target], task, tuned, notes)
        if loss:  # Here an error can name the row by its line in the file.
            loss.read_targets(y, table.lines)
        elif options.standardize and not tuned and isinstance(decoded, Quantity):
            decoded, y = targets.standardized(decoded, y)
        task = decoded.task
    inputs: Inputs
    if table.features is not None:
        inputs = IndexedColumns.learn(table, options.standardize and not tuned)
        X = inputs.encode(table)
    else:
        readers, frame = _typed(table, readers)
        if tuned:
            inputs = _raw_columns(table, readers, frame, notes)
        else:
            inputs = _named_columns(table, readers, frame, as_text, options.standardize)
        X = inputs.from_frame(frame)
    for name, reader in inputs.readers.items():
        notes += reading_notes(table, name, reader)
    return TrainingData(
        inputs, decoded, X, y, str(task), table.lines, dropped, notes, tuple(table.names)
    )


def _target_name(table: Table, options: Options, task: str | None) -> str | None:
    if task == "one-class":
        if options.target:
            raise InputError("one_class_svm has no target. Leave that column out with --ignore.")
        return None
    if table.features is not None:
        return table.find(options.target or libsvm.LABEL)
    if options.target is None:
        raise InputError(f"Name the column to predict with --target: {listed(table.names)}.")
    return table.find(options.target)


def _input_names(table: Table, options: Options, target: str | None) -> list[str]:
    ignored = {table.find(name) for name in options.ignore or ()}
    if target in ignored:
        raise InputError(f"{target!r} is the target, so it cannot be ignored.")
    if table.features is not None:
        return []
    names = [name for name in table.names if name != target and name not in ignored]
    if not names:
        raise InputError(f"{table.source} has no input column. Add one, or check --separator.")
    return names


def _reader(table: Table, name: str, as_text: bool, tuned: bool) -> Reader:
    cells = table.cells(name)
    # A stated network has an indicator for true and one for false.
    if as_text or (not tuned and targets.is_boolean(cells)):
        return CategoryReader.learn(cells)
    with table.naming_lines():
        return infer_reader(cells, table.context, strict=True)


def _typed(table: Table, readers: dict[str, Reader]) -> tuple[dict[str, Reader], pd.DataFrame]:
    """The readers, with just the levels of the rows that are left, and the columns they read."""
    readers = dict(readers)
    typed = {}
    for name, reader in readers.items():
        cells = table.cells(name)
        if isinstance(reader, CategoryReader):
            readers[name] = CategoryReader.learn(cells)
        advice = f" If the column holds categories, pass --text {name!r}."
        typed[name] = table.typed(name, readers[name], advice)
    return readers, pd.DataFrame(typed)


def _raw_columns(
    table: Table, readers: dict[str, Reader], frame: pd.DataFrame, notes: list[str]
) -> RawColumns:
    """The useful columns only, so that new files need not have the others."""
    used: list[FileColumn] = []
    reasons = []
    for name, reader in readers.items():
        reason = why_unused(reader, frame[name])
        if reason is not None:
            reasons.append(f"left out {name!r}: {reason}")
        elif isinstance(reader, CategoryReader) and reader.ordered:
            used.append(OrderedCategory(name, reader.levels))
        else:
            used.append(plain_column(name, reader))
    if not used:
        raise InputError(f"{table.source} has no input to learn from ({'; '.join(reasons[:5])}).")
    notes += reasons
    return RawColumns(tuple(used))


def _named_columns(
    table: Table,
    readers: dict[str, Reader],
    frame: pd.DataFrame,
    as_text: set[str],
    standardize: bool,
) -> NamedColumns:
    columns = []
    for name, reader in readers.items():
        column = plain_column(name, reader)
        if name not in as_text and not table.allows_levels(column.width):
            raise InputError(
                f"{table.source}, column {name!r}: {column.width:,} different texts in "
                f"{len(table):,} rows look like names. Pass --ignore {name!r}, or --text {name!r} "
                "to use them as categories."
            )
        if standardize and not isinstance(reader, CategoryReader):
            column = plain_column(name, reader, *map(float, moments(reader.values(frame[name]))))
        columns.append(column)
    return NamedColumns(tuple(columns))
