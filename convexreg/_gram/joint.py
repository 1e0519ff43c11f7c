"""The Gram matrix of several groups of sites together, and its factor."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._gram.section_sums import SectionSum
from convexreg._gram.sites import Sites, Term
from convexreg._linalg.cholesky import pivoted_cholesky, pivoted_cholesky_of
from convexreg._runtime.arrays import EPS, Array, blocks, read_only
from convexreg._runtime.memory import budget_bytes, counted, fits, require_memory
from convexreg._runtime.spans import spans_of
from convexreg._runtime.threads import parallel_map
from convexreg.kernels.base import Kernel

#: What CVXPY and its solvers spend on each entry of a factor, in bytes.
ENTRY_BYTES = 120.0
# Up to this size, LAPACK on the whole matrix beats computing only the pivots' columns.
_MOST_HELD = 2000
# Up to this many features, entries are computed as fast as they are read.
_FEW_FEATURES = 32
# The whole matrix is computed in strips of this many rows, from the diagonal on.
_ROWS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class JointGram:
    """K over all the ``sites``, one group after another."""

    kernel: Kernel
    sites: tuple[Sites, ...]
    #: How far K may be from semidefinite, per entry.
    noise: float = EPS
    #: The memory that the factor's user will spend on each of its entries.
    entry_bytes: float = ENTRY_BYTES

    def __len__(self) -> int:
        return self.spans[-1].stop

    @cached_property
    def spans(self) -> list[slice]:
        return spans_of(map(len, self.sites))

    @cached_property
    def features(self) -> float:
        """The number of the kernel's explicit features, or infinity."""
        return self.kernel.normal_form.feature_count(self.sites[0].points.shape[1])

    @property
    def held(self) -> Array | None:
        """The whole matrix, if it has been kept."""
        return vars(self).get("_held")

    def hold_if_room(self, share: float) -> None:
        """Keep the whole matrix, if that saves time and it fits in this share of the budget."""
        if self.features > _FEW_FEATURES and fits(8.0 * len(self) ** 2 / share):
            _ = self._held

    def block(self, rows: Array, columns: Array) -> Array:
        """Some entries, which may be read-only. The sites' numbers must rise."""
        if self.held is None:
            left, right = self._groups(rows), self._groups(columns)
            parts = [[first.gram(self.kernel, second) for second in right] for first in left]
            return parts[0][0] if len(left) == len(right) == 1 else np.block(parts)
        entries = self.held if len(rows) == len(self) else self.held.take(rows, axis=0)
        return entries if len(columns) == len(self) else entries.take(columns, axis=1)

    @cached_property
    def diagonal(self) -> Array:
        if self.held is not None:
            return self.held.diagonal()
        return read_only(np.concatenate([sites.diagonal(self.kernel) for sites in self.sites]))

    @cached_property
    def norms(self) -> Array:
        """The norm of each site's functional."""
        return read_only(np.sqrt(np.maximum(self.diagonal, 0.0)))

    @cached_property
    def factor(self) -> tuple[Array, Array]:
        """F with F F' = K to the level of the noise, and the pivots: F[pivots] is triangular."""
        size = len(self)
        if size <= min(self.features, _MOST_HELD) and fits(self.entry_bytes * size**2):
            factor, pivots = pivoted_cholesky_of(self._held, self.noise)
        else:
            self._require_room()
            factor, pivots = pivoted_cholesky(
                self._column, self.diagonal, self.noise, int(self.entry_bytes)
            )
        rank = int(min(len(pivots), self.features))  # Any further column is rounding error.
        return read_only(factor[:, :rank]), read_only(pivots[:rank])

    def terms(self, coef: Array) -> tuple[Term, ...]:
        """The function with these coefficients: a ``Term`` for each group, without zeros."""
        coef = coef[:, None] if coef.ndim == 1 else coef
        pairs = zip(self.sites, self.spans, strict=True)
        return tuple(Term.compact(self.kernel, sites, coef[span]) for sites, span in pairs)

    def __matmul__(self, coef: Array) -> Array:
        """K @ coef, for a vector or for a column of each output."""
        if self.held is not None:
            return self.held @ coef
        if coef.ndim == 1:
            return (self @ coef[:, None])[:, 0]
        sections = self._sections(coef)
        if sections is not None:
            return np.vstack([sections.at(sites) for sites in self.sites])
        return self._product(coef)

    def _product(self, coef: Array) -> Array:
        values = np.zeros(coef.shape)
        for term in self.terms(coef):
            self._add_term(values, term, first_group=0)
        return values

    def _add_term(self, values: Array, term: Term, first_group: int) -> None:
        """Add a term's values at the groups of sites from this one on."""
        if len(term.sites):
            for sites, span in zip(self.sites[first_group:], self.spans[first_group:], strict=True):
                values[span] += sites.apply(term.kernel, term.sites, term.coef)

    def _sections(self, coef: Array) -> SectionSum | None:
        """The function in a form that is evaluated in linear time, if it has one."""
        pairs = zip(self.sites, self.spans, strict=True)
        return SectionSum.of([Term(self.kernel, sites, coef[span]) for sites, span in pairs])

    @cached_property
    def _held(self) -> Array:
        return counted(read_only(self._whole()))

    def _groups(self, numbers: Array) -> list[Sites]:
        """The sites with these sorted indices, split into the groups that they belong to."""
        groups = []
        for sites, span in zip(self.sites, self.spans, strict=True):
            own = numbers[(span.start <= numbers) & (numbers < span.stop)]
            if own.size:
                groups.append(sites.take(own - span.start))
        return groups

    def _whole(self) -> Array:
        matrix = np.empty((len(self), len(self)))
        numbers = np.arange(len(self))

        def fill(rows: slice) -> None:
            later = slice(rows.start, None)
            matrix[rows, later] = block = self.block(numbers[rows], numbers[later])
            matrix[later, rows] = block.T

        parallel_map(fill, blocks(len(self), _ROWS_AT_ONCE))
        return matrix

    def _column(self, j: int) -> Array:
        group = next(number for number, span in enumerate(self.spans) if j < span.stop)
        site = self.sites[group].take(np.array([j - self.spans[group].start]))
        return np.concatenate([site.gram(self.kernel, sites)[0] for sites in self.sites])

    def _require_room(self) -> None:
        """Refuse at once if a sample of the sites already has a rank too high for the budget."""
        most_rank = budget_bytes() / (self.entry_bytes * len(self))
        if min(len(self), self.features) <= most_rank:
            return
        # A low rank shows in a small sample, which spares the large one.
        rank, count = math.inf, 32
        while 2 * rank > count and count <= min(most_rank, len(self)):
            count = min(4 * count, math.ceil(1.25 * most_rank) + 1)
            step = max(len(self) // count, 1)
            sample = tuple(sites.take(slice(None, None, step)) for sites in self.sites)
            matrix = JointGram(self.kernel, sample)._whole()
            rank = len(pivoted_cholesky_of(matrix, self.noise)[1])
            what = f"Factoring a Gram matrix of {len(self):,} rows, even to rank {rank:,},"
            require_memory(self.entry_bytes * len(self) * rank, what)
