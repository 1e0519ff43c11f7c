"""The gradient of the optimal objective over a hull, and the steps that it suggests.

The gradient is −lam times each base kernel's alignment. With tasks the alignment is a matrix H,
and a task matrix A has the alignment trace(A·H). Without tasks both are 1 × 1.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from convexreg._hulls.alignment import Alignment, top_eigenvalues
from convexreg._hulls.base_kernels import Weighting
from convexreg._hulls.subsets import Subset
from convexreg._reductions.hull.members import HullMembers
from convexreg._reductions.hull.simplex import Svec, simplex_minimum, spectraplex_minimum
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg._runtime.spans import split_into
from convexreg.kernels.base import Kernel

#: Newton's model covers every task matrix up to this order, and beyond it those on a subspace.
FULL_ORDER = 32
# With several task matrices the model grows, and that order shrinks, but not below this one.
_LEAST_FULL_ORDER = 12


class SubsetGradient:
    """The alignments of one subset's kernels, each with the subset's fixed kernel added."""

    def __init__(self, members: HullMembers, subset: Subset, coef: Array, accuracy: float) -> None:
        sites, multiply = members.form.sites, members.grams.products
        self.bases = subset.bases
        self.alignment = Alignment(sites, coef, subset.tasks, multiply)
        self.curve = self.bases.curve(self.alignment, accuracy)
        #: K @ v for the fixed kernel.
        self.fixed_values = np.zeros(coef.shape)
        if subset.fixed is not None:
            self.fixed_values = multiply([subset.fixed], sites, coef, 0.0)[0]
        fixed_alignment = max(float((coef * self.fixed_values).sum()), 0.0)
        self._fixed_matrix = fixed_alignment * np.eye(subset.order)
        #: The parameters at which the alignment peaks, the highest first, and its values there.
        self.peaks = self.curve.peaks()
        self.peak_values = self.alignments(self.peaks)

    def matrices(self, parameters: Array) -> Array:
        """The tasks' matrix of alignments at each parameter, plus the fixed kernel's."""
        if not len(parameters):
            return np.zeros((0, *self._fixed_matrix.shape))
        return self.curve.matrices(parameters) + self._fixed_matrix

    def alignments(self, parameters: Array) -> Array:
        """The alignment at each parameter, with the best task matrix."""
        return top_eigenvalues(self.matrices(parameters))

    def trial_parameters(self, weighting: Weighting, resolution: float, *, few: bool) -> Array:
        """The parameters to which the next step may move weight."""
        near = self.bases.near(weighting, self.peaks, resolution, few=few)
        return near if few else np.union1d(near, self.curve.coarse_grid())

    def best_kernel(self, weight: float) -> Weighting:
        """This weight on the base kernel of largest alignment, with its best task matrix."""
        peak = self.peaks[:1]
        direction = np.linalg.eigh(self.matrices(peak))[1][:, :, -1:]
        return Weighting(peak, weight * direction @ direction.swapaxes(1, 2))


@dataclass(frozen=True, eq=False)
class _StepVariables:
    """One subset's variables in Newton's model: a task matrix basis·X·basis' at each parameter."""

    gradient: SubsetGradient
    parameters: Array
    basis: Array

    @property
    def svec(self) -> Svec:
        return Svec(self.basis.shape[1])

    @property
    def count(self) -> int:
        order = self.basis.shape[1]
        return len(self.parameters) * order * (order + 1) // 2

    def columns(self) -> Array:
        """K @ v for each variable."""
        svec, gradient = self.svec, self.gradient
        i, j, scale = svec.rows, svec.columns, svec.scale[:, None, None]
        own = (gradient.alignment.owners @ self.basis).T[:, :, None]
        by_task = gradient.curve.products(self.parameters)
        products = np.einsum("kito,ta->kaio", by_task, self.basis, optimize=True)
        columns = scale * (own[i] * products[:, j] + own[j] * products[:, i])
        columns[:, i == j] += gradient.fixed_values
        return columns.reshape(-1, *gradient.fixed_values.shape)

    def alignments(self) -> Array:
        """v'Kv for each variable."""
        matrices = self.basis.T @ self.gradient.matrices(self.parameters) @ self.basis
        return self.svec.vector(matrices).ravel()

    def weighting(self, x: Array) -> Weighting:
        small = self.svec.matrix(x.reshape(len(self.parameters), -1))
        return Weighting(self.parameters, self.basis @ small @ self.basis.T)


