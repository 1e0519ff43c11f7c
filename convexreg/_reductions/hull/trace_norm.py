"""Many tasks on few features, with a smooth loss, by FISTA with adaptive restarts.

Task t has the values Φ·Θ_t. With the best task matrix put in, the problem is

    minimize  Σ q_i·ℓ(y_i, u_i) + lam·‖Θ‖*²,    where ‖Θ‖* is the sum of Θ's singular values.

A proximal gradient step costs one pass over the features, where Newton's method would need a
Hessian over all task matrices. The task matrix is then (Θ·Θ')^½, and an exact fit at it finishes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._hulls.base_kernels import Weighting
from convexreg._hulls.subsets import Subset
from convexreg._linalg.low_rank import has_few_features
from convexreg._reductions.hull.gradient import FULL_ORDER
from convexreg._reductions.hull.members import hull_of
from convexreg._reductions.hull.search import KernelSearch
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg._solvers.base import Settings, Solver
from convexreg.kernels.base import Kernel

_MOST_STEPS = 20_000


@dataclass(frozen=True, eq=False)
class SharedFeatures:
    """A problem with no constraints, whose hull is that of tasks on one kernel of low rank."""

    form: Form
    subset: Subset
    kernel: Kernel
    rank: int

    @classmethod
    def of(cls, form: Form) -> "SharedFeatures | None":
        subset, *others = hull_of(form).subsets
        if others or subset.tasks is None or subset.fixed is not None or form.constraints:
            return None
        kernel, *rest = subset.bases.at(subset.bases.starts())
        rank = kernel.normal_form.feature_count(form.gram.X.shape[1])
        alone = not (rest or subset.bases.continuous) and has_few_features(rank, form.rows)
        return cls(form, subset, kernel, int(rank)) if alone else None

    def task_numbers(self) -> Array:
        assert self.subset.tasks is not None
        return self.subset.tasks.task_numbers(self.form.gram.X)

    def member(self, matrix: Array) -> Kernel:
        """The member whose task matrix is a multiple of this one."""
        hull = hull_of(self.form)
        return hull.assemble(hull.normalized([Weighting(np.zeros(1), matrix[None])]))


class TraceNorm(Solver):
    name = "native"

    def __init__(self, inner_solvers: Sequence[Solver]) -> None:
        self.inner_solvers = [solver for solver in inner_solvers if not solver.uses_cvxpy]

    def why_not(self, form: Form) -> str | None:
        shared = SharedFeatures.of(form)
        smooth = form.loss.largest_curvature(form.y) < np.inf
        if shared and shared.subset.order > FULL_ORDER and smooth:
            return None
        return "proximal steps need many tasks, few features, a smooth loss and no constraints"

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        search = KernelSearch(form, settings, self.inner_solvers, "trace norm")
        goal = settings.tol
        shared = SharedFeatures.of(form)
        assert shared is not None
        for step, (theta, residual) in enumerate(_iterates(form, shared)):
            last = step == _MOST_STEPS or settings.expired
            if step % 100 == 0:
                settings.tell(f"trace norm: step {step:,}, residual {residual:.1e}")
            if residual > goal and not last:
                continue
            vectors, sizes, _ = np.linalg.svd(theta, full_matrices=False)
            member = shared.member(vectors * sizes @ vectors.T) if theta.any() else form.kernel
            point = search.visit(search.fit(member, None))
            if point.gap <= settings.tol or last or goal < 1e-12:
                yield from search.candidates(point)
                if last or goal < 1e-12:
                    return
            # Aim for the residual at which the gap would be small enough.
            goal = min(goal, residual) * min(0.3, 0.3 * settings.tol / max(point.gap, 1e-300))
            goal = max(goal, 1e-13)


class _SmoothPart(NamedTuple):
    """The loss at design·x, plus lam·(2·linear·x + Σ ridge·x²). x holds Θ and then the offset."""

    design: sparse.csr_array
    linear: Array
    ridge: Array
    #: The inverse of a Lipschitz constant of the gradient.
    step_size: float


def _smooth_part(form: Form, shared: SharedFeatures) -> _SmoothPart:
    frame, rank = form.offset, shared.rank
    size = shared.subset.order * rank
    require_memory(48.0 * form.rows * rank, "Holding the tasks' features", "Use fewer features")
    features = shared.kernel.normal_form.feature_map(form.gram.X)
    tasks = shared.task_numbers()
    columns = (rank * tasks[:, None] + np.arange(rank)).ravel()
    starts = rank * np.arange(form.rows + 1)
    by_task = sparse.csr_array((features.ravel(), columns, starts), (form.rows, size))

    # The offset's functions are scaled to the features' norm, so that one step size serves.
    weighted = np.sqrt(form.weights) * features
    norm = max(np.linalg.norm(weighted[tasks == t], 2) for t in np.unique(tasks)) or 1.0
    factor = norm / (np.linalg.norm(np.sqrt(form.weights) * frame.absorbed) or 1.0)
    factor = min(factor, norm / form.lam**0.5)
    free, penalized = norm * frame.normals, factor * frame.absorbed
    blocks = by_task, sparse.csr_array(free), sparse.csr_array(penalized)

    used = sum(block.shape[1] > 0 for block in blocks)
    lipschitz = used * form.loss.largest_curvature(form.y) + (2 if penalized.size else 0)
    linear = np.concatenate([np.zeros(size), norm * frame.rhs, np.zeros(penalized.shape[1])])
    ridge = np.where(np.arange(len(linear)) >= size + len(frame.rhs), factor**2, 0.0)
    design = sparse.hstack(blocks, "csr")
    return _SmoothPart(design, linear[:, None], ridge[:, None], 1 / (norm**2 * lipschitz))


def _iterates(form: Form, shared: SharedFeatures) -> Iterator[tuple[Array, float]]:
    """FISTA's iterates Θ, with a row for each task, each with its relative optimality residual."""
    design, linear, ridge, step_size = _smooth_part(form, shared)
    tasks = shared.subset.order
    size = tasks * shared.rank
    x = ahead = np.zeros((len(linear), form.outputs))
    age = 0
    while True:
        slopes = form.weights * form.loss.subdifferential(form.y, design @ ahead)[0]
        gradient = design.T @ slopes + 2 * form.lam * (linear + ridge * ahead)
        new = ahead - step_size * gradient
        theta = _prox(new[:size].reshape(tasks, -1), step_size * form.lam)
        new[:size] = theta.reshape(size, -1)
        gradient_step = step_size * float(np.linalg.norm(gradient[:size]))
        yield theta, float(np.linalg.norm(new - ahead)) / max(gradient_step, 1e-300)
        # The momentum restarts whenever it points uphill.
        age = 0 if ((ahead - new) * (new - x)).sum() > 0 else age + 1
        x, ahead = new, new + age / (age + 3) * (new - x)


def _prox(matrix: Array, weight: float) -> Array:
    """The Θ that minimizes ½‖Θ − matrix‖² + weight·(its trace norm)²."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    cuts = 2 * weight * np.cumsum(sizes) / (1 + 2 * weight * np.arange(1, len(sizes) + 1))
    return left * np.maximum(sizes - cuts.max(), 0.0) @ right
