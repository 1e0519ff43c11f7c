"""A function f + g written out in its terms."""

from dataclasses import dataclass
from functools import cached_property

from convexreg._runtime.arrays import Array
from convexreg.kernels.section_sums import SectionSum
from convexreg.kernels.sites import INTEGRAL, Sites, Term
from convexreg.offsets.spaces import Space


@dataclass(frozen=True, eq=False)
class Expansion:
    """Kernel terms plus an offset, whose coefficients are in the space's own basis."""

    terms: tuple[Term, ...]
    space: Space
    offset: Array

    def at(self, sites: Sites) -> Array:
        """Values or derivatives: one row for each site and one column for each output."""
        values = self.space.at(sites) @ self.offset
        if self._sections and sites.partial != INTEGRAL:
            return values + self._sections.at(sites)
        for term in self.terms:
            if len(term.sites) and len(sites):
                values += sites.apply(term.kernel, term.sites, term.coef)
        return values

    @cached_property
    def _sections(self) -> SectionSum | None:
        return SectionSum.of(self.terms)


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
