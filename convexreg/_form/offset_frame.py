"""A basis for the offset's coefficients that separates the free, penalized and redundant ones."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexreg._form.dependence import Residue, taking_part
from convexreg._runtime.arrays import EPS, Array, usual_size
from convexreg.offsets.spaces import BoundOffset


@dataclass(frozen=True, eq=False)
class OffsetFrame:
    """d = free·β + penalized·γ + idle·(anything).

    The penalty is ‖γ‖². The functions of ``free`` are orthonormal on the weighted rows, and those
    of ``idle`` vanish on all of them. The dual sees the offset through two matrices only: the
    equalities ``normals``' v = ``rhs``, and the addition of ``absorbed`` @ ``absorbed``' to K.
    """

    bound: BoundOffset
    #: Ψ, with a row for each training row and each site.
    basis: Array
    free: Array
    penalized: Array
    idle: Array
    normals: Array
    absorbed: Array
    rhs: Array

    @classmethod
    def of(cls, bound: BoundOffset, basis: Array, weights: Array) -> "OffsetFrame":
        """``basis`` holds Ψ at the training rows, which have ``weights``, and then at sites."""
        root, size = bound.root, basis.shape[1]
        penalized = np.zeros((size, 0))
        if basis.shape == (len(weights), 1) and not len(root) and not np.count_nonzero(basis != 1):
            unit = 1 / math.sqrt(weights.sum())  # An intercept needs no factorization.
            free, normals, rhs = np.array([[unit]]), unit * basis, unit / 2 * bound.linear
            return cls(bound, basis, free, penalized, penalized, normals, basis[:, :0], rhs)
        unpenalized = np.eye(size)
        if len(root):
            # With the penalized coefficients first, the reflections leave the others exactly alone.
            # Otherwise a constraint on penalized ones would seem to hold the free ones too.
            order = np.argsort(~root.any(axis=0), kind="stable")
            orthogonal, triangle = np.linalg.qr(root.T[order], mode="complete")
            orthogonal = orthogonal[np.argsort(order)]
            unpenalized = orthogonal[:, len(root) :]
            penalized = np.linalg.solve(triangle[: len(root)], orthogonal[:, : len(root)].T).T
        # A site counts like an average row, whatever the units of its derivative.
        at_sites = np.abs(basis[len(weights) :]).max(axis=1, initial=0.0)
        site_scale = np.sqrt(weights.mean()) / np.where(at_sites > 0, at_sites, 1.0)
        scale = np.concatenate([np.sqrt(weights), site_scale])[:, None]
        # The rank is judged without the weights: a light row still pins the offset.
        values = basis @ unpenalized
        unweighted = np.concatenate([np.full(len(weights), np.sqrt(weights.mean())), site_scale])
        _, sizes, directions = np.linalg.svd(np.linalg.qr(unweighted[:, None] * values, mode="r"))
        largest = max(sizes.max(initial=0.0), np.sqrt(weights.mean()))
        rank = int((sizes > 4 * EPS * (size + np.sqrt(len(basis))) * largest).sum())
        seen = directions[:rank].T
        free = unpenalized @ seen @ np.linalg.inv(np.linalg.qr(scale * (values @ seen), mode="r"))
        idle = unpenalized @ directions[rank:].T
        rhs = free.T @ bound.linear / 2
        return cls(bound, basis, free, penalized, idle, basis @ free, basis @ penalized, rhs)

    @cached_property
    def is_intercept(self) -> bool:
        """Whether the offset is one constant, with no quadratic penalty."""
        single = self.basis.shape[1] == self.normals.shape[1] == 1
        return single and not np.count_nonzero(self.normals != self.normals[0, 0])

    @cached_property
    def residue(self) -> Residue | None:
        """The values of the ``idle`` combinations, or None if they are exactly zero."""
        return Residue.of(self.basis, self.idle, self.normals)

    @cached_property
    def usual_sizes(self) -> Array:
        """The median size of each function's distinct values, which no sentinel can raise."""
        return np.array([usual_size(np.unique(column)) or 1.0 for column in self.basis.T])

    @cached_property
    def remoteness(self) -> Array:
        """For each row of the basis, its largest multiple of a function's usual size."""
        return (np.abs(self.basis) / self.usual_sizes).max(axis=1, initial=0.0)

    def nearly_dependent(self) -> Array:
        """The indices of offset functions that are nearly linearly dependent; empty if none are."""
        if self.residue:
            return self.residue.functions
        # Coefficients this large make values of order 1 out of terms that cancel to 8 digits.
        cancelling = np.abs(self.basis).max(axis=0, initial=0.0) @ np.abs(self.free) > 1e8
        return taking_part(self.free[:, cancelling], 1e-6) if cancelling.any() else np.zeros(0)

    def intercept_on(self, weights: Array) -> "OffsetFrame":
        """An intercept's frame on fewer rows, which needs rescaling only, and no factorization."""
        unit, rows = float(weights.sum() * self.normals[0, 0] ** 2) ** -0.5, slice(len(weights))
        fewer = replace(self, basis=self.basis[rows], absorbed=self.absorbed[rows])
        normals = unit * self.normals[rows]
        return replace(fewer, free=unit * self.free, normals=normals, rhs=unit * self.rhs)

    def coefficients(self, beta: Array, coef: Array) -> Array:
        """The offset's coefficients d, from β and the kernel coefficients, which determine γ."""
        return self.free @ beta + self.penalized @ (self.absorbed.T @ coef)

    def free_part(self, offset: Array) -> Array:
        """The free part β of the offset's coefficients d."""
        return np.linalg.lstsq(self.free, offset - self.penalized @ (self.bound.root @ offset))[0]

    def imbalance(self, dual: Array) -> Array:
        """Ψ'v − r/2, which the dual's equalities hold at 0 along the free functions."""
        return self.basis.T @ dual - self.bound.linear[:, None] / 2

    @property
    def has_quadratic_penalty(self) -> bool:
        return len(self.bound.root) > 0

    @cached_property
    def has_penalty(self) -> bool:
        return bool(len(self.bound.root) or np.count_nonzero(self.bound.linear))

    def penalty(self, offset: Array) -> float:
        if not self.has_penalty:
            return 0.0
        return float(((self.bound.root @ offset) ** 2).sum() + (self.bound.linear @ offset).sum())
