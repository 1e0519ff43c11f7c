"""Warm-started SMO along a falling sequence of lam: uncertified, but enough to score a fold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.stack import can_stack
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import fits
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.native import warm_start
from convexreg._solvers.dual.program import DualProgram, to_candidate
from convexreg._solvers.dual.smo import WorkingSet, multiplier_of_sum

# LIBSVM's stopping rule, as a share of the spread of the targets.
_TOLERANCE = 1e-3
_STEPS_PER_ROW = 200
_MOST_ROWS = 4096


def has_approximate_path(form: Form) -> bool:
    """Whether pair steps alone can solve the form, with its Gram matrix held."""
    small = form.rows <= _MOST_ROWS and fits(32.0 * form.rows**2)
    keeps_zero_sum = form.offset.is_intercept and not form.offset.rhs.any()
    return small and form.loss.piecewise_quadratic and keeps_zero_sum and can_stack(form)


def approximate_path(form: Form, lams: Array, settings: Settings) -> Iterator[Candidate]:
    """A candidate for each of the falling ``lams``, ending early at one that SMO finds too hard.

    One float32 Gram matrix serves them all, and each starts from the one before.
    """
    first = DualProgram.of(form.with_lam(float(lams[0])))
    everything = WorkingSet(first)
    tolerance = _TOLERANCE * first.scale
    most_steps = _STEPS_PER_ROW * form.rows
    w = np.zeros(form.rows)
    kernel_values = np.zeros(form.rows)
    last = None
    for lam in lams.tolist():
        current = form.with_lam(lam)
        growth = lams[0] / lam
        box = first.feasible
        box = replace(box, lower=box.lower * growth, upper=box.upper * growth)
        program = replace(first, ridge=first.ridge / growth, feasible=box)
        size = np.abs(w).sum()
        if last is not None and size:
            w = warm_start(current, program, last)  # A multiple of the last, and so is K·w.
            kernel_values *= np.abs(w).sum() / size
        gradient = kernel_values + program.gradient_without_kernel(w)
        steps = everything.solve(program, w, gradient, first.scale, tolerance, most_steps)
        if steps >= most_steps or settings.expired:
            return
        # A variable that rounding leaves just short of its bound would pin the intercept.
        for bound in (box.lower, box.upper):
            np.copyto(w, bound, where=np.abs(w - bound) < 1e-12 * np.abs(w).max())
        kernel_values = gradient - program.gradient_without_kernel(w)
        last = to_candidate(current, w, multiplier_of_sum(program, w, gradient))
        yield last
