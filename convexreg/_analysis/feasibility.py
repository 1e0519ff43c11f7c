"""Whether the constraints, or the exact fit of lam = 0, rule out every model.

Each test is a relaxation: it allows more values than the model has, or imposes fewer conditions.
It ends in a checked Farkas ray, or leaves the question open. A kernel whose spectrum merely fades
into rounding error rules nothing out.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from convexreg._certify.conditions import Breaches
from convexreg._certify.judge import Graded
from convexreg._certify.tolerances import allowed_breach, usual_spread
from convexreg._cones.witnesses.linear import balanced, farkas_ray, without_rounding
from convexreg._form.form import Form
from convexreg._gram.combined import CombinedKernel
from convexreg._gram.joint import JointGram
from convexreg._gram.sites import Sites
from convexreg._gram.summands import Summand, summands
from convexreg._runtime.arrays import EPS, Array, Matrix, dense
from convexreg._runtime.memory import fits
from convexreg._shapes.rule import Rule

# Before a solve or past its deadline, only a linear program of this size is worth its time.
_FEW_ROWS, _FEW_FEATURES = 1000, 100
# After a solve that failed, one of this many entries is.
_MOST_ENTRIES = 4e6
# Pivots that all keep this share of their diagonal entries end at a rank, and not by decay.
_CLEAR_PIVOT = 1e-7
# Rounds of Kelley's cutting-plane method, for constraints that are not linear.
_MOST_CUTS = 100


def why_no_exact_fit(form: Form, *, thorough: bool) -> str | None:
    """Why no model has zero loss, as lam = 0 requires; None if that is not proved."""
    if not form.hard:
        return None
    goal = "separate the classes" if form.loss.targets == "labels" else "meet the targets"
    rows, groups, rank = np.arange(form.rows), form.gram.first_equal, form.gram.rank
    tied = np.flatnonzero(np.bincount(groups)[groups] > 1)
    # Whatever the kernel, f takes one value on each group of equal rows.
    if tied.size and _no_fit(form, tied, _indicators(groups[tied])):
        return f"some rows are equal, so no function can {goal}"
    if not (thorough or rank <= _FEW_FEATURES):
        return None
    most = _MOST_ENTRIES / max(min(rank, _MOST_ENTRIES**0.5), 1) if thorough else _FEW_ROWS
    rows = rows[:: 1 + int(form.rows / most)]
    columns = _kernel_span(form, [form.gram.sites.take(rows)])
    any_values = sparse.issparse(columns) and columns.shape[1] >= len(rows)
    if any_values or not _no_fit(form, rows, columns):
        return None
    return f"the kernel has rank {columns.shape[1]:,} on these rows, and cannot {goal}"


def contradictory(form: Form, *, thorough: bool = True) -> bool:
    """Whether the rules rule out every model. Unless ``thorough``, only a small test is made."""
    if not form.constraints or not (thorough or form.size - form.rows <= _FEW_ROWS):
        return False
    declared = list(form.constraints)
    if form.hard and form.rows <= _FEW_ROWS:
        declared.append(_exact_fit(form, np.arange(form.rows), np.arange(form.outputs)))
    dense_sites = (rule.sites.points for rule in declared if not sparse.issparse(rule.sites.points))
    points = np.vstack([np.zeros((0, form.gram.X.shape[1])), *dense_sites])
    # Each group of sites has the linear rules that are known on it.
    groups = [[each] for rule in declared for each in rule.implied_at(points) if len(each.bound)]
    curved = [rule for rule in declared if not rule.linear]
    sites = [group[0].sites for group in groups] + [rule.sites for rule in curved]
    groups += [[] for _ in curved]
    offset = np.vstack([form.offset.bound.space.at(each) for each in sites])
    span = _joined(_kernel_span(form, sites), offset)
    values = sparse.kron(sparse.eye_array(form.outputs), span, "csr")
    selections = _selections(sites, form.outputs)
    for _ in range(_MOST_CUTS if thorough else 2):
        matrix, bound = _inequalities(groups, selections)
        on_variables = without_rounding(matrix, values)
        ray, x = farkas_ray(on_variables if sparse.issparse(span) else dense(on_variables), bound)
        if ray is not None:
            return True
        count = sum(map(len, groups))
        for index, rule in enumerate(curved, start=len(groups) - len(curved)):
            at_sites = (selections[index] @ (values @ x)).reshape(form.outputs, -1).T
            groups[index] += rule.tangents(at_sites)
        if sum(map(len, groups)) == count:
            break
    return _needs_more_norm(form, sites, offset, matrix, bound)


def contradictory_near(form: Form, graded: Graded) -> bool:
    """Whether the linear conditions that are tight at a model contradict each other.

    Beside large targets, a contradiction can lie within the judge's tolerance. One that rounding
    explains, as between 0 and sin(π), does not count.
    """
    pairs = zip(graded.form.constraints, graded.breaches, strict=False)
    linear = [(rule, found) for rule, found in pairs if rule.finite and rule.linear]
    if not any((found.breach > found.error).any() for _, found in linear):
        return False
    tight = tuple(_tight_rows(rule, found) for rule, found in linear)
    return contradictory(replace(form, constraints=tight))


def _tight_rows(rule: Rule, found: Breaches) -> Rule:
    """The rows that have no room to spare, as inequalities that allow for their rounding errors."""
    rows = np.flatnonzero(found.breach >= -np.abs(found.limit))
    matrix, bound, equal = rule.matrix[rows], rule.bound[rows], rule.equal[rows]
    margins = found.error[rows]
    both = sparse.vstack([matrix, -matrix[equal]], "csr")
    limits = np.append(margins + bound, (margins - bound)[equal])
    return Rule(rule.sites, both, limits, np.zeros(len(limits), bool))


def _exact_fit(form: Form, rows: Array, outputs: Array) -> Rule:
    """The rule that these rows and outputs have zero loss, to the judge's tolerance."""
    assert form.hard
    spreads = np.array([usual_spread(form.y[:, output]) for output in outputs])
    slack = allowed_breach(spreads, np.abs(form.y[np.ix_(rows, outputs)])).ravel("F")
    low, high = (end[np.ix_(rows, outputs)].ravel("F") for end in form.hard.interval(form.y))
    identity, bound = sparse.eye_array(len(low)), np.append(high + slack, slack - low)
    finite = np.isfinite(bound)
    matrix = sparse.vstack([identity, -identity], "csr")[finite]
    return Rule(form.gram.sites.take(rows), matrix, bound[finite], np.zeros(finite.sum(), bool))


