"""Optima at which f and the offset are 0.

A nu-SVM has one if its classes overlap too much for a margin, and a one-class SVM if its rows
surround the origin. No gap is small relative to 0, so the model must be exactly 0, and the dual
point's own function must vanish to rounding. With features Φ, that point solves

    lower ≤ w ≤ upper,    normals'w = rhs,    Φ'w = 0

SMO is slow on this, since it sees the square of Φ's condition number. Newton's method is not: it
finds the solution of greatest entropy, w = lower + (upper − lower)·σ([normals, Φ]·μ).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, special

from convexreg._form.candidate import Candidate
from convexreg._form.dual_set import DualSet
from convexreg._form.form import Form
from convexreg._linalg.cholesky import shifted_cholesky
from convexreg._linalg.low_rank import has_few_features
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.memory import fits
from convexreg._solvers.base import Settings

_MOST_STEPS = 60


def zero_model_at(form: Form, near: Candidate) -> Iterator[Candidate]:
    """The zero model with the dual point of ``near``, if the form may have such an optimum."""
    if _rewards_a_margin(form):
        yield replace(near, coef=np.zeros(near.coef.shape), offset=np.zeros(near.offset.shape))


def zero_model_by_features(form: Form, settings: Settings) -> Iterator[Candidate]:
    """The zero model with a dual point that proves it, if one is found."""
    rank = form.gram.rank
    if form.kernel.has_centres or not has_few_features(rank, form.rows):
        return
    if _rewards_a_margin(form) and fits(40.0 * rank * form.rows):
        features = form.kernel.normal_form.feature_map(form.gram.X)
        w = _greatest_entropy(DualSet.of(form), features, settings)
        if w is not None:
            yield replace(Candidate.zero(form), dual=w[:, None])


def _rewards_a_margin(form: Form) -> bool:
    """Whether the zero model has no loss, and only the offset's linear term can do better."""
    if form.constraints or form.outputs > 1:
        return False
    if not (form.loss.piecewise_quadratic and form.offset.rhs.any()):
        return False
    pieces = form.loss.dual_pieces(form.y)
    is_kinked = not (np.any(pieces.target) or np.any(pieces.width) or np.any(pieces.softness))
    return is_kinked and bool(np.isfinite(pieces.upper - pieces.lower).all())


def _greatest_entropy(box: DualSet, features: Array, settings: Settings) -> Array | None:
    """The point of the box with Φ'w = 0 that is farthest inside it, or None if there is none.

    It minimizes Σ span·softplus(A·μ) − goal·μ, whose minimum is that point's entropy. So a negative
    value shows that there is no point.
    """
    A = np.hstack([box.normals, features])
    sizes = np.abs(A).max(axis=0) + 1e-300
    A /= sizes
    rhs = np.append(box.rhs, np.zeros(features.shape[1])) / sizes
    span = box.upper - box.lower
    goal = rhs - box.lower @ A

    def objective(mu: Array) -> float:
        return float(span @ np.logaddexp(0.0, A @ mu) - goal @ mu)

    mu = np.zeros(len(rhs))
    value = objective(mu)
    for _ in range(_MOST_STEPS):
        shares = special.expit(A @ mu)
        w = box.lower + span * shares
        curvature = span * shares * (1 - shares)
        solve = _newton_system(A, curvature)
        missing = rhs - w @ A
        step = solve(missing)
        if np.abs(A @ step).max() < 0.5 or step @ missing < EPS * value:
            break
        for length in 0.5 ** np.arange(20):
            reached = objective(mu + length * step)
            if reached < value:
                break
        mu += length * step
        value = reached
        if value < 0 or settings.expired:
            return None
    # So short a step stays in the box if it is taken in w, where it can be refined to rounding.
    for _ in range(4):
        w += curvature * (A @ solve(rhs - w @ A))
    return box.clip(w)


def _newton_system(A: Array, curvature: Array) -> Callable[[Array], Array]:
    """A function that solves with A'·diag(curvature)·A, which may be singular."""
    weighted = A * np.sqrt(curvature)[:, None]
    hessian = weighted.T @ weighted
    hessian += EPS * hessian.diagonal().max() * np.eye(len(hessian))
    factor = shifted_cholesky(hessian.copy, 16 * EPS * len(hessian))[0]
    return partial(linalg.cho_solve, (factor, True), check_finite=False)
