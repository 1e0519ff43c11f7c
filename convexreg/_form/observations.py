"""What is observed of the unknown function: where, with which targets, and with what weight."""

from dataclasses import dataclass, replace

import numpy as np

from convexreg._form.offset_frame import OffsetFrame
from convexreg._gram.operator import Gram
from convexreg._runtime.arrays import EPS, Array, freeze


@dataclass(frozen=True, eq=False)
class Observations:
    """The training rows of positive weight. The arrays are read-only, as the judge shares them."""

    #: Shape (rows, outputs).
    y: Array
    #: q, of shape (rows, 1).
    weights: Array
    #: Under a hull, the Gram matrix of the current member.
    gram: Gram
    offset: OffsetFrame
    #: shift = diagonal_shift·K(x, x), as in SVDD.
    diagonal_shift: float = 0.0
    #: How far K may be from semidefinite, per entry; above EPS, certificates are not rigorous.
    noise: float = EPS

    def __post_init__(self) -> None:
        freeze(self.y, self.weights, self.gram.X, self.offset.basis, self.offset.normals)

    def on_rows(self, rows: Array, y: Array, gram: Gram | None = None) -> "Observations":
        """Some rows, such as a fold or a pair of classes, with their weights and with targets y."""
        frame, weights = self.offset, self.weights.take(rows, axis=0)
        taken, sites = frame.basis.take(rows, axis=0), frame.basis[len(self.y) :]
        basis = frame.bound.space.with_targets(taken, y)
        if len(rows) == len(self.y) and np.array_equal(basis, taken):
            return replace(self, y=y, gram=gram or self.gram)
        if frame.is_intercept and basis is taken and not sites.size:
            frame = frame.intercept_on(weights)
        else:
            frame = OffsetFrame.of(frame.bound, np.vstack([basis, sites]), weights[:, 0])
        gram = gram or self.gram.on_rows(rows)
        return replace(self, y=y, weights=weights, gram=gram, offset=frame)
