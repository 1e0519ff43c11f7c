"""The terms of a filter's error, by Theorems 4, 6, 7 and 13."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._runtime.arrays import require_number
from convexreg.spectral.filters import Filter
from convexreg.spectral.rates import ResidualBound, approximation_error
from convexreg.spectral.sources import Source
from convexreg.spectral.tikhonov import least_lam

_ROOT_8 = math.sqrt(8)
Terms = dict[str, float]


@dataclass(frozen=True)
class FilterTheorems:
    """The inputs of an error bound. Each theorem gives its terms, or names the unmet condition."""

    filter: Filter
    n: int
    requested_lam: float
    phi: Source
    source_norm: float
    y_max: float
    kappa: float
    eta: float

    @cached_property
    def lam(self) -> float:
        return self.filter._reached(self.requested_lam, self.phi.kappa2)

    @property
    def uses_a_grid(self) -> bool:
        return self.phi.smoothness is None or self.filter._is_measured

    def theorem_4(self, delta: float, Delta: float, in_rkhs: bool) -> Terms | str:
        """Theorem 4, given the sampling errors of the noise's mean and of the covariance."""
        if self.phi.order < 0:
            return "a smoothness of at least ½"
        residual = ResidualBound.of(self.filter, self.lam, self.phi.kappa2)
        # b and w are as in the docstring of bounds.filter_error.
        b = residual.largest
        w = self.phi.modulus(Delta)
        phi = self.phi(residual.z)
        bias = b(phi) + b(1.0) * w
        sample = self.filter.B * delta / self.lam
        if not in_rkhs:
            sqrt_z = np.sqrt(residual.z)
            bias = b(sqrt_z * phi) + b(sqrt_z) * w + math.sqrt(Delta) * bias
            amplification = math.sqrt(self.filter.D * self.filter.B / self.lam)
            sample = amplification * delta + math.sqrt(Delta) * sample
        return {"approximation": self.source_norm * bias, "sample": sample}

    def theorem_6(self, lipschitz: float | None) -> Terms | str:
        known = self.filter._lipschitz
        lipschitz = known if lipschitz is None else require_number("lipschitz", lipschitz)
        if lipschitz is None or self.lam > 1:
            return "lipschitz, and lam ≤ 1"
        factor = math.sqrt(self.filter.D * self.filter.B) + self.kappa**3 * lipschitz
        return self._with_bias(_ROOT_8 * self.kappa * factor / self.lam / self.lam)

    def theorem_7(self) -> Terms | str:
        if not self.filter._is_tikhonov:
            return "Tikhonov()"
        least = least_lam(self.n, self.eta, self.kappa**2)
        if self.lam < least:
            return f"lam ≥ {least:.3g} (4.6), or more rows"
        return self._with_bias(6 * self.kappa / math.sqrt(self.lam))

    def theorem_13(self) -> Terms | str:
        time = self.filter._descent_time(self.lam, self.phi.kappa2)
        return "Landweber()" if time is None else self._with_bias(2 * _ROOT_8 * time)

    def _with_bias(self, factor: float) -> Terms:
        """The approximation error, and the sample error factor·y_max·ln(4/η)/√n."""
        bias = self.source_norm * approximation_error(self.filter, self.phi, self.lam)
        sample = factor * self.y_max * math.log(4 / self.eta) / math.sqrt(self.n)
        return {"approximation": bias, "sample": sample}
