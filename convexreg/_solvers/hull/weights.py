"""The weights of a finite hull."""

from dataclasses import dataclass, replace

import numpy as np

from convexreg._core.form import Form
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import fits
from convexreg._solvers.hull.simplex import simplex_minimum
from convexreg._solvers.hull.space import Slope, Space
from convexreg.kernels.finite_hull import Hull
from convexreg.kernels.mixture import Mixture, products, shares_distances


class Weights(Space):
    """Holds as many Gram matrices as a quarter of the budget allows, and streams the others."""

    def __init__(self, form: Form, tol: float) -> None:
        super().__init__(form, tol)
        assert isinstance(form.hull, Hull)
        self.hull, X, rows = form.hull, form.gram.X, form.rows
        held: list[int] = []
        for number, kernel in enumerate(self.hull.kernels):
            # Features, and large Gaussians, are as quick to compute as to read from memory.
            quick = 8 * kernel.feature_count(X.shape[1]) < rows or (
                rows > 700 and shares_distances(kernel)
            )
            if not (quick or form.constraints) and fits(32.0 * (len(held) + 1) * rows**2):
                held.append(number)
        self.held = np.array(held, dtype=np.intp)
        self.streamed = np.setdiff1d(np.arange(len(self.hull.kernels)), self.held)
        self.grams = np.empty((len(held), rows, rows))
        for gram, number in zip(self.grams, held, strict=True):
            gram[:] = Mixture((self.hull.kernels[number],), np.ones(1)).gram(X, X)

    def fixed(self, member: Mixture) -> Form:
        form = super().fixed(member)
        weights = member.weights[self.held]
        if weights.any():
            used = np.flatnonzero(weights)
            some = slice(None) if 4 * len(used) > len(weights) else used
            matrix = np.tensordot(weights[some], self.grams[some], 1)
            if member.weights[self.streamed].any():
                rest = tuple(member.components[k] for k in self.streamed)
                X = form.gram.X
                matrix += Mixture(rest, member.weights[self.streamed]).gram(X, X)
            form = replace(form, gram=form.gram.holding(matrix))
        return form

    def slope(self, coef: Array, accuracy: float) -> Slope:
        columns = np.empty((len(self.hull.kernels), *coef.shape))
        if self.held.size:
            columns[self.held] = (self.grams.reshape(-1, len(coef)) @ coef).reshape(-1, *coef.shape)
        if self.streamed.size:
            kernels = [self.hull.kernels[k] for k in self.streamed]
            columns[self.streamed] = products(kernels, self.form.sites, coef, accuracy)
        alignments = np.maximum(np.tensordot(columns, coef), 0.0)
        return _Alignments(self.hull, columns, alignments, float(alignments.max()))

    def blend(self, first: Mixture, second: Mixture, share: float) -> Mixture:
        return self.hull.mixed((1 - share) * first.weights + share * second.weights)

    def pruned(self, member: Mixture, least: float) -> Mixture:
        weights = np.where(member.weights < min(least, member.weights.max()), 0.0, member.weights)
        return member if (weights == member.weights).all() else self.hull.mixed(weights)


@dataclass(eq=False)
class _Alignments(Slope):
    hull: Hull
    products: Array
    alignments: Array
    largest: float

    def columns(self, member: Mixture) -> Array:
        return self.products

    def minimize(self, root: Array, target: Array, reward: float) -> tuple[Mixture, float]:
        weights = simplex_minimum(root, target, reward * self.alignments)
        return self.hull.mixed(weights), float(weights @ self.alignments)

    def reweighted(self, member: Mixture, power: float) -> Mixture:
        return self.hull.mixed(reweight(member.weights, self.alignments, power))


def reweight(weights: Array, alignments: Array, power: float) -> Array:
    """μ_k·√height_k, the norm of f's part in kernel k. A floor lets every weight come back."""
    ratios = np.maximum(alignments, 0.0) / max(alignments.max(), 1e-300)
    scaled = weights * np.maximum(ratios ** (power / 2), 1e-4)
    return np.maximum(scaled / scaled.sum(), 1e-12)
