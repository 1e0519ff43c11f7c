"""Losses as likelihoods: a row of weight w has a density proportional to exp(−w·ℓ(y, u)/φ).

φ is the dispersion. Beside the prior exp(−S·lam·‖f‖²/φ), where S sums the weights, the minimizer
of P is the posterior's mode. Tuning and standard errors both rest on that reading.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import optimize, special

from convexreg import losses
from convexreg._runtime.arrays import Array
from convexreg.errors import InputError

# Keeps the logarithm of a perfect fit's objective finite.
_TINY = 1e-200


@dataclass(frozen=True, eq=False)
class FitStatistics:
    """What φ is estimated from, for one output."""

    y: Array
    fitted: Array
    #: q, which sums to 1 unless classes are weighted.
    shares: Array
    #: P.
    objective: float
    observations: float
    #: The sum of the sample weights.
    exposure: float
    #: The number of unpenalized offset functions, and the trace of the hat matrix.
    free: int
    freedom: float

    def spare(self, used: float) -> float:
        if self.observations - used < 1e-6:
            raise InputError(
                f"The fit uses up all {self.observations:g} rows, so none is left to tell the size "
                "of the noise. Give more rows, fewer offset functions, or a larger lam."
            )
        return self.observations - used

    def pearson(self, likelihood: "Likelihood") -> float:
        """Pearson's estimate of φ/S."""
        residuals = (self.y - likelihood.loss.mean(self.fitted)) / likelihood.spread(self.fitted)
        return float(self.shares @ residuals**2) / self.spare(self.freedom)


@dataclass(frozen=True)
class Likelihood(ABC):
    loss: Any
    #: For counts and amounts, a φ that tuning is to take as known.
    given_dispersion: float | None = None
    #: Whether the loss is its own quadratic expansion, so that one Newton step is exact.
    quadratic: ClassVar[bool] = False
    #: The most that tuning lets the prior's variance exceed that of one row's noise.
    most_signal: ClassVar[float] = 1e6

    def slope(self, y: Array, u: Array) -> Array:
        return self.loss.subdifferential(y, u)[0]

    def curvature(self, y: Array, u: Array) -> Array:
        return self.loss.curvature(y, u)

    @abstractmethod
    def curvature_growth(self, u: Array) -> Array | float:
        """ℓ‴/ℓ″: the derivative of the logarithm of the loss's curvature."""

    @abstractmethod
    def link(self, mean: float) -> float:
        """The u at which y has this mean."""

    def total_weight(self, weights: Array, observations: float) -> float:
        """The sum S to which tuning scales the weights. It matters only if φ is fixed."""
        return len(weights)

    def profile(self, objective: float, y: Array, weights: Array, free: int) -> tuple[float, float]:
        """The least, over φ, of the terms of −ln(evidence) that hold φ; and that φ.

        ``objective`` is S·P at the mode, and ``free`` counts the unpenalized offset functions.
        """
        dispersion = self.given_dispersion or 1.0
        return objective / dispersion, dispersion

    @abstractmethod
    def dispersion(self, fit: FitStatistics) -> float:
        """The dispersion φ over the total weight S, which scales the posterior's variances."""

    def spread(self, u: Array) -> Array:
        """The standard deviation of y when φ and the weight are 1."""
        raise NotImplementedError


class Normal(Likelihood):
    quadratic = True

    def curvature(self, y: Array, u: Array) -> Array:
        return np.full(u.shape, 2.0)

    def curvature_growth(self, u: Array) -> float:
        return 0.0

    def link(self, mean: float) -> float:
        return mean

    def profile(self, objective: float, y: Array, weights: Array, free: int) -> tuple[float, float]:
        return _profile_scale(objective, len(y) - free, _TINY)

    def dispersion(self, fit: FitStatistics) -> float:
        return 2 * fit.objective / fit.spare(fit.free)


class Bernoulli(Likelihood):
    # Where the classes can be separated, Laplace's criterion hardly rises as the signal grows.
    most_signal = 1e3

    def curvature_growth(self, u: Array) -> Array:
        return -np.tanh(u / 2)

    def link(self, mean: float) -> float:
        return 2 * math.atanh(0.999 * mean)

    def total_weight(self, weights: Array, observations: float) -> float:
        return observations

    def dispersion(self, fit: FitStatistics) -> float:
        return 1 / fit.observations


class Counts(Likelihood):
    def curvature_growth(self, u: Array) -> float:
        return 1.0

    def link(self, mean: float) -> float:
        return math.log(max(mean, _TINY))

    def total_weight(self, weights: Array, observations: float) -> float:
        """The weights' own sum, since they are exposures."""
        return float(weights.sum())

    def dispersion(self, fit: FitStatistics) -> float:
        return 1 / fit.exposure

    def spread(self, u: Array) -> Array:
        return np.sqrt(self.loss.mean(u))


class Amounts(Likelihood):
    def curvature_growth(self, u: Array) -> float:
        return -1.0

    def link(self, mean: float) -> float:
        return math.log(mean)

    def profile(self, objective: float, y: Array, weights: Array, free: int) -> tuple[float, float]:
        if self.given_dispersion:
            return super().profile(objective, y, weights, free)

        def terms(log_dispersion: float) -> float:
            shapes = weights * math.exp(-log_dispersion)
            # ln Γ(a) + a − a·ln a cancels for a large shape, where Stirling's series is exact.
            direct = special.gammaln(shapes) + shapes - shapes * np.log(shapes)
            series = np.log(2 * math.pi / shapes) / 2 + 1 / (12 * shapes)
            normalizer = np.where(shapes < 1e3, direct, series).sum()
            return objective * math.exp(-log_dispersion) + normalizer - free / 2 * log_dispersion

        near = math.log(_profile_scale(objective, len(y) - free, 1e-30)[1])
        found = optimize.minimize_scalar(
            terms, bounds=(near - 3, near + 1), method="bounded", options={"xatol": 1e-9}
        )
        return float(found.fun), math.exp(found.x)

    def dispersion(self, fit: FitStatistics) -> float:
        return fit.pearson(self)

    def spread(self, u: Array) -> Array:
        return self.loss.mean(u)


def likelihood_of(loss: Any) -> Likelihood | None:
    """The loss as a likelihood; None if it is none, or if it couples a row's outputs."""
    kinds: dict[type, type[Likelihood]] = {
        losses.Square: Normal,
        losses.Logistic: Bernoulli,
        losses.Poisson: Counts,
        losses.Gamma: Amounts,
    }
    return kinds[type(loss)](loss) if type(loss) in kinds else None


def _profile_scale(objective: float, spare: float, least: float) -> tuple[float, float]:
    """The least of objective/φ + (spare/2)·ln φ over φ ≥ least, and that φ."""
    spare = max(spare, 1.0)
    dispersion = max(2 * objective / spare, least)
    return objective / dispersion + spare / 2 * math.log(dispersion), dispersion
