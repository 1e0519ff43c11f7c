"""A primal active-set method for a ``DualProgram``, whose answer is exact to rounding.

Variables at a bound, or at the kink of |w|, are fixed, and the others are free. A Newton step
minimizes over the free ones, subject to the equalities. If a bound blocks it, that variable is
fixed and the step is taken again. At a minimum, the fixed variables that violate the KKT conditions
most are freed. One Cholesky factor of the free variables' Hessian is updated throughout.
"""

import numpy as np
from scipy.linalg import blas, lapack

from convexreg._linalg.cholesky import shifted_cholesky
from convexreg._runtime.arrays import EPS, Array
from convexreg._solvers.base import Settings, SolverFailure
from convexreg._solvers.dual.newton_steps import step_to_minimum
from convexreg._solvers.dual.program import DualProgram

# After this many entries of the factor have been updated, we look at the clock and at Ctrl-C.
_PAUSE = 5e7
# Rounds of iterative refinement that may fail to halve the residual.
_IDLE_REFINEMENTS = 8


class ActiveSet:
    """One run from a feasible w, which it improves in place."""

    def __init__(
        self,
        program: DualProgram,
        w: Array,
        gradient: Array,
        beta: Array,
        noise: Array,
        damping: Array,
    ) -> None:
        """Slopes below ``noise`` count as zero. ``damping`` is added to the Hessian's diagonal."""
        self.program = program
        self.w = w
        self.beta = beta.copy()
        self.noise = noise
        # K's diagonal has a large rounding error in a row whose terms cancel.
        self.damping = damping + 4 * EPS * program.norms**2
        self.start = w.copy()
        self.start_gradient = gradient
        #: The side of the kink on which each free variable stays.
        self.side = np.sign(w)
        self.curvature = _least_curvature(program)
        # Adding penalty·normals·normals' to K changes no step, but lets a singular K be factored.
        normals = program.feasible.normals
        self.penalty = self.curvature / (float((normals**2).sum()) / len(w) or 1.0)

        free = np.flatnonzero(program.is_free(w))
        # Those nearest to a bound come last, where removing them from the factor costs least.
        low, high = self._segment(free)
        room = np.minimum(w[free] - low, high - w[free])
        self.free = free = free[np.argsort(-room, kind="stable")]
        capacity = min(len(free) + 192 + len(free) // 4, len(w))
        #: The variables that have been free, their rows of K, and each variable's place in those.
        self.touched = free
        self.rows = np.empty((capacity, len(w)))
        self.slot = np.full(len(w), -1)
        self.slot[free] = np.arange(len(free))
        #: The upper Cholesky factor, with spare columns for ``step_to_minimum``.
        self.factor = np.empty((capacity, capacity + 1 + len(beta)))
        #: The share by which the diagonal is raised, so that the factor exists.
        self.share = EPS * (32 + len(free) / 4)
        if len(free):
            self.rows[: len(free)] = program.block(free, None)
            lower, self.share = shifted_cholesky(lambda: self._hessian(free, free), self.share)
            self.factor[: len(free), : len(free)] = lower.T

    def run(self, most_steps: int, settings: Settings) -> tuple[bool, int]:
        """Whether the optimum was reached, and the number of steps taken."""
        residual = self._residual(self._slopes())
        barred = np.zeros(len(self.w), bool)
        entered = self.free[:0]
        batch = 8
        least_residual = np.inf
        idle_refinements = steps = 0
        while steps < most_steps and not settings.expired:
            at_minimum, taken = self._minimize(residual)
            steps += taken
            slopes = self._slopes()
            if not at_minimum:
                residual = self._residual(slopes)
                continue
            if entered.size and not self._any_free(entered):
                # Rounding sent them all straight back: try fewer, and then others.
                barred[entered[0]] |= len(entered) == 1
                batch = 1
            elif entered.size:
                barred[:] = False
                batch = min(2 * batch, 8 + len(self.free) // 8)
            entered, directions = self._worst_violators(slopes, barred, batch)
            if entered.size:
                if len(self.touched) + np.count_nonzero(self.slot[entered] < 0) > len(self.rows):
                    break
                self._free(entered, directions)
                least_residual = np.inf
                idle_refinements = 0
            residual = self._residual(slopes)
            if not entered.size:
                left = float((np.abs(residual) - self.noise[self.free] / 4).max(initial=0.0))
                idle_refinements += left >= least_residual / 2
                is_exact = left <= 0 and self._settle_equalities()
                if is_exact or idle_refinements > _IDLE_REFINEMENTS:
                    return True, steps
                least_residual = min(least_residual, left)
        return False, steps

    def _settle_equalities(self) -> bool:
        """Whether the equalities hold, once free variables at the level of rounding are zeroed.

        An equality that pins a variable at 0 is met by no other value, however small.
        """
        feasible, free = self.program.feasible, self.free
        if not feasible.residual(self.w).any():
            return True
        terms = self._diagonal(free) ** 0.5 * np.abs(self.w[free])
        largest = max(terms.max(initial=0.0), (self.program.norms * np.abs(self.w)).max())
        errors = free[terms < EPS * largest]
        self.w[errors] = np.clip(0.0, *self._segment(errors))
        return not feasible.residual(self.w).any()

    def _worst_violators(self, slopes: Array, barred: Array, count: int) -> tuple[Array, Array]:
        """The fixed variables with the largest KKT violations, and the way each should move."""
        above, below = self.program.slopes(self.w, slopes)
        violation = np.maximum(-above, below) - self.noise
        violation[self.free] = 0.0
        violation[barred] = 0.0
        violators = np.flatnonzero(violation > 0)
        # Constraints' rows come in any units, so each slope is measured against its own noise.
        scores = violation[violators] / np.maximum(self.noise[violators], 1e-300)
        worst = violators[np.argsort(-scores, kind="stable")[:count]]
        return worst, np.where(above[worst] < 0, 1.0, -1.0)

    def _any_free(self, variables: Array) -> bool:
        """Whether any of these variables, which were the last to be freed, is still free."""
        return bool(self.free.size and self.free[-1] in variables)

    def _slopes(self) -> Array:
        """The gradient plus normals·β."""
        change = self.w - self.start
        response = change[self.touched] @ self.rows[: len(self.touched)]
        gradient = self.start_gradient + response + self.program.ridge * change
        return gradient + self.program.feasible.normals @ self.beta

    def _residual(self, slopes: Array) -> Array:
        return slopes[self.free] + (self.program.width * self.side)[self.free]

    def _segment(self, variables: Array) -> tuple[Array, Array]:
        """The interval on which each variable's objective is smooth."""
        feasible = self.program.feasible
        low, high = feasible.lower[variables], feasible.upper[variables]
        if self.program.has_width:
            side = self.side[variables] * (self.program.width[variables] > 0)
            low = np.where(side > 0, np.maximum(low, 0.0), low)
            high = np.where(side < 0, np.minimum(high, 0.0), high)
        return low, high

    def _diagonal(self, variables: Array) -> Array:
        normals = self.program.feasible.normals[variables]
        own = self.rows[self.slot[variables], variables] + self.program.ridge[variables]
        own += self.damping[variables] + self.penalty * (normals**2).sum(axis=1)
        return np.maximum(own, EPS * self.curvature)

    def _hessian(self, rows: Array, columns: Array) -> Array:
        """Rows of the matrix that is factored; ``columns`` ends with ``rows``."""
        normals = self.program.feasible.normals
        stored = self.rows[: len(rows)] if rows is self.touched else self.rows[self.slot[rows]]
        entries = stored.take(columns, axis=1)
        if normals.size:
            blas.dgemm(
                self.penalty, normals[columns], normals[rows].T, 1.0, entries.T, overwrite_c=True
            )
        np.fill_diagonal(entries[:, len(columns) - len(rows) :], self._diagonal(rows))
        return entries

    def _forward(self, right: Array) -> Array:
        """Solve with the lower factor of the first ``len(right)`` free variables."""
        if not right.size:
            return right
        return lapack.dtrtrs(self.factor[: len(right)].T, right, lower=1)[0]

    def _minimize(self, residual: Array) -> tuple[bool, int]:
        """Take Newton steps until one is not blocked. Returns whether one was, and their number."""
        feasible, free, size = self.program.feasible, self.free, len(self.free)
        normals = feasible.normals[free]
        missing = feasible.residual(self.w)
        right = np.column_stack([self.penalty * normals @ missing - residual, normals])
        self.factor[:size, size : size + right.shape[1]] = self._forward(right)
        part = np.array([self.w[free], *self._segment(free)])
        positions = np.arange(size)
        # The floor leaves β alone in the directions that no free variable pins down.
        floor = 1e-13 / self.penalty
        most_steps = 1 + int(_PAUSE / (size**2 + 1))
        still_free, steps, at_minimum = step_to_minimum(
            self.factor, part, positions, self.beta, missing, floor, most_steps
        )
        self.w[free] = part[0]
        self.free = free[positions[:still_free]]
        self._require_bounded(free[np.isinf(part[2] - part[1])])
        return at_minimum, steps

    def _require_bounded(self, unboxed: Array) -> None:
        """Fail if unbounded variables have grown until their rounding swamps the targets."""
        unboxed = unboxed[self.program.ridge[unboxed] == 0]
        if unboxed.size:
            size = self._diagonal(unboxed) ** 0.5 @ np.abs(self.w[unboxed])
            if EPS * size * self.curvature**0.5 > 1e-5 * self.program.scale:
                raise SolverFailure("the multipliers grew without bound")

    def _free(self, entered: Array, directions: Array) -> None:
        """Append variables to ``free``, and their rows and columns to the factor."""
        new = entered[self.slot[entered] < 0]
        if new.size:
            self.slot[new] = len(self.touched) + np.arange(len(new))
            self.rows[self.slot[new]] = self.program.block(new, None)
            self.touched = np.concatenate([self.touched, new])
        self.side[entered] = np.where(self.w[entered] == 0, directions, np.sign(self.w[entered]))
        old = len(self.free)
        self.free = np.concatenate([self.free, entered])
        entries = self._hessian(entered, self.free)
        diagonal = entries[:, old:].diagonal()
        border = self._forward(entries[:, :old].T)
        corner = entries[:, old:] - border.T @ border
        share = self.share
        while True:
            upper, failed = lapack.dpotrf(corner + np.diag(share * diagonal))
            if not failed:
                break
            share *= 30
            if share > 1e30:
                raise SolverFailure("its factorization broke down")
        self.factor[:old, old : len(self.free)] = border
        self.factor[old : len(self.free), old : len(self.free)] = upper


def _least_curvature(program: DualProgram) -> float:
    """A small but typical curvature: the 10th percentile of the Hessian's diagonal."""
    diagonal = program.norms**2 + program.ridge
    tenth = len(diagonal) // 10
    return float(max(np.partition(diagonal, tenth)[tenth], program.negligible_curvature)) or 1.0
