"""The Hessian of the optimal objective as a function of the kernel.

When K @ v changes by V, the free entries of v change by −M·V, where M inverts the dual's Hessian
within its equalities. So the optimal objective has the second derivative 2·lam·V'MV.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from convexreg._certify.judge import Graded
from convexreg._form.dual_set import pack
from convexreg._form.form import Form
from convexreg._linalg.cholesky import shifted_cholesky
from convexreg._linalg.low_rank import Woodbury, cheaper_by_features
from convexreg._runtime.arrays import EPS, Array
from convexreg._runtime.memory import require_memory
from convexreg._solvers.dual.program import DualProgram

_WAY_OUT = "Use a Hull of kernels.Nystrom kernels, or fewer rows"


class _FreeVariables(NamedTuple):
    """The dual variables that are off their bounds.

    Their Hessian is K + absorbed·absorbed' + diag(ridge), and ``normals`` holds their equalities.
    """

    variables: Array
    ridge: Array
    normals: Array
    absorbed: Array
    #: Entries of K, given the rows, the columns and the dtype.
    block: Callable[..., Array]


def hessian_root(fit: Graded, columns: Array) -> Array:
    """A triangular R such that R'R is the matrix of V_j'·M·V_k: the Hessian, over 2·lam.

    ``columns`` holds each V = K̃ @ v, for the kernels K̃ towards which a step may move.
    """
    form, candidate, count = fit.form, fit.candidate, len(columns)
    parts = form.parts()
    curvature = None
    if not form.loss.piecewise_quadratic:
        curvature = form.loss.curvature(form.y, fit.evaluation.fitted)
    if curvature is not None and not form.loss.separable:
        # Each row's block, diag(p) − p·p', is replaced by a diagonal with the same mean eigenvalue.
        # Steps then converge only linearly, but need no factor over all the outputs.
        curvature = curvature * (1 - curvature) / (1 - 1 / form.outputs)
        parts = [form.observing(y=form.y[:, [t]]) for t in range(form.outputs)]
    roots = [np.zeros((1, count))]
    for t, part in enumerate(parts):
        outputs = slice(None) if len(parts) == 1 else slice(t, t + 1)
        if curvature is None:
            w = pack(candidate.dual[:, outputs], candidate.multipliers, form.lam)
            free = _free_of_pieces(part, w)
        else:
            free = _free_of_smooth(part, curvature[:, t])
        if not free.variables.size:
            continue
        changes = _by_dual_variable(part, columns[:, :, outputs])[free.variables]
        whitened = _inverse_factor(part, free)(np.hstack([changes, free.normals]))
        root, normals = whitened[:, :count], whitened[:, count:]
        if normals.size:
            basis = linalg.orth(normals)
            root = root - basis @ (basis.T @ root)
        roots.append(root)
    return np.asarray(np.linalg.qr(np.vstack(roots), mode="r"))


def _by_dual_variable(form: Form, columns: Array) -> Array:
    """Turn values at the sites into a value for each dual variable, with a column for each V."""
    at_rows, *at_sites = (columns[:, span].T.reshape(-1, len(columns)) for span in form.spans)
    read = [rule.matrix @ values for rule, values in zip(form.constraints, at_sites, strict=True)]
    return np.vstack([at_rows, *read])


def _free_of_smooth(form: Form, curvature: Array) -> _FreeVariables:
    scaled, frame = form.dual_scale[:, 0] * curvature, form.offset
    free = np.flatnonzero(scaled > 1e-12 * scaled.max())
    ridge = 1 / scaled[free]
    return _FreeVariables(free, ridge, frame.normals[free], frame.absorbed[free], form.gram.block)


def _free_of_pieces(form: Form, w: Array) -> _FreeVariables:
    program = DualProgram.of(form)
    free = np.flatnonzero(program.is_free(w) & (w != 0))
    normals, absorbed = program.feasible.normals[free], program.absorbed[free]
    return _FreeVariables(free, program.ridge[free], normals, absorbed, program.matrix.block)


def _inverse_factor(form: Form, free: _FreeVariables) -> Callable[[Array], Array]:
    """The product with L⁻¹, for a factor L·L' of the free variables' Hessian."""
    variables, ridge, normals, absorbed, block = free
    count = len(variables)
    if not form.constraints and cheaper_by_features(form.gram.rank, count) and ridge.all():
        require_memory(32.0 * count * form.gram.rank, "Learning this kernel", _WAY_OUT)
        features = form.kernel.normal_form.feature_map(form.gram.X[variables])
        return Woodbury(np.hstack([features, absorbed]), ridge).whiten

    require_memory(16.0 * count**2, f"Learning a kernel on {count:,} rows", _WAY_OUT)
    # A step needs few digits. Single precision has them if the ridge is well above its rounding.
    single = count > 500 and ridge.min() > 1e-6 * count**0.5 * form.norms.max() ** 2
    dtype = np.float32 if single else np.float64

    def hessian() -> Array:
        chosen = None if count == form.rows and not form.constraints else variables
        entries = block(chosen, chosen, dtype)
        if absorbed.size:
            entries += absorbed @ absorbed.T
        typical = float(entries.diagonal().mean()) or 1.0
        if normals.any() and not ridge.all():  # Changes no step, but lets a singular K be factored.
            entries += (typical * len(normals) / (normals**2).sum() * normals) @ normals.T
        entries[np.diag_indices(count)] += ridge + EPS * typical
        return entries

    factor = shifted_cholesky(hessian, 64 * EPS)[0]

    def solve(values: Array) -> Array:
        sizes = np.abs(values).max(axis=0) + 1e-300
        scaled = (values / sizes).astype(dtype)
        return sizes * linalg.solve_triangular(factor, scaled, lower=True, check_finite=False)

    return solve
