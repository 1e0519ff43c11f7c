"""From rows to a loss of the standard form.

Each row's argument u has been written as scale·(v − target), where v is the value that the
standard form fits. The loss is a built-in one where that is possible, since more solvers take it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from convexreg._compiler.rows import Rows
from convexreg._form.row_losses import BlockLoss, Curve, PiecewiseRows, SmoothRows
from convexreg._runtime.arrays import EPS, Array
from convexreg.losses import Logistic, Loss, Poisson, Square

# exp(target) must stay well within float64's range.
_LARGEST_LOG = 100.0


@dataclass(frozen=True, eq=False)
class WeightedLoss:
    """Σ weights·loss(y, v) + constant."""

    loss: Loss
    y: Array
    weights: Array
    constant: float


def weighted_loss(rows: Rows, scales: Array) -> WeightedLoss:
    """The rows as one loss with targets and weights. They must be sorted by their curve."""
    blocks = []
    for curve in np.unique(rows.curve):
        own = np.flatnonzero(rows.curve == curve)
        targets = -rows.argument.shift[own] / scales[own]
        block = rows if len(own) == len(rows) else rows.take(own)
        blocks.append(_BUILDERS[Curve(curve)](block, scales[own], targets))
    if len(blocks) == 1:
        return blocks[0]
    loss = BlockLoss(tuple(each.loss for each in blocks), tuple(len(each.y) for each in blocks))
    y = np.concatenate([each.y for each in blocks])
    weights = np.concatenate([each.weights for each in blocks])
    return WeightedLoss(loss, y, weights, sum(each.constant for each in blocks))


def _piecewise(rows: Rows, scales: Array, targets: Array) -> WeightedLoss:
    # The scale moves into the weight, so that a hinge keeps the slope 1, and a square its softness.
    factors = np.where(rows.softness > 0, scales**2, np.abs(scales))
    weights, to_slopes = rows.weight * factors, scales / factors
    tilts = rows.tilt * to_slopes
    ends = rows.lower * to_slopes + tilts, rows.upper * to_slopes + tilts
    lower, upper = np.minimum(*ends)[:, None], np.maximum(*ends)[:, None]
    # Completing the square: a tilt moves the centre of a quadratic piece.
    targets = targets - rows.softness * tilts
    constant = -float(weights @ (rows.softness * tilts**2)) / 2

    softness, width = _shared(rows.softness, 0.0), _shared(rows.width / np.abs(scales), targets)
    loss: Loss = PiecewiseRows(lower, upper, width, softness)
    if loss.is_uniform and not width and np.isinf([lower, upper]).all():
        loss = Square()
    return WeightedLoss(loss, targets, weights, constant)


def _shared(values: Array, beside: Array | float) -> Array | float:
    """One number if the values agree to rounding, at the scale of ``beside``; else a column."""
    if np.ptp(values) <= 4 * EPS * np.max(values + np.abs(beside)) and values.all() == values.any():
        return float(np.median(values))
    return values[:, None]


def _logistic(rows: Rows, scales: Array, targets: Array) -> WeightedLoss:
    # logistic(u) − u is logistic(−u), as the likelihood of labels 0 and 1 is often written.
    flipped = np.abs(rows.tilt + 1) <= 4 * EPS
    scales, tilts = np.where(flipped, -scales, scales), np.where(flipped, 0.0, rows.tilt)
    if (np.abs(scales) == 1).all() and not (targets.any() or tilts.any()):
        return WeightedLoss(Logistic(), -scales, rows.weight, 0.0)
    loss = SmoothRows(Logistic(), -np.ones((len(rows), 1)), scales[:, None], tilts[:, None])
    return WeightedLoss(loss, targets, rows.weight, 0.0)


def _exponential(rows: Rows, scales: Array, targets: Array) -> WeightedLoss:
    # exp(u) − count·u is Poisson's loss plus a constant, and that loss does not cancel.
    counts, tilts = np.maximum(-rows.tilt, 0.0), np.maximum(rows.tilt, 0.0)
    constant = float(rows.weight @ (counts - xlogy(counts, counts)))
    if (scales == 1).all() and not tilts.any() and np.abs(targets).max() < _LARGEST_LOG:
        units = np.exp(targets)
        return WeightedLoss(Poisson(), counts * units, rows.weight / units, constant)
    loss = SmoothRows(Poisson(), counts[:, None], scales[:, None], tilts[:, None])
    return WeightedLoss(loss, targets, rows.weight, constant)


_BUILDERS = {Curve.NONE: _piecewise, Curve.LOGISTIC: _logistic, Curve.EXPONENTIAL: _exponential}
