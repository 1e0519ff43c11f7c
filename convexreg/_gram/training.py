"""The Gram matrix of a problem's training rows and its constraints' sites, with its rounding."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from convexreg._gram.joint import JointGram
from convexreg._gram.operator import Gram
from convexreg._gram.section_sums import SectionSum, split_cubics
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import EPS, Array


@dataclass(frozen=True, eq=False)
class TrainingGram(JointGram):
    """K over the training rows and then the constraints' sites.

    The block of the training rows is a ``Gram``, so its products use the compiled loops.
    """

    rows: Gram = field(kw_only=True)

    @classmethod
    def of(cls, rows: Gram, others: Iterable[Sites]) -> "TrainingGram":
        return cls(rows.kernel, (rows.sites, *others), rows=rows)

    @cached_property
    def norms(self) -> Array:
        """A bound on the norm of each site's functional."""
        squares = [np.maximum(sites.diagonal(self.kernel), 0.0) for sites in self.sites[1:]]
        return np.concatenate([self.rows.norms, *map(np.sqrt, squares)])

    def rounding_scale(self, coef: Array) -> Array:
        """An estimate of the rounding error in each entry of K @ coef, in units of EPS."""
        splines = self._splines(coef)
        if splines is not None:
            return np.vstack([splines.rounding_scale(sites) for sites in self.sites])
        formula, sizes = self.kernel.normal_form, np.abs(coef)
        cancelled = np.zeros(len(self))
        for sites, span in zip(self.sites, self.spans, strict=True):
            cancelled[span] = formula.cancelled_norm(sites.points, coef[span], sites.partial)
        total = np.maximum((self.norms + cancelled) @ sizes, self._entry_errors(sizes))
        terms = np.outer(self.norms, total)
        # Between the constraints' sites, terms cancel on both sides of K.
        added = slice(self.rows.size, None)
        terms[added] += np.outer(cancelled[added], cancelled[added] @ sizes[added])
        return terms

    def square(self, coef: Array) -> float:
        """An upper bound on coef' K coef, summed over outputs, that allows for rounding."""
        splines = self._splines(coef)
        if splines is not None:
            return splines.square()
        sizes = self.norms[:, None] * np.abs(coef)
        if self.rows.rank <= 4 * self.rows.size and len(self.sites) == 1:
            # Explicit features square the rounding error along with the norm. That is worth more
            # of them than ``has_few_features`` allows, since they are summed and never held.
            weights = self.kernel.normal_form.feature_weights(self.rows.X, coef)
            return float(((np.linalg.norm(weights, axis=0) + EPS * sizes.sum(axis=0)) ** 2).sum())
        total = np.maximum(sizes.sum(axis=0), self._entry_errors(np.abs(coef)))
        rounding = EPS * total @ np.linalg.norm(sizes, axis=0)
        return max(float((coef * (self @ coef)).sum()), 0.0) + float(rounding)

    def merged(self, coef: Array) -> Array:
        """The same function, with the coefficients of equal rows added up on the first of them."""
        size = self.rows.size
        merged = np.vstack([np.zeros(coef[:size].shape), coef[size:]])
        np.add.at(merged, self.rows.first_equal, coef[:size])
        return merged

    def _product(self, coef: Array) -> Array:
        values = np.zeros(coef.shape)
        values[self.spans[0]] = self.rows @ coef[self.spans[0]]
        if len(self.sites) > 1:
            of_rows, *others = self.terms(coef)
            self._add_term(values, of_rows, first_group=1)
            for term in others:
                self._add_term(values, term, first_group=0)
        return values

    def _entry_errors(self, sizes: Array) -> Array:
        """The effect of rounding errors in K's entries on K @ coef, in units of EPS.

        ``sizes`` is |coef|. The errors count as independent, so they add as a root sum of squares.
        """
        of_rows = self.rows.magnification
        of_sites = np.append(of_rows, np.full(len(self) - len(of_rows), of_rows.mean()))
        return np.linalg.norm((self.norms * of_sites)[:, None] * sizes, axis=0)

    def _splines(self, coef: Array) -> SectionSum | None:
        """The function as piecewise cubics, which lose no digits; None if it has other terms."""
        others = split_cubics(self.kernel, self.rows.X.shape[1])[1]
        return None if others else self._sections(coef)
