"""A function f + g written out in its terms."""

from dataclasses import dataclass

import numpy as np

from convexreg._runtime.arrays import Array
from convexreg.kernels.base import Kernel
from convexreg.kernels.sites import Sites
from convexreg.offsets.spaces import Space


@dataclass(frozen=True, eq=False)
class Term:
    """Σ coef_j K(sites_j, ·), with one column of ``coef`` for each output."""

    kernel: Kernel
    sites: Sites
    coef: Array

    @classmethod
    def compact(cls, kernel: Kernel, sites: Sites, coef: Array) -> "Term":
        """The term with only the sites that it needs."""
        used = np.flatnonzero(coef.any(axis=1))
        if len(used) < len(coef):
            sites, coef = sites.take(used), coef[used]
        if sites.partial.order:
            return cls(kernel, sites, coef)
        kernel, points, coef = kernel._expansion(sites.points, coef)
        return cls(kernel, Sites(points), coef)


@dataclass(frozen=True, eq=False)
class Expansion:
    """Kernel terms plus an offset, whose coefficients are in the space's own basis."""

    terms: tuple[Term, ...]
    space: Space
    offset: Array

    def at(self, sites: Sites) -> Array:
        """Values or derivatives: one row for each site and one column for each output."""
        values = self.space.at(sites) @ self.offset
        for term in self.terms:
            if len(term.sites) and len(sites):
                values += sites.apply(term.kernel, term.sites, term.coef)
        return values


@dataclass(frozen=True, eq=False)
class SharedExpansion(Expansion):
    """Many functions whose terms each feed some outputs, so that a site is visited once."""

    outputs: tuple[Array, ...]

    def at(self, sites: Sites) -> Array:
        values = (self.space.at(sites) @ self.offset).T.copy()
        for term, outputs in zip(self.terms, self.outputs, strict=True):
            if len(term.sites) and len(sites):
                values[outputs] += sites.apply(term.kernel, term.sites, term.coef).T
        return values.T
