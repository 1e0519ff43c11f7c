"""A raw table in, a tuned model out."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from convexreg import losses
from convexreg._analysis.posterior import require_level, require_likelihood
from convexreg._data.cells import Context
from convexreg._data.frames import as_frame
from convexreg._data.numbers import NumberReader
from convexreg._data.readers import infer_reader
from convexreg._fitting.tuning.held_out import FOLD_TOLERANCE
from convexreg._form.weights import sample_weights
from convexreg._runtime.arrays import Array, as_floats, require_number, require_unmasked
from convexreg._runtime.docstrings import shares_parameters
from convexreg._runtime.progress import progress_line
from convexreg._solvers.base import Settings
from convexreg.certificate import Certificate
from convexreg.errors import InputError
from convexreg.estimators._classifier import Labels
from convexreg.estimators._table import reports
from convexreg.estimators._table.columns import SHAPES, Encoded
from convexreg.estimators._table.fitted import FittedTable
from convexreg.estimators._table.training import Training
from convexreg.problem import Problem
from convexreg.solution import Guarantee

_LOSSES: dict[str, type[losses.Loss]] = {
    "square": losses.Square,
    "poisson": losses.Poisson,
    "gamma": losses.Gamma,
    "huber": losses.Huber,
    "absolute": losses.Absolute,
    "quantile": losses.Pinball,
}
_DATA = """
Parameters
----------
X : data frame or array
    Raw rows. After ``fit``, a data frame's columns are matched by name.
y : array
    A target or a label for each row.
sample_weight : array, default=None
    A weight for each row. Tuning reads it as a precision, or for "poisson" as an exposure.
