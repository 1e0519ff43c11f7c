"""Kernel learning as one conic problem in CVXPY: the SOCP, its dual QCQP, and the SDP.

Each has the ``problem``, ``values`` and ``candidates`` of the fixed kernel's ``Primal``. Like that,
it minimizes rows·P.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from convexreg._form.candidate import Candidate
from convexreg._form.dual_set import DualSet, unpack
from convexreg._form.form import Form
from convexreg._form.regularizers import CvxpyTerm, NormPenalty
from convexreg._gram.joint import ENTRY_BYTES
from convexreg._hulls.task_kernel import TaskKernel
from convexreg._reductions.hull.members import hull_of, learned
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import require_memory
from convexreg._runtime.spans import spans_of, split_into
from convexreg._solvers.conic.primal import Skeleton, factor_gram
from convexreg.errors import InputError
from convexreg.kernels.base import Kernel

if TYPE_CHECKING:
    import cvxpy as cp

    #: A term's values at the sites, and its squared norm.
    _ValuesAndSquare = tuple[cp.Expression, cp.Expression]

_WAY_OUT = 'Use solver="native", which is the default, with no formulation'
# What CVXPY and SCS were measured to take for each entry of a semidefinite block, and besides for
# each kernel that enters it.
_BLOCK_BYTES, _KERNEL_BYTES = 1300.0, 250.0

#: Turns the solved weights into a member of the hull.
Mix = Callable[[Array], Kernel]


class Formulation(ABC):
    form: Form
    problem: "cp.Problem"
    #: The model's values at all the sites, and the kernel's part of them.
    values: "cp.Expression"
    part: "cp.Expression"
    mix: Mix
    #: The order of each semidefinite block.
    block_orders: tuple[int, ...] = ()
    term: CvxpyTerm

    @abstractmethod
    def weights(self) -> Array:
        """The solved weights, or the entries of the task matrices, up to a factor."""

    @abstractmethod
    def read(self, form: Form) -> Candidate:
        """The model of the dual point, for the form with the learned kernel."""

    def candidates(self) -> list[Candidate]:
        """The representer theorem's model, and then one fitted to the solved values of f."""
        weights = self.weights()
        usable = np.isfinite(weights).all() and weights.any()
        form = self.form.with_kernel(self.mix(weights)) if usable else self.form
        form = form.with_lam(self.term.lam())
        first = self.read(form)
        return [first.within_radius(form), with_values(form, first, self.part_value())]

    def part_value(self) -> Array:
        return np.reshape(self.part.value, (self.form.size, self.form.outputs))


class _Penalized(Formulation):
    """A primal formulation. A subclass states f's values and norm, and this adds all the rest."""

    def _state(
        self, part: "cp.Expression", conditions: Sequence["cp.Constraint"], term: CvxpyTerm
    ) -> None:
        import cvxpy as cp

        self.part, self.term = part, term
        self.skeleton = Skeleton.of(self.form, part)
        self.values = self.skeleton.values
        conditions = [*self.skeleton.constraints, *conditions, *term.conditions]
        self.problem = cp.Problem(cp.Minimize(self.skeleton.cost + term.cost), conditions)

    def read(self, form: Form) -> Candidate:
        return self.skeleton.read(form)


class Socp(_Penalized):
    """With K_k = F_k F_k', f has the values Σ F_k θ_k and the norm Σ‖θ_k‖; μ_k ∝ ‖θ_k‖."""

    def __init__(self, form: Form, kernels: Sequence[Kernel], mix: Mix) -> None:
        import cvxpy as cp

        self.form, self.mix = form, mix
        factors = gram_factors(form, kernels)
        ranks = [factor.shape[1] for factor in factors]
        theta = cp.Variable((sum(ranks), form.outputs))
        self.norms = cp.hstack([cp.norm(theta[span], "fro") for span in spans_of(ranks)])
        term = form.regularizer.cvxpy_term(form.rows, norm=cp.sum(self.norms))
        self._state(sparse.csc_array(np.hstack(factors)) @ theta, [], term)

    def weights(self) -> Array:
        return np.ravel(self.norms.value)