def _no_fit(form: Form, rows: Array, columns: Matrix) -> bool:
    """Whether, for some output, no combination of the columns and the offset has no loss."""
    values = _joined(columns, form.offset.basis[rows])
    rules = (_exact_fit(form, rows, np.array([output])) for output in range(form.outputs))
    return any(farkas_ray(rule.matrix @ values, rule.bound)[0] is not None for rule in rules)


def _selections(sites: list[Sites], outputs: int) -> list[sparse.csr_array]:
    """For each group of sites, the matrix that picks its values out of all, output by output."""
    owners = np.tile(np.repeat(np.arange(len(sites)), list(map(len, sites))), outputs)
    identity = sparse.eye_array(len(owners), format="csr")
    return [identity[owners == index] for index in range(len(sites))]


def _inequalities(
    groups: list[list[Rule]], selections: list[sparse.csr_array]
) -> tuple[sparse.csr_array, Array]:
    """All the rules as matrix @ values ≤ bound, with two rows for each equality."""
    matrices, bounds = [selections[0][:0]], [np.zeros(0)]
    for rules, selection in zip(groups, selections, strict=True):
        for rule in rules:
            matrix = rule.matrix @ selection
            matrices += [matrix, -matrix[rule.equal]]
            bounds += [rule.bound, -rule.bound[rule.equal]]
    return sparse.vstack(matrices, "csr"), np.concatenate(bounds)


def _needs_more_norm(
    form: Form, sites: list[Sites], offset: Array, matrix: sparse.csr_array, bound: Array
) -> bool:
    """Whether the constraints provably need a function whose norm exceeds ``max_norm``.

    The proof is a y ≥ 0 that cancels the offset, with bound'y + max_norm·‖Σ y·rows‖ < 0.
    """
    from scipy.optimize import nnls

    radius, count = form.regularizer.radius, matrix.shape[1]
    if radius == math.inf or form.regularizer.learns_kernel or count * len(bound) > _MOST_ENTRIES:
        return False
    gram, outputs = JointGram(form.kernel, tuple(sites), form.observations.noise), form.outputs
    on_kernel = radius * (matrix @ np.kron(np.eye(outputs), gram.factor[0]))
    on_offset = without_rounding(matrix, np.kron(np.eye(outputs), offset))
    # The dual of the least-norm problem. Large weights stand for the equalities.
    sizes = np.linalg.norm(on_kernel, axis=1) + np.abs(bound)
    sizes[sizes == 0] = 1.0
    balance = on_offset.T / sizes
    balance *= 1e6 / np.maximum(np.abs(balance).max(axis=1, keepdims=True, initial=0.0), EPS)
    system = np.vstack([on_kernel.T / sizes, balance, bound / sizes])
    try:
        guess = nnls(system, np.append(np.zeros(len(system) - 1), -1.0))[0] / sizes
    except RuntimeError:  # It ran out of iterations.
        return False
    used = np.flatnonzero(guess)
    ray = balanced(on_offset[used], bound[used], guess[used]) if used.size else None
    if ray is None or not ray.falling:
        return False
    coef = (ray.vector @ matrix[used]).reshape(outputs, -1)
    terms = (ray.vector @ abs(matrix[used])).reshape(outputs, -1) @ gram.norms
    square = sum(own @ (gram @ own) for own in coef) + len(gram) * gram.noise * terms @ terms
    return bool(ray.vector @ bound[used] + radius * math.sqrt(max(square, 0.0)) < 0)


