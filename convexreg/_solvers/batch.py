"""Small SVMs on subsets of one form's rows, solved and judged together.

The problems are laid end to end in a ``Stack``. One compiled call runs SMO on all of them, over a
shared cache of kernel rows, so a thousand pairs of classes cost no more Python than one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from convexreg._certify.judge import StackGrades, grade_stack
from convexreg._form.form import Form
from convexreg._form.stack import Stack, can_stack
from convexreg._linalg.low_rank import TALL_ROWS
from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import split_into
from convexreg._solvers.base import Settings
from convexreg._solvers.dual.cached import StackPoint, cache_entries, most_rows, solve_stack

#: A reduction's rewriting of all the problems in a stack.
Rewrite = Callable[[Stack], Stack]

# Variables in one stack: so few that the judge's vectors stay in the processor's cache.
_MOST_VARIABLES = 2**17


@dataclass(frozen=True, eq=False)
class BatchFit:
    stack: Stack
    point: StackPoint
    grades: StackGrades
    #: For each problem, whether it is certified. Any other is only a start for another solver.
    solved: Array

    @classmethod
    def of(cls, stack: Stack, settings: Settings) -> "BatchFit":
        point = solve_stack(stack, settings)
        grades = grade_stack(stack, point.w, point.intercepts, settings.tol)
        return cls(stack, point, grades, point.solved & grades.optimal)

    @property
    def intercepts(self) -> Array:
        """A row for each of a problem's intercepts, and a column for each problem."""
        return self.point.intercepts.reshape(self.stack.totals.shape).T


class StackedSmo:
    def applies(self, form: Form) -> bool:
        return form.loss.piecewise_quadratic and form.offset.is_intercept and can_stack(form)

    def solve(
        self, form: Form, labels: Array, code: Array, settings: Settings, rewrite: Rewrite
    ) -> Iterator[tuple[Array, BatchFit]]:
        """Fit those of a code's binary problems that are small enough; yields their columns too."""
        from convexreg._gram.stacked import StackedGram

        cache = np.empty(min(form.rows**2, cache_entries()))  # Unwritten pages cost no memory.
        all_groups, all_pairs = _groups(labels, code)
        for columns, groups, pairs in _batches(all_groups, all_pairs, len(cache), _most_rows(form)):
            if settings.expired:
                return
            gram = StackedGram(form.gram, groups, pairs, cache)
            signs = code[labels[gram.rows], columns.repeat(gram.lengths), None].astype(float)
            yield columns, BatchFit.of(rewrite(Stack(form, gram, signs)), settings)

    def solve_one(
        self, form: Form, copies: int, settings: Settings, rewrite: Rewrite
    ) -> BatchFit | None:
        """Fit the form itself, on one or two copies of its rows, if it is small enough."""
        from convexreg._gram.stacked import StackedGram

        if form.rows > _most_rows(form):
            return None
        cache = np.empty(min(form.rows**2, cache_entries()))
        # SMO starts with the first variables highest, which suits the highest targets.
        rows = (-form.y[:, 0]).argsort(kind="stable")
        pair = np.array([[0, 0 if copies == 2 else -1]])
        gram = StackedGram(form.gram, [rows], pair, cache)
        return BatchFit.of(rewrite(Stack(form, gram, form.y[gram.rows])), settings)


def _most_rows(form: Form) -> int:
    """On many rows with few features, the table of solvers may have a better choice than SMO."""
    return int(min(most_rows(form), max(TALL_ROWS - 1, 8 * form.gram.rank)))


def _groups(labels: Array, code: Array) -> tuple[list[Array], Array]:
    """The rows of each group, and the two groups of each problem.

    The groups are the classes. If every problem has all the rows, there is one group, and −1 stands
    for the missing second one. With two classes or in a pair, the rows labelled +1 come first.
    """
    if code.all():
        rows = (-code[labels, 0]).argsort(kind="stable")
        return [rows], np.array([[0, -1]] * code.shape[1])
    order = np.argsort(labels, kind="stable")
    class_sizes = np.bincount(labels, minlength=len(code)).tolist()
    pairs = np.flatnonzero(code.T != 0).reshape(-1, 2) % len(code)
    return split_into(order, class_sizes), pairs


def _batches(
    groups: list[Array], pairs: Array, entries: int, most: int
) -> Iterator[tuple[Array, list[Array], Array]]:
    """For each batch: its problems, the groups that they use, and their pairs among those.

    The cache has ``entries``, and a problem may have up to ``most`` rows.
    """
    sizes = [*map(len, groups), 0]  # The last is the size of group −1.
    rows = sum(sizes)
    variables = 2 * len(pairs) * rows / len(groups)
    if rows <= most and rows**2 <= entries and variables <= _MOST_VARIABLES:
        yield np.arange(len(pairs)), groups, pairs
        return
    for columns in _split(np.array(sizes), pairs, entries, most):
        own = pairs[columns]
        used = np.unique(own[own >= 0])
        renumbered = np.where(own < 0, -1, np.searchsorted(used, own))
        yield columns, [groups[group] for group in used], renumbered


def _split(sizes: Array, pairs: Array, entries: int, most: int) -> list[Array]:
    """The problems of each batch. Those that share classes stay together, to share kernel rows."""
    first, second = sizes[pairs].T
    lengths = first + second
    small = np.flatnonzero(lengths <= most)
    if not small.size:
        return []
    # The share of a batch that each problem takes. Few need as much as half of their Gram matrix.
    shares = np.maximum(lengths / _MOST_VARIABLES, first * (second + 1) / entries)
    if shares[small].sum() <= 1:
        return [small]
    # Cut the triangle of pairs into square tiles of about one batch each, and go tile by tile.
    side = max(int(shares[small].mean() ** -0.5), 1)
    order = small[np.lexsort(pairs[small].T[::-1] // side)]
    total = shares[order].cumsum()
    batch_numbers = np.ceil(total * (np.ceil(total[-1]) / total[-1]) - 1e-9)
    return np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)
