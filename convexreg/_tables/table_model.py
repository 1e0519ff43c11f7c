"""An estimator together with the encoding of the table that it was fitted on."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from convexreg._data.numbers import NumberReader
from convexreg._data.schema import Schema
from convexreg._runtime.arrays import Array
from convexreg._runtime.docstrings import shares_parameters
from convexreg._runtime.report import report
from convexreg._tables.inputs import IndexedColumns, RawColumns
from convexreg._tables.table import Table, listed
from convexreg.certificate import Certificate
from convexreg.errors import InputError

Inputs: TypeAlias = RawColumns | IndexedColumns
_ARGUMENTS = """
Parameters
----------
X : data frame or matrix
    Raw rows, matched by name. A matrix if the training file was LIBSVM.
level : float, default=0.9
    The share of new targets that an interval should hold.
"""


@dataclass(frozen=True)
class Classes:
    """A target whose estimator predicts indices into ``labels``; for one class, −1 or +1."""

    name: str
    #: As the training file spelled them, and their values if all are numbers.
    labels: tuple[str, ...]
    values: tuple[float, ...] | None = None
    task: ClassVar[str] = "classification"
    scale: ClassVar[float] = 1.0
    centre: ClassVar[float] = 0.0

    def decode(self, predicted: Array) -> Array:
        known = np.array(self.labels, object) if self.values is None else np.array(self.values)
        return known[predicted.clip(0)]


@dataclass(frozen=True)
class Quantity:
    """A target whose estimator predicts (y − centre) / scale."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    quantiles: tuple[float, ...] = ()
    reader: NumberReader = field(default_factory=NumberReader)
    task: ClassVar[str] = "regression"
    labels: ClassVar[tuple[str, ...]] = ()

    def decode(self, predicted: Array) -> Array:
        return self.centre + self.scale * predicted


@dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """What ``convexreg fit`` saves: it takes raw rows, and answers in the target's own terms.

    Attributes
    ----------
    estimator : estimator
        The fitted estimator, which works on the encoded columns and target.
    """

    _inputs: Inputs
    _target: Classes | Quantity
    estimator: Any
    #: Every column of the training file, in its order.
    _header: tuple[str, ...] = ()

    @property
    def certificate(self) -> Certificate | None:
        """The certificate of the encoded problem; None for a spectral filter."""
        return self.estimator.certificate_

    @shares_parameters(_ARGUMENTS)
    def predict(self, X: Any) -> Array:
        """Values, or labels: numbers if all the training labels were, and otherwise text."""
        return self._target.decode(encoded_predictions(self, self._table(X)))

    @shares_parameters(_ARGUMENTS)
    def predict_proba(self, X: Any) -> Array:
        """A column of probabilities for each label, in sorted order."""
        return probabilities(self, self._table(X))

    @shares_parameters(_ARGUMENTS)
    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """The lower and upper ends of a prediction interval, for a tuned regression."""
        lower, upper = intervals(self, self._table(X), level).T
        return lower, upper

    def _table(self, X: Any) -> Table:
        if isinstance(self._inputs, IndexedColumns):
            matrix = Schema.read(X)[1]
            before = sparse.csr_array((matrix.shape[0], self._inputs.first))
            features = sparse.hstack([before, sparse.csr_array(matrix)], format="csr")
            rows = pd.DataFrame(index=range(matrix.shape[0]))
            table = Table("X", rows, features=features, is_file=False)
        elif hasattr(X, "columns"):
            table = Table.of_frame(X)
        else:
            raise InputError(f"Give a data frame with the columns {listed(self._inputs.readers)}.")
        self._inputs.usable(table, drop=False)
        return table

    def __repr__(self) -> str:
        fields = [
            ("inputs", listed(self._inputs.readers) or f"{self._inputs.width} LIBSVM features"),
            ("target", self._target.name),
            ("estimator", type(self.estimator).__name__),
            ("certified", self.certificate is not None and self.certificate.optimal),
        ]
        return report("TableModel", fields)


def encodings(model: TableModel) -> tuple[Inputs, Classes | Quantity]:
    """For the command line: how a model reads its columns and writes its target."""
    return model._inputs, model._target


def training_header(model: TableModel) -> tuple[str, ...]:
    return model._header


def encoded_predictions(model: TableModel, table: Table) -> Array:
    if not len(table):
        return np.zeros(0, dtype=np.intp)
    return model.estimator.predict(model._inputs.encode(table))


def probabilities(model: TableModel, table: Table) -> Array:
    """A column for each label."""
    if not model._target.labels:
        raise InputError("This model predicts a quantity, which has no probabilities.")
    if not hasattr(model.estimator, "predict_proba"):
        raise InputError(
            "This model gives no probabilities. Fit it with no model options, or with "
            "--network logistic."
        )
    if not len(table):
        return np.zeros((0, len(model._target.labels)))
    return model.estimator.predict_proba(model._inputs.encode(table))


def intervals(model: TableModel, table: Table, level: float) -> Array:
    """A column of lower ends, and one of upper ends."""
    if model._target.labels:
        raise InputError("This model predicts classes, which have no intervals.")
    if not hasattr(model.estimator, "predict_interval"):
        raise InputError(
            "This model gives no intervals. Fit it with --auto in place of the model's options."
        )
    if not 0 < level < 1:
        raise InputError(f"An interval's level lies between 0 and 1, as 0.9 does; got {level:g}.")
    if not len(table):
        return np.zeros((0, 2))
    ends = model.estimator.predict_interval(model._inputs.encode(table), level=level)
    return model._target.decode(np.column_stack(ends))
