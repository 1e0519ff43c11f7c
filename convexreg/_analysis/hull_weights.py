"""Whether the weights of a finite hull are unique, under a strictly convex loss.

Such a loss makes the fitted values u unique, and so, if it is smooth, the dual point v. Only the
kernels with the largest alignment v'K_k·v can have weight. The optimal weights μ on those, and the
free offset β, are the solutions of

    Σ μ_k·K_k·v + normals·β = u,    Σ μ_k = 1,    μ ≥ 0.

So both are unique if the vectors K_k·v are affinely independent, modulo the offset's functions.
The computed v is off by an amount that the duality gap bounds, and each test allows for that.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from scipy import linalg

from convexreg._analysis.polyhedron import Polyhedron
from convexreg._certify.judge import Graded
from convexreg._form.form import Form
from convexreg._form.regularizers import Learned
from convexreg._gram.operator import Gram
from convexreg._hulls.membership import decompose
from convexreg._hulls.term_table import term_table
from convexreg._runtime.arrays import EPS, Array
from convexreg.kernels.base import Kernel

# Weights count as different only if they differ by more than a solver's error could explain.
_DISTINCT = 1e-3


class HullVerdict(NamedTuple):
    """Whether each part of the solution is unique. None means undecided."""

    weights: bool | None
    function: bool | None
    #: Whether the optimal offsets are known to be those of the learned kernel alone.
    same_offsets: bool
    reason: str


def is_decidable(form: Form) -> bool:
    """Whether uniqueness can be decided for this hull and loss, by ``hull_verdict``."""
    loss, subsets = form.loss, form.regularizer.subsets
    finite = not any(each.bases.continuous or each.tasks is not None for each in subsets)
    penalized = form.regularizer.radius == math.inf and not form.constraints
    return bool(subsets) and finite and penalized and loss.strictly_convex and loss.smooth


def hull_verdict(graded: Graded) -> HullVerdict:
    form, dual = graded.form, graded.candidate.dual
    kernels, weights = _base_kernels(form)
    grams = [Gram.of(kernel, form.gram.X) for kernel in kernels]
    products = np.array([gram @ dual for gram in grams])
    traces = np.array([gram.diagonal.sum() for gram in grams])  # Each bounds ‖K_k‖.
    error = _dual_error(graded)

    roots = np.sqrt(np.maximum((products * dual).sum(axis=(1, 2)), 0.0))
    doubts = np.sqrt(traces) * error
    active = np.flatnonzero(roots + doubts >= (roots - doubts).max())
    if len(active) == 1:
        reason = "The loss is strictly convex, and one kernel alone has the largest v′Kv."
        return HullVerdict(True, True, True, reason)

    # The changes of the active weights that keep their sum, and what each does to K·v.
    changes = linalg.null_space(np.ones((1, len(active))))
    moves = np.tensordot(changes.T, products[active], 1)
    offset_basis = linalg.orth(form.offset.normals) if form.offset.rhs.size else moves[0, :, :0]
    beyond_offset = moves - offset_basis @ (offset_basis.T @ moves)
    sizes, directions = _singular(beyond_offset.reshape(len(moves), -1))
    largest = float(np.linalg.norm(traces[active]))
    if sizes.min() > largest * error:
        reason = (
            f"The loss is strictly convex, and the vectors K·v of the {len(active)} kernels with "
            "the largest v′Kv are affinely independent."
        )
        return HullVerdict(True, True, True, reason)

    rounding = 64 * EPS * largest * float(np.linalg.norm(dual))
    flat = directions[:, sizes <= rounding]
    ties = changes @ flat
    if form.offset.rhs.any() or not _has_room(weights[active], ties):
        reason = "The kernels with the largest v′Kv are too nearly dependent on these rows to tell."
        return HullVerdict(None, None, False, reason)

    # More is known only if no direction is in doubt between flat and not.
    clear = not ((rounding < sizes) & (sizes <= largest * error)).any()
    same_values = clear and np.abs(np.tensordot(flat.T, moves, 1)).max() <= rounding
    same_kernel = same_values and _cancel([kernels[k] for k in active], ties, form)
    reason = (
        "The kernel's weights are not unique: the vectors K·v of those with the largest v′Kv are "
        "affinely dependent, so weight can move among them and no fitted value changes."
    )
    return HullVerdict(False, True if same_kernel else None, bool(same_values), reason)


def _base_kernels(form: Form) -> tuple[list[Kernel], Array]:
    """The hull's vertices, and the learned kernel's weight on each."""
    hull = cast(Learned, form.regularizer).hull
    weightings = decompose(hull.subsets, form.kernel, form.gram.X.shape[1])
    assert weightings is not None, "the judge has checked that the kernel is a member"
    weights = np.concatenate([weighting.weights for weighting in weightings])
    return hull.kernels_at(hull.first_parameters()), weights


def _dual_error(graded: Graded) -> float:
    """A bound on ‖v − v*‖, since gap ≥ Σ q_i·(a_i − a*_i)² / (2·the largest curvature)."""
    form, certificate = graded.form, graded.certificate
    curvature = form.loss.largest_curvature(form.y)
    if curvature == math.inf:  # Only the curvature near the solution matters.
        curvature = 2 * float(form.loss.curvature(form.y, graded.evaluation.fitted).max())
    gap = max(certificate.gap, EPS * abs(certificate.primal))
    return math.sqrt(2 * curvature * gap * float(form.weights.max())) / (2 * form.lam)


def _singular(matrix: Array) -> tuple[Array, Array]:
    """The singular values, padded with zeros to one for each row, and the left vectors."""
    rows, columns = matrix.shape
    vectors, sizes, _ = np.linalg.svd(matrix, full_matrices=rows > columns)
    return np.pad(sizes, (0, rows - len(sizes))), vectors


def _has_room(weights: Array, ties: Array) -> bool:
    """Whether a move along ``ties`` can change a weight by ``_DISTINCT``, and keep all ≥ 0."""
    if not ties.size:
        return False
    ties = np.where(np.abs(ties) > 1e-9, ties, 0.0)
    moves = Polyhedron(ties, -weights, np.full(len(weights), np.inf))
    return any(_DISTINCT < np.ptp(moves.extent(row)[0]) < np.inf for row in ties)


def _cancel(kernels: list[Kernel], ties: Array, form: Form) -> bool:
    """Whether each column of ``ties`` combines these kernels to 0, term by term."""
    tables = [term_table(kernel, form.gram.X.shape[1]) for kernel in kernels]
    terms = {term for table in tables for term in table}
    factors = np.array([[table.get(term, 0.0) for table in tables] for term in terms])
    return bool((np.abs(factors @ ties) <= 1e-9 * np.abs(factors).max(axis=1)[:, None]).all())
