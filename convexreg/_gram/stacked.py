"""The Gram matrices of several problems on parts of the same rows, over one cache."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from convexreg._gram.operator import Gram
from convexreg._gram.stacked_loops import multiply
from convexreg._runtime.arrays import Array, read_only
from convexreg._runtime.threads import parallel_map

# Entries of the Gram matrix that are worth a thread's start.
_TASK = 2**17


class StackedGram:
    """A block-diagonal matrix. Each problem's block is K on one or two ``groups`` of rows.

    A row's entries against a group are computed when first asked for, in float64, and then serve
    every problem that has that group. Solvers and the judge both read the cache, so only this
    class writes to it.
    """

    def __init__(self, gram: Gram, groups: Sequence[Array], pairs: Array, room: Array) -> None:
        """``pairs`` numbers each problem's groups, with −1 for none. ``room`` is the cache."""
        sizes = [*map(len, groups), 0]
        self._groups, self._rows = groups, np.concatenate(groups)
        self._group_bounds = np.array([0, *accumulate(sizes)])
        self._gram, self._room, self._used = gram, room, 0
        self._columns: dict[int, Callable[[Array, Array], object]] = {}
        #: By group and row: where that row's entries begin in the cache, or −1.
        self._locations = np.full((len(sizes), len(self._rows)), -1)
        self._locations[-1] = 0
        listed = pairs.tolist()
        #: The number of variables of each problem.
        self.lengths = np.array([sizes[first] + sizes[second] for first, second in listed])
        #: Where each problem's variables begin, and where the last one's end.
        self.bounds = np.array([0, *accumulate(self.lengths.tolist())])
        self.starts = self.bounds[:-1]
        #: The row of the data that each variable stands for.
        self.rows = np.concatenate([groups[g] for pair in listed for g in pair if g >= 0])
        #: A solver marks here, by group and row, the entries for ``fetch`` to compute.
        self.wanted = np.zeros(self._locations.shape, bool)
        parts = room, self._locations, self._group_bounds, pairs % len(sizes), self.bounds
        self.arrays = tuple(map(read_only, parts))
        tasks = min(len(listed), 16, 1 + len(self.rows) ** 2 // len(listed) // _TASK)
        #: Ranges of the problems, each a task for one thread.
        self.spans = list(pairwise(len(listed) * task // tasks for task in range(tasks + 1)))

    def fill_small(self, small: int) -> None:
        """Compute or mark as ``wanted`` all the entries of problems with up to ``small`` rows."""
        pairs, size, groups = self.arrays[3], len(self._rows), len(self._groups)
        all_meet = 2 * len(pairs) >= groups * (groups - 1)
        if all_meet and size**2 <= len(self._room) and self.lengths.max() <= small:
            self._gram.columns(self._rows)(self._rows, self._room[: size**2].reshape(size, size))
            self._locations[:-1] = np.arange(0, size**2, size) + self._group_bounds[:groups, None]
        elif len(pairs) > 1:
            first, second = pairs[self.lengths <= small].T
            meets = np.zeros((groups + 1,) * 2, bool)
            meets[first, second] = meets[second, first] = True
            meets[first, first] = meets[second, second] = True
            self.wanted[:-1] = meets[:-1].repeat(np.diff(self._group_bounds), axis=1)

    def share_product(self, coef: Array) -> None:
        """For one problem on all the rows: store K @ coef as the ``Gram``'s last product."""
        if len(self.lengths) > 1 or (np.bincount(self.rows, minlength=self._gram.size) != 1).any():
            return
        values = self @ coef
        if np.isfinite(values).all():
            order = np.argsort(self.rows)
            self._gram._last = coef[order], values[order]

    def fetch(self) -> bool:
        """Compute the entries that are ``wanted``; False if the cache has no room for them."""
        if not np.count_nonzero(self.wanted):
            return True
        jobs, before = [], self._used
        groups = np.flatnonzero(self.wanted.any(axis=1)).tolist()
        for group in groups:
            if group not in self._columns:
                self._columns[group] = self._gram.columns(self._groups[group])
            rows, size = self.wanted[group].nonzero()[0], len(self._groups[group])
            start, stop = self._used, self._used + len(rows) * size
            if stop > len(self._room):
                break
            jobs.append((group, self._rows[rows], self._room[start:stop].reshape(-1, size)))
            self._locations[group, rows] = np.arange(start, stop, size)
            self._used = stop
            self.wanted[group] = False

        def compute(share: int) -> None:
            for group, rows, out in jobs[share::shares]:
                self._columns[group](rows, out)

        shares = min(len(jobs), 1 + (self._used - before) // _TASK)
        parallel_map(compute, range(shares))
        return len(jobs) == len(groups)

    def __matmul__(self, coef: Array) -> Array:
        """K @ coef for a column ``coef``. It has NaN if the cache lacks a row that is needed."""
        flat, out = np.array(coef[:, 0]), np.zeros(len(coef))
        parallel_map(lambda span: multiply(self.arrays, *span, flat, out), self.spans)
        return out[:, None]
