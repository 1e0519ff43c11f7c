"""The periodic kernel."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from convexreg._formulas.partials import Partial
from convexreg._runtime.arrays import Array
from convexreg._tiles.measures import ChordDistance, Measure
from convexreg._tiles.profiles import Decay
from convexreg.kernels.per_column import PerColumn, check_per_column, shown, spread
from convexreg.kernels.profiled import LengthKernel


@dataclass(frozen=True)
class Periodic(LengthKernel):
    """exp(−2·Σ_j sin²(π·(x_j − x′_j)/period)/length_scale²).

    Its functions repeat exactly along each column. Multiply it by a wide ``Gaussian`` for a cycle
    that changes slowly, or add a kernel or an offset for a trend.

    Parameters
    ----------
    period : float or sequence of float
        In the columns' own units. One number, or one for each column.
    length_scale : float or sequence of float, default=1.0
        The width of the features within a cycle, in radians. One number, or one for each column.

    Examples
    --------
    >>> from convexreg import kernels
    >>> kernels.Periodic(12)([[0]], [[3], [6], [12]]).round(3)
    array([[0.368, 0.135, 1.   ]])
    """

    period: PerColumn
    length_scale: PerColumn = 1.0
    profile = Decay()
    strictly_definite = False  # Rows that are whole periods apart are the same to it.

    def __post_init__(self) -> None:
        check_per_column(self, "period")
        check_per_column(self, "length_scale")

    def __repr__(self) -> str:
        return f"Periodic(period={shown(self.period)}, length_scale={shown(self.length_scale)})"

    def measure(self, width: int) -> Measure:
        weights = 0.5 / self.length_scales(width).clip(1e-150) ** 2
        return ChordDistance(weights, spread("period", self.period, width))

    def gamma_like(self, gaussian: Array) -> Array:
        return self.as_gamma()  # An angle has no units, so the data's spread does not matter.

    def derivative_bound(self, along: Partial, width: int) -> float:
        if width > 1:
            return math.inf
        frequency = 2 * math.pi / spread("period", self.period, 1)[0]
        return float(frequency * _rate_per_radian(float(self.length_scales(1)[0]), along.order))


@lru_cache(maxsize=64)
def _rate_per_radian(length_scale: float, order: int) -> float:
    """‖∂ᵐK(x, ·)‖^(1/m) for m = ``order`` and the period 2π. It is the same at every x."""
    # A period of 2π/length_scale keeps a narrow kernel's derivatives from overflowing.
    unit = min(length_scale, 1.0)
    kernel, x, partial = (
        Periodic(2 * math.pi / unit, length_scale),
        np.zeros((1, 1)),
        Partial(0, order),
    )
    square = kernel.differentiate(x, x, partial, partial)[0, 0]
    return float(square ** (0.5 / order) / unit)
