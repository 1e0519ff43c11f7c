"""The steps of a table's fit: read the columns, tune, solve, and measure the uncertainty."""

import math
import time
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from convexreg._analysis.posterior import has_posterior
from convexreg._fitting.tuning.resistant import winsorized
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg.estimators._table.assessment import Assessment
from convexreg.estimators._table.fitted import FittedTable
from convexreg.estimators._table.fitting import TableProblem, tuned_problem
from convexreg.estimators._table.inputs import Inputs
from convexreg.estimators._table.outliers import FarTargetWarning, far_targets, unexplained
from convexreg.losses import Loss

# The solve may take this share of the time that tuning leaves, and always gets these seconds.
_SOLVING_SHARE, _LEAST_SECONDS = 0.8, 0.2


@dataclass(frozen=True, eq=False)
class Training:
    """Raw rows, and what the estimator was told to do with them."""

    frame: pd.DataFrame
    #: Numbers, signs for two classes, or the classes' numbers for more.
    y: Array
    weights: Array
    #: The weight of each row's class.
    factors: Array
    loss: Loss
    terms: Any
    increasing: Any
    decreasing: Any

    def fit(self, settings: Settings) -> FittedTable:
        table, outliers = self.tuned(settings)
        seconds = max(_SOLVING_SHARE * settings.seconds_left, _LEAST_SECONDS)
        started = time.monotonic()
        solution = table.problem().solve(time_limit=seconds if seconds < math.inf else None)
        # A fold that is cut short must still be certified, which takes about half a solve's time.
        settings = replace(settings, deadline=settings.deadline - (time.monotonic() - started) / 2)
        if table.kernel is not None:  # It has its Nyström centres, which need not be drawn again.
            table = replace(table, kernel=solution.kernel)
        shapes_hold = all(each.holds and each.interval is not None for each in solution.guarantees)
        fitted = Assessment(table, solution.model, settings).fitted(shapes_hold)
        return replace(fitted, record=replace(fitted.record, outliers=tuple(outliers.tolist())))

    def tuned(self, settings: Settings) -> tuple[TableProblem, Array]:
        """The final problem, and the rows that were left out of it for their targets."""
        rows = np.flatnonzero(self.weights * self.factors)
        inputs, X = self._encoded(rows)
        outliers = rows[self._outliers(rows, X)]
        if len(outliers):
            self._warn_of(outliers)
            rows = np.setdiff1d(rows, outliers)
            with warnings.catch_warnings(action="ignore"):  # The columns have warned already.
                inputs, X = self._encoded(rows)
        y, weights = self.y[rows], self.weights[rows]
        inputs, X = inputs.with_scores(self.frame.iloc[rows], X, self._targets(rows), weights)
        return tuned_problem(
            inputs, X, y, weights, self.factors[rows], self.loss, settings
        ), outliers

    def _encoded(self, rows: Array) -> tuple[Inputs, Array]:
        frame, targets = self.frame.iloc[rows], self._targets(rows).shape[1]
        inputs = Inputs.learn(
            frame, self.weights[rows], self.terms, self.increasing, self.decreasing, targets
        )
        return inputs, inputs.encode(frame).features

    def _targets(self, rows: Array) -> Array:
        """What a target encoding averages."""
        y = self.y[rows, None]
        if self.loss.targets == "classes":
            return 1.0 * (y == np.unique(y))
        return y if has_posterior(self.loss) else winsorized(y)

    def _outliers(self, rows: Array, X: Array) -> Array:
        """The positions of the rows to leave out for far targets; none under a robust loss."""
        if self.loss.targets != "real" or not has_posterior(self.loss):
            return np.arange(0)
        far = far_targets(self.y[rows], self.weights[rows])
        return unexplained(far, X, self.y[rows]) if len(far) else far

    def _warn_of(self, outliers: Array) -> None:
        others = np.delete(self.y, outliers)
        listed = ", ".join(f"{self.y[row]:g} in row {row}" for row in outliers[:5])
        more = f" and {len(outliers) - 5:,} more" if len(outliers) > 5 else ""
        warning = FarTargetWarning(
            f"y is {listed}{more} (counting from 0), while the other rows lie between "
            f"{others.min():g} and {others.max():g}. No column accounts for that, so the fit "
            'leaves it out. Correct it if it is a slip; loss="huber" keeps every row.'
        )
        warning.rows = outliers
        warnings.warn(warning, stacklevel=2)
