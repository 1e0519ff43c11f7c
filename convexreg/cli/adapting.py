"""A saved model and a table, made to fit each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convexreg._data.schema import Schema
from convexreg._io.models import load
from convexreg._io.tables import libsvm
from convexreg._io.tables.encoding import Category, IndexedColumns, NamedColumns, Number
from convexreg._io.tables.table import Table, listed, positions
from convexreg._io.tables.table_model import (
    Classes,
    Quantity,
    TableModel,
    encodings,
    training_header,
)
from convexreg._runtime.arrays import Array, Matrix
from convexreg.cli.data import read
from convexreg.cli.options import Options, say
from convexreg.errors import InputError
from convexreg.model import contents


def model_and_table(path: Path, options: Options) -> tuple[TableModel, Table]:
    """Columns are matched by name if the model and the table have names, and else by position."""
    model = load(path)
    if isinstance(model, TableModel):
        names, header = encodings(model)[0].names, training_header(model)
    else:
        names, header = list(_schema(model).names or ()), ()
    numbered = bool(header) and header == positions(len(header))
    table = read(options, () if numbered else names)
    for note in table.notes:
        say(f"note: {note}")
    if options.has_header is False and table.features is None and names:
        table = table.named(_names_by_position(table, names, header, options.target))
    if isinstance(model, TableModel):
        return model, table
    inputs = table.without(table.find(options.target)) if options.target else table
    return _table_model(model, inputs), table


def _names_by_position(
    table: Table, inputs: list[str], header: tuple[str, ...], target: str | None
) -> list[str]:
    """A file with no header has the training file's columns, or else the inputs alone."""
    count = len(table.columns)
    if count == len(header):
        return list(header)
    if target and count == len(inputs) + 1:
        rest, target = iter(inputs), table.find(target)
        return [name if name == target else next(rest) for name in table.columns]
    if count == len(inputs):
        return inputs
    whole = f", or all {len(header)} columns of the training file" * bool(header)
    raise InputError(
        f"{table.source} has {count} columns and no header. Give the model's {len(inputs)} inputs "
        f"({listed(inputs)}){whole}, in their order."
    )


def _table_model(model: Any, table: Table) -> TableModel:
    """A model saved from Python, made to read tables as those of ``fit`` do."""
    schema, target = _schema(model), _target(model)
    if table.features is not None and not schema.levels:
        indexed = IndexedColumns(libsvm.first_index(table, schema.width), schema.width)
        return TableModel(indexed, target, _Decoding(model, ()))
    names, levels = schema.names or tuple(table.columns), dict(schema.levels)
    if len(names) != schema.width:
        raise InputError(
            f"This model was fitted on {schema.width} unnamed columns, and {table.source} has "
            f"{len(names)}. Give just those columns, in their order."
        )
    columns = tuple(
        Category(name, tuple(map(str, levels[place]))) if place in levels else Number(name)
        for place, name in enumerate(names)
    )
    return TableModel(NamedColumns(columns), target, _Decoding(model, columns))


@dataclass(frozen=True)
class _Decoding:
    """Takes encoded rows to the model's own inputs, and its labels to their places."""

    model: Any
    columns: tuple[Number | Category, ...]

    def predict(self, X: Matrix) -> Array:
        predicted = self.model.predict(self._rows(X))
        classes = getattr(self.model, "classes_", None)
        return predicted if classes is None else np.searchsorted(classes, predicted)

    @property
    def predict_proba(self) -> Any:
        method = self.model.predict_proba  # Its AttributeError is ours.
        return lambda X: method(self._rows(X))

    def _rows(self, X: Matrix) -> Any:
        if self.columns:
            ends = np.cumsum([column.width for column in self.columns[:-1]], dtype=int)
            pairs = zip(self.columns, np.split(X, ends, 1), strict=True)
            X = np.column_stack([p.argmax(1) if isinstance(c, Category) else p for c, p in pairs])
        return _schema(self.model).decode(X)


def _schema(model: Any) -> Schema:
    return contents(getattr(model, "model_", model)).schema


def _target(model: Any) -> Classes | Quantity:
    if hasattr(model, "classes_"):
        labels = model.classes_.tolist()
        values = tuple(labels) if model.classes_.dtype.kind in "iuf" else None
        return Classes("prediction", tuple(map(str, labels)), values)
    return Quantity("prediction", quantiles=tuple(np.atleast_1d(getattr(model, "quantile", ()))))
