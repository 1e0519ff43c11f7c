"""The loss of several classes in one joint fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg.errors import InputError
from convexreg.losses.base import Loss
from convexreg.losses.likelihood import divergence


def log_probabilities(u: Array) -> Array:
    """The log softmax of each row, accurate even where a probability is nearly 1."""
    top = u.argmax(axis=-1)[..., None]
    below = u - np.take_along_axis(u, top, axis=-1)
    others = np.exp(below)
    np.put_along_axis(others, top, 0.0, axis=-1)
    return below - np.log1p(others.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class Multinomial(Loss):
    """The negative log-probability of the row's class, under the softmax of u::

        ln(exp(u₀) + exp(u₁) + ...) − u_y

    y holds the classes 0, 1, ..., and the model has an output for each; ``mean`` turns them into
    probabilities. The penalty adds up the outputs' squared norms. A shift common to all outputs
    changes no probability, and a free offset is returned with a sum of 0 over the classes.

    The methods take y as ``read_targets`` gives it, with an indicator for each class, and return
    terms that add up along each row.

    Examples
    --------
    >>> from convexreg import Problem, losses
    >>> loss = losses.Multinomial()
    >>> solution = Problem([[0], [1], [2], [3]], [0, 0, 1, 2], loss=loss, kernel=None).solve()
    >>> loss.mean(solution.predict([[0]])).round(6)
    array([[0.5 , 0.25, 0.25]])
    """

    targets = "classes"
    link = "logit"
    separable = False
    escape = "an offset raises some margins and lowers none, as when a class from 0 up has no row"

    def read_targets(self, y: Array, rows: Array) -> Array:
        if y.shape[1] != 1:
            raise InputError(
                f"{self!r} needs one class for each row, but y has shape {y.shape}. Use "
                "y.argmax(axis=1) for indicators."
            )
        y = y[:, 0]
        wrong = (y < 0) | (y != np.floor(y))
        if wrong.any():
            raise InputError(
                f"{self!r} needs the classes 0, 1, 2, ..., but y is {y[wrong][0]:g} in row "
                f"{rows[wrong][0]}. Number them with np.unique(y, return_inverse=True), or use "
                'estimators.KernelClassifier(loss="multinomial") for any labels.'
            )
        if not y.any():
            raise InputError(f"{self!r} needs two classes or more, but y is 0 in every row.")
        what = f"An output for each class up to {y.max():,.0f}, as in row {rows[y.argmax()]} of y,"
        require_memory(64.0 * len(y) * (y.max() + 1), what, "Number the classes 0, 1, 2, ...")
        return (y[:, None] == np.arange(y.max() + 1)).astype(np.float64)

    def mean(self, u: Array) -> Array:
        """The probabilities of the classes: the softmax of each row of u."""
        return np.exp(log_probabilities(np.asarray(u, dtype=np.float64)))

    def value(self, y: Array, u: Array) -> Array:
        return 0.0 - y * log_probabilities(u)

    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        logs = log_probabilities(u)
        slope = np.where(y > 0, np.expm1(logs), np.exp(logs))
        return slope, slope

    def curvature(self, y: Array, u: Array) -> Array:
        return self.mean(u)

    def conjugate(self, y: Array, a: Array) -> Array:
        balanced = np.abs(a.sum(axis=-1, keepdims=True)) <= 1e-12
        return np.where(balanced & (y + a >= 0), xlogy(y + a, np.abs(y + a)), np.inf)

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        return divergence(y + a, log_probabilities(u))

    def gap_within(self, y: Array, u: Array, a: Array, error: Array) -> tuple[Array, Array]:
        """The Fenchel-Young gap at u, and a bound on it within ``error`` of u.

        No log-probability moves by more than twice the largest error of its row.
        """
        logs, reach = log_probabilities(u), 2 * error.max(axis=-1, keepdims=True)
        gap, above, below = (divergence(y + a, at) for at in (logs, logs + reach, logs - reach))
        return gap, np.maximum(above, below)

    def largest_curvature(self, y: Array) -> float:
        return 0.5

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return 0.0 - y, 1 - y

    def expression(self, y: Array, u: Any) -> Any:
        import cvxpy as cp

        normalizer = cp.log_sum_exp(u, axis=1, keepdims=True) @ np.ones((1, y.shape[1]))
        return cp.multiply(y, normalizer - u)

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        import cvxpy as cp

        return -cp.entr(y + a)

    def row_formula(self) -> str:
        return "(ln Σ_k exp(u_ik) − u_i,y_i)"