class Sdp(_Penalized):
    """[[K_μ, ξ], [ξ', t]] ⪰ 0 says that the function with the values ξ has ‖f‖² ≤ t.

    It is stated in a basis where the kernels add up to the identity, so that it has an interior.
    """

    def __init__(self, form: Form, kernels: Sequence[Kernel], mix: Mix) -> None:
        import cvxpy as cp

        self.form, self.mix = form, mix
        factors = gram_factors(form, kernels)
        left, sizes, right = np.linalg.svd(np.hstack(factors), full_matrices=False)
        rank = max(int(np.count_nonzero(sizes > 1e-7 * sizes[0])), 1)
        self.block_orders = (rank + form.outputs,)
        _require_sdp_memory(self.block_orders, len(kernels))
        pieces = split_into(right[:rank], [factor.shape[1] for factor in factors], axis=1)
        grams = np.column_stack([(piece @ piece.T).ravel() for piece in pieces])
        self.mu = cp.Variable(len(kernels), nonneg=True)
        xi = cp.Variable((rank, form.outputs))
        t = cp.Variable((form.outputs, form.outputs), symmetric=True)
        block = cp.bmat([[(grams @ self.mu).reshape((rank, rank), order="C"), xi], [xi.T, t]])
        part = (left[:, :rank] * sizes[:rank]) @ xi
        term = form.regularizer.cvxpy_term(form.rows, square=cp.trace(t))
        self._state(part, [block >> 0, cp.sum(self.mu) == 1], term)

    def weights(self) -> Array:
        return np.maximum(self.mu.value, 0.0)


class TaskSdp(_Penalized):
    """With K = F F', task t has the values F·Θ_t, and [[A, Θ'], [Θ, W]] ⪰ 0 costs trace W.

    Each base kernel has such a block, and the traces of their A add up to 1. One with no tasks, or
    a subset's fixed part, has the values F·θ, and costs ‖θ‖² over its weight.
    """

    def __init__(self, form: Form, parameters: Sequence[Array], mix: Mix) -> None:
        import cvxpy as cp

        self.form, self.mix = form, mix
        self.matrices: list[cp.Expression] = []
        terms, weights = [], []
        for subset, own in zip(hull_of(form).subsets, parameters, strict=True):
            first = len(self.matrices)
            for factor in gram_factors(form, subset.bases.at(own)):
                if subset.tasks is None:
                    self.matrices.append(cp.Variable((1, 1), nonneg=True))
                    terms.append(self._plain(factor, self.matrices[-1][0, 0]))
                else:
                    terms.append(self._by_task(factor, subset.tasks))
            weights.append(sum(map(cp.trace, self.matrices[first:])))
            if subset.fixed is not None and len(own):
                terms.append(self._plain(gram_factors(form, [subset.fixed])[0], weights[-1]))
        part, square = map(sum, zip(*terms, strict=True))
        self._state(
            part, [sum(weights) == 1], form.regularizer.cvxpy_term(form.rows, square=square)
        )

    def weights(self) -> Array:
        spectra = (linalg.eigh(matrix.value) for matrix in self.matrices)
        return np.concatenate([(U * np.maximum(z, 0.0) @ U.T).ravel() for z, U in spectra])

    def _plain(self, factor: Array, weight: "cp.Expression") -> "_ValuesAndSquare":
        import cvxpy as cp

        theta = cp.Variable((factor.shape[1], self.form.outputs))
        return factor @ theta, cp.quad_over_lin(theta, weight)

    def _by_task(self, factor: Array, tasks: TaskKernel) -> "_ValuesAndSquare":
        import cvxpy as cp

        count, rank, outputs = len(tasks.tasks), factor.shape[1], self.form.outputs
        self.block_orders += (count + rank * outputs,)
        _require_sdp_memory(self.block_orders, 1)
        own = np.concatenate([tasks.task_numbers(each.points) for each in self.form.sites])
        block = cp.Variable((count + rank * outputs,) * 2, PSD=True)
        self.matrices.append(block[:count, :count])
        theta = block[:count, count:]
        columns = [
            cp.sum(cp.multiply(factor, theta[own, t * rank : (t + 1) * rank]), axis=1)
            for t in range(outputs)
        ]
        return cp.vstack(columns).T, cp.trace(block[count:, count:])


