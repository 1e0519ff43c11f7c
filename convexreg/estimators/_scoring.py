"""scikit-learn's scorers, applied to the values that a search has already computed."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import get_routing_for_object

from convexreg._data.schema import Schema
from convexreg._runtime.arrays import Array, Matrix
from convexreg.errors import InputError

#: A function of the model's values at some rows, and those rows' numbers.
Score = Callable[[Array, Array], float]

_WAY_OUT = "Use GridSearchCV, which gives the scorer a whole fitted estimator."


class FoldScorer:
    """Calls a scorer with a stand-in for the fold's fitted estimator, which is never built.

    The stand-in is a copy of the searching estimator whose model values are looked up among those
    computed for the fold's held-out rows, so it can predict no other rows.
    """

    def __init__(
        self, estimator: BaseEstimator, X: Any, y: Array, weights: Array | None, schema: Schema
    ) -> None:
        self.scorer = check_scoring(estimator, estimator.scoring)
        self.stand_in = copy.copy(estimator)
        self.X = X
        self.y = y
        self.weights = weights
        self.schema = schema

    def score(self, values: Array, rows: Array) -> float:
        held_out = getattr(self.X, "iloc", self.X)[rows]
        one_output = self.y.ndim == 1 and values.shape[1] == 1
        shaped = values[:, 0] if one_output else values
        self.stand_in._values = lambda X: shaped[self._positions(X, held_out)]
        self.stand_in._in_blocks = lambda X, rule: rule(self.stand_in._values(X))
        given = held_out.copy()  # A scorer may change its X in place.
        options = {} if self.weights is None else {"sample_weight": self.weights[rows]}
        try:
            return float(self.scorer(self.stand_in, given, self.y[rows], **options))
        except TypeError as error:
            if not options or "sample_weight" not in str(error):
                raise
        except AttributeError as error:
            if error.obj is not self.stand_in:
                raise
            raise InputError(
                f"The scorer reads {error.name}, which no fold keeps. {_WAY_OUT}"
            ) from None
        warnings.warn(
            f"scoring={self.stand_in.scoring!r} takes no sample_weight, so the folds are fitted "
            "with the weights and scored without them.",
            stacklevel=2,
        )
        self.weights = None
        return self.score(values, rows)

    def _positions(self, X: Any, held_out: Any) -> Array | slice:
        """Where each row of X is among the held-out rows."""
        asked, known = self.schema.encode(X), self.schema.encode(held_out)
        if asked.shape == known.shape and not (asked != known).sum():
            return slice(None)
        positions = {key: position for position, key in enumerate(_keys(known))}
        found = np.array([positions.get(key, -1) for key in _keys(asked)], dtype=np.intp)
        if (found < 0).any():
            raise InputError(
                f"The scorer predicts rows that its fold does not hold out. {_WAY_OUT}"
            )
        return found


def declines_weights(estimator: BaseEstimator) -> bool:
    """Whether ``set_score_request``, on the scorer or else the estimator, turned weights down."""
    scorer = estimator if estimator.scoring is None else estimator.scoring
    request = get_routing_for_object(scorer).score.requests.get("sample_weight")
    return request not in (None, True, "sample_weight")


def _keys(X: Matrix) -> list[bytes]:
    """A hashable form of each row, which is the same for dense and sparse copies of it."""
    rows = sparse.csr_array(X)
    rows.eliminate_zeros()
    spans = map(slice, rows.indptr[:-1], rows.indptr[1:])
    return [rows.indices[at].astype(np.int64).tobytes() + rows.data[at].tobytes() for at in spans]
