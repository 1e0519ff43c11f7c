"""The piecewise-quadratic losses. Five coefficients describe each, so one solver serves all."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convexreg._runtime.arrays import Array, as_floats, require_number
from convexreg.errors import InputError
from convexreg.losses.base import Loss


class Pieces(NamedTuple):
    """The conjugate a·target + width·|a| + softness·a²/2, on lower ≤ a ≤ upper."""

    target: Array
    lower: Array | float
    upper: Array | float
    width: float = 0.0
    softness: float = 0.0

    def slope(self, error: Array, exceeds: Any = np.greater) -> Array:
        """The left derivative at u = target + error; with ``np.greater_equal``, the right one."""
        if self.softness:
            outside = np.sign(error) * np.maximum(np.abs(error) - self.width, 0.0)
            return np.clip(outside / self.softness, self.lower, self.upper)
        below = np.where(exceeds(error, -self.width), 0.0, self.lower) if self.width else self.lower
        return np.where(exceeds(error, self.width), self.upper, below)

    def slack(self, u: Array, a: Array | float) -> Array:
        """ℓ(u) + ℓ*(a) − a·u, in a form that does not cancel when the target is large."""
        error = u - self.target
        best = self.slope(error)
        gain = (best - a) * (error - self.softness * (best + a) / 2 if self.softness else error)
        return gain - self.width * (np.abs(best) - np.abs(a)) if self.width else gain


class PiecewiseQuadratic(Loss):
    """A loss given by its ``Pieces``."""

    @abstractmethod
    def dual_pieces(self, y: Array) -> Pieces:
        """The coefficients of the conjugate."""

    def value(self, y: Array, u: Array) -> Array:
        return self.fenchel_young_gap(y, u, np.zeros(())) + 0.0

    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        pieces = self.dual_pieces(np.asarray(y))
        return pieces.slope(u - pieces.target), pieces.slope(u - pieces.target, np.greater_equal)

    def conjugate(self, y: Array, a: Array) -> Array:
        target, lower, upper, width, softness = self.dual_pieces(np.asarray(y))
        inside = (lower <= a) & (a <= upper)
        return np.where(inside, a * target + width * np.abs(a) + softness * a**2 / 2, np.inf)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        pieces, zeros = self.dual_pieces(np.asarray(y)), np.zeros(np.shape(y))
        return zeros + pieces.lower, zeros + pieces.upper

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        return self.dual_pieces(np.asarray(y)).slack(u, a)


@dataclass(frozen=True)
class Square(PiecewiseQuadratic):
    """(u − y)²."""

    strictly_convex = True

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, -np.inf, np.inf, softness=0.5)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().square(u - y)

    def row_formula(self) -> str:
        return "(u_i − y_i)²"


@dataclass(frozen=True)
class Absolute(PiecewiseQuadratic):
    """|u − y|."""

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, -1.0, 1.0)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().abs(u - y)

    def row_formula(self) -> str:
        return "|u_i − y_i|"


@dataclass(frozen=True)
class EpsilonInsensitive(PiecewiseQuadratic):
    """max(0, |u − y| − epsilon)."""

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        require_number("epsilon", self.epsilon, zero=True)

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, -1.0, 1.0, width=float(self.epsilon))

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().maximum(u - y - self.epsilon, y - u - self.epsilon, 0)

    def row_formula(self) -> str:
        return f"max(0, |u_i − y_i| − {self.epsilon:g})"


@dataclass(frozen=True)
class Pinball(PiecewiseQuadratic):
    """max(τ·(y − u), (1 − τ)·(u − y)) for the quantile τ. A list fits one output for each."""

    quantile: float | Sequence[float] = 0.5

    def __post_init__(self) -> None:
        levels = as_floats("quantile", self.quantile)
        if levels.ndim > 1 or levels.size == 0 or not ((levels > 0) & (levels < 1)).all():
            raise InputError(
                f"quantile must be a number strictly between 0 and 1, or a list of such numbers, "
                f"got {self.quantile!r}."
            )
        object.__setattr__(
            self, "quantile", tuple(levels.tolist()) if levels.ndim else float(levels)
        )

    def dual_pieces(self, y: Array) -> Pieces:
        level = np.asarray(self.quantile)
        return Pieces(y, -level, 1 - level)

    def expression(self, y: Array, u: Any) -> Any:
        cp = _cvxpy()
        return cp.pos(u - y) - cp.multiply(np.broadcast_to(self.quantile, u.shape), u - y)

    def row_formula(self) -> str:
        return f"max(τ·(y_i − u_i), (1 − τ)·(u_i − y_i))[τ = {self.quantile}]"

    def outputs_per_target(self) -> int | None:
        return len(self.quantile) if isinstance(self.quantile, tuple) else None

    def for_output(self, index: int) -> Loss:
        return Pinball(self.quantile[index]) if isinstance(self.quantile, tuple) else self


@dataclass(frozen=True)
class Huber(PiecewiseQuadratic):
    """e² for |e| ≤ delta and 2·delta·|e| − delta² beyond, where e = u − y (as in CVXPY)."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        require_number("delta", self.delta)

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, -2.0 * self.delta, 2.0 * self.delta, softness=0.5)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().huber(u - y, self.delta)

    def row_formula(self) -> str:
        return f"huber(u_i − y_i, {self.delta:g})"


@dataclass(frozen=True)
class Hinge(PiecewiseQuadratic):
    """max(0, 1 − y·u), for labels y = ±1."""

    targets = "labels"

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, lower := -0.5 * y - 0.5, lower + 1.0)

    def expression(self, y: Array, u: Any) -> Any:
        cp = _cvxpy()
        return cp.pos(1 - cp.multiply(y, u))

    def row_formula(self) -> str:
        return "max(0, 1 − y_i·u_i)"


@dataclass(frozen=True)
class SquaredHinge(PiecewiseQuadratic):
    """max(0, 1 − y·u)², for labels y = ±1."""

    targets = "labels"

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, np.where(y > 0, -np.inf, 0.0), np.where(y > 0, 0.0, np.inf), softness=0.5)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().square(Hinge().expression(y, u))

    def row_formula(self) -> str:
        return "max(0, 1 − y_i·u_i)²"


@dataclass(frozen=True)
class OneClass(PiecewiseQuadratic):
    """max(0, −u). It takes no y, and goes with ``offsets.Constant(penalty="linear")``."""

    targets = "none"

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(np.zeros(np.shape(y)), -1.0, 0.0)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().pos(-u)

    def row_formula(self) -> str:
        return "max(0, −u_i)"


def _cvxpy() -> Any:
    import cvxpy

    return cvxpy
