"""Problems on parts of one form's rows, laid end to end so that they are treated at once."""

from copy import copy
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexreg._form.form import Form
from convexreg._runtime.arrays import EPS, Array, freeze
from convexreg.kernels.base import Zero
from convexreg.losses.base import Loss

if TYPE_CHECKING:
    from convexreg._gram.stacked import StackedGram


def can_stack(form: Form) -> bool:
    """Whether the form has one output, and a fixed kernel on its own rows alone."""
    return (
        form.outputs == 1
        and form.regularizer.strongly_convex
        and not form.constraints
        and not form.observations.diagonal_shift
        and not form.gram.wide_and_sparse
        and not form.kernel.uses_centres()
        and Zero not in map(type, form.kernel.subkernels())
    )


class Stack:
    """Many binary problems, each with its own intercept, presented to the judge as one ``Form``.

    Its sums give one number for each problem.
    """

    def __init__(self, form: Form, gram: "StackedGram", y: Array) -> None:
        """``y`` has a target for each variable. Each problem gets the form's one intercept."""
        self.form, self.gram, self.y, self.rows = form, gram, y, len(y)
        self.regularizer, self.lam = form.regularizer, form.lam
        self.norms = form.gram.norms[gram.rows]
        self.joint = _StackedProducts(gram, self.norms, form.gram.most_magnification())
        self.shift = 0.0
        self._set_loss(form.loss, form.weights.take(gram.rows, axis=0))
        self.splits = gram.lengths
        total = form.offset.rhs[0] / form.offset.normals[0, 0] if form.offset.is_intercept else 0.0
        self.totals = np.full((len(gram.lengths), 1), total)
        self.offset = _Intercepts(_Indicators(gram.starts, gram.lengths), self.totals)
        freeze(y, self.norms, self.totals)

    def with_loss(self, loss: Loss, weights: Array) -> "Stack":
        other = copy(self)
        other._set_loss(loss, weights)
        return other

    def with_two_sums(self, splits: Array, totals: Array) -> "Stack":
        """``totals`` has a row for each problem."""
        other = copy(self)
        other.splits, other.totals = splits, totals
        starts, lengths = self.gram.starts.repeat(2), self.gram.lengths.repeat(2)
        starts[1::2] += splits
        lengths[::2] = splits
        lengths[1::2] -= splits
        other.offset = _Intercepts(_Indicators(starts, lengths), totals)
        freeze(totals)
        return other

    def over_rows(self, values: Array) -> Array:
        """The sum in each problem."""
        return np.add.reduceat(values[:, 0], self.gram.starts)

    def over_offset(self, values: Array) -> Array:
        return np.add.reduce(values.reshape(self.totals.shape), axis=1)

    def is_feasible(self, dual: Array) -> Array:
        """Whether each problem's dual point is in its box, and has its sums but for rounding."""
        pieces = self.loss.dual_pieces(self.y)
        outside = (dual < self.dual_scale * -pieces.upper) | (
            dual > self.dual_scale * -pieces.lower
        )
        imbalance = self.over_offset(np.abs(self.offset.imbalance(dual)))
        balanced = imbalance <= 8 * EPS * self.over_rows(np.abs(dual))
        return balanced & (self.over_rows(outside) == 0)

    def _set_loss(self, loss: Loss, weights: Array) -> None:
        self.loss, self.weights = loss, weights
        self.dual_scale = weights / (2 * self.lam)
        freeze(weights, self.dual_scale)


class _Indicators(NamedTuple):
    """The matrix with a column for each intercept, which is 1 on its rows."""

    starts: Array
    lengths: Array

    def __abs__(self) -> "_Indicators":
        return self

    def __matmul__(self, values: Array) -> Array:
        return values.repeat(self.lengths, axis=0)


class _Intercepts(NamedTuple):
    """What the judge reads of an ``OffsetFrame``."""

    basis: _Indicators
    totals: Array
    is_intercept: bool = True
    has_quadratic_penalty: bool = False

    def imbalance(self, dual: Array) -> Array:
        return (np.add.reduceat(dual[:, 0], self.basis.starts) - self.totals.ravel())[:, None]

    def penalty(self, offset: Array) -> Array:
        return 2 * np.add.reduce(self.totals * offset.reshape(self.totals.shape), axis=1)


class _StackedProducts(NamedTuple):
    """What the judge reads of a form's ``joint``, for a block-diagonal K."""

    gram: "StackedGram"
    norms: Array
    magnification: float

    def __matmul__(self, coef: Array) -> Array:
        return self.gram @ coef

    def rounding_scale(self, coef: Array) -> Array:
        sizes, starts = self.norms * np.abs(coef[:, 0]), self.gram.starts
        of_entries = self.magnification * np.sqrt(np.add.reduceat(sizes * sizes, starts))
        total = np.maximum(np.add.reduceat(sizes, starts), of_entries)
        return (self.norms * total.repeat(self.gram.lengths))[:, None]
