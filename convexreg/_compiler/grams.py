"""The Gram matrix of a compiled program, kept from one solve to the next while it is the same."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import cast

import numpy as np
from scipy import sparse

from convexreg._compiler.affine import NotSeparable
from convexreg._compiler.penalties import has_kernel
from convexreg._data.schema import Sample
from convexreg._form.nystrom import ProjectedGram
from convexreg._form.program.form import Unknown
from convexreg._form.regularizers import FixedRegularizer, Learned, Regularizer
from convexreg._formulas.partials import VALUE
from convexreg._gram.combined import Combinations, CombinedKernel
from convexreg._gram.operator import Gram
from convexreg._gram.sites import Sites
from convexreg._hulls.hull_form import HullForm
from convexreg._hulls.mixture import Mixture
from convexreg._reductions.nu import KinkShift
from convexreg._runtime.arrays import Array
from convexreg.kernels import Hull, Kernel
from convexreg.kernels.hull import KernelSet
from convexreg.offsets.spaces import Space, Span

# The share of the memory budget for the matrices that are held here. The solvers need the rest.
_SHARE = 0.2
# Several functions with a hull each have a member for every choice of one kernel from each.
_MOST_MEMBERS = 400


@dataclass(frozen=True, eq=False)
class SiteColumns:
    """A function, and for each of its distinct sites the column of x that holds the value."""

    unknown: Unknown
    columns: Array


@dataclass(frozen=True, eq=False)
class RowBasis(Space):
    """Offset functions that are given at numbered rows, as a ``CombinedKernel`` is."""

    values: Array

    @property
    def size(self) -> int:
        return int(self.values.shape[1])

    def at(self, sites: Sites) -> Array:
        return self.values[sites.points[:, 0].astype(np.intp)]

    def columns_read(self, width: int) -> set[int]:
        return {0}


@dataclass(frozen=True, eq=False)
class RowKernel:
    """The kernel or hull of a compiled form, on the points X that stand for its rows."""

    gram: Gram
    hull: HullForm | None
    sample: Sample
    #: The function's own offset, if the rows are its values.
    space: Space | None = None

    @classmethod
    def of(
        cls, kernel: Kernel | KernelSet, sample: Sample, space: Space | None = None
    ) -> "RowKernel":
        hull = HullForm.of(kernel) if isinstance(kernel, KernelSet) else None
        member = hull.first_member() if hull else cast(Kernel, kernel)
        gram = (ProjectedGram if member.has_centres else Gram.of)(member, sample.X)
        return cls(gram, hull, sample, space)

    def regularizer(self, fixed: FixedRegularizer) -> Regularizer:
        return Learned(fixed, self.hull, self.sample) if self.hull else fixed

    def offset_space(self, basis: Array) -> Space:
        if self.space is None:
            return RowBasis(basis)
        variables = basis.shape[1] - self.space.size
        return Span((self.space, *[KinkShift()] * variables)) if variables else self.space


class Grams:
    """Builds a compiled form's kernel, and reuses the last one if its rows have not changed."""

    def __init__(self, unknowns: Sequence[Unknown]) -> None:
        self.unknowns = unknowns
        self._key: list[Array] = []
        self._last: RowKernel | None = None
        self._members: list[CombinedKernel] = []

    def of(
        self,
        combinations: Sequence[sparse.csr_array],
        shares: Array,
        rows: int,
        unconstrained: bool,
    ) -> RowKernel:
        """The kernel on these combinations of sites: ``rows`` loss rows, and then constraints."""
        key = [np.array([rows, unconstrained]), shares]
        for matrix in combinations:
            key += [matrix.indptr, matrix.indices, matrix.data]
        if self._last and all(map(np.array_equal, key, self._key)):
            if self._last.gram.repays_holding:
                self._last.gram.hold_if_room(_SHARE)
            return self._last
        self._last, self._members = None, []  # Frees their memory first.
        if unconstrained and self._are_values(combinations):
            kernel = self._plain(combinations[0])
        else:
            kernel = self._combined(combinations, shares, rows)
        self._key, self._last = key, kernel
        return kernel

    def prepare(self) -> None:
        """Store the last form's Gram matrices, for a solver that will read many entries."""
        for member in self._members:
            member.prepare()

    def member_weights(self, learned: Kernel) -> list[Array]:
        """Each function's weights on its hull's kernels, given the form's member."""
        sizes = [len(unknown.grams) for unknown in self.unknowns]
        if not self._has_hull:
            return [np.ones(1) for _ in sizes]
        joint = cast(Mixture, learned).weights.reshape(sizes)
        return [
            np.moveaxis(joint, n, 0).reshape(size, -1).sum(axis=1) for n, size in enumerate(sizes)
        ]

    @property
    def _has_hull(self) -> bool:
        return any(len(unknown.grams) > 1 for unknown in self.unknowns)

    def _are_values(self, combinations: Sequence[sparse.csr_array]) -> bool:
        """Whether each row reads one value of the only function."""
        if len(combinations) != 1 or [sites.partial for sites in self.unknowns[0].sites] != [VALUE]:
            return False
        return bool((np.diff(combinations[0].indptr) == 1).all())

    def _plain(self, selection: sparse.csr_array) -> RowKernel:
        (unknown,) = self.unknowns
        space = unknown.space
        X = unknown.sites[0].points[selection.indices]
        kernel = space.kernel if self._has_hull else space.members[0]
        return RowKernel.of(
            kernel, Sample(space.schema, X, np.ones(X.shape[0])), space.offset.space
        )

    def _combined(
        self, combinations: Sequence[sparse.csr_array], shares: Array, rows: int
    ) -> RowKernel:
        sample = Sample.unweighted(np.arange(rows, dtype=float))
        choices, factors = [], []
        for unknown, matrix, share in zip(self.unknowns, combinations, shares, strict=True):
            if has_kernel(unknown):
                choices.append([Combinations(gram, matrix) for gram in unknown.grams])
                factors.append(1 / share)
        count = math.prod(map(len, choices))
        if not choices:
            raise NotSeparable("it has no function with a kernel")
        if count > max(_MOST_MEMBERS, *map(len, choices)):
            raise NotSeparable(f"its hulls have {count:,} combinations of kernels")
        # The sum of two convex hulls is the hull of all the sums of one kernel from each.
        members = [
            CombinedKernel(parts, tuple(factors), _SHARE / count) for parts in product(*choices)
        ]
        self._members = members
        return RowKernel.of(Hull(members) if self._has_hull else members[0], sample)
