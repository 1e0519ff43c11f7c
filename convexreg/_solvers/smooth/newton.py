"""Any smooth loss, by an inexact Newton method with a line search (Newton-CG).

    minimize  Σ q_i·ℓ(y_i, u_i) + lam·c'Kc,    u = K·c + the offset

At the optimum c equals v = −q·ℓ′(u) / (2·lam). Each step solves the linearization of that equation
by preconditioned conjugate gradients; see ``system``. Every iterate meets the dual's equalities, so
c is both the model and the dual point.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.threads import serial_blas
from convexreg._solvers.base import Settings, Solver
from convexreg._solvers.smooth.iterate import Iterate
from convexreg._solvers.smooth.ridge_system import MOST_ROWS, require_streamable
from convexreg._solvers.smooth.system import FEW_ROWS, NewtonSystem

_MOST_STEPS, _MOST_CANDIDATES = 200, 8
# A rise of the objective by this share may be the steps' own error, in single precision.
_HARMLESS = 1e-3


class Newton(Solver):
    name = "native"
    system_type = NewtonSystem

    def why_not(self, form: Form) -> str | None:
        if not form.loss.smooth:
            return f"Newton's method needs a smooth loss, such as the logistic, got {form.loss!r}"
        return "Newton's method takes no constraints" if form.constraints else None

    def require_affordable(self, form: Form, retry: bool) -> None:
        require_streamable(form, MOST_ROWS)

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        system = self.system_type(form, settings)
        # The gap is the square of the model's error, and on few rows full accuracy is cheap.
        accuracy = EPS**1.5 if form.rows <= FEW_ROWS else settings.tol / 3
        point = None
        least_gap, stalls = np.inf, 0
        for _ in range(_MOST_CANDIDATES):
            with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
                point = _descend(system, point or _initial_point(system, start), accuracy)
                point, beta = _made_exact(system, point)
                stalls = 0 if point.gap < least_gap / 2 else stalls + 1
                least_gap = min(least_gap, point.gap)
                accuracy = min(accuracy, point.gap / (4 * abs(point.objective) or 1.0))
            yield Candidate.from_dual(form, point.coef, beta)
            if stalls == 2:
                return


def _initial_point(system: NewtonSystem, start: Candidate | None) -> Iterate:
    """The best fit of the offset alone, or ``start`` if its objective is lower."""
    form, frame = system.form, system.form.offset
    points = [Iterate.zero(form)]
    if start is not None:
        free = frame.normals @ frame.free_part(start.offset)
        points.append(Iterate(form, start.coef, system.exact(start.coef) + free))
    for number, point in enumerate(points):  # Project each on the dual's equalities.
        even = replace(point.hessian, diagonal=np.ones(form.y.shape) * form.weights)
        d_coef = even.balanced(point.coef, frame.rhs) - point.coef
        if np.abs(d_coef).sum() > 1e3 * EPS * np.abs(point.coef).sum():
            points[number] = point.moved(d_coef, system.exact(d_coef))
    finite = [points[0], *(point for point in points[1:] if np.isfinite(point.gap))]
    return min(map(Iterate.with_best_offset, finite), key=lambda point: point.objective)


def _descend(system: NewtonSystem, point: Iterate, accuracy: float) -> Iterate:
    """Take Newton steps until the estimated relative gap is within ``accuracy``, or they stall."""
    lam, settings = system.form.lam, system.settings
    stalls = 0
    for step in range(_MOST_STEPS):
        before, size = point, abs(point.objective)
        goal = max(accuracy * size, point.rounding)
        settings.tell(f"Newton: step {step}, objective {size:.8g}, gap {point.gap:.1e}")
        if not goal < point.gap < np.inf or stalls == 3 or (step and settings.expired):
            break
        # The forcing term: steps are solved more finely as the gap closes.
        forcing = float(np.clip((point.gap / (size or 1.0)) ** 0.5, 1e-4, 0.1))
        d_coef, d_fitted = system.solve(point.hessian, point.residual, forcing, goal / (2 * lam))
        gain = lam * float((point.residual * d_fitted).sum())
        # Where K is singular, a step can mend the dual point and leave the function as it is.
        if abs(gain) <= 1e-6 * min(point.gap, size) and np.abs(d_fitted).max() < 0.1:
            point = point.moved(d_coef, d_fitted)
        else:
            point = point.line_search(d_coef, d_fitted)
            if point is before:
                break
        if not (point.gap < before.gap / 2 or gain > 1e3 * EPS * size):
            stalls += 1
    return point


def _made_exact(system: NewtonSystem, point: Iterate) -> tuple[Iterate, Array]:
    """Prepare a point for the judge: clip c to the dual's bounds, and recompute u and β.

    Far from the optimum, as at a time limit, clipping c ruins the function, so c is then kept.
    """
    form, hessian = system.form, point.hessian
    lowest, highest = form.loss.slopes(form.y)
    coef = np.clip(point.coef, -form.dual_scale * highest, -form.dual_scale * lowest)
    # Where the loss is flat, c is known exactly, and is often 0.
    flat = (point.curvature == 0) & (np.abs(point.residual) <= 1e-6 * np.abs(coef).max())
    coef = hessian.balanced(np.where(flat, point.dual, coef), form.offset.rhs)
    clipped = _refitted(system, point, np.where(flat, point.dual, coef) + 0.0)
    if clipped[0].objective <= point.objective + _HARMLESS * abs(point.objective):
        return clipped
    kept = _refitted(system, point, point.coef)
    return clipped if clipped[0].objective <= kept[0].objective else kept


def _refitted(system: NewtonSystem, point: Iterate, coef: Array) -> tuple[Iterate, Array]:
    """The point with these coefficients, and the β that keeps it nearest to its fitted values."""
    form, hessian = system.form, point.hessian
    values = system.exact(coef)
    beta = hessian.offset_step(hessian.normals.T @ (hessian @ (point.fitted - values)))
    return Iterate(form, coef, values + hessian.normals @ beta), beta
