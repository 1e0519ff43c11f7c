"""Whether a loss of the user's own still falls along an offset direction, past a solution."""

import numpy as np

from convexreg._analysis.existence import existence
from convexreg._certify.judge import Graded
from convexreg._runtime.arrays import Array


def escaping_direction(graded: Graded) -> Array | None:
    """The direction, in the declared coefficients, where theory leaves existence undecided."""
    form = graded.form
    if form.loss.piecewise_quadratic or not form.offset.rhs.size:
        return None
    verdict = existence(form)
    if verdict.exists is not None or verdict.direction is None:
        return None
    move = form.offset.basis[: form.rows] @ verdict.direction
    move[np.abs(move) < 1e-9 * np.abs(move).max()] = 0.0
    step = move / (np.abs(move).max() or 1.0)
    # A loss that attains its infimum is level a step beyond the solution.
    near, far = (form.loss.value(form.y, graded.evaluation.fitted + k * step) for k in (1, 2))
    if not (far < near).any():
        return None
    declared = form.offset.bound.space.to_declared() @ verdict.direction
    return declared / np.abs(declared).max() + 0.0
