"""A small move within bounds that solves linear equations exactly: the dual simplex method."""

import numpy as np
from flint import fmpq_mat
from scipy import linalg

from convexreg._certify.proof.numbers import ONE, ZERO, as_array, rational, rational_matrix
from convexreg._runtime.arrays import Array

# How much dearer it is to move a variable off a bound than one that has room on both sides.
_RELUCTANCE = 2**20
# A residual of rounding size takes a few pivots for each equation, and usually none.
_PIVOTS_PER_EQUATION, _SPARE_PIVOTS = 10, 200


def least_move(A: Array, goal: Array, low: Array, high: Array, sizes: Array) -> Array | None:
    """Rationals x with A @ x = goal and low ≤ x ≤ high, or None if none are found.

    The bounds hold 0. The cost that is kept low is Σ|x_j| / sizes_j, or more near a bound.
    """
    equations, variables = A.shape
    if not (goal != 0).any():
        return np.full(variables, ZERO)
    room = np.minimum(np.minimum(-low, high) + sizes / _RELUCTANCE, sizes)
    # Artificial variables, fixed at 0, complete the basis where the equations are dependent.
    A, fixed = np.hstack([A, rational(np.eye(equations))]), np.full(equations, ZERO)
    low, high = np.concatenate([low, fixed]), np.concatenate([high, fixed])
    basis = _first_basis(A, room)
    cost = np.concatenate([1 / room, fixed])
    cost[basis] = ZERO
    # The cost has a kink at 0, so a variable that enters the basis keeps to one side of it.
    floor, ceiling = low.copy(), high.copy()
    x, prices, matrix = np.full(len(low), ZERO), np.full(len(low), ZERO), rational_matrix(A)
    for _ in range(_PIVOTS_PER_EQUATION * equations + _SPARE_PIVOTS):
        square, x[basis] = rational_matrix(A[:, basis]), ZERO
        missing = rational_matrix(goal[:, None]) - matrix * rational_matrix(x[:, None])
        x[basis] = square.solve(missing).entries()
        outside = (x[basis] < floor[basis]) | (x[basis] > ceiling[basis])
        if not outside.any():
            return x[:variables]
        leaving = basis[place := int(outside.argmax())]
        unit, above = fmpq_mat(equations, 1), x[leaving] > ceiling[leaving]
        unit[place, 0], x[leaving] = (ONE, ceiling[leaving]) if above else (-ONE, floor[leaving])
        row = as_array(square.transpose().solve(unit).transpose() * matrix)[0]
        able = ((row > 0) & (x < high)) | ((row < 0) & (x > low))
        able[basis] = False
        if not able.any():
            return None
        positive = np.where(row > 0, x >= 0, x > 0)
        steps = (np.where(positive, cost, -cost) - prices)[able] / row[able]
        basis[place] = entering = np.flatnonzero(able)[steps.argmin()]
        side = (ZERO, high[entering]) if positive[entering] else (low[entering], ZERO)
        floor[entering], ceiling[entering] = side
        prices += row * steps.min()
    return None


def _first_basis(A: Array, room: Array) -> Array:
    """Independent columns: roomy ones, chosen in floating point, and then artificial ones."""
    equations, variables = len(A), len(room)
    reach = A[:, :variables].astype(float) * (room / room.max()).astype(float)
    reach /= np.maximum(np.abs(reach).max(axis=1, keepdims=True), np.finfo(float).tiny)
    roomy = linalg.qr(reach, mode="r", pivoting=True)[1][:equations]
    offered = np.concatenate([roomy, variables + np.arange(equations)])
    echelon = as_array(rational_matrix(A[:, offered]).rref()[0])
    return offered[(echelon != 0).argmax(axis=1)]
