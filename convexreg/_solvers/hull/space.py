"""A hull as the solvers see it: members to move between, and the objective's slope among them.

The optimal objective J is convex in the kernel, with the derivative −lam·v'Kv towards a kernel K.
We call v'Kv the kernel's alignment: a member is optimal when no other is higher than it.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, cast

from convexreg._core.form import Form
from convexreg._core.regularizers import Learned
from convexreg._runtime.arrays import Array


def learned(form: Form) -> Learned:
    return cast(Learned, form.regularizer)


def hull_of(form: Form) -> Any:
    return learned(form).hull


class Slope(ABC):
    """The alignments of all members, for one dual point."""

    #: The largest alignment, as a guide; the certificate finds its own.
    largest: float

    @abstractmethod
    def columns(self, member: Any) -> Array:
        """K @ v for some kernels that span the members worth moving to from this one."""

    @abstractmethod
    def minimize(self, root: Array, target: Array, reward: float) -> tuple[Any, float]:
        """The member that minimizes ‖root·x − target‖² − reward·alignment, and its alignment.

        x holds its coordinates among the kernels of the last ``columns``.
        """

    @abstractmethod
    def reweighted(self, member: Any, power: float) -> Any:
        """The best member for a fixed function, if ``power`` is 1; a larger one goes further."""

    def with_best_atom(self, member: Any, share: float) -> Any:
        """The member moved towards the highest kernel; None if ``reweighted`` can reach that."""
        return None


class Space(ABC):
    def __init__(self, form: Form, tol: float) -> None:
        self.form, self.tol, self.hull = form, tol, hull_of(form)
        self.start = self.hull.first_member()

    def fixed(self, member: Any) -> Form:
        """The problem with this kernel alone."""
        return replace(self.form.with_kernel(member), regularizer=learned(self.form).inner)

    @abstractmethod
    def slope(self, coef: Array, accuracy: float) -> Slope:
        """The alignments for these coefficients, to within ``accuracy``."""

    @abstractmethod
    def blend(self, first: Any, second: Any, share: float) -> Any:
        """(1 − share)·first + share·second."""

    @abstractmethod
    def pruned(self, member: Any, least: float) -> Any:
        """The member without its weights below ``least``; the same object if it has none."""
