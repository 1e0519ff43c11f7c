"""The question that every hull answers: which member maximizes v'Kv, and how large can that be?

We call v'Kv the kernel's alignment with v. With tasks, the member A[s, t]·K(x, x′) has the
alignment trace(A·H) for a matrix H of tasks × tasks, so the best A reaches H's top eigenvalue.
Without tasks, H is 1 × 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from convexreg._gram.sites import Sites
from convexreg._hulls.mixture import products
from convexreg._hulls.task_kernel import TaskKernel
from convexreg._linalg.low_rank import has_few_features
from convexreg._runtime.arrays import EPS, Array, blocks
from convexreg._runtime.memory import require_memory
from convexreg.kernels.base import Kernel

Products = Callable[[Sequence[Kernel], Sequence[Sites], Array, float], Array]


class Alignment:
    """v'Kv as a function of the kernel, for fixed coefficients v on some sites.

    ``coef`` is v, with a column for each output. ``multiply`` computes K @ v for several kernels.
    """

    def __init__(
        self,
        sites: Sequence[Sites],
        coef: Array,
        tasks: TaskKernel | None = None,
        multiply: Products = products,
    ) -> None:
        self.sites, self.coef, self._multiply = sites, coef, multiply
        #: Shape (sites, tasks): 1 where the site belongs to the task.
        self.owners = np.ones((len(coef), 1))
        if tasks is not None:
            numbers = np.concatenate([tasks.task_numbers(each.points) for each in sites])
            self.owners = np.eye(len(tasks.tasks))[numbers]
        self._split = self.owners[:, :, None] * coef[:, None, :]

    def products(self, kernels: Sequence[Kernel], accuracy: float = 0.0) -> Array:
        """For each kernel and task, K @ v with v set to 0 outside that task.

        The shape is (kernels, sites, tasks, outputs).
        """
        what = f"Comparing {len(kernels):,} kernels of a hull"
        require_memory(16.0 * len(kernels) * self._split.size, what, "Use a smaller hull")
        flat = self._multiply(
            kernels, self.sites, self._split.reshape(len(self.coef), -1), accuracy
        )
        return flat.reshape(len(kernels), *self._split.shape)

    def matrices(self, products: Array) -> Array:
        """Each kernel's matrix H[s, t] = v_s'·K·v_t over the tasks, from its ``products``."""
        squares = self.owners.T @ np.einsum("kito,io->kit", products, self.coef)
        return (squares + squares.swapaxes(1, 2)) / 2

    def largest(self, kernels: Sequence[Kernel]) -> float:
        """An upper bound on the alignments of these kernels, that allows for rounding."""
        points = self.sites[0].points
        rows, width = points.shape
        only_values = len(self.sites) == 1 and not self.sites[0].partial.order
        bounds, implicit = [], []
        for kernel in kernels:
            formula = kernel.normal_form
            if only_values and has_few_features(formula.feature_count(width), rows):
                # v'Kv = ‖Φ'v‖² squares the rounding error too.
                sums = formula.feature_weights(points, self._split.reshape(rows, -1))
                sums = sums.reshape(len(sums), *self._split.shape[1:])
                (square,) = top_eigenvalues(np.einsum("fso,fto->st", sums, sums)[None])
                bounds.append((square**0.5 + EPS * self.term_sizes(kernel).sum()) ** 2)
            else:
                implicit.append(kernel)
        for part in blocks(len(implicit), 128 // self.owners.shape[1]):
            squares = top_eigenvalues(self.matrices(self.products(implicit[part])))
            bounds.extend(squares + [self.rounding(kernel) for kernel in implicit[part]])
        return float(np.max(bounds))

    def term_sizes(self, kernel: Kernel) -> Array:
        """|v_i|·‖site i‖ for each site and output, which scales the rounding error of v'Kv."""
        squares = [
            each.diagonal(kernel)
            if each.partial.order
            else kernel.normal_form.diagonal_bound(each.points)
            for each in self.sites
        ]
        return np.sqrt(np.maximum(np.concatenate(squares), 0.0))[:, None] * np.abs(self.coef)

    def rounding(self, kernel: Kernel) -> float:
        """An estimate of the absolute rounding error in v'Kv, which is added to bounds on it.

        It is EPS·‖s‖₁·‖s‖₂, summed over the outputs, where s_i = |v_i|·√K_ii.
        """
        sizes = self.term_sizes(kernel)
        return float(EPS * sizes.sum(axis=0) @ np.linalg.norm(sizes, axis=0))


class AlignmentCurve(ABC):
    """v'K(t)v as a function of the parameter t. It guides solvers, and proves nothing."""

    @abstractmethod
    def products(self, parameters: Array) -> Array:
        """K(t) @ v for each parameter t, shaped as by ``Alignment.products``."""

    @abstractmethod
    def matrices(self, parameters: Array) -> Array:
        """The matrix H[s, t] = v_s'·K·v_t over the tasks, at each parameter."""

    @abstractmethod
    def peaks(self) -> Array:
        """The parameters of the local maxima, the highest first."""

    @abstractmethod
    def coarse_grid(self) -> Array:
        """Parameters that cover the whole range, and at which the curve is cheap to evaluate."""

    def heights(self, parameters: Array) -> Array:
        """The alignment at each parameter, under the best task matrix."""
        return top_eigenvalues(self.matrices(parameters))


def top_eigenvalues(matrices: Array) -> Array:
    """The largest eigenvalue of each matrix, rounded up; infinite if any entry has overflowed."""
    if not np.isfinite(matrices).all():
        return np.full(len(matrices), np.inf)
    order = matrices.shape[1]
    tops = matrices[:, 0, 0] if order == 1 else np.linalg.eigvalsh(matrices)[:, -1]
    return np.maximum(tops, 0.0) * (1 + order * EPS)


def local_maxima(heights: Array) -> Array:
    """The indices of the entries that no neighbour exceeds, the highest first."""
    padded = np.pad(heights, 1, constant_values=-np.inf)
    tops = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
    return tops[np.argsort(-heights[tops], kind="stable")]
