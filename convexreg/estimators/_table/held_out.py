"""What a table's model would predict at rows that it did not see, and how well."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from convexreg import losses
from convexreg._fitting.tuning.held_out import fold_splits, held_out_values
from convexreg._fitting.tuning.resistant import quantile_levels
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg.errors import InputError, NoMinimizerError
from convexreg.estimators._table.fitting import TableProblem

# A table is tuned afresh in each fold if its rows are within these limits, and fewer than this for
# each tuned parameter.
_RETUNED_ROWS, _ROWS_PER_PARAMETER = (10, 300), 12
# Folds are fitted until this many rows have been held out. An error rate needs fewer.
_ENOUGH_ROWS, _ENOUGH_LABELS = 1000, 400
# A large table gives no more than this many to a fold.
_MOST_TEST_ROWS = 2000


class HeldOut(NamedTuple):
    rows: Array
    #: Of shape (rows, outputs), in the problem's units.
    values: Array
    method: str


def needs_retuning(table: TableProblem) -> bool:
    """Whether tuning has fitted so much of the noise that left-out errors would be too small."""
    least, most = _RETUNED_ROWS
    return least <= len(table.y) <= min(most, _ROWS_PER_PARAMETER * table.parameters)


def by_folds(table: TableProblem, settings: Settings) -> HeldOut:
    """Cross-validated predictions, less the folds with no minimizer or past the deadline."""
    rows, retune = len(table.y), needs_retuning(table)
    enough = _ENOUGH_ROWS if table.loss.targets == "real" else _ENOUGH_LABELS
    splits: list[tuple[Array, Array]] = []
    for _, test in fold_splits(rows):
        if sum(len(held) for _, held in splits) >= enough:
            break
        test = np.random.default_rng(0).permutation(test)[:_MOST_TEST_ROWS]
        splits.append((np.setdiff1d(np.arange(rows), test), np.sort(test)))
    if not retune:
        values = held_out_values(table.form, np.array([table.lam]), splits, settings)[0]
    else:
        values = np.full(table.form.y.shape, np.nan)
        for train, test in splits:
            with suppress(NoMinimizerError, InputError):  # The fold has one class, or only zeros.
                fold = table if settings.expired else table.retuned(train, settings)
                found = held_out_values(fold.form, np.array([fold.lam]), [(train, test)], settings)
                values[test] = found[0, test]
    known = np.flatnonzero(np.isfinite(values).all(axis=1))
    return HeldOut(known, values[known], "folds, each tuned afresh" if retune else "folds")


def constant_values(table: TableProblem) -> Array:
    """The best constant for each output, in the problem's units."""
    y, weights, loss = table.form.y, table.weights, table.loss
    if loss.link == "identity" and not loss.quadratic:
        levels = quantile_levels(loss)
        return np.quantile(table.y, levels, method="inverted_cdf", weights=weights)
    means = np.average(y, axis=0, weights=weights)
    return np.log(means) if loss.link == "log" else means


def error_of(table: TableProblem, rows: Array, values: Array) -> tuple[str, float]:
    """The name of the measure that suits the loss, and its value in the units of y."""
    y, loss = table.form.y[rows], table.loss

    def mean(errors: Array) -> float:
        if not len(rows):
            return math.nan
        return float(np.average(errors.mean(axis=1), weights=table.weights[rows]))

    if loss.targets == "labels":
        return "error rate", mean((values > 0) != (y > 0))
    if loss.targets == "classes":
        return "error rate", mean((values.argmax(axis=1) != y.argmax(axis=1))[:, None])
    if loss.link == "log":
        saturated = loss.value(y, np.log(y.clip(1e-300)))
        return "mean deviance", 2 * mean(loss.value(y, values) - saturated)
    if loss.quadratic:
        return "RMSE", table.scale * math.sqrt(mean((y - values) ** 2))
    if isinstance(loss, losses.Pinball):
        return "pinball loss", table.scale * mean(loss.value(y, values))
    return "mean absolute error", table.scale * mean(np.abs(y - values))
