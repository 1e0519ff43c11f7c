"""What solvers and certificates ask of a loss."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg._runtime.docstrings import shares_parameters

_ARGUMENTS = """
Parameters
----------
y : ndarray
    Targets. Solvers give them a column for each output.
u : ndarray, or a CVXPY expression for ``expression``
    The model's values, in the shape of y.
a : ndarray
    Slopes, in the shape of y.
"""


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


class Loss(ABC):
    """A convex function ℓ(y, u) of u, applied elementwise.

    Subclass it, with the five abstract methods, to give a new loss a rigorous certificate;
    ``check_loss`` tests them against each other. ``Custom`` needs only the CVXPY expression.
    A loss that also defines ``curvature`` gets Newton's method.

    Attributes
    ----------
    targets : {"real", "labels", "none"}
        What y holds: real numbers, which is the default, labels ±1, or nothing.
    strictly_convex : bool
        Whether ℓ is strictly convex in u, for the verdicts on existence and uniqueness.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import numpy as np
    >>> from scipy.special import xlogy
    >>> from convexreg import Problem, losses
    >>> class Exponential(losses.Loss):
    ...     targets, strictly_convex = "labels", True
    ...     def value(self, y, u): return np.exp(-y * u)
    ...     def subdifferential(self, y, u): return -y * np.exp(-y * u), -y * np.exp(-y * u)
    ...     def curvature(self, y, u): return np.exp(-y * u)
    ...     def conjugate(self, y, a): return xlogy(-y * a, -y * a) + y * a
    ...     def slopes(self, y): return np.where(y > 0, -np.inf, 0), np.where(y > 0, 0, np.inf)
    ...     def expression(self, y, u): return cp.exp(-cp.multiply(y, u))
    >>> losses.check_loss(Exponential())
    >>> solution = Problem([0, 1, 2], [1, -1, 1], loss=Exponential(), kernel=None).solve()
    >>> solution.solver, solution.certificate.rigorous, solution.offset_coef.round(4)
    ('native', True, array([0.3466]))
    """

    #: What y holds: real numbers, labels ±1, the classes 0, 1, ..., or nothing.
    targets: ClassVar[Literal["real", "labels", "classes", "none"]] = "real"
    strictly_convex: ClassVar[bool] = False
    #: What u stands for: y itself or a score, the logarithm of y's mean, or a class's log-odds.
    link: ClassVar[Literal["identity", "log", "logit"]] = "identity"
    #: False where the conjugate is a numerical estimate.
    exact_conjugate: ClassVar[bool] = True
    #: False if it couples the outputs of a row. Its values and gaps then count by their row's sum.
    separable: ClassVar[bool] = True
    #: How a free offset can lower it without end, for the verdict that there is no minimizer.
    escape: ClassVar[str] = "an offset raises some margins and lowers none"
    #: Whether it has ``dual_pieces``, and whether it is (u − y)² itself.
    piecewise_quadratic: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def value(self, y: Array, u: Array) -> Array:
        """ℓ(y, u)."""

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        """The left and right derivatives of ℓ in u."""

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def conjugate(self, y: Array, a: Array) -> Array:
        """ℓ*(y, a) = sup over u of a·u − ℓ(y, u), for a within ``slopes``."""

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def slopes(self, y: Array) -> tuple[Array, Array]:
        """The limits of ℓ's slope as u → −∞ and +∞: the ends of the conjugate's domain."""

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def expression(self, y: Array, u: Any) -> Any:
        """ℓ(y, u) as an elementwise CVXPY expression of u."""

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        """ℓ(u) + ℓ*(a) − a·u, which is never negative, and 0 only if a is a subgradient at u."""
        return self.value(y, u) + self.conjugate(y, a) - a * u

    def gap_within(self, y: Array, u: Array, a: Array, error: Array) -> tuple[Array, Array]:
        """The Fenchel-Young gap at u, and its largest value within ``error`` of u."""
        gap, above, below = (self.fenchel_young_gap(y, at, a) for at in (u, u + error, u - error))
        return gap, np.maximum(above, below)

    @shares_parameters(_ARGUMENTS)
    def curvature(self, y: Array, u: Array) -> Array:
        """The second derivative of ℓ in u. Defining it declares the loss smooth."""
        raise NotImplementedError

    def largest_curvature(self, y: Array) -> float:
        return np.inf

    def dual_pieces(self, y: Array) -> Pieces:
        """The coefficients of the conjugate, for a piecewise-quadratic loss."""
        raise NotImplementedError

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        """ℓ*(y, a) as a CVXPY expression of a, or None if there is none."""
        return None

    @property
    def smooth(self) -> bool:
        return type(self).curvature is not Loss.curvature

    @property
    def has_native_solver(self) -> bool:
        return self.piecewise_quadratic or self.smooth

    @shares_parameters(_ARGUMENTS)
    def mean(self, u: Array) -> Array:
        """What a model's values stand for, on the scale of y: u itself, unless there is a link."""
        return u

    def read_targets(self, y: Array, rows: Array) -> Array:
        """y as the other methods take it, or an error that names one of the ``rows``."""
        return y

    def require_sound(self, y: Array) -> None:
        """Refuse targets on which the loss is not what it claims to be."""
        return

    def output_order(self, outputs: int) -> Array:
        """The outputs from the lowest curve to the highest."""
        return np.arange(outputs)

    def row_formula(self) -> str:
        return f"{type(self).__name__}(y_i, u_i)"

    def outputs_per_target(self) -> int | None:
        """How many models the loss fits to each target, if it adds an axis."""
        return None

    def for_output(self, index: int) -> "Loss":
        """The loss of one output."""
        return self
