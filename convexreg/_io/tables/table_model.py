"""An estimator together with the encoding of the table that it was fitted on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._data.schema import Schema
from convexreg._io.tables.encoding import IndexedColumns, NamedColumns
from convexreg._io.tables.table import Table, listed
from convexreg._runtime.arrays import Array
from convexreg._runtime.report import report
from convexreg.certificate import Certificate
from convexreg.errors import InputError


@dataclass(frozen=True)
class Classes:
    """A target whose estimator predicts places among ``labels``; for one class, −1 or +1."""

    name: str
    #: As the training file spelled them, and their values if all are numbers.
    labels: tuple[str, ...]
    values: tuple[float, ...] | None = None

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

    def decode(self, predicted: Array) -> Array:
        return self.centre + self.scale * predicted


@dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """What ``convexreg fit`` saves: it takes raw rows, and answers in the target's own terms.

    >>> load("penguins.model").predict(pandas.read_csv("new.csv"))
    """

    _inputs: NamedColumns | IndexedColumns
    _target: Classes | Quantity
    #: The fitted estimator, which works on the encoded columns and target.
    estimator: Any

    @property
    def certificate(self) -> Certificate | None:
        """The certificate of the encoded problem; None for a spectral filter."""
        return self.estimator.certificate_

    def predict(self, X: Any) -> Array:
        """Labels or values for a data frame, or for a matrix if the training file was LIBSVM."""
        table = self._table(X)
        self._inputs.usable(table, drop=False)
        return self._target.decode(encoded_predictions(self, table))

    def _table(self, X: Any) -> Table:
        if isinstance(self._inputs, IndexedColumns):
            matrix = Schema.read(X)[1]
            before = sparse.csr_array((matrix.shape[0], self._inputs.first))
            features = sparse.hstack([before, sparse.csr_array(matrix)], format="csr")
            return Table("X", {}, np.arange(matrix.shape[0]), features=features)
        if not hasattr(X, "columns"):
            raise InputError(f"Give a data frame with the columns {listed(self._inputs.names)}.")
        return Table.of_frame(X)

    def __repr__(self) -> str:
        fields = [
            ("inputs", listed(self._inputs.names) or f"{self._inputs.width} LIBSVM features"),
            ("target", self._target.name),
            ("estimator", type(self.estimator).__name__),
            ("certified", self.certificate is not None and self.certificate.optimal),
        ]
        return report("TableModel", fields)


def encodings(model: TableModel) -> tuple[NamedColumns | IndexedColumns, Classes | Quantity]:
    """For the command line: how a model reads its columns and writes its target."""
    return model._inputs, model._target


def encoded_predictions(model: TableModel, table: Table) -> Array:
    if not len(table):
        return np.zeros(0, dtype=np.intp)
    return model.estimator.predict(model._inputs.encode(table))