"""


class TableEstimator(BaseEstimator):
    terms: Any
    increasing: Any
    decreasing: Any
    time_limit: float | None
    _fitted: FittedTable

    @shares_parameters(_DATA)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Read the columns, tune, solve and certify, and measure the error on held-out rows."""
        # A fit that fails leaves the estimator unfitted.
        for name in [name for name in vars(self) if name.endswith("_") or name == "_fitted"]:
            delattr(self, name)
        with self._settings() as settings:
            self._fitted = self._training(X, y, sample_weight).fit(settings)
        return self

    @property
    def certificate_(self) -> Certificate:
        """The final problem's certificate. It does not cover the tuning, which is not convex."""
        check_is_fitted(self)
        assert self._fitted.model.certificate is not None
        return self._fitted.model.certificate

    @property
    def guarantees_(self) -> tuple[Guarantee, ...]:
        """One for each monotone column, under the column's own name."""
        check_is_fitted(self)
        everywhere = -math.inf, math.inf
        holds = self._fitted.shapes_hold
        return tuple(
            Guarantee(SHAPES[c.direction](c.name), c.name, {c.name: everywhere}, None, None, holds)
            for c in self._fitted.inputs.columns
            if c.direction
        )

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        check_is_fitted(self)
        return len(self._fitted.inputs.columns)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns of X, if it had any."""
        check_is_fitted(self)
        names = [column.name for column in self._fitted.inputs.columns]
        if not isinstance(names[0], str):
            raise AttributeError("feature_names_in_ is not set, since X had no column names.")
        return np.array(names, dtype=object)

    def effects(self, column: Any, *, level: float = 0.95) -> pd.DataFrame:
        """How the model changes along a column, with a pointwise band.

        The effect has mean 0 over the column's training values. It is in the units of y, or of
        the logarithm of the mean, or of log-odds. For a column that is a term of its own it is
        that term; in a joint term, the other columns are held at their medians and modes.

        Parameters
        ----------
        column : str or int, or a pair of them
            By name or position.
        level : float, default=0.95
            The share of the curve that the band is to cover. Under a shape the band has the
            unconstrained model's width. It is NaN for the Huber, absolute and quantile losses.

        Returns
        -------
        pandas.DataFrame
            The column's values in its own units, then ``effect``, ``lower`` and ``upper``. With
            more than two classes there is a curve for each, named in the column ``class``; and
            likewise in ``quantile`` for several quantiles.
        """
        check_is_fitted(self)
        columns = column if isinstance(column, list | tuple) else [column]
        positions = [self._fitted.inputs.position(each) for each in columns]
        return reports.effects(self._fitted, positions, level, getattr(self, "classes_", None))

    def summary(self) -> str:
        """The held-out error beside a constant's, each choice made, and how each column was used.

        A column's relevance is its share of the squared changes in the model when the columns are
        shuffled one at a time. A term's degrees of freedom are its share of the hat matrix's trace.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        return reports.summary(self._fitted, type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        raise NotImplementedError

    @contextmanager
    def _settings(self) -> Iterator[Settings]:
        limit = self.time_limit
        seconds = math.inf if limit is None else require_number("time_limit", limit)
        with progress_line(None) as tell:
            yield Settings(FOLD_TOLERANCE, deadline=time.monotonic() + seconds, tell=tell)

    def _checked(self, X: Any, y: Any, weights: Any) -> tuple[pd.DataFrame, Array, Array]:
        frame = as_frame(X)
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        require_unmasked("y", y)
        y = column_or_1d(y, warn=True)
        missing = pd.isna(y)
        if missing.any():
            raise InputError(f"y is missing (NaN) in row {missing.argmax()}. Drop that row.")
        assert_all_finite(y, input_name="y")
        if len(y) != len(frame):
            raise InputError(f"X has {len(frame)} rows and y has {len(y)}. Give a y for each row.")
        return frame, y, sample_weights(weights, len(frame))

    def _encoded(self, X: Any) -> Encoded:
        """New rows, encoded. A data frame's columns are matched by name."""
        check_is_fitted(self)
        frame = as_frame(X)
        names = list(getattr(self, "feature_names_in_", ()))
        if names and set(names) <= set(frame.columns):
            frame = frame[names]
        validate_data(self, frame, reset=False, skip_check_array=True)
        return self._fitted.inputs.encode(frame)


class TableRegressor(RegressorMixin, TableEstimator):
    """A tuned kernel regression of a raw table, with effects and uncertainty. It needs no settings.

    X is a data frame or an array, and may hold numbers in any units, text, categories, booleans,
    dates and missing cells. Text such as "$1,200", "12%", "31/01/2024" or "15:37" is read as
    numbers, dates or times, and other text as categories. A skewed column's tails are compressed.
    A missing number is replaced by the median and marked. A date brings the cycles of the day, the
    week and the year that its span can show. Every level of a category counts, shrunk by its rows.

    Columns that act together get a Matérn 3/2, Matérn 5/2 or Gaussian kernel, whichever the
    criterion of ``tune`` prefers, with a width for each column, and linear terms that let a trend
    go on. Past 5,000 rows the kernel is restricted to between 500 and 2,000 Nyström centres. A
    column that acts alone gets a Gaussian term, or an intercept for each category, shrunk toward 0.
    ``summary`` shows these choices. A long fit shows its progress in a terminal.

    Under the square, Poisson and Gamma losses, a target far beyond the tail of all the others, such
    as 999 for "missing", is left out with a warning that names its row.

    The estimator and its model file hold no targets. An additive model holds no rows either, and a
    Nyström model only its centres. An exact joint model is made of its rows, as an SVM is.

    Parameters
    ----------
    loss : {"square", "poisson", "gamma", "huber", "absolute", "quantile"}, default="square"
        "poisson" is for counts and rates, with the exposure as ``sample_weight``, and "gamma" for
        positive amounts; both model the logarithm of the mean. "huber" and "absolute" resist
        outliers. Huber's knee lies at 1.345 standard deviations of the noise.
    quantile : float or list of float, default=None
        The levels for ``loss="quantile"``; None is the median. A list predicts a column for each,
        and the columns never cross. Each is shifted to have its level on held-out rows.
    terms : "joint", "additive" or list, default="joint"
        "joint" lets all columns interact. "additive" is a sum of one function for each column.
        A list such as ``["age", ("east", "north")]`` names the terms, and leaves out the rest.
    increasing : sequence of str or int, default=()
        Columns along which the prediction never falls, for every real value: the effect stays
        level beyond the training range. Each gets a term of its own.
    decreasing : sequence of str or int, default=()
        Columns along which the prediction never rises. An ordered categorical may be either.
    time_limit : float, default=None
        Seconds for the whole fit, checked between steps. Tuning stops at its best point so far,
        and a large table gets fewer Nyström centres, and if need be only a sample of its rows.
        ``summary`` gives both numbers.

    Attributes
    ----------
    certificate_ : Certificate
        That of the final problem. Tuning is not convex, and is not certified.
    guarantees_ : tuple
        One for each monotone column.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if they have any.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from convexreg.estimators import TableRegressor
    >>> random = np.random.default_rng(0)
    >>> X = pd.DataFrame({"age": random.uniform(20, 60, 80), "town": ["Ayr", "Ely"] * 40})
    >>> y = X.age / 10 + 2 * (X.town == "Ely") + 0.1 * random.normal(size=80)
    >>> model = TableRegressor().fit(X, y)
    >>> model.predict(pd.DataFrame({"age": [40], "town": ["Ely"]})).round(1)
    array([6.])
    """

    def __init__(
        self,
        *,
        loss: str = "square",
        quantile: float | Sequence[float] | None = None,
        terms: Any = "joint",
        increasing: Any = (),
        decreasing: Any = (),
        time_limit: float | None = None,
    ) -> None:
        self.loss = loss
        self.quantile = quantile
        self.terms = terms
        self.increasing = increasing
        self.decreasing = decreasing
        self.time_limit = time_limit

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        frame, y, weights = self._checked(X, y, sample_weight)
        if not isinstance(self.loss, str) or self.loss not in _LOSSES:
            raise InputError(f"loss must be one of {list(_LOSSES)}, got {self.loss!r}.")
        if self.quantile is None:
            loss = _LOSSES[self.loss]()
        elif self.loss == "quantile":
            loss = losses.Pinball(self.quantile)
        else:
            raise InputError(
                f'quantile={self.quantile!r} needs loss="quantile", got {self.loss!r}.'
            )
        y = as_floats("y", _read_amounts(y))
        loss.read_targets(y, np.arange(len(y)))
        factors = np.ones(len(y))
        return Training(
            frame, y, weights, factors, loss, self.terms, self.increasing, self.decreasing
        )

    @shares_parameters(_DATA)
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y, its centre under a robust loss, or its quantiles.

        Parameters
        ----------
        return_std : bool, default=False
            Also give the standard error of that mean, as in ``Solution.standard_error``. It leaves
            out the noise in a new y, which ``predict_interval`` covers. Under a shape it is the
            unconstrained model's. The Huber, absolute and quantile losses have none.

        Returns
        -------
        ndarray, or a pair of them
        """
        rows, fit = self._encoded(X), self._fitted
        means = fit.means(rows.features)
        if not return_std:
            return means
        require_likelihood(fit.loss)
        errors = fit.standard_errors(rows)
        return means, errors if fit.loss.link == "identity" else means * errors

    @shares_parameters(_DATA)
    def predict_interval(
        self, X: Any, level: float = 0.9, *, sample_weight: Any = None
    ) -> tuple[Array, Array]:
        """The range that is to hold a new y, calibrated on rows that a fit did not see.

        Its width follows the row: the size of the errors at similar predictions and inputs, its
        weight, its distance from the training rows, and any level or gap that is new. If no
        target was negative, no end is; and for counts the ends are whole, so that they cover
        somewhat more than ``level``. Coverage is measured and not guaranteed, since tuning and
        calibration share their rows.

        Parameters
        ----------
        level : float, default=0.9
            The share of new targets to cover. With too few rows for it, the ends are unbounded.
        sample_weight : array, default=None
            The new rows' exposures or precisions; by default the training rows' median. Under the
            Poisson loss the ends are rates, as y is: whole counts divided by the exposure.

        Returns
        -------
        lower, upper : ndarray
        """
        rows, weights = self._encoded(X), None
        if sample_weight is not None:
            weights = sample_weights(sample_weight, len(rows.features))
            if not weights.all():
                raise InputError(
                    f"sample_weight[{weights.argmin()}] is 0, and a row with no exposure or "
                    "precision has no interval. Leave that row out."
                )
        return self._fitted.interval(rows, require_level(level), weights)

    @shares_parameters(_DATA)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or for quantiles the share of a constant's pinball loss that is saved, averaged."""
        check_is_fitted(self)
        y = _read_amounts(y)
        if not isinstance(self._fitted.loss, losses.Pinball):
            return super().score(X, y, sample_weight)
        columns = np.atleast_2d(self.predict(X).T)
        scores = [
            d2_pinball_score(y, column, sample_weight=sample_weight, alpha=level)
            for column, level in zip(columns, self._fitted.quantiles, strict=True)
        ]
        return float(np.mean(scores))


@shares_parameters(TableRegressor)
class TableClassifier(ClassifierMixin, TableEstimator):
    """A tuned kernel classifier of a raw table, with probabilities. It needs no settings.

    It reads X and chooses its kernel as ``TableRegressor`` does. Two classes get the logistic
    loss, and more get the multinomial loss. ``increasing`` and ``decreasing`` need two classes,
    and are about the probability of ``classes_[1]``.

    Parameters
    ----------
    class_weight : dict or "balanced", default=None
        A factor on each class's rows in the final fit. It moves the probabilities.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of ``predict_proba``.
    certificate_ : Certificate
        That of the final problem. Tuning is not convex, and is not certified.
    guarantees_ : tuple
        One for each monotone column.

    Examples
    --------
    >>> from convexreg.estimators import TableClassifier
    >>> X = [[1.0, "red"], [2.0, "red"], [3.0, None], [7.0, "blue"], [8.0, "blue"], [9.0, None]]
    >>> model = TableClassifier().fit(X, ["low"] * 3 + ["high"] * 3)
    >>> model.predict([[1.5, "green"], [8.5, None]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        *,
        terms: Any = "joint",
        increasing: Any = (),
        decreasing: Any = (),
        class_weight: Any = None,
        time_limit: float | None = None,
    ) -> None:
        self.terms = terms
        self.increasing = increasing
        self.decreasing = decreasing
        self.class_weight = class_weight
        self.time_limit = time_limit

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        frame, y, weights = self._checked(X, y, sample_weight)
        labels = Labels.read(y, weights, self.class_weight)
        self.classes_ = labels.classes
        loss: losses.Loss = losses.Multinomial()
        y = 1.0 * labels.indices
        if len(labels.classes) == 2:
            loss, y = losses.Logistic(), 2 * y - 1
        elif any(each is not None and np.size(each) for each in (self.increasing, self.decreasing)):
            raise InputError(
                f"increasing and decreasing need two classes, and y has {len(labels.classes)}. "
                "Fit one class against the rest, or leave them out."
            )
        return Training(
            frame, y, weights, labels.weights, loss, self.terms, self.increasing, self.decreasing
        )

    @shares_parameters(_DATA)
    def decision_function(self, X: Any) -> Array:
        """The log-odds of ``classes_[1]`` for two classes, and else a score for each class."""
        rows = self._encoded(X)
        return self._fitted.values(rows.features)

    @shares_parameters(_DATA)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of ``predict_proba``, without underflow."""
        scores = self.decision_function(X)
        return special.log_softmax(scores if scores.ndim == 2 else np.outer(scores, [0, 1]), axis=1)

    @shares_parameters(_DATA)
    def predict_proba(self, X: Any) -> Array:
        """Each class's probability."""
        return np.exp(self.predict_log_proba(X))

    @shares_parameters(_DATA)
    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def _read_amounts(y: Any) -> Any:
    """A target that is written as text, such as "$1,200", as numbers. Any other is unchanged."""
    if np.asarray(y).dtype.kind not in "OU":
        return y
    cells = pd.Series(column_or_1d(y), name="y")
    reader = infer_reader(cells, Context(), strict=True)
    if not isinstance(reader, NumberReader):
        return y
    values = reader.values(cells)
    if np.isnan(values).any():
        raise InputError(f"y is missing in row {np.isnan(values).argmax()}. Drop that row.")
    return values


def problem_of_table(estimator: TableEstimator, X: Any, y: Any) -> Problem:
    """For the command line: the tuned problem that a fit would solve."""
    with estimator._settings() as settings:
        return estimator._training(X, y, None).tuned(settings)[0].problem()


def held_out_of(estimator: TableEstimator) -> dict[str, Any]:
    """For the command line: the measure's name, and the model's and a constant's held-out error."""
    record = estimator._fitted.record
    return {"measure": record.measure, "model": record.error, "constant": record.constant_error}


def fit_of(estimator: Any) -> FittedTable:
    """For model files and the command line: all that a table estimator has learned."""
    return estimator._fitted
