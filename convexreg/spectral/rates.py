"""A filter's bias under a source condition, and the a priori lam that follows from it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg.errors import InputError
from convexreg.spectral.filters import Filter
from convexreg.spectral.sources import Source, grid

# A target is also of every lower smoothness, and Landweber's γ_r overflows soon after this one.
_SMOOTHEST = 100.0


@dataclass(frozen=True, eq=False)
class ResidualBound:
    """Bounds on |1 − z·g(z)| at the points z, from 0 to κ²."""

    z: Array
    sizes: Array

    @classmethod
    def of(cls, filter: Filter, lam: float, kappa2: float) -> "ResidualBound":
        z = grid(lam, kappa2)
        return cls(z, filter._residual_bound(z, lam, kappa2))

    def largest(self, weights: Array | float) -> float:
        """b(ψ), the sup of |1 − z·g(z)|·ψ(z), given a nondecreasing ψ at the points.

        On each interval of the grid it takes the larger end of each factor, so for a monotone
        residual the result is a true bound.
        """
        weights = np.broadcast_to(weights, self.z.shape)
        return float((np.maximum(self.sizes[:-1], self.sizes[1:]) * weights[1:]).max())


def approximation_error(filter: Filter, source: Source, lam: float) -> float:
    """A bound on the filter's bias in L², sup |1 − z·g(z)|·√z·φ(z), by Proposition 3.

    For a source that is a power r, it is γ_r·lam^r.
    """
    qualification = filter.qualification
    if source.smoothness is not None:
        r = min(source.smoothness, qualification, _SMOOTHEST)
        return float(filter.gamma(r) * lam**r * source.kappa2 ** (source.smoothness - r))
    residual = ResidualBound.of(filter, lam, source.kappa2)
    if qualification < math.inf:
        residual = ResidualBound(residual.z, filter._qualified_bound(residual.z, lam))
    return residual.largest(np.sqrt(residual.z) * source(residual.z))


class APrioriLam(NamedTuple):
    """An a priori lam, which falls as n^−``power``, and the smoothness that the filter can use."""

    #: The theorem or corollary that gives it.
    result: str
    lam: float
    power: float
    smoothness: float


def a_priori_choice(
    filter: Filter, source: Source, n: float, *, eta: float = 0.05, in_rkhs: bool = False
) -> APrioriLam:
    """The a priori lam with the best rate for this filter and source, on n rows.

    The filter saturates half a power later if the error is measured in the RKHS.
    """
    saturation = filter.qualification + (0.5 if in_rkhs else 0.0)
    if source.smoothness is None and saturation > 0.5 and source.is_covered_by(saturation - 0.5):
        return _theorem_5(filter, source, n)
    r = min(source.smoothness or saturation, saturation)
    if r > 0.5:
        result, factor, power = "Corollary 4", 1.0, 1 / (2 * r + 1)
    elif in_rkhs:
        raise InputError(
            f'A rate in the RKHS needs a smoothness above ½, got {r:g}. Use norm="L2".'
        )
    else:
        result, factor, power = filter._low_smoothness_rule(r, eta)
    return APrioriLam(result, factor * source.kappa2 * n**-power, power, r)


def _theorem_5(filter: Filter, source: Source, n: float) -> APrioriLam:
    """Solve lam·φ(lam) = n^−½, in units where κ = 1.

    The rate reported is that of the power of t that passes through φ(lam) and φ(κ²).
    """
    kappa2 = source.kappa2

    def bias(lam: float) -> float:
        if source.order < math.inf:
            return float(source(np.array([lam]))[0])
        # No qualification covers a φ that vanishes faster than every power.
        residual = ResidualBound.of(filter, lam, kappa2)
        return residual.largest(source(residual.z))

    def solve(level: float) -> tuple[float, float]:
        """Solve lam·φ(lam) = level for lam < κ²; also give φ's log-log slope from lam to κ²."""
        from scipy.optimize import brentq

        def excess(s: float) -> float:
            return math.exp(s) * bias(math.exp(s)) / level - 1

        lam = 0.999 * kappa2
        if excess(math.log(lam)) > 0:
            lam = math.exp(brentq(excess, math.log(level / highest / 2), math.log(lam), xtol=1e-13))
        return lam, math.log(max(bias(lam), 1e-300) / highest, lam / kappa2)

    highest = float(source(np.array([kappa2]))[0])
    lam, order = solve(n**-0.5)
    if kappa2 != 1:  # Convert the level to those units, now that φ's order is known.
        lam, order = solve(kappa2 ** (1 + order) * n**-0.5)
    return APrioriLam("Theorem 5", lam, 1 / (2 * order + 2), order + 0.5)
