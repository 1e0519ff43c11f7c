"""The polish: running the active-set method from a point near the solution.

This module decides on which variables it runs, for how long, and what it proposes.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import fits
from convexreg._runtime.threads import serial_blas
from convexreg._solvers.base import Settings, Solver
from convexreg._solvers.dual.program import (
    DualProgram,
    from_candidate,
    to_candidate,
    why_no_program,
)

# Variables to allow for beyond the free ones.
_SPARE = 256
# A step on a few free variables takes as long as this many of the pair steps that budgets count.
_PAIR_STEPS = 500


class _Precision(NamedTuple):
    """How far a run follows slopes that may be rounding errors."""

    #: Slopes of up to this many times their rounding error count as zero.
    roundings: float
    #: The inverse of the share of its size by which a rounding error may move a variable.
    damping: float


# Repeated rows and a low rank make the Hessian singular. Undamped, rounding errors then push one
# variable after another to a bound, at a step each. So the last digits are sought only if needed.
_COARSE = _Precision(roundings=8.0, damping=100.0)
_FINE = _Precision(roundings=1.0, damping=0.0)


class _Run(NamedTuple):
    beta: Array
    #: Whether it reached the optimum over the variables that it saw, and whether those were all.
    solved: bool
    saw_all: bool
    steps: int


class Polish(Solver):
    """Finishes another solver's answer, which it takes as its start."""

    name = "polish"

    def why_not(self, form: Form) -> str | None:
        return why_no_program(form)

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        assert start is not None
        program = DualProgram.of(form)
        feasible, w = program.feasible, from_candidate(start)
        beta = form.offset.free_part(start.offset).ravel("F")
        # An interior-point method leaves every variable off its bound or kink, by less where its
        # slope is larger.
        slopes = exact_gradient(form, program, w) + feasible.normals @ beta
        slopes += program.width * np.sign(w)
        near = np.abs(w).max() * np.clip(np.abs(slopes) / program.scale, 1e-6, 1e-2)
        for edge in (feasible.lower, feasible.upper, np.where(program.width > 0, 0.0, np.inf)):
            w = np.where(np.abs(w - edge) <= near, edge, w)
        w = np.clip(w, feasible.lower, feasible.upper)
        if can_polish(program, w):
            yield from finish(form, program, w, beta, settings)


def can_polish(program: DualProgram, w: Array, extra: int = 0) -> bool:
    """Whether there is memory for the free variables, and for ``extra`` more."""
    return fits(40.0 * min(program.count_free(w) + extra + _SPARE, len(w)) ** 2)


