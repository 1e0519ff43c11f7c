"""Kernels that are a scalar function of an inner product or a distance."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg._data.schema import Sample
from convexreg._formulas import chain_rule
from convexreg._formulas.partials import Partial
from convexreg._runtime.arrays import Array, Matrix
from convexreg._tiles.measures import Measure
from convexreg._tiles.profiles import Decay, Profile
from convexreg._tiles.recipe import Recipe
from convexreg.kernels.base import BaseKernel, Kernel
from convexreg.kernels.per_column import PerColumn, check_per_column, shown, spread

# The number of entries from which a compiled matrix repays the import of numba.
_COMPILED_MATRIX = 16 * 10**6


class ProfileKernel(BaseKernel):
    """profile(measure(x, x′)). Those two give the Gram matrix, its derivatives and its tiles."""

    @property
    @abstractmethod
    def profile(self) -> Profile:
        """The scalar function that turns the measure into the kernel's value."""

    @abstractmethod
    def measure(self, width: int) -> Measure:
        """The inner product or distance that the profile is applied to, for this many columns."""

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        tiles = self.tiles(X, Z, _COMPILED_MATRIX)
        if tiles is not None:
            return tiles.matrix()
        return self.profile(self.measure(X.shape[1]).between(X, Z))

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        return chain_rule.differentiate(self.profile, self.measure(X.shape[1]), X, Z, left, right)

    def recipe(self, width: int) -> Recipe | None:
        return Recipe((self.measure(width), self.profile))

    def bound_to(self, sample: Sample) -> Kernel:
        self.measure(sample.schema.width)  # Refuses the wrong count of numbers for the columns.
        return super().bound_to(sample)

    def known_semidefinite(self) -> bool:
        return True


class RadialKernel(ProfileKernel):
    """A function of a distance that is 1 at 0."""

    strictly_definite = True  # By Bochner's theorem, as its spectral density is positive.

    def diagonal(self, X: Matrix) -> Array:
        return np.ones(X.shape[0])


class WidthKernel(RadialKernel):
    """A radial kernel whose width a grid search can set, through a common parameter gamma."""

    @abstractmethod
    def width_is_open(self) -> bool:
        """Whether the width is left at its default."""

    @abstractmethod
    def as_gamma(self) -> Array:
        """One number or one for each column, which grows as the kernel narrows."""

    @abstractmethod
    def with_gamma(self, gamma: Array) -> "WidthKernel":
        """The same kernel with the width that this gamma stands for."""

    def gamma_like(self, gaussian: Array) -> Array:
        """This kernel's default gamma, on data where a Gaussian's default is ``gaussian``."""
        return gaussian


@dataclass(frozen=True)
class GammaKernel(WidthKernel):
    """exp(−s), for a distance s in which each column has the weight ``gamma``."""

    gamma: PerColumn | None = None
    profile = Decay()

    def __post_init__(self) -> None:
        if self.gamma is not None:
            check_per_column(self, "gamma")

    def __repr__(self) -> str:
        gamma = "" if self.gamma is None else f"gamma={shown(self.gamma)}"
        return f"{type(self).__name__}({gamma})"

    def width_is_open(self) -> bool:
        return self.gamma is None

    def as_gamma(self) -> Array:
        return np.array(self.gamma)

    def with_gamma(self, gamma: Array) -> "WidthKernel":
        return replace(self, gamma=gamma.tolist())


class LengthKernel(WidthKernel):
    """A kernel with a ``length_scale``. Its gamma is that of the Gaussian which it resembles."""

    length_scale: PerColumn

    def length_scales(self, width: int) -> Array:
        """length_scale for each of ``width`` columns."""
        return spread("length_scale", self.length_scale, width)

    def width_is_open(self) -> bool:
        return self.length_scale == 1.0

    def as_gamma(self) -> Array:
        return 0.5 / np.square(self.length_scale)

    def with_gamma(self: Any, gamma: Array) -> "WidthKernel":
        return replace(self, length_scale=((2 * gamma) ** -0.5).tolist())
