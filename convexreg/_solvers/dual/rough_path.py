"""Uncertified solutions for a falling sequence of lam: accurate enough to score a fold."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from convexreg._core.candidate import Candidate
from convexreg._core.form import Form
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import fits
from convexreg._solvers.dual.loops import dense_descent
from convexreg._solvers.dual.program import DualProgram, to_candidate

# LIBSVM's stopping rule, as a share of the spread of the targets.
_TOLERANCE = 1e-3
_STEPS_PER_ROW = 200
_MOST_ROWS = 4096


def is_one_working_set(form: Form) -> bool:
    """Whether SMO can take the whole form at once: one output, and a free intercept."""
    return (
        form.loss.piecewise_quadratic
        and form.outputs == 1
        and form.regularizer.strongly_convex
        and not (form.constraints or form.offset.rhs.any())
        and form.offset.is_intercept
        and not form.gram.wide_and_sparse
        and form.rows <= _MOST_ROWS
        and fits(32.0 * form.rows**2)
    )


def rough_path(form: Form, lams: Array) -> Iterator[Candidate]:
    """A candidate for each of the falling ``lams``, ending early at one that SMO finds too hard.

    One float32 Gram matrix serves them all, and each starts from the one before.
    """
    matrix, top = form.gram.block(None, None, np.float32), float(form.gram.diagonal.max()) or 1.0
    if top != 1:
        matrix /= top
    diagonal = matrix.diagonal().copy()
    program = first = DualProgram.of(form.with_lam(float(lams[0])))
    # The variables are v = top·w/scale, in which float32 suits any units. values = K·v/top.
    scale, centre = first.scale, float(np.median(first.target))
    target, width = (first.target - centre) / scale, first.width / scale
    v, values = np.zeros(form.rows), np.zeros(form.rows)
    for before, lam in pairwise([lams[0], *lams]):
        old, factor = program.feasible, lams[0] / lam * top / scale
        lower, upper = first.feasible.lower * factor, first.feasible.upper * factor
        # Where most of the support is at a bound, it is the subgradients that carry over.
        if 2 * np.count_nonzero(program.is_free(v)) <= np.count_nonzero(v):
            grown = np.clip(v * (before / lam), lower, upper)
            v = np.where(v == old.lower, lower, np.where(v == old.upper, upper, grown))
            values = values * (before / lam)
        program = replace(first, width=width, feasible=replace(old, lower=lower, upper=upper))
        ridge = first.ridge * (lam / lams[0] / top)
        np.fill_diagonal(matrix, diagonal + ridge)
        gradient = values + ridge * v - target
        most = _STEPS_PER_ROW * form.rows
        if dense_descent(matrix, gradient, v, lower, upper, width, _TOLERANCE, most) >= most:
            return
        # A variable that rounding leaves just short of its bound would pin the intercept.
        for bound in (lower, upper):
            v = np.where(np.abs(v - bound) < 1e-12 * np.abs(v).max(), bound, v)
        above, below = program.slopes(v, gradient)
        threshold = float(np.mean([end for end in (above.min(), below.max()) if np.isfinite(end)]))
        values, intercept = gradient + target - ridge * v, centre - scale * threshold
        beta = np.array([intercept / form.offset.normals[0, 0]])
        yield to_candidate(form.with_lam(float(lam)), v * (scale / top), beta)
