"""A hull's members: convex combinations of its base kernels, stored with their weights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from convexreg._form.form import Form
from convexreg._form.regularizers import Learned
from convexreg._gram.operator import Gram
from convexreg._hulls.base_kernels import Weighting
from convexreg._hulls.hull_form import HullForm
from convexreg._hulls.membership import decompose
from convexreg._hulls.subsets import Weightings
from convexreg._reductions.hull.held import HeldGrams
from convexreg.kernels.base import Kernel

# An answer's base kernels this close on their axis most likely bracket a single optimal one.
_BRACKET = 0.1


def learned(form: Form) -> Learned:
    return cast(Learned, form.regularizer)


def hull_of(form: Form) -> HullForm:
    return learned(form).hull


def has_tasks(form: Form) -> bool:
    return any(subset.tasks is not None for subset in hull_of(form).subsets)


def has_continuum(form: Form) -> bool:
    return any(subset.bases.continuous for subset in hull_of(form).subsets)


class HullMembers:
    def __init__(self, form: Form, tol: float) -> None:
        self.form, self.tol, self.hull = form, tol, hull_of(form)
        self.subsets = self.hull.subsets
        self.grams = HeldGrams(form, self.subsets)
        #: Moving a kernel this far from a peak of the alignments costs a small part of ``tol``.
        self.resolution = min(math.sqrt(tol) / 4, 0.01)
        #: For each subset, the directions among its tasks that Newton's steps were last offered.
        self.recent_directions = [np.zeros((subset.order, 0)) for subset in self.subsets]
        self._weightings: WeakKeyDictionary[Kernel, Weightings] = WeakKeyDictionary()
        #: The member with equal weights.
        self.uniform = self.member(self.hull.first_weightings())

    def member(self, weightings: Sequence[Weighting]) -> Kernel:
        """The member with these weightings, once they are scaled to add up to 1."""
        normalized = self.hull.normalized(weightings)
        member = self.hull.assemble(normalized)
        self._weightings[member] = normalized
        return member

    def weightings(self, member: Kernel) -> Weightings:
        if member not in self._weightings:
            found = decompose(self.subsets, member, self.form.gram.X.shape[1])
            self._weightings[member] = found or self._weightings[self.uniform]
        return self._weightings[member]

    def fixed(self, member: Kernel) -> Form:
        """The problem with the kernel fixed at this member, on its cached Gram matrix if any."""
        X, matrix = self.form.gram.X, self.grams.gram(member)
        gram = Gram.of(member, X) if matrix is None else Gram(member, X).holding(matrix)
        return replace(self.form.observing(gram=gram), regularizer=learned(self.form).inner)

    def blend(self, first: Kernel, second: Kernel, share: float) -> Kernel:
        """(1 − share)·first + share·second."""
        pairs = zip(self.weightings(first), self.weightings(second), strict=True)
        return self.member([one.scaled(1 - share).joined(two.scaled(share)) for one, two in pairs])

    def pruned(self, member: Kernel, least: float, radius: float = _BRACKET) -> Kernel:
        """The member with weights below ``least`` dropped, and kernels within ``radius`` merged.

        It is the same object if that changes nothing.
        """
        old = self.weightings(member)
        spectra = [np.linalg.eigh(weighting.matrices) for weighting in old]
        least = min(least, max(float(sizes.max(initial=0.0)) for sizes, _ in spectra))
        new, changed = [], False
        for subset, weighting, (sizes, vectors) in zip(self.subsets, old, spectra, strict=True):
            kept = np.where(sizes >= least, sizes, 0.0)
            matrices = vectors * kept[:, None, :] @ vectors.swapaxes(1, 2)
            tidy = subset.bases.tidy(Weighting(weighting.parameters, matrices))
            new.append(subset.bases.merged(tidy, radius))
            # A matrix of low rank has other eigenvalues at the level of rounding.
            dropped = sizes - kept > 1e-14 * sizes[:, -1:]
            changed |= dropped.any() or len(new[-1].parameters) < len(weighting.parameters)
        return self.member(new) if changed else member
