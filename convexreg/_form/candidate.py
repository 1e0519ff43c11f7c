"""What a solver hands to the judge: plain numbers, none of which is trusted."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg._form.form import Form
from convexreg._runtime.arrays import LARGEST, Array
from convexreg.kernels.base import Kernel


@dataclass(frozen=True, eq=False)
class Candidate:
    coef: Array
    offset: Array
    #: v on the training rows, and each rule's multipliers.
    dual: Array
    multipliers: tuple[Array, ...]
    #: The solver's choices, which count only where the problem leaves them open: the multiplier
    #: of a bound on the norm, a hull's member, and the points at which each shape is imposed.
    lam: float
    kernel: Kernel
    selections: tuple[Any, ...]
    #: (objective, relative gap) after each round of a solver that learns the kernel.
    history: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(
        cls,
        form: Form,
        coef: Array,
        offset: Array,
        dual: Array,
        multipliers: tuple[Array, ...] = (),
    ) -> "Candidate":
        return cls(coef, offset, dual, multipliers, form.lam, form.kernel, form.selections)

    @classmethod
    def from_dual(
        cls, form: Form, dual: Array, beta: Array, multipliers: tuple[Array, ...] = ()
    ) -> "Candidate":
        """The model that the representer theorem builds from a dual point."""
        coef = form.expand(dual, multipliers)
        return cls.of(form, coef, form.offset.coefficients(beta, coef), dual, multipliers)

    @classmethod
    def zero(cls, form: Form) -> "Candidate":
        beta = np.zeros((form.offset.free.shape[1], form.outputs))
        multipliers = tuple(np.zeros(len(rule.bound)) for rule in form.constraints)
        return cls.from_dual(form, np.zeros(form.y.shape), beta, multipliers)

    def completed(self, declared: Form) -> Form:
        """The declared form with this candidate's choices; ``InputError`` if one is not allowed."""
        form = declared.selecting(self.selections)
        regularizer = declared.regularizer
        if regularizer.learns_kernel and self.kernel is not form.kernel:
            form = form.with_kernel(regularizer.member(self.kernel))
        chosen = regularizer.with_multiplier(self.lam)
        return form if chosen is regularizer else replace(form, regularizer=chosen)

    def with_dual_of(self, other: "Candidate") -> "Candidate":
        """This model with the dual point of ``other``, whose constraints may have more sites."""
        rows = len(self.dual)
        if self.coef[rows:].any():  # Its own terms sit on sites that the other may lack.
            return self
        coef = np.pad(self.coef[:rows], ((0, len(other.coef) - rows), (0, 0)))
        return replace(other, coef=coef, offset=self.offset, kernel=self.kernel)

    def within_radius(self, form: Form) -> "Candidate":
        """The candidate, with f scaled down if ‖f‖ exceeds the form's ``max_norm``."""
        radius = form.regularizer.radius
        if radius == math.inf or not self.is_finite():
            return self
        norm = math.sqrt(form.joint.square(self.coef))
        return replace(self, coef=self.coef * (radius / max(norm, radius)))

    def is_finite(self) -> bool:
        """Whether every entry is finite, and small enough not to overflow in the judge."""
        arrays = self.coef, self.offset, self.dual, *self.multipliers
        return all(math.isfinite(float(np.abs(a).max(initial=0.0)) * LARGEST) for a in arrays)
