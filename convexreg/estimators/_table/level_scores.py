"""Target encoding, for columns with too many levels to give each an indicator.

A level's score is its random intercept: the mean of its rows' residuals, shrunk by their number.
The residuals come from a quick additive fit, so that the other columns do not count as noise.
scikit-learn's ``TargetEncoder`` takes no weights, and does not shrink a level of one row.
"""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.preprocessing import SplineTransformer

from convexreg._fitting.tuning.held_out import fold_splits
from convexreg._runtime.arrays import Array

_SWEEPS = 4


class LevelScores(NamedTuple):
    #: A row for each level, and a column for each target.
    scores: Array
    #: The share of its prior variance that each level's score still has.
    uncertainty: Array
    #: Each training row's score from the other folds, so that it does not hold its own target.
    cross_fitted: Array


def level_scores(
    columns: list[Array], others: Array, targets: Array, weights: Array
) -> list[LevelScores]:
    """Each level's score, for several columns, by backfitting against the encoded ``others``.

    ``columns`` holds the levels' codes, of which all must occur.
    """
    weights = weights / weights.mean()
    curved = [j for j, column in enumerate(others.T) if len(np.unique(column)) > 2]
    if curved:
        others = np.hstack([others, SplineTransformer().fit_transform(others[:, curved])])
    effects = np.zeros((len(columns), *targets.shape))
    for _ in range(_SWEEPS):
        ridge = Ridge().fit(others, targets - effects.sum(axis=0), weights)
        residuals = targets - ridge.predict(others).reshape(targets.shape)
        found = []
        for effect, codes in zip(effects, columns, strict=True):
            found.append(_scores(codes, residuals - effects.sum(axis=0) + effect, weights))
            effect[:] = found[-1].scores[codes]
    return [_standardized(each) for each in found]


def _scores(codes: Array, residuals: Array, weights: Array) -> LevelScores:
    levels = int(codes.max()) + 1
    prior_weight = _prior_weight(codes, residuals, weights)

    def shrunk_means(rows: Array | slice) -> Array:
        sums = np.zeros((levels, residuals.shape[1]))
        np.add.at(sums, codes[rows], weights[rows, None] * residuals[rows])
        return sums / (np.bincount(codes[rows], weights[rows], levels) + prior_weight)[:, None]

    cross_fitted = np.empty(residuals.shape)
    for train, test in fold_splits(len(codes)):
        cross_fitted[test] = shrunk_means(train)[codes[test]]
    uncertainty = prior_weight / (np.bincount(codes, weights) + prior_weight)
    return LevelScores(shrunk_means(slice(None)), uncertainty, cross_fitted)


def _prior_weight(codes: Array, residuals: Array, weights: Array) -> float:
    """The variance within levels over that between them, from a one-way analysis of variance."""
    totals = np.bincount(codes, weights)
    means = np.column_stack([np.bincount(codes, weights * r) / totals for r in residuals.T])
    within = weights @ ((residuals - means[codes]) ** 2).sum(axis=1)
    within /= max(len(codes) - len(totals), 1)
    between = (totals @ (means**2).sum(axis=1) - len(totals) * within) / totals.sum()
    return float(np.clip(within / between, 1e-6, 1e3)) if between > 0 else 1e3


def _standardized(found: LevelScores) -> LevelScores:
    size = float(found.cross_fitted.std()) or 1.0
    return LevelScores(found.scores / size, found.uncertainty, found.cross_fitted / size)
