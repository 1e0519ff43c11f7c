"""The posterior covariance of a table's model, kept without the targets.

It depends on the data only through each row's precision W, the curvature of its loss. Variances
here are in the kernel's units, in which a row's noise has the variance 1/W.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from convexreg._analysis.laplace import DualFactor, PrimalFactor, add_information, class_contrasts
from convexreg._analysis.parts import kernel_terms
from convexreg._gram.factors import Factor
from convexreg._gram.operator import Gram
from convexreg._linalg.cholesky import pivoted_cholesky_of
from convexreg._runtime.arrays import EPS, Array, blocks
from convexreg._runtime.memory import budget_bytes, require_memory
from convexreg.estimators._table.knots import spanning_knots
from convexreg.kernels import Kernel

_BLOCK_ROWS, _FEW_CENTRES = 1024, 300
# A posterior on features has about this many unknowns at most, over all the classes.
_MOST_UNKNOWNS = 6000
# A Nyström model's precisions are estimated from this many rows for each centre.
_ROWS_PER_CENTRE = 5
# The largest variance at a row, over that of its noise, for which pooled precisions are trusted.
_MOST_POOLED_VARIANCE = 0.5


class Whitened(NamedTuple):
    """One output's covariance between points: share·(K − explained'·explained) + added'·added."""

    share: float
    explained: Array
    added: Array


class Leverages(NamedTuple):
    #: 1 − H_ii for the hat matrix H.
    residual_shares: Array
    #: The prior variance at the row that the model's functions cannot express.
    remainders: Array


class TablePosterior(ABC):
    kernel: Kernel

    def __getstate__(self) -> dict[str, Any]:
        """Factors are large, and are computed again when they are needed."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    @abstractmethod
    def whitened(self, points: Array) -> Iterator[Whitened]:
        """The factors of the posterior covariance at these points, for each output in turn."""

    def variances(self, points: Array) -> Array:
        """The posterior variance of the first output at each point."""
        spanned, remainders = self._variance_parts(points)
        return spanned + remainders

    def centred_variances(self, points: Array, shares: Array) -> Array:
        """The posterior variances of f(x) less its mean under ``shares``, as (points, outputs)."""
        # The mean over many levels is about as certain as that over the commonest of them.
        heaviest = np.argsort(-shares)[:_BLOCK_ROWS]
        centre, shares = points[heaviest], shares[heaviest] / (shares[heaviest].sum() or 1.0)
        means = [(w.explained @ shares, w.added @ shares) for w in self.whitened(centre)]
        level = shares @ self.kernel.gram(centre, centre) @ shares
        variances = np.empty((len(points), len(means)))
        for rows in blocks(len(points), _BLOCK_ROWS):
            block = points[rows]
            prior = self.kernel.diagonal(block) - 2 * self.kernel.gram(block, centre) @ shares
            for output, (share, explained, added) in enumerate(self.whitened(block)):
                mean_explained, mean_added = means[output]
                remainders = prior + level - _squares(explained - mean_explained[:, None])
                spanned = _squares(added - mean_added[:, None])
                variances[rows, output] = share * remainders.clip(0) + spanned
        return variances

    def leverages(self, X: Array, precisions: Array, rows: Array) -> Leverages:
        """The leverages at some of the training rows X, for a model of one output."""
        variances, remainders = self._variance_parts(X[rows])
        return Leverages(1 - precisions[rows] * variances, remainders)

    def term_freedom(self) -> list[float]:
        """Each kernel term's degrees of freedom, if the terms have features of their own."""
        return []

    def _variance_parts(self, points: Array) -> tuple[Array, Array]:
        """The first output's variance within the span of the features, and beyond it."""
        spanned, remainders = np.empty((2, len(points)))
        for rows in blocks(len(points), _BLOCK_ROWS):
            _, explained, added = next(self.whitened(points[rows]))
            spanned[rows] = _squares(added)
            remainders[rows] = self.kernel.diagonal(points[rows]) - _squares(explained)
        return spanned, remainders.clip(0)


@dataclass(frozen=True, eq=False)
class ExactPosterior(TablePosterior):
    """One output, on all the rows."""

    kernel: Kernel
    points: Array
    precisions: Array

    def whitened(self, points: Array) -> Iterator[Whitened]:
        sections = _sections(self.kernel, points, self.points).T
        yield Whitened(1.0, *self._factor.whiten(sections, np.ones((len(points), 1))))

    def leverages(self, X: Array, precisions: Array, rows: Array) -> Leverages:
        return Leverages(self._factor.residual_shares()[rows], np.zeros(len(rows)))

    @cached_property
    def _factor(self) -> DualFactor:
        rows = len(self.points)
        require_memory(16.0 * rows**2, f"A standard error that rests on {rows:,} rows")
        root = np.sqrt(self.precisions)

        def system() -> Array:
            matrix = Gram.of(self.kernel, self.points).block(None, None).T
            matrix *= root
            matrix *= root[:, None]
            matrix[np.diag_indices(rows)] += 1
            return matrix

        return DualFactor(system, root, np.ones((rows, 1)))


class FeaturePosterior(TablePosterior):
    """On finitely many features and a constant. What they miss keeps its prior variance."""

    @property
    @abstractmethod
    def _features(self) -> list[Factor]: ...

    @abstractmethod
    def _information(self) -> Array:
        """D'·W·D for the design D."""

    def whitened(self, points: Array) -> Iterator[Whitened]:
        design = _design(self._features, points)
        functions = len(self._factor.lower) // design.shape[1]
        for mix in class_contrasts(functions + 1) if functions > 1 else np.ones((1, 1)):
            yield Whitened(float(mix @ mix), design[:, :-1].T, self._factor.whiten(design, mix))

    @cached_property
    def _factor(self) -> PrimalFactor:
        size = sum(each.rank for each in self._features)
        return PrimalFactor(self._information(), np.append(np.ones(size), 0.0))


