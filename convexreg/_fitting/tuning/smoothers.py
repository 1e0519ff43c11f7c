"""Penalized weighted least squares, on the whole Gram matrix or on factors of it.

With A = K + W⁻¹, Q is the top left block of [[A, Ψ], [Ψ', 0]]⁻¹. The coefficients that fit a
target t are c = Q·t, and the fitted values are t − c/w. A criterion's differential is Σ G∘dK
for a symmetric G. It is handed over as G·R, where R is the identity for the whole matrix and the
factor F otherwise, so that factors never need an n × n array.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from convexreg._analysis.laplace import DualFactor, PrimalFactor
from convexreg._fitting.tuning.terms import Block, TunedTerm
from convexreg._linalg.cholesky import pivoted_cholesky_of
from convexreg._runtime.arrays import Array, blocks
from convexreg._runtime.spans import split_into
from convexreg._runtime.threads import parallel_map

# Rows in a strip of the Gram matrix, which stays in the CPU's cache while it is worked on.
_STRIP = 64
# Centres that the others span to this share of K(x, x) would only amplify rounding errors.
_DEPENDENT = 1e-12


class Smoother(ABC):
    #: ln det(I + W·K) + ln det(Ψ'A⁻¹Ψ).
    log_det: float

    @abstractmethod
    def times(self, M: Array) -> Array:
        """Q·M, where Q maps targets to the coefficients that fit them, and M is a matrix."""

    @property
    @abstractmethod
    def diagonal(self) -> Array:
        """The diagonal of Q, which is w·(1 − leverage)."""

    @property
    @abstractmethod
    def image(self) -> Array:
        """Q·R, where R is the identity for a whole Gram matrix, and else the factor F."""


class Covariance(ABC):
    """The Gram matrix K at one value of the tuned parameters θ."""

    @abstractmethod
    def smoother(self, weights: Array, basis: Array) -> Smoother: ...

    @abstractmethod
    def reduced(self, M: Array) -> Array:
        """M'·R, where R is the identity for a whole Gram matrix, and else the factor F."""

    @abstractmethod
    def gradient(self, GR: Array) -> Array:
        """The gradient in θ of Σ_ij G_ij·K_ij, given the product G·R, which it may overwrite."""


class GramCovariance(Covariance):
    """The lower triangle of K, in strips."""

    def __init__(self, terms: Sequence[TunedTerm], theta: Array, X: Array) -> None:
        self.size = len(theta)
        self.strips = blocks(len(X), _STRIP)[::-1]  # The longest first, to balance the threads.
        self.blocks = parallel_map(
            lambda rows: [term.between(theta, X[rows], X[: rows.stop]) for term in terms],
            self.strips,
        )

    def smoother(self, weights: Array, basis: Array) -> Smoother:
        root = np.sqrt(weights)

        def system() -> Array:
            matrix = np.zeros((len(root), len(root)), order="F")
            for rows, parts in zip(self.strips, self.blocks, strict=True):
                strip = _total(parts)
                strip *= root[rows, None]
                np.multiply(strip, root[: rows.stop], out=matrix.T[rows, : rows.stop])
            matrix[np.diag_indices(len(root))] += 1
            return matrix

        return _GramSmoother(DualFactor(system, root, basis))

    def reduced(self, M: Array) -> Array:
        return M.T

    def gradient(self, GR: Array) -> Array:
        def of_strip(number: int) -> Array:
            rows, total = self.strips[number], np.zeros(self.size)
            G = GR[rows, : rows.stop]
            G[:, rows] /= 2
            for block in self.blocks[number]:
                block.add_gradient(total, G)
            return total

        return 2 * np.sum(parallel_map(of_strip, range(len(self.strips))), axis=0)


