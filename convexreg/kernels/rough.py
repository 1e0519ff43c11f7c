"""Kernels of the distance whose functions have few derivatives."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from convexreg._data.schema import Sample
from convexreg._runtime.arrays import Array, Matrix, require_number
from convexreg.kernels import matern_derivatives
from convexreg.kernels.base import Kernel, Partial
from convexreg.kernels.geometry import distances
from convexreg.kernels.per_column import PerColumn, settle, spread


@dataclass(frozen=True)
class Laplacian(Kernel):
    """exp(−gamma·‖x − x′‖₁). As in scikit-learn, ``gamma=None`` is 1 / columns."""

    gamma: PerColumn | None = None

    def __post_init__(self) -> None:
        if self.gamma is not None:
            settle(self, "gamma")

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        return np.exp(-distances(X, Z, "cityblock", self.gammas(X.shape[1])))

    def gammas(self, width: int) -> Array:
        """gamma for each of ``width`` columns."""
        return spread("gamma", self.gamma or 1 / width, width)

    def diagonal(self, X: Matrix) -> Array:
        return np.ones(X.shape[0])

    def bound_to(self, sample: Sample) -> Kernel:
        super().bound_to(sample)
        self.gammas(sample.schema.width)
        return Laplacian(self.gamma or 1 / sample.schema.width)

    def known_semidefinite(self) -> bool:
        return True


@dataclass(frozen=True)
class Matern(Kernel):
    """2^(1−nu)/Γ(nu) · r^nu · K_nu(r), with r = √(2·nu)·‖x − x′‖/length_scale and nu ≤ 30."""

    nu: float = 1.5
    length_scale: PerColumn = 1.0

    def __post_init__(self) -> None:
        require_number("nu (its limit is the Gaussian kernel)", self.nu, at_most=30)
        settle(self, "length_scale")

    def length_scales(self, width: int) -> Array:
        """length_scale for each of ``width`` columns."""
        return spread("length_scale", self.length_scale, width)

    def bound_to(self, sample: Sample) -> Kernel:
        self.length_scales(sample.schema.width)
        return super().bound_to(sample)

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        nu, scales = self.nu, self.length_scales(X.shape[1])
        lengths = distances(X, Z, "euclidean", (scales.min() / scales) ** 2)
        r = np.minimum(math.sqrt(2 * nu) / scales.min() * lengths, 700.0)
        if polynomial := {0.5: [1.0], 1.5: [1.0, 1.0], 2.5: [1 / 3, 1.0, 1.0]}.get(nu):
            return np.polyval(polynomial, r) * np.exp(-r)
        with np.errstate(invalid="ignore", over="ignore"):
            values = 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)
        # The Bessel function overflows only where the kernel is 1 to rounding.
        return np.where(np.isfinite(values), values, 1.0)

    def diagonal(self, X: Matrix) -> Array:
        return np.ones(X.shape[0])

    def known_semidefinite(self) -> bool:
        return True

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        scales = self.length_scales(X.shape[1])
        return matern_derivatives.differentiate(self.nu, scales, X, Z, left, right)
