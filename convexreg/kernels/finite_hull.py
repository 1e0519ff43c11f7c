"""The convex hull of finitely many kernels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from convexreg._data.schema import Sample
from convexreg._runtime.arrays import EPS, LARGEST, Array, blocks, require_instance
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel
from convexreg.kernels.hull import (
    MEMBER_ROUNDING,
    KernelSet,
    square_rounding,
    squares_by_features,
    term_sizes,
)
from convexreg.kernels.mixture import Mixture, alike, products, summands
from convexreg.kernels.sites import Sites


@dataclass(frozen=True, repr=False)
class Hull(KernelSet):
    """Every Σ μ_k·kernels[k] with μ ≥ 0 and Σ μ_k = 1. The solve minimizes over μ too.

    ``solution.kernel`` has ``.weights`` and ``.components``, one for each kernel, in order.

    >>> Hull([Linear(), Gaussian(0.1), Gaussian(10.0).on("age")])
    """

    kernels: Sequence[Kernel]

    def __post_init__(self) -> None:
        listed = tuple(self.kernels) if isinstance(self.kernels, Iterable) else ()
        if not listed:
            raise InputError(
                f"Hull takes a list of one or more kernels, such as [Linear(), Gaussian(0.5)], "
                f"got {self.kernels!r}."
            )
        for kernel in listed:
            require_instance("Each member of a Hull", kernel, Kernel, "kernels.Gaussian(0.5)")
        object.__setattr__(self, "kernels", listed)

    def __repr__(self) -> str:
        shown = list(map(repr, self.kernels))
        if len(shown) > 6:
            shown[2:-1] = [f"<{len(shown) - 3} more>"]
        return f"Hull([{', '.join(shown)}])"

    def on(self, columns: object) -> "Hull":
        return Hull([kernel.on(columns) for kernel in self.kernels])

    def bound_to(self, sample: Sample) -> "Hull":
        return Hull([kernel.bound_to(sample) for kernel in self.kernels])

    def first_member(self) -> Mixture:
        return self.mixed(np.ones(len(self.kernels)))

    def mixed(self, weights: Array) -> Mixture:
        return Mixture(tuple(self.kernels), weights / weights.sum())

    def subkernels(self) -> list[Kernel]:
        return [part for kernel in self.kernels for part in kernel.subkernels()]

    def untested_kernels(self) -> list[Kernel]:
        return list(self.kernels)

    def as_member(self, kernel: Kernel, sample: Sample) -> Mixture:
        from scipy.optimize import nnls

        require_instance("kernel", kernel, Kernel, "solution.kernel, or 0.3 * k1 + 0.7 * k2")
        bound = kernel.bound_to(sample)
        if isinstance(bound, Mixture) and alike(bound.components, self.kernels):
            weights, miss = bound.weights, -min(bound.weights.min(), 0.0)
        else:
            # Match the factor of each distinct term, and the weights' sum.
            table = _factors([*self.kernels, bound])
            table /= np.maximum(table.max(axis=1, keepdims=True), 1 / LARGEST)
            table = np.vstack([table, np.ones(table.shape[1])])
            weights, miss = nnls(table[:, :-1], table[:, -1])
        if max(miss, abs(weights.sum() - 1)) > MEMBER_ROUNDING:
            raise InputError(
                f"{kernel!r} is not a member of {self!r}. Give solution.kernel, or a sum of the "
                "hull's kernels with factors that add up to 1."
            )
        return self.mixed(np.maximum(weights, 0.0))

    def largest_alignment(self, sites: Sequence[Sites], coef: Array, accuracy: float) -> float:
        squares, implicit = [], []
        for kernel in self.kernels:
            if squares_by_features(kernel, sites):
                norms = np.linalg.norm(kernel.feature_weights(sites[0].points, coef), axis=0)
                squares.append(((norms + EPS * term_sizes(kernel, sites, coef).sum(0)) ** 2).sum())
            else:
                implicit.append(kernel)
        for part in blocks(len(implicit), 128):
            found = np.tensordot(products(implicit[part], sites, coef), coef)
            roundings = [square_rounding(term_sizes(k, sites, coef)) for k in implicit[part]]
            squares.extend(found + roundings)
        return float(np.max(squares))


def _factors(kernels: Sequence[Kernel]) -> Array:
    """A row for each distinct term, with its factor in each kernel."""
    terms: list[Kernel] = []
    rows: list[Array] = []
    for number, kernel in enumerate(kernels):
        for factor, term in summands(kernel):
            row = next((i for i, known in enumerate(terms) if alike(known, term)), len(terms))
            if row == len(terms):
                terms.append(term)
                rows.append(np.zeros(len(kernels)))
            rows[row][number] += factor
    return np.reshape(rows, (-1, len(kernels)))
