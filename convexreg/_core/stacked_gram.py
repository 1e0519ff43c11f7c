"""The Gram matrices of several problems on parts of the same rows, over one cache."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from convexreg._core.gram import Gram
from convexreg._core.stacked_loops import multiply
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
        sizes = np.array([*map(len, groups), 0])
        self._rows, self._sizes = np.concatenate(groups), sizes
        self._columns = [gram.columns(members) for members in groups]
        self._gram, self._room, self._used = gram, room, 0
        self._places = np.full((len(sizes), len(self._rows)), -1)
        self._places[-1] = 0
        #: Where each problem's variables begin, and where the last one's end.
        self.bounds = np.concatenate([[0], sizes[pairs].sum(axis=1).cumsum()])
        #: The row of the data that each variable stands for.
        self.rows = np.concatenate([groups[g] for g in pairs.ravel().tolist() if g >= 0])
        #: A solver marks here, by group and row, the entries for ``fetch`` to compute.
        self.wanted = np.zeros(self._places.shape, bool)
        parts = room, self._places, np.concatenate([[0], sizes.cumsum()]), pairs % len(sizes)
        self.arrays = tuple(map(read_only, (*parts, self.bounds)))

    def want(self, coef: Array, small: int) -> None:
        """Ask for the rows that ``coef`` needs, and for all those of problems up to this size."""
        pairs, bounds = self.arrays[3:]
        if len(pairs) == 1:
            self.wanted[pairs[0], :] = (coef != 0) | (len(coef) <= small)
        else:
            assert not coef.any()
            first, second = pairs[bounds[1:] - bounds[:-1] <= small].T
            meets = np.zeros((len(self._sizes),) * 2, bool)
            meets[first, second] = meets[second, first] = True
            meets[first, first] = meets[second, second] = True
            self.wanted[:] = meets.repeat(self._sizes, axis=1)
        self.wanted[-1] = False

    def share_product(self, coef: Array) -> None:
        """For one problem on all the rows: spare the whole Gram matrix its product with coef."""
        whole = len(self.bounds) == 2 and np.array_equal(self.rows, np.arange(self._gram.size))
        if whole and np.isfinite(values := self @ coef).all():
            self._gram._last = coef.copy(), values

    def fetch(self) -> bool:
        """Compute the entries that are ``wanted``; False if the cache has no room for them."""
        jobs, before = [], self._used
        for group in np.flatnonzero(self.wanted.any(axis=1)).tolist():
            rows, size = self.wanted[group].nonzero()[0], self._sizes[group]
            start, stop = self._used, self._used + len(rows) * size
            if stop > len(self._room):
                break
            jobs.append((group, self._rows[rows], self._room[start:stop].reshape(-1, size)))
            self._places[group, rows], self._used = np.arange(start, stop, size), stop
            self.wanted[group] = False

        def compute(share: int) -> None:
            for group, rows, out in jobs[share::shares]:
                self._columns[group](rows, out)

        shares = min(len(jobs), 1 + (self._used - before) // _TASK)
        parallel_map(compute, range(shares))
        return not self.wanted.any()

    def spans(self) -> list[tuple[int, int]]:
        """Ranges of the problems, each a task for one thread."""
        count = len(self.bounds) - 1
        tasks = min(count, 16, 1 + int(self.bounds[-1]) ** 2 // count // _TASK)
        return list(pairwise(count * task // tasks for task in range(tasks + 1)))

    def __matmul__(self, coef: Array) -> Array:
        """K @ coef for a column ``coef``. It has NaN if the cache lacks a row that is needed."""
        flat, out = np.array(coef[:, 0]), np.zeros(len(coef))
        parallel_map(lambda span: multiply(self.arrays, *span, flat, out), self.spans())
        return out[:, None]
