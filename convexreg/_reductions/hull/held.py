"""The Gram matrices of a hull's listed kernels, kept between the rounds of a solve."""

from collections.abc import Sequence

import numpy as np

from convexreg._form.form import Form
from convexreg._gram.sites import Sites
from convexreg._hulls.mixture import Mixture, grams, opened, products, shares_distances
from convexreg._hulls.subsets import Subset
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import counted, fits
from convexreg.kernels.base import Kernel


class HeldGrams:
    """A cache of the base kernels' Gram matrices, in up to a quarter of the memory budget."""

    def __init__(self, form: Form, subsets: Sequence[Subset]) -> None:
        self.X, rows = form.gram.X, form.rows
        listed = [subset.fixed for subset in subsets if subset.fixed is not None]
        for subset in subsets:
            if subset.tasks is None and not subset.bases.continuous:
                listed += subset.bases.at(subset.bases.starts())
        held: list[Kernel] = []
        for kernel in {id(each): each for each in listed}.values():
            # Features, and large Gaussians, are as quick to compute as to read from memory.
            few_features = 8 * kernel.normal_form.feature_count(self.X.shape[1]) < rows
            quick = few_features or (rows > 700 and shares_distances(kernel))
            if not (quick or form.constraints) and fits(32.0 * (len(held) + 1) * rows**2):
                held.append(kernel)
        self.numbers = {id(kernel): number for number, kernel in enumerate(held)}
        self.grams = counted(grams(held, self.X))

    def gram(self, member: Kernel) -> Array | None:
        """The member's Gram matrix, if some of its components are held."""
        weights, rest = np.zeros(len(self.grams)), []
        for weight, kernel in opened(member, self.numbers):
            if id(kernel) in self.numbers:
                weights[self.numbers[id(kernel)]] += weight
            else:
                rest.append((kernel, weight))
        used = np.flatnonzero(weights)
        if not used.size:
            return None
        some = slice(None) if 4 * len(used) > len(weights) else used
        matrix = np.tensordot(weights[some], self.grams[some], 1)
        if rest:
            kernels, factors = zip(*rest, strict=True)
            matrix += Mixture(kernels, np.array(factors)).gram(self.X, self.X)
        return matrix

    def products(
        self, kernels: Sequence[Kernel], sites: Sequence[Sites], coef: Array, accuracy: float
    ) -> Array:
        """K @ coef for each kernel, from the held matrix if there is one."""
        numbers = np.array([self.numbers.get(id(kernel), -1) for kernel in kernels])
        if numbers.max() < 0:
            return products(kernels, sites, coef, accuracy)
        span = slice(numbers[numbers >= 0].min(), numbers.max() + 1)
        held = (self.grams[span].reshape(-1, len(coef)) @ coef).reshape(-1, *coef.shape)
        values = held[np.maximum(numbers - span.start, 0)]
        rest = np.flatnonzero(numbers < 0)
        if rest.size:
            values[rest] = products([kernels[k] for k in rest.tolist()], sites, coef, accuracy)
        return values
