"""A model saved from Python, made to read tables as those of ``fit`` do."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._data.schema import Schema
from convexreg._io.tables.encoding import Category, IndexedColumns, NamedColumns, Number
from convexreg._io.tables.table import Table
from convexreg._io.tables.table_model import Classes, Quantity, TableModel, encodings
from convexreg._runtime.arrays import Array, Matrix
from convexreg.errors import InputError
from convexreg.model import contents


def column_names(model: Any) -> list[str]:
    if isinstance(model, TableModel):
        return encodings(model)[0].names
    return list(_schema(model).names or ())


def for_table(model: Any, table: Table) -> TableModel:
    """Columns are matched by name if the model has names, and else by position."""
    if isinstance(model, TableModel):
        return model
    schema, target = _schema(model), _target(model)
    if table.features is not None and not schema.levels:
        return TableModel(IndexedColumns(1, schema.width), target, _Decoding(model, ()))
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
        if self.columns:
            parts = np.split(
                X, np.cumsum([column.width for column in self.columns[:-1]], dtype=int), 1
            )
            pairs = zip(self.columns, parts, strict=True)
            X = np.column_stack([p.argmax(1) if isinstance(c, Category) else p for c, p in pairs])
        predicted = self.model.predict(_schema(self.model).decode(X))
        classes = getattr(self.model, "classes_", None)
        return predicted if classes is None else np.searchsorted(classes, predicted)


def _schema(model: Any) -> Schema:
    return contents(getattr(model, "model_", model)).schema


def _target(model: Any) -> Classes | Quantity:
    if hasattr(model, "classes_"):
        labels = model.classes_.tolist()
        values = tuple(labels) if model.classes_.dtype.kind in "iuf" else None
        return Classes("prediction", tuple(map(str, labels)), values)
    return Quantity("prediction")
