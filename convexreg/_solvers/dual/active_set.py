"""The polish: Newton steps on the free variables of a dual program, exact to rounding.

Each step minimizes over the free variables, stopping at the first bound on its way; at a minimum,
variables whose slope points inward are freed. One Cholesky factor is updated throughout.
"""

import numpy as np
from scipy.linalg import blas, lapack

from convexreg._linalg.cholesky import shifted_cholesky
from convexreg._runtime.arrays import EPS, Array
from convexreg._solvers.base import Settings, SolverFailure
from convexreg._solvers.dual.loops import remove_from_factor
from convexreg._solvers.dual.program import DualProgram


def spare_room(free: int) -> int:
    """How many variables may be freed before the factor is computed afresh."""
    return 192 + free // 4


class ActiveSet:
    """One run from a feasible w, which it improves in place."""

    def __init__(
        self, program: DualProgram, w: Array, gradient: Array, beta: Array, noise: Array
    ) -> None:
        """``noise`` is the error of the gradient's entries: smaller slopes count as zero."""
        self.program, self.w, self.beta, self.noise = program, w, beta.copy(), noise
        self.start, self.start_gradient = w.copy(), gradient
        feasible = program.feasible
        self.side = np.sign(w)

        # Adding penalty·normals·normals' to K changes no step, but lets a singular K be factored.
        boxes = (feasible.upper - feasible.lower)[np.isfinite(feasible.upper - feasible.lower)]
        linear = program.scale / boxes.sum() if boxes.sum() > 0 else 0.0
        self.curvature = (
            max(float(np.quantile(program.norms**2 + program.ridge, 0.1)), linear) or 1.0
        )
        self.typical_norm = self.curvature**0.5
        self.penalty = self.curvature / (float(np.mean((feasible.normals**2).sum(axis=1))) or 1.0)

        free = np.flatnonzero(program.is_free(w))
        # Those nearest to a bound come last, where removing them costs least.
        low, high = self._segment(free)
        self.free = free = free[
            np.argsort(-np.minimum(w[free] - low, high - w[free]), kind="stable")
        ]
        capacity = min(len(free) + spare_room(len(free)), len(w))
        # Rows of K for each variable that has been free, to follow the gradient.
        self.rows, self.touched = np.empty((capacity, len(w))), free
        self.slot = np.full(len(w), -1)
        self.slot[free] = np.arange(len(free))
        self.factor = np.empty((capacity, capacity))
        self.share, self.shifts = EPS * (32 + len(free) / 4), np.zeros(len(w))
        if len(free):
            self.rows[: len(free)] = program.block(free, None)
            lower, self.share = shifted_cholesky(lambda: self._hessian(free, free), self.share)
            self.factor[: len(free), : len(free)] = lower.T
            self.shifts[free] = self.share * self._diagonal(free) + self._cancelled(free)

    def run(self, most_steps: int, settings: Settings) -> tuple[bool, int]:
        """Whether the optimum was reached, and the number of steps taken."""
        program = self.program
        slopes, barred = self._slopes(), np.zeros(len(self.w), bool)
        residual = self._residual(slopes)
        entered, batch, best, refinements = self.free[:0], 8, np.inf, 0
        for step in range(most_steps):
            if settings.expired:
                return False, step
            before = self.free
            length, residual = self._step(residual)
            if length < 1:
                continue
            if entered.size and not np.isin(entered, before).any():
                # Rounding sent them all straight back: try fewer, and then others.
                barred[entered[0]] |= len(entered) == 1
                batch = 1
            elif entered.size:
                barred[:], batch = False, min(2 * batch, 8 + len(self.free) // 8)
            slopes = self._slopes()
            above, below = program.slopes(self.w, slopes)
            violation = np.maximum(-above, below) - self.noise
            violation[self.free], violation[barred] = 0.0, 0.0
            offenders = np.flatnonzero(violation > 0)
            # Rules' rows come in any units, so each slope is measured against its own noise.
            scores = violation[offenders] / np.maximum(self.noise[offenders], 1e-300)
            entered = offenders[np.argsort(-scores, kind="stable")[:batch]]
            if entered.size:
                if len(self.touched) + np.count_nonzero(self.slot[entered] < 0) > len(self.rows):
                    return False, step + 1
                self._free(entered, np.where(above[entered] < 0, 1.0, -1.0))
                best, refinements = np.inf, 0
            residual = self._residual(slopes)
            if not entered.size:
                left = float((np.abs(residual) - self.noise[self.free] / 4).max(initial=0.0))
                refinements += left > best / 2
                if left <= 0 or refinements > 8:
                    return True, step + 1
                best = min(best, left)
        return False, most_steps

    def _slopes(self) -> Array:
        """The gradient plus normals·β."""
        change = self.w - self.start
        response = change[self.touched] @ self.rows[: len(self.touched)]
        pull = self.program.feasible.normals @ self.beta
        return self.start_gradient + response + self.program.ridge * change + pull

    def _residual(self, slopes: Array) -> Array:
        return slopes[self.free] + (self.program.width * self.side)[self.free]

    def _segment(self, variables: Array) -> tuple[Array, Array]:
        """The interval on which each variable's objective is smooth."""
        feasible, kinked = self.program.feasible, self.program.width[variables] > 0
        side = self.side[variables] * kinked
        low = np.where(side > 0, 0.0, feasible.lower[variables])
        return low, np.where(side < 0, 0.0, feasible.upper[variables])

    def _cancelled(self, variables: Array) -> Array:
        """The rounding error of K's diagonal, which is large in a row whose terms cancel."""
        return 4 * EPS * self.program.norms[variables] ** 2

    def _diagonal(self, variables: Array) -> Array:
        normals = self.program.feasible.normals[variables]
        own = self.rows[self.slot[variables], variables] + self.program.ridge[variables]
        own += self._cancelled(variables)
        return np.maximum(own + self.penalty * (normals**2).sum(axis=1), EPS * self.curvature)

    def _hessian(self, rows: Array, columns: Array) -> Array:
        """Rows of the matrix that is factored; ``columns`` ends with ``rows``."""
        normals, slots = self.program.feasible.normals, self.slot[rows]
        stored = self.rows[: len(rows)] if rows is self.touched else self.rows[slots]
        entries = stored.take(columns, axis=1)
        if normals.size:
            blas.dgemm(
                self.penalty, normals[columns], normals[rows].T, 1.0, entries.T, overwrite_c=True
            )
        np.fill_diagonal(entries[:, len(columns) - len(rows) :], self._diagonal(rows))
        return entries

    def _solve(self, right: Array, transposed: bool = False) -> Array:
        """Solve with the lower factor of the first ``len(right)`` free variables."""
        if not right.size:
            return right
        return lapack.dtrtrs(self.factor[: len(right)].T, right, lower=1, trans=int(transposed))[0]

    def _step(self, residual: Array) -> tuple[float, Array]:
        """Take one Newton step, as far as the bounds allow. Returns its length and the residual."""
        feasible, free, w = self.program.feasible, self.free, self.w
        normals, missing = feasible.normals[free], feasible.residual(w)
        solved = self._solve(
            np.column_stack([self.penalty * normals @ missing - residual, normals])
        )
        half, reduced = solved[:, 0], solved[:, 1:]
        # The floor leaves β alone in the directions that no free variable pins down.
        schur = reduced.T @ reduced + 1e-13 / self.penalty * np.eye(len(missing))
        beta_change = np.linalg.solve(schur, half @ reduced - missing)
        direction = self._solve(half - reduced @ beta_change, transposed=True)

        low, high = self._segment(free)
        ends = np.where(direction > 0, high, low)
        with np.errstate(over="ignore"):
            room = np.divide(
                ends - w[free], direction, np.full(len(free), np.inf), where=direction != 0
            )
        length = max(float(room.min(initial=1.0)), 0.0)
        w[free] = np.clip(w[free] + length * direction, low, high)
        self.beta += length * beta_change
        unboxed = free[np.isinf(low) & (self.program.ridge[free] == 0)]
        if (
            EPS * self._diagonal(unboxed) ** 0.5 @ np.abs(w[unboxed]) * self.typical_norm
            > 1e-5 * self.program.scale
        ):
            raise SolverFailure("the multipliers grew without bound")
        if length >= 1:
            return 1.0, residual
        residual = (1 - length) * residual - length * self.shifts[free] * direction
        blocked = room <= length
        w[free[blocked]] = ends[blocked]
        for removed, position in enumerate(np.flatnonzero(blocked)[::-1]):
            remove_from_factor(self.factor, len(free) - removed, position)
        self.free = free[~blocked]
        return length, residual[~blocked]

    def _free(self, entered: Array, directions: Array) -> None:
        new = entered[self.slot[entered] < 0]
        if new.size:
            self.slot[new] = len(self.touched) + np.arange(len(new))
            self.rows[self.slot[new]] = self.program.block(new, None)
            self.touched = np.concatenate([self.touched, new])
        self.side[entered] = np.where(self.w[entered] == 0, directions, np.sign(self.w[entered]))
        old, self.free = len(self.free), np.concatenate([self.free, entered])
        entries, diagonal = self._hessian(entered, self.free), self._diagonal(entered)
        border = self._solve(entries[:, :old].T)
        corner = entries[:, old:] - border.T @ border
        share = self.share
        while (result := lapack.dpotrf(corner + np.diag(share * diagonal)))[1]:
            if (share := 30 * share) > 1e30:
                raise SolverFailure("its factorization broke down")
        self.shifts[entered] = share * diagonal + self._cancelled(entered)
        self.factor[:old, old : len(self.free)] = border
        self.factor[old : len(self.free), old : len(self.free)] = result[0]
