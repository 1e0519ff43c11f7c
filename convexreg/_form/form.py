"""The standard form: observations, a loss, a regularizer and constraints.

Most of its members only read one of those four. Products with K are those of ``joint``.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._form.observations import Observations
from convexreg._form.offset_frame import OffsetFrame
from convexreg._form.regularizers import Regularizer
from convexreg._gram.operator import Gram
from convexreg._gram.sites import Sites
from convexreg._gram.training import TrainingGram
from convexreg._runtime.arrays import Array
from convexreg._shapes.rule import Rule
from convexreg.kernels.base import Kernel
from convexreg.losses.base import Loss
from convexreg.losses.hard import Hard
from convexreg.offsets.expansion import Expansion


@dataclass(frozen=True, eq=False)
class Form:
    observations: Observations
    loss: Loss
    regularizer: Regularizer
    constraints: tuple[Rule, ...] = ()

    @property
    def y(self) -> Array:
        return self.observations.y

    @property
    def weights(self) -> Array:
        return self.observations.weights

    @property
    def gram(self) -> Gram:
        return self.observations.gram

    @property
    def offset(self) -> OffsetFrame:
        return self.observations.offset

    @property
    def lam(self) -> float:
        return self.regularizer.lam

    @property
    def hard(self) -> Hard | None:
        """The loss if it is a hard constraint, as at lam = 0, and else None."""
        return self.loss if type(self.loss) is Hard else None

    @property
    def declared_loss(self) -> Loss:
        return self.hard.soft if self.hard else self.loss

    @property
    def rows(self) -> int:
        return len(self.y)

    @property
    def outputs(self) -> int:
        return int(self.y.shape[1])

    @property
    def size(self) -> int:
        """The number of kernel coefficients of each output."""
        return len(self.offset.basis)

    @property
    def kernel(self) -> Kernel:
        return self.gram.kernel

    @property
    def shift(self) -> Array | float:
        """SVDD's constant term of each fitted value. A reduction removes it for the solvers."""
        factor = self.observations.diagonal_shift
        return factor and factor * self.gram.diagonal[:, None]

    @property
    def dual_scale(self) -> Array:
        """q / (2·lam): a row's subgradient a has the dual coefficient v = −dual_scale·a."""
        return self.weights / (2 * self.lam)

    @cached_property
    def joint(self) -> TrainingGram:
        """K over the training rows and then the constraints' sites."""
        return TrainingGram.of(self.gram, (rule.sites for rule in self.constraints))

    @property
    def sites(self) -> tuple[Sites, ...]:
        return self.joint.sites

    @property
    def spans(self) -> list[slice]:
        """For each group of ``sites``, its slice of the kernel coefficients."""
        return self.joint.spans

    @property
    def norms(self) -> Array:
        return self.joint.norms

    def function(self, coef: Array, offset: Array) -> Expansion:
        return Expansion(self.joint.terms(coef), self.offset.bound.space, offset)

    def expand(self, dual: Array, multipliers: tuple[Array, ...]) -> Array:
        """A dual point's kernel coefficients at all the sites, by the representer theorem."""
        pairs = zip(self.constraints, multipliers, strict=True)
        return np.vstack([dual, *(rule.adjoint(each) / (-2 * self.lam) for rule, each in pairs)])

    def parts(self) -> list["Form"]:
        """Independent problems: one for each output, unless the loss or a rule ties them."""
        if self.constraints or self.outputs == 1 or not self.loss.separable:
            return [self]
        return [
            replace(self.observing(y=self.y[:, [t]]), loss=self.loss.for_output(t))
            for t in range(self.outputs)
        ]

    def current(self) -> "Form":
        """The form at the values that its CVXPY Parameters have now."""
        rules = tuple(rule.current() for rule in self.constraints)
        return self if rules == self.constraints else replace(self, constraints=rules)

    def observing(self, **changes: Any) -> "Form":
        """The form with some fields of its ``observations`` replaced."""
        return replace(self, observations=replace(self.observations, **changes))

    def on_rows(self, rows: Array, y: Array, gram: Gram | None = None) -> "Form":
        """The form on some rows, with the targets y. The weights and lam are kept, and so is C."""
        return replace(self, observations=self.observations.on_rows(rows, y, gram))

    def with_lam(self, lam: float) -> "Form":
        """The form at another lam. At 0 it minimizes ‖f‖² subject to a loss of 0."""
        loss = self.declared_loss if lam else Hard(self.declared_loss)
        return Form(
            self.observations, loss, self.regularizer.with_lam(lam or 1.0), self.constraints
        )

    def with_kernel(self, kernel: Kernel) -> "Form":
        return self.observing(gram=self.gram.with_kernel(kernel))

    def with_constraints(self, rules: tuple[Rule, ...]) -> "Form":
        bound = self.offset.bound
        basis = [self.offset.basis[: self.rows], *(bound.space.at(rule.sites) for rule in rules)]
        frame = OffsetFrame.of(bound, np.vstack(basis), self.weights[:, 0])
        return replace(self.observing(offset=frame), constraints=rules)

    @property
    def selections(self) -> tuple[Any, ...]:
        """For each shape, the points at which it is imposed; None for a finite constraint."""
        return tuple(rule.selection for rule in self.constraints)

    def selecting(self, selections: tuple[Any, ...]) -> "Form":
        """The form with each shape imposed at the points that ``selections`` gives for it."""
        pairs = zip(self.constraints, selections, strict=True)
        rules = tuple(rule.selecting(selection) for rule, selection in pairs)
        return self if rules == self.constraints else self.with_constraints(rules)
