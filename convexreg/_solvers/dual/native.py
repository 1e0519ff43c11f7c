"""The native solver of the piecewise-quadratic losses, whose dual is a ``DualProgram``.

SMO in single precision finds which variables are at their bounds. The active-set method then
finishes exactly, unless so many variables are free that more SMO costs less than factoring them.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._gram.operator import Gram
from convexreg._linalg.low_rank import is_tall
from convexreg._runtime.arrays import Array
from convexreg._runtime.threads import serial_blas
from convexreg._solvers.base import Settings, Solver
from convexreg._solvers.dual.cached import solve_cached, suits_cache
from convexreg._solvers.dual.polish import can_polish, exact_gradient, finish, polish_nearby
from convexreg._solvers.dual.program import (
    DualProgram,
    from_candidate,
    to_candidate,
    why_no_program,
)
from convexreg._solvers.smooth.ridge_system import MOST_ROWS, require_streamable
from convexreg._solvers.vanishing import zero_model_at, zero_model_by_features

# Up to this many variables, the polish sees them all, and even a cheap Gram matrix is held.
_SMALL = 400
# Up to this many, a costly Gram matrix is held.
_HELD = 2000
# SMO's KKT violation, relative to the program's scale, at each stage. The first is looser than
# LIBSVM's 1e-3, since a few more steps of the polish cost less than another round of SMO.
_STAGES = 8e-3, 1e-5, 1e-10, 1e-11, 1e-12, 1e-13, 1e-14, 1e-14, 1e-14
# If SMO is not certified at this accuracy, rounding is in its way, and the polish takes over.
_LAST_BEFORE_POLISH = 1e-11
# A gradient that was updated in single precision is good to about this.
_SINGLE_PRECISION = 1e-5
# In float32, repeated rows make K slightly indefinite. Near the solution, this much more on its
# diagonal keeps SMO from moving far between such rows, which would spoil the gradient.
_DAMPING = 2e-5
# Up to this many free variables, factoring them costs less than any further stage.
_FEW_FREE = 1500
# Up to this rank² for each row, a few Newton steps in the features cost less than a pass over K.
_CHEAP_FEATURES = 8


class Native(Solver):
    """``Settings.budget`` is the number of pair steps after which it gives up."""

    name = "native"

    def why_not(self, form: Form) -> str | None:
        return why_no_program(form)

    def require_affordable(self, form: Form, retry: bool) -> None:
        if form.loss.targets == "real":  # Nearly every row becomes a support vector.
            require_streamable(form)
        require_streamable(form, MOST_ROWS)

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        rank = form.gram.rank
        if start is None and is_tall(rank, form.rows) and rank**2 <= _CHEAP_FEATURES * form.rows:
            yield from zero_model_by_features(form, settings)
        budget_spent = False
        if start is None and settings.polish and suits_cache(form):
            start, solved = solve_cached(form, settings)
            if solved or settings.expired:
                yield start
                yield from zero_model_at(form, start)
                yield from zero_model_by_features(form, settings)
            budget_spent = settings.budget < math.inf
        program = DualProgram.of(form)
        _hold_if_small(form, program)
        w = _cold_start(program) if start is None else warm_start(form, program, start)
        # A shape is refined at points that lie too close together for pair steps. A compiled
        # program's constraints are rows like any others.
        is_refined = bool(form.constraints) and not form.kernel.normal_form.on_row_numbers
        only_polish = budget_spent or (is_refined and start is not None)
        if only_polish and settings.polish and can_polish(program, w):
            beta = np.zeros(len(program.feasible.rhs))
            yield from finish(form, program, w, beta, settings)
        else:
            yield from _in_stages(form, program, w, settings)


def _in_stages(
    form: Form, program: DualProgram, w: Array, settings: Settings
) -> Iterator[Candidate]:
    """Run SMO to finer and finer accuracy, until the polish is the cheaper way to finish."""
    from convexreg._solvers.dual.smo import Smo

    single = _with_row_cache(program)
    gradient = single.gradient(w, np.float32)
    most_steps = int(min((200 + len(w) // 50) * len(w), settings.budget))
    smo = Smo(most_steps, settings, setup_steps=3)
    for last_accuracy, accuracy in pairwise((1.0, *_STAGES)):
        smo.steps_left, smo.steps_taken = most_steps, 0
        with serial_blas():
            beta = smo.descend(single, w, gradient, accuracy)
        if smo.stopped and settings.budget < math.inf and program.count_free(w) > _SMALL:
            yield to_candidate(form, w, beta)
            return
        # SMO converges linearly, so each further digit takes as many steps as this stage's did.
        digits_gained = max(math.log10(last_accuracy / accuracy), 1)
        digits_to_go = max(math.log10(100 * accuracy / settings.tol), 2)
        steps_to_go = smo.steps_taken * digits_to_go / digits_gained
        polish_steps = _polish_in_steps(form, program, w)
        may_polish = settings.polish and not settings.expired and can_polish(program, w)
        if may_polish and (smo.stopped or polish_steps < steps_to_go):
            break
        if accuracy <= _SINGLE_PRECISION or smo.stopped or not settings.polish:
            # The certificate and the exact gradient share one product.
            yield to_candidate(form, w, beta)
            gradient = exact_gradient(form, program, w)
        if may_polish and accuracy <= _LAST_BEFORE_POLISH:
            break
        if may_polish:
            most_steps = min(most_steps, int(polish_steps))
            smo.damping = _DAMPING
    else:
        return
    del single, smo  # The polish needs their memory.
    if len(w) > _SMALL:
        beta = polish_nearby(program, w, gradient, beta, settings)
        yield to_candidate(form, w, beta)
    yield from finish(form, program, w, beta, settings)


def _polish_in_steps(form: Form, program: DualProgram, w: Array) -> float:
    """How many pair steps the polish is worth. Each of those takes a time in proportion to F.

    It forms and factors the Hessian of the F free variables, and spares SMO one exact gradient.
    """
    free = program.count_free(w)
    if free <= _FEW_FREE:
        return -math.inf
    entry_cost = 2 if form.gram.cheap else 10
    spared_entries = len(w) * np.count_nonzero(w) - free**2
    return free**2 / 150 + 8 * free - entry_cost * spared_entries / free


def _hold_if_small(form: Form, program: DualProgram) -> None:
    gram = program.matrix
    if not isinstance(gram, Gram):
        if form.rows <= _SMALL or form.gram.rank > 32:
            form.gram.hold_if_room(0.25)
    elif gram.size <= (_SMALL if gram.cheap else _HELD):
        gram.hold_if_room(0.25)


def _with_row_cache(program: DualProgram) -> DualProgram:
    """The program for SMO, which keeps the rows of a costly K in single precision."""
    from convexreg._solvers.dual.row_cache import RowCache

    gram = program.matrix
    if isinstance(gram, Gram) and not gram.cheap and gram.held is None:
        return replace(program, matrix=RowCache(gram))
    return program


def _cold_start(program: DualProgram) -> Array:
    """The starting w: 0, except that variables which will end at a bound start there.

    Those start at the bound to which the equalities point. In a nu-SVR, whose rows have two copies,
    that makes the copies cancel.
    """
    box = program.feasible
    w = box.clip(np.zeros(len(program)))
    if box.rhs.any():
        towards = box.normals @ box.rhs
        ends = np.where(towards > 0, box.upper, box.lower)
        moves = program.is_free(w) & np.isfinite(ends) & (program.ridge == 0) & (towards != 0)
        w[moves] = ends[moves]
    return w


def warm_start(form: Form, program: DualProgram, start: Candidate) -> Array:
    """A starting w from a solution at another lam.

    It keeps the subgradients if most of the support is at a bound, and else the coefficients.
    """
    feasible, w = program.feasible, from_candidate(start)
    rescaled = w * (start.lam / form.lam)
    for edge in (feasible.lower, feasible.upper):
        rescaled = np.where(np.abs(rescaled - edge) <= 1e-12 * np.abs(rescaled), edge, rescaled)
    mostly_free = 2 * program.count_free(rescaled) > np.count_nonzero(rescaled)
    keep = mostly_free and form.lam < start.lam and not feasible.rhs.any()
    return np.clip(w if keep else rescaled, feasible.lower, feasible.upper)
