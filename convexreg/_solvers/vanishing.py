"""Candidates for an optimum at which f and the offset are 0.

A nu-SVM has one if its classes overlap too much for a margin, and a one-class SVM if its rows
surround the origin. No gap is small relative to 0, so the model must be exactly 0, and the dual
point's own function must vanish to rounding.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.dual_set import DualSet
from convexreg._form.form import Form
from convexreg._linalg.low_rank import has_few_features
from convexreg._runtime.arrays import Array

_PROJECTIONS = 8


def vanishing_candidates(form: Form, near: Candidate) -> Iterator[Candidate]:
    """The zero model with the dual point of ``near``, if the loss has its kinks at 0."""
    if form.constraints or form.loss.dual_pieces(form.y).target.any():
        return
    zero = replace(near, coef=np.zeros(near.coef.shape), offset=np.zeros(near.offset.shape))
    yield zero
    if has_few_features(form.gram.rank, form.rows):
        yield replace(zero, dual=_without_function(form, near.dual[:, 0])[:, None])


def _without_function(form: Form, w: Array) -> Array:
    """A nearby dual point with Φ'w = 0. The features Φ resolve twice the digits that K does."""
    box = DualSet.of(form)
    features = form.kernel.normal_form.feature_map(form.gram.X)
    normals = np.hstack([box.normals, features])
    rhs = np.append(box.rhs, np.zeros(features.shape[1]))
    inside = 0
    for _ in range(_PROJECTIONS):
        # Each variable moves in proportion to its room, as in affine scaling.
        room = np.minimum(w - box.lower, box.upper - w)
        free = np.flatnonzero(room > 0)
        step = np.linalg.lstsq(room[free] * normals[free].T, rhs - w @ normals)[0]
        w = w.copy()
        w[free] += room[free] * step
        w = box.clip(w)
        inside += np.abs(step).max(initial=0.0) < 1
        if inside == 2:  # The second removes the rounding errors of the first.
            break
    return w
