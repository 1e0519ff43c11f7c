"""Whether a kernel is a member of a hull and, if so, how it is mixed from the base kernels.

The kernel and the candidate base kernels are written as tables of terms. The weights then solve
a small non-negative least-squares problem.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convexreg._hulls.base_kernels import Weighting
from convexreg._hulls.mixture import alike
from convexreg._hulls.subsets import Subset, Weightings
from convexreg._hulls.task_kernel import TaskKernel
from convexreg._hulls.term_table import TermKey, TermTable, term_table
from convexreg._runtime.arrays import EPS, Array
from convexreg.kernels.base import Kernel

# How far a member's weights may be from summing to 1, and its terms from those of the base kernels.
_MEMBER_ROUNDING = 1e-9
# How far a task matrix of trace 1 may be from symmetric and semidefinite.
_MATRIX_ROUNDING = 256 * EPS


def decompose(subsets: Sequence[Subset], kernel: Kernel, width: int) -> Weightings | None:
    """Write a kernel as a convex combination of the base kernels; None if it is no member."""
    terms = term_table(kernel, width)
    terms = {key: factor for key, factor in terms.items() if not _vanishes(key.base)}
    options = [
        option
        for number, subset in enumerate(subsets)
        for option in _options(number, subset, terms, width)
        if option.terms.keys() <= terms.keys()
    ]
    # A task matrix may have a trace below 1. That leaves weight unused, unless a part is fixed.
    may_fall_short = all(each.tasks is not None and each.fixed is None for each in subsets)
    tables = [option.terms for option in options]
    if may_fall_short:
        tables.append({})
    weights = _weights(tables, terms)
    if weights is None:
        return None
    weights /= weights.sum()
    weightings = []
    for number, subset in enumerate(subsets):
        own = [k for k, option in enumerate(options) if option.subset == number]
        matrices = np.reshape([options[k].matrix for k in own], (-1, subset.order, subset.order))
        weighting = Weighting(np.array([options[k].parameter for k in own]), matrices)
        weightings.append(subset.bases.tidy(weighting.scaled(weights[own])))
    return tuple(weightings)


class _Option(NamedTuple):
    """A base kernel with a task matrix, which may be a component of the member being decomposed."""

    subset: int
    parameter: float
    matrix: Array
    terms: TermTable


def _options(number: int, subset: Subset, terms: TermTable, width: int) -> Iterator[_Option]:
    """The subset's kernels that a member with these terms may be mixed from."""
    bases, fixed = subset.bases, term_table(subset.fixed, width)

    def located(table: TermTable) -> Iterator[tuple[float, TermTable]]:
        for parameter in bases.locate(table, width).tolist():
            yield parameter, term_table(bases.kernel(parameter), width)

    def with_fixed(table: TermTable) -> TermTable:
        return fixed | {key: factor + fixed.get(key, 0.0) for key, factor in table.items()}

    if subset.tasks is None:
        for parameter, table in located(terms):
            yield _Option(number, parameter, np.ones((1, 1)), with_fixed(table))
        return
    for key in terms:
        if not (isinstance(key.base, TaskKernel) and _has_tasks(key, subset.tasks, width)):
            continue
        trace, inner = np.trace(key.base.task_matrix), term_table(key.base.kernel, width)
        matrix = np.asarray(key.base.task_matrix, dtype=np.float64) / trace
        if trace > 0 and _is_semidefinite(matrix):
            for parameter, table in located(inner):
                if _weights([table], inner) is not None:
                    yield _Option(number, parameter, matrix, with_fixed({key: 1 / trace}))


def _weights(tables: list[TermTable], terms: TermTable) -> Array | None:
    """Weights that add up to 1 and mix the tables into ``terms``; None if there are none."""
    from scipy import optimize, sparse

    rows = {key: row for row, key in enumerate(terms)}
    if not tables or not all(table.keys() <= rows.keys() for table in tables):
        return None
    matrix = sparse.lil_array((len(rows) + 1, len(tables)))
    for column, table in enumerate(tables):
        for key, factor in table.items():
            matrix[rows[key], column] = factor
    matrix[-1] = 1.0
    goal, matrix = np.array([*terms.values(), 1.0]), matrix.tocsr()
    if not np.isfinite(goal).all():
        return None
    # A term that only one table has gives that table's weight at once.
    private = np.flatnonzero(np.diff(matrix.indptr) == 1)
    weights, entries = np.zeros(len(tables)), matrix.indptr[private]
    weights[matrix.indices[entries]] = goal[private] / matrix.data[entries]
    scale = np.maximum(matrix.max(axis=1).toarray().ravel(), np.abs(goal))
    rest = np.setdiff1d(np.arange(len(tables)), matrix.indices[entries])
    if rest.size:
        shared = matrix[:, rest].toarray() / scale[:, None]
        found = optimize.nnls(shared, (goal - matrix @ weights) / scale, maxiter=50 * len(rest))[0]
        weights[rest] = np.where(found > 4 * EPS, found, 0.0)
    misses = np.abs(matrix @ weights - goal) / scale
    return weights if weights.min() >= 0 and misses.max() <= _MEMBER_ROUNDING else None


def _vanishes(base: Kernel) -> bool:
    return isinstance(base, TaskKernel) and not np.any(base.task_matrix)


def _has_tasks(key: TermKey, tasks: TaskKernel, width: int) -> bool:
    def names(kernel: TaskKernel) -> tuple[object, ...]:
        return kernel.column, kernel.tasks, kernel.codes, np.shape(kernel.task_matrix)

    assert isinstance(key.base, TaskKernel)
    return key.columns == tuple(range(width)) and alike(names(key.base), names(tasks))


def _is_semidefinite(matrix: Array) -> bool:
    symmetric = np.abs(matrix - matrix.T).max() <= _MATRIX_ROUNDING
    return bool(symmetric and np.linalg.eigvalsh(matrix).min() >= -_MATRIX_ROUNDING)
