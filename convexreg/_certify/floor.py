"""The rounding floor: the gap that counts as 0 where the optimum is too near 0 for ``tol``."""

import numpy as np

from convexreg._certify.evaluation import Evaluation
from convexreg._certify.tolerances import allowed_gap
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._runtime.arrays import RESOLUTION, Array, usual_size


def rounding_floor(
    form: Form, model: Candidate, at: Evaluation, dual_coef: Array, tol: float
) -> float:
    """The gap that counts as 0. It reads fitted values only, which cancelling terms can't raise."""
    floor = _change_in_risk(form, at)
    if not (model.coef.any() or model.offset.any() or at.objective):
        # The zero model's P is exactly 0, and only the dual point's own last digits are left.
        last_digits = 2 * RESOLUTION * form.norms @ np.abs(dual_coef)
        floor += form.lam * float((last_digits**2).sum())
    return allowed_gap(floor, baseline(form), tol)


def _change_in_risk(form: Form, at: Evaluation) -> float:
    """The change in P when the last six bits of each fitted value change."""
    sizes = np.abs(at.fitted) + np.abs(form.shift)
    # A value near 0 is a difference of ordinary ones. Those are no larger than the targets.
    ordinary = np.array([usual_size(column) for column in sizes.T])
    if form.loss.targets == "real" and form.loss.link == "identity":
        ordinary = np.minimum(sizes.max(axis=0), [usual_size(column) for column in form.y.T])
    move = 8 * RESOLUTION * np.maximum(sizes, ordinary)
    up = np.abs(form.loss.value(form.y, at.fitted + move) - at.losses)
    down = np.abs(form.loss.value(form.y, at.fitted - move) - at.losses)
    return float((form.weights * np.maximum(up, down)).sum())


def baseline(form: Form) -> float:
    """About the objective of the best constant, or else of the model 0: the scale of the data."""
    for constant in _constants(form):
        losses = form.loss.value(form.y, np.broadcast_to(constant, form.y.shape))
        cost = abs(float((form.weights * losses).sum()))
        if cost > 0:
            return cost
    # A loss that only rewards a margin costs nothing at 0. This is the most that f can gain.
    return float(form.weights[:, 0] @ form.gram.norms) ** 2 / (4 * form.lam)


def _constants(form: Form) -> list[Array]:
    zero = np.zeros(form.outputs)
    if form.loss.targets != "real":
        return [zero]
    centre = np.median(form.y, axis=0)
    if form.loss.link == "log":
        return [np.log(np.where(centre > 0, centre, 1.0)), zero, zero + 1]
    return [centre, zero]
