"""Tasks on few features, with a kinked loss, by Mehrotra's predictor-corrector method.

The problem is that of ``trace_norm``. This primal-dual interior-point method works on its dual.

Row t of G is Σ v_i·φ_i over task t's rows. The dual's largest alignment is the least ν with
Z = ν·I − G'G ⪰ 0, a cone of the order of the features however many tasks there are. Its multiplier
D has trace 1, and task t's function is φ'·D·G_t. Given a step of D and of the offset, the tasks'
Newton equations separate. So a step costs one small solve for each task, and one over D's entries.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._reductions.hull.simplex import Svec
from convexreg._reductions.hull.smoothing import is_kinked
from convexreg._reductions.hull.trace_norm import SharedFeatures
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg._solvers.base import Settings, Solver, SolverFailure

# The system over D has features⁴/4 entries, for all the outputs together.
_MOST_FEATURES = 64
_MOST_STEPS = 150
# A step goes this share of the way to the boundary.
_DAMPING = 0.95


class TaskBarrier(Solver):
    name = "native"

    def why_not(self, form: Form) -> str | None:
        shared = SharedFeatures.of(form)
        if shared and 0 < shared.rank * form.outputs <= _MOST_FEATURES and is_kinked(form):
            return None
        return "the barrier method needs tasks on few features, a kinked loss and no constraints"

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        problem, history = _TaskProblem(form), []
        point = best = problem.start()
        least, offered = np.inf, 0
        for _ in range(_MOST_STEPS):
            objective, gap = problem.measure(point)
            history.append((objective, gap))
            settings.tell(f"barrier: step {len(history)}, relative gap {gap:.1e}")
            if gap < least:
                best, least = point, gap
                if gap <= settings.tol / 2:
                    yield replace(problem.candidate(point), history=tuple(history))
                    offered += 1
            if (
                settings.expired
                or offered == 5
                or problem.complementarity(point) < 1e-13 * problem.unit
            ):
                break
            try:
                point = problem.step(point)
            except linalg.LinAlgError:  # D or Z is singular to rounding.
                break
        if not np.isfinite(least):
            raise SolverFailure("its numbers overflowed")
        yield replace(problem.candidate(best), history=tuple(history))


class _BarrierPoint(NamedTuple):
    """The variables of the interior-point method, or a step in them.

    Each row's subgradient is a sum of box-bounded variables, one for each kink of its loss.
    """

    #: Shape (2, kinks, rows): the distances to the lower and upper bounds, and their multipliers.
    slacks: Array
    multipliers: Array
    beta: Array
    D: Array
    Z: Array
    nu: float

    def moved(self, step: "_BarrierPoint", length: float) -> "_BarrierPoint":
        return _BarrierPoint(
            self.slacks + length * step.slacks,
            self.multipliers + length * step.multipliers,
            self.beta + length * step.beta,
            self.D + length * step.D,
            self.Z + length * step.Z,
            self.nu + length * step.nu,
        )


class _TaskProblem:
    """The problem's data, flattened to one row for each training row and output, sorted by task."""

    def __init__(self, form: Form) -> None:
        shared, frame, outputs = SharedFeatures.of(form), form.offset, form.outputs
        assert shared is not None
        self.form, self.shared, self.count = form, shared, shared.subset.order
        order, offsets = shared.rank * outputs, frame.basis.shape[1] * outputs
        size = 32.0 * ((form.y.size + order * self.count) * (order + offsets) + order**4)
        require_memory(size, "Learning this task matrix", "Use fewer features")
        tasks = np.tile(shared.task_numbers(), outputs)
        self.order = np.argsort(tasks, kind="stable")
        self.tasks = tasks[self.order]
        self.ends = np.cumsum(np.bincount(tasks, minlength=self.count))

        def each_output(matrix: Array) -> Array:
            return np.kron(np.eye(outputs), matrix)[self.order]

        self.features = each_output(shared.kernel.normal_form.feature_map(form.gram.X))
        # The offset's equations are basis'·v − penalized·β = rhs.
        self.basis = each_output(np.hstack([frame.normals, frame.absorbed]))
        absorbed = np.ones(frame.absorbed.shape[1])
        self.penalized = np.tile(np.append(0 * frame.rhs, absorbed), outputs)
        self.rhs = np.tile(np.append(frame.rhs, 0 * absorbed), outputs)
        self.weights, self.scale = self._flat(form.weights), self._flat(form.dual_scale)
        pieces = form.loss.dual_pieces(form.y)
        target, lower, upper = map(self._flat, pieces[:3])
        self.lower, self.upper, self.kinks = lower[None], upper[None], target[None]
        if pieces.width:
            self.lower, self.upper = np.array([lower, 0 * lower]), np.array([0 * upper, upper])
            self.kinks = np.array([target - pieces.width, target + pieces.width])
        self.svec = Svec(order)
        #: The size of the objective.
        self.unit = float(np.std(target) or np.abs(target).max() or 1.0)

    def start(self) -> _BarrierPoint:
        """The centre of each box, with a ν large enough that Z is well inside its cone."""
        half_widths = (self.upper - self.lower) / 2
        slacks, identity = np.array([half_widths, half_widths]), np.eye(self.svec.order)
        beta = np.linalg.lstsq(self.basis, self.kinks.mean(axis=0))[0] * (1 - self.penalized)
        point = _BarrierPoint(slacks, slacks, beta, identity / len(identity), identity, 0.0)
        _, G, fitted = self.model(point)
        level = self.unit + float(np.abs(fitted - self.kinks).mean())
        nu = 2 * float(np.linalg.norm(G, 2)) ** 2 + level / self.form.lam
        return point._replace(multipliers=level / slacks, Z=nu * identity - G.T @ G, nu=nu)

    def complementarity(self, point: _BarrierPoint) -> float:
        rows = (self.weights * point.slacks * point.multipliers).sum()
        return float(rows + self.form.lam * (point.D * point.Z).sum())

    def measure(self, point: _BarrierPoint) -> tuple[float, float]:
        """The objective, and an estimate of the relative gap."""
        form = self.form
        dual, G, fitted = self.model(point)
        u, square = self._shaped(fitted), float((G @ point.D * G).sum())
        penalty = square + point.beta @ (self.penalized * point.beta + 2 * self.rhs)
        objective = float((form.weights * form.loss.value(form.y, u)).sum() + form.lam * penalty)
        slopes = np.clip(self._shaped(-dual / self.scale), *form.loss.slopes(form.y))
        gap = (form.weights * form.loss.fenchel_young_gap(form.y, u, slopes)).sum()
        gap += form.lam * (np.linalg.norm(G, 2) ** 2 - square)
        gap += 2 * form.lam * np.abs(self.offset_residual(point, dual) * point.beta).sum()
        return objective, float(gap / max(abs(objective), 1e-300))

    def candidate(self, point: _BarrierPoint) -> Candidate:
        """The point as a candidate. For G = U·Σ·V', its task matrix is U·V'DV·U'."""
        form = self.form
        dual, G, _ = self.model(point)
        left, _, right = np.linalg.svd(G, full_matrices=False)
        root = left @ right @ np.linalg.cholesky(point.D)
        beta = point.beta.reshape(form.outputs, -1).T[: len(form.offset.rhs)]
        learned = form.with_kernel(self.shared.member(root @ root.T))
        return Candidate.from_dual(learned, self._shaped(dual), beta)

    def step(self, point: _BarrierPoint) -> _BarrierPoint:
        """Mehrotra's predictor and corrector."""
        system, gap = _BarrierSystem(self, point), self.complementarity(point)
        predicted, moves = system.solve(0.0)
        length = min(_longest_step(point, predicted), 1.0)
        reached = self.complementarity(point.moved(predicted, length))
        centring = np.clip((reached / gap) ** 2, 0.05, 1)
        step = system.solve(centring * gap, (predicted, moves), length)[0]
        return point.moved(step, min(_DAMPING * _longest_step(point, step), 1.0))

    def by_task(self, values: Array) -> Array:
        """Φ_t'·values for each task, with a last axis for the columns of ``values``."""
        parts = (np.split(each, self.ends[:-1]) for each in (self.features, values))
        return np.array([features.T @ own for features, own in zip(*parts, strict=True)])

    def values(self, theta: Array) -> Array:
        """Each row's value under its own task's row of θ."""
        return np.einsum("ip,ip->i", self.features, theta[self.tasks])

    def model(self, point: _BarrierPoint) -> tuple[Array, Array, Array]:
        """The dual coefficients v, each task's Φ_t'·v as the rows of G, and the fitted values."""
        dual = -self.scale * (self.lower + point.slacks[0]).sum(axis=0)
        G = self.by_task(dual)
        return dual, G, self.values(G @ point.D) + self.basis @ point.beta

    def offset_residual(self, point: _BarrierPoint, dual: Array) -> Array:
        return dual @ self.basis - self.penalized * point.beta - self.rhs

    def _flat(self, values: Array | float) -> Array:
        """From the shape of y to this problem's rows. ``_shaped`` is the inverse."""
        return np.broadcast_to(values, self.form.y.shape).ravel(order="F")[self.order]

    def _shaped(self, values: Array) -> Array:
        return values[np.argsort(self.order)].reshape(self.form.y.shape, order="F")


