"""A kernel as Σ amplitude·term, with the logarithms of all that is to be tuned in one vector.

S·lam is held at 1, so the amplitudes stand for lam and for the terms' weights together.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from convexreg._data.schema import Sample
from convexreg._fitting.tuning.widths import WidthProfile, open_profile
from convexreg._runtime.arrays import Array, dense
from convexreg.kernels.base import Kernel, OnColumns, Product, Scaled, Sum
from convexreg.kernels.nystrom import Nystrom

#: A term with no more features or distinct rows than this is factored exactly.
FEW_FEATURES = 256


@dataclass(frozen=True, eq=False)
class OpenFactor:
    """A factor of a term whose widths are tuned: σ = units·exp(θ[indices]), on some columns."""

    profile: WidthProfile
    columns: list[int]
    centre: Array
    units: Array
    indices: Array
    #: The declared choices of columns and Nyström kernels around it, from the innermost outward.
    wrappers: tuple[Any, ...]
    per_column: bool

    def scaled(self, theta: Array, X: Array) -> Array:
        sigma = self.units * np.exp(theta[self.indices])
        return self.profile.scaled(X[:, self.columns], self.centre, sigma)

    def kernel(self, theta: Array) -> Kernel:
        sigma = self.units * np.exp(theta[self.indices])
        several = self.per_column and len(sigma) > 1
        inner = self.profile.kernel(sigma if several else float(sigma[0]))
        return reduce(_wrapped, self.wrappers, inner)


@dataclass(frozen=True, eq=False)
class TunedTerm:
    """exp(θ[index])·unit times a product of kernels, some fixed and some with open widths."""

    index: int
    unit: float
    declared: tuple[Kernel, ...]
    #: The same fixed factors, bound to the data.
    fixed: tuple[Kernel, ...]
    factors: tuple[OpenFactor, ...]

    def columns(self, width: int) -> list[int]:
        read = [k.columns_read(width) for k in self.fixed] + [f.columns for f in self.factors]
        return sorted(set().union(*read))

    def has_few_features(self, width: int) -> bool:
        features = math.prod(kernel.normal_form.feature_count(width) for kernel in self.fixed)
        return not self.factors and features <= FEW_FEATURES

    def amplitude(self, theta: Array) -> float:
        return self.unit * math.exp(theta[self.index])

    def kernel(self, theta: Array) -> Kernel:
        return reduce(operator.mul, [*(f.kernel(theta) for f in self.factors), *self.declared])

    def between(self, theta: Array, X: Array, Z: Array) -> "Block":
        sides = [(f.scaled(theta, X), f.scaled(theta, Z)) for f in self.factors]
        pairs = zip(self.factors, sides, strict=True)
        found = [f.profile.at(f.profile.separations(*side)) for f, side in pairs]
        values = [value for value, _ in found] + [kernel.gram(X, Z) for kernel in self.fixed]
        slopes = [
            reduce(np.multiply, values[:k] + values[k + 1 :], slope)
            for k, (_, slope) in enumerate(found)
        ]
        return Block(self, self.amplitude(theta), reduce(np.multiply, values), slopes, sides)


@dataclass(frozen=True, eq=False)
class Block:
    """A block of one term's Gram matrix, without its amplitude, and its derivatives."""

    term: TunedTerm
    amplitude: float
    values: Array
    #: For each open factor: −∂values/∂s, and its two sets of rows as scaled by its widths.
    slopes: list[Array]
    sides: list[tuple[Array, Array]]

    def add_gradient(self, total: Array, G: Array) -> None:
        """Add the gradient in θ of Σ G∘(amplitude·values)."""
        total[self.term.index] += self.amplitude * np.einsum("ij,ij->", G, self.values)
        for factor, slope, sides in zip(self.term.factors, self.slopes, self.sides, strict=True):
            sums = factor.profile.column_sums(G * slope, *sides)
            np.add.at(total, factor.indices, -self.amplitude * sums)


