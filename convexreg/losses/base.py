"""What solvers and certificates ask of a loss."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

from convexreg._runtime.arrays import Array


class Loss(ABC):
    """A convex function ℓ(y, u) of u, applied elementwise.

    Subclass it, with the five abstract methods, to give a new loss a rigorous certificate;
    ``check_loss`` tests them against each other. ``Custom`` needs only the CVXPY expression.
    """

    #: What y holds: real numbers, labels ±1, or nothing.
    targets: ClassVar[Literal["real", "labels", "none"]] = "real"
    strictly_convex: ClassVar[bool] = False
    #: False where the conjugate is a numerical estimate.
    exact_conjugate: ClassVar[bool] = True

    @abstractmethod
    def value(self, y: Array, u: Array) -> Array:
        """ℓ(y, u)."""

    @abstractmethod
    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        """The left and right derivatives of ℓ in u."""

    @abstractmethod
    def conjugate(self, y: Array, a: Array) -> Array:
        """ℓ*(y, a) = sup over u of a·u − ℓ(y, u), for a within ``slopes``."""

    @abstractmethod
    def slopes(self, y: Array) -> tuple[Array, Array]:
        """The limits of ℓ's slope as u → −∞ and +∞: the ends of the conjugate's domain."""

    @abstractmethod
    def expression(self, y: Array, u: Any) -> Any:
        """ℓ(y, u) as an elementwise CVXPY expression of u."""

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        """ℓ(u) + ℓ*(a) − a·u, which is never negative, and 0 only if a is a subgradient at u."""
        return self.value(y, u) + self.conjugate(y, a) - a * u

    def row_formula(self) -> str:
        return f"{type(self).__name__}(y_i, u_i)"

    def outputs_per_target(self) -> int | None:
        """How many models the loss fits to each target, if it adds an axis."""
        return None

    def for_output(self, index: int) -> "Loss":
        """The loss of one output."""
        return self
