"""The linear system of the square loss, which is also each Newton step of a smooth loss:

    (K + absorbed·absorbed' + diag(ridge))·c + normals·β = target,    normals' c = rhs

Conjugate gradients solve it in float64, around the best preconditioner that memory allows.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from convexreg._core.form import Form
from convexreg._linalg.cholesky import shifted_cholesky
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.memory import NYSTROM_ADVICE, budget_bytes, fits
from convexreg._runtime.threads import serial_blas
from convexreg._solvers.base import Settings
from convexreg.errors import TooLargeError
from convexreg.kernels.nystrom import Projected

Inverse = Callable[[Array], Array]

# Past this many rows, streaming the whole Gram matrix for each step takes many minutes.
_MOST_STREAMED_ROWS = 50_000
_MOST_STEPS = 300


def require_streamable(
    form: Form, most_rows: int = _MOST_STREAMED_ROWS, *, streaming: str = 'solver="native"'
) -> None:
    """``streaming`` is the argument with which the caller's user can go on all the same."""
    if form.rows > most_rows and form.gram.rank >= form.rows and not fits(8.0 * form.rows**2):
        raise TooLargeError(
            f"An exact solve on {form.rows:,} rows needs {8e-9 * form.rows**2:,.0f} GB of memory "
            f"for the Gram matrix, and the budget is {budget_bytes() / 1e9:.3g} GB. "
            f"{NYSTROM_ADVICE}; or give {streaming} to stream the exact kernel, slowly."
        )


class RidgeSystem:
    def __init__(self, form: Form, ridge: Array, *, careful: bool = False) -> None:
        """``careful`` rules out a preconditioner in single precision."""
        self.form, self.ridge = form, ridge
        self._inverse = _preconditioner(form, ridge[:, 0], careful)
        self._normals_solved = self._inverse(form.offset.normals)
        self._schur = np.linalg.pinv(form.offset.normals.T @ self._normals_solved, 1e-15)

    def solve(
        self, target: Array, rhs: Array, accuracy: float, settings: Settings
    ) -> tuple[Array, Array]:
        """c and β, once the residual has fallen by the factor ``accuracy``, or to rounding."""
        normals, scale = self.form.offset.normals, self.ridge**-0.5
        # The part that the offset fits would swamp the rest if the target is far from zero.
        beta = np.linalg.lstsq(scale * normals, scale * target)[0]
        coef = self._normals_solved @ self._schur @ rhs
        residual = target - normals @ beta - (self._multiply(coef) if rhs.any() else 0.0)
        goal = max(accuracy, 4 * EPS) * np.linalg.norm(scale * residual, axis=0)
        direction, previous = np.zeros(coef.shape), np.full(coef.shape[1], np.inf)
        for step in range(_MOST_STEPS):
            change = self._schur @ (self._normals_solved.T @ residual)
            beta, residual = beta + change, residual - normals @ change
            left = np.linalg.norm(scale * residual, axis=0)
            if (left <= goal).all() or (step and settings.expired):
                break
            settings.tell(f"conjugate gradients: step {step}, residual {left.max():.1e}")
            improved = self._project(self._inverse(residual))
            energy = (residual * improved).sum(axis=0)
            direction = improved + energy / previous * direction
            image = self._multiply(direction)
            curvature = (direction * image).sum(axis=0)
            moving = (left > goal) & (curvature > 0) & (energy > 0)
            if not moving.any():
                break
            length = moving * energy / np.where(moving, curvature, 1.0)
            coef, residual = coef + length * direction, residual - length * image
            previous = np.where(moving, energy, np.inf)
        return coef + self._normals_solved @ self._schur @ (rhs - normals.T @ coef), beta

    def _project(self, coef: Array) -> Array:
        return coef - self._normals_solved @ (self._schur @ (self.form.offset.normals.T @ coef))

    def _multiply(self, coef: Array) -> Array:
        absorbed = self.form.offset.absorbed
        return self.form.gram @ coef + absorbed @ (absorbed.T @ coef) + self.ridge * coef


def _preconditioner(form: Form, ridge: Array, careful: bool) -> Inverse:
    gram, rows, absorbed = form.gram, form.rows, form.offset.absorbed
    if 2 * gram.rank < rows and fits(32.0 * rows * gram.rank):
        return _woodbury(np.hstack([gram.kernel.feature_map(gram.X), absorbed]), ridge)
    # In single precision the ridge must stand clear of K's rounding errors.
    single = not careful and rows > 1500 and (gram.norms**2 / ridge).max() * rows**0.5 < 1e6
    dtype = np.float32 if single else np.float64
    size = np.dtype(dtype).itemsize * rows**2.0
    if not fits(size):
        rank = int(min(budget_bytes() / (40 * rows), 1500, rows // 4)) or 1
        sketch = Projected.draw(gram.kernel, gram.X, rank, seed=0)
        return _woodbury(np.hstack([sketch.feature_map(gram.X), absorbed]), ridge)
    if not single and fits(size + 8.0 * rows**2):
        gram.hold()

    def matrix() -> Array:
        entries = gram.block(None, None, dtype)
        if absorbed.size:
            update = linalg.get_blas_funcs("syrk", dtype=dtype)
            update(1.0, absorbed, beta=1.0, c=entries.T, lower=True, overwrite_c=True)
        entries[np.diag_indices(rows)] += ridge
        return entries

    factor = shifted_cholesky(matrix, 0.0)[0]
    solve = linalg.get_lapack_funcs("trtrs", dtype=dtype)

    def inverse(right: Array) -> Array:
        if not right.size:
            return right
        largest = np.abs(right).max(axis=0) + 1e-300
        with serial_blas():
            half = solve(factor, (right / largest).astype(dtype), lower=True)[0]
            return solve(factor, half, lower=True, trans=1)[0] * largest

    return inverse


def _woodbury(features: Array, ridge: Array) -> Inverse:
    """The inverse of features·features' + diag(ridge)."""
    scale = ridge[:, None] ** -0.5
    basis, sizes, _ = np.linalg.svd(scale * features, full_matrices=False)
    shrink = np.minimum(sizes**2 / (1 + sizes**2), 1 - 64 * EPS)[:, None]

    def inverse(right: Array) -> Array:
        scaled = scale * right
        return scale * (scaled - basis @ (shrink * (basis.T @ scaled)))

    return inverse
