"""Low-rank factors of a smooth kernel, exact to rounding at the sites that they were made for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scipy import linalg

from convexreg._formulas.formula import BLOCK_ENTRIES
from convexreg._gram.sites import Sites, Term
from convexreg._gram.summands import Summand, summands
from convexreg._linalg.cholesky import pivoted_cholesky_of
from convexreg._runtime.arrays import EPS, Array, Matrix, blocks
from convexreg._runtime.memory import counted, require_memory
from convexreg._runtime.spans import split_into
from convexreg.kernels.base import Kernel, Scaled
from convexreg.kernels.nystrom import Projected

# Pivots are sought among this many new sites at first. One column's Gaussian needs a few dozen.
_FIRST_TRIED = 128
# A site is covered if this share of its K(x, x), for each pivot, is left. Rounding leaves less.
_UNCOVERED = 16 * EPS
# Each pass multiplies the rank or nearly ends the search, so only rounding can take this many.
_MOST_PASSES = 12
# A triangular solve is efficient from this many right-hand sides.
_FEWEST_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Factor:
    """Features F(x) with F(x)·F(z) = K(x, z): the coordinates in the span of some pivots."""

    kernel: Kernel
    #: The pivots, in groups of one kind.
    pivots: tuple[Sites, ...]
    #: For each step of the elimination, its pivot's position among ``pivots``.
    order: Array | slice
    #: The Cholesky factor of the pivots' Gram matrix.
    triangle: Array

    @classmethod
    def on_centres(cls, kernel: Kernel, centres: Matrix, triangle: Array) -> "Factor":
        """The factor whose pivots are values at these points, in the order of ``triangle``."""
        return cls(kernel, (Sites(centres),), slice(None), triangle)

    @property
    def rank(self) -> int:
        return len(self.triangle)

    def at(self, sites: Sites) -> Array:
        """The features' values or derivatives, a row for each site."""
        features = np.empty((len(sites), self.rank))
        if not self.rank:
            return features
        for rows in blocks(len(sites), max(BLOCK_ENTRIES // self.rank, _FEWEST_ROWS)):
            gram = _gram(self.kernel, [sites.take(rows)], self.pivots)[:, self.order]
            solved = linalg.solve_triangular(
                self.triangle, gram.T, lower=True, overwrite_b=True, check_finite=False
            )
            features[rows] = solved.T
        return features

    def uncovered(self, diagonal: Array, features: Array) -> Array:
        """The sites whose K(x, x) is not reproduced, to rounding, by their ``features``."""
        left = diagonal - np.einsum("ij,ij->i", features, features)
        return np.flatnonzero(np.abs(left) > _UNCOVERED * (16 + self.rank) * diagonal)

    def terms(self, theta: Array) -> tuple[Term, ...]:
        """The function F(x)·θ, as kernel terms on the pivots."""
        coef = np.zeros(theta.shape)
        if self.rank:
            coef[self.order] = linalg.solve_triangular(self.triangle, theta, "T", lower=True)
        parts = split_into(coef, map(len, self.pivots))
        return tuple(Term(self.kernel, *pair) for pair in zip(self.pivots, parts, strict=True))


class _NystromFactor(Factor):
    """The factor on a Nyström kernel's centres. ``kernel`` is the one that it approximates."""

    @classmethod
    def of(cls, kernel: Kernel, width: int) -> Factor | None:
        match summands(kernel, width):
            case [Summand(weight, Projected() as base, columns)] if columns == tuple(range(width)):
                triangle = math.sqrt(weight) * base.factor
                return cls.on_centres(Scaled(base.kernel, weight), base.centres, triangle)
        return None

    def uncovered(self, diagonal: Array, features: Array) -> Array:
        return np.zeros(0, np.intp)


def factorize(
    kernel: Kernel, groups: Sequence[Sites], most_rank: float = math.inf
) -> tuple[Factor, Array] | None:
    """A factor that reproduces K at these sites to rounding, and its features there.

    None if its rank would exceed ``most_rank``.
    """
    known = _NystromFactor.of(kernel, groups[0].points.shape[1])
    if known is not None:
        return (known, _features(known, groups)) if known.rank <= most_rank else None
    diagonal = np.concatenate([sites.diagonal(kernel) for sites in groups])
    search = PivotSearch(kernel, groups, _FIRST_TRIED)
    missed = np.flatnonzero(diagonal > 0)
    for _ in range(_MOST_PASSES):
        factor = search.extend(missed)
        if factor.rank > most_rank:
            return None
        features = _features(factor, groups)
        missed = np.setdiff1d(factor.uncovered(diagonal, features), search.tried)
        if not len(missed):
            break
    return factor, features


class PivotSearch:
    """Pivoted Cholesky on a random sample of the sites, which grows by those that it misses.

    The work is in matrix products, and is proportional to sites × rank². Sites are numbered
    through all the groups.
    """

    def __init__(self, kernel: Kernel, groups: Sequence[Sites], fewest: int) -> None:
        self.kernel, self.groups, self.fewest = kernel, groups, fewest
        #: The sample so far.
        self.tried = np.zeros(0, np.intp)
        self._rank = 0
        self._random = np.random.default_rng(0)

    def extend(self, missed: Array) -> Factor:
        """Add at least ``fewest`` of these sites to the sample, and give the sample's factor."""
        drawn = self._random.permutation(missed)[: max(self.fewest, 3 * self._rank)]
        self.tried = np.union1d(self.tried, drawn)
        count = len(self.tried)
        require_memory(24.0 * count**2, f"Factoring {self.kernel!r} on {count:,} rows")
        lower, kept = np.zeros((0, 0)), self.tried
        if count:
            sample = self._chosen(self.tried)
            lower, kept = pivoted_cholesky_of(_gram(self.kernel, sample, sample), EPS)
        self._rank = len(kept)
        pivots = self._chosen(self.tried[np.sort(kept)])
        return Factor(self.kernel, pivots, kept.argsort().argsort(), lower[kept])

    def _chosen(self, rising: Array) -> tuple[Sites, ...]:
        starts = list(accumulate(map(len, self.groups), initial=0))[:-1]
        parts = np.split(rising, np.searchsorted(rising, starts[1:]))
        triples = zip(self.groups, parts, starts, strict=True)
        return tuple(sites.take(part - start) for sites, part, start in triples)


def _features(factor: Factor, groups: Sequence[Sites]) -> Array:
    count = sum(map(len, groups))
    what = f"Holding {factor.rank:,} features of {count:,} rows"
    require_memory(16.0 * factor.rank * count, what)
    return counted(np.vstack([factor.at(sites) for sites in groups]))


def _gram(kernel: Kernel, left: Sequence[Sites], right: Sequence[Sites]) -> Array:
    parts = [[a.gram(kernel, b) for b in right if len(b)] for a in left if len(a)]
    return parts[0][0] if len(parts) == len(parts[0]) == 1 else np.block(parts)
