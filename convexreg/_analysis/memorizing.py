"""Warnings about a learned kernel that is optimal, but may predict poorly.

A very narrow kernel is nearly the identity on the training rows, so it can absorb their residuals.
A cheap test finds fits that lean on such terms. Cross-validation at the learned kernel then decides
whether they are memorizing, or whether the data has fine detail.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexreg._certify.judge import Graded
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.regularizers import Tikhonov
from convexreg._gram.operator import Gram
from convexreg._hulls.membership import decompose
from convexreg._hulls.mixture import Mixture
from convexreg._hulls.term_table import term_table
from convexreg._runtime.arrays import Array, Matrix
from convexreg.errors import ConvexRegError
from convexreg.kernels.base import Kernel, OnColumns

#: Solves a form with a fixed kernel.
Fit = Callable[[Form], Candidate]

# A term is narrow if a typical row has fewer neighbours in it than this: too few to average noise.
# In a small sample, it must also have less than this share of the rows.
_FEWEST_NEIGHBOURS, _LEAST_SHARE = 4.0, 0.04
# Neighbours are counted for so many rows, among so many others.
_ASKED, _AMONG = 48, 4000
# A fit leans on its narrow terms if the objective rises by this share without each row's own part.
_RISE = 1 / 3
_FOLDS = 5
# Folds are left out in turn until this many distinct rows have been, which is enough for a warning.
_ENOUGH_ROWS = 150
# A fit is suspect if the loss on left-out rows is this many times the training loss.
_OPTIMISM = 4.0
# One left-out loss is clearly better than another if it is below this share of it.
_CLEARLY = 0.85
# The factor on lam at which a smoother fit is tried.
_SMOOTHER = 100.0
# The share of the weight at an interval's upper end from which the interval is in doubt.
_GATHERED = 0.25


class LeftOutLoss(NamedTuple):
    """The loss on left-out rows, of the whole fit and of the same fit less its narrow terms."""

    whole: float
    without_narrow: float


def caution(graded: Graded, fit: Fit) -> str | None:
    """A warning about the kernel that was learned, if it deserves one."""
    if not graded.form.regularizer.learns_kernel:
        return None
    upper_end = _gathered_at_end(graded)
    narrow = _narrow_part(graded.form)
    # With too few distinct rows, none can be left out.
    enough_rows = narrow is not None and len(np.unique(graded.form.gram.first_equal)) >= _FOLDS
    if narrow is None or not (enough_rows and _leans_on(narrow, graded)):
        return upper_end and f"{upper_end}A larger high may fit better: check on held-out rows."
    training = float((graded.form.weights * graded.evaluation.losses).sum())
    try:
        left_out = _left_out_if_memorizing(graded.form, narrow, training, fit)
    except ConvexRegError:  # A fold has no solution, or no time is left.
        return None
    if left_out is None:
        return None
    return (
        f"The learned kernel memorizes the training rows: the loss is {training:.2g} on them, and "
        f"{left_out:.2g} on left-out rows. {100 * narrow.weights.sum():.3g}% of its weight is on "
        "kernels so narrow that each row fits its own residual, which is optimal when lam is "
        f"small. {upper_end or ''}Raise lam, or leave the narrowest kernels out of the hull."
    )


def _narrow_part(form: Form) -> Mixture | None:
    """The learned terms of the kernel that are narrow, with their weights."""
    rows, width = form.gram.X.shape
    fixed = {key for subset in form.regularizer.subsets for key in term_table(subset.fixed, width)}
    terms, weights = [], []
    for key, weight in term_table(form.kernel, width).items():
        term = OnColumns(key.base, key.columns)
        if key in fixed or not weight or 2 * term.normal_form.feature_count(width) < rows:
            continue
        if _neighbours(term, form.gram.X) < min(_FEWEST_NEIGHBOURS, _LEAST_SHARE * rows):
            terms.append(term)
            weights.append(weight)
    return Mixture(tuple(terms), np.array(weights)) if terms else None


def _neighbours(kernel: Kernel, X: Matrix) -> float:
    """The median over rows of the sum of their squared correlations with the other rows."""
    rows = X.shape[0]
    among = X[np.random.default_rng(0).permutation(rows)[:_AMONG]]
    diagonal: Array = np.maximum(kernel.diagonal(among), 1e-150)
    squares = kernel.gram(among[:_ASKED], among) ** 2 / np.outer(diagonal[:_ASKED], diagonal)
    np.fill_diagonal(squares, 0.0)
    return float(np.median(squares.sum(axis=1)) * rows / len(diagonal))


def _leans_on(narrow: Kernel, graded: Graded) -> bool:
    """Whether the loss rises much once each row loses its own coefficient's narrow-kernel part."""
    form, evaluation = graded.form, graded.evaluation
    own = narrow.diagonal(form.gram.X)[:, None] * graded.candidate.coef[: form.rows]
    if np.abs(own).max() <= 1e-9 * np.abs(evaluation.fitted).max():
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        losses = form.loss.value(form.y, evaluation.fitted - own)
        rise = float((form.weights * (losses - evaluation.losses)).sum())
    return rise > _RISE * abs(evaluation.objective)


