"""Solving all the binary problems of a classifier: in batches if possible, and else one by one."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convexreg._certify.judge import weakest, weakness
from convexreg._gram.sites import Term
from convexreg._reductions.classes import BinaryProblems, binary_problems
from convexreg._reductions.nu import vanishes
from convexreg._routing import solving, table
from convexreg._routing.driver import Outcome
from convexreg._routing.limited import solve_within
from convexreg._runtime.arrays import Array
from convexreg._runtime.threads import parallel_map
from convexreg._solvers.base import Settings
from convexreg.certificate import Certificate
from convexreg.kernels.base import Kernel


class SolvedAlone(NamedTuple):
    """What is kept of a problem that no batch solved. Its Gram matrix is let go."""

    columns: slice
    kernel: Kernel
    terms: tuple[Term, ...]
    #: Whether its objective is 0 to rounding.
    vanishes: bool


@dataclass(eq=False)
class BinaryFits:
    """The solutions of all the binary problems."""

    #: Holds their coefficients and offsets.
    problems: BinaryProblems
    #: For each column of the code, its steps of SMO; 0 if they were not counted.
    steps: Array
    certificates: list[Certificate] = field(default_factory=list)
    alone: list[SolvedAlone] = field(default_factory=list)
    #: The worst outcome, if there are constraints or a hull, or if it is not optimal.
    worst: Outcome | None = None

    @property
    def certificate(self) -> Certificate:
        return weakest(self.certificates)


def solve_binary_problems(
    problems: BinaryProblems, name: str, settings: Settings, most_steps: int | None = None
) -> BinaryFits:
    """Solve every problem with the solvers of this name, or within ``most_steps`` steps of SMO."""
    form, code = problems.form, problems.code
    fits = BinaryFits(problems, np.zeros(code.shape[1], int))
    groups = binary_problems(form, code)
    started = np.zeros(code.shape[1], bool)
    if most_steps is None and len(groups) == code.shape[1]:
        started, solved = _solve_in_batches(fits, name, settings)
        groups = [group for group, done in zip(groups, solved.tolist(), strict=True) if not done]
    lock = threading.Lock()

    def solve(columns: slice) -> tuple[Certificate, SolvedAlone]:
        part = problems.apply(columns)
        if most_steps is not None:
            outcome, fits.steps[columns] = solve_within(part, most_steps, settings)
        elif started[columns.start]:
            start = problems.stored(columns, part)
            outcome = solving.solve_after_batch(part, name, settings, start)
        else:
            outcome = solving.solve(part, name, settings)
        graded = outcome.graded
        problems.invert(columns, graded.candidate.coef, graded.candidate.offset)
        with lock:
            fits.worst = _worse(fits.worst, outcome)
        terms = graded.function.terms
        kept = SolvedAlone(columns, graded.candidate.kernel, terms, vanishes(graded))
        return graded.certificate, kept

    for certificate, kept in parallel_map(solve, groups):
        fits.certificates.append(certificate)
        fits.alone.append(kept)
    return fits


def _solve_in_batches(fits: BinaryFits, name: str, settings: Settings) -> tuple[Array, Array]:
    """Which problems the table's batch solver has started, and which it has solved."""
    problems = fits.problems
    form, width = problems.form, problems.width
    started = np.zeros(len(fits.steps), bool)
    solved = np.zeros(len(fits.steps), bool)
    solver = table.batch_solver(form, name)
    if solver is None:
        return started, solved
    batches = solver.solve(form, problems.labels, problems.code, settings, width.apply_to_stack)
    for columns, batch in batches:
        gram = batch.stack.gram
        problems.store(gram.rows, columns.repeat(gram.lengths), batch.point.w[:, 0])
        problems.offset[:, columns] = width.offset_of(batch.intercepts)
        problems.offset[0, columns] /= form.offset.basis[0, 0]
        fits.steps[columns] = batch.point.steps
        started[columns] = True
        solved[columns] = batch.solved
        certificate = batch.grades.worst(batch.solved)
        if certificate is not None:
            fits.certificates.append(certificate)
    return started, solved


def _worse(kept: Outcome | None, new: Outcome) -> Outcome | None:
    """The worse of two outcomes, ignoring one that can need no warning.

    Only one is kept, since each holds a Gram matrix.
    """
    form, certificate = new.graded.form, new.graded.certificate
    if certificate.optimal and not (form.constraints or form.regularizer.learns_kernel):
        return kept
    if kept is None or weakness(certificate) > weakness(kept.graded.certificate):
        return new
    return kept
