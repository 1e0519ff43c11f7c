"""The cubic splines on some knots, held as f″, f and f′ at each knot (Wecker and Ansley, 1983).

In B-splines f″ is a second difference, so the normal equations lose four digits for each factor
of ten by which two knots come closer. Here nothing is divided by a piece's width. The price is two
equalities for each piece, whose multipliers are further coordinates, and a band that is indefinite.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array
from convexreg._solvers.basis.b_splines import Side, Splines

# A node's coordinates, in the order that makes the band narrowest. The last two are multipliers.
_SECOND, _VALUE, _SLOPE, _VALUE_LINK, _SLOPE_LINK, _NEXT = range(6)


@dataclass(frozen=True, eq=False)
class StateSpace(Splines):
    """Splines with f, f′ and f″ at each knot as coordinates, in units of the knots' range.

    A jump in f″ is a piece of no width.
    """

    @property
    def size(self) -> int:
        return int(self._kept.sum())

    def at(self, x: Array, order: int = 0, side: Side = "right") -> sparse.csr_array:
        nodes, span = self._nodes, np.ptp(self.knots)
        piece = np.searchsorted(nodes, x, side).clip(1, len(nodes) - 1) - 1
        step = (x - nodes[piece]) / span
        width = (nodes[piece + 1] - nodes[piece]) / span
        taylor = [np.zeros(len(x))] * order + [np.ones(len(x)), step, step**2 / 2, step**3 / 6]
        value, slope, second, third = (each / span**order for each in taylor[:4])
        rise = third / width
        return self._rows(
            piece, {_SECOND: second - rise, _VALUE: value, _SLOPE: slope, _NEXT: rise}
        )

    def links(self) -> sparse.csr_array:
        """The symmetric J for which θ'Jθ/2 is the equalities' part of the Lagrangian."""
        h = np.diff(self._nodes) / np.ptp(self.knots)
        piece, one = np.arange(len(h)), np.ones(len(h))
        # Integrating f″ across a piece gives f and f′ at the next node.
        value = {_SECOND: h * h / 3, _VALUE: one, _SLOPE: h, _NEXT: h * h / 6, _NEXT + _VALUE: -one}
        slope = {_SECOND: h / 2, _SLOPE: one, _NEXT: h / 2, _NEXT + _SLOPE: -one}
        half = self._rows(piece, {_VALUE_LINK: one}).T @ self._rows(piece, value)
        half = half + self._rows(piece, {_SLOPE_LINK: one}).T @ self._rows(piece, slope)
        return sparse.csr_array(half + half.T)

    def _rows(self, piece: Array, entries: dict[int, Array]) -> sparse.csr_array:
        """A sparse row for each piece. ``entries`` is keyed by position from its first node."""
        columns = (_NEXT * piece[:, None] + list(entries)).ravel()
        values = np.column_stack(list(entries.values())).ravel() * self._kept[columns]
        indices = (np.cumsum(self._kept) - 1).clip(0)[columns]
        starts = len(entries) * np.arange(len(piece) + 1)
        rows = sparse.csr_array((values, indices, starts), shape=(len(piece), self.size))
        rows.eliminate_zeros()
        return rows

    @cached_property
    def _nodes(self) -> Array:
        repeats = 1 + np.isin(self.knots, self.kinks)
        repeats[[0, -1]] = 1
        return np.repeat(self.knots, repeats)

    @cached_property
    def _kept(self) -> Array:
        """Which coordinates are not 0 by the side conditions."""
        kept = np.ones((len(self._nodes), _NEXT), bool)
        kept[np.searchsorted(self._nodes, self.anchors), _VALUE] = False
        kept[[0, -1], _SECOND] = np.isin(self.knots[[0, -1]], self.kinks)
        kept[-1, _VALUE_LINK:] = False
        return kept.ravel()
