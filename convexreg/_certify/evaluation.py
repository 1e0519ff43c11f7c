"""A model's values and objective, with estimates of their rounding errors."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from convexreg._form.form import Form
from convexreg._runtime.arrays import EPS, Array


class Sums(Protocol):
    """Adds up the terms of each problem: to a number for a form, and to an array for a stack."""

    def over_rows(self, values: Array) -> Any: ...

    def over_offset(self, values: Array) -> Any: ...


class _OneProblem:
    def over_rows(self, values: Array) -> float:
        return float(values.sum())

    over_offset = over_rows


class _InQuadrature:
    def over_rows(self, values: Array) -> float:
        return float(np.linalg.norm(values))

    over_offset = over_rows


ONE_PROBLEM = _OneProblem()
#: Adds up independent errors, as the root of their sum of squares.
IN_QUADRATURE = _InQuadrature()


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model at the training rows, followed by the constraints' sites."""

    #: f, and f + g.
    kernel_values: Array
    values: Array
    #: An estimate of the rounding error of each value.
    rounding: Array
    #: u, at the training rows.
    fitted: Array
    losses: Array
    norm: float
    objective: float

    @classmethod
    def of(cls, form: Form, coef: Array, offset: Array, sums: Sums = ONE_PROBLEM) -> "Evaluation":
        basis = form.offset.basis
        kernel_values = form.joint @ coef
        values = kernel_values + basis @ offset
        # A term of the offset is rounded in a product and in a sum, by EPS / 2 each time.
        roundings = 1 if form.offset.is_intercept else 2
        terms = form.joint.rounding_scale(coef) + abs(basis) @ (np.abs(offset) * (roundings / 2))
        fitted = values[: form.rows] + form.shift
        losses = form.loss.value(form.y, fitted)
        square = sums.over_rows(coef * kernel_values)
        square = (square + abs(square)) / 2  # Rounding can take it below 0.
        penalty = form.regularizer.value(square + form.offset.penalty(offset))
        objective = sums.over_rows(form.weights * losses) + penalty
        return cls(kernel_values, values, EPS * terms, fitted, losses, square**0.5, objective)
