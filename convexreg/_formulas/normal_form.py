"""The normal form of a composite kernel: Σ weight·Π base.on(columns).

Multiples and choices of columns are distributed over sums. Products are not, since a product of m
sums would have 2ᵐ terms: a sum inside a product stays one factor, with a normal form of its own.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from convexreg._formulas.formula import Formula
from convexreg._formulas.integrals import Functionals, zeros
from convexreg._formulas.partials import Partial
from convexreg._runtime.arrays import Array, Matrix
from convexreg._tiles.recipe import Recipe


class BoundKernel(Protocol):
    """What this module needs of ``kernels.Kernel``."""

    @property
    def normal_form(self) -> Formula: ...

    def columns_read(self, width: int) -> set[int]: ...


class Restricted(NamedTuple):
    """base.on(columns), where None stands for all the columns."""

    base: BoundKernel
    columns: tuple[int, ...] | None = None

    @property
    def formula(self) -> Formula:
        return self.base.normal_form

    def on(self, outer: tuple[int, ...]) -> "Restricted":
        columns = outer if self.columns is None else tuple(outer[j] for j in self.columns)
        return Restricted(self.base, columns)

    def positions(self, width: int) -> tuple[int, ...]:
        """The columns that the base is given, in rows of this width."""
        if self.columns is None:
            return tuple(range(width))
        if min(self.columns) >= 0:
            return self.columns
        return tuple(column % width for column in self.columns)

    def inner_width(self, width: int) -> int:
        return width if self.columns is None else len(self.columns)

    def select(self, X: Matrix) -> Matrix:
        return X if self.columns is None else X[:, list(self.columns)]

    def inner_partial(self, partial: Partial, width: int) -> Partial | None:
        """The derivative in the base's own numbering, or None if it is along another column."""
        return partial if self.columns is None else partial.within(self.positions(width))

    def reads(self, column: int, width: int) -> bool:
        positions = self.positions(width)
        return any(positions[j] == column for j in self.base.columns_read(len(positions)))

    def recipe(self, width: int) -> Recipe | None:
        recipe = self.formula.recipe(self.inner_width(width))
        return recipe if recipe is None or self.columns is None else recipe.on(self.columns)


class ProductTerm(NamedTuple):
    """weight·Π factors."""

    weight: float
    factors: tuple[Restricted, ...]

    def scaled(self, by: float) -> "ProductTerm":
        return ProductTerm(by * self.weight, self.factors)

    def on(self, columns: tuple[int, ...]) -> "ProductTerm":
        return ProductTerm(self.weight, tuple(factor.on(columns) for factor in self.factors))


