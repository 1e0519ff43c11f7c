"""Constraints on the model's values at finitely many points."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._data.schema import Column, as_columns
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import require_number
from convexreg._runtime.cvxpy_call import require_values
from convexreg._shapes.convex_set import ConvexSet
from convexreg._shapes.rule import Rule, Setting
from convexreg.constraints.base import Constraint
from convexreg.errors import InputError

_MOST_GROUPS = 30


@dataclass(frozen=True, eq=False, repr=False)
class At(Constraint):
    """Convex constraints on the predictions at some points; ``fn(values)`` lists them.

    Parameters
    ----------
    points : array, sparse matrix or data frame
        Rows with the training columns.
    fn : callable
        Takes the predictions there as a CVXPY expression, and gives CVXPY constraints on it.
        Unless they are all linear, the certificate is not ``rigorous``.

    Examples
    --------
    >>> from convexreg import constraints, kernels, networks
    >>> rules = [constraints.At([[1.0]], lambda values: [values[0] >= 2])]
    >>> problem = networks.ls_svm([0, 1], [0, 1], kernel=kernels.Linear(), C=1, constraints=rules)
    >>> problem.solve().predict([1.0]).round(6)
    array([2.])
    """

    points: Any
    fn: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"At takes a function values -> constraints, got {self.fn!r}.")

    def __repr__(self) -> str:
        return f"At(<{np.shape(self.points)[0]} points>)"

    def bound_to(self, setting: Setting) -> Rule:
        import cvxpy as cp

        sites = Sites(setting.sample.schema.encode(self.points))
        if not len(sites):
            raise InputError("At needs at least one point.")

        def listed(values: Any) -> list[Any]:
            return self._conditions(values if setting.several else values[:, 0])

        shape = len(sites), setting.outputs
        values = cp.Variable(shape, value=np.zeros(shape))
        conditions = listed(values)
        if any([leaf.id for leaf in each.variables()] != [values.id] for each in conditions):
            raise InputError("Each constraint of At must use its values, and no other variable.")
        kinds = cp.constraints.Inequality, cp.constraints.Equality
        if not all(isinstance(each, kinds) and each.expr.is_affine() for each in conditions):
            return ConvexSet.of(sites, values.size, listed)
        return _Affine.of(sites, conditions)

    def _conditions(self, values: Any) -> list[Any]:
        import cvxpy as cp

        try:
            found = self.fn(values)
        except Exception as error:
            raise InputError(
                f"The function of At raised {type(error).__name__}: {error}\nIts argument is a "
                f"CVXPY expression of shape {values.shape}; use CVXPY's functions on it."
            ) from error
        conditions = list(found) if isinstance(found, list | tuple) else [found]
        if not conditions or not all(isinstance(each, cp.Constraint) for each in conditions):
            raise InputError(f"At needs CVXPY constraints, such as [values >= 0], got {found!r}.")
        for each in conditions:
            if not each.is_dcp():
                raise InputError(
                    f"The constraint {each} is not convex by CVXPY's rules. Write it as "
                    "convex <= concave, or as affine == affine."
                )
            require_values(each, "A constraint of At")
        return conditions


@dataclass(frozen=True, eq=False)
class _Affine(Rule):
    """A linear rule read from affine CVXPY constraints, at their Parameters' current values."""

    stated: list[Any]

    @classmethod
    def of(cls, sites: Sites, stated: list[Any]) -> "_Affine":
        import cvxpy as cp

        gradients = [next(iter(each.expr.grad.values())) for each in stated]
        rows = [
            sparse.csr_array(g if sparse.issparse(g) else np.atleast_2d(g)).T for g in gradients
        ]
        bound = -np.concatenate([np.ravel(each.expr.value, order="F") for each in stated])
        equal = [np.full(each.size, isinstance(each, cp.constraints.Equality)) for each in stated]
        matrix = sparse.csr_array(sparse.vstack(rows))
        changing = any(each.parameters() for each in stated)
        return cls(sites, matrix, bound, np.concatenate(equal), stated if changing else [])

    def current(self) -> Rule:
        for each in self.stated:
            require_values(each, "A constraint of At")
        return self.of(self.sites, self.stated) if self.stated else self


@dataclass(frozen=True)
class Parity(Constraint):
    """Mean predictions over the training rows differ between groups by at most ``tolerance``.

    There is a multiplier for each ordered pair of groups: (0, 1), (0, 2), ..., (1, 0), ...

    Parameters
    ----------
    column : int or str
        The column of group labels.
    tolerance : float
        The largest difference between two groups' means, which may be 0.

    Examples
    --------
    >>> from convexreg import constraints, kernels, networks
    >>> rules = [constraints.Parity(0, 0.2)]
    >>> problem = networks.ls_svm([0, 1], [0, 1], kernel=kernels.Linear(), C=9, constraints=rules)
    >>> problem.solve().predict([0, 1]).round(6)
    array([0.4, 0.6])
    """

    column: Column
    tolerance: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "column", as_columns([self.column])[0])
        require_number("tolerance", self.tolerance, zero=True)

    def bound_to(self, setting: Setting) -> Rule:
        sample = setting.sample
        cells = sample.column(sample.schema.position(self.column))
        levels, group = np.unique(cells, return_inverse=True)
        if not 2 <= len(levels) <= _MOST_GROUPS:
            raise InputError(
                f"Parity compares 2 to {_MOST_GROUPS} groups, but column {self.column!r} has "
                f"{len(levels)} distinct values. Name a column of groups."
            )
        shares = sample.weights / np.bincount(group, sample.weights)[group]
        means = sparse.csr_array((shares, (group, np.arange(len(group)))))
        first, second = np.array(list(permutations(range(len(levels)), 2))).T
        matrix = sparse.block_diag([means[first] - means[second]] * setting.outputs, format="csr")
        count = matrix.shape[0]
        bound = np.full(count, float(self.tolerance))
        return Rule(Sites(sample.X), sparse.csr_array(matrix), bound, np.zeros(count, bool))

    def label_columns(self) -> tuple[Column, ...]:
        return (self.column,)
