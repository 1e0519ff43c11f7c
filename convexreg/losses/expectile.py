"""The asymmetric square loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg.losses.base import Loss
from convexreg.losses.piecewise import as_levels


@dataclass(frozen=True)
class Expectile(Loss):
    """The square loss, weighted by the side of the error::

        level·(y − u)² where u ≤ y,    (1 − level)·(y − u)² where u > y

    An expectile is to the mean what a quantile is to the median. At level ½ this is half of
    ``Square``.

    Parameters
    ----------
    level : float or sequence of float, default=0.5
        Strictly between 0 and 1. A sequence fits one output for each.

    Examples
    --------
    >>> from convexreg import Problem, losses
    >>> problem = Problem([[0], [1]], [0, 10], loss=losses.Expectile(0.9), kernel=None)
    >>> problem.solve().offset_coef.round(6)
    array([9.])
    """

    level: float | Sequence[float] = 0.5
    strictly_convex = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", as_levels("level", self.level))

    def value(self, y: Array, u: Array) -> Array:
        return self._weight(u - y) * (u - y) ** 2

    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        slope = self.curvature(y, u) * (u - y)
        return slope, slope

    def curvature(self, y: Array, u: Array) -> Array:
        return 2 * self._weight(u - y)

    def largest_curvature(self, y: Array) -> float:
        return 1 + 2 * float(np.abs(np.subtract(self.level, 0.5)).max())

    def conjugate(self, y: Array, a: Array) -> Array:
        return a * y + a**2 / (4 * self._weight(a))

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        error, weight = u - y, self._weight(a)
        same_side = (a - 2 * weight * error) ** 2 / (4 * weight)
        across = self.value(y, u) + a**2 / (4 * weight) - a * error
        return np.where((error > 0) == (a > 0), same_side, across)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return np.full(np.shape(y), -np.inf), np.full(np.shape(y), np.inf)

    def expression(self, y: Array, u: Any) -> Any:
        return _two_sided_square(u - y, 1 - np.asarray(self.level), np.asarray(self.level))

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        import cvxpy as cp

        level = np.asarray(self.level)
        return cp.multiply(y, a) + _two_sided_square(a, 0.25 / (1 - level), 0.25 / level)

    def row_formula(self) -> str:
        return f"|τ − [u_i > y_i]|·(u_i − y_i)²[τ = {self.level}]"

    def outputs_per_target(self) -> int | None:
        return len(self.level) if isinstance(self.level, tuple) else None

    def output_order(self, outputs: int) -> Array:
        return np.argsort(np.broadcast_to(self.level, outputs), kind="stable")

    def for_output(self, index: int) -> Loss:
        return Expectile(self.level[index]) if isinstance(self.level, tuple) else self

    def _weight(self, error: Array) -> Array:
        level = np.asarray(self.level)
        return np.where(error > 0, 1 - level, level)


def _two_sided_square(x: Any, above: Array, below: Array) -> Any:
    import cvxpy as cp

    right, left = (np.broadcast_to(np.sqrt(weight), x.shape) for weight in (above, below))
    return cp.square(cp.maximum(cp.multiply(right, x), cp.multiply(-left, x), 0))
