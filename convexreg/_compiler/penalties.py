"""From the way that a program uses its functions' norms to one regularizer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convexreg._compiler.affine import NotSeparable
from convexreg._compiler.reader import NormTerms
from convexreg._form.program.form import Unknown
from convexreg._form.regularizers import (
    FixedRegularizer,
    Ivanov,
    NormPenalty,
    Tikhonov,
)
from convexreg._runtime.arrays import Array
from convexreg.kernels.base import Zero


@dataclass(frozen=True, eq=False)
class Penalty:
    """A function of the joint norm, whose square is Σ_j shares[j]·‖f_j‖²."""

    terms: NormTerms
    shares: Array

    @classmethod
    def of(cls, unknowns: Sequence[Unknown], norms: Sequence[NormTerms]) -> "Penalty":
        with_kernel = np.array([has_kernel(unknown) for unknown in unknowns], bool)
        lams = np.array([terms.lam for terms in norms])
        for unknown, terms in zip(unknowns, norms, strict=True):
            if terms.weight or terms.radius < math.inf:
                others = [each for each in norms if each is not terms and each != NormTerms(0, 0)]
                _require_one_term(unknown, terms, alone=with_kernel.sum() == 1 and not others)
                return cls(terms, 1.0 * with_kernel)
        for unknown, lam in zip(unknowns, lams, strict=True):
            if has_kernel(unknown) and not lam > 0:
                raise NotSeparable(f"{unknown.name}.norm_squared is no term of the cost")
        # With the least lam as the unit, the joint norm bounds each function's own.
        lam = float(lams[with_kernel].min()) if with_kernel.any() else 1.0
        return cls(NormTerms(lam, 0.0), lams / lam)

    @property
    def is_squared(self) -> bool:
        """Whether it is lam·‖f‖², beside which the standard form can also penalize offsets."""
        return self.terms.lam > 0

    def of_functions(self, numbers: Array) -> "Penalty":
        """The squared penalty on some of the functions, in units of the least of their lams."""
        least = self.shares[numbers].min()
        return Penalty(NormTerms(self.terms.lam * least, 0.0), self.shares[numbers] / least)

    def regularizer(self, unit: float, typical_loss: float) -> FixedRegularizer:
        """The regularizer of the cost over ``unit``. A lam to be searched for is a first guess."""
        terms = self.terms
        if self.is_squared:
            return Tikhonov(terms.lam / unit)
        if terms.weight:
            weight = terms.weight / unit
            return NormPenalty(weight**2 / typical_loss, weight)
        return Ivanov(typical_loss / (16 * terms.radius**2), terms.radius)


def has_kernel(unknown: Unknown) -> bool:
    return unknown.space.kernel != Zero()


def _require_one_term(unknown: Unknown, terms: NormTerms, alone: bool) -> None:
    """Refuse a bounded or unsquared norm beside any other term in a norm.

    Such a norm is handled by a search for lam, and there is only one lam.
    """
    name, offset = unknown.name, unknown.space.offset
    if not (alone and has_kernel(unknown)):
        raise NotSeparable(f"{name}.norm is used beside another function's norm")
    if terms.lam or (terms.weight and terms.radius < math.inf):
        raise NotSeparable(f"the norm of {name} is used in two ways")
    if offset.root.size or offset.linear.any():
        raise NotSeparable(f"{name}.norm includes a penalty on its offset")
