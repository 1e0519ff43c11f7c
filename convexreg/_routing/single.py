"""Solving a machine that is one problem. A batch of one is tried first, as it costs least."""

from typing import NamedTuple

import numpy as np

from convexreg._certify.evaluation import Evaluation
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.nu import Width
from convexreg._routing import solving, table
from convexreg._routing.driver import Outcome
from convexreg._routing.limited import solve_within
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg.certificate import Certificate


class SingleFit(NamedTuple):
    #: A coefficient for each row of the form.
    coef: Array
    intercept: float
    certificate: Certificate
    #: What the judge found at the rows, in any order.
    evaluation: Evaluation
    subgradients: Array
    #: The steps of SMO, if they were limited.
    steps: int = 1
    #: Only if no batch solved it, and so it may need a report.
    outcome: Outcome | None = None


def solve_single(form: Form, width: Width, settings: Settings, most_steps: int | None) -> SingleFit:
    """The form's offset is an intercept. ``most_steps`` limits the steps of SMO."""
    solver = table.batch_solver(form, "auto") if most_steps is None else None
    batch = solver and solver.solve_one(form, width.copies, settings, width.apply_to_stack)
    certificate = batch and batch.grades.worst(batch.solved)
    if batch and certificate:
        coef = np.bincount(batch.stack.gram.rows, batch.point.w[:, 0])[:, None]
        intercept = width.offset_of(batch.intercepts)[0, 0]
        grades = batch.grades
        return SingleFit(coef, intercept, certificate, grades.evaluation, grades.subgradients)

    reduced, steps = width.apply(form), 1
    if most_steps is not None:
        outcome, steps = solve_within(reduced, most_steps, settings)
    elif batch:
        offset = width.offset_of(batch.intercepts)
        order = np.argsort(batch.stack.gram.rows[: form.rows])
        w = batch.point.w.reshape(width.copies, -1)[:, order].reshape(-1, 1)
        start = Candidate.of(reduced, w, offset, w.copy())
        outcome = solving.solve_after_batch(reduced, "auto", settings, start)
    else:
        outcome = solving.solve(reduced, "auto", settings)
    graded = outcome.graded
    own = width.invert(form, graded.candidate)
    at_rows = graded.evaluation, graded.subgradients
    return SingleFit(own.coef, own.offset[0, 0], graded.certificate, *at_rows, steps, outcome)
