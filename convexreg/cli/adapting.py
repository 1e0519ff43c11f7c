"""A saved model and a table, made to fit each other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexreg._data.categories import CategoryReader
from convexreg._data.numbers import NumberReader
from convexreg._data.schema import Schema
from convexreg._model_files import load
from convexreg._runtime.arrays import Array, Matrix, dense
from convexreg._tables import libsvm
from convexreg._tables.inputs import (
    CompleteColumns,
    FileColumn,
    IndexedColumns,
    RawColumns,
    plain_column,
)
from convexreg._tables.table import Table, listed, numbered_names
from convexreg._tables.table_model import (
    Classes,
    Quantity,
    TableModel,
    encodings,
    training_header,
)
from convexreg.cli.data import read
from convexreg.cli.options import ApplyOptions, say
from convexreg.errors import InputError
from convexreg.estimators._table.estimators import fit_of
from convexreg.model import contents


def model_and_table(options: ApplyOptions, target: str | None = None) -> tuple[TableModel, Table]:
    """Load a model and read a table, matching columns by name if both have names."""
    model = load(options.model)
    if isinstance(model, TableModel):
        names = list(encodings(model)[0].readers)
        header = training_header(model)
    else:
        names = list(_schema(model).names or ())
        header = ()
    numbered = bool(header) and header == numbered_names(len(header))
    table = read(options.data, options, () if numbered else names, options.first_index)
    for note in table.notes:
        say(f"note: {note}")
    if options.has_header is False and table.features is None and names:
        table = table.renamed(_names_by_position(table, names, header, target))
    if isinstance(model, TableModel):
        return model, table
    return _table_model(model, table, target), table


def _names_by_position(
    table: Table, inputs: list[str], header: tuple[str, ...], target: str | None
) -> list[str]:
    """Names for a file with no header: the training file's, or else the inputs' alone."""
    count = len(table.names)
    if count == len(header):
        return list(header)
    if target and count == len(inputs) + 1:
        rest = iter(inputs)
        target = table.find(target)
        return [name if name == target else next(rest) for name in table.names]
    if count == len(inputs):
        return inputs
    whole = f", or all {len(header)} columns of the training file" if header else ""
    raise InputError(
        f"{table.source} has {count} columns and no header. Give the model's {len(inputs)} inputs "
        f"({listed(inputs)}){whole}, in their order."
    )


def _table_model(model: Any, table: Table, target_name: str | None) -> TableModel:
    """A model saved from Python, made to read tables as those of ``fit`` do."""
    schema = _schema(model)
    target = _target(model)
    if table.features is not None and not schema.levels:
        indexed = IndexedColumns(libsvm.first_index(table, schema.width), schema.width)
        return TableModel(indexed, target, _Decoding(model, partial(_from_features, model)))
    left_out = target_name and table.find(target_name)
    names = schema.names or tuple(name for name in table.names if name != left_out)
    if len(names) != schema.width:
        raise InputError(
            f"This model was fitted on {schema.width} unnamed columns, and {table.source} has "
            f"{len(names)}. Give just those columns, in their order."
        )
    if hasattr(model, "summary"):  # A table estimator.
        pairs = zip(names, fit_of(model).inputs.columns, strict=True)
        used = (replace(c, name=name) for name, c in pairs if isinstance(c, FileColumn))
        inputs = RawColumns(tuple(used))
    else:
        readers = {names[j]: CategoryReader(levels) for j, levels in schema.levels}
        columns = (plain_column(name, readers.get(name, NumberReader())) for name in names)
        inputs = CompleteColumns(tuple(columns))

    def decode(frame: Any) -> Any:
        return frame.reindex(columns=names).set_axis(schema.names or range(schema.width), axis=1)

    return TableModel(inputs, target, _Decoding(model, decode))


def _from_features(model: Any, X: Matrix) -> Any:
    fitted_on_dense = isinstance(getattr(model, "support_vectors_", None), np.ndarray)
    return _schema(model).decode(dense(X) if fitted_on_dense or hasattr(model, "summary") else X)


@dataclass(frozen=True)
class _Decoding:
    """Wraps a model: turns encoded rows into its own inputs, and its labels into indices."""

    model: Any
    decode: Callable[[Any], Any]

    def predict(self, X: Any) -> Array:
        predicted = self.model.predict(self.decode(X))
        classes = getattr(self.model, "classes_", None)
        return predicted if classes is None else np.searchsorted(classes, predicted)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.model, name)  # So hasattr is true only of what the model has.
        return lambda X, **options: method(self.decode(X), **options)


def _schema(model: Any) -> Schema:
    """A loaded model's schema, with the column names that its estimator keeps."""
    if not hasattr(model, "n_features_in_"):
        return contents(model).schema
    inner = contents(model.model_).schema if hasattr(model, "model_") else None
    names = tuple(getattr(model, "feature_names_in_", ())) or None
    return replace(inner or Schema(model.n_features_in_), names=names)


def _target(model: Any) -> Classes | Quantity:
    if hasattr(model, "classes_"):
        labels = model.classes_.tolist()
        values = tuple(labels) if model.classes_.dtype.kind in "iuf" else None
        return Classes("prediction", tuple(map(str, labels)), values)
    is_quantile = getattr(model, "loss", "quantile") == "quantile" and hasattr(model, "quantile")
    levels = np.atleast_1d(model.quantile).tolist() if is_quantile else []
    return Quantity("prediction", quantiles=tuple(levels))
