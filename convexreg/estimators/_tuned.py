"""Estimators that choose C and gamma by cross-validation."""

from typing import Any, Self

import numpy as np

from convexreg._core.binding import Layout
from convexreg._core.form import Form
from convexreg._fitting.cross_validation import Task
from convexreg._fitting.multiclass import binary_problems
from convexreg._runtime.arrays import Array, as_floats
from convexreg.estimators._classifier import NetworkClassifier
from convexreg.estimators._regressor import Regressor
from convexreg.estimators._search import Search
from convexreg.losses import Absolute, EpsilonInsensitive, Pinball
from convexreg.problem import standard_form


class KernelClassifierCV(NetworkClassifier, Search):
    """``KernelClassifier`` with C and gamma chosen by cross-validation, then fitted and certified.

    ``Cs`` and ``gammas`` are lists, or counts of values from 0.01 to 1000 and from 0.1 to 10 times
    the default width. ``cv`` and ``scoring`` are as in ``GridSearchCV``.

    >>> KernelClassifierCV().fit(X, y).best_params_
    """

    def __init__(
        self,
        *,
        loss: Any = "hinge",
        kernel: Any = "rbf",
        degree: int | None = None,
        coef0: float | None = None,
        offset: Any = "constant",
        constraints: Any = (),
        Cs: Any = 10,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        class_weight: Any = None,
        multiclass: str = "ovo",
        solver: str = "auto",
        tol: float | None = None,
        time_limit: float | None = None,
    ) -> None:
        self.loss, self.offset, self.constraints = loss, offset, constraints
        self.kernel, self.degree, self.coef0 = kernel, degree, coef0
        self.Cs, self.gammas, self.cv, self.scoring = Cs, gammas, cv, scoring
        self.class_weight, self.multiclass = class_weight, multiclass
        self.solver, self.tol, self.time_limit = solver, tol, time_limit

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Score the grid, and fit its best point to all the rows. ``groups`` goes to ``cv``."""
        X, y, labels, weights = self._labelled(X, y, sample_weight)
        kernel, lam = self._search(
            X, y, weights, groups, lambda kernel: self._form(X, labels, weights, kernel, 1.0)
        )
        return self._fit(X, labels, weights, kernel, lam)

    def _tasks(self, form: Form, layout: Layout, y: Array) -> list[Task]:
        signs = self.code_[np.searchsorted(self.classes_, y[layout.kept])]
        parts = (signs[:, columns] for columns in binary_problems(form, self.code_))
        return [Task(part.astype(float), part[:, 0] != 0) for part in parts]

    def _default_score(self, values: Array, y: Array, weights: Array) -> float:
        return float(weights @ (self._classes(values) == y) / weights.sum())


class KernelRegressorCV(Regressor, Search):
    """``KernelRegressor`` with C and gamma chosen by cross-validation, then fitted and certified.

    The arguments are those of ``KernelClassifierCV``. Under the square loss, ``cv=None`` is exact
    leave-one-out, from one eigendecomposition for each gamma; otherwise it is five folds.

    >>> KernelRegressorCV(loss="square").fit(X, y).best_params_
    """

    def __init__(
        self,
        *,
        loss: Any = "epsilon_insensitive",
        epsilon: float | None = None,
        kernel: Any = "rbf",
        degree: int | None = None,
        coef0: float | None = None,
        offset: Any = "constant",
        constraints: Any = (),
        Cs: Any = 10,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        solver: str = "auto",
        tol: float | None = None,
        time_limit: float | None = None,
    ) -> None:
        self.loss, self.epsilon, self.offset, self.constraints = loss, epsilon, offset, constraints
        self.kernel, self.degree, self.coef0 = kernel, degree, coef0
        self.Cs, self.gammas, self.cv, self.scoring = Cs, gammas, cv, scoring
        self.solver, self.tol, self.time_limit = solver, tol, time_limit

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Score the grid, and fit its best point to all the rows. ``groups`` goes to ``cv``."""
        X, y, weights = self._training_data(X, y, sample_weight, multi_output=True)
        y, loss = as_floats("y", y), self._loss()

        def declare(kernel: Any) -> tuple[Form, Layout]:
            problem = self._problem(X, y, weights, loss, kernel, 1.0)
            return standard_form(problem)

        # Where the loss grows like |y − u|, C has the units of y.
        linear = isinstance(loss, Absolute | EpsilonInsensitive | Pinball)
        unit = float(np.sqrt(_variance(y, weights).mean())) if linear else 1.0
        kernel, lam = self._search(X, y, weights, groups, declare, unit or 1.0)
        self._solve(self._problem(X, y, weights, loss, kernel, lam))
        return self

    def _tasks(self, form: Form, layout: Layout, y: Array) -> list[Task]:
        return [Task(form.y, np.ones(form.rows, bool))]

    def _default_score(self, values: Array, y: Array, weights: Array) -> float:
        y = y.reshape(len(y), -1)
        errors, spread = np.average((values - y) ** 2, 0, weights), _variance(y, weights)
        # As in r2_score, a constant target scores 1 if it is met and else 0.
        return float(
            np.mean(1 - np.divide(errors, spread, out=1.0 * (errors > 0), where=spread > 0))
        )


def _variance(y: Array, weights: Array) -> Array:
    return np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
