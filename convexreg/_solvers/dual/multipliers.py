"""The method of multipliers, which lets SMO approach equalities that its pair steps cannot keep.

With r = normals'w − rhs, SMO minimizes the augmented Lagrangian

    objective(w) + β'r + ½·r'M·r

over the bounds alone, and β then moves by M·r. The last term only adds normals·M·normals' to K, so
this is again a ``DualProgram``, and a step costs the same for any number of equalities.
"""

from dataclasses import replace

import numpy as np

from convexreg._form.dual_set import DualSet
from convexreg._runtime.arrays import Array
from convexreg._solvers.dual.program import DualProgram

# What the penalty adds to a diagonal entry of K, as a multiple of it; and the factor by which the
# penalty grows when the residual stops falling.
_PENALTY = 2.0
_GROWTH = 8.0
# If it has grown this often, no point of the box meets the equalities, or SMO cannot find one.
_MOST_GROWTHS = 10


class AugmentedLagrangian:
    """``relaxed`` is the program to minimize. ``gradient`` is its gradient, updated in place."""

    def __init__(self, program: DualProgram, w: Array, gradient: Array) -> None:
        self.program = program
        self.w = w
        self.gradient = gradient
        self.normals = program.feasible.normals
        self._basis = self.normals @ _whitening(self.normals, 1.0)
        self.beta = _least_squares_multipliers(program, w, gradient)
        #: M = root·root'.
        self.root = _penalty_root(program)
        self.relaxed = self._relax()
        self.gradient += self.normals @ (self.beta + self._step())
        self.last_shift = np.zeros(len(w))
        self.growths = 0

    @property
    def is_hopeless(self) -> bool:
        return self.growths > _MOST_GROWTHS

    def update(self, tolerance: float) -> float:
        """Move β after a minimization to ``tolerance``; returns the largest change in a slope."""
        step = self._step()
        self.beta += step
        shift = self.normals @ step
        size = float(np.abs(shift).max())
        # A residual that is much the same as before means that few variables answer to β.
        if size > 2 * tolerance and np.abs(shift - self.last_shift).max() < 0.4 * size:
            self.root = self.root * _GROWTH**0.5
            self.relaxed = self._relax()
            self.growths += 1
            shift *= _GROWTH
            size *= _GROWTH
        self.gradient += shift
        self.last_shift = shift
        return size

    def scale(self) -> float:
        """The scale of the gradient: that of the targets or of K·w, less what the offset fits."""
        target = self.program.target
        vectors = np.column_stack([target, self.gradient + target])
        left = vectors - self._basis @ (self._basis.T @ vectors)
        # The floor ends a run whose answer is K·w = 0.
        return max(float(np.abs(left).mean(axis=0).max()), self.program.scale / 30)

    def finish(self) -> Array:
        """Turn ``gradient`` back into the objective's, and give β."""
        self.gradient -= self.normals @ (self.beta + self._step())
        return self.beta

    def _step(self) -> Array:
        """M·r."""
        return -self.root @ (self.program.feasible.residual(self.w) @ self.root)

    def _relax(self) -> DualProgram:
        program, feasible = self.program, self.program.feasible
        box = DualSet(feasible.lower, feasible.upper, self.normals[:, :0], np.zeros(0))
        absorbed = np.hstack([program.absorbed, self.normals @ self.root])
        return replace(program, absorbed=absorbed, feasible=box)


def _least_squares_multipliers(program: DualProgram, w: Array, gradient: Array) -> Array:
    """The least-squares estimate of β: fitted to all slopes, then to the free variables'."""
    normals, slopes = program.feasible.normals, gradient + program.width * np.sign(w)
    beta = np.linalg.lstsq(normals, -slopes)[0]
    free = program.is_free(w) & (w != 0)
    if free.any():
        beta += np.linalg.lstsq(normals[free], -(slopes + normals @ beta)[free], rcond=1e-6)[0]
    return beta


def _penalty_root(program: DualProgram) -> Array:
    """The root of an M that adds about the same to the diagonal of each row in an equality."""
    normals = program.feasible.normals
    leverages = ((normals @ _whitening(normals, 1.0)) ** 2).sum(axis=1)
    curvature = program.curvature
    if np.isfinite(program.feasible.upper - program.feasible.lower).all():
        curvature = max(curvature, program.negligible_curvature)
    # Whitening alone would make an equality on few rows far stiffer than the others.
    return (_PENALTY * curvature) ** 0.5 * _whitening(normals, leverages[:, None])


def _whitening(normals: Array, weights: Array | float) -> Array:
    """A root of the inverse of normals'·diag(weights)·normals."""
    sizes, directions = np.linalg.eigh(normals.T @ (weights * normals))
    return directions / np.sqrt(np.maximum(sizes, 1e-12 * sizes.max() or 1.0))
