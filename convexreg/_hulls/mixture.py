"""A convex combination of kernels, and the products of many kernels with one vector."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._data.schema import Sample
from convexreg._formulas.normal_form import NormalForm, ProductTerm
from convexreg._gram.sites import Sites
from convexreg._hulls.widths import (
    Metric,
    Multiples,
    add_widths,
    term_width,
    width_grams,
    width_products,
)
from convexreg._runtime.arrays import Array, Matrix, read_only
from convexreg._runtime.spans import spans_of
from convexreg.kernels.base import Composite, Kernel, Scaled, Sum, product_terms

_MOST_SHOWN = 6


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Composite):
    """Σ weights[k]·components[k]: what a hull learns."""

    components: tuple[Kernel, ...]
    weights: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", read_only(np.array(self.weights, dtype=np.float64)))

    @classmethod
    def normalized(cls, components: Sequence[Kernel], weights: Array) -> "Mixture":
        """The mixture with weights in these proportions, that add up to 1."""
        return cls(tuple(components), weights / weights.sum())

    def __repr__(self) -> str:
        terms = [Scaled(term, factor) for factor, term in opened(self)]
        heaviest = np.sort(np.argsort([-term.factor for term in terms])[:_MOST_SHOWN])
        rest = f" + {len(terms) - _MOST_SHOWN} more" if len(terms) > _MOST_SHOWN else ""
        return repr(Sum(tuple(terms[k] for k in heaviest))) + rest

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        terms = self.normal_form.active
        families, others = _families([[term] for term in terms])
        total = np.zeros((X.shape[0], Z.shape[0]))
        if others:
            total += NormalForm(terms[k] for k in others).gram(X, Z)
        if families:
            add_widths(total, families, X, Z)
        return total

    def bound_to(self, sample: Sample) -> Kernel:
        return Mixture(tuple(kernel.bound_to(sample) for kernel in self.components), self.weights)

    def _children(self) -> tuple[Kernel, ...]:
        return self.components

    def _expand(self) -> Iterator[ProductTerm]:
        for kernel, weight in zip(self.components, self.weights.tolist(), strict=True):
            yield from (term.scaled(weight) for term in product_terms(kernel))


def products(
    kernels: Sequence[Kernel], sites: Sequence[Sites], coef: Array, accuracy: float = 0.0
) -> Array:
    """K @ coef for each kernel, at the sites whose coefficients are not 0, and 0 at the others.

    Gaussians are taken in single precision if that leaves coef'K·coef within about ``accuracy``.
    """
    values = np.zeros((len(kernels), *coef.shape))
    groups = []
    for each, span in zip(sites, spans_of(map(len, sites)), strict=True):
        used = np.flatnonzero(coef[span].any(axis=1))
        if used.size:
            groups.append((each.take(used), span.start + used))
    for left, rows in groups:
        for right, columns in groups:
            others: Sequence[int] = range(len(kernels))
            if left is right and not left.partial.order:
                families, others = _families([product_terms(kernel) for kernel in kernels])
                for metric, (numbers, gammas, factors) in families.items():
                    error = 1e-6 * factors.max() * (coef**2).sum()
                    in_range = accuracy < 1e30 and 1e-20 < gammas.min() <= gammas.max() < 1e20
                    single = error < accuracy and in_range and len(rows) > 500
                    dtype = np.float32 if single else np.float64
                    found = width_products(metric, gammas, left.points, coef[rows], dtype)
                    values[np.ix_(numbers, rows)] += factors[:, None, None] * found
            for k in others:
                values[k, rows] += left.apply(kernels[k], right, coef[columns])
    return values


def grams(kernels: Sequence[Kernel], X: Matrix) -> Array:
    """Each kernel's K(X, X), stacked. Distances are computed once for all the widths."""
    stack = np.empty((len(kernels), X.shape[0], X.shape[0]))
    families, others = _families([product_terms(kernel) for kernel in kernels])
    for metric, family in families.items():
        for k, matrix in zip(family.numbers, width_grams(metric, family, X), strict=True):
            stack[k] = matrix
    for k in others:
        stack[k] = Mixture((kernels[k],), np.ones(1)).gram(X, X)
    return stack


def opened(
    kernel: Kernel, whole: Container[int] = (), weight: float = 1.0
) -> Iterator[tuple[float, Kernel]]:
    """The (weight, kernel) pairs of a mixture, flattened, and without those of weight 0.

    An inner mixture whose id is in ``whole`` is not flattened.
    """
    if not isinstance(kernel, Mixture) or id(kernel) in whole:
        yield weight, kernel
        return
    for k in np.flatnonzero(kernel.weights).tolist():
        yield from opened(kernel.components[k], whole, weight * float(kernel.weights[k]))


def alike(first: Any, second: Any) -> bool:
    """Whether two kernels are equal field by field; those that hold arrays have no ``==``."""
    if first is second or type(first) is not type(second):
        return bool(first is second or (np.isscalar(first) and first == second))
    if is_dataclass(first):
        return all(alike(getattr(first, f.name), getattr(second, f.name)) for f in fields(first))
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(alike, first, second))
    if isinstance(first, np.ndarray) or sparse.issparse(first):
        return bool(first.shape == second.shape and not (first != second).sum())
    return bool(first == second)


def shares_distances(kernel: Kernel) -> bool:
    """Whether this is a multiple of a Gaussian or Laplacian with a single width."""
    return not _families([product_terms(kernel)])[1]


def _families(sums: Sequence[Sequence[ProductTerm]]) -> tuple[dict[Metric, Multiples], list[int]]:
    """Group the kernels that are one Gaussian or Laplacian by metric. Also list the others."""
    found: dict[Metric, list[tuple[int, float, float]]] = {}
    others = []
    for number, listed in enumerate(sums):
        terms = [term for term in listed if term.weight]
        width = term_width(terms[0]) if len(terms) == 1 else None
        if width is None:
            others.append(number)
        else:
            metric, gamma = width
            found.setdefault(metric, []).append((number, gamma, terms[0].weight))
    columns = {metric: map(np.array, zip(*rows, strict=True)) for metric, rows in found.items()}
    return {metric: Multiples(*each) for metric, each in columns.items()}, others
