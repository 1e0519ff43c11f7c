"""The standard form, and a candidate for its solution."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from convexreg._core.gram import Gram
from convexreg._core.offset_frame import OffsetFrame
from convexreg._runtime.arrays import EPS, Array
from convexreg.constraints.base import Rule
from convexreg.kernels.base import Kernel
from convexreg.kernels.hull import KernelSet
from convexreg.kernels.sites import Sites, Term
from convexreg.losses.base import Loss
from convexreg.offsets.expansion import Expansion


@dataclass(frozen=True, eq=False)
class Form:
    """A problem on its rows of positive weight."""

    loss: Loss
    #: Shape (rows, outputs).
    y: Array
    #: q, of shape (rows, 1).
    weights: Array
    #: Under ``max_norm`` this only scales the dual point; at the optimum it is the multiplier.
    lam: float
    #: Under a hull, the Gram matrix of the current member.
    gram: Gram
    offset: OffsetFrame
    #: shift = diagonal_shift·K(x, x).
    diagonal_shift: float = 0.0
    constraints: tuple[Rule, ...] = ()
    max_norm: float | None = None
    hull: KernelSet | None = None
    #: How far K may be from semidefinite, per entry; above EPS, certificates are not rigorous.
    noise: float = EPS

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
        return self.diagonal_shift and self.diagonal_shift * self.gram.diagonal[:, None]

    @property
    def dual_scale(self) -> Array:
        """v = −dual_scale·a."""
        return self.weights / (2 * self.lam)

    @cached_property
    def sites(self) -> tuple[Sites, ...]:
        return Sites(self.gram.X), *(rule.sites for rule in self.constraints)

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of c that belong to each of ``sites``."""
        return [slice(*ends) for ends in pairwise(accumulate(map(len, self.sites), initial=0))]

    @cached_property
    def norms(self) -> Array:
        """A bound on the norm of each site's kernel section."""
        squares = [np.maximum(sites.diagonal(self.kernel), 0.0) for sites in self.sites[1:]]
        return np.concatenate([self.gram.norms, *map(np.sqrt, squares)])

    def apply(self, coef: Array) -> Array:
        """K @ coef over all the sites."""
        values = np.zeros(coef.shape)
        values[: self.rows] = self.gram @ coef[: self.rows]
        for index, term in enumerate(self._terms(coef) if self.constraints else ()):
            for sites, span in list(zip(self.sites, self.spans, strict=True))[index == 0 :]:
                values[span] += sites.apply(term.kernel, term.sites, term.coef)
        return values

    def rounding_scale(self, coef: Array) -> Array:
        """For each entry of K @ coef, the size of the terms whose rounding errors it collects."""
        hidden, sizes, added = np.zeros(self.size), np.abs(coef), slice(self.rows, None)
        for sites, span in zip(self.sites, self.spans, strict=True):
            hidden[span] = self.kernel.cancelled_norm(sites.points, coef[span], sites.partial)
        terms = np.outer(self.norms, (self.norms + hidden) @ sizes)
        # Between the rules' sites, both sides of K go through the hidden terms.
        terms[added] += np.outer(hidden[added], hidden[added] @ sizes[added])
        return terms

    def square(self, coef: Array) -> float:
        """An upper bound on coef' K coef, summed over outputs, that allows for rounding."""
        sizes = self.norms[:, None] * np.abs(coef)
        if self.gram.rank <= 4 * self.rows and not self.constraints:
            # Explicit features square the rounding error along with the norm.
            norms = np.linalg.norm(self.kernel.feature_weights(self.gram.X, coef), axis=0)
            return float(((norms + EPS * sizes.sum(axis=0)) ** 2).sum())
        rounding = EPS * sizes.sum(axis=0) @ np.linalg.norm(sizes, axis=0)
        return max(float((coef * self.apply(coef)).sum()), 0.0) + float(rounding)

    def function(self, coef: Array, offset: Array) -> Expansion:
        return Expansion(self._terms(coef), self.offset.bound.space, offset)

    def expand(self, dual: Array, multipliers: tuple[Array, ...]) -> Array:
        """The kernel coefficients, over all the sites, that a dual point stands for."""
        pulls = [rule.pull(each) for rule, each in zip(self.constraints, multipliers, strict=True)]
        return np.vstack([dual, *(pull / (-2 * self.lam) for pull in pulls)])

    def parts(self) -> list["Form"]:
        """Independent problems: one for each output, unless rules tie the outputs together."""
        if self.constraints or self.outputs == 1:
            return [self]
        losses = map(self.loss.for_output, range(self.outputs))
        return [replace(self, loss=loss, y=self.y[:, [t]]) for t, loss in enumerate(losses)]

    def with_kernel(self, kernel: Kernel) -> "Form":
        return replace(self, gram=Gram.of(kernel, self.gram.X))

    def with_constraints(self, rules: tuple[Rule, ...]) -> "Form":
        bound = self.offset.bound
        basis = np.vstack(
            [self.offset.basis[: self.rows], *(bound.space.at(r.sites) for r in rules)]
        )
        return replace(
            self, constraints=rules, offset=OffsetFrame.of(bound, basis, self.weights[:, 0])
        )

    def _terms(self, coef: Array) -> tuple[Term, ...]:
        pairs = zip(self.sites, self.spans, strict=True)
        return tuple(Term.compact(self.kernel, sites, coef[span]) for sites, span in pairs)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model and a dual point. Neither is trusted."""

    #: The form with what the solver chose: a hull's member, a shape's places, Ivanov's lam.
    form: Form
    coef: Array
    offset: Array
    #: v on the training rows, and each rule's multipliers.
    dual: Array
    multipliers: tuple[Array, ...] = ()
    #: (objective, relative gap) after each round of a solver that learns the kernel.
    history: tuple[tuple[float, float], ...] = ()

    @classmethod
    def from_dual(
        cls, form: Form, dual: Array, beta: Array, multipliers: tuple[Array, ...] = ()
    ) -> "Candidate":
        """The model that the representer theorem builds from a dual point."""
        coef = form.expand(dual, multipliers)
        return cls(form, coef, form.offset.coefficients(beta, coef), dual, multipliers)

    @classmethod
    def zero(cls, form: Form) -> "Candidate":
        beta = np.zeros((form.offset.free.shape[1], form.outputs))
        multipliers = tuple(np.zeros(len(rule.bound)) for rule in form.constraints)
        return cls.from_dual(form, np.zeros(form.y.shape), beta, multipliers)

    @property
    def function(self) -> Expansion:
        return self.form.function(self.coef, self.offset)

    def with_dual_of(self, other: "Candidate") -> "Candidate":
        """This model with another's dual point, whose rules may have gained sites."""
        form = replace(other.form, gram=self.form.gram)
        if self.coef[form.rows :].any():  # Its own terms sit on sites that the other may lack.
            return self
        coef = np.pad(self.coef[: form.rows], ((0, form.size - form.rows), (0, 0)))
        return Candidate(form, coef, self.offset, other.dual, other.multipliers)

    def is_finite(self) -> bool:
        arrays = self.coef, self.offset, self.dual, *self.multipliers
        return all(math.isfinite(float(np.abs(a).max(initial=0.0)) * 1e150) for a in arrays)
