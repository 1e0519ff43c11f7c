"""Whether any model has no loss, as lam = 0 asks.

Each test allows a wider set of values than the model's, or fewer rows, so that no fit there means
no fit at all. A kernel whose spectrum merely fades into rounding error rules nothing out.
"""

import numpy as np
from scipy import sparse

from convexreg._core.form import Form
from convexreg._core.joint_gram import JointGram
from convexreg._runtime.arrays import Array, Matrix, dense
from convexreg._runtime.memory import fits

# Before a solve, only a linear program of this many rows and features is worth its time.
_FEW_ROWS, _FEW_FEATURES = 1000, 100
# After one that failed, a matrix of this many entries is.
_MOST_ENTRIES = 1e7
# A miss of this share of the targets is no rounding error.
_MISFIT = 1e-6
# A last pivot above this share of its diagonal entry marks a rank, and no gradual decay.
_CLEAR_PIVOT = 1e-7


def why_no_exact_fit(form: Form, *, thorough: bool) -> str | None:
    """The reason that equal rows or a low rank rule one out. None may mean undecided."""
    if not form.hard:
        return None
    everything = np.arange(form.rows)
    equal = bool((form.gram.first_equal != everything).any())
    within = " within the constraints" * bool(form.constraints)
    goal = "separate the classes" if form.loss.targets == "labels" else "meet the targets"
    if equal and _out_of_reach(form, everything, _one_value_each(form)):
        return f"some rows are equal to the kernel, and no function can {goal}{within}"
    if any(strand.atoms.continuous for strand in form.regularizer.strands):
        return None  # The first member of an infinite hull need not span the others.
    if thorough:
        rank = max(min(form.gram.rank, form.rows), 1)
        rows = everything[:: 1 + int(form.rows * rank / _MOST_ENTRIES)]
    elif form.gram.rank <= _FEW_FEATURES:
        rows = everything[:: 1 + form.rows // _FEW_ROWS]
    else:
        return None
    columns = _features(form, rows)
    if columns is None or not _out_of_reach(form, rows, columns):
        return None
    return f"the kernel has rank {columns.shape[1]:,} here, and cannot {goal}{within}"


def _one_value_each(form: Form) -> Matrix:
    """Whatever the kernel, f takes one value on each group of equal rows."""
    groups = np.append(form.gram.first_equal, np.arange(form.rows, form.size))
    return sparse.csr_array((np.ones(form.size), (np.arange(form.size), groups)))


def _features(form: Form, rows: Array) -> Array | None:
    """Columns that span f's values at some rows and at the rules' sites, if they are fewer."""
    sites = form.gram.sites.take(rows), *form.sites[1:]
    gram = JointGram(form.kernel, sites, form.observations.noise)
    if not fits(gram.entry_bytes * len(gram) * min(len(gram), gram.features)):
        return None
    if gram.features < len(gram) and not form.constraints:
        return dense(form.kernel.feature_map(sites[0].points))
    factor, pivots = gram.factor
    shares = factor[pivots].diagonal() ** 2 / gram.diagonal[pivots]
    return factor if len(pivots) < len(gram) and (shares > _CLEAR_PIVOT).all() else None


def _out_of_reach(form: Form, rows: Array, columns: Matrix) -> bool:
    """Whether no combination of the columns and the offset has no loss and meets the rules."""
    from scipy.optimize import LinearConstraint, milp

    assert form.hard
    offset = form.offset.basis[np.append(rows, np.arange(form.rows, form.size))]
    if sparse.issparse(columns):
        values = sparse.hstack([columns, sparse.csr_array(offset)], format="csr")
    else:
        values = sparse.csr_array(_orthonormal(np.hstack([columns, offset])))

    def at(span: slice) -> Matrix:
        return sparse.block_diag([values[span]] * form.outputs, format="csr")

    size, dropped = float(np.abs(form.y).max()) or 1.0, form.rows - len(rows)
    low, high = (end[rows].ravel("F") / size for end in form.hard.interval(form.y))
    slack = _MISFIT * (low == high)
    conditions = [LinearConstraint(at(slice(len(rows))), low - slack, high + slack)]
    for rule, span in zip(form.constraints, form.spans[1:], strict=True):
        if rule.linear:
            matrix = rule.matrix @ at(slice(span.start - dropped, span.stop - dropped))
            bound = rule.bound / size
            conditions.append(LinearConstraint(matrix, np.where(rule.equal, bound, -np.inf), bound))
    cost = np.zeros(values.shape[1] * form.outputs)
    return bool(milp(cost, constraints=conditions, bounds=(-np.inf, np.inf)).status == 2)


def _orthonormal(columns: Array) -> Array:
    """A basis of their span in which a solver's tolerances mean the same in every direction."""
    sizes = np.linalg.norm(columns, axis=0)
    scaled = np.column_stack([columns / np.where(sizes > 0, sizes, 1.0), np.zeros(len(columns))])
    left, values, _ = np.linalg.svd(scaled, full_matrices=False)
    return np.sqrt(len(columns)) * left * (values > 1e-14 * values[0])
