"""The limit lam → 0 of a loss: it must vanish, and only the norm is left to minimize."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg.errors import InputError
from convexreg.losses.base import Loss
from convexreg.losses.piecewise import TIE, Hinge


@dataclass(frozen=True)
class Hard(Loss):
    """0 where ``soft`` is 0, and ∞ elsewhere: the hard margin, the tube or the interpolant.

    In float64 no model is exactly inside, so the judge treats it as a constraint: ``value`` is 0,
    and ``violation`` says how far outside the model is.
    """

    soft: Loss

    def __post_init__(self) -> None:
        if not self.soft.piecewise_quadratic:
            raise InputError(
                f"lam=0 (C=inf) asks for the least-norm function with no loss, and {self.soft!r} "
                "has no interval on which it is known to be 0. Give a positive lam, use the hinge "
                "or square loss, or state the conditions in a Program."
            )

    @property
    def targets(self) -> Any:  # type: ignore[override]
        return self.soft.targets

    @property
    def kinked(self) -> Loss:
        """A loss that vanishes where ``soft`` does, and is steep enough at the ends to be exact."""
        return Hinge() if self.targets == "labels" else self.soft

    def interpolates(self, y: Array) -> bool:
        return all((end == y).all() for end in self.interval(y))

    def interval(self, y: Array) -> tuple[Array, Array]:
        """The ends of the interval of u on which there is no loss."""
        pieces, (lowest, highest) = self.soft.dual_pieces(y), self.soft.slopes(y)
        low = np.where(lowest < 0, pieces.target - pieces.width, -np.inf)
        return low, np.where(highest > 0, pieces.target + pieces.width, np.inf)

    def violation(self, y: Array, u: Array) -> float:
        low, high = self.interval(y)
        return float(np.maximum(low - u, u - high).max(initial=0.0))

    def conditions(self, y: Array, u: Any) -> list[Any]:
        import cvxpy as cp

        low, high = self.interval(y)
        if self.targets == "labels":
            return [cp.multiply(y, u) >= 1]
        if self.interpolates(y):
            return [u == y]
        if np.isfinite(high).all():
            return [u >= low, u <= high]
        return [u >= low]

    def value(self, y: Array, u: Array) -> Array:
        return np.zeros(np.broadcast(y, u).shape)

    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        low, high = self.interval(y)
        return np.where(u <= low, -np.inf, 0.0), np.where(u >= high, np.inf, 0.0)

    def conjugate(self, y: Array, a: Array) -> Array:
        pieces = self.soft.dual_pieces(y)
        return a * pieces.target + pieces.width * np.abs(a)

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        return self.soft.dual_pieces(y)._replace(softness=0.0).expression(a)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        lowest, highest = self.soft.slopes(y)
        return np.where(lowest < 0, -np.inf, 0.0), np.where(highest > 0, np.inf, 0.0)

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        """The Fenchel-Young gap in absolute value, so that a violation cannot lower the total."""
        pieces = self.soft.dual_pieces(y)
        return np.abs(pieces.width * np.abs(a) - a * (u - pieces.target))

    def level_range(self, y: Array, u: Array, a: Array) -> tuple[Array, Array]:
        low, high = self.interval(y)
        pinned = (np.abs(a) > TIE * np.abs(a).max()) | (low == high)
        return np.where(pinned, 0.0, low - u), np.where(pinned, 0.0, high - u)

    def expression(self, y: Array, u: Any) -> Any:
        """Zero, which is the loss wherever its ``conditions`` hold."""
        import cvxpy as cp

        return cp.Constant(np.zeros(u.shape))

    def row_formula(self) -> str:
        return self.soft.row_formula()

    def output_order(self, outputs: int) -> Array:
        return self.soft.output_order(outputs)

    def for_output(self, index: int) -> Loss:
        return Hard(self.soft.for_output(index))