class Qcqp(Formulation):
    """The dual, with v'Kv replaced by a t ≥ v'K_k v; μ_k is that constraint's multiplier.

    Its variable is 2·lam·rows·v, which has the size of a subgradient.
    """

    def __init__(self, form: Form, kernels: Sequence[Kernel], mix: Mix) -> None:
        import cvxpy as cp

        if not all(rule.linear for rule in form.constraints):
            raise InputError('The QCQP needs the constraints to be linear. Use formulation="socp".')
        self.form, self.mix = form, mix
        unit, box = 2 * form.lam * form.rows, DualSet.of(form)
        self.x = x = cp.Variable(len(box.lower))
        of_rows = x[: form.y.size].reshape(form.y.shape, order="F")
        blocks, cost = [of_rows], _conjugates(form, of_rows)
        end = form.y.size
        for rule in form.constraints:
            multipliers = x[end : end + len(rule.bound)]
            end += len(rule.bound)
            blocks.append((rule.matrix.T @ multipliers).reshape((-1, form.outputs), order="F"))
            cost -= rule.bound @ multipliers
        coef = cp.vstack(blocks)
        if form.offset.absorbed.size:
            cost += cp.sum_squares(form.offset.absorbed.T @ coef) / (2 * unit)

        # The multiplier of the link to this copy is the kernel's part of the values.
        copy = cp.Variable((form.size, form.outputs))
        self.link = coef - copy == 0
        images = [sparse.csr_array(factor.T) @ copy for factor in gram_factors(form, kernels)]
        regularizer = learned(form).inner
        assert not isinstance(regularizer, NormPenalty), "programs do not use this formulation"
        self.term = regularizer.cvxpy_dual_term(form.rows, images)
        # The multiplier of these equalities is the free offset.
        self.equalities = [box.normals.T @ x == unit * box.rhs] if box.rhs.size else []
        conditions = [self.link, *self.equalities, *self.term.conditions]
        low, high = np.flatnonzero(box.lower > -np.inf), np.flatnonzero(box.upper < np.inf)
        if low.size:
            conditions.append(x[low] >= unit * box.lower[low])
        if high.size:
            conditions.append(x[high] <= unit * box.upper[high])
        if not form.loss.separable:
            conditions.append(cp.sum(of_rows, axis=1) == 0)
        self.problem = cp.Problem(cp.Maximize(-cost - self.term.cost), conditions)
        self.values = cp.CallbackParam(self._values, copy.shape)

    def weights(self) -> Array:
        return np.maximum([float(np.ravel(cap.dual_value)[0]) for cap in self.term.conditions], 0.0)

    def part_value(self) -> Array:
        return np.reshape(self.link.dual_value, (self.form.size, self.form.outputs))

    def read(self, form: Form) -> Candidate:
        dual, multipliers = unpack(form, self.x.value / (2 * form.lam * form.rows))
        beta = np.ravel(self.equalities[0].dual_value) if self.equalities else np.zeros(0)
        return Candidate.from_dual(form, dual, beta.reshape(form.outputs, -1).T, multipliers)

    def _values(self) -> Array | None:
        if self.x.value is None:
            return None
        offset = self.read(self.form.with_lam(self.term.lam())).offset
        return self.part_value() + self.form.offset.basis @ offset


def with_values(form: Form, candidate: Candidate, part: Array) -> Candidate:
    """The candidate, with its coefficients corrected so that f takes these values."""
    if not candidate.is_finite():
        return candidate
    left, sizes, _ = np.linalg.svd(factor_gram(form)[0], full_matrices=False)
    missing = left.T @ (part - (form.joint @ candidate.coef))
    # A solver's errors would be magnified in the directions that K nearly lacks.
    damped = sizes**2 + 1e-12 * sizes.max(initial=0.0) ** 2
    coef = candidate.coef + left @ (missing / damped[:, None])
    return replace(candidate, coef=coef).within_radius(form)


def _require_sdp_memory(orders: Sequence[int], kernels: int) -> None:
    size = (_BLOCK_BYTES + _KERNEL_BYTES * kernels) * sum(order**2 for order in orders)
    require_memory(size, f"Stating the SDP, with a block of order {max(orders):,},", _WAY_OUT)


def _conjugates(form: Form, x: "cp.Expression") -> "cp.Expression":
    """Σ rows·q_i·ℓ*(a_i), for x = −rows·q·a."""
    import cvxpy as cp

    weights = np.broadcast_to(form.rows * form.weights, form.y.shape)
    conjugates = form.loss.conjugate_expression(form.y, cp.multiply(-1 / weights, x))
    if conjugates is None:
        raise InputError(
            f"The QCQP is the dual, and CVXPY has no conjugate of {form.loss!r}. "
            'Use formulation="socp".'
        )
    return cp.sum(cp.multiply(weights, conjugates))


def gram_factors(form: Form, kernels: Sequence[Kernel]) -> list[Array]:
    """F_k over all the sites, with at least one column."""
    factors, entries = [], 0
    for kernel in kernels:
        factor = factor_gram(form.with_kernel(kernel))[0]
        factors.append(factor if factor.size else np.zeros((form.size, 1)))
        entries += factor.size * form.outputs
        require_memory(
            ENTRY_BYTES * entries, f"Stating {len(kernels):,} kernels in CVXPY", _WAY_OUT
        )
    return factors
