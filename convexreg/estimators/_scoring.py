"""scikit-learn's scorers, applied to the values that a search has already computed."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import check_scoring

from convexreg._data.schema import Schema
from convexreg._runtime.arrays import Array
from convexreg.errors import InputError

#: A function of the model's values at some rows, and those rows' numbers.
Score = Callable[[Array, Array], float]

_WAY_OUT = "Use GridSearchCV, which gives the scorer a whole fitted estimator."


class StandIn:
    """Stands for a fold's fitted estimator, and can predict that fold's held-out rows only."""

    def __init__(self, estimator: Any, X: Any, y: Array, weights: Array, schema: Schema) -> None:
        self.scorer, self.answers = (
            check_scoring(estimator, estimator.scoring),
            copy.copy(estimator),
        )
        self.X, self.y, self.schema = X, y, schema
        self.weights = weights if np.ptp(weights) else None
        self.several = y.ndim == 2

    def score(self, values: Array, rows: Array) -> float:
        held_out = getattr(self.X, "iloc", self.X)[rows]
        outputs, values = values, values if self.several or values.shape[1] > 1 else values[:, 0]
        given = held_out.copy()  # A scorer may change its X in place.
        self.answers._values = lambda X: values[self._places(X, held_out)]
        self.answers._in_blocks = lambda X, rule: rule(self.answers._values(X))
        options = {} if self.weights is None else {"sample_weight": self.weights[rows]}
        try:
            return float(self.scorer(self.answers, given, self.y[rows], **options))
        except TypeError as error:
            if not options or "sample_weight" not in str(error):
                raise
        except AttributeError as error:
            if error.obj is not self.answers:
                raise
            raise InputError(
                f"The scorer reads {error.name}, which no fold keeps. {_WAY_OUT}"
            ) from None
        warnings.warn(
            f"scoring={self.answers.scoring!r} takes no sample_weight, so the folds are fitted "
            "with the weights and scored without them.",
            stacklevel=2,
        )
        self.weights = None
        return self.score(outputs, rows)

    def _places(self, X: Any, held_out: Any) -> Array | slice:
        asked, known = self.schema.encode(X), self.schema.encode(held_out)
        if asked.shape == known.shape and not (asked != known).sum():
            return slice(None)
        places = {key: place for place, key in enumerate(_keys(known))}
        found = np.array([places.get(key, -1) for key in _keys(asked)], dtype=np.intp)
        if (found < 0).any():
            raise InputError(
                f"The scorer predicts rows that its fold does not hold out. {_WAY_OUT}"
            )
        return found


def _keys(X: Any) -> list[bytes]:
    rows = sparse.csr_array(X)
    rows.eliminate_zeros()
    spans = map(slice, rows.indptr[:-1], rows.indptr[1:])
    return [rows.indices[at].astype(np.int64).tobytes() + rows.data[at].tobytes() for at in spans]
