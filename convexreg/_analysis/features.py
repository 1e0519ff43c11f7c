"""Finite feature maps that reproduce a kernel on the training rows, for standard errors.

A function is its features' part plus a remainder that vanishes on the rows. The remainder keeps
its prior variance, which is what makes a band widen away from the data.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from convexreg._analysis.parts import kernel_terms
from convexreg._gram.factors import Factor, PivotSearch
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import Array, Matrix, blocks
from convexreg.kernels.base import Kernel
from convexreg.kernels.nystrom import Projected

_FIRST_CANDIDATES = 1500
# Rows whose remainders, times their precisions, sum to less than this change no variance by more.
_NEGLIGIBLE = 1e-4


class Features(ABC):
    size: int
    has_remainder = False

    @abstractmethod
    def at(self, X: Matrix, term: int | None = None) -> Array:
        """The features of the whole function, or of one term of it."""


class Explicit(Features):
    def __init__(self, kernel: Kernel, width: int) -> None:
        self.terms = kernel_terms(kernel)
        self.size = int(sum(term.normal_form.feature_count(width) for term in self.terms))

    def at(self, X: Matrix, term: int | None = None) -> Array:
        own = [
            each.normal_form.feature_map(X) * (term in (None, k))
            for k, each in enumerate(self.terms)
        ]
        return np.hstack([np.zeros((X.shape[0], 0)), *own])


class OnPivots(Features):
    """The features of a low-rank factor. Only a Nyström kernel's leave no remainder."""

    def __init__(self, factor: Factor, *, has_remainder: bool) -> None:
        self.factor, self.size, self.has_remainder = factor, factor.rank, has_remainder

    def at(self, X: Matrix, term: int | None = None) -> Array:
        factor = self.factor
        if term is not None:
            factor = replace(factor, kernel=kernel_terms(factor.kernel)[term])
        return factor.at(Sites(X))


def features_for(kernel: Kernel, X: Matrix, precisions: Array) -> Features:
    """Explicit features if they are few, and else a factor with as many pivots as the rows need."""
    rows, width = X.shape
    if isinstance(kernel, Projected):
        factor = Factor.on_centres(kernel.kernel, kernel.centres, kernel.factor)
        return OnPivots(factor, has_remainder=False)
    if sum(term.normal_form.feature_count(width) for term in kernel_terms(kernel)) <= rows:
        return Explicit(kernel, width)
    search = PivotSearch(kernel, [Sites(X)], _FIRST_CANDIDATES)
    diagonal = kernel.diagonal(X) * (1 - 1e-11)
    missed = np.arange(rows)
    while True:
        factor = search.extend(missed)
        missed = np.setdiff1d(missed, search.tried)
        remainders = diagonal[missed]
        for part in blocks(len(missed), 1024):
            remainders[part] -= (factor.at(Sites(X[missed[part]])) ** 2).sum(axis=1)
        errors = precisions[missed] * remainders.clip(0)
        if errors.sum() <= _NEGLIGIBLE:
            return OnPivots(factor, has_remainder=True)
        missed = missed[errors > _NEGLIGIBLE / rows]