class _GramSmoother(Smoother):
    def __init__(self, factor: DualFactor) -> None:
        self.factor = factor
        self.log_det = factor.log_det

    def times(self, M: Array) -> Array:
        return self.factor.times(M)

    @property
    def diagonal(self) -> Array:
        return self.image.diagonal().copy()

    @cached_property
    def image(self) -> Array:
        free, root = self.factor.free, self.factor.root
        Q = linalg.lapack.dpotri(self.factor.upper)[0].T
        for rows in blocks(len(Q), _STRIP):
            strip = Q[rows, : rows.stop]
            strip[:, rows] += np.tril(strip[:, rows], -1).T
            strip -= free[rows] @ free[: rows.stop].T
            strip *= root[rows]
            strip *= root[: rows.stop].T
            Q[: rows.start, rows] = strip[:, : rows.start].T
        return Q


class LowRankCovariance(Covariance):
    """K = F·F', with each term projected on centres of its own."""

    def __init__(
        self, terms: Sequence[TunedTerm], theta: Array, X: Array, centres: Sequence[Array]
    ) -> None:
        self.size = len(theta)
        pairs = list(zip(terms, centres, strict=True))
        self.parts = parallel_map(lambda pair: _Projection(pair[0], theta, X, pair[1]), pairs)
        self.factor = np.hstack([part.features for part in self.parts])

    def smoother(self, weights: Array, basis: Array) -> Smoother:
        return _LowRankSmoother(self.factor, weights, basis)

    def reduced(self, M: Array) -> Array:
        return M.T @ self.factor

    def gradient(self, GR: Array) -> Array:
        total = np.zeros(self.size)
        ranks = [len(part.inverse) for part in self.parts]
        for part, GF in zip(self.parts, split_into(GR, ranks, axis=1), strict=True):
            # K = B·C⁻¹·B' has the differential dB·A' + A·dB' − A·dC·A', for A = B·C⁻¹.
            GA = GF @ part.inverse
            part.sections.add_gradient(total, 2 * GA)
            part.own.add_gradient(total, -part.inverse.T @ (part.features.T @ GA))
        return total


class _Projection:
    def __init__(self, term: TunedTerm, theta: Array, X: Array, centres: Array) -> None:
        factor, pivots = pivoted_cholesky_of(
            term.between(theta, centres, centres).values, _DEPENDENT
        )
        centres = centres[pivots]
        self.own = term.between(theta, centres, centres)
        self.sections = term.between(theta, X, centres)
        root = np.sqrt(self.own.amplitude)
        self.inverse = linalg.solve_triangular(
            root * factor[pivots], np.eye(len(pivots)), lower=True
        )
        self.features = self.sections.values @ (self.own.amplitude * self.inverse.T)


class _LowRankSmoother(Smoother):
    """The smoother of K = F·F', by a Cholesky factor of D'·W·D + diag(I, 0), where D = [F, Ψ]."""

    def __init__(self, factor: Array, weights: Array, basis: Array) -> None:
        self.root = np.sqrt(weights)[:, None]
        self.rank = factor.shape[1]
        self.design = np.hstack([factor, basis])
        self.design *= self.root
        penalized = np.repeat([1.0, 0.0], [self.rank, basis.shape[1]])
        self.factor = PrimalFactor(self.design.T @ self.design, penalized)
        self.log_det = self.factor.log_det

    def times(self, M: Array) -> Array:
        M = self.root * M
        fitted = self.design @ self.factor.solve(self.design.T @ M)
        return self.root * (M - fitted)

    @cached_property
    def _solved(self) -> Array:
        return self.design @ self.factor.solve(np.eye(self.design.shape[1]))

    @property
    def diagonal(self) -> Array:
        return self.root[:, 0] ** 2 * (1 - np.einsum("ij,ij->i", self._solved, self.design))

    @property
    def image(self) -> Array:
        return self.root * self._solved[:, : self.rank]


def _total(parts: Sequence[Block]) -> Array:
    total = parts[0].amplitude * parts[0].values
    for part in parts[1:]:
        total += part.amplitude * part.values
    return total
