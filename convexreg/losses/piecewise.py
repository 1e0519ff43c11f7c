"""The piecewise-quadratic losses. Five coefficients describe each, so one solver serves all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._runtime.arrays import EPS, Array, as_settings, require_number
from convexreg.errors import InputError
from convexreg.losses.base import Loss, Pieces

# Up to this many values, numpy's calls cost more than its arithmetic.
_FEW_VALUES = 4096
#: A subgradient this close to the end of its interval, relative to the others, is at that end.
TIE = 1e-9


class PiecewiseQuadratic(Loss):
    """A loss given by its ``Pieces``."""

    piecewise_quadratic = True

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

    @property
    def smooth(self) -> bool:
        return bool(self.dual_pieces(np.ones((1, 1))).softness)

    def curvature(self, y: Array, u: Array) -> Array:
        pieces = self.dual_pieces(np.asarray(y))
        error = u - pieces.target
        slope = pieces.slope(error)
        curved = (pieces.lower < slope) & (slope < pieces.upper) & (np.abs(error) >= pieces.width)
        return curved / np.where(pieces.softness > 0, pieces.softness, np.inf)

    def gap_within(self, y: Array, u: Array, a: Array, error: Array) -> tuple[Array, Array]:
        if u.size > _FEW_VALUES:
            return super().gap_within(y, u, a, error)
        gap, above, below = self.fenchel_young_gap(y, np.array([u, u + error, u - error]), a)
        return gap, np.maximum(above, below)

    def largest_curvature(self, y: Array) -> float:
        softness = float(np.min(self.dual_pieces(y).softness))
        return 1 / softness if softness else np.inf

    def quadratic_model(self, y: Array, u: Array) -> Pieces:
        """The loss itself."""
        return self.dual_pieces(y)

    def level_range(self, y: Array, u: Array, a: Array) -> tuple[Array, Array]:
        target, lower, upper, width, softness = self.dual_pieces(y)
        # Where all subgradients are rounding noise, a kinked loss's own slopes give the scale.
        # On a curved piece, so does the slope that the last digits of u make.
        is_curved, sizes = np.greater(softness, 0), np.abs(u) + np.abs(target)
        of_rounding = 32 * EPS * (sizes + np.median(sizes)) / np.where(is_curved, softness, 1.0)
        curved_tie = np.maximum(TIE * np.abs(a).max(), of_rounding)
        tie = np.where(is_curved, curved_tie, TIE * np.subtract(upper, lower))
        at_lowest, at_highest = a <= lower + tie, a >= upper - tie
        a = np.where(at_lowest, lower, np.where(at_highest, upper, a))
        centre = target + softness * a - u
        low = np.where(at_lowest, -np.inf, centre + np.where(a > tie, width, -width))
        return low, np.where(at_highest, np.inf, centre + np.where(a < -tie, -width, width))

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        return self.dual_pieces(y).expression(a)


@dataclass(frozen=True)
class Square(PiecewiseQuadratic):
    """The square loss (u − y)², which fits the mean.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.Square().value(1.0, np.array([-2.0, 0.5, 3.0]))
    array([9.  , 0.25, 4.  ])
    """

    strictly_convex = quadratic = True

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, -np.inf, np.inf, softness=0.5)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().square(u - y)

    def row_formula(self) -> str:
        return "(u_i − y_i)²"


@dataclass(frozen=True)
class Absolute(PiecewiseQuadratic):
    """The absolute loss ``|u − y|``, which fits the median.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.Absolute().value(1.0, np.array([-2.0, 0.5, 3.0]))
    array([3. , 0.5, 2. ])
    """

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, -1.0, 1.0)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().abs(u - y)

    def row_formula(self) -> str:
        return "|u_i − y_i|"


@dataclass(frozen=True)
class EpsilonInsensitive(PiecewiseQuadratic):
    """The loss ``max(0, |u − y| − epsilon)``. Rows inside that tube are not support vectors.

    Parameters
    ----------
    epsilon : float, default=0.1
        The error that costs nothing, in the units of y.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.EpsilonInsensitive(1.0).value(1.0, np.array([-2.0, 0.5, 3.0]))
    array([2., 0., 1.])
    """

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
    """The loss max(τ·(y − u), (1 − τ)·(u − y)), which fits the quantile τ.

    Parameters
    ----------
    quantile : float or sequence of float, default=0.5
        τ, strictly between 0 and 1. A sequence fits one output for each.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.Pinball(0.9).value(1.0, np.array([-2.0, 0.5, 3.0]))
    array([2.7 , 0.45, 0.2 ])
    """

    quantile: float | Sequence[float] = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantile", as_levels("quantile", self.quantile))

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

    def output_order(self, outputs: int) -> Array:
        return np.argsort(np.broadcast_to(self.quantile, outputs), kind="stable")

    def for_output(self, index: int) -> Loss:
        return Pinball(self.quantile[index]) if isinstance(self.quantile, tuple) else self


@dataclass(frozen=True)
class Huber(PiecewiseQuadratic):
    """A square loss with linear tails, which fits a robust mean::

        e² for |e| ≤ delta,    2·delta·|e| − delta² beyond,    e = u − y

    As in CVXPY, this is twice the usual formula.

    Parameters
    ----------
    delta : float, default=1.0
        The error at which the tails begin, in the units of y.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.Huber(1.0).value(1.0, np.array([-2.0, 0.5, 3.0]))
    array([5.  , 0.25, 3.  ])
    """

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
    """The loss max(0, 1 − y·u) of the support vector machine, for labels y = ±1.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.Hinge().value(1.0, np.array([-2.0, 0.5, 3.0]))
    array([3. , 0.5, 0. ])
    """

    targets = "labels"

    def dual_pieces(self, y: Array) -> Pieces:
        lower = -0.5 * y - 0.5  # The slopes are [−1, 0] for y = 1, and [0, 1] for y = −1.
        return Pieces(y, lower, lower + 1.0)

    def expression(self, y: Array, u: Any) -> Any:
        cp = _cvxpy()
        return cp.pos(1 - cp.multiply(y, u))

    def row_formula(self) -> str:
        return "max(0, 1 − y_i·u_i)"


@dataclass(frozen=True)
class SquaredHinge(PiecewiseQuadratic):
    """The loss max(0, 1 − y·u)², for labels y = ±1.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.SquaredHinge().value(1.0, np.array([-2.0, 0.5, 3.0]))
    array([9.  , 0.25, 0.  ])
    """

    targets = "labels"

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(y, np.where(y > 0, -np.inf, 0.0), np.where(y > 0, 0.0, np.inf), softness=0.5)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().square(Hinge().expression(y, u))

    def row_formula(self) -> str:
        return "max(0, 1 − y_i·u_i)²"


@dataclass(frozen=True)
class OneClass(PiecewiseQuadratic):
    """The loss max(0, −u). It takes no y, and goes with ``offsets.Constant(penalty="linear")``.

    Examples
    --------
    >>> import numpy as np
    >>> from convexreg import losses
    >>> losses.OneClass().value(1.0, np.array([-2.0, 0.5, 3.0]))
    array([2., 0., 0.])
    """

    targets = "none"

    def dual_pieces(self, y: Array) -> Pieces:
        return Pieces(np.zeros(y.shape), -1.0, 0.0)

    def expression(self, y: Array, u: Any) -> Any:
        return _cvxpy().pos(-u)

    def row_formula(self) -> str:
        return "max(0, −u_i)"


@dataclass(frozen=True)
class Perceptron(PiecewiseQuadratic):
    """max(0, −y·u), for labels y = ±1: the nu-SVM's loss, whose margin is part of the offset."""

    targets = "labels"

    def dual_pieces(self, y: Array) -> Pieces:
        hinge = Hinge().dual_pieces(y)
        return Pieces(np.zeros(y.shape), hinge.lower, hinge.upper)

    def expression(self, y: Array, u: Any) -> Any:
        cp = _cvxpy()
        return cp.pos(-cp.multiply(y, u))

    def row_formula(self) -> str:
        return "max(0, −y_i·u_i)"


def as_levels(name: str, given: Any) -> float | tuple[float, ...]:
    levels = as_settings(name, given)
    if levels.ndim > 1 or levels.size == 0 or not ((levels > 0) & (levels < 1)).all():
        raise InputError(
            f"{name} must be a number strictly between 0 and 1, or a list of such numbers, "
            f"got {given!r}."
        )
    return tuple(levels.tolist()) if levels.ndim else float(levels)


def _cvxpy() -> Any:
    import cvxpy

    return cvxpy