class _BarrierSystem:
    """The Newton equations at a point, factored once for the predictor and the corrector.

    For task t, S_t = −Φ_t'·diag(dv/du)·Φ_t and P_t = (I + S_t·D)⁻¹.
    """

    def __init__(self, problem: _TaskProblem, point: _BarrierPoint) -> None:
        self.problem, self.point = problem, point
        svec = problem.svec
        dual, self.G, self.fitted = problem.model(point)
        self.residual = problem.offset_residual(point, dual)
        self.stiffness = (point.multipliers / point.slacks).sum(axis=0)
        sensitivity = (problem.scale * (1 / self.stiffness).sum(axis=0))[:, None]
        self.S, self.B = (
            problem.by_task(sensitivity * problem.features),
            problem.by_task(sensitivity * problem.basis),
        )
        self.P = np.linalg.inv(np.eye(svec.order) + self.S @ point.D)
        self.inverse = np.linalg.inv(point.D)

        # The Schur complement over D's entries and the offset, with the tasks eliminated.
        G, PB = self.G, self.P @ self.B
        lefts = np.concatenate([2 * self.P @ self.S, [self.inverse]])
        rights = np.concatenate([G[:, :, None] * G[:, None, :], [point.Z]])
        cross = 2 * svec.vector(np.einsum("tam,tb->mab", PB, G, optimize=True))
        offsets = problem.basis.T @ (sensitivity * problem.basis) + np.diag(problem.penalized)
        offsets -= np.tensordot(self.B, point.D @ PB, ((0, 1), (0, 1)))
        matrix = np.block([[svec.summed_kroneckers(lefts, rights), cross.T], [cross, 2 * offsets]])
        self.units = np.abs(matrix.diagonal()) ** -0.5  # Jacobi scaling.
        self.factor = linalg.lu_factor(
            self.units[:, None] * matrix * self.units, check_finite=False
        )
        self.trace = np.append(svec.vector(np.eye(svec.order)), np.zeros(len(offsets)))
        self.per_nu = self._solved(self.trace)

    def solve(
        self, goal: float, predicted: tuple[_BarrierPoint, Array] | None = None, length: float = 0.0
    ) -> tuple[_BarrierPoint, Array]:
        """The step towards the complementarity ``goal``, and its change of G.

        The rows and the cone each get half of the goal. A ``predicted`` step that can go this
        ``length`` supplies the terms of second order.
        """
        problem, point, G, svec = self.problem, self.point, self.G, self.problem.svec
        products = np.full(
            point.slacks.shape, goal / (4 * len(problem.kinks) * problem.weights.sum())
        )
        fitted, squares = self.fitted, G.T @ G
        centre = goal / (2 * problem.form.lam * svec.order) * self.inverse
        if predicted is not None:
            step, moves = predicted
            products -= length * step.slacks * step.multipliers
            fitted = fitted + length * problem.values(moves @ step.D)
            squares = squares + length * moves.T @ moves
            centre = centre - length * self.inverse @ step.D @ step.Z

        # Eliminate the rows, and then the tasks.
        barrier = products / point.slacks
        residuals = fitted - problem.kinks + barrier[0] - barrier[1]
        dual_steps = problem.scale * (residuals / self.stiffness).sum(axis=0)
        own = np.einsum("tab,tb->ta", self.P, problem.by_task(dual_steps))
        cone = centre - point.nu * np.eye(svec.order) + squares - 2 * own.T @ G
        offsets = (
            self.residual - dual_steps @ problem.basis + np.tensordot(own @ point.D, self.B, 2)
        )

        # Solve for D and β, with the change of ν that keeps D's trace.
        free = self._solved(np.append(svec.vector(cone), 2 * offsets))
        nu = float(self.trace @ free) / float(self.trace @ self.per_nu)
        entries, beta = np.split(free - nu * self.per_nu, [len(svec.rows)])
        D = svec.matrix(entries)

        # Substitute back.
        direct = np.einsum("tab,tb->ta", self.S, G @ D) + self.B @ beta
        moves = -own - np.einsum("tab,tb->ta", self.P, direct)
        sides = (
            residuals + problem.values(moves @ point.D + G @ D) + problem.basis @ beta
        ) / self.stiffness
        slacks = np.array([sides, -sides])
        multipliers = barrier - point.multipliers * (1 + slacks / point.slacks)
        Z = centre - point.Z - self.inverse @ D @ point.Z
        return _BarrierPoint(slacks, multipliers, beta, D, (Z + Z.T) / 2, nu), moves

    def _solved(self, right: Array) -> Array:
        return self.units * linalg.lu_solve(self.factor, self.units * right, check_finite=False)


def _longest_step(point: _BarrierPoint, step: _BarrierPoint) -> float:
    """The longest step that stays within the boxes and the cones."""
    if not all(np.isfinite(each).all() for each in step):
        raise linalg.LinAlgError("the step overflowed")
    shrinkage = [-(step.slacks / point.slacks).min(), -(step.multipliers / point.multipliers).min()]
    shrinkage += [-linalg.eigvalsh(step.D, point.D)[0], -linalg.eigvalsh(step.Z, point.Z)[0]]
    return 1 / max(*shrinkage, 1e-300)
