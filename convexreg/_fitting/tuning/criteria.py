"""The tuning criteria, with gradients: the marginal likelihood (REML), and leave-one-out error."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from convexreg._analysis.likelihoods import Likelihood
from convexreg._fitting.tuning.smoothers import Covariance, Smoother
from convexreg._runtime.arrays import Array

# A row with less curvature than this share of the largest tells nothing, and would divide by 0.
_LEAST_CURVATURE = 1e-10
# An offset that separates some rows has no mode to converge to.
_MOST_NEWTON_STEPS = 40
_ROUNDING = 1e-13
# With 1 − leverage below this, a row alone determines an offset function.
_LEAST_RESIDUAL_SHARE = 1e-11


class Mode(NamedTuple):
    coef: Array
    fitted: Array


@dataclass(eq=False)
class RowSet:
    """Some rows with one target. A criterion is a sum over such sets, taken as independent."""

    X: Array
    y: Array
    weights: Array
    offset_values: Array
    likelihood: Likelihood
    #: The last mode, at which the next search for one begins.
    last: Array | None = None

    @cached_property
    def basis(self) -> Array:
        """The offset's functions, orthonormal on these rows."""
        return linalg.orth(self.offset_values, 1e-10)

    @cached_property
    def null_fit(self) -> Mode:
        level = self.likelihood.link(float(np.average(self.y, weights=self.weights)))
        return Mode(np.zeros(len(self.y)), self.basis @ (level * self.basis.sum(axis=0)))

    def objective(self, fit: Mode) -> float:
        """The penalized loss Σ w·ℓ + c'Kc. As Ψ'c = 0, the second term equals c'u."""
        losses = self.likelihood.loss.value(self.y, fit.fitted)
        with np.errstate(over="ignore"):
            return float(self.weights @ losses + abs(fit.coef @ fit.fitted))

    def precisions(self, u: Array) -> Array:
        """The weights of the least-squares problem that approximates the loss near u."""
        curvature = self.likelihood.curvature(self.y, u)
        return self.weights * np.maximum(curvature, _LEAST_CURVATURE * curvature.max() + 1e-100) / 2


def mode(rows: RowSet, covariance: Covariance, tol: float) -> tuple[Mode, Smoother, Array]:
    """The posterior mode, with its smoother and weights, by Newton's method to ``tol``."""
    fit, likelihood = rows.null_fit, rows.likelihood
    objective = rows.objective(fit)
    u = fit.fitted if rows.last is None else rows.last
    for _ in range(_MOST_NEWTON_STEPS):
        weights = rows.precisions(u)
        smoother = covariance.smoother(weights, rows.basis)
        target = u - rows.weights * likelihood.slope(rows.y, u) / (2 * weights)
        coef = smoother.times(target[:, None])[:, 0]
        trial = Mode(coef, target - coef / weights)
        # A perfect fit has the objective 0, and still moves by rounding errors.
        enough = tol * objective / len(u) + _ROUNDING**2 * weights.sum()
        if likelihood.quadratic or weights @ (trial.fitted - u) ** 2 <= enough:
            fit = trial
            break
        for _ in range(30):
            value = rows.objective(trial)
            if value <= objective * (1 + 1e-12):
                fit, objective = trial, value
                break
            trial = Mode((fit.coef + trial.coef) / 2, (fit.fitted + trial.fitted) / 2)
        u = fit.fitted
    rows.last = None if likelihood.quadratic else fit.fitted
    return fit, smoother, weights


def laplace(rows: RowSet, covariance: Covariance, tol: float) -> tuple[float, Array]:
    """−ln of the marginal likelihood by Laplace's method, with a flat prior on the offset.

    For the square loss the method is exact, and this is REML.
    """
    fit, smoother, weights = mode(rows, covariance, tol)
    likelihood, coef = rows.likelihood, fit.coef[:, None]
    value, dispersion = likelihood.profile(
        rows.objective(fit), rows.y, rows.weights, rows.basis.shape[1]
    )
    through_mode = np.zeros(coef.shape)
    if not likelihood.quadratic:  # The determinant changes with the mode, through the curvature.
        leverage = 1 - smoother.diagonal / weights
        growth = likelihood.curvature_growth(fit.fitted)
        through_mode = smoother.times((leverage * growth / (2 * weights))[:, None])
    GR = _plus_outer(smoother.image, covariance, 2 * (through_mode - coef / dispersion), coef)
    return value + smoother.log_det / 2, covariance.gradient(GR) / 2


def leave_one_out(rows: RowSet, covariance: Covariance, tol: float) -> tuple[float, Array]:
    """(ν/2)·ln Σ w·t² and its gradient, for the square loss's leave-one-out residuals t.

    ν is the number of rows less the number of offset functions.
    """
    fit, smoother, weights = mode(rows, covariance, tol)
    reciprocal = _reciprocal_diagonal(smoother, weights)
    residuals = fit.coef * reciprocal
    error = float(weights @ residuals**2) + 1e-200
    spare = len(weights) - rows.basis.shape[1]
    z = (weights * residuals * reciprocal)[:, None]
    squared = smoother.times(z * residuals[:, None] * smoother.image)
    GR = _plus_outer(squared, covariance, -smoother.times(z), fit.coef[:, None])
    return spare / 2 * math.log(error), spare / error * covariance.gradient(GR)


def left_out_values(rows: RowSet, covariance: Covariance) -> Array:
    """Each row's u under the fit to the others: exact for the square loss, else one Newton step."""
    fit, smoother, weights = mode(rows, covariance, 1e-6)
    return fit.fitted + fit.coef * (1 / weights - _reciprocal_diagonal(smoother, weights))


def _reciprocal_diagonal(smoother: Smoother, weights: Array) -> Array:
    diagonal = smoother.diagonal
    return np.divide(
        1, diagonal, out=np.zeros(len(weights)), where=diagonal > _LEAST_RESIDUAL_SHARE * weights
    )


def _plus_outer(GR: Array, covariance: Covariance, a: Array, b: Array) -> Array:
    """Add (a·b' + b·a')/2 to the matrix G, which is given as its product G·R, in place."""
    GR += np.hstack([a, b]) / 2 @ covariance.reduced(np.hstack([b, a]))
    return GR
