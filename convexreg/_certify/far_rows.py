"""What the dual's equalities can hide when a row lies far out along an offset function.

The equalities are met to the rounding error of their largest row. If that row's loss is flat on one
side, the optimum may use a huge coefficient, so as to fit the ordinary rows, whose terms are lost
in that rounding. The gap then takes the residual at that coefficient's size.
"""

import math

import numpy as np

from convexreg._certify.conditions import target_spreads
from convexreg._certify.tolerances import CEILING
from convexreg._form.form import Form
from convexreg._runtime.arrays import RESOLUTION, Array

# A row is far out if it is this many times the usual one. Below that, nothing hidden reaches tol.
_FAR = 1e4


def far_rows_gap(form: Form, dual_coef: Array, objective: float) -> float:
    """The cost of making up the equalities' residual without the far rows that have no room."""
    frame = form.offset
    if frame.is_intercept or not frame.rhs.size or frame.remoteness.max() < _FAR:
        return 0.0
    units, is_far = frame.usual_sizes, frame.remoteness[: form.rows] >= _FAR
    rows = frame.basis[: form.rows] / units
    free = ~frame.bound.root.any(axis=0)
    residuals = frame.imbalance(dual_coef) / units[:, None]
    lowest, highest = form.loss.slopes(form.y)
    dual = dual_coef[: form.rows]
    room = np.minimum(dual + form.dual_scale * highest, -form.dual_scale * lowest - dual)
    has_no_room = room <= 8 * RESOLUTION * np.abs(dual_coef).sum(axis=0)
    gap = 0.0
    for output, spread in enumerate(target_spreads(form)):
        stuck = has_no_room[:, output] & is_far
        if stuck.any():
            change = _least_change(rows[~stuck][:, free], residuals[free, output])
            gap += 2 * form.lam * float(np.abs(change).sum() * spread)
    # The estimate is of first order, in a move of each ordinary row by the targets' spread.
    return gap if gap <= CEILING * abs(objective) else math.inf


def _least_change(rows: Array, residual: Array) -> Array:
    """The change of least norm in these rows' dual entries that makes up the residual."""
    norms = np.linalg.norm(rows, axis=0)
    norms[norms == 0] = 1.0
    return np.linalg.lstsq((rows / norms).T, residual / norms)[0]
