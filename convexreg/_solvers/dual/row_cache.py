"""Rows of a costly Gram matrix, kept in single precision while they are in use."""

import numpy as np
from numpy.typing import DTypeLike

from convexreg._gram.operator import Gram
from convexreg._runtime.arrays import Array, blocks
from convexreg._runtime.memory import budget_bytes
from convexreg._runtime.threads import parallel_map
from convexreg._solvers.dual.loops import combine_rows, gather


class RowCache:
    """The ``block`` and ``product`` of a ``Gram``; the least recently used rows make room."""

    def __init__(self, gram: Gram) -> None:
        self.gram = gram
        capacity = int(np.clip(budget_bytes() / 2 // (4 * gram.size), 1, gram.size))
        # Pages that are never written cost no memory.
        self.store = np.empty((capacity, gram.size), np.float32)
        #: Each row's slot in the store, and each slot's row; −1 for none.
        self.slot_of = np.full(gram.size, -1)
        self.owner = np.full(capacity, -1)
        self.last_use = np.zeros(capacity, np.int64)
        self.clock = 0
        self._compute = gram.columns(np.arange(gram.size), np.float32)

    def block(self, rows: Array | None, columns: Array | None, dtype: DTypeLike) -> Array:
        if rows is None or columns is None:
            return self.gram.block(rows, columns, dtype)
        entries = np.empty((len(rows), len(columns)), np.float32)
        slots = self.slot_of[rows]
        entries[slots < 0] = self.gram.block(rows[slots < 0], columns, np.float32)
        parts = blocks(len(rows), 256)
        parallel_map(lambda part: gather(self.store, slots[part], columns, entries[part]), parts)
        return entries

    def product(self, rows: Array | None, columns: Array, coef: Array, dtype: DTypeLike) -> Array:
        if rows is not None and 16 * len(rows) < self.gram.size:
            return self.gram.product(rows, columns, coef, dtype)
        total = np.zeros(self.gram.size)
        for part in blocks(len(columns), min(len(self.store), 1024)):
            total += self._combined(self._slots(columns[part]), coef[part])
        return total if rows is None else total[rows]

    def _combined(self, slots: Array, coef: Array) -> Array:
        parts = blocks(len(slots), 128)
        sums = np.zeros((len(parts), self.gram.size))

        def add(k: int) -> None:
            combine_rows(self.store, slots[parts[k]], coef[parts[k]], sums[k])

        parallel_map(add, range(len(parts)))
        return sums.sum(axis=0)

    def _slots(self, wanted: Array) -> Array:
        """The slots of some rows, which are computed if they are not in the store."""
        self.clock += 1
        held = self.slot_of[wanted]
        self.last_use[held[held >= 0]] = self.clock
        missing = wanted[held < 0]
        if missing.size:
            slots = np.argsort(self.last_use, kind="stable")[: len(missing)]
            evicted = self.owner[slots]
            self.slot_of[evicted[evicted >= 0]] = -1
            if (np.diff(slots) == 1).all():  # So it is until the store is full, and saves a copy.
                self._compute(missing, self.store[slots[0] : slots[-1] + 1])
            else:
                self.store[slots] = self.gram.block(missing, None, np.float32)
            self.slot_of[missing] = slots
            self.owner[slots] = missing
            self.last_use[slots] = self.clock
        return self.slot_of[wanted]
