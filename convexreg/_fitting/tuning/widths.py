"""Kernels of a distance as functions of their widths, with derivatives.

Each is a profile k(s) of s = Σ_j σ_j·|x_j − x′_j|^power. The Matérn kernels take
length_scale = 1/√(2σ), so that one σ means about the same for them and for their limit, the
Gaussian.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from convexreg._linalg.geometry import distances
from convexreg._runtime.arrays import Array
from convexreg._tiles.measures import on_circles
from convexreg._tiles.profiles import MaternDecay
from convexreg.kernels import Gaussian, Kernel, Laplacian, Matern, Periodic
from convexreg.kernels.per_column import PerColumn, spread

# exp(−100) is 0 for every purpose here, and keeps later products clear of slow subnormal numbers.
_FARTHEST = 100.0
# Up to this many columns, differences cost no more than a product, and near rows lose no digits.
_FEW_COLUMNS = 2


class WidthProfile(ABC):
    power: ClassVar[int] = 2

    @abstractmethod
    def kernel(self, sigma: Any) -> Kernel:
        """The declaration with one σ, or with an array of one for each column."""

    @abstractmethod
    def at(self, s: Array) -> tuple[Array, Array]:
        """k(s) and −k′(s). It may overwrite s."""

    def scaled(self, X: Array, centre: Array, sigma: Array) -> Array:
        """The rows in coordinates in which every σ is 1."""
        return (X - centre) * sigma ** (1 / self.power)

    def typical_separations(self, X: Array) -> Array:
        """For each column, its term of s between two typical rows, at σ = 1."""
        return 2 ** (self.power / 2) * X.std(axis=0) ** self.power

    def sigmas_for(self, length: float, width: int) -> Array:
        """For each of ``width`` columns, the σ of a length scale in the column's own units."""
        return np.full(width, length**-self.power / 2)

    def separations(self, X: Array, Z: Array) -> Array:
        """The distances s between two sets of rows, which ``scaled`` has prepared."""
        if X.shape[1] <= _FEW_COLUMNS:
            return distances(X, Z, "sqeuclidean")
        left = np.column_stack([-2 * X, (X * X).sum(axis=1), np.ones(len(X))])
        right = np.column_stack([Z, np.ones(len(Z)), (Z * Z).sum(axis=1)])
        return left @ right.T

    def column_sums(self, T: Array, X: Array, Z: Array) -> Array:
        """Σ_ik T_ik·|x_ij − z_kj|^power for each column j: one product serves them all."""
        moments = T @ np.column_stack([Z, Z * Z, np.ones(len(Z))])
        first, second, total = np.split(moments, [Z.shape[1], 2 * Z.shape[1]], axis=1)
        return (X * X * total - 2 * X * first + second).sum(axis=0)


@dataclass(frozen=True)
class GaussianProfile(WidthProfile):
    def kernel(self, sigma: Any) -> Kernel:
        return Gaussian(sigma)

    def at(self, s: Array) -> tuple[Array, Array]:
        np.clip(s, 0.0, _FARTHEST, out=s)
        np.exp(np.negative(s, out=s), out=s)
        return s, s


@dataclass(frozen=True)
class LaplacianProfile(GaussianProfile):
    power = 1

    def kernel(self, sigma: Any) -> Kernel:
        return Laplacian(sigma)

    def separations(self, X: Array, Z: Array) -> Array:
        return distances(X, Z, "cityblock")

    def column_sums(self, T: Array, X: Array, Z: Array) -> Array:
        pairs = zip(X.T, Z.T, strict=True)
        return np.array([np.vdot(T, np.abs(x[:, None] - z)) for x, z in pairs])


@dataclass(frozen=True)
class MaternProfile(WidthProfile):
    nu: float

    def kernel(self, sigma: Any) -> Kernel:
        return Matern(self.nu, (2 * sigma) ** -0.5)

    def at(self, s: Array) -> tuple[Array, Array]:
        scale = 4 * self.nu
        if self.nu not in (1.5, 2.5):
            # Rows this near count as equal: the slope may be infinite, but s·k′(s) tends to 0.
            s[scale * s < 1e-12] = 0.0
        np.clip(s, 0.0, _FARTHEST**2 / scale, out=s)
        return MaternDecay(self.nu).value_and_slope(s, scale)


@dataclass(frozen=True)
class PeriodicProfile(GaussianProfile):
    """A Gaussian of the columns' angles, each as a point on the unit circle."""

    period: PerColumn

    def kernel(self, sigma: Any) -> Kernel:
        return Periodic(self.period, (2 * sigma) ** -0.5)

    def scaled(self, X: Array, centre: Array, sigma: Array) -> Array:
        return on_circles(X, self._periods(X.shape[1])) * np.sqrt(sigma).repeat(2)

    def typical_separations(self, X: Array) -> Array:
        variances = on_circles(X, self._periods(X.shape[1])).var(axis=0)
        # The rows may all be whole periods apart.
        return np.maximum(2 * variances.reshape(-1, 2).sum(axis=1), 1e-6)

    def sigmas_for(self, length: float, width: int) -> Array:
        return (2 * np.pi * length / self._periods(width)) ** -2.0 / 2

    def column_sums(self, T: Array, X: Array, Z: Array) -> Array:
        return super().column_sums(T, X, Z).reshape(-1, 2).sum(axis=1)

    def _periods(self, width: int) -> Array:
        return spread("period", self.period, width)


def open_profile(kernel: Kernel) -> WidthProfile | None:
    """The profile of a kernel whose width is left at its default, and else None."""
    if type(kernel) is Matern:
        return MaternProfile(kernel.nu) if kernel.width_is_open() else None
    if type(kernel) is Periodic:
        return PeriodicProfile(kernel.period) if kernel.width_is_open() else None
    if kernel == Gaussian():
        return GaussianProfile()
    return LaplacianProfile() if kernel == Laplacian() else None