def _kernel_span(form: Form, sites: list[Sites]) -> Matrix:
    """Columns whose span holds the values at the sites of every f."""
    width = form.gram.X.shape[1]
    if any(subset.bases.continuous for subset in form.regularizer.subsets):
        # The first member of an infinite hull need not span the others.
        return _equal_sites(sites, range(width))
    return _span(JointGram(form.kernel, tuple(sites), form.observations.noise))


def _span(gram: JointGram) -> Matrix:
    sites, width = list(gram.sites), gram.sites[0].points.shape[1]
    blocks = []
    for term in summands(gram.kernel, width):
        if isinstance(term.base, CombinedKernel):
            rows = np.concatenate([each.points[:, 0] for each in sites]).astype(np.intp)
            blocks += [without_rounding(p.matrix[rows], _span(p.sites)) for p in term.base.parts]
        else:
            blocks.append(_term_span(term, sites, gram.noise))
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], "csr")
    return np.hstack([np.zeros((sum(map(len, sites)), 0)), *blocks])


def _term_span(term: Summand, sites: list[Sites], noise: float) -> Matrix:
    gram = JointGram(term.kernel, tuple(sites), noise)
    kernel, size = term.kernel.normal_form, len(gram)
    if fits(gram.entry_bytes * size * min(size, gram.features)):
        if gram.features < size and not any(each.partial.order for each in sites):
            return np.vstack([dense(kernel.feature_map(each.points)) for each in sites])
        # A rank that rounding decides is believed only of a user's matrix, or if it is the most.
        if gram.features < size or not kernel.known_semidefinite():
            factor, pivots = gram.factor
            clear = (factor[pivots].diagonal() ** 2 > _CLEAR_PIVOT * gram.diagonal[pivots]).all()
            complete = len(pivots) == gram.features or not kernel.known_semidefinite()
            if clear and complete and len(pivots) < size:
                return factor
    free = _equal_sites(sites, sorted(term.kernel.columns_read(sites[0].points.shape[1])))
    if not any(each.partial.order for each in sites):
        return free
    return sparse.diags_array(1.0 * (gram.diagonal != 0)) @ free


def _equal_sites(sites: list[Sites], columns: Sequence[int]) -> sparse.csr_array:
    """One free value for each distinct site, as a kernel on these columns sees it."""
    numbers: dict[tuple[object, bytes], int] = {}
    labels = []
    for each in sites:
        rows = sparse.csr_array(each.coordinates[:, list(columns)]).sorted_indices()
        for start, stop in zip(rows.indptr, rows.indptr[1:], strict=False):
            key = rows.indices[start:stop].astype(int).tobytes() + rows.data[start:stop].tobytes()
            labels.append(numbers.setdefault((each.partial, key), len(numbers)))
    return _indicators(np.array(labels))


def _indicators(labels: Array) -> sparse.csr_array:
    columns = np.unique(labels, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), columns)))


def _joined(kernel: Matrix, offset: Array) -> Matrix:
    """The kernel's and the offset's columns side by side, less the plainly redundant ones."""
    if sparse.issparse(kernel):
        # An offset function that is constant on each of the kernel's groups is in their span.
        groups = kernel.argmax(axis=1)
        by_group = np.zeros((kernel.shape[1], offset.shape[1]))
        by_group[groups] = offset
        adds = (kernel @ by_group != offset).any(axis=0)
        return sparse.hstack([kernel, sparse.csr_array(offset[:, adds])], "csr")
    both = np.hstack([kernel, offset, np.zeros((len(offset), 1))])
    constant = np.flatnonzero((both == both[0]).all(axis=0) & (both[0] != 0))
    return np.delete(both, constant[:-1], axis=1)