@dataclass(frozen=True, eq=False)
class Terms:
    terms: tuple[TunedTerm, ...]
    #: The length of θ, whose first entries are the terms' amplitudes.
    size: int

    @classmethod
    def read(cls, kernel: Kernel, sample: Sample, per_column: bool, groups: Array) -> "Terms":
        """Expand a declared kernel into its terms, and assign entries of θ to them.

        At θ = 0 the terms together have a mean diagonal of 1, and typical rows are at a distance of
        1. Columns with equal ``groups`` share a width and a scale, as a category's indicators do.
        """
        products = list(_products(kernel, ()))
        terms, size = [], len(products)
        for index, product in enumerate(products):
            declared, factors = [], []
            for inner, wrappers in product:
                profile = open_profile(inner)
                if profile is None:
                    declared.append(reduce(_wrapped, wrappers, inner))
                    continue
                factor = _open_factor(profile, wrappers, sample, per_column, groups)
                factors.append(replace(factor, indices=factor.indices + size))
                size += int(factor.indices.max()) + 1
            fixed = tuple(each.bound_to(sample) for each in declared)
            diagonal = reduce(np.multiply, (k.diagonal(sample.X) for k in fixed), np.ones(1))
            unit = 1 / (len(products) * (float(diagonal.mean()) or 1.0))
            terms.append(TunedTerm(index, unit, tuple(declared), fixed, tuple(factors)))
        return cls(tuple(terms), size)

    @property
    def factors(self) -> list[OpenFactor]:
        return [factor for term in self.terms for factor in term.factors]

    def declaration(self, theta: Array) -> tuple[Kernel, float]:
        """The kernel, with weights that sum to 1 if it has several terms; and S·lam."""
        amplitudes = [term.amplitude(theta) for term in self.terms]
        kernels = [term.kernel(theta) for term in self.terms]
        total = sum(amplitudes)
        weighted = [Scaled(k, a / total) for k, a in zip(kernels, amplitudes, strict=True)]
        return Sum(tuple(weighted)) if len(kernels) > 1 else kernels[0], 1 / total

    def with_profiles(self, swap: Callable[[WidthProfile], WidthProfile]) -> "Terms":
        def swapped(term: TunedTerm) -> TunedTerm:
            factors = tuple(replace(f, profile=swap(f.profile)) for f in term.factors)
            return replace(term, factors=factors)

        return replace(self, terms=tuple(map(swapped, self.terms)))


def _products(kernel: Kernel, wrappers: tuple[Any, ...]) -> Iterator[list[tuple[Kernel, Any]]]:
    """The kernel multiplied out, without its weights: each term's factors and their columns."""
    match kernel:
        case Sum(terms):
            for term in terms:
                yield from _products(term, wrappers)
        case Scaled(inner, _):
            yield from _products(inner, wrappers)
        case OnColumns(inner, columns):
            yield from _products(inner, (columns, *wrappers))
        case Nystrom(inner, _):
            yield from _products(inner, (kernel, *wrappers))
        case Product(first, second):
            for left in _products(first, wrappers):
                yield from (left + right for right in _products(second, wrappers))
        case _:
            yield [(kernel, wrappers)]


def _wrapped(kernel: Kernel, wrapper: Any) -> Kernel:
    return replace(wrapper, kernel=kernel) if isinstance(wrapper, Nystrom) else kernel.on(wrapper)


def _open_factor(
    profile: WidthProfile, wrappers: Sequence[Any], sample: Sample, per_column: bool, groups: Array
) -> OpenFactor:
    columns = list(range(sample.schema.width))
    for chosen in [each for each in reversed(wrappers) if not isinstance(each, Nystrom)]:
        positions = sample.schema.numeric_positions(chosen)
        columns = [columns[j] for j in positions]
        sample = sample.select(positions)
    X = dense(sample.X)
    labels = groups[columns] if per_column else np.zeros(len(columns))
    shared = np.unique(labels, return_inverse=True)[1]
    varied = np.ptp(X, axis=0) > 0
    separations = np.bincount(shared, profile.typical_separations(X))
    # A constant column says nothing of its width, so it gets one that makes it all but idle.
    idle = 1e6 * (1 + np.bincount(shared, np.abs(X[0]) ** profile.power))
    separations = np.where(np.bincount(shared, varied) > 0, separations, idle)
    units = 1 / (len(separations) * separations[shared])
    centre = np.where(varied, X.mean(axis=0), X[0])
    return OpenFactor(profile, columns, centre, units, shared, tuple(wrappers), per_column)
