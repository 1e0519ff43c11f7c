"""Kernels whose Gram matrix is provably positive definite, however small its eigenvalues are."""

from collections.abc import Iterator
from itertools import product

from convexreg._data.copies import distinct_rows
from convexreg._formulas.normal_form import Restricted
from convexreg._runtime.arrays import Matrix
from convexreg.kernels.base import Composite, Kernel, product_terms


def is_definite(kernel: Kernel, X: Matrix) -> bool:
    """Whether the exact Gram matrix of these rows is known to be positive definite."""
    return any(are_distinct(X, columns) for columns in _separating(kernel, X.shape[1]))


def are_distinct(X: Matrix, columns: set[int]) -> bool:
    """Whether no two rows agree in all these columns."""
    first, _ = distinct_rows(X[:, sorted(columns)])
    return len(first) == X.shape[0]


def _separating(kernel: Kernel, width: int) -> Iterator[set[int]]:
    """Sets of columns such that K is definite on any rows that are distinct in one of the sets."""
    for weight, factors in product_terms(kernel):
        if weight:  # By Schur's product theorem, a product separates on its factors' unions.
            choices = product(*(_of_factor(factor, width) for factor in factors))
            yield from (set().union(*choice) for choice in choices)


def _of_factor(factor: Restricted, width: int) -> list[set[int]]:
    positions = factor.positions(width)
    if isinstance(factor.base, Composite):
        return [{positions[j] for j in each} for each in _separating(factor.base, len(positions))]
    return [set(positions)] if factor.formula.strictly_definite else []
