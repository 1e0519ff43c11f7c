"""An iterate of Newton's method, and the line search from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._form.form import Form
from convexreg._runtime.arrays import EPS, Array
from convexreg._solvers.smooth.hessian import CoupledHessian, Hessian

# Curvature has a floor, such that a row's Newton target is at most this many times the largest
# fitted value.
_FLATTEST = 1e10
# The line search ends where the objective's slope has fallen to this share of its first value.
_SLOPE_LEFT = 0.1


@dataclass(frozen=True, eq=False)
class Iterate:
    """Coefficients c that meet the dual's equalities, and their values K·c + offset."""

    form: Form
    coef: Array
    fitted: Array

    @classmethod
    def zero(cls, form: Form) -> "Iterate":
        return cls(form, np.zeros(form.y.shape), np.zeros(form.y.shape))

    @cached_property
    def dual(self) -> Array:
        """The dual point v = −q·ℓ′(u) / (2·lam), which equals c at the optimum."""
        form = self.form
        return -form.dual_scale * form.loss.subdifferential(form.y, self.fitted)[0]

    @cached_property
    def residual(self) -> Array:
        """v − c, the residual of the optimality condition."""
        return self.dual - self.coef

    @cached_property
    def curvature(self) -> Array:
        return self.form.dual_scale * self.form.loss.curvature(self.form.y, self.fitted)

    @cached_property
    def hessian(self) -> Hessian:
        form = self.form
        reach = _FLATTEST * (1 + np.abs(self.fitted).max())
        floor = (np.abs(self.coef) + np.abs(self.dual)) / reach + 1e-60 * form.dual_scale
        kind = Hessian if form.loss.separable else CoupledHessian
        return kind(np.maximum(self.curvature, floor), form.offset.normals)

    @cached_property
    def objective(self) -> float:
        """The objective, less half of any linear penalty on the offset."""
        form = self.form
        risk = (form.weights * form.loss.value(form.y, self.fitted)).sum()
        return float(risk + form.lam * (self.coef * self.fitted).sum())

    @cached_property
    def gap(self) -> float:
        """The duality gap, to second order."""
        return self.form.lam * float((self.residual**2 / self.hessian.diagonal).sum())

    @cached_property
    def rounding(self) -> float:
        """The gap that rounding the fitted values and the coefficients would cause alone."""
        diagonal = self.hessian.diagonal
        errors = 2 * EPS * (np.abs(self.fitted) + np.abs(self.coef) / diagonal)
        return self.form.lam * float((diagonal * errors**2).sum())

    def moved(self, d_coef: Array | float, d_fitted: Array, length: float = 1.0) -> "Iterate":
        return Iterate(self.form, self.coef + length * d_coef, self.fitted + length * d_fitted)

    def line_search(self, d_coef: Array | float, d_fitted: Array) -> "Iterate":
        """A point near the least objective along a step, or ``self`` if the step is uphill.

        It uses derivatives only: near the optimum, changes of the objective are lost in rounding.
        """
        descent = float((self.residual * d_fitted).sum())
        if not descent > 0:
            return self
        best, length = self, 1.0
        low, high = 0.0, np.inf  # The minimizer lies between these lengths.
        for _ in range(80):
            trial = self.moved(d_coef, d_fitted, length)
            slope = -float((trial.residual * d_fitted).sum())
            if abs(slope) <= _SLOPE_LEFT * descent:
                return trial
            if -np.inf < slope < 0:
                best, low = trial, length
            else:  # An overflow lands here too.
                high = length
            if high - low < 0.01 * low or low > 1e3:
                break
            if high == np.inf:  # Extrapolate by the secant, at most fourfold.
                length *= descent / max(descent + slope, descent / 4)
            elif low:  # Bisect, in the logarithm if the bracket is wide.
                length = (low + high) / 2 if high < 4 * low else (low * high) ** 0.5
            elif 0 < slope < 3 * descent:  # Interpolate by the secant.
                length *= descent / (descent + slope)
            else:  # An exponential can be too steep by any factor.
                length *= min(length, 0.25) ** 0.5 / 2
        return best

    @np.errstate(over="ignore", invalid="ignore")
    def with_best_offset(self) -> "Iterate":
        """Minimize over the free offset alone. That finds the scale of y, and needs no K."""
        point, normals = self, self.form.offset.normals
        if not normals.size:
            return self
        for _ in range(50):
            before = point
            d_fitted = normals @ point.hessian.offset_step(normals.T @ point.residual)
            if self.form.lam * (point.residual * d_fitted).sum() > 1e-3 * abs(point.objective):
                point = point.line_search(0.0, d_fitted)
            if point is before:
                break
        return point
