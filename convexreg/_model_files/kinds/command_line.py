"""The models that the command line fits, with their encodings of a table's columns."""

import numpy as np

from convexreg._data.categories import CategoryReader
from convexreg._data.dates import DateReader
from convexreg._data.numbers import NumberReader
from convexreg._data.readers import Reader
from convexreg._model_files.archive import require
from convexreg._model_files.fields import (
    ANYTHING,
    NONE,
    NUMBER,
    POSITIVE,
    TEXT,
    Kind,
    floats,
    instance,
    several,
    whole,
)
from convexreg._tables.inputs import (
    FileColumn,
    IndexedColumns,
    NamedColumns,
    RawColumns,
    plain_column,
)
from convexreg._tables.table_model import Classes, Inputs, Quantity, TableModel, encodings
from convexreg.estimators._table.estimators import fit_of
from convexreg.model import contents


def _check_indexed_columns(columns: IndexedColumns) -> None:
    if columns.centre is not None or columns.scale is not None:
        shapes = [getattr(part, "shape", None) for part in (columns.centre, columns.scale)]
        require(set(shapes) == {(columns.width,)}, "centre and scale differ from the features")
        require(np.all(np.asarray(columns.scale)), "a scale is 0")


def _check_table_model(fitted: TableModel) -> None:
    estimator = fitted.estimator
    inputs, target = encodings(fitted)
    require(estimator.n_features_in_ == inputs.width, "the columns are not the model's")
    classes = getattr(estimator, "classes_", np.arange(2) if hasattr(estimator, "scale_") else None)
    if isinstance(target, Classes):
        codes = classes.tolist() if classes is not None and classes.dtype.kind == "i" else None
        require(codes == list(range(len(target.labels))), "labels ≠ classes")
        require(target.values is None or len(target.values) == len(target.labels), "values differ")
    else:
        model = estimator.model_ if hasattr(estimator, "model_") else fit_of(estimator).model
        outputs = contents(model).function.offset.shape[1]
        require(classes is None and outputs == max(len(target.quantiles), 1), "outputs ≠ target")


def _number_column(name: str, centre: float, scale: float) -> FileColumn:
    return plain_column(name, NumberReader(), centre, scale)


def _category_column(name: str, levels: tuple[str, ...]) -> FileColumn:
    return plain_column(name, CategoryReader(levels))


def _date_column(name: str) -> FileColumn:
    return plain_column(name, DateReader())


_COLUMNS = several(instance(FileColumn, "a column"), least=1)
# fmt: off
KINDS = [
    Kind("table.model", TableModel, _check_table_model,
         inputs=instance(Inputs, "columns").held_in("_inputs"),
         target=instance(Classes | Quantity, "a target").held_in("_target"),
         estimator=ANYTHING, header=several(TEXT).held_in("_header").since(2, before=())),
    Kind("table.named_columns", NamedColumns, columns=_COLUMNS),
    Kind("table.raw_columns", RawColumns, columns=_COLUMNS),
    Kind("table.indexed_columns", IndexedColumns, _check_indexed_columns,
         first=whole(0, 1), width=whole(1), centre=floats(1) | NONE, scale=floats(1) | NONE),
    Kind("table.classes", Classes, name=TEXT, labels=several(TEXT), values=several(NUMBER) | NONE),
    Kind("table.quantity", Quantity, name=TEXT, centre=NUMBER, scale=POSITIVE,
         quantiles=several(NUMBER),
         reader=instance(NumberReader, "a reader of numbers").since(3, before=NumberReader())),
]
# The command line had columns of its own, and in versions 1 and 2 a kind for each type.
RETIRED = [
    Kind("table.column", plain_column, name=TEXT, reader=instance(Reader, "a reader"),
         centre=NUMBER, scale=POSITIVE),
    Kind("table.number", _number_column, name=TEXT, centre=NUMBER, scale=POSITIVE),
    Kind("table.category", _category_column, name=TEXT, levels=several(TEXT, least=1)),
    Kind("table.date", _date_column, name=TEXT),
]
# fmt: on
