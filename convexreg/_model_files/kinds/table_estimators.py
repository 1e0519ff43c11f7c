"""The table estimators in model files. They hold no targets."""

from typing import Any

import numpy as np

from convexreg import estimators
from convexreg._analysis import intervals
from convexreg._analysis.parts import kernel_terms
from convexreg._data.cells import ValueReader
from convexreg._fitting.tuning.held_out import FOLD_TOLERANCE
from convexreg._model_files.archive import require
from convexreg._model_files.fields import (
    COLUMN,
    FLAG,
    LABEL,
    NONE,
    NUMBER,
    POSITION,
    POSITIVE,
    REAL,
    TEXT,
    Field,
    Kind,
    floats,
    instance,
    several,
    whole,
)
from convexreg._model_files.kinds.estimators import LABELS, ParametrizedKind
from convexreg._model_files.kinds.readers import reader_of_unit
from convexreg._solvers.base import Settings
from convexreg.estimators._table import categories, posteriors
from convexreg.estimators._table.assessment import Assessment
from convexreg.estimators._table.columns import Column, Unused
from convexreg.estimators._table.cycles import CYCLE_NAMES, Cycle
from convexreg.estimators._table.estimators import fit_of
from convexreg.estimators._table.fitted import FittedTable, Record
from convexreg.estimators._table.fitting import TableProblem
from convexreg.estimators._table.inputs import Inputs
from convexreg.estimators._table.numbers import Number
from convexreg.kernels import Kernel
from convexreg.losses import Loss
from convexreg.model import Model, contents

_FIT = instance(FittedTable, "a fitted table").held_in("_fitted")
_INPUTS = instance(Inputs, "a table's inputs")
_KERNEL = instance(Kernel, "a kernel")
_LOSS = instance(Loss, "a loss")
_MODEL = instance(Model, "a model")
_SIZE = Field("a number from 0", lambda value: NUMBER.accepts(value) and value >= 0)
_CATEGORY = {"name": COLUMN, "levels": several(LABEL | NONE, least=1)}
_INTERVALS = {
    "quantiles": floats(1),
    "rows": whole(1),
    "usual_weight": POSITIVE,
    "usual_variance": _SIZE,
}
_RESIDUALS = _INTERVALS | {
    "noise": POSITIVE,
    "weight_power": _SIZE,
    "knots": floats(1),
    "sizes": floats(1),
    "sign": whole(-1, 1),
    "whole": FLAG,
    "profiles": several(instance(intervals.FeatureProfile, "a profile")).since(3, before=()),
}


