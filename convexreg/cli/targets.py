"""Whether the target holds classes or a quantity, and its values."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from convexreg._data.categories import CategoryReader
from convexreg._data.cells import ValueReader, sample
from convexreg._data.numbers import BOOLEANS, NumberReader, symbol_of
from convexreg._data.readers import Reader, infer_reader
from convexreg._runtime.arrays import Array
from convexreg._tables.table import Table, listed
from convexreg._tables.table_model import Classes, Quantity
from convexreg.cli.notes import reading_notes
from convexreg.errors import InputError
from convexreg.estimators._table.numbers import moments

_FEW_CLASSES = 10
# A name with one of these words shows that a few whole numbers are labels, and not counts.
_LABEL_WORDS = re.compile(
    r"(?<![a-z])(class|label|target|category|type|kind|group|cluster|species|digit|code)(?![a-z])"
)


def is_boolean(cells: pd.Series) -> bool:
    """Whether a column holds only true and false, typed or as text, and gaps."""
    filled = sample(cells, 30)
    return bool(filled) and all(str(cell).lower() in BOOLEANS for cell in filled)


def target_reader(table: Table, name: str, task: str | None, as_text: bool) -> Reader:
    """How the target's numbers are read. A category's reader if its cells are labels."""
    labels = CategoryReader(())
    cells = table.cells(name)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    if task != "regression" and (as_text or is_boolean(cells)):
        return labels
    with table.naming_lines():
        if task == "regression":
            if len(table) and all(symbol_of(cell) is None for cell in cells.dropna()):
                raise table.error(0, name, "a regression needs numbers here. Check --target.")
            return NumberReader.learn(cells, table.context)
        reader = infer_reader(cells, table.context, strict=True)
    if isinstance(reader, NumberReader):
        is_plain = not reader.symbol and not reader.read(cells)[1].any()
        must_be_classes = task == "classification" or cells.nunique() == 2
        return reader if is_plain or not must_be_classes else labels
    if isinstance(reader, ValueReader) and task is None and cells.nunique() > _FEW_CLASSES:
        raise InputError(
            f"{table.source}, column {name!r}, holds {reader.unit}s, and a target must hold "
            "numbers or classes. Write it as a number, such as days or minutes."
        )
    return labels


def learn(
    table: Table,
    name: str,
    reader: Reader,
    task: str | None,
    tuned: bool,
    notes: list[str],
) -> tuple[Classes | Quantity, Array]:
    """The target, and y: its values, or each row's index among its labels. Adds to ``notes``."""
    if not isinstance(reader, NumberReader):
        texts = label_texts(table, name)
        labels = CategoryReader.learn(texts)
        notes += reading_notes(table, name, labels)
        classes = Classes(name, tuple(map(str, labels.levels)))
        return _checked(classes, table), labels.codes(texts)
    advice = " If the column holds labels, pass --task classification." if task is None else ""
    values = table.typed(name, reader, advice)
    distinct, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    if task is None:
        task, note = _task(table, name, reader, distinct, tuned)
        notes += [note] if note else []
    if task == "regression":
        notes += reading_notes(table, name, reader)
        return Quantity(name, reader=reader), values
    texts = label_texts(table, name)
    classes = Classes(name, tuple(texts.iloc[firsts]), tuple(distinct.tolist()))
    merged = sorted(set(texts) - set(classes.labels))
    if merged:
        notes.append(f"joined {listed(merged)} to labels of equal value (or: --text {name!r})")
    return _checked(classes, table), codes


def standardized(target: Quantity, y: Array) -> tuple[Quantity, Array]:
    centre, scale = map(float, moments(y))
    return replace(target, centre=centre, scale=scale), (y - centre) / scale


def label_texts(table: Table, name: str) -> pd.Series:
    """The cells as a CSV file would spell them."""
    return table.cells(name).astype(object).map(_spelled)


def _spelled(cell: Any) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _task(
    table: Table, name: str, reader: NumberReader, distinct: Array, tuned: bool
) -> tuple[str, str]:
    """The task for a target of numbers, and a note if the other task would also work."""
    count = len(distinct)
    are_whole = not reader.symbol and bool((distinct == distinct.round()).all())
    could_be_labels = are_whole and 2 <= count <= len(table) / 3
    are_few = could_be_labels and count <= _FEW_CLASSES
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    is_declared = isinstance(table.cells(name).dtype, pd.CategoricalDtype)
    # A stated network keeps LIBSVM's habit, in which a few whole numbers are always labels.
    if count == 2 or is_declared or (are_few and (not tuned or _LABEL_WORDS.search(words))):
        note = f"took the {count} values of {name!r} for classes (or: --task regression)"
        return "classification", note
    note = f"took the {count} whole numbers of {name!r} for a quantity (or: --task classification)"
    return "regression", note if could_be_labels and count <= 5 * _FEW_CLASSES else ""


def _checked(classes: Classes, table: Table) -> Classes:
    count = len(classes.labels)
    if count < 2 or not table.allows_levels(count):
        raise InputError(
            f"{table.source}, column {classes.name!r}: {count:,} different labels in "
            f"{len(table):,} rows ({listed(classes.labels, 3)}). A classifier needs two classes or "
            "more, and several rows of each. Check --target."
        )
    return classes