def polish_nearby(
    program: DualProgram, w: Array, gradient: Array, beta: Array, settings: Settings
) -> Array:
    """Polish the free variables and those nearest to joining them; returns β.

    ``gradient`` only chooses those, and may be inexact.
    """
    with _threads_for(program, w):
        _meet_equalities(program, w, gradient, beta)
        free = program.count_free(w)
        # The others' slopes will move by about as much as the largest violation.
        violations = _violations(program, w, gradient, beta)
        reach = 2 * program.violation(w, gradient + program.feasible.normals @ beta)
        within_reach = min(int(np.count_nonzero(violations > -reach)), 2 * free + 4 * _SPARE)
        size = max(within_reach, free + 64 + min(free, _SPARE + free // 16))
        chosen = _nearest(program, w, gradient, beta, size)
        return _run(program, w, beta, chosen, None, settings, _COARSE).beta


def finish(
    form: Form, program: DualProgram, w: Array, beta: Array, settings: Settings
) -> Iterator[Candidate]:
    """Polish until no variable violates the KKT conditions, and then step off the kinks."""
    steps = min(2000 + 20 * len(w), settings.budget / _PAIR_STEPS)
    for precision in (_COARSE, _FINE):
        while True:
            if steps <= 0 or settings.expired or not can_polish(program, w):
                yield to_candidate(form, w, beta)
                return
            was_free = program.is_free(w)
            run = _run_widely(form, program, w, beta, settings, precision)
            beta = run.beta
            steps -= run.steps + 1 + len(w) // 20
            settings.tell(f"polish: {program.count_free(w):,} free variables")
            if run.solved:
                yield to_candidate(form, w, beta)
                if run.saw_all or np.array_equal(program.is_free(w), was_free):
                    break
        if _is_flat(form, program, w, beta):
            return

    # Rounding leaves a row on either side of its kink, and one side can cost far more.
    feasible = program.feasible
    on_kink = program.is_free(w) & (program.ridge == 0)
    low = np.where((w > 0) & (program.width > 0), 0.0, feasible.lower)
    high = np.where((w < 0) & (program.width > 0), 0.0, feasible.upper)
    cheaper_side = (w - low < high - w) * 1.0 - (w - low > high - w)
    if on_kink.any() and can_polish(program, w):
        target = program.target + 2 * on_kink * cheaper_side * program.rounding(w, beta)
        run = _run_widely(form, replace(program, target=target), w, beta, settings, _FINE)
        yield to_candidate(form, w, run.beta)


def exact_gradient(form: Form, program: DualProgram, w: Array) -> Array:
    """The gradient in float64. Without constraints, the judge reuses its product with K."""
    if form.constraints:
        return program.gradient(w)
    return (form.gram @ w[:, None])[:, 0] + program.gradient_without_kernel(w)


def _is_flat(form: Form, program: DualProgram, w: Array, beta: Array) -> bool:
    """Whether every slope is 0 to rounding, as when a nu-SVM finds no margin and f = 0."""
    if program.target.any():
        return False
    noise = _COARSE.roundings * program.rounding(w, beta)
    return bool((np.abs(exact_gradient(form, program, w)) <= noise).all())


def _threads_for(program: DualProgram, w: Array) -> AbstractContextManager[object]:
    """A context that holds BLAS to one thread, unless the factorization is large."""
    return nullcontext() if program.count_free(w) > 2000 else serial_blas()


def _nearest(
    program: DualProgram, w: Array, gradient: Array, beta: Array, size: int
) -> Array | None:
    """The free variables and those with the largest KKT violations, or None for all."""
    if size >= len(w):
        return None
    return np.sort(np.argpartition(_violations(program, w, gradient, beta), -size)[-size:])


def _violations(program: DualProgram, w: Array, gradient: Array, beta: Array) -> Array:
    """Each fixed variable's KKT violation, which is negative if it has none; inf for the free."""
    above, below = program.slopes(w, gradient + program.feasible.normals @ beta)
    return np.where(program.is_free(w), np.inf, np.maximum(-above, below))


def _meet_equalities(program: DualProgram, w: Array, gradient: Array, beta: Array) -> bool:
    """Make w meet the equalities by freeing as few variables as will do; say whether it moved.

    Newton steps cannot meet an equality that no free variable takes part in.
    """
    if not program.feasible.residual(w).any():
        return False
    extra, free = len(beta), program.count_free(w)
    while extra < 4 * len(w) and can_polish(program, w, extra):
        chosen = _nearest(program, w, gradient, beta, free + extra)
        if chosen is None:
            chosen = np.arange(len(w))
        repaired = program.restricted(chosen, w).feasible.repair(w[chosen])
        if repaired is not None:
            w[chosen] = repaired
            return True
        extra *= 4
    return False


def _run_widely(
    form: Form,
    program: DualProgram,
    w: Array,
    beta: Array,
    settings: Settings,
    precision: _Precision,
) -> _Run:
    """A run on as many variables as is cheap."""
    gradient = exact_gradient(form, program, w)
    if _meet_equalities(program, w, gradient, beta):
        gradient = exact_gradient(form, program, w)
    room = program.count_free(w) + _SPARE
    everything = room * len(w) < 2e7 and fits(64.0 * room * len(w))
    chosen = None if everything else _nearest(program, w, gradient, beta, room + room // 2)
    return _run(program, w, beta, chosen, gradient, settings, precision)


def _run(
    program: DualProgram,
    w: Array,
    beta: Array,
    chosen: Array | None,
    gradient: Array | None,
    settings: Settings,
    precision: _Precision,
) -> _Run:
    """One run on the ``chosen`` variables. Without a ``gradient``, theirs alone is computed."""
    from convexreg._solvers.dual.active_set import ActiveSet

    taken = slice(None) if chosen is None else chosen
    if gradient is None:
        support = np.flatnonzero(w)
        slopes = program.matrix.product(chosen, support, w[support], np.float64)
        slopes += program.gradient_without_kernel(w)[taken]
    else:
        slopes = gradient[taken]
    part = w[taken].copy()
    restricted = program if chosen is None else program.restricted(chosen, w)
    rounding = program.rounding(w, beta)[taken]
    # Rows come in any units, so a variable's size is that of the largest term, in its own unit.
    largest_term = float((program.norms * np.abs(w)).max()) or np.inf
    damping = precision.damping * rounding * restricted.norms / largest_term
    with _threads_for(program, w):
        method = ActiveSet(restricted, part, slopes, beta, precision.roundings * rounding, damping)
    with serial_blas():
        solved, steps = method.run(
            int(min(200 + 2 * len(part), settings.budget / _PAIR_STEPS)), settings
        )
    w[taken] = part
    return _Run(method.beta, solved, chosen is None, steps)
