"""The task matrices of a task hull."""

import numpy as np
from scipy import linalg

from convexreg._core.form import Form
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg._solvers.hull.simplex import Triangle, spectraplex_minimum
from convexreg._solvers.hull.space import Slope, Space
from convexreg.kernels.task_hull import TaskKernel

#: Newton's model covers every task matrix up to this order, and beyond it those on a subspace.
FULL_ORDER = 32


class Tasks(Space):
    def __init__(self, form: Form, tol: float) -> None:
        super().__init__(form, tol)
        #: The directions that the latest Newton steps were offered, newest first.
        self.recent = np.zeros((len(self.hull.first_member().tasks), 0))

    def slope(self, coef: Array, accuracy: float) -> Slope:
        return _Spectrum(self, coef)

    def blend(self, first: TaskKernel, second: TaskKernel, share: float) -> TaskKernel:
        return self.hull.mixed((1 - share) * first.task_matrix + share * second.task_matrix)

    def pruned(self, member: TaskKernel, least: float) -> TaskKernel:
        sizes = (member.task_factor**2).sum(axis=0)
        root = member.task_factor[:, sizes >= min(least, sizes.max())]
        return member if root.shape == member.task_factor.shape else self.hull.mixed(root @ root.T)


class _Spectrum(Slope):
    """A task matrix A has the alignment trace(A·H), so the largest is H's top eigenvalue."""

    def __init__(self, space: Tasks, coef: Array) -> None:
        self.space, self.coef = space, coef
        self.squares = space.hull.task_alignments(space.form.sites, coef)
        self.sizes, self.vectors = np.linalg.eigh(self.squares)
        self.largest = max(float(self.sizes[-1]), 0.0)

    def columns(self, member: TaskKernel) -> Array:
        hull, sites = self.space.hull, self.space.form.sites
        self.basis = self._subspace(member)
        self.triangle = triangle = Triangle(self.basis.shape[1])
        count, what = len(triangle.rows), f"Learning a task matrix of order {len(self.squares)}"
        require_memory(48.0 * count * (count + self.coef.size), what, 'Use solver="alternating"')
        own = self.basis[hull.task_numbers(sites)].T[:, :, None]
        pulls = np.tensordot(self.basis, hull.by_task(sites, self.coef), (0, 1))
        i, j = triangle.rows, triangle.columns
        return triangle.scale[:, None, None] * (own[i] * pulls[j] + own[j] * pulls[i])

    def minimize(self, root: Array, target: Array, reward: float) -> tuple[TaskKernel, float]:
        basis = self.basis
        alignments = self.triangle.vector(basis.T @ self.squares @ basis)
        small = spectraplex_minimum(root, target, reward * alignments, self.triangle)
        member = self.space.hull.mixed(basis @ small @ basis.T)
        member = self.space.pruned(member, 1e-4 * self.space.tol)
        return member, float((member.task_matrix * self.squares).sum())

    def reweighted(self, member: TaskKernel, power: float) -> TaskKernel:
        """(A·H·A)^½, which is (Θ'Θ)^½ for the tasks' functions Θ.

        That never turns A's range, so longer steps add a multiple of H to A's logarithm instead.
        """
        ratios = np.maximum(self.sizes / max(self.largest, 1e-300), 1e-8)
        if power == 1:
            vectors, sizes, _ = np.linalg.svd(member.task_matrix @ self.vectors * ratios**0.5)
        else:
            sizes, vectors = np.linalg.eigh(member.task_matrix)
            logarithm = vectors * np.log(np.maximum(sizes, self.space.tol / 100)) @ vectors.T
            pull = self.vectors * (power / 2 * ratios) @ self.vectors.T
            exponents, vectors = np.linalg.eigh(logarithm + pull)
            sizes = np.exp(exponents - exponents[-1])
        return self.space.hull.mixed(vectors * np.maximum(sizes, 1e-12 * sizes.max()) @ vectors.T)

    def _subspace(self, member: TaskKernel) -> Array:
        """The member's range, the directions in which H turns it, and H's top eigenvectors."""
        if len(self.squares) <= FULL_ORDER:
            return np.eye(len(self.squares))
        sizes, vectors = np.linalg.eigh(member.task_matrix)
        own = vectors[:, sizes > 2 * sizes[0] + 1e-10]  # Without any share of the even mixture.
        rank = np.count_nonzero(self.sizes > 1e-10 * self.largest)
        top = self.vectors[:, -max(min(rank, FULL_ORDER - 2 * own.shape[1]), 4) :]
        turned = self.squares @ own / max(self.largest, 1e-300)
        new = linalg.orth(np.hstack([own, turned, top]), 1e-10)
        # Earlier directions stand in for the rest of the Hessian, as in conjugate gradients.
        old = self.space.recent[:, : max(FULL_ORDER - new.shape[1], 0)]
        self.space.recent = np.hstack([new, old])
        return linalg.orth(self.space.recent, 1e-10)