class NormalForm(Formula):
    """A kernel as a sum of ``ProductTerm``s. Those of weight 0 are kept, but never computed."""

    def __init__(self, terms: Iterable[ProductTerm]) -> None:
        self.terms = tuple(terms)
        self.active = [term for term in self.terms if term.weight > 0]

    def gram(self, X: Matrix, Z: Matrix) -> Array:
        def gram(factor: Restricted) -> Array:
            return factor.formula.gram(factor.select(X), factor.select(Z))

        return self._sum_of_products(gram, (X.shape[0], Z.shape[0]))

    def diagonal(self, X: Matrix) -> Array:
        return self._sum_of_products(lambda f: f.formula.diagonal(f.select(X)), (X.shape[0],))

    def diagonal_bound(self, X: Matrix) -> Array:
        return self._sum_of_products(lambda f: f.formula.diagonal_bound(f.select(X)), (X.shape[0],))

    def known_semidefinite(self) -> bool:
        return all(f.formula.known_semidefinite() for term in self.terms for f in term.factors)

    def unpenalized_values(self, X: Matrix) -> list[Array]:
        factors = (factor for term in self.terms for factor in term.factors)
        return [values for f in factors for values in f.formula.unpenalized_values(f.select(X))]

    def gram_product(self, X: Matrix, Z: Matrix, coef: Array) -> Array:
        def product(factors: Sequence[Restricted]) -> Array:
            if len(factors) > 1:
                return Formula.gram_product(_alone(factors), X, Z, coef)
            (factor,) = factors
            return factor.formula.gram_product(factor.select(X), factor.select(Z), coef)

        return self._sum(product, (X.shape[0], *coef.shape[1:]))

    def recipe(self, width: int) -> Recipe | None:
        summands = []
        for weight, factors in self.active:
            recipes = [recipe for recipe in (f.recipe(width) for f in factors) if recipe]
            if len(recipes) < len(factors):
                return None
            product = reduce(operator.mul, recipes)
            summands.append(product if weight == 1 else product.scaled(weight))
        return reduce(operator.add, summands) if summands else None

    def feature_count(self, width: int) -> float:
        total: float = 0
        for _, factors in self.active:
            counts = [factor.formula.feature_count(factor.inner_width(width)) for factor in factors]
            total += math.inf if math.inf in counts else math.prod(counts)
        return total

    def feature_map(self, X: Matrix) -> Array:
        parts = [np.zeros((X.shape[0], 0))]
        for weight, factors in self.active:
            own = [factor.formula.feature_map(factor.select(X)) for factor in factors]
            parts.append(math.sqrt(weight) * reduce(paired_features, own))
        return np.hstack(parts)

    def feature_weights(self, X: Matrix, coef: Array) -> Array:
        parts = [np.zeros((0, *coef.shape[1:]))]
        for weight, factors in self.active:
            if len(factors) > 1:
                own = Formula.feature_weights(_alone(factors), X, coef)
            else:
                own = factors[0].formula.feature_weights(factors[0].select(X), coef)
            parts.append(math.sqrt(weight) * own)
        return np.concatenate(parts)

    def cancelled_norm(self, X: Matrix, coef: Array, partial: Partial) -> float:
        total = 0.0
        for weight, factors in self.active:
            for k, factor in enumerate(factors):
                inner = factor.inner_partial(partial, X.shape[1])
                if inner is None:
                    continue
                norm = factor.formula.cancelled_norm(factor.select(X), coef, inner)
                if norm and len(factors) > 1:  # The other factors multiply the cancelling terms.
                    others = _alone(factors[:k] + factors[k + 1 :])
                    norm *= math.sqrt(others.diagonal_bound(X).max())
                total += math.sqrt(weight) * norm
        return total

    def _differentiate(self, X: Matrix, Z: Matrix, left: Partial, right: Partial) -> Array:
        shape = X.shape[0], Z.shape[0]
        return self._sum(lambda factors: _leibniz(factors, X, Z, left, right), shape)

    def gram_mean(self, left: Functionals, right: Functionals) -> Array:
        def mean(factors: Sequence[Restricted]) -> Array | None:
            if len(factors) > 1:
                return Formula.gram_mean(_alone(factors), left, right)
            own = factors[0].positions(len(left))
            if any(x.order for side in (left, right) for j, x in enumerate(side) if j not in own):
                return None
            return factors[0].formula.gram_mean([left[j] for j in own], [right[j] for j in own])

        return self._sum(mean, zeros(left, right).shape)

    def derivative_bound(self, along: Partial, width: int) -> float:
        """Combine the terms' bounds r_k by Cauchy–Schwarz: r^(2m) = Σ weight_k·r_k^(2m)."""
        rates = [_derivative_bound(factors, along, width) for _, factors in self.active]
        largest, power = max(rates, default=0.0), 2 * along.order
        if largest in (0.0, math.inf):
            return largest
        pairs = zip(self.active, rates, strict=True)
        total = sum(term.weight * (rate / largest) ** power for term, rate in pairs)
        return float(largest * total ** (1 / power))

    def __repr__(self) -> str:
        return " + ".join(" * ".join(repr(f.base) for f in term.factors) for term in self.terms)

    def _sum(
        self, of_term: Callable[[Sequence[Restricted]], Array | None], shape: tuple[int, ...]
    ) -> Array:
        """Σ weight·of_term(factors), where None stands for 0."""
        total = None
        for weight, factors in self.active:
            values = of_term(factors)
            if values is not None:
                values = values if weight == 1 else weight * values
                total = values if total is None else total + values
        return np.zeros(shape) if total is None else total

    def _sum_of_products(
        self, of_factor: Callable[[Restricted], Array], shape: tuple[int, ...]
    ) -> Array:
        return self._sum(lambda factors: reduce(operator.mul, map(of_factor, factors)), shape)


def paired_features(first: Array, second: Array) -> Array:
    """The features of a product of two kernels: in each row, all products of one from each."""
    pairs = first[:, :, None] * second[:, None, :]
    return pairs.reshape(len(first), first.shape[1] * second.shape[1])


def _alone(factors: Sequence[Restricted]) -> NormalForm:
    return NormalForm([ProductTerm(1.0, tuple(factors))])


def _leibniz(
    factors: Sequence[Restricted], X: Matrix, Z: Matrix, left: Partial, right: Partial
) -> Array | None:
    """A derivative of a product, by Leibniz's rule; None if it is 0 throughout."""
    first, *others = factors
    if not others:
        in_x, in_z = (first.inner_partial(side, X.shape[1]) for side in (left, right))
        if in_x is None or in_z is None:
            return None
        return first.formula.differentiate(first.select(X), first.select(Z), in_x, in_z)
    total = None
    for left_ways, left_own, left_rest in left.splits():
        for right_ways, right_own, right_rest in right.splits():
            own = _leibniz([first], X, Z, left_own, right_own)
            rest = None if own is None else _leibniz(others, X, Z, left_rest, right_rest)
            if own is not None and rest is not None:
                term = left_ways * right_ways * own * rest
                total = term if total is None else total + term
    return total


def _derivative_bound(factors: Sequence[Restricted], along: Partial, width: int) -> float:
    if len(factors) > 1:
        return math.inf if any(factor.reads(along.column, width) for factor in factors) else 0.0
    (factor,) = factors
    inner = factor.inner_partial(along, width)
    if inner is None:
        return 0.0
    return factor.formula.derivative_bound(inner, factor.inner_width(width))
