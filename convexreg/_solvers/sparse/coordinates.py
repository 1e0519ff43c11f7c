"""Dual coordinate descent for the losses with kinks. A step reads and updates one row's non-zeros.

The offset's equalities would tie all the variables together, so the method of multipliers
approaches them: they are penalized, and their multipliers β move after each sweep.
"""

from collections.abc import Iterator

import numpy as np

from convexreg._core.candidate import Candidate
from convexreg._core.form import Form
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.native import warm_start
from convexreg._solvers.dual.polish import can_polish, finish
from convexreg._solvers.dual.program import DualProgram, to_candidate, why_no_program
from convexreg._solvers.sparse.scope import why_not_sparse
from convexreg._solvers.wrappers.by_output import ByOutput

# The work allowed, as the non-zeros visited: this many sweeps, or on small data this many in all.
_MOST_SWEEPS, _MOST_VISITS = 3000, 1e9
# The penalty on the equalities, as a share of a row's own curvature. It is light for one row, so
# as not to shorten its step, and heavy for many rows together.
_PENALTY = 0.02
# A visit to a non-zero takes as long as this many multiplications of the polish.
_VISIT = 100.0


class Coordinates(ByOutput):
    name = "native"

    def why_not(self, form: Form) -> str | None:
        return why_not_sparse(form) or why_no_program(form)

    def propose_part(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        program, size = DualProgram.of(form), form.gram.X.nnz + 8 * form.rows
        w, beta = np.zeros(form.rows), np.zeros(len(program.feasible.rhs))
        if start is not None:
            w, beta = warm_start(form, program, start), form.offset.free_part(start.offset)[:, 0]
        descent, goal = Descent(form, program, w, beta), settings.tol / 2
        while descent.sweeps < max(_MOST_SWEEPS, _MOST_VISITS / size) and not settings.expired:
            descent.improve(settings)
            gap = descent.relative_gap()
            settings.tell(f"dual coordinates: {descent.sweeps:.0f} sweeps, relative gap {gap:.1e}")
            if gap <= goal:
                yield descent.candidate()
                if not (goal := gap / 10):
                    break
            # Sweeps crawl where the free rows are nearly dependent. Once they have cost as much as
            # factoring those rows would, that is done instead.
            free = float(np.count_nonzero(program.is_free(w)))
            slow = descent.sweeps > 200 and descent.sweeps * size * _VISIT > free**3
            if slow and settings.polish and can_polish(program, w):
                yield from finish(form, program, w, descent.beta, settings)
                return
        yield descent.candidate()


class Descent:
    def __init__(self, form: Form, program: DualProgram, w: Array, beta: Array) -> None:
        X, feasible = form.gram.X, program.feasible
        self.form, self.program, self.w = form, program, w
        own = form.gram.diagonal + (program.absorbed**2).sum(axis=1) + program.ridge
        lengths = float(np.mean((feasible.normals**2).sum(axis=1))) or 1.0
        self.root = (_PENALTY * (float(own.mean()) or 1.0) / lengths) ** 0.5
        self.dense = np.hstack([program.absorbed, self.root * feasible.normals])
        curvature = np.maximum(own + ((self.root * feasible.normals) ** 2).sum(axis=1), 1e-300)
        columns = program.ridge, program.target, program.width, feasible.lower, feasible.upper
        self.terms = np.column_stack([curvature, *columns])
        self.beta, self.theta = beta, X.T @ w
        self.violations, self.draws = np.zeros(len(w)), np.random.default_rng(0)
        #: The work so far, in sweeps over all rows.
        self.sweeps = 0.0

    def sweep(self, rows: Array) -> float:
        """One pass over some rows, in random order. Returns the largest violation that it met."""
        from convexreg._solvers.sparse.loops import sweep

        X, w, feasible = self.form.gram.X, self.w, self.program.feasible
        pull = self.beta / self.root + self.root * (w @ feasible.normals - feasible.rhs)
        gamma = np.concatenate([w @ self.program.absorbed, pull])
        csr, order = (X.data, X.indices, X.indptr), self.draws.permutation(rows)
        sweep(csr, self.dense, self.terms, order, w, self.theta, gamma, self.violations)
        self.beta = self.root * gamma[len(gamma) - len(pull) :]
        self.sweeps += len(rows) / len(w) + 1 / 64
        return float(self.violations[rows].max(initial=0.0))

    def improve(self, settings: Settings) -> None:
        """Sweep all rows, and then those that are not held firmly, until they gain a digit."""
        rows, limit = np.arange(len(self.w)), self.sweeps + 20
        worst = first = self.sweep(rows)
        while worst > first / 10 and self.sweeps < limit and not settings.expired:
            rows = rows[self.violations[rows] > -worst]
            worst = self.sweep(rows)

    def relative_gap(self) -> float:
        """An estimate, which takes the equalities as met."""
        form, program, gamma = self.form, self.program, self.w @ self.program.absorbed
        offset = program.absorbed @ gamma + program.feasible.normals @ self.beta
        fitted = (form.gram.X @ self.theta + offset)[:, None] + form.shift
        slack = form.loss.fenchel_young_gap(form.y, fitted, -self.w[:, None] / form.dual_scale)
        penalty = self.theta @ self.theta + gamma @ gamma + 2 * program.feasible.rhs @ self.beta
        objective = (form.weights * form.loss.value(form.y, fitted)).sum() + form.lam * penalty
        return float((form.weights * slack).sum() / (abs(objective) or 1.0))

    def candidate(self) -> Candidate:
        return to_candidate(self.form, self.w, self.beta)