class HullGradient:
    def __init__(self, members: HullMembers, coef: Array, accuracy: float) -> None:
        """The alignments for the coefficients v, to within ``accuracy``."""
        self.members, self.size = members, coef.size
        self.parts = [SubsetGradient(members, each, coef, accuracy) for each in members.subsets]
        #: The largest alignment, as a guide; the certificate finds its own.
        self.largest = max(float(part.peak_values.max()) for part in self.parts)

    def columns(self, member: Kernel) -> Array:
        """Choose the variables of a Newton step from this member, and give K @ v for each."""
        members, weightings = self.members, self.members.weightings(member)
        has_tasks = any(subset.order > 1 for subset in members.subsets)
        parameters = [
            part.trial_parameters(weighting, members.resolution, few=has_tasks)
            for part, weighting in zip(self.parts, weightings, strict=True)
        ]
        pairs = zip(parameters, members.subsets, strict=True)
        matrices = sum(len(own) for own, subset in pairs if subset.order > 1)
        most = max(int(FULL_ORDER / math.sqrt(matrices or 1)), min(FULL_ORDER, _LEAST_FULL_ORDER))
        self._variables = [
            _StepVariables(part, parameters[k], self._subspace(k, weightings[k], most))
            for k, part in enumerate(self.parts)
        ]
        count = sum(each.count for each in self._variables)
        size = count * (48.0 * (count + self.size) if has_tasks else 24.0 * self.size)
        require_memory(size, f"Newton's method on {count:,} weights", 'Use solver="alternating"')
        return np.concatenate([each.columns() for each in self._variables])

    def minimize(self, root: Array, target: Array, reward: float) -> tuple[Kernel, float]:
        """The member that minimizes ‖root·x − target‖² − reward·alignment, and its alignment.

        x holds the variables that the last call of ``columns`` chose.
        """
        members, variables = self.members, self._variables
        alignments = np.concatenate([each.alignments() for each in variables])
        orders = [each.basis.shape[1] for each in variables for _ in each.parameters]
        if max(orders) == 1:
            x = simplex_minimum(root, target, reward * alignments)
        else:
            svec = Svec(*orders)
            x = svec.vector(spectraplex_minimum(root, target, reward * alignments, svec))
        pairs = zip(variables, split_into(x, [each.count for each in variables]), strict=True)
        member = members.member([each.weighting(own) for each, own in pairs])
        if max(orders) > 1:  # An interior-point method gives no exact zeros.
            member = members.pruned(member, 1e-4 * members.tol, members.resolution)
        return member, float(x @ alignments)

    def reweighted(self, member: Kernel, power: float) -> Kernel:
        """The multiplicative update of the weights, raised to ``power``.

        At power 1 it gives the best kernel for the current function. A larger power overshoots.
        """
        old = self.members.weightings(member)
        pairs = zip(self.parts, old, strict=True)
        spectra = [self._log_update(part, weighting, power) for part, weighting in pairs]
        top = max(float(logarithms.max(initial=-np.inf)) for logarithms, _ in spectra)
        new = []
        for part, weighting, (logarithms, vectors) in zip(self.parts, old, spectra, strict=True):
            # The floor lets every direction of a listed kernel come back.
            eigenvalues = np.maximum(np.exp(logarithms - top), 1e-12)
            updated = Weighting(weighting.parameters, _composed(vectors, eigenvalues))
            if part.bases.continuous:
                updated = updated.scaled(updated.weights > 1e-10)
            new.append(updated)
        return self.members.member(new)

    def with_best_kernels(self, member: Kernel, share: float) -> Kernel | None:
        """The member with up to this share of weight moved to each continuum's best kernel.

        None if no such kernel has a higher alignment than the member.
        """
        weightings = list(self.members.weightings(member))
        alignment = sum(
            float((part.matrices(weighting.parameters) * weighting.matrices).sum())
            for part, weighting in zip(self.parts, weightings, strict=True)
        )
        excess = [
            max(part.peak_values[0] - alignment, 0.0) if part.bases.continuous else 0.0
            for part in self.parts
        ]
        if not any(excess):
            return None
        for k in np.flatnonzero(excess):
            peak = self.parts[k].best_kernel(share * excess[k] / max(excess))
            weightings[k] = self.parts[k].bases.towards(weightings[k], peak)
        return self.members.member(weightings)

    def _log_update(
        self, part: SubsetGradient, weighting: Weighting, power: float
    ) -> tuple[Array, Array]:
        """The logarithms of the updated task matrices' eigenvalues, and their eigenvectors.

        At power 1, A becomes (A·H·A)^½, so that a plain weight μ becomes μ·√(v'Kv). That cannot
        rotate A's range, so longer steps add a multiple of H to ln A instead.
        """
        alignments, axes = np.linalg.eigh(part.matrices(weighting.parameters))
        ratios = np.maximum(alignments / max(self.largest, 1e-300), 1e-8)
        if power == 1:
            vectors, sizes, _ = np.linalg.svd(weighting.matrices @ axes * ratios[:, None, :] ** 0.5)
            return np.log(np.maximum(sizes, 1e-300)), vectors
        sizes, vectors = np.linalg.eigh(weighting.matrices)
        logarithm = _composed(vectors, np.log(np.maximum(sizes, self.members.tol / 100)))
        return np.linalg.eigh(logarithm + _composed(axes, power / 2 * ratios))

    def _subspace(self, number: int, weighting: Weighting, most: int) -> Array:
        """An orthonormal basis, of about ``most`` columns, for one subset's next task matrices.

        It spans the range of each A, the product of H with that range, and H's top eigenvectors.
        """
        part, order = self.parts[number], weighting.matrices.shape[1]
        if order <= most:
            return np.eye(order)
        ranges, products = [np.zeros((order, 0))], [np.zeros((order, 0))]
        for A, H in zip(weighting.matrices, part.matrices(weighting.parameters), strict=True):
            sizes, vectors = np.linalg.eigh(A)
            ranges.append(vectors[:, sizes > 2 * sizes[0] + 1e-10])  # Less any uniform share.
            products.append(H @ ranges[-1] / max(self.largest, 1e-300))
        sizes, vectors = np.linalg.eigh(part.matrices(part.peaks[:1])[0])
        rank = np.count_nonzero(sizes > 1e-10 * self.largest)
        used = np.hstack(ranges).shape[1]
        top = vectors[:, -max(min(rank, most - 2 * used), 4) :]
        new = linalg.orth(np.hstack([*ranges, *products, top]), 1e-10)
        # Earlier directions stand in for the rest of the Hessian, as in conjugate gradients.
        recent = self.members.recent_directions
        recent[number] = np.hstack([new, recent[number][:, : max(most - new.shape[1], 0)]])
        return linalg.orth(recent[number], 1e-10)


def _composed(vectors: Array, values: Array) -> Array:
    """The symmetric matrices with these eigenvectors and eigenvalues."""
    return vectors * values[:, None, :] @ vectors.swapaxes(1, 2)
