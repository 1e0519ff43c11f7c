"""A linear kernel on sparse rows, with a kinked loss, by dual coordinate descent.

The problem is the ``DualProgram``. A step minimizes it over one variable, and reads only that row's
non-zeros, as in LIBLINEAR's ``solve_l2r_l1l2_svc``. That solver has no free offset. Here the
offset's equalities are met by the method of multipliers: they are penalized, and their multipliers
β are updated after each sweep.
"""

from collections.abc import Iterator

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._runtime.arrays import Array
from convexreg._solvers.base import Settings, Solver
from convexreg._solvers.dual.native import warm_start
from convexreg._solvers.dual.polish import can_polish, finish
from convexreg._solvers.dual.program import DualProgram, to_candidate, why_no_program
from convexreg._solvers.sparse import sparse_features

# The work allowed, as the non-zeros visited: this many sweeps, or on small data this many in all.
_MOST_SWEEPS, _MOST_VISITS = 3000, 1e9
# The penalty on the equalities, as a share of a row's own curvature. It is small, so as not to
# shorten a single step, but adds up over the free variables. It is raised if they are few.
_PENALTY = 0.02
# A visit to a non-zero takes as long as this many multiplications of the polish.
_VISIT = 100.0


class DualCoordinates(Solver):
    name = "native"

    def why_not(self, form: Form) -> str | None:
        return why_no_program(form)

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        program = DualProgram.of(form)
        size = sparse_features(form.gram).nnz + 8 * form.rows
        w, beta = np.zeros(form.rows), np.zeros(len(program.feasible.rhs))
        if start is not None:
            w = warm_start(form, program, start)
            beta = form.offset.free_part(start.offset)[:, 0]
        descent = _CoordinateDescent(form, program, w, beta)
        goal = settings.tol / 2
        while descent.sweeps < max(_MOST_SWEEPS, _MOST_VISITS / size) and not settings.expired:
            descent.improve(settings)
            gap = descent.relative_gap(w)
            settings.tell(f"dual coordinates: {descent.sweeps:.0f} sweeps, relative gap {gap:.1e}")
            if gap <= goal:
                feasible = descent.feasible_point()
                gap = descent.relative_gap(feasible)
                if gap <= goal:
                    yield to_candidate(form, feasible, descent.beta)
                    goal = gap / 10
                    if not goal:
                        break
            # Sweeps are slow if the free rows are nearly dependent. Once they have cost as much as
            # factoring those rows would, that is done instead.
            free = float(np.count_nonzero(program.is_free(w)))
            descent.adapt(free)
            slow = descent.sweeps > 200 and descent.sweeps * size * _VISIT > free**3
            if slow and settings.polish and can_polish(program, w):
                yield from finish(form, program, w, descent.beta, settings)
                return
        yield to_candidate(form, descent.feasible_point(), descent.beta)


class _CoordinateDescent:
    def __init__(self, form: Form, program: DualProgram, w: Array, beta: Array) -> None:
        self.form, self.program, self.w = form, program, w
        self.X = sparse_features(form.gram)
        self.beta, self.theta = beta, self.X.T @ w
        self._penalize(_PENALTY)
        self.violations, self.draws = np.zeros(len(w)), np.random.default_rng(0)
        #: The work so far, in sweeps over all rows.
        self.sweeps = 0.0

    def _penalize(self, share: float) -> None:
        """Set the penalty on the equalities. It enters as more dense columns of X."""
        program, feasible = self.program, self.program.feasible
        self.share = share
        own = self.form.gram.diagonal + (program.absorbed**2).sum(axis=1) + program.ridge
        lengths = float(np.mean((feasible.normals**2).sum(axis=1))) or 1.0
        self.root = (share * (float(own.mean()) or 1.0) / lengths) ** 0.5
        self.dense = np.hstack([program.absorbed, self.root * feasible.normals])
        curvature = np.maximum(own + ((self.root * feasible.normals) ** 2).sum(axis=1), 1e-300)
        columns = program.ridge, program.target, program.width, feasible.lower, feasible.upper
        self.terms = np.column_stack([curvature, *columns])

    def adapt(self, free: float) -> None:
        """Set the equalities' penalty for this many free variables; if few, also search for β."""
        from scipy.optimize import brentq

        form, feasible = self.form, self.program.feasible
        share = max(1 / max(free, 1.0), _PENALTY)
        if share != self.share:
            self._penalize(share)
        direction = -feasible.residual(self.w)
        if free * _PENALTY >= 1 or not direction.any():
            return
        direction /= np.abs(feasible.normals @ direction).max()
        fitted = self._fitted(self.w, self.theta)
        move = (feasible.normals @ direction)[:, None]

        def slope(length: float) -> float:
            a = form.loss.subdifferential(form.y, fitted + length * move)[0]
            return float((form.dual_scale * a * move).sum() + feasible.rhs @ direction)

        reach = 2 * float(np.abs(fitted).max() + np.abs(form.y).max())
        if slope(0.0) < 0 < slope(reach):
            self.beta = self.beta + brentq(slope, 0.0, reach, xtol=1e-12 * reach) * direction

    def sweep(self, rows: Array) -> float:
        """One pass over some rows, in random order. Gives the largest KKT violation."""
        from convexreg._solvers.sparse.loops import sweep

        X, w, feasible = self.X, self.w, self.program.feasible
        multipliers = self.beta / self.root + self.root * (w @ feasible.normals - feasible.rhs)
        gamma = np.concatenate([w @ self.program.absorbed, multipliers])
        csr, order = (X.data, X.indices, X.indptr), self.draws.permutation(rows)
        sweep(csr, self.dense, self.terms, order, w, self.theta, gamma, self.violations)
        self.beta = self.root * gamma[len(gamma) - len(multipliers) :]
        self.sweeps += len(rows) / len(w) + 1 / 64
        return float(self.violations[rows].max(initial=0.0))

    def improve(self, settings: Settings) -> None:
        """Sweep with shrinking, until the largest KKT violation has fallen tenfold."""
        rows, limit = np.arange(len(self.w)), self.sweeps + 20
        worst = first = self.sweep(rows)
        while worst > first / 10 and self.sweeps < limit and not settings.expired:
            rows = rows[self.violations[rows] > -worst]
            worst = self.sweep(rows)

    def feasible_point(self) -> Array:
        """The nearest point that meets the equalities."""
        point = self.program.feasible.repair(self.w)
        return self.w if point is None else point

    def _fitted(self, w: Array, theta: Array) -> Array:
        absorbed, normals = self.program.absorbed, self.program.feasible.normals
        values = self.X @ theta + absorbed @ (w @ absorbed) + normals @ self.beta
        return values[:, None]

    def relative_gap(self, w: Array) -> float:
        """An estimate, which takes the equalities as met."""
        form, program, gamma = self.form, self.program, w @ self.program.absorbed
        theta = self.theta if w is self.w else self.X.T @ w
        fitted = self._fitted(w, theta)
        slack = form.loss.fenchel_young_gap(form.y, fitted, -w[:, None] / form.dual_scale)
        penalty = theta @ theta + gamma @ gamma + 2 * program.feasible.rhs @ self.beta
        objective = (form.weights * form.loss.value(form.y, fitted)).sum() + form.lam * penalty
        return float((form.weights * slack).sum() / (abs(objective) or 1.0))
