"""From a solved problem to a fitted table: all that needs the targets is computed here, once."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexreg import losses
from convexreg._analysis import intervals
from convexreg._analysis.laplace import class_curvature
from convexreg._analysis.likelihoods import Counts, FitStatistics, Likelihood, likelihood_of
from convexreg._fitting.tuning.resistant import DEVIATIONS_PER_MEDIAN
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg.estimators._table import held_out, knots, posteriors
from convexreg.estimators._table.fitted import FittedTable, Record, central_output
from convexreg.estimators._table.fitting import TableProblem
from convexreg.estimators._table.held_out import HeldOut
from convexreg.estimators._table.reports import kernel_description
from convexreg.kernels.nystrom import Projected
from convexreg.model import Model

# Leave-one-out errors are computed at this many rows at most.
_LEVERAGE_ROWS = 3000
# With 1 − leverage below this, a row is interpolated, and its residual is rounding error.
_LEAST_RESIDUAL_SHARE = 1e-10
# A row with less precision than this share of the largest tells nothing, and would divide by 0.
_LEAST_PRECISION = 1e-10
# The most by which held-out errors are enlarged, for the parameters that tuning fitted to them.
_MOST_OPTIMISM = 0.15
# Sensitivities take about this many predictions in all, within these limits for each column.
_SHUFFLED, _SHUFFLED_ROWS = 2000, (50, 300)


@dataclass(frozen=True, eq=False)
class Assessment:
    table: TableProblem
    solved: Model
    settings: Settings

    def fitted(self, shapes_hold: bool) -> FittedTable:
        table, inputs = self.table, self.table.inputs
        columns = zip(inputs.columns, inputs.spans, strict=True)
        shares = table.weights / table.weights.sum()
        return FittedTable(
            inputs,
            table.loss,
            self._model,
            table.centre + table.scale * self._shifts,
            table.scale,
            shapes_hold,
            # A copy, without the factors that were computed here.
            posterior=self._posterior and replace(self._posterior),  # type: ignore[type-var]
            variance_scale=table.scale**2 * self._variance_scale,
            intervals=self._intervals() if table.loss.targets == "real" else None,
            shares=tuple(column.shares(table.X[:, span], shares) for column, span in columns),
            sensitivities=table.scale**2 * self._sensitivities(),
            record=self._record(),
        )

    @cached_property
    def _model(self) -> Model:
        """The model to keep: without its guarantees and, if additive, moved onto knots."""
        model = replace(self.solved, guarantees=())
        if not self.table.is_additive:
            return model
        return knots.on_knots(model, self.table.form.kernel, self.table.X)

    @cached_property
    def _likelihood(self) -> Likelihood | None:
        """The loss as a likelihood; None if it is none, or if there are several classes."""
        return likelihood_of(self.table.loss)

    @property
    def _is_robust(self) -> bool:
        return self.table.loss.targets == "real" and self._likelihood is None

    def _values(self, rows: Array | slice) -> Array:
        X = self.table.X[rows]
        return self._model.predict(X).reshape(len(X), -1)

    @cached_property
    def _precisions(self) -> Array:
        """W, of shape (rows, functions, functions).

        A robust loss has no curvature. It borrows that of the square loss, scaled to have the same
        value at a typical error, so that its intervals too widen away from the data.
        """
        form = self.table.form
        if self._is_robust:
            errors = np.array([[-self._robust_noise], [self._robust_noise]])
            typical = form.loss.value(np.zeros((2, form.outputs)), errors).mean()
            curvature = np.full((form.rows, 1), 2 * typical / self._robust_noise**2)
        elif self._likelihood is None:
            return form.dual_scale[..., None] * class_curvature(self._values(slice(None)))
        elif self._likelihood.quadratic:
            curvature = self._likelihood.curvature(form.y, form.y)
        else:
            curvature = self._likelihood.curvature(form.y, self._values(slice(None)))
        precisions = form.dual_scale * curvature
        return precisions.clip(_LEAST_PRECISION * precisions.max() + 1e-100)[..., None]

    @cached_property
    def _posterior(self) -> posteriors.TablePosterior | None:
        kernel, X, precisions = self.table.form.kernel, self.table.X, self._precisions
        if self.table.is_additive:
            return posteriors.KnotPosterior.of_rows(kernel, X, precisions)
        if isinstance(kernel, Projected):
            return posteriors.CentrePosterior.pooling(kernel.kernel, kernel.centres, X, precisions)
        if precisions.shape[1] > 1:
            return posteriors.CentrePosterior(kernel, X, precisions)
        return posteriors.ExactPosterior(kernel, X, precisions[:, 0, 0])

    @cached_property
    def _rows(self) -> Array:
        """The rows at which errors are measured: the folds' test rows, or else a sample."""
        count = len(self.table.y)
        if self._folds is not None and len(self._folds.rows):
            return self._folds.rows
        return np.sort(np.random.default_rng(0).permutation(count)[:_LEVERAGE_ROWS])

    @cached_property
    def _leverages(self) -> posteriors.Leverages:
        assert self._posterior is not None
        return self._posterior.leverages(self.table.X, self._precisions[:, 0, 0], self._rows)

    @cached_property
    def _left_out_variances(self) -> Array:
        """The posterior's variance at each row, if the row is left out, without its remainder."""
        shares = self._leverages.residual_shares.clip(_LEAST_RESIDUAL_SHARE, 1.0)
        return (1 - shares) / shares / self._precisions[self._rows, 0, 0]

    @cached_property
    def _folds(self) -> HeldOut | None:
        if self._likelihood is None or held_out.needs_retuning(self.table):
            return held_out.by_folds(self.table, self.settings)
        return None

    @cached_property
    def _held_out(self) -> HeldOut:
        form = self.table.form
        if self._folds is not None and len(self._folds.rows):
            return self._folds
        if self._likelihood is None:  # Time ran out. A constant's errors give safe intervals.
            return HeldOut(self._rows, self._constant(self._rows), "")
        # One Newton step from the fit to all the rows, which is exact for the square loss.
        rows, fitted = self._rows, self._values(self._rows)
        slopes = form.dual_scale[rows] * self._likelihood.slope(form.y[rows], fitted)
        return HeldOut(rows, fitted + slopes * self._left_out_variances[:, None], "leave-one-out")

    def _constant(self, rows: Array) -> Array:
        return np.tile(held_out.constant_values(self.table), (len(rows), 1))

    @cached_property
    def _robust_noise(self) -> float:
        rows, values, _ = self._held_out
        errors = self.table.y[rows] - values[:, central_output(self.table.loss)]
        sizes = np.abs(errors - np.median(errors))
        return float(DEVIATIONS_PER_MEDIAN * np.median(sizes) or sizes.mean()) or 1.0

    @cached_property
    def _freedom(self) -> float:
        if self._likelihood is None:
            return math.nan
        return len(self.table.y) * float(1 - self._leverages.residual_shares.mean())

    @cached_property
    def _variance_scale(self) -> float:
        """The dispersion over 2·lam, in the problem's units."""
        table, likelihood = self.table, self._likelihood
        if self._is_robust:
            return self._robust_noise**2 * float(self._precisions.mean())
        if likelihood is None or table.loss.targets == "labels":
            return 1 / (2 * table.lam * table.observations)
        assert self.solved.certificate is not None
        observations = max(table.observations, 2.0)
        statistics = FitStatistics(
            table.y,
            table.y if likelihood.quadratic else self._values(slice(None))[:, 0],
            table.form.weights[:, 0],
            max(self.solved.certificate.primal, 0.0),
            observations,
            float(table.weights.sum()),
            free=1,
            freedom=min(self._freedom, observations - 1),
        )
        dispersion = likelihood.dispersion(statistics)
        if isinstance(likelihood, Counts):  # Counts may be overdispersed, or in other units.
            event = (table.y * table.weights)[table.y > 0].min(initial=1.0)
            dispersion = max(statistics.pearson(likelihood), event * dispersion)
        return float(dispersion / (2 * table.lam))

    @cached_property
    def _shifts(self) -> Array:
        """A shift for each quantile that makes it right on held-out rows; 0 for other losses."""
        table = self.table
        rows, values, method = self._held_out
        shifts = np.zeros(table.form.outputs)
        if isinstance(table.loss, losses.Pinball) and method and table.kernel is not None:
            for output, level in enumerate(np.atleast_1d(table.loss.quantile)):
                errors = table.y[rows] - values[:, output]
                weights = table.weights[rows]
                shifts[output] = np.quantile(errors, level, method="inverted_cdf", weights=weights)
        return shifts

    def _intervals(self) -> intervals.Intervals:
        table = self.table
        rows, values, _ = self._held_out
        output = central_output(table.loss)
        centre = table.centre + table.scale * self._shifts[output]
        variances = self._left_out_variances + self._leverages.remainders
        weights = table.weights / table.copies
        predicted = intervals.Predicted(
            table.X[rows],
            centre + table.scale * values[:, output],
            table.scale**2 * self._variance_scale * variances,
            weights[rows],
        )
        y = table.centre + table.scale * table.y
        kind = intervals.ResidualIntervals
        noise = self._variance_scale * float(np.median(table.weights / self._precisions[:, 0, 0]))
        if isinstance(table.loss, losses.Poisson):
            if _are_counts(y * weights, 0.02):
                return intervals.CountIntervals.calibrated(y[rows], predicted)
            kind = intervals.RateIntervals
            noise = self._variance_scale * 2 * table.lam * float(table.weights.sum())
        elif isinstance(table.loss, losses.Gamma):
            kind = intervals.AmountIntervals
        fitted = centre + table.scale * self._values(rows)[:, output]
        found = kind.calibrated(y[rows], predicted, fitted, table.scale**2 * noise)
        found = replace(found, quantiles=self._optimism * found.quantiles)
        if isinstance(table.loss, losses.Gamma):
            return found
        rounding = 1e-12 * np.abs(y).max()
        sign = 1 if y.min() >= -rounding else -1 if y.max() <= rounding else 0
        return replace(found, sign=sign, whole=sign == 1 and _are_counts(y, rounding))

    @property
    def _optimism(self) -> float:
        """The factor 1 + k/n by which tuning k parameters on n rows understates the errors."""
        if held_out.needs_retuning(self.table):
            return 1.0
        return 1 + min(self.table.parameters / len(self.table.y), _MOST_OPTIMISM)

    def _sensitivities(self) -> Array:
        spans = self.table.inputs.spans
        count = int(np.clip(_SHUFFLED / len(spans), *_SHUFFLED_ROWS))
        # Repeating a small table's rows gives each several partners.
        rows = np.random.default_rng(0).permutation(max(count, len(self.table.y)))[:count]
        X = self.table.X[rows % len(self.table.y)]
        values = self._model.predict(X)
        changes = np.zeros(len(spans))
        for position, span in enumerate(spans):
            shuffled = X.copy()
            shuffled[:, span] = np.roll(X[:, span], 1, axis=0)
            if span:
                changes[position] = np.mean((self._model.predict(shuffled) - values) ** 2)
        return changes

    def _record(self) -> Record:
        table = self.table
        rows, values, method = self._held_out
        measure, error = held_out.error_of(table, rows, values)
        if table.loss.link == "identity":
            error *= self._optimism
        return Record(
            len(table.y),
            table.tuning_rows,
            kernel_description(table.form.kernel),
            float(table.lam),
            self._freedom,
            measure,
            error if method else math.nan,
            held_out.error_of(table, rows, self._constant(rows))[1],
            f"{method}, on {len(rows):,} rows" if method else "not measured, since time ran out",
        )


def _are_counts(values: Array, tolerance: float) -> bool:
    """Whether the values are whole, and are not merely all small."""
    wholes = np.rint(values)
    return bool((np.abs(values - wholes) <= tolerance * np.where(wholes, 1, 1e-2)).all())