class _NumberKind(Kind):
    def migrate(self, values: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 2 stored a unit and gaps in the place of a reader."""
        if version < 3:
            values = dict(values)
            values["reader"] = reader_of_unit(values.pop("unit"), values.pop("gaps"))
        return super().migrate(values, version)


def _assessed(model: Model, shapes_hold: bool, **stated: Any) -> FittedTable:
    table = TableProblem(**stated)
    _check_model(model, table.inputs)
    require(table.X.shape[1] == table.inputs.width, "the rows are not of the columns")
    require(0 < len(table.X) == len(table.y) == len(table.weights), "rows and targets differ")
    return Assessment(table, model, Settings(FOLD_TOLERANCE)).fitted(shapes_hold)


def _check_scores(column: categories.ScoredCategory) -> None:
    parts = column.levels, column.scores, column.uncertainty, column.frequencies
    require(len(set(map(len, parts))) == 1 and column.width > 0, "levels and scores differ")


def _check_intervals(found: intervals.Intervals) -> None:
    require(len(found.quantiles) == len(intervals.NORMAL_SCORES), "quantiles are missing")


def _check_residuals(found: intervals.ResidualIntervals) -> None:
    _check_intervals(found)
    _check_profile(found)


def _check_profile(found: intervals.ResidualIntervals | intervals.FeatureProfile) -> None:
    require(0 < len(found.knots) == len(found.sizes), "knots and sizes differ in number")


def _check_points(posterior: posteriors.ExactPosterior | posteriors.CentrePosterior) -> None:
    require(0 < len(posterior.points) == len(posterior.precisions), "points and precisions differ")
    require(len(set(posterior.precisions.shape[1:])) < 2, "a precision is not square")


def _check_knots(posterior: posteriors.KnotPosterior) -> None:
    rows, columns = posterior.information.shape
    size = 1 + sum(map(len, posterior.knots))
    require(0 < rows == columns and not rows % size, "the information is not of the knots")
    require(len(posterior.knots) == len(kernel_terms(posterior.kernel)), "terms and knots differ")


def _check_inputs(inputs: Inputs) -> None:
    used = {position for position, column in enumerate(inputs.columns) if column.width}
    require(set().union(*inputs.terms) == used, "the terms are not of the columns in use")
    names = [column.name for column in inputs.columns]
    named = all(type(name) is str for name in names) and len(set(names)) == len(names)
    require(named or names == list(range(len(names))), "the columns' names are wrong")


def _check_model(model: Model, inputs: Inputs) -> None:
    schema = contents(model).schema
    require(inputs.width == schema.width, "the columns are not the model's")
    require(model.certificate is not None and not schema.levels, "the model is not a table's")


def _check_fit(fit: FittedTable) -> None:
    _check_model(fit.model, fit.inputs)
    columns = len(fit.inputs.columns)
    require(len(fit.shares) == len(fit.sensitivities) == columns, "a column is not described")
    require(len(fit.centres) == contents(fit.model).function.offset.shape[1], "outputs ≠ centres")
    if fit.loss.targets == "real":
        require(fit.intervals is not None and fit.posterior is not None, "it lacks its intervals")
    if isinstance(fit.intervals, intervals.ResidualIntervals):
        features = [each.feature for each in fit.intervals.profiles]
        require(max(features, default=-1) < fit.inputs.width, "a profile is of no feature")
    if fit.posterior is not None:
        fit.posterior.kernel.diagonal(np.zeros((1, fit.inputs.width)))


def _check(estimator: Any) -> None:
    fit = fit_of(estimator)
    is_classifier = hasattr(estimator, "classes_")
    require(is_classifier == (fit.loss.targets != "real"), "the loss does not fit the estimator")
    if is_classifier:
        classes = len(estimator.classes_)
        has_several = classes > 2
        require(
            classes > 1 and len(fit.centres) == (classes if has_several else 1), "outputs ≠ classes"
        )
    else:
        has_several = fit.loss.outputs_per_target() is not None
        require(len(fit.centres) == len(fit.quantiles), "outputs ≠ quantiles")
    require(contents(fit.model).several == has_several, "the outputs do not fit the estimator")


# fmt: off
KINDS = [
    ParametrizedKind("table_regressor", estimators.TableRegressor, _check, fit=_FIT),
    ParametrizedKind("table_classifier", estimators.TableClassifier, _check, fit=_FIT,
                     classes=LABELS),
    Kind("estimator.table.fitted", FittedTable, _check_fit, inputs=_INPUTS, loss=_LOSS,
         model=_MODEL, centres=floats(1), scale=POSITIVE, shapes_hold=FLAG,
         posterior=instance(posteriors.TablePosterior, "a posterior") | NONE, variance_scale=_SIZE,
         intervals=instance(intervals.Intervals, "intervals") | NONE, shares=several(floats(1)),
         sensitivities=floats(1), record=instance(Record, "a record")),
    Kind("estimator.table.record", Record, rows=POSITION, tuning_rows=POSITION, kernel=TEXT,
         lam=POSITIVE, freedom=REAL, measure=TEXT, error=REAL, constant_error=REAL, method=TEXT,
         outliers=several(POSITION)),
    Kind("estimator.table.exact_posterior", posteriors.ExactPosterior, _check_points,
         kernel=_KERNEL, points=floats(2), precisions=floats(1)),
    Kind("estimator.table.centre_posterior", posteriors.CentrePosterior, _check_points,
         kernel=_KERNEL, points=floats(2), precisions=floats(3)),
    Kind("estimator.table.knot_posterior", posteriors.KnotPosterior, _check_knots, kernel=_KERNEL,
         knots=several(floats(2)), information=floats(2)),
    Kind("estimator.table.residuals", intervals.ResidualIntervals, _check_residuals, **_RESIDUALS),
    Kind("estimator.table.amounts", intervals.AmountIntervals, _check_residuals, **_RESIDUALS),
    Kind("estimator.table.rates", intervals.RateIntervals, _check_residuals, **_RESIDUALS),
    Kind("estimator.table.profile", intervals.FeatureProfile, _check_profile, feature=POSITION,
         knots=floats(1), sizes=floats(1)),
    Kind("estimator.table.counts", intervals.CountIntervals, _check_intervals, **_INTERVALS,
         linear=POSITIVE, quadratic=POSITIVE),
    Kind("estimator.table.inputs", Inputs, _check_inputs,
         columns=several(instance(Column, "a column"), least=1),
         terms=several(several(POSITION, least=1)), joint=FLAG.since(3, before=False)),
    Kind("estimator.table.unused", Unused, name=COLUMN, reason=TEXT),
    Kind("estimator.table.category", categories.Category, **_CATEGORY),
    Kind("estimator.table.ordered_category", categories.OrderedCategory, **_CATEGORY,
         direction=whole(-1, 1)),
    Kind("estimator.table.scored_category", categories.ScoredCategory, _check_scores, **_CATEGORY,
         scores=floats(2), uncertainty=floats(1), frequencies=floats(1)),
    Kind("estimator.table.cycle", Cycle, name=Field("a cycle", CYCLE_NAMES.__contains__),
         harmonics=whole(1, 12)),
    _NumberKind("estimator.table.number", Number, name=COLUMN,
                reader=instance(ValueReader, "a reader"), low=NUMBER, high=NUMBER, fill=NUMBER,
                flagged=FLAG, anchor=NUMBER, knee=POSITIVE | NONE, centre=NUMBER, scale=POSITIVE,
                direction=whole(-1, 1),
                cycles=several(instance(Cycle, "a cycle")).since(3, before=())),
]
# Version 2 stored the training rows and targets. They are assessed as after a fit, and dropped.
RETIRED = [
    Kind("estimator.table.fit", _assessed, inputs=_INPUTS, X=floats(2), y=floats(1),
         weights=floats(1), centre=NUMBER, scale=POSITIVE, loss=_LOSS, kernel=_KERNEL | NONE,
         lam=POSITIVE, observations=POSITIVE, tuning_rows=POSITION, model=_MODEL, shapes_hold=FLAG),
]
# fmt: on