@dataclass(frozen=True, eq=False)
class CentrePosterior(FeaturePosterior):
    """On the centres of a Nyström model, or on the rows of an exact one with several classes."""

    kernel: Kernel
    points: Array
    #: Of shape (points, functions, functions).
    precisions: Array

    @classmethod
    def pooling(
        cls, kernel: Kernel, centres: Array, X: Array, precisions: Array
    ) -> "CentrePosterior":
        """Each row's precision is moved to its nearest centre, which approximates D'·W·D."""
        sample = np.random.default_rng(0).permutation(len(X))[: _ROWS_PER_CENTRE * len(centres)]
        pooled = np.zeros((len(centres), *precisions.shape[1:]))
        norms = kernel.diagonal(centres)
        for block in blocks(len(sample), _BLOCK_ROWS):
            rows = sample[block]
            nearest = (_sections(kernel, X[rows], centres) - norms / 2).argmax(axis=1)
            np.add.at(pooled, nearest, precisions[rows])
        return cls(kernel, centres, pooled * (len(X) / len(sample)))

    def leverages(self, X: Array, precisions: Array, rows: Array) -> Leverages:
        """Pooling has moved each row away, so the variance at it is that of a row left out.

        It loses what isolated rows tell, and so overstates their variance. That excess counts as
        a remainder, which widens the row's interval and does not enlarge its residual.
        """
        variances, remainders = self._variance_parts(X[rows])
        trusted = np.minimum(variances, _MOST_POOLED_VARIANCE / precisions[rows])
        return Leverages(1 / (1 + precisions[rows] * trusted), remainders + variances - trusted)

    @cached_property
    def _features(self) -> list[Factor]:  # type: ignore[override]
        unknowns = min(_MOST_UNKNOWNS, math.sqrt(budget_bytes() / 40))
        most = int(unknowns / self.precisions.shape[1])
        candidates = np.random.default_rng(0).permutation(len(self.points))[: max(most, 1500)]
        centres = self.points[candidates]
        lower, pivots = pivoted_cholesky_of(self.kernel.gram(centres, centres), 4 * EPS)
        pivots = pivots[:most]
        return [Factor.on_centres(self.kernel, centres[pivots], lower[pivots, :most])]

    def _information(self) -> Array:
        return _information(self._features, self.points, self.precisions)


@dataclass(frozen=True, eq=False)
class KnotPosterior(FeaturePosterior):
    """On the knots of each term of an additive model."""

    kernel: Kernel
    knots: tuple[Array, ...]
    information: Array

    @classmethod
    def of_rows(cls, kernel: Kernel, X: Array, precisions: Array) -> "KnotPosterior | None":
        """The posterior from the training rows; None if many classes would make it too large."""
        knots = tuple(spanning_knots(term, X) for term in kernel_terms(kernel))
        functions = precisions.shape[1]
        if functions > 1 and functions * sum(map(len, knots)) > _MOST_UNKNOWNS / 2:
            return None
        return cls(kernel, knots, _information(_term_features(kernel, knots), X, precisions))

    def term_freedom(self) -> list[float]:
        sizes = [len(each) for each in self.knots]
        freedom = self._factor.freedom.reshape(-1, sum(sizes) + 1).sum(axis=0)
        return [float(each.sum()) for each in np.split(freedom, np.cumsum(sizes))[: len(sizes)]]

    @cached_property
    def _features(self) -> list[Factor]:  # type: ignore[override]
        return _term_features(self.kernel, self.knots)

    def _information(self) -> Array:
        return self.information


def _term_features(kernel: Kernel, knots: tuple[Array, ...]) -> list[Factor]:
    return [
        Factor.on_centres(term, points, linalg.cholesky(term.gram(points, points), lower=True))
        for term, points in zip(kernel_terms(kernel), knots, strict=True)
    ]


def _design(features: list[Factor], points: Array) -> Array:
    parts = []
    for each in features:
        sections = _sections(each.kernel, points, each.pivots[0].points).T
        parts.append(
            linalg.solve_triangular(each.triangle, sections, lower=True, check_finite=False).T
        )
    return np.hstack([*parts, np.ones((len(points), 1))])


def _sections(kernel: Kernel, points: Array, centres: Array) -> Array:
    """K(points, centres), by the compiled tiles where the matrix is large enough to repay them."""
    if len(centres) < _FEW_CENTRES:
        return kernel.gram(points, centres)
    rows, columns = np.split(np.arange(len(points) + len(centres)), [len(points)])
    return Gram.of(kernel, np.vstack([points, centres])).block(rows, columns)


def _information(features: list[Factor], X: Array, precisions: Array) -> Array:
    unknowns = precisions.shape[1] * (sum(each.rank for each in features) + 1)
    require_memory(24.0 * unknowns**2, f"A standard error with {unknowns:,} unknowns")
    total = np.zeros((unknowns, unknowns))
    for rows in blocks(len(X), 2 * _BLOCK_ROWS):
        add_information(total, _design(features, X[rows]), precisions[rows])
    return total


def _squares(columns: Array) -> Array:
    return np.einsum("ij,ij->j", columns, columns)
