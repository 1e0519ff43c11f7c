"""A fitted table: its model, and what its uncertainty and its summary need. It has no targets."""

import math
from dataclasses import dataclass

import numpy as np

from convexreg._analysis.intervals import LARGEST_LOG, Intervals, Predicted
from convexreg._analysis.posterior import has_posterior
from convexreg._fitting.tuning.resistant import quantile_levels
from convexreg._runtime.arrays import Array
from convexreg.estimators._table.columns import Encoded
from convexreg.estimators._table.inputs import Inputs
from convexreg.estimators._table.posteriors import TablePosterior
from convexreg.losses import Loss
from convexreg.model import Model


@dataclass(frozen=True)
class Record:
    """What the summary says of a fit."""

    rows: int
    tuning_rows: int
    kernel: str
    lam: float
    #: The degrees of freedom, or NaN where they were not computed.
    freedom: float
    #: The name of a measure of error, and its held-out value for the model and for a constant.
    measure: str
    error: float
    constant_error: float
    #: How the rows were held out.
    method: str
    #: The rows that were left out of the fit, for their targets.
    outliers: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class FittedTable:
    inputs: Inputs
    loss: Loss
    #: The linear predictor is centres + scale·model, with a centre for each output.
    model: Model
    centres: Array
    scale: float
    #: Whether every shape was shown to hold on the whole of its column's training range.
    shapes_hold: bool
    posterior: TablePosterior | None
    #: Turns the posterior's variances into those of the linear predictor.
    variance_scale: float
    #: None for classes.
    intervals: Intervals | None
    #: For each column: a histogram, and the mean squared change in the model when it is shuffled.
    shares: tuple[Array, ...]
    sensitivities: Array
    record: Record

    @property
    def has_bands(self) -> bool:
        return has_posterior(self.loss) and self.posterior is not None

    @property
    def effect_units(self) -> str:
        if self.loss.link == "identity":
            return "effect on y"
        links = {"labels": "log-odds", "classes": "score"}
        return f"effect on {links.get(self.loss.targets, 'ln(mean)')}"

    @property
    def quantiles(self) -> Array:
        return quantile_levels(self.loss)

    def values(self, points: Array) -> Array:
        """The linear predictor. Quantiles are sorted, so that they never cross."""
        values = self.centres + self.scale * self.model.predict(points)
        if len(self.quantiles) > 1:
            values[:, np.argsort(self.quantiles)] = np.sort(values, axis=1)
        return values

    def means(self, points: Array) -> Array:
        largest = LARGEST_LOG if self.loss.link == "log" else math.inf
        return self.loss.mean(self.values(points).clip(max=largest))

    def standard_errors(self, rows: Encoded) -> Array:
        """The standard errors of the linear predictor at these rows."""
        return np.sqrt(self._variances(rows.features) + rows.ignorance @ self.sensitivities)

    def interval(self, rows: Encoded, level: float, weights: Array | None) -> tuple[Array, Array]:
        assert self.intervals is not None
        values = self.values(rows.features).reshape(len(rows.features), -1)
        if weights is None:
            weights = np.full(len(values), self.intervals.usual_weight)
        new = Predicted(
            rows.features,
            values[:, central_output(self.loss)],
            self._variances(rows.features),
            weights,
            rows.ignorance @ self.sensitivities,
        )
        return self.intervals.ends(new, level)

    def _variances(self, points: Array) -> Array:
        assert self.posterior is not None
        return self.variance_scale * self.posterior.variances(points)


def central_output(loss: Loss) -> int:
    """The output that intervals are built around: the quantile nearest the median."""
    return int(np.argmin(np.abs(quantile_levels(loss) - 0.5)))