def _left_out_if_memorizing(form: Form, narrow: Kernel, training: float, fit: Fit) -> float | None:
    """The left-out loss, if it is far above the training loss and a smoother fit does as well."""
    folds = _LeftOutFolds(form, narrow)
    left_out = folds.loss(form.lam, fit)
    if not left_out.whole > _OPTIMISM * max(training, 0.0):
        return None
    if left_out.whole > _CLEARLY * left_out.without_narrow:
        return left_out.whole
    smoother = folds.loss(_SMOOTHER * form.lam, fit)
    return left_out.whole if smoother.whole < _CLEARLY * left_out.whole else None


class _LeftOutFolds:
    """Cross-validation at the learned kernel, without any constraints."""

    def __init__(self, form: Form, narrow: Kernel) -> None:
        self.form = form.with_constraints(()).with_kernel(form.kernel)
        self.narrow_gram = Gram.of(narrow, form.gram.X)
        # Equal rows share a fold, or each would predict its copies.
        distinct, groups = np.unique(form.gram.first_equal, return_inverse=True)
        self.fold_of_row = np.random.default_rng(0).permutation(len(distinct))[groups] % _FOLDS
        self.count = min(math.ceil(_FOLDS * _ENOUGH_ROWS / len(distinct)), _FOLDS)
        if self.count > 2:
            self.form.gram.hold_if_room(0.25)
            self.narrow_gram.hold_if_room(0.25)

    def loss(self, lam: float, fit: Fit) -> LeftOutLoss:
        form, gram = replace(self.form, regularizer=Tikhonov(lam)), self.form.gram
        whole, narrow_values = np.zeros(form.y.shape), np.zeros(form.y.shape)
        for fold in range(self.count):
            train = np.flatnonzero(self.fold_of_row != fold)
            test = np.flatnonzero(self.fold_of_row == fold)
            own = gram.on_rows(train)
            if gram.held is not None:
                own = own.holding(gram.block(train, train))
            solved = fit(form.on_rows(train, form.y[train], own))
            whole[test] = gram.product(test, train, solved.coef)
            whole[test] += form.offset.basis[test] @ solved.offset
            narrow_values[test] = self.narrow_gram.product(test, train, solved.coef)
        return LeftOutLoss(self._risk(whole), self._risk(whole - narrow_values))

    @np.errstate(over="ignore", invalid="ignore")
    def _risk(self, values: Array) -> float:
        """The weighted loss on the rows that were left out, scaled up to all the rows."""
        form, scored = self.form, self.fold_of_row < self.count
        weights = form.weights[scored] * (form.weights.sum() / form.weights[scored].sum())
        return float((weights * form.loss.value(form.y, values)[scored]).sum())


def _gathered_at_end(graded: Graded) -> str | None:
    """A sentence for the warning, if much of the weight is on a continuum's narrowest kernel."""
    form, subsets = graded.form, graded.form.regularizer.subsets
    if all(subset.bases.narrowest is None for subset in subsets):
        return None
    weightings = decompose(subsets, form.kernel, form.gram.X.shape[1]) or ()
    for subset, weighting in zip(subsets, weightings, strict=False):
        end = subset.bases.narrowest
        if end is None:
            continue
        share = weighting.weights[weighting.parameters > end / 1.1].sum()
        if share >= _GATHERED:
            return (
                f"{share:.0%} of the learned kernel's weight is at the upper end of the "
                f"interval, {subset.bases.kernel(end)!r}. "
            )
    return None
